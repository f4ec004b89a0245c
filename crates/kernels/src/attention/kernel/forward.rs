//! What the forward mainloops share: their tensors, and tiles of queries with packed heads.

use super::batch::{Batch, Span, segment};
use super::join::{LastArriver, table};
use super::loads::Source;
use super::parts::{Outputs, Parts, Place};
use super::schedule::{Item, Part, Share, Workers, for_each_share, for_each_tile};
use super::scoring::{Rows, Scoring, Visible, blocks};
use super::softmax::Softmax;
use super::{Forward, Side, Spec};
use crate::attention::lookup;
use crate::launch::Expr;
use crate::{
    Divisor, Dyn, F32, Fragment, Global, Plan, ROW_MAJOR, Registers, Store, TvLayout, Uniform, Val,
    branch, layout, thread_index, when,
};

/// The queries of some tokens, for some heads of one KV head.
#[derive(Clone, Copy)]
pub(super) struct QueryTile {
    /// Its rows may reach into the next sequence, and change no others.
    pub(super) place: Place,
    /// The first head, counted among all.
    pub(super) head: Val<i32>,
    /// From the first key on.
    pub(super) keys: Source,
    pub(super) visible: Visible,
    /// The first block of keys to attend to, and the end. If they are equal, that block is hidden.
    pub(super) blocks: [Val<i32>; 2],
    /// If the keys are split.
    part: Option<Part>,
}

/// What a kernel has whose keys are split.
#[derive(Clone, Copy)]
struct Split {
    workers: Workers,
    parts: Parts,
    /// If a second kernel joins the parts.
    table: Option<Global<i32>>,
}

/// What stores a tile.
pub(super) struct Stores {
    o: Store<Dyn>,
    lse: Option<Global<f32>>,
    /// The same for a part.
    part: Option<(Store<f32>, Global<f32>)>,
    join: Option<LastArriver>,
}

/// `tensor`, whose tiles have a row for each head of each token.
fn packed<T>(p: &Plan, forward: Forward, tensor: Global<T>, columns: usize) -> Global<T> {
    let (pack, tokens) = (forward.pack, forward.tokens());
    let tile = match pack {
        1 => layout!(p, (tokens, columns):(1@0, 1@1)),
        _ => layout!(p, ((pack, tokens), columns):((1@2, 1@0), 1@1)),
    };
    p.view(tensor, tile)
}

pub(super) struct Tensors {
    pub(super) batch: Batch,
    pub(super) scoring: Scoring,
    pub(super) q: Global<Dyn>,
    pub(super) k: Global<Dyn>,
    pub(super) v: Global<Dyn>,
    outputs: Outputs,
    v_scale: Uniform<f32>,
    split: Option<Split>,
    forward: Forward,
}

impl Tensors {
    pub(super) fn new(p: &Plan, spec: &Spec, forward: Forward) -> Tensors {
        let (batch, [size, v_size]) = (Batch::new(p, spec), spec.sizes);
        let q = p.input(spec.ty(), "q", &batch.grouped(size), ROW_MAJOR);
        let split = forward.tiling.split.then(|| {
            let ([count, abreast], parts) =
                (p.dims(["workers", "abreast"]), Parts::new(p, spec, forward));
            let slots = parts.o.extent(0);
            Split {
                workers: Workers {
                    count,
                    abreast,
                    slots,
                },
                parts,
                table: (!forward.joins).then(|| table(p)),
            }
        });
        let [k, v] = [("k", size), ("v", v_size)].map(|(name, size)| {
            let tensor = batch.input(p, (spec.cache, name), Side::Keys, size);
            // Decode reads each key once.
            if split.is_some() {
                tensor.streamed()
            } else {
                tensor
            }
        });
        Tensors {
            q: packed(p, forward, q, spec.widths()[0]),
            k,
            v,
            outputs: Outputs::new(p, spec, &batch, forward.lse),
            v_scale: p.scalar(F32, "v_scale"),
            scoring: Scoring::new(p, spec, &batch),
            batch,
            split,
            forward,
        }
    }

    /// Plans the stores of `acc`. If `is_staged`, the output passes through shared memory.
    pub(super) fn stores(&self, p: &Plan, acc: Registers<f32>, is_staged: bool) -> Stores {
        let (forward, [_, width]) = (self.forward, acc.shape());
        let (pack, tokens) = (forward.pack, forward.tokens());
        let o = packed(p, forward, self.outputs.o, width);
        let part = |Split { parts, .. }| {
            let view = |tensor, columns: usize| {
                p.view(
                    tensor,
                    layout!(p, ((pack, tokens), columns):((1@3, 1@2), 1@1)),
                )
            };
            (
                p.store_direct(acc, view(parts.o, width)),
                view(parts.lse, 1),
            )
        };
        let join = |Split { workers, .. }| {
            LastArriver::new(p, (acc.tv_layout().role(), workers.count), forward, width)
        };
        Stores {
            o: match is_staged {
                true => p.store(acc, o),
                false => p.store_direct(acc, o),
            },
            lse: self.outputs.lse.map(|lse| packed(p, forward, lse, 1)),
            part: self.split.map(part),
            join: self.split.filter(|_| forward.joins).map(join),
        }
    }

    fn rows(&self, spans: [Span; 2], first: Val<i32>) -> Rows {
        Rows {
            side: Side::Queries,
            sequence: segment(spans),
            first,
            tokens: self.forward.tokens(),
            pack: self.forward.pack,
        }
    }

    /// The tiles that a group's heads fall into.
    fn packs(&self) -> Expr {
        Expr::from(self.batch.group).div_ceil(self.forward.pack)
    }

    fn tile(&self, Item { spans, token, head }: Item) -> QueryTile {
        let (kv_head, pack) = Divisor::new(self.packs()).div_rem(head);
        let member = pack * self.forward.pack;
        let visible = self.scoring.visible(self.rows(spans, token));
        QueryTile {
            place: Place {
                queries: spans[0],
                token,
                member,
                kv_head,
            },
            head: kv_head * self.batch.group.get() + member,
            keys: Source {
                span: spans[1],
                head: kv_head,
                token: 0.into(),
            },
            visible,
            blocks: visible.blocks(self.forward.tiling.keys),
            part: None,
        }
    }

    /// Runs `body` for each of this CTA's tiles, or shares of a tile.
    pub(super) fn for_each(&self, body: impl Fn(QueryTile)) {
        let (tokens, heads) = (self.forward.tokens(), self.packs() * self.batch.kv_heads);
        let Some(Split { workers, table, .. }) = self.split else {
            return for_each_tile(&self.batch, Side::Queries, tokens, heads, |item| {
                body(self.tile(item));
            });
        };
        let seen = |spans: [Span; 2]| {
            let columns = self
                .scoring
                .reach(self.rows(spans, 0.into()), [0.into(), spans[0].len]);
            blocks(columns, self.forward.tiling.keys)
        };
        for_each_share(&self.batch, workers, tokens, heads, seen, |share| {
            let Share {
                item,
                blocks,
                tile,
                part,
            } = share;
            if let Some(table) = table {
                let is_listed = tile.ge(0) & tile.lt(table.extent(0).get());
                when(
                    part.slot.eq(part.first) & is_listed & thread_index().eq(0),
                    || {
                        table.at((tile, 0)).store(part.first);
                        table.at((tile, 1)).store(part.count);
                    },
                );
            }
            let tile = self.tile(item);
            let [first, end] = [tile.blocks[0].max(blocks[0]), tile.blocks[1].min(blocks[1])];
            body(QueryTile {
                blocks: [first, end].map(|block| first.lt(end).select(block, tile.blocks[1])),
                part: Some(part),
                ..tile
            });
        });
    }

    /// Stores a tile's log-sum-exp, and returns what stores its output once that is complete.
    pub(super) fn finish(
        &self,
        (tile, stores): (QueryTile, &Stores),
        softmax: &Softmax,
        rows: TvLayout,
    ) -> impl Fn(Fragment<f32>) {
        let is_whole =
            (tile.part).map_or(true.into(), |part| part.count.eq(1) & self.forward.joins);
        let sink = |sinks, row: Val<i32>| {
            let sink = lookup(sinks, (tile.head + row.natural() % self.forward.pack,));
            is_whole.select(sink, f32::NEG_INFINITY)
        };
        let sinks = (self.outputs.sinks).map(|sinks| rows.positions(0).map(|row| sink(sinks, row)));
        let [factor, log] = softmax.finish(sinks);
        let window = tile.place.queries.clip(tile.place.window());
        if let Some(lse) = stores.lse {
            when(is_whole, || lse.store(window, log));
        }
        let factor = factor * self.v_scale.get();
        let store_part = move |out: Fragment<f32>| {
            let (Some(part), Some((o, lse)), Some(split)) = (tile.part, &stores.part, &self.split)
            else {
                return;
            };
            lse.store(part.slot, log);
            o.run(out, part.slot);
            if let Some(join) = &stores.join {
                join.run((tile.place, part), &split.parts, self.outputs);
            }
        };
        move |out| {
            let out = out * factor;
            branch(is_whole, || stores.o.run(out, window), || store_part(out));
        }
    }
}
