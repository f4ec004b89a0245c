//! The copy of A or B into its stages: by TMA, and by cp.async where TMA cannot.

use super::domain::Windows;
use super::ring::Fill;
use crate::element::Element;
use crate::gemm::{Description, Grouping, Major};
use crate::{
    Dyn, Global, Plan, Role, Shared, Stage, Transfer, TvLayout, Val, Via, branch, format_message,
    space,
};

pub(super) type ToShared = Transfer<Dyn, space::Global, space::Shared>;

/// A copy by the threads of `role`, and their layout if it gathers rows.
pub(super) const fn by_threads(
    p: &Plan,
    role: Role,
    (global, shared): (Global<Dyn>, Shared<Dyn>),
    gathers: bool,
) -> (ToShared, Option<TvLayout>) {
    if !gathers {
        return (p.copy(global, shared), None);
    }
    let vectors = p
        .coalesced(global.ty(), role, shared.shape(), 1)
        .tv_layout();
    let copy = p.copy_via(Via::CpAsync(16, vectors), global, shared);
    (copy, Some(vectors))
}

/// One operand's way into a warp-specialized kernel's ring.
#[derive(Clone, Copy)]
pub(super) struct Load {
    /// 0 for A.
    operand: usize,
    producer: Role,
    /// TMA, unless it gathers.
    copy: ToShared,
    pub(super) gather: Option<TvLayout>,
    /// For a step that its group's end cuts short, since TMA would bring in the next group.
    ragged: Option<ToShared>,
    step: usize,
    /// TMA starts only at a multiple of this along K.
    alignment: usize,
    /// Its tiles start at no multiple of the stage's rows, so a reload could skip nothing.
    is_padded: bool,
}

impl Load {
    pub(super) const fn plan(
        p: &Plan,
        description: &Description,
        (operand, producer): (usize, Role),
        global: Global<Dyn>,
        shared: Shared<Dyn>,
    ) -> Load {
        let described = [description.a, description.b][operand];
        let is_tf32 = described.element.is(Element::TF32);
        if is_tf32 && description.loads_with_threads() {
            p.refuse(format_message!(
                "cp.async does not round to tf32\nhelp: use a multistage kernel"
            ));
        }
        let (copy, gather) = if operand == 0 && description.gathered {
            by_threads(p, producer, (global, shared), true)
        } else {
            let copy = p.copy_via(
                super::shared_along(description, 1 - operand),
                global,
                shared,
            );
            (if is_tf32 { p.round_to_tf32(copy) } else { copy }, None)
        };
        let is_k_major = matches!(described.major, Major::K);
        let ragged = match description.grouping {
            Some(Grouping::K) => {
                let vectors =
                    p.coalesced(global.ty(), producer, shared.shape(), is_k_major as usize);
                Some(p.copy_via(Via::CpAsync(16, vectors.tv_layout()), global, shared))
            }
            Some(Grouping::M) | None => None,
        };
        Load {
            operand,
            producer,
            copy,
            gather,
            ragged,
            step: description.tile[2],
            is_padded: shared.shape()[0] > description.tile[operand],
            alignment: if is_k_major {
                128 / described.element.bits() as usize
            } else {
                1
            },
        }
    }

    pub(super) fn prefetch(&self, windows: &Windows, step: Val<i32>) {
        (self.copy).prefetch(windows.start(self.operand, step * self.step));
    }

    /// Whether [`Transfer::reload`] would be faster.
    pub(super) fn overhangs(&self, windows: &Windows) -> Val<bool> {
        self.copy.overhangs(windows.start(self.operand, 0.into()))
    }

    pub(super) fn run(&self, windows: &Windows, step: Val<i32>, stage: Stage, fill: Fill) {
        let (operand, k) = (self.operand, step * self.step);
        let fill: Fill = match self.is_padded {
            true => |load, from, to| load.run(from, to),
            false => fill,
        };
        let by_tma =
            || (self.producer).elect(|| fill(&self.copy, windows.start(operand, k), stage));
        match &self.ragged {
            _ if self.gather.is_some() => self.copy.run(windows.at(operand, k), stage),
            Some(ragged) => branch(
                windows.is_whole(k, self.step, self.alignment),
                by_tma,
                || ragged.run(windows.at(operand, k), stage),
            ),
            None => by_tma(),
        }
    }
}
