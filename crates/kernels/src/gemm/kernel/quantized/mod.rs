//! Mainloops for packed weights.
//!
//! Only an MMA's A comes from registers, so these compute Dᵀ = Bᵀ Aᵀ: the weights are widened in
//! registers, and a small M costs only a narrow instruction.

mod block_scales;
mod multistage;
mod specialized;
mod weights;

pub(super) use block_scales::{BlockScales, Upcoming};
use multistage::Multistage;
use specialized::Specialized;

use super::{Domain, Ring, Scheduler};
use crate::element::Element;
use crate::gemm::quantized::PANEL_COLUMNS;
use crate::gemm::{Description, Grouping, Major, Quantization, Scales, Schedule};
use crate::{
    Dim, Dyn, F32, Fragment, Global, Plan, ROW_MAJOR, Registers, Tile, Type, Var, Widening, Work,
    format_message,
};

#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "a const fn cannot box")]
enum Mainloop {
    Multistage(Multistage),
    Specialized(Specialized),
}

#[derive(Clone, Copy)]
pub(super) struct Quantized {
    mainloop: Mainloop,
    column_scales: Option<Global<f32>>,
}

impl Quantized {
    pub(super) const fn plan(
        p: &Plan,
        description: &Description,
        a: Global<Dyn>,
        n: Dim,
    ) -> Quantized {
        let quantization = match description.quantization {
            Some(quantization) => quantization,
            None => {
                p.refuse(format_message!(
                    "the description has no `quantization`\n\
                     help: take it from `Problem::quantized`"
                ));
                Quantization::new(Scales::None, false)
            }
        };
        if !description.swapped
            || !matches!(description.b.major, Major::K)
            || description.block_scales
        {
            p.refuse(format_message!(
                "a kernel for packed weights has swapped operands, a column-major B and no block \
                 scales"
            ));
        }
        if matches!(description.grouping, Some(Grouping::K)) {
            p.refuse(format_message!(
                "groups cannot divide the K of packed weights"
            ));
        }
        let column_scales = if quantization.has_column_scales(description.b.element) {
            let columns = if description.grouping.is_some() {
                p.dims(["all_columns"])[0]
            } else {
                n
            };
            Some(p.input(F32, "column_scales", &[columns], ROW_MAJOR))
        } else {
            None
        };
        if column_scales.is_some() && description.d.is(Element::S32) {
            p.refuse(format_message!(
                "the weights have scales, so D cannot be s32"
            ));
        }
        let mainloop = match description.schedule {
            Schedule::Multistage { warps } => {
                Mainloop::Multistage(Multistage::plan(p, description, quantization, warps, a))
            }
            Schedule::Cooperative => {
                Mainloop::Specialized(Specialized::plan(p, description, quantization, a))
            }
            Schedule::Pingpong => {
                p.refuse(format_message!(
                    "packed weights have no pingpong kernel\nhelp: use the cooperative schedule"
                ));
                Mainloop::Specialized(Specialized::plan(p, description, quantization, a))
            }
        };
        Quantized {
            mainloop,
            column_scales,
        }
    }

    /// The accumulator, shaped as the problem's (M, N).
    pub(super) const fn acc(&self) -> Registers<Dyn> {
        match &self.mainloop {
            Mainloop::Multistage(mainloop) => mainloop.mma.acc.transposed(),
            Mainloop::Specialized(mainloop) => mainloop.mma.acc.transposed(),
        }
    }

    pub(super) const fn ring(&self) -> Option<Ring> {
        match &self.mainloop {
            Mainloop::Multistage(_) => None,
            Mainloop::Specialized(mainloop) => Some(mainloop.ring),
        }
    }

    pub(super) fn run(
        &self,
        scheduler: &Scheduler,
        meanwhile: impl Fn(),
        epilogue: impl Fn(Fragment<Dyn>, Tile),
    ) {
        let domain = &scheduler.domain;
        let finish = |work: Work, sum: Var<Fragment<Dyn>>| {
            scheduler.reduce(work, &sum.transposed(), |sum, tile| {
                epilogue(self.scaled(domain, sum, tile), tile)
            });
        };
        match &self.mainloop {
            Mainloop::Multistage(mainloop) => {
                scheduler.for_each(|work| finish(work, mainloop.multiply(domain, work)))
            }
            Mainloop::Specialized(mainloop) => mainloop.run(scheduler, meanwhile, finish),
        }
    }

    fn scaled(&self, domain: &Domain, sum: Fragment<Dyn>, mut tile: Tile) -> Fragment<Dyn> {
        tile.n = domain.packed_column(tile, PANEL_COLUMNS);
        let weights = match &self.mainloop {
            Mainloop::Multistage(mainloop) => &mainloop.weights,
            Mainloop::Specialized(mainloop) => &mainloop.weights,
        };
        let headroom = Widening::<Dyn>::HEADROOM;
        let columns = self
            .column_scales
            .map(|scales| scales.per_column(tile, sum));
        let scaled = match (columns, weights.has_headroom) {
            (None, false) => return sum,
            (None, true) => sum.cast(F32) * headroom,
            (Some(scales), false) => sum.cast(F32) * scales,
            (Some(scales), true) => sum.cast(F32) * (scales * headroom),
        };
        scaled.cast(Type::dynamic(Element::F32))
    }
}
