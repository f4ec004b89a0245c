//! The kernels. Each is a mainloop over shared schedulers, loads, masks and softmax.
//!
//! Their tensors have the modes (token, size, head, batch), so that a tile spans the first two.

mod append;
mod backward;
mod batch;
mod forward;
mod join;
mod loads;
mod mma_sync;
mod parts;
mod products;
mod schedule;
mod scoring;
mod softmax;
mod wgmma;

use super::{Instructions, Tiling, Variant};
use crate::element::Element;
use crate::launch::Built;
use crate::layout::{Layout, Major, smem_atom};
use crate::{BuildError, Dyn, Plan, Target, Type, layout};
pub(super) use backward::{Pass, dq_extents, statistics_tile};
pub(super) use loads::SHORTEST_TMA_RUN;

/// The queries or the keys. It indexes pairs of their properties.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Side {
    Queries,
    Keys,
}

/// All that a call's kernels depend on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Spec {
    pub(super) element: Element,
    /// The type of K and V.
    pub(super) cache: Element,
    /// The head sizes of K and of V.
    pub(super) sizes: [usize; 2],
    /// By side, whether offsets cut it into sequences.
    pub(super) ragged: [bool; 2],
    pub(super) lengths: bool,
    /// With pages: a power of two that divides their size.
    pub(super) page_run: Option<usize>,
    /// Whether the window ends on the left, and on the right.
    pub(super) window: [bool; 2],
    pub(super) soft_cap: bool,
    /// Whether the scale is not positive, so that the greatest score is not the greatest scaled one.
    pub(super) scales_first: bool,
    pub(super) sinks: bool,
    pub(super) variant: Option<Variant>,
    /// Whether a CTA takes tiles in pairs, from both ends of a sequence.
    pub(super) paired: bool,
}

/// One kernel of a call.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Job {
    Forward(Forward),
    /// Adds up the parts of a split forward pass, a few or `many` at a time.
    Join {
        forward: Forward,
        many: bool,
    },
    Append,
    /// Each query's statistics for the backward pass, and maybe zeros for its dQ.
    Prepare {
        zeroes: bool,
    },
    Backward(Pass),
    /// Scales and rounds the summed dQ.
    RoundDq,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Forward {
    pub(super) tiling: Tiling,
    /// How many query heads of one KV head share a tile.
    pub(super) pack: usize,
    pub(super) lse: bool,
    /// If the keys are split: whether the CTA that ends a tile joins it, and not a second kernel.
    pub(super) joins: bool,
}

impl Forward {
    /// The tokens of a tile.
    pub(super) fn tokens(&self) -> usize {
        self.tiling.queries / self.pack
    }
}

impl Spec {
    fn ty(&self) -> Type<Dyn> {
        Type::dynamic(self.element)
    }

    /// The columns of the tiles of K and of V. Loads fill those past the head size with zeros.
    pub(super) fn widths(&self) -> [usize; 2] {
        let width = |size: usize| match size {
            65..=96 if self.cache == self.element => 96,
            _ => size.next_multiple_of(64),
        };
        match self.sizes.map(width) {
            [192, 128] => [192, 128],
            [keys, values] => [keys.max(values); 2],
        }
    }

    /// Whether a side's sequences may end before its tensor does.
    pub(super) fn is_bounded(&self, side: Side) -> bool {
        let is_cached = self.lengths || self.page_run.is_some();
        self.ragged[side as usize] || (side == Side::Keys && is_cached)
    }

    pub(super) fn build(&self, job: Job, target: Target) -> Result<Built, BuildError> {
        let p = Plan::new(target);
        if target.has(Target::Sm90) {
            p.dependent_launch();
        }
        match job {
            Job::Forward(forward) => match forward.tiling.instructions {
                Instructions::Wgmma => wgmma::build(p, self, forward),
                Instructions::MmaSync => mma_sync::build(p, self, forward),
            },
            Job::Join { forward, many } => join::build(p, self, forward, many),
            Job::Append => append::build(p, self),
            Job::Prepare { zeroes } => backward::prepare(p, self, zeroes),
            Job::Backward(pass) => backward::build(p, self, pass),
            Job::RoundDq => backward::round_dq(p, self),
        }
    }

    /// The name that profilers show.
    fn name(&self, job: &str) -> String {
        format!("attention_{job}_{}_d{}", self.element, self.sizes[0])
    }
}

/// A row-major tile under the widest swizzle that divides its rows.
#[track_caller]
fn swizzled(p: &Plan, element: Element, [rows, columns]: [usize; 2]) -> Layout {
    let row_bytes = columns as i64 * element.bits() / 8;
    let atom = p.check(smem_atom(
        Major::K,
        1 << row_bytes.trailing_zeros().min(7),
        element,
    ));
    layout!(p, tile_to_shape(atom, (rows, columns)))
}

/// The largest power of two that divides both.
fn common_power(a: usize, b: usize) -> usize {
    1 << (a | b).trailing_zeros()
}
