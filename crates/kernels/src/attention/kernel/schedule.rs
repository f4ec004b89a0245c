//! Deals tiles, or equal shares of their keys, out to the CTAs.

use super::Side;
use super::batch::{Batch, Span};
use crate::launch::Expr;
use crate::{
    Dim, Divisor, S32, Val, Var, block_index, branch, fold, for_each_persistent, lane_index,
    launch_value, set_grid, while_loop,
};

const WARP: usize = 32;
/// A CTA takes at least this many blocks of keys, so that its part is worth storing.
const SHORTEST_SHARE: usize = 2;

/// Some tokens of one sequence, for one of a kernel's heads.
#[derive(Clone, Copy)]
pub(super) struct Item {
    pub(super) spans: [Span; 2],
    pub(super) token: Val<i32>,
    pub(super) head: Val<i32>,
}

/// Runs `body` for each of this CTA's tiles of `tokens` along `side`.
///
/// Under a causal mask, tiles go in pairs from both ends of a sequence, so that all pairs are the
/// same amount of work. A sequence that is longer than the grid was sized for takes more rounds.
pub(super) fn for_each_tile(
    batch: &Batch,
    side: Side,
    tokens: usize,
    heads: Expr,
    body: impl Fn(Item),
) {
    let is_ragged = batch.offsets[side as usize].is_some();
    let turns = if batch.paired { 2 } else { 1 };
    let items = Expr::from(batch.longest[side as usize]).div_ceil(turns * tokens);
    for_each_persistent(&items * &heads * batch.sequences, |index| {
        let items = Divisor::new(items.clone());
        let (rest, mut item) = items.div_rem(index);
        let (sequence, head) = Divisor::new(heads.clone()).div_rem(rest);
        if is_ragged {
            // Short sequences have only their first items, which must not all fall to a few CTAs.
            item = items.div_rem(item + rest).1;
        }
        let spans = batch.sequence(sequence);
        let run = |tile: Val<i32>| {
            let token = tile.natural() * tokens;
            body(Item { spans, token, head });
        };
        let tiles = spans[side as usize].tiles(tokens);
        if !batch.paired && !is_ragged {
            return run(tiles - 1 - item);
        }
        let place = Var::new(item * turns);
        let next = || {
            let at = place.get().natural();
            let is_second = (at % turns).eq(1);
            run(is_second.select(at / turns, tiles - 1 - at / turns));
            let leap = (items.get() - 1) * turns + 1;
            place.set(at + (at % turns).eq(turns - 1).select::<i32>(leap, 1));
        };
        while_loop(|| place.get().lt(tiles), next);
    });
}

/// A CTA's part of one tile's keys.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub(super) item: Item,
    /// The first block of keys, and the end.
    pub(super) blocks: [Val<i32>; 2],
    /// The tile's number, as [`Batch::first_tile`] counts, times the heads, plus its head.
    pub(super) tile: Val<i32>,
    pub(super) part: Part,
}

/// Where a share's result goes. A tile's parts lie side by side.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub(super) slot: Val<i32>,
    /// The slot of the tile's first part, and how many it has.
    pub(super) first: Val<i32>,
    pub(super) count: Val<i32>,
    /// The CTA of the first part. No two tiles of several parts have the same.
    pub(super) leader: Val<i32>,
}

/// The CTAs of a split kernel, and the slots for their parts.
#[derive(Clone, Copy)]
pub(super) struct Workers {
    pub(super) count: Dim,
    /// So many take the same tokens of neighbouring heads, which share DRAM's rows. It divides the
    /// heads and the CTAs.
    pub(super) abreast: Dim,
    pub(super) slots: Dim,
}

/// The sum over this lane and those before it.
fn scan_over_lanes(value: Val<i32>) -> Val<i32> {
    (0..WARP.ilog2()).fold(value, |sum, bit| {
        let from = lane_index() - (1 << bit);
        sum + from.ge(0).select::<i32>(sum.shuffle(from & (WARP - 1)), 0)
    })
}

/// Lines up the blocks of keys of all tiles, and gives each CTA an equal stretch.
/// `blocks` gives the first block that a sequence's queries see, and the end.
///
/// Each CTA works its stretch out from the lengths in device memory, so the grid never changes.
pub(super) fn for_each_share(
    batch: &Batch,
    workers: Workers,
    tokens: usize,
    heads: Expr,
    blocks: impl Fn([Span; 2]) -> [Val<i32>; 2],
    body: impl Fn(Share),
) {
    set_grid([workers.count.into(), 1.into(), 1.into()]);
    // The CTAs that go abreast count as one worker, and their heads as one.
    let (abreast, sequences) = (Divisor::new(workers.abreast), batch.sequences.get());
    let (worker, member) = abreast.div_rem(block_index()[0]);
    let [heads, count, slots] =
        [heads, workers.count.into(), workers.slots.into()].map(|all| all / workers.abreast);
    // A tile with no keys counts as one block, so that some CTA stores its empty part.
    let measure = |spans: [Span; 2]| {
        let [first, end] = blocks(spans);
        let each = (end - first).max(1);
        let tiles = spans[0].tiles(tokens) * launch_value(heads.clone());
        (first, each, each * tiles)
    };
    // Each lane measures a run of sequences. No load can start before this is done, so it is one scan.
    let run = batch.sequences.tiles(WARP);
    let cost = fold(run, Val::from(0), |sum, step| {
        let index = lane_index() * run + step;
        let (.., cost) = measure(batch.sequence(index.min(sequences - 1)));
        sum + index.lt(sequences).select::<i32>(cost, 0)
    });
    let sum = scan_over_lanes(cost);
    let total = sum.shuffle(WARP - 1).max(0);
    let stretch = Divisor::new(count).div_rem((total - 1).max(0)).0 + 1;
    let stretch = stretch.max(SHORTEST_SHARE);
    let (begin, end) = (worker * stretch, ((worker + 1) * stretch).min(total));

    // The runs that end before this stretch.
    let skipped = sum.le(begin).ballot().count_ones().cast(S32) & (WARP - 1);
    let (sequence, place) = (Var::new(skipped * run), Var::new(begin));
    let before = Var::new((sum - cost).shuffle(skipped));
    let has_more = || place.get().lt(end) & sequence.get().lt(sequences);
    while_loop(has_more, || {
        let (spans, at) = (batch.sequence(sequence.get()), place.get());
        let ((first, each, cost), within) = (measure(spans), at - before.get());
        let next_sequence = || {
            sequence.update(|sequence| sequence + 1);
            before.update(|before| before + cost);
        };
        let next_share = || {
            let (tile, done) = (
                within.natural() / each.natural(),
                within.natural() % each.natural(),
            );
            let heads = Divisor::new(heads.clone());
            let (row, head) = heads.div_rem(tile);
            let tile = batch.first_tile(spans[0], tokens) * heads.get() + tile;
            let count = (each - done).min(end - at);
            let [leader, last] = [0.into(), each - 1].map(|block| (at - done + block) / stretch);
            let slot = |worker| member * launch_value(slots.clone()) + worker + tile;
            place.set(at + count);
            body(Share {
                item: Item {
                    spans,
                    token: row * tokens,
                    head: head * abreast.get() + member,
                },
                blocks: [first + done, first + done + count],
                tile: tile * abreast.get() + member,
                part: Part {
                    slot: slot(worker),
                    first: slot(leader),
                    count: last - leader + 1,
                    leader: leader * abreast.get() + member,
                },
            });
        };
        branch(within.ge(0) & within.lt(cost), next_share, next_sequence);
    });
}
