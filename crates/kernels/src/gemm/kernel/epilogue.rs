//! D = activation(alpha · scale_a · scale_b · sum + beta · C + bias), perhaps as a gate.

use super::{Domain, GATE_WIDTH};
use crate::element::Element;
use crate::gemm::resources::{is_smooth, staging_bytes, store_can_overlap, working_registers};
use crate::gemm::{self, Activation, Description, Grouping, Order};
use crate::{
    COLUMN_MAJOR, Dim, Dyn, F32, Fragment, Global, Plan, ROW_MAJOR, Registers, Store, Tile, Type,
    Uniform, Val, Window, format_message,
};

#[derive(Clone, Copy)]
pub(super) struct Epilogue {
    d: Global<Dyn>,
    pub(super) store: Store<Dyn>,
    /// The type of the arithmetic.
    ty: Type<Dyn>,
    alpha: Uniform<Dyn>,
    addend: Option<(Uniform<Dyn>, Global<Dyn>)>,
    scale_a: Option<Global<f32>>,
    scale_b: Option<Global<f32>>,
    tensor_scales: [Option<Global<f32>>; 2],
    bias: Option<Global<Dyn>>,
    activation: Activation,
    is_gated: bool,
    domain: Domain,
}

/// A vector, or with three `extents`, one for each group.
const fn vector<T>(p: &Plan, ty: Type<T>, name: &'static str, extents: &[Dim]) -> Global<T> {
    p.input(ty, name, extents, COLUMN_MAJOR.aligned(1))
}

const fn scales(
    p: &Plan,
    present: bool,
    name: &'static str,
    extents: &[Dim],
) -> Option<Global<f32>> {
    if present {
        Some(vector(p, F32, name, extents))
    } else {
        None
    }
}

impl Epilogue {
    /// `rows` are those of A.
    pub(super) const fn plan(
        p: &Plan,
        description: &Description,
        domain: &Domain,
        rows: Dim,
        acc: Registers<Dyn>,
    ) -> Epilogue {
        let (fusion, [m, n, batches]) = (description.fusion, domain.extents);
        if fusion.gated && description.c.is_some() {
            p.refuse(format_message!("a gated kernel has no C"));
        }
        if description.lean && !description.can_be_lean() {
            p.refuse(format_message!(
                "only a wgmma kernel with a dense B and a TMA store can be lean\nhelp: leave out `lean`"
            ));
        }
        let (width, stored) = match fusion.gated {
            true => (p.dims(["half_n"])[0], p.pairs(acc, GATE_WIDTH)),
            false => (n, acc),
        };
        let (all, by_group) = ([m, width, batches], [n, Dim::fixed(1), batches]);
        let (extents, columns): (&[Dim], &[Dim]) = match description.grouping {
            None => (&all, &[n]),
            Some(Grouping::M) => (&[m, width], &by_group),
            Some(Grouping::K) => (&all, &by_group),
        };
        let order = if matches!(description.d_order, Order::RowMajor) {
            ROW_MAJOR
        } else {
            COLUMN_MAJOR
        };
        let by_tma = matches!(description.store, gemm::Store::Tma);
        let d = p.output(
            Type::dynamic(description.d),
            "d",
            extents,
            order.aligned(if by_tma { 16 } else { 1 }),
        );
        // A smaller sum leaves room, and reserving it would take registers from the producer.
        if acc.registers() >= 128 || acc.tv_layout().role().threads() > 256 {
            p.reserve_registers(
                "the sum with its epilogue",
                acc.registers() + working_registers(description),
            );
        }
        let overlaps = store_can_overlap(
            description,
            acc.registers(),
            acc.tv_layout().role().threads(),
        );
        if overlaps {
            let held = stored.of(d.ty()).registers();
            p.reserve_registers(
                "the sum with the tile before it",
                acc.registers() + held + 24,
            );
        }
        let is_smooth = is_smooth(fusion.activation);
        let has_scales =
            fusion.scale_a || fusion.scale_b || fusion.tensor_scale_a || fusion.tensor_scale_b;
        let has_fractions = has_scales || fusion.gated || fusion.bias || is_smooth;
        let ty = Type::dynamic(match (description.accumulator, description.d) {
            (Element::F64, _) => Element::F64,
            (Element::S32, Element::S32) if !has_fractions => Element::S32,
            _ => Element::F32,
        });
        if is_smooth && ty.element().is(Element::F64) {
            p.refuse(format_message!(
                "GELU and SiLU are computed in f32, which would lose the precision of f64"
            ));
        }
        Epilogue {
            d,
            store: if by_tma {
                let store =
                    p.store_within(stored, d.in_whole_vectors(), staging_bytes(description));
                if overlaps { store.overlapped() } else { store }
            } else {
                p.store_direct(stored, d)
            },
            ty,
            alpha: p.scalar(ty, "alpha"),
            addend: match description.c {
                Some(c) => Some((
                    p.scalar(ty, "beta"),
                    p.input(Type::dynamic(c), "c", extents, order.aligned(1)),
                )),
                None => None,
            },
            scale_a: scales(p, fusion.scale_a, "scale_a", &[rows]),
            scale_b: scales(p, fusion.scale_b, "scale_b", columns),
            tensor_scales: [
                scales(p, fusion.tensor_scale_a, "tensor_scale_a", &[Dim::fixed(1)]),
                scales(p, fusion.tensor_scale_b, "tensor_scale_b", &[Dim::fixed(1)]),
            ],
            bias: match fusion.bias_type() {
                Some(ty) => Some(vector(p, Type::dynamic(ty), "bias", columns)),
                None => None,
            },
            activation: fusion.activation,
            is_gated: fusion.gated,
            domain: *domain,
        }
    }

    pub(super) fn run(&self, sum: Fragment<Dyn>, mut tile: Tile) {
        // Loaded once for the tile, not for each piece.
        let scales = self.tensor_scales.iter().flatten();
        let scale = scales
            .map(|scale| scale.per_tensor().cast(self.ty))
            .reduce(|a, b| a * b);
        let alpha = || scale.map_or(self.alpha.get(), |scale| scale * self.alpha.get());
        if !self.is_gated {
            return self.store.run_with(sum, tile, |piece, at| {
                self.activated(self.affine(piece, at, alpha()))
                    .cast(self.d.ty())
            });
        }
        tile.n = tile.n / 2;
        (self.store).run_zipped(sum.pairs(GATE_WIDTH), tile, |[gate, values], at| {
            let gate = self.activated(self.affine(gate, at, alpha()));
            let values = self.affine(values, at.offset(0, self.d.extent(1).get()), alpha());
            (gate * values).cast(self.d.ty())
        });
    }

    fn affine(&self, sum: Fragment<Dyn>, at: Window, alpha: Val<Dyn>) -> Fragment<Dyn> {
        let ty = self.ty;
        // All loads come first, so that their waits overlap.
        let of_rows = self
            .scale_a
            .map(|scale| scale.per_row(self.domain.rows_of_a(at), sum).cast(ty));
        let of_columns = self.scale_b.map(|scale| scale.per_column(at, sum).cast(ty));
        let bias = self.bias.map(|bias| bias.per_column(at, sum).cast(ty));
        let addend = self.addend.map(|(beta, c)| {
            // With beta = 0 the window is empty, so a NaN in C is never read.
            let beta = beta.get();
            let rows = beta.eq(ty.constant(0.0)).select(0, i32::MAX);
            (c.load(at.until_row(rows), sum).cast(ty), beta)
        });
        let (x, factor) = match (of_rows, of_columns) {
            (Some(rows), Some(columns)) => (sum.cast(ty) * (rows * alpha), columns),
            (Some(scales), None) | (None, Some(scales)) => (sum.cast(ty), scales * alpha),
            (None, None) => (sum.cast(ty), sum.map(|_| alpha)),
        };
        let x = match bias {
            Some(bias) => x.mul_add(factor, bias),
            None => x * factor,
        };
        addend.map_or(x, |(c, beta)| c.zip(x, |c, x| c.mul_add(beta, x)))
    }

    fn activated(&self, x: Fragment<Dyn>) -> Fragment<Dyn> {
        let ty = self.ty;
        let in_f32 = |f: fn(Val<f32>) -> Val<f32>| x.map(|x| f(x.cast(F32)).cast(ty));
        match self.activation {
            Activation::Identity => x,
            // `max` would turn a NaN into 0.
            Activation::Relu => x.map(|x| x.lt(ty.constant(0.0)).select(ty.constant(0.0), x)),
            Activation::Gelu => in_f32(Val::gelu),
            Activation::Silu => in_f32(Val::silu),
        }
    }
}
