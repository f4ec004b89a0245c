//! Splits tiles along K, so that every CTA has the same amount of work.
//!
//! The steps along K of the split tiles are laid end to end and cut into equal chunks. Each part of
//! a tile is saved, and the parts are added in a fixed tree, each node by the CTA that reaches it
//! last. No CTA waits for another, so nothing can hang, and the sum has the same bits on every run.

use std::collections::HashMap;

use warpweave_layout::layout;

use super::{Tile, Tiles};
use crate::launch::Expr;
use crate::plan::{Dim, Plan, planned};
use crate::tensor::{Fragment, Registers, Shared, TvLayout};
use crate::trace::builder::{Scope, call_back, fail, mark, slot, with};
use crate::trace::grid::cluster_rank;
use crate::trace::raw::Raw;
use crate::trace::var::sealed::Registers as _;
use crate::trace::{
    Divisor, Dyn, Pointer, S32, U32, Val, Var, launch_value, require, when, while_loop, workspace,
};

/// A shorter chunk costs more to save and add than it saves.
const SHORTEST_CHUNK: usize = 4;
/// Without a producer, a mainloop's addresses stay in about this many registers during a join.
const LOADING_REGISTERS: usize = 112;

/// The children of a node, if a CTA's sums take `bytes`. With more, one CTA's reads would take longer
/// than another level, or more registers than it has.
fn node_width(bytes: usize) -> usize {
    match bytes.div_ceil(1024) {
        ..=4 => 16,
        5..=16 => 8,
        17..=32 => 4,
        _ => 2,
    }
}

/// The sum of `count` terms from `first` on, in pairs, and with few of them alive at once.
fn pairwise<C>(first: usize, count: usize, term: &impl Fn(usize) -> Fragment<C>) -> Fragment<C> {
    match count / 2 {
        0 => term(first),
        half => pairwise(first, half, term) + pairwise(first + half, half, term),
    }
}

/// Whether `given` is the accumulator that a scheduler was planned for.
pub(super) fn check_accumulator<C>(
    planned: Registers<C>,
    given: &Var<Fragment<C>>,
) -> Result<(), String> {
    match Fragment::<C>::fresh(planned.tv_layout(), planned.ty().element()).mismatch(&given.0) {
        Some(mismatch) => Err(format!(
            "this scheduler cannot add this accumulator: {mismatch}"
        )),
        None => Ok(()),
    }
}

/// A scheduler whose work items are parts of tiles, with partial sums of type `C`.
pub struct StreamK<C> {
    tiles: Tiles,
    depth: Dim,
    step: usize,
    splits: Dim,
    acc: Registers<C>,
    /// For each team, whether its part was the last.
    is_last: Shared<i32>,
}

crate::handle!(StreamK<C>);

/// Some or all of a tile's steps along K.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Work {
    /// The tile.
    pub tile: Tile,
    /// The first step.
    pub first: Val<i32>,
    /// How many steps there are.
    pub steps: Val<i32>,
    /// Unless the scheduler splits nothing.
    split: Option<Split>,
}

#[derive(Clone, Copy)]
struct Split {
    /// Where the tile's parts are saved. A chunk's number plus its tile's differs for every part.
    first_slot: Val<i32>,
    part: Val<i32>,
    parts: Val<i32>,
    /// The tiles, depth, step and splits from which the cut follows.
    schedule: (Tiles, Dim, usize, Dim),
}

impl Work {
    /// All `steps` of `tile`.
    pub fn whole(tile: Tile, steps: Val<i32>) -> Work {
        Work {
            tile,
            first: 0.into(),
            steps,
            split: None,
        }
    }
}

impl Plan {
    /// Splits `tiles` along `depth`, in steps of `step`. Only the tiles of the last wave are split,
    /// if it is not full. At launch, a `splits` of 0 spreads them evenly over all CTAs, and any
    /// other value cuts each into at most that many parts. `acc`
    /// is the accumulator whose parts [`StreamK::reduce`] adds.
    #[track_caller]
    pub const fn stream_k<C>(
        &self,
        tiles: Tiles,
        depth: Dim,
        step: usize,
        splits: Dim,
        acc: Registers<C>,
    ) -> StreamK<C> {
        if step == 0 {
            self.refuse(crate::format_message!("a step along K cannot be 0"));
        }
        let teams = acc.tv_layout().role().teams();
        StreamK {
            tiles,
            depth,
            step,
            splits,
            acc,
            is_last: self.shared(S32, "last part", 1, layout!(self, teams:1)),
        }
    }
}

/// The scratch memory of each sum that is split.
#[derive(Default)]
struct Scratch {
    /// By a scheduler's shared memory, and by how many of its sums over the same work came before.
    taken: HashMap<(usize, usize), (Pointer<u32>, Pointer<Dyn>)>,
    /// Each call of `reduce` so far: its scheduler, its work and its block.
    calls: Vec<(usize, Raw, Scope)>,
}

/// How a launch cuts its work.
struct Cut {
    steps: Expr,
    split_tiles: Expr,
    chunk_steps: Expr,
    /// A split tile's steps, padded so that split-K's chunks end with their tile.
    tile_steps: Expr,
    chunks: Expr,
}

/// What a cost model needs to know of the schedule. It holds for every accumulator type.
impl StreamK<f32> {
    /// The fewest K steps that a CTA gets of a split tile.
    pub const SHORTEST_CHUNK: usize = SHORTEST_CHUNK;

    /// The fan-in of the tree that adds partial tiles, if a CTA's accumulators take `bytes`.
    pub fn fan_in(bytes: usize) -> usize {
        node_width(bytes)
    }
}

impl<C> StreamK<C> {
    fn cut(&self) -> Cut {
        let (tiles, splits, resident) = (
            self.tiles.count(),
            Expr::from(self.splits),
            Expr::ResidentClusters,
        );
        let steps = Expr::from(self.depth).div_ceil(self.step);
        let some_steps = steps.clone().max(1);
        let split_tiles = splits.clone().equals(1).select(0, tiles % &resident);
        let even_chunk = (&split_tiles * &some_steps)
            .div_ceil(resident)
            .max(SHORTEST_CHUNK);
        let part = some_steps.clone().div_ceil(splits.clone().max(1));
        let chunk_steps = splits.clone().select(&part, even_chunk);
        let tile_steps = splits.select(some_steps.clone().div_ceil(&part) * part, some_steps);
        let chunks = (&split_tiles * &tile_steps).div_ceil(&chunk_steps);
        Cut {
            steps,
            split_tiles,
            chunk_steps,
            tile_steps,
            chunks,
        }
    }

    /// The work at `done` steps into `item`, and how many steps of the item it covers, or 0 if it
    /// ends the item. Whole tiles go first: CTAs that are in step along K share their loads in L2.
    fn work(&self, item: Val<i32>, done: Val<i32>) -> (Work, Val<i32>) {
        let cut = self.cut();
        let whole = self.tiles.count() - &cut.split_tiles;
        let stream = &cut.split_tiles * &cut.tile_steps;
        require(
            stream.clone().at_most(1 << 30),
            "the split tiles can have at most 2^30 steps in all",
        );
        // Under split-K, neighbouring CTAs take the same part of neighbouring tiles, so that their
        // requests for the operand that they share are merged on the way to L2.
        let side_by_side = Expr::from(self.splits)
            .select(&cut.split_tiles, &cut.chunks)
            .max(1);
        let apart = &cut.chunks / &side_by_side;
        let [steps, whole, stream, apart] = [cut.steps, whole, stream, apart].map(launch_value);
        let (chunk_steps, tile_steps) =
            (Divisor::new(cut.chunk_steps), Divisor::new(cut.tile_steps));
        let (lap, place) = Divisor::new(side_by_side).div_rem((item - whole).max(0));
        let (chunk, is_split) = (place * apart + lap, item.ge(whole));
        let start = is_split.select::<i32>(chunk * chunk_steps.get() + done, 0);
        let left = ((chunk + 1) * chunk_steps.get()).min(stream) - start;
        let (index, first) = tile_steps.div_rem(start);
        let span = is_split.select::<i32>(left.min(tile_steps.get() - first), steps);
        let first_chunk = chunk_steps.div_rem(start - first).0;
        let last_chunk = chunk_steps.div_rem(start - first + tile_steps.get() - 1).0;
        let split = Split {
            first_slot: first_chunk + index,
            schedule: self.schedule(),
            part: chunk - first_chunk,
            parts: is_split.select(last_chunk - first_chunk + 1, 1),
        };
        let tile = is_split.select::<i32>(whole + index, item).natural();
        let work = Work {
            tile: self.tiles.locate(tile),
            first,
            steps: span.min(steps - first),
            split: Some(split),
        };
        (work, (is_split & span.lt(left)).select::<i32>(span, 0))
    }

    /// The first item that [`StreamK::for_each`] gives this CTA.
    #[track_caller]
    pub fn first(&self) -> Work {
        mark();
        self.work(self.tiles.first_item(), 0.into()).0
    }

    /// Runs `body` for each of this CTA's work items. Every role sees the same ones.
    #[track_caller]
    pub fn for_each(&self, body: impl Fn(Work)) {
        mark();
        let cut = self.cut();
        let items = self.tiles.count() - cut.split_tiles + cut.chunks;
        let (clusters, items) = (self.tiles.launch(items.clone()), launch_value(items));
        let (item, done) = (Var::new(self.tiles.first_item()), Var::new(Val::from(0)));
        while_loop(
            || item.get().lt(items),
            || {
                let (work, covered) = self.work(item.get(), done.get());
                let goes_on = covered.gt(0);
                done.set(goes_on.select::<i32>(done.get() + covered, 0));
                item.set(goes_on.select::<i32>(item.get(), item.get() + clusters));
                Tiles::visit(work.tile, || body(work));
            },
        );
    }

    fn schedule(&self) -> (Tiles, Dim, usize, Dim) {
        (self.tiles, self.depth, self.step, self.splits)
    }

    /// The arrival counters and the saved parts of one sum. Calls of `reduce` in different branches
    /// add the same sum, and calls in a row add different ones.
    fn scratch(&self, split: &Split) -> (Pointer<u32>, Pointer<C>) {
        let (cut, tv, blocks) = (
            self.cut(),
            self.acc.tv_layout(),
            self.tiles.cluster[0] * self.tiles.cluster[1],
        );
        let slots = (cut.chunks + cut.split_tiles) * blocks;
        let elements = &slots * (tv.values() * tv.role().threads());
        require(
            elements.clone().at_most(i32::MAX),
            "the parts of split tiles can have at most 2^31 elements; use fewer splits",
        );
        let (scheduler, work) = (self.is_last.part().offset, split.first_slot.raw);
        let key = with(|builder| {
            let (here, calls) = (builder.scope(), builder.slot::<Scratch>().calls.clone());
            builder
                .slot::<Scratch>()
                .calls
                .push((scheduler, work, here));
            let is_before = |&&(owner, of, scope): &&_| {
                (owner, of) == (scheduler, work) && builder.is_open(scope)
            };
            (scheduler, calls.iter().filter(is_before).count())
        });
        let (counters, parts) = slot(|scratch: &mut Scratch| scratch.taken.get(&key).copied())
            .unwrap_or_else(|| {
                (
                    workspace(U32, slots, true),
                    workspace(self.acc.ty(), elements, false).retyped(),
                )
            });
        slot(|scratch: &mut Scratch| scratch.taken.insert(key, (counters, parts)));
        (counters, parts.retyped())
    }

    /// Calls `finish` with the whole tile's sum, in the one CTA whose part completes it. `acc`
    /// holds the sum over `work`, and is overwritten.
    #[track_caller]
    pub fn reduce(&self, work: Work, acc: &Var<Fragment<C>>, finish: impl Fn(Fragment<C>)) {
        mark();
        let Some(split) = work.split else {
            return call_back(|| finish(acc.get()));
        };
        if split.schedule != self.schedule() {
            fail(
                "this work comes from a scheduler that splits in another way\nhelp: plan both with the same tiles, depth, step and splits",
            );
        }
        if let Err(why) = check_accumulator(self.acc, acc) {
            return fail(why);
        }
        let scratch = self.scratch(&split);
        let (height, is_last) = (Var::new(Val::from(0)), Var::new(Val::from(true)));
        while_loop(
            || is_last.get() & ((split.parts - 1) >> height.get()).gt(0),
            || {
                self.join(split, scratch, height.get(), acc, &is_last);
                height.update(|height| height + self.node_width().ilog2() as i32);
            },
        );
        when(is_last.get(), || finish(acc.get()));
    }

    fn node_width(&self) -> usize {
        let role = self.acc.tv_layout().role();
        node_width(4 * self.acc.registers() * role.threads() * role.teams())
    }

    /// The pieces in which parts are added, one after another so that none spills: their layout
    /// and their places.
    fn pieces(&self) -> (TvLayout, Vec<[usize; 2]>) {
        let (tv, sum) = (self.acc.tv_layout(), self.acc.registers());
        let plan = planned(|state| *state);
        let taken = sum + LOADING_REGISTERS * usize::from(!plan.has_producer);
        let in_flight = plan
            .worker_registers()
            .next_multiple_of(8)
            .saturating_sub(taken)
            .max(16);
        let [m, n] = tv.shape;
        let cuts =
            (1..=m.min(16)).flat_map(|down| (1..=n.min(32)).map(move |across| [down, across]));
        let fitting = cuts.filter(|&[down, across]| {
            let count = down * across;
            m % down + n % across + sum % count == 0
                && (self.node_width() - 1) * sum / count <= in_flight
        });
        let mut fitting: Vec<_> = fitting.collect();
        fitting.sort_by_key(|&[down, across]| down * across);
        let cut =
            |[down, across]: [usize; 2]| Some((tv.piece([m / down, n / across])?, down, across));
        let (piece, down, across) = fitting.into_iter().find_map(cut).unwrap_or((tv, 1, 1));
        (
            piece,
            (0..down * across)
                .map(|index| [index % down, index / down])
                .collect(),
        )
    }

    /// Brings `acc`, a sum of `2^height` parts, to the node above it, and adds its siblings if it
    /// came last.
    fn join(
        &self,
        split: Split,
        (counters, saved): (Pointer<u32>, Pointer<C>),
        height: Val<i32>,
        acc: &Var<Fragment<C>>,
        is_last: &Var<Val<bool>>,
    ) {
        let (tv, width) = (self.acc.tv_layout(), self.node_width());
        let role = tv.role();
        let position = split.part >> height;
        let (first, own) = (position & -(width as i32), position & (width as i32 - 1));
        let children = (((split.parts - 1) >> height) + 1 - first).min(width);
        let blocks = self.tiles.cluster[0] * self.tiles.cluster[1];
        let slot = |child: Val<i32>| {
            (split.first_slot + ((first + child) << height)) * blocks + cluster_rank()
        };
        let (piece, places) = self.pieces();
        let part = |child, index: usize| {
            let whole = saved.offset(slot(child) * (tv.values() * role.threads()));
            whole.offset(index * piece.values() * role.threads())
        };
        let held = |index: usize| match places.len() {
            1 => *acc,
            _ => acc.piece(piece.shape, places[index]),
        };
        when(children.gt(1), || {
            (0..places.len()).for_each(|index| part(own, index).save(held(index).get()));
            role.sync();
            role.elect(|| {
                // No other node has its second child here.
                let came_last = counters.offset(slot(1.into())).arrive(children);
                self.is_last.set(0, role.team(), 0, came_last.cast(S32));
            });
            role.sync();
            is_last.set(self.is_last.get(0, role.team(), 0).shuffle(0).ne(0));
            when(is_last.get(), || {
                for index in 0..places.len() {
                    let sibling = |distance: usize| match (own ^ distance as i32, width) {
                        _ if distance == 0 => held(index).get(),
                        (child, 2) => part(child, index).restore(piece).held_like(&held(index)),
                        (child, _) => part(child, index)
                            .restore_if(child.lt(children), piece)
                            .held_like(&held(index)),
                    };
                    // Addition commutes, so these pairs are the same whichever child is `own`.
                    let add = || held(index).set(pairwise(0, width, &sibling));
                    match places.len() {
                        1 => add(),
                        // Always true, but the assembler keeps a branch's loads and sums inside it.
                        _ => when(split.part.ne(!(index as i32)), add),
                    }
                }
            });
        });
    }
}
