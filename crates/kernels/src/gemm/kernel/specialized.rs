//! The Hopper mainloop: a producer loads with TMA, and consumer warpgroups multiply with wgmma.

use super::promotion::Promotion;
use super::quantized::BlockScales;
use super::{Domain, Load, Ring, Scheduler};
use crate::gemm::Description;
use crate::gemm::resources::{consumer_warpgroups, staged_rows};
use crate::{
    Atom, Dyn, Fragment, Global, GroupMma, Plan, Registers, Type, Val, Var, Work, for_range,
    format_message,
};

const WGMMA_ROWS: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Specialized {
    pub(super) ring: Ring,
    loads: [Load; 2],
    mma: GroupMma<Dyn, Dyn>,
    promotion: Option<Promotion>,
    block_scales: Option<BlockScales>,
    swapped: bool,
    /// Whether all the rows of a warpgroup may lie past a group's end.
    may_idle: bool,
}

impl Specialized {
    pub(super) const fn plan(
        p: &Plan,
        description: &Description,
        a: Global<Dyn>,
        b: Global<Dyn>,
    ) -> Specialized {
        let ([m, n, step], swapped) = (description.tile, description.swapped);
        let [rows, columns] = if swapped { [n, m] } else { [m, n] };
        let ring = Ring::plan(p, description, consumer_warpgroups(description));
        let tile_a = ring.tile(p, "a tile", description.a, staged_rows(description, 0));
        let tile_b = ring.tile(p, "b tile", description.b, staged_rows(description, 1));
        let loads = [
            Load::plan(p, description, (0, ring.producer), a, tile_a),
            Load::plan(p, description, (1, ring.producer), b, tile_b),
        ];
        let (left, right) = if swapped {
            (tile_b, tile_a)
        } else {
            (tile_a, tile_b)
        };
        let atom = Atom::wgmma(
            columns,
            left.ty(),
            right.ty(),
            Type::dynamic(description.accumulator),
        );
        let mma = p.mma_with(atom, ring.consumers, [rows, columns, step], left, right);
        // ptxas fits an MMA and 26 more registers into those that a thread enters with.
        if ring.consumers.threads() > 256
            && columns * description.accumulator.bits() as usize / 64 + 26 > 128
        {
            p.refuse(format_message!(
                "three warpgroups start with 128 registers a thread, too few for a wgmma of {columns} columns\n\
                 help: use a smaller tile"
            ));
        }
        let promotion = match description.promotes() {
            true => Some(Promotion::plan(p, description, mma.acc, [left, right])),
            false => None,
        };
        let (acc, axis) = if swapped {
            (mma.acc.transposed(), 0)
        } else {
            (mma.acc, 1)
        };
        let promoted = match &promotion {
            Some(Promotion { part, parts, .. }) => [part.acc.shape()[axis], step / parts[2]],
            None => [n, step],
        };
        Specialized {
            block_scales: BlockScales::plan(p, description, a, acc, promoted),
            ring,
            loads,
            mma,
            promotion,
            swapped,
            may_idle: description.cluster[0] > 1 || !swapped && ring.consumers.threads() > 128,
        }
    }

    /// The accumulator, shaped as the problem's (M, N).
    pub(super) const fn acc(&self) -> Registers<Dyn> {
        if self.swapped {
            self.mma.acc.transposed()
        } else {
            self.mma.acc
        }
    }

    pub(super) fn run(
        &self,
        scheduler: &Scheduler,
        meanwhile: impl Fn(),
        finish: impl Fn(Work, &Var<Fragment<Dyn>>),
    ) {
        let ([a, b], domain) = (&self.loads, &scheduler.domain);
        self.ring.produce_tiles(
            scheduler,
            |operand, tile, step| self.loads[operand].prefetch(&domain.windows(tile, None), step),
            |tile| {
                let windows = domain.windows(tile, a.gather);
                let load = move |step, stage, fill| {
                    a.run(&windows, step, stage, fill);
                    b.run(&windows, step, stage, fill);
                };
                (a.overhangs(&windows) | b.overhangs(&windows), load)
            },
        );
        self.ring
            .consume(scheduler, meanwhile, finish, |work, each_step| {
                let sum = self.multiply(domain, self.unless_idle(work, each_step), each_step);
                if self.swapped { sum.transposed() } else { sum }
            });
    }

    /// A warpgroup whose rows all lie past its group's end only passes the stages on, which leaves the
    /// tensor cores to the others. Returns the work that is left.
    fn unless_idle(&self, mut work: Work, meanwhile: impl Fn(Val<i32>)) -> Work {
        let Some(end) = work.tile.end.filter(|_| self.may_idle) else {
            return work;
        };
        let row = self.acc().tv_layout().positions(0).values()[0];
        // The shuffle tells the assembler that the lanes agree.
        let first = (row / WGMMA_ROWS * WGMMA_ROWS).shuffle(0);
        let passed = (work.tile.m + first).ge(end).select(work.steps, 0);
        for_range(passed, |step| {
            self.ring.pipeline.wait();
            self.ring.pipeline.release();
            meanwhile(step);
        });
        work.steps = work.steps - passed;
        work
    }

    fn multiply(
        &self,
        domain: &Domain,
        work: Work,
        meanwhile: impl Fn(Val<i32>),
    ) -> Var<Fragment<Dyn>> {
        let start =
            |scales: BlockScales| scales.start(domain, work.tile, work.first * self.ring.step);
        let (steps, scales) = (work.steps, (self.block_scales.map(start), self.swapped));
        match &self.promotion {
            Some(promotion) => promotion.over(self.ring.pipeline, steps, scales, meanwhile),
            None => self.mma.over_with(self.ring.pipeline, steps, meanwhile),
        }
    }
}
