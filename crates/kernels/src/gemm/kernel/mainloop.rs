//! All of a GEMM kernel but its epilogue.

use super::loads::Scales;
use super::multistage::Multistage;
use super::quantized::Quantized;
use super::sparse::Sparse;
use super::specialized::Specialized;
use super::tensor_memory::TensorMemory;
use super::warps::Warps;
use super::{Domain, Ring, Scheduler};
use crate::element::Element;
use crate::gemm::resources::BOX_ACROSS_K;
use crate::gemm::{Description, Fusion, Operand, Schedule};
use crate::launch::Expr;
use crate::{Dim, Dyn, Fragment, Global, Plan, Registers, Target, Tile, format_message, require};

/// The library's mainloop and scheduler, for a kernel with an epilogue of its author's.
///
/// ```
/// use warpweave_kernels::element::Element;
/// use warpweave_kernels::gemm::{Description, Mainloop};
/// use warpweave_kernels::*;
///
/// const fn squared(p: Plan) -> Kernel<impl Body> {
///     let [m, n, k] = p.dims(["m", "n", "k"]);
///     let (a, b) = (p.input(BF16, "a", &[m, k], K_MAJOR), p.input(BF16, "b", &[n, k], K_MAJOR));
///     let d = p.output(F32, "d", &[m, n], ROW_MAJOR);
///     let main = Mainloop::plan(&p, Description::new(p.target(), Element::BF16, Element::F32), a, b);
///     let store = p.store(main.acc(), d);
///     p.body(move || {
///         main.run(|sum, tile| store.run_with(sum.cast(F32), tile, |piece, _| piece * piece))
///     })
/// }
///
/// const SQUARED: &Kernel = &squared(Plan::fixed(Target::Sm90a));
/// SQUARED.build()?;
/// # Ok::<(), BuildError>(())
/// ```
#[derive(Clone, Copy)]
pub struct Mainloop {
    kind: Kind,
    scheduler: Scheduler,
    acc: Registers<Dyn>,
    /// K and the batches, of an author's A and B.
    common_extents: Option<[[Dim; 2]; 2]>,
}

#[derive(Clone, Copy)]
#[allow(clippy::large_enum_variant, reason = "a const fn cannot box")]
enum Kind {
    Multistage(Multistage),
    Specialized(Specialized),
    Quantized(Quantized),
    Sparse(Sparse),
    TensorMemory(TensorMemory),
    Warps(Warps),
}

// A mainloop takes tens of KiB, and without optimization a function keeps every arm's on its stack.
impl Kind {
    const fn multistage(
        p: &Plan,
        description: &Description,
        warps: [usize; 2],
        [a, b]: [Global<Dyn>; 2],
    ) -> Kind {
        Kind::Multistage(Multistage::plan(p, description, warps, a, b))
    }

    const fn specialized(p: &Plan, description: &Description, [a, b]: [Global<Dyn>; 2]) -> Kind {
        Kind::Specialized(Specialized::plan(p, description, a, b))
    }

    const fn tensor_memory(
        p: &Plan,
        description: &Description,
        operands: [Global<Dyn>; 2],
        scales: Option<Scales>,
    ) -> Kind {
        Kind::TensorMemory(TensorMemory::plan(p, description, operands, scales))
    }

    const fn warps(
        p: &Plan,
        description: &Description,
        operands: [Global<Dyn>; 2],
        scales: Option<Scales>,
    ) -> Kind {
        Kind::Warps(Warps::plan(p, description, operands, scales))
    }

    /// Its ring, if it has one and takes groups.
    const fn dealing_ring(&self) -> Option<Ring> {
        match self {
            Kind::Specialized(mainloop) => Some(mainloop.ring),
            Kind::Quantized(mainloop) => mainloop.ring(),
            Kind::Multistage(_) | Kind::Sparse(_) | Kind::TensorMemory(_) | Kind::Warps(_) => None,
        }
    }

    const fn acc(&self) -> Registers<Dyn> {
        match self {
            Kind::Multistage(mainloop) => mainloop.acc(),
            Kind::Specialized(mainloop) => mainloop.acc(),
            Kind::Quantized(mainloop) => mainloop.acc(),
            Kind::Sparse(mainloop) => mainloop.acc(),
            Kind::TensorMemory(mainloop) => mainloop.acc,
            Kind::Warps(mainloop) => mainloop.acc,
        }
    }
}

#[track_caller]
const fn check_type(p: &Plan, name: &str, described: Operand, tensor: Global<Dyn>) {
    if !described.element.is(tensor.ty().element()) {
        p.refuse(format_message!(
            "{name} is {described.element} in the description, and its tensor holds {}\n\
             help: change the one or the other",
            tensor.ty().element()
        ));
    }
}

/// Checks the target and A, and declares how the kernel is launched.
#[track_caller]
const fn begin(p: &Plan, description: &Description, a: Global<Dyn>) {
    if !description.target.is(p.target()) {
        p.refuse(format_message!(
            "the description is for {description.target}, and the plan for {p.target()}\n\
             help: describe the kernel for `p.target()`"
        ));
    }
    check_type(p, "A", description.a, a);
    if description.clipped && !description.can_clip() {
        p.refuse(format_message!(
            "only wgmma kernels that neither gather nor have groups along K can be clipped\n\
             help: leave out `clipped`"
        ));
    }
    if description.padded && !description.can_pad() {
        p.refuse(format_message!(
            "only a wgmma kernel with no gather, groups along K or packed weights can be padded, and only if \
             its B (A if swapped) is MN-major, in tiles that are no multiple of {BOX_ACROSS_K}\n\
             help: leave out `padded`"
        ));
    }
    p.cluster(description.cluster);
    if description.dependent_launch {
        p.dependent_launch();
    }
}

/// That of an author's own tensors, for `n` columns.
#[track_caller]
const fn authors_domain(p: &Plan, description: &Description, a: Global<Dyn>, n: Dim) -> Domain {
    if description.grouping.is_some() || description.gathered {
        p.refuse(format_message!(
            "the description has groups or a gather, which only the library's own kernels have\n\
             help: schedule groups with `Tiles::for_each_between`"
        ));
    }
    Domain::batched([a.extent(0), n, a.extent(2)], a.extent(1))
}

impl Mainloop {
    /// Plans A Bᵀ for `a`, shaped (M, K), and `b`, shaped (N, K); a third mode of both is a batch.
    ///
    /// It declares the kernel's roles and cluster. What `description` says of C, D and fusion is
    /// not used. With [`Split::StreamK`](crate::gemm::Split::StreamK), each launch also gives the
    /// size `splits`, which [`Plan::stream_k`] explains, and on a GPU a workspace.
    #[track_caller]
    pub const fn plan<A, B>(
        p: &Plan,
        description: Description,
        a: Global<A>,
        b: Global<B>,
    ) -> Mainloop {
        if let Some(format) = description.microscaling {
            p.refuse(format_message!(
                "the description is microscaled, and this mainloop has no tensors of {format.scale().element} factors\n\
                 help: multiply with `scaled_tcgen05_mma` or `scaled_warp_mma`"
            ));
        }
        let domain = authors_domain(p, &description, a.dynamic(), b.extent(0));
        let description = Description {
            fusion: Fusion::NONE,
            ..description
        };
        Mainloop {
            common_extents: Some([[a.extent(1), b.extent(1)], [a.extent(2), b.extent(2)]]),
            ..Mainloop::plan_dense(p, description, &domain, [a.dynamic(), b.dynamic()], None)
        }
    }

    #[track_caller]
    pub(super) const fn plan_dense(
        p: &Plan,
        description: Description,
        domain: &Domain,
        [a, b]: [Global<Dyn>; 2],
        scales: Option<Scales>,
    ) -> Mainloop {
        let b = super::with_policy(&description, b);
        begin(p, &description, a);
        check_type(p, "B", description.b, b);
        if description.quantization.is_some() {
            p.refuse(format_message!(
                "the description is for packed weights\nhelp: use `plan_packed`"
            ));
        }
        let is_multistage = matches!(description.schedule, Schedule::Multistage { .. });
        let is_plain = domain.is_static() && !description.fusion.gated;
        let is_double = description.a.element.is(Element::F64);
        if !is_plain && !is_multistage && (is_double || !p.target().is(Target::Sm90a)) {
            p.refuse(format_message!(
                "for {description.a.element} on {p.target()}, only multistage kernels have groups, a gather or a gate"
            ));
        }
        let kind = match description.schedule {
            Schedule::Multistage { warps } => Kind::multistage(p, &description, warps, [a, b]),
            _ if p.target().is(Target::Sm100f) => {
                Kind::tensor_memory(p, &description, [a, b], scales)
            }
            // wgmma has no f64. On sm_90, an H100 runs sm_120's mainloop.
            _ if is_double || matches!(p.target(), Target::Sm120f | Target::Sm90) => {
                Kind::warps(p, &description, [a, b], scales)
            }
            Schedule::Cooperative | Schedule::Pingpong => {
                Kind::specialized(p, &description, [a, b])
            }
        };
        let (acc, ring) = (kind.acc(), kind.dealing_ring());
        Mainloop {
            kind,
            scheduler: Scheduler::plan(p, &description, domain, acc).dealt(p, ring),
            acc,
            common_extents: None,
        }
    }

    /// As [`Mainloop::plan`], for `n` columns of packed weights. It declares their tensors, which
    /// [`Packing::bind`](crate::gemm::Packing::bind) binds. If they have a scale for each column, the
    /// sum that an epilogue gets is scaled, and is `f32`.
    #[track_caller]
    pub const fn plan_packed<A>(
        p: &Plan,
        description: Description,
        a: Global<A>,
        n: Dim,
    ) -> Mainloop {
        let domain = authors_domain(p, &description, a.dynamic(), n);
        Mainloop::plan_quantized(p, description, &domain, a.dynamic())
    }

    #[track_caller]
    pub(super) const fn plan_quantized(
        p: &Plan,
        description: Description,
        domain: &Domain,
        a: Global<Dyn>,
    ) -> Mainloop {
        begin(p, &description, a);
        let mainloop = Quantized::plan(p, &description, a, domain.extents[1]);
        let acc = mainloop.acc();
        Mainloop {
            kind: Kind::Quantized(mainloop),
            scheduler: Scheduler::plan(p, &description, domain, acc).dealt(p, mainloop.ring()),
            acc,
            common_extents: None,
        }
    }

    /// As [`Mainloop::plan`], on sm_90a, for the values and the metadata of a
    /// [`SparseMatrix`](crate::gemm::SparseMatrix). The tile's K counts A's zeros.
    #[track_caller]
    pub const fn plan_sparse<A, B>(
        p: &Plan,
        description: Description,
        (a, metadata): (Global<A>, Global<u32>),
        b: Global<B>,
    ) -> Mainloop {
        let (a, b) = (a.dynamic(), super::with_policy(&description, b.dynamic()));
        begin(p, &description, a);
        check_type(p, "B", description.b, b);
        let mut domain = authors_domain(p, &description, a, b.extent(0));
        domain.depth = b.extent(1);
        let mainloop = Sparse::plan(p, &description, [a, b], metadata);
        let acc = mainloop.acc();
        Mainloop {
            kind: Kind::Sparse(mainloop),
            scheduler: Scheduler::plan(p, &description, &domain, acc),
            acc,
            common_extents: None,
        }
    }

    /// How a tile's sum lies in registers, shaped (M, N) whether or not the operands are swapped.
    /// Under [`Split::Cluster`](crate::gemm::Split::Cluster) it is one CTA's share of the tile.
    pub const fn acc(&self) -> Registers<Dyn> {
        self.scheduler.finished(self.acc)
    }

    /// Multiplies, and runs `epilogue` once for each tile, on its whole sum: after the reduction, if
    /// the tile was split. Where a tile reaches past M or N, the sum is zero.
    #[track_caller]
    pub fn run(&self, epilogue: impl Fn(Fragment<Dyn>, Tile)) {
        self.run_with(|| (), epilogue);
    }

    /// As [`Mainloop::run`]. A wgmma mainloop also calls `meanwhile` during each step along K, which
    /// suits [`Store::advance`](crate::Store::advance).
    #[track_caller]
    pub fn run_with(&self, meanwhile: impl Fn(), epilogue: impl Fn(Fragment<Dyn>, Tile)) {
        for ([of_a, of_b], what) in self
            .common_extents
            .into_iter()
            .flatten()
            .zip(["K", "batches"])
        {
            if of_a != of_b {
                let message = format!("A and B must have the same {what}");
                require(Expr::from(of_a).equals(of_b), message);
            }
        }
        let scheduler = &self.scheduler;
        let finish = |work, acc: &_| scheduler.reduce(work, acc, &epilogue);
        match &self.kind {
            Kind::Quantized(mainloop) => mainloop.run(scheduler, meanwhile, &epilogue),
            Kind::Multistage(mainloop) => mainloop.run(scheduler, finish),
            Kind::TensorMemory(mainloop) => mainloop.run(scheduler, finish),
            Kind::Warps(mainloop) => mainloop.run(scheduler, finish),
            Kind::Sparse(mainloop) => mainloop.run(scheduler, meanwhile, finish),
            Kind::Specialized(mainloop) => mainloop.run(scheduler, meanwhile, finish),
        }
    }
}
