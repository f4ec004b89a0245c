//! Whole tiles, groups, stream-K or split-K, behind one interface.

use super::{Domain, Ring};
use crate::gemm::{Description, Grouping, Schedule, Split};
use crate::{
    Dealer, Dyn, Fragment, Plan, Registers, SplitK, StreamK, Target, Tile, Tiles, Val, Var, Work,
    format_message, thread_index, when, while_loop,
};

#[derive(Clone, Copy)]
pub(super) struct Scheduler {
    tiles: Tiles,
    pub(super) domain: Domain,
    shape: [usize; 2],
    step: usize,
    parts: Parts,
    dealer: Option<Dealer>,
}

/// How tiles are split along K.
#[derive(Clone, Copy)]
#[allow(clippy::large_enum_variant, reason = "a const fn cannot box")]
enum Parts {
    Whole,
    Stream(StreamK<Dyn>),
    Cluster(SplitK<Dyn>),
}

impl Scheduler {
    pub(super) const fn plan(
        p: &Plan,
        description: &Description,
        domain: &Domain,
        acc: Registers<Dyn>,
    ) -> Scheduler {
        let [m, n, step] = description.tile;
        let (tiles, depth) = (p.persistent_over(domain.extents, [m, n]), domain.depth);
        let parts = match description.split {
            Split::Tiles => Parts::Whole,
            Split::StreamK | Split::Cluster if domain.groups.is_some() => {
                p.refuse(format_message!(
                    "tiles are split along K at launch, when the groups' sizes are not known"
                ));
                Parts::Whole
            }
            Split::StreamK => {
                Parts::Stream(p.stream_k(tiles, depth, step, p.dims(["splits"])[0], acc))
            }
            Split::Cluster => {
                if !matches!(
                    (
                        description.target,
                        description.schedule,
                        description.cluster
                    ),
                    (Target::Sm90a, Schedule::Cooperative, [2..=8, 1])
                ) {
                    p.refuse(format_message!(
                        "split-K in a cluster is for a cooperative kernel of sm_90a, with a cluster of 2x1 to 8x1"
                    ));
                }
                Parts::Cluster(p.split_k(tiles, depth, step, acc))
            }
        };
        Scheduler {
            tiles,
            domain: *domain,
            shape: [m, n],
            step,
            parts,
            dealer: None,
        }
    }

    /// With groups along M, the producer of `ring` takes each tile when it is free. A group's last
    /// tile is short, so CTAs that took turns would drift apart, and each read B from memory.
    pub(super) const fn dealt(mut self, p: &Plan, ring: Option<Ring>) -> Scheduler {
        if let (Some(ring), Some((Grouping::M, _))) = (ring, self.domain.groups) {
            self.dealer = Some(p.dealer(self.tiles, ring.producer, ring.consumers));
        }
        self
    }

    /// Calls `prefetch` with an operand (0 for A), a tile and one of its first `steps` along K, so
    /// that memory does not stand idle while the kernel before this one ends. The CTAs that share
    /// a tile of an operand share its steps, since each prefetch delays the CTA's own loads.
    pub(super) fn prefetch(&self, steps: usize, prefetch: impl Fn(usize, Tile, Val<i32>)) {
        if steps == 0 || !self.domain.is_static() {
            return;
        }
        when(thread_index().eq(0), || {
            let work = match &self.parts {
                Parts::Stream(stream) => stream.first(),
                Parts::Cluster(split) => split.work(),
                Parts::Whole => self.whole(self.tiles.first()),
            };
            for (operand, across, origin) in [(1, 0, work.tile.m), (0, 1, work.tile.n)] {
                let sharers = self.domain.extents[across].tiles(self.shape[across]);
                let step = Var::new(origin / self.shape[across]);
                let next = || {
                    prefetch(operand, work.tile, work.first + step.get());
                    step.update(|step| step + sharers);
                };
                while_loop(|| step.get().lt(work.steps.min(steps)), next);
            }
        });
    }

    /// The part of `acc` that one CTA's epilogue gets.
    pub(super) const fn finished(&self, acc: Registers<Dyn>) -> Registers<Dyn> {
        match &self.parts {
            Parts::Cluster(split) => split.share(),
            Parts::Whole | Parts::Stream(_) => acc,
        }
    }

    pub(super) fn for_each(&self, body: impl Fn(Work)) {
        let whole = |tile| body(self.whole(tile));
        match (&self.parts, self.domain.groups) {
            (Parts::Stream(stream), _) => stream.for_each(body),
            (Parts::Cluster(split), _) => split.run(body),
            (Parts::Whole, Some((Grouping::M, ends))) => match self.dealer {
                Some(dealer) => dealer.for_each_between(ends, whole),
                None => self.tiles.for_each_between(ends, whole),
            },
            (Parts::Whole, Some((Grouping::K, _)) | None) => self.tiles.for_each(whole),
        }
    }

    fn whole(&self, tile: Tile) -> Work {
        let (domain, all) = (&self.domain, self.domain.depth.tiles(self.step));
        let steps = match (domain.depth_of(tile), domain.groups) {
            (Some([start, end]), _) => (end - start + (self.step - 1)).natural() / self.step,
            // The rows after the last group have no B, and get a sum of 0.
            (None, Some(_)) => tile.batch.lt(domain.extents[2].get()).select(all, 0),
            (None, None) => all,
        };
        Work::whole(tile, steps)
    }

    pub(super) fn reduce(
        &self,
        work: Work,
        acc: &Var<Fragment<Dyn>>,
        finish: impl Fn(Fragment<Dyn>, Tile),
    ) {
        match &self.parts {
            Parts::Stream(stream) => stream.reduce(work, acc, |sum| finish(sum, work.tile)),
            Parts::Cluster(split) => split.reduce(work, acc, finish),
            Parts::Whole => finish(acc.get(), work.tile),
        }
    }
}
