//! A call's sizes, and where each sequence's tokens lie.
//!
//! Offsets and lengths are clamped as they are read, and every access is clipped at its tensor's
//! edges. So no number in device memory can lead a kernel outside its tensors.

use super::{Side, Spec};
use crate::attention::{Extents, Segment};
use crate::element::Element;
use crate::launch::Expr;
use crate::{
    Dim, Divisor, Dyn, Global, Plan, ROW_MAJOR, S32, Type, Val, Window, block_index, launch_value,
    thread_index, when,
};

/// One side of a sequence.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) sequence: Val<i32>,
    /// The coordinates of its first token.
    pub(super) start: Val<i32>,
    pub(super) batch: Val<i32>,
    pub(super) len: Val<i32>,
    is_bounded: bool,
}

impl Span {
    /// The tile of one head from `token` on. It may reach into the next sequence.
    pub(super) fn tile(self, token: Val<i32>, head: Val<i32>) -> Window {
        (self.start + token, 0, head, self.batch).into()
    }

    /// `window`, cut off at the end of the sequence.
    pub(super) fn clip(self, window: Window) -> Window {
        match self.is_bounded {
            true => window.until_row(self.start + self.len),
            false => window,
        }
    }

    pub(super) fn tiles(self, tokens: usize) -> Val<i32> {
        (self.len + (tokens - 1)).natural() / tokens
    }
}

pub(super) fn segment([queries, keys]: [Span; 2]) -> Segment {
    Segment {
        index: queries.sequence,
        queries: queries.len,
        keys: keys.len,
        query_start: queries.start,
        key_start: keys.start,
    }
}

#[derive(Clone, Copy)]
pub(super) struct Pages {
    table: Global<i32>,
    size: Dim,
    /// This many aligned tokens always lie in one page.
    pub(super) run: usize,
}

impl Pages {
    /// Reads the table's entry for `token`, if the sequence has that token.
    pub(super) fn entry(self, span: Span, token: Val<i32>) -> Val<i32> {
        let column = Divisor::new(self.size).div_rem(token).0;
        // With no pages at all there is nothing to read, so the load is predicated.
        let end = token.lt(span.len).select(i32::MAX, 0);
        let entry = Window::from((span.sequence, column)).until_column(end);
        self.table.at(entry).load()
    }

    /// The page of `token` by its `entry`, and its place there. Past the sequence's end, the page is -1.
    pub(super) fn locate(self, span: Span, token: Val<i32>, entry: Val<i32>) -> [Val<i32>; 2] {
        let slot = Divisor::new(self.size).div_rem(token).1;
        [token.lt(span.len).select(entry, -1), slot]
    }
}

pub(super) struct Batch {
    pub(super) sequences: Dim,
    pub(super) heads: Dim,
    pub(super) kv_heads: Dim,
    /// The query heads of each KV head.
    pub(super) group: Dim,
    /// By side, the extents of its tensors along tokens, and along batches or pages.
    pub(super) tokens: [Dim; 2],
    pub(super) batches: [Dim; 2],
    /// By side, the length that the grid is sized for.
    pub(super) longest: [Dim; 2],
    pub(super) offsets: [Option<Global<i32>>; 2],
    /// With the tokens that follow them.
    lengths: Option<(Global<i32>, Dim)>,
    pub(super) pages: Option<Pages>,
    is_bounded: [bool; 2],
    pub(super) paired: bool,
}

impl Batch {
    pub(super) fn new(p: &Plan, spec: &Spec) -> Batch {
        let [sequences, heads, kv_heads, group] =
            p.dims(["sequences", "heads", "kv_heads", "group"]);
        let tokens = p.dims(["queries", "keys"]);
        let numbers = |name, extents: &[Dim]| p.input(S32, name, extents, ROW_MAJOR.aligned(4));
        let bounds = spec.ragged.contains(&true).then(|| p.dims(["offsets"]));
        let offsets = |side: usize| {
            let bounds = bounds.filter(|_| spec.ragged[side])?;
            Some(numbers(["query_offsets", "key_offsets"][side], &bounds))
        };
        let lengths = || (numbers("lengths", &[sequences]), p.dims(["appended"])[0]);
        let pages = |run| Pages {
            table: numbers("pages", &[sequences, p.dims(["page_columns"])[0]]),
            size: tokens[1],
            run,
        };
        Batch {
            sequences,
            heads,
            kv_heads,
            group,
            tokens,
            batches: p.dims(["query_batches", "key_batches"]),
            longest: p.dims(["longest_queries", "longest_keys"]),
            offsets: [0, 1].map(offsets),
            lengths: spec.lengths.then(lengths),
            pages: spec.page_run.map(pages),
            is_bounded: [Side::Queries, Side::Keys].map(|side| spec.is_bounded(side)),
            paired: spec.paired,
        }
    }

    pub(super) fn extents(&self) -> Extents {
        Extents {
            sequences: self.sequences,
            heads: self.heads,
            queries: self.tokens[0],
            keys: self.tokens[1],
        }
    }

    /// The extents of a tensor of one side.
    pub(super) fn modes(&self, side: Side, size: usize) -> [Dim; 4] {
        let side = side as usize;
        let heads = [self.heads, self.kv_heads][side];
        [
            self.tokens[side],
            Dim::fixed(size),
            heads,
            self.batches[side],
        ]
    }

    /// The extents of a tensor of the queries. The heads of a group are a mode of their own, so that a
    /// tile is clipped at its end.
    pub(super) fn grouped(&self, size: usize) -> [Dim; 5] {
        let [tokens, size, _, batches] = self.modes(Side::Queries, size);
        [tokens, size, self.group, self.kv_heads, batches]
    }

    /// Asks L2 for the lengths and the first pages, on which the first loads will wait.
    pub(super) fn prefetch(&self) {
        const SECTOR: usize = 8;
        let index = block_index()[0] * 32 + thread_index();
        let (sector, sequence) = Divisor::new(self.sequences).div_rem(index);
        when(thread_index().lt(32), || {
            if let Some((lengths, _)) = self.lengths {
                when(sector.eq(0), || lengths.at((sequence,)).prefetch());
            }
            if let Some(Pages { table, .. }) = self.pages {
                let entry = Window::from((sequence, sector * SECTOR));
                table
                    .at(entry.until_column(table.extent(1).get()))
                    .prefetch();
            }
        });
    }

    pub(super) fn input(
        &self,
        p: &Plan,
        (element, name): (Element, &'static str),
        side: Side,
        size: usize,
    ) -> Global<Dyn> {
        p.input(
            Type::dynamic(element),
            name,
            &self.modes(side, size),
            ROW_MAJOR,
        )
    }

    pub(super) fn output(
        &self,
        p: &Plan,
        (element, name): (Element, &'static str),
        side: Side,
        size: usize,
    ) -> Global<Dyn> {
        p.output(
            Type::dynamic(element),
            name,
            &self.modes(side, size),
            ROW_MAJOR,
        )
    }

    /// One side of the sequence `index`, with all the room that a cache has for it.
    pub(super) fn room(&self, side: Side, index: Val<i32>) -> Span {
        let pages = self.pages.filter(|_| side == Side::Keys);
        let side = side as usize;
        let capacity = match pages {
            Some(pages) => launch_value(Expr::from(pages.size) * pages.table.extent(1)),
            None => self.tokens[side].get(),
        };
        let whole = Span {
            sequence: index,
            start: 0.into(),
            batch: index,
            len: capacity,
            is_bounded: self.is_bounded[side],
        };
        let Some(offsets) = self.offsets[side] else {
            return whole;
        };
        let [first, end] = [0, 1].map(|step| offsets.at((index + step,)).load().max(0));
        let start = match pages {
            Some(_) => 0.into(),
            None => first.min(capacity).natural(),
        };
        Span {
            start,
            batch: 0.into(),
            len: (end - first).min(capacity - start).max(0).natural(),
            ..whole
        }
    }

    /// How many tokens the cache holds for the sequence `index`, if lengths say.
    pub(super) fn length(&self, index: Val<i32>) -> Option<Val<i32>> {
        Some(self.lengths?.0.at((index,)).load())
    }

    /// The queries and the keys of the sequence `index`, which must exist.
    pub(super) fn sequence(&self, index: Val<i32>) -> [Span; 2] {
        let [queries, mut keys] = [Side::Queries, Side::Keys].map(|side| self.room(side, index));
        if let (Some(length), Some((_, appended))) = (self.length(index), self.lengths) {
            keys.len = (length.max(0).min(keys.len) + appended.get())
                .min(keys.len)
                .natural();
        }
        [queries, keys]
    }

    /// The number of a sequence's first tile of queries, where no tile spans two sequences.
    pub(super) fn first_tile(&self, queries: Span, tokens: usize) -> Val<i32> {
        match self.offsets[0] {
            Some(_) => queries.start / tokens + queries.sequence,
            None => queries.sequence * self.tokens[0].tiles(tokens),
        }
    }
}
