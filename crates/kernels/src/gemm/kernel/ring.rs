//! The producer and the pipeline that the warp-specialized mainloops share.

use super::{Scheduler, swizzled_tile};
use crate::gemm::resources::prefetched_steps;
use crate::gemm::{Description, Operand, Schedule};
use crate::{
    Dyn, Fragment, Pipeline, Plan, Role, Shared, Stage, Tile, Transfer, Type, Val, Var, Window,
    Work, branch, for_range, space, when,
};

/// Enough for the rows' numbers and the addresses of a tile of 128 rows.
const LOADER_REGISTERS: usize = 56;

/// The least M times N of a tile whose kernel may reach the power limit.
const POWER_BOUND_TILE: usize = 128 * 128;
/// A tile is long if it goes round its ring more often.
const LAPS_WORTH_ZEROS: usize = 12;

/// Starts a load into a stage.
pub(super) type Fill = fn(&Transfer<Dyn, space::Global, space::Shared>, Window, Stage);

#[derive(Clone, Copy)]
pub(super) struct Ring {
    /// One thread, or a warpgroup if some loads are cp.async.
    pub(super) producer: Role,
    /// One team if cooperative, two if pingpong.
    pub(super) consumers: Role,
    pub(super) pipeline: Pipeline,
    /// The K of a stage.
    pub(super) step: usize,
    prefetched_steps: usize,
    edges: Edges,
}

/// What the stages get in the rows past M or N.
#[derive(Clone, Copy, PartialEq)]
enum Edges {
    /// Zeros, at every step.
    Filled,
    /// Zeros in the first lap of a long tile. They cost the tensor cores less power than what the
    /// stages held.
    FilledOnce,
    /// Nothing, so they keep what they held.
    Clipped,
}

impl Ring {
    /// Declares the roles. `warpgroups` share each tile, unless the schedule is pingpong.
    pub(super) const fn plan(p: &Plan, description: &Description, warpgroups: usize) -> Ring {
        let producer = match description.loads_with_threads() {
            true => p.role("load", 4, LOADER_REGISTERS),
            false => p.producer(),
        };
        let consumers = match description.schedule {
            Schedule::Pingpong => p.consumers(2).warpgroups(),
            Schedule::Cooperative | Schedule::Multistage { .. } => p.consumers(warpgroups),
        };
        Ring::between(p, description, producer, consumers)
    }

    pub(super) const fn between(
        p: &Plan,
        description: &Description,
        producer: Role,
        consumers: Role,
    ) -> Ring {
        Ring {
            producer,
            consumers,
            pipeline: p.pipeline(description.stages, producer, consumers),
            step: description.tile[2],
            prefetched_steps: prefetched_steps(description),
            edges: match description.tile {
                _ if !description.clipped => Edges::Filled,
                [m, n, _] if m.saturating_mul(n) >= POWER_BOUND_TILE => Edges::FilledOnce,
                _ => Edges::Clipped,
            },
        }
    }

    /// Declares the stages of `rows` rows of an operand.
    pub(super) const fn tile(
        &self,
        p: &Plan,
        name: &'static str,
        operand: Operand,
        rows: usize,
    ) -> Shared<Dyn> {
        let layout = swizzled_tile(p, operand, [rows, self.step]);
        p.staged(Type::dynamic(operand.element), name, self.pipeline, layout)
    }

    /// Runs the producer. `prefetch` is as for [`Scheduler::prefetch`]. `load` fills a stage with one
    /// K step of a tile; where the tile `overhangs`, its `Fill` is, or soon becomes, [`Transfer::reload`].
    pub(super) fn produce(
        &self,
        scheduler: &Scheduler,
        prefetch: impl Fn(usize, Tile, Val<i32>),
        overhangs: impl Fn(Tile) -> Val<bool>,
        load: impl Fn(Tile, Val<i32>, Stage, Fill),
    ) {
        let load = &load;
        self.produce_tiles(scheduler, prefetch, |tile| {
            let load = move |step, stage, fill| load(tile, step, stage, fill);
            (overhangs(tile), load)
        });
    }

    /// As [`Ring::produce`]. `start` runs once for each tile, and gives whether it overhangs and
    /// its `load`.
    pub(super) fn produce_tiles<L: Fn(Val<i32>, Stage, Fill)>(
        &self,
        scheduler: &Scheduler,
        prefetch: impl Fn(usize, Tile, Val<i32>),
        start: impl Fn(Tile) -> (Val<bool>, L),
    ) {
        let run = |work: Work| {
            let (overhangs, load) = start(work.tile);
            let produce = |step, fill| {
                (self.pipeline).produce(|stage| load(work.first + step, stage, fill));
            };
            let stages = self.pipeline.stages();
            // One lap of the ring leaves the zeros past the edge in every stage.
            let whole = match self.edges {
                Edges::Filled => work.steps,
                _ if scheduler.domain.needs_zeros => overhangs.select(work.steps.min(stages), 0),
                Edges::FilledOnce => {
                    (overhangs & work.steps.gt(LAPS_WORTH_ZEROS * stages)).select(stages, 0)
                }
                Edges::Clipped => 0.into(),
            };
            if whole.constant() != Some(0) {
                for_range(whole, |step| {
                    produce(step, |load, from, to| load.run(from, to))
                });
            }
            if self.edges != Edges::Filled {
                let reload: Fill = |load, from, to| load.reload(from, to);
                for_range(work.steps - whole, |step| produce(whole + step, reload));
            }
        };
        scheduler.prefetch(self.prefetched_steps, prefetch);
        self.producer.run(|| scheduler.for_each(run));
    }

    /// Runs the consumers. Two teams take every other tile, and take turns at the tensor cores.
    /// `multiply` gets a function to call with each step's number.
    pub(super) fn consume(
        &self,
        scheduler: &Scheduler,
        meanwhile: impl Fn(),
        finish: impl Fn(Work, &Var<Fragment<Dyn>>),
        multiply: impl Fn(Work, &dyn Fn(Val<i32>)) -> Var<Fragment<Dyn>>,
    ) {
        let consumers = self.consumers;
        consumers.run(|| {
            let (turns, owner) = (consumers.take_turns(), Var::new(Val::from(0)));
            scheduler.for_each(|work| {
                let is_mine = match consumers.teams() {
                    1 => true.into(),
                    _ => owner.get().eq(consumers.team()),
                };
                owner.update(|owner| owner ^ 1);
                let run = || {
                    turns.wait();
                    let sum = multiply(work, &|step| {
                        when(step.eq(work.steps - 1), || turns.pass());
                        meanwhile();
                    });
                    when(work.steps.le(0), || turns.pass());
                    finish(work, &sum);
                };
                branch(is_mine, run, || self.pipeline.skip(work.steps));
            });
        });
    }
}
