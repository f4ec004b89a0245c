//! Splits each tile along K over the CTAs of a cluster.
//!
//! The sums are reduce-scattered: each CTA owns a share of the tile, gets the others' parts of it in
//! its shared memory, and adds them in a fixed order. So it needs no workspace, the epilogue is shared
//! out too, and the result has the same bits on every run.

use std::collections::HashSet;

use warpweave_layout::layout;

use super::stream_k::check_accumulator;
use super::{Tile, Tiles, Work};
use crate::format_message;
use crate::launch::Expr;
use crate::plan::{Dim, PARTIAL_SUMS, Plan, planned};
use crate::sync::Mbarriers;
use crate::tensor::{Fragment, Place, Registers, Shared, TvLayout, coverage};
use crate::trace::builder::{call_back, fail, mark, slot};
use crate::trace::{Var, branch, cluster_rank, require, when};

/// A scheduler that gives each cluster one tile, and each of its CTAs a part of K, with partial sums
/// of type `C`.
pub struct SplitK<C> {
    tiles: Tiles,
    depth: Dim,
    step: usize,
    parts: usize,
    acc: Registers<C>,
    share: Registers<C>,
    /// A stage for each other CTA's part of this one's share.
    received: Shared<C>,
    landed: Mbarriers,
}

crate::handle!(SplitK<C>);

/// The schedulers whose sum has been traced, by their shared memory.
#[derive(Default)]
struct Reduced(HashSet<usize>);

/// The smallest of at most `parts` equal shares of `tv`, of which each thread holds whole words.
const fn share(tv: TvLayout, bits: usize, parts: usize) -> TvLayout {
    let ([rows, columns], mut owners) = (tv.shape, parts);
    while owners > 1 {
        let share = match (
            tv.piece([rows / owners, columns]),
            tv.piece([rows, columns / owners]),
        ) {
            (_, Some(share)) if columns.is_multiple_of(owners) => Some(share),
            (Some(share), _) if rows.is_multiple_of(owners) => Some(share),
            _ => None,
        };
        match share {
            Some(share) if (share.values() * bits).is_multiple_of(32) => return share,
            _ => owners -= 1,
        }
    }
    tv
}

impl Plan {
    /// Launches a [cluster](Plan::cluster) for each of `tiles`, whose CTAs share out `depth` in steps
    /// of `step`. `acc` is the accumulator whose parts [`SplitK::reduce`] adds. Shared memory holds
    /// a [share](SplitK::share) of it for each other CTA.
    #[track_caller]
    pub const fn split_k<C>(
        &self,
        tiles: Tiles,
        depth: Dim,
        step: usize,
        acc: Registers<C>,
    ) -> SplitK<C> {
        let (tv, parts) = (acc.tv_layout(), tiles.cluster[0] * tiles.cluster[1]);
        if parts < 2 {
            self.refuse(format_message!(
                "split-K shares a tile among the CTAs of a cluster, and this kernel has none\n\
                 help: call `cluster` first, with 2x1 to 8x1"
            ));
        }
        if step == 0 {
            self.refuse(format_message!("a step along K cannot be 0"));
        }
        let (element, teams) = (acc.ty().element(), tv.role().teams());
        if teams > 1 {
            self.refuse(format_message!(
                "split-K adds one accumulator for each CTA, and here {teams} teams have one each\n\
                 help: give it an accumulator that the whole role shares"
            ));
        }
        let bits = tv.values() * element.bits() as usize;
        if element.bits() < 16 || !bits.is_multiple_of(32) {
            self.refuse(format_message!(
                "split-K sends values of 32 or 64 bits, or pairs of 16, and each thread has {tv.values()} of {element}\n\
                 help: add in a wider type, such as `acc.of(F32)`"
            ));
        }
        let share = share(tv, element.bits() as usize, parts);
        let (stages, elements) = (
            if parts > 1 { parts - 1 } else { 1 },
            share.values() * tv.role().threads(),
        );
        SplitK {
            tiles: Tiles {
                cluster: [1, 1],
                is_persistent: false,
                ..tiles
            },
            depth,
            step,
            parts,
            acc,
            share: Registers::new(Place::Registers(element, share)),
            received: self.shared(acc.ty(), PARTIAL_SUMS, stages, layout!(self, elements:1)),
            landed: self.mbarriers(PARTIAL_SUMS, 1, 1),
        }
    }
}

impl<C> SplitK<C> {
    /// The piece of the accumulator that one CTA finishes. There are as many as the cluster has CTAs,
    /// or the most under that into which the threads' values divide.
    pub const fn share(&self) -> Registers<C> {
        self.share
    }

    /// This CTA's work, which may have no steps.
    #[track_caller]
    pub fn work(&self) -> Work {
        mark();
        if planned(|state| state.rings.iter().any(|ring| ring.clustered)) {
            fail(
                "under split-K each CTA of a cluster loads another part of K, so they cannot multicast\n\
                 help: load with a plain `copy`",
            );
        }
        require(
            (Expr::from(self.depth).div_ceil(self.step) * self.parts).at_most(i32::MAX),
            "the steps along K times the CTAs of a cluster must be under 2^31",
        );
        self.tiles.launch_each();
        let (steps, rank) = (self.depth.tiles(self.step), cluster_rank());
        let [first, end] = [rank, rank + 1].map(|part| (part * steps).natural() / self.parts);
        let mut work = Work::whole(self.tiles.locate(self.tiles.first_item()), end - first);
        work.first = first;
        work
    }

    /// Runs `body` for this CTA's work.
    #[track_caller]
    pub fn run(&self, body: impl Fn(Work)) {
        let work = self.work();
        Tiles::visit(work.tile, || body(work));
    }

    /// Calls `finish` with the whole sum of this CTA's [share](SplitK::share), if it has one, and
    /// with where that starts. `acc` holds the sum over `work`. Every thread of the role calls it, once.
    #[track_caller]
    pub fn reduce(&self, work: Work, acc: &Var<Fragment<C>>, finish: impl Fn(Fragment<C>, Tile)) {
        mark();
        if let Err(why) = check_accumulator(self.acc, acc) {
            return fail(why);
        }
        if !slot(|Reduced(all)| all.insert(self.received.part().offset)) {
            fail("a split-K scheduler has room for one sum\nhelp: plan one for each");
        }
        let (tv, rank, landed) = (self.share.tv_layout(), cluster_rank(), self.landed.at(0));
        let [down, across] = [0, 1].map(|axis| self.acc.shape()[axis] / tv.shape[axis]);
        let piece = |owner: usize| acc.get().piece(tv.shape, [owner % down, owner / down]);
        let own = Var::new(piece(0));
        for owner in 0..down * across {
            let send = || {
                let stage = rank - rank.gt(owner).select::<i32>(1, 0);
                (self.received.at(stage, 0, 0)).send(piece(owner), owner.into(), landed);
            };
            branch(rank.eq(owner), || own.set(piece(owner)), send);
        }
        when(rank.lt(down * across), || {
            let values = (self.parts - 1) * tv.values() * tv.role().threads();
            let bytes = values * self.acc.ty().element().bits() as usize / 8;
            tv.role().elect(|| landed.arrive_if(true.into(), bytes));
            landed.wait(0);
            let part = |stage: usize| self.received.at(stage, 0, 0).restore_if(true.into(), tv);
            let sum =
                (0..self.parts - 1).fold(own.get(), |sum, stage| sum + part(stage).held_like(&own));
            let mut tile = work.tile;
            if down > 1 {
                tile.m = (tile.m + rank * tv.shape[0]).natural();
            } else if across > 1 {
                tile.n = (tile.n + rank * tv.shape[1]).natural();
            }
            let [m, n, ..] = self.tiles.extents;
            coverage::note_tile([tile.m, tile.n], [m, n], tv.shape);
            call_back(|| finish(sum, tile));
        });
    }
}
