//! Sums parts of an fp8 tile over a short K in the tensor cores, and adds them up in f32.

use std::cell::RefCell;

use super::quantized::Upcoming;
use crate::gemm::Description;
use crate::gemm::resources::{Lag, promoted_part, promotion_lag};
use crate::{
    Atom, Dyn, Fragment, GroupMma, Pipeline, Plan, Registers, Shared, Stage, Val, Var, branch,
    for_range, when,
};

type Sum = Var<Fragment<Dyn>>;

#[derive(Clone, Copy)]
pub(super) struct Promotion {
    whole: Registers<Dyn>,
    pub(super) part: GroupMma<Dyn, Dyn>,
    /// A stage's parts along wgmma's M, N and K.
    pub(super) parts: [usize; 3],
    lag: Lag,
}

impl Promotion {
    pub(super) const fn plan(
        p: &Plan,
        description: &Description,
        whole: Registers<Dyn>,
        [a, b]: [Shared<Dyn>; 2],
    ) -> Promotion {
        let (role, [m, n]) = (whole.tv_layout().role(), whole.shape());
        let shape @ [rows, columns, depth] = promoted_part(description);
        let atom = Atom::wgmma(columns, a.ty(), b.ty(), whole.ty());
        let part = p.mma_with(atom, role, shape, a, b);
        p.reserve_registers(
            "the f32 sum with its partial sum",
            whole.registers() + part.acc.registers() + 32,
        );
        // A refused tile may have an extent of 0.
        let (halves, k) = (1 + (columns < n) as usize, description.tile[2]);
        Promotion {
            whole,
            part,
            parts: [m / rows, halves, if k > depth { k / depth } else { 1 }],
            lag: promotion_lag(description),
        }
    }

    fn count(&self) -> usize {
        self.parts.iter().product()
    }

    /// Where a stage's part lies along M, N and K.
    fn place(&self, index: usize) -> [usize; 3] {
        let [rows, columns, _] = self.parts;
        [index % rows, index / rows % columns, index / rows / columns]
    }

    fn issue(&self, partial: &Sum, stage: Stage, index: usize) {
        let [m, n, k] = self.place(index);
        (self.part).issue(partial, stage.piece([m, k]), stage.piece([n, k]), false);
    }

    /// Consumes `steps` stages of `ring`, and returns the sum of their products.
    pub(super) fn over(
        &self,
        ring: Pipeline,
        steps: Val<i32>,
        (scales, swapped): (Option<Upcoming>, bool),
        meanwhile: impl Fn(Val<i32>),
    ) -> Sum {
        let (sum, factors) = (Var::new(self.whole.filled(0.0)), RefCell::new(None));
        // Waits for a stage's part, behind which `later` others run, and adds it.
        let add = |index: usize, partial: &Sum, later: usize| {
            let [m, n, _] = self.place(index);
            if [m, n] == [0, 0] {
                factors.replace(scales.as_ref().map(Upcoming::take));
            }
            self.part.wait(later);
            if index + 1 == self.count() {
                ring.release();
            }
            (sum.piece(self.part.acc.shape(), [m, n])).update(|sum| match &*factors.borrow() {
                None => sum + partial.get(),
                Some(factors) if swapped => factors
                    .add(sum.transposed(), partial.get().transposed(), [n, m])
                    .transposed(),
                Some(factors) => factors.add(sum, partial.get(), [m, n]),
            });
        };
        if self.lag != Lag::None {
            when(steps.gt(0), || self.lagging(ring, steps, add, &meanwhile));
            return sum;
        }
        let partial = self.part.acc.uninitialized();
        for_range(steps, |step| {
            let stage = ring.wait();
            for index in 0..self.count() {
                self.issue(&partial, stage, index);
                add(index, &partial, 0);
            }
            meanwhile(step);
        });
        sum
    }

    /// The loop in which each step ends with its last part still running.
    fn lagging(
        &self,
        ring: Pipeline,
        steps: Val<i32>,
        add: impl Fn(usize, &Sum, usize),
        meanwhile: impl Fn(Val<i32>),
    ) {
        let (count, running) = (self.count(), usize::from(self.lag == Lag::Mma));
        let partials = [(); 2].map(|()| self.part.acc.uninitialized());
        // Parts are numbered from the first step on, and take the partial sums in turn.
        let partial = |part: usize| &partials[part % (1 + running)];
        let add = |part: usize, later| add(part % count, partial(part), later);
        let step = |first: usize, number| {
            let stage = ring.wait();
            for part in first..first + count {
                if part > 0 && running == 0 {
                    add(part - 1, 0);
                }
                self.issue(partial(part), stage, part % count);
                if part > 0 && running == 1 {
                    add(part - 1, 1);
                }
            }
            meanwhile(number);
        };
        step(0, 0.into());
        let rest = (steps - 1).natural();
        if self.lag == Lag::Stage {
            for_range(rest, |at| step(count, at + 1));
            return add(count - 1, 0);
        }
        // After two steps, the same partial sum is running. With an even count one step would do,
        // but ptxas then serializes the wgmmas (C7514).
        for_range(rest / 2, |round| {
            step(count, round * 2 + 1);
            step(2 * count, round * 2 + 2);
        });
        let with_one_more = || {
            step(count, rest);
            add(2 * count - 1, 0);
        };
        branch((rest % 2).eq(1), with_one_more, || add(count - 1, 0));
    }
}
