//! The backward pass. With P the weights, dP = dO Vᵀ and δ each query's dO · O:
//!
//! dS = P (dP - δ), dV = Pᵀ dO, dK = scale dSᵀ Q, dQ = scale dS K.
//!
//! A CTA holds a tile of one side, (K, V) or (Q, dO), and streams the other side past it. Its rows
//! are the held tokens, so P and dS are A operands where they lie, and one mainloop serves both sides.

mod mma_sync;
mod staging;
mod statistics;
mod wgmma;

use super::batch::{Batch, segment};
use super::loads::Source;
use super::schedule::{Item, for_each_tile};
use super::scoring::{Rows, Scoring, Visible};
use super::{Side, Spec};
use crate::attention::Instructions;
use crate::launch::Built;
use crate::{BuildError, Divisor, Dyn, Fragment, Global, Plan, Registers, Store, Val, Var, Window};
pub(in crate::attention) use staging::dq_extents;
pub(in crate::attention) use statistics::statistics_tile;
pub(super) use statistics::{prepare, round_dq};

/// One sweep over the scores.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::attention) struct Pass {
    pub(in crate::attention) instructions: Instructions,
    /// The side that a CTA holds.
    pub(in crate::attention) side: Side,
    /// Whether it makes the gradient of the side's first tensor, Q or K, and that of V. With neither,
    /// it replaces δ by the sum of P dP, which lacks the rounding of O. Only mma.sync can.
    pub(in crate::attention) makes: [bool; 2],
    /// The streamed tokens of a step.
    pub(in crate::attention) columns: usize,
    /// Whether a pass over the keys also adds to dQ, in any order.
    pub(in crate::attention) adds_dq: bool,
}

pub(super) fn build(p: Plan, spec: &Spec, pass: Pass) -> Result<Built, BuildError> {
    match pass.instructions {
        Instructions::Wgmma => wgmma::build(p, spec, pass),
        Instructions::MmaSync => mma_sync::build(p, spec, pass),
    }
}

/// As [`Spec::widths`], in whole 128 bytes.
fn widths(spec: &Spec) -> [usize; 2] {
    spec.widths().map(|width| width.next_multiple_of(64))
}

/// A CTA's tile of the held side.
#[derive(Clone, Copy)]
struct Held {
    source: Source,
    item: Item,
    visible: Visible,
}

/// One block of the streamed side.
#[derive(Clone, Copy)]
struct Step {
    source: Source,
    query_head: Val<i32>,
}

struct Tensors {
    batch: Batch,
    scoring: Scoring,
    side: Side,
    /// The held tokens and the streamed ones, in a tile of scores.
    shape: [usize; 2],
    held: [Global<Dyn>; 2],
    streamed: [Global<Dyn>; 2],
    statistics: Global<f32>,
    statistics_tile: usize,
    gradients: [Option<Global<Dyn>>; 2],
}

impl Tensors {
    fn new(p: &Plan, spec: &Spec, pass: Pass, shape: [usize; 2]) -> Tensors {
        let (batch, side) = (Batch::new(p, spec), pass.side);
        let inputs = |side, names: [&'static str; 2]| {
            [0, 1].map(|i| batch.input(p, (spec.element, names[i]), side, spec.sizes[i]))
        };
        let sides = [
            inputs(Side::Queries, ["q", "d_o"]),
            inputs(Side::Keys, ["k", "v"]),
        ];
        let names = [["dq", "dk"][side as usize], "dv"];
        let output = |i: usize| batch.output(p, (spec.element, names[i]), side, spec.sizes[i]);
        Tensors {
            held: sides[side as usize],
            streamed: sides[1 - side as usize],
            statistics: statistics::declare(p, &batch),
            statistics_tile: statistics_tile(spec),
            gradients: [0, 1].map(|i| pass.makes[i].then(|| output(i))),
            scoring: Scoring::new(p, spec, &batch),
            batch,
            side,
            shape,
        }
    }

    fn name(&self, spec: &Spec, instructions: &str) -> String {
        let made = match (self.side, self.gradients.map(|made| made.is_some())) {
            (Side::Queries, [true, _]) => "dq",
            (Side::Queries, [false, _]) => "delta",
            (Side::Keys, [true, true]) => "dkv",
            (Side::Keys, [true, false]) => "dk",
            (Side::Keys, [false, _]) => "dv",
        };
        spec.name(&format!("{made}_{instructions}"))
    }

    fn for_each_tile(&self, body: impl Fn(Held)) {
        let (side, tokens) = (self.side, self.shape[0]);
        let heads = [self.batch.heads, self.batch.kv_heads][side as usize];
        for_each_tile(&self.batch, side, tokens, heads.into(), |item| {
            let Item { spans, token, head } = item;
            let rows = Rows {
                side,
                sequence: segment(spans),
                first: token,
                tokens,
                pack: 1,
            };
            body(Held {
                source: Source {
                    span: spans[side as usize],
                    head,
                    token,
                },
                item,
                visible: self.scoring.visible(rows),
            });
        });
    }

    /// How many steps a tile takes, and what gives them one after the other. Keys meet every head of
    /// their group in turn, so dK and dV are summed in registers.
    fn steps(&self, held: Held) -> (Val<i32>, impl Fn() -> Step) {
        let [first, end] = held.visible.blocks(self.shape[1]);
        let (Item { spans, head, .. }, group) = (held.item, self.batch.group);
        let (count, first_head) = match self.side {
            Side::Queries => (end - first, Divisor::new(group).div_rem(head).0),
            Side::Keys => ((end - first) * group.get(), head * group.get()),
        };
        let place = Var::new([first, first_head]);
        let next = move || {
            let [block, streamed_head] = place.get();
            let wraps = (block + 1).eq(end);
            place.set([
                wraps.select(first, block + 1),
                streamed_head + wraps.select::<i32>(1, 0),
            ]);
            Step {
                source: Source {
                    span: spans[1 - self.side as usize],
                    head: streamed_head,
                    token: block.natural() * self.shape[1],
                },
                query_head: [head, streamed_head][self.side as usize],
            }
        };
        (count, next)
    }

    /// Where the queries at `source` lie in the statistics.
    fn padded(&self, source: Source) -> Window {
        statistics::window(&self.batch, self.statistics_tile, source)
    }

    /// The log-sum-exp in powers of 2, and δ, of the queries at `source`: one for each row of `like`.
    fn statistics(&self, source: Source, like: Registers<f32>) -> [Fragment<f32>; 2] {
        [0, 1].map(|which| {
            self.statistics
                .load(self.padded(source).offset(0, which), like.per_row())
        })
    }

    /// P, and what multiplies dP - δ to give dS.
    fn weights(
        &self,
        products: Fragment<f32>,
        (held, step): (Held, Step),
        lse: impl FnOnce() -> Fragment<f32>,
    ) -> [Fragment<f32>; 2] {
        let (head, column) = (step.query_head, step.source.token);
        let (scores, slopes) = self.scoring.scores(products, held.visible, head, column);
        let weights = (scores * self.scoring.factor() - lse()).exp2();
        // If the mask's branch wrote to the accumulator, ptxas would move every score.
        let weights = self.scoring.mask(weights, held.visible, column, 0.0);
        // The derivative of a hidden score may be NaN.
        let sloped = |slopes: Fragment<f32>| weights.eq(0.0).select(0.0, weights * slopes);
        [weights, slopes.map_or(weights, sloped)]
    }

    fn stores(&self, p: &Plan, sums: [Registers<f32>; 2]) -> [Option<Store<Dyn>>; 2] {
        [0, 1].map(|i| Some(p.store_direct(sums[i], self.gradients[i]?)))
    }

    /// Calls `store` with the number of each gradient that the pass makes, its values and its window.
    fn finish(
        &self,
        held: Held,
        sums: &[Var<Fragment<f32>>; 2],
        store: impl Fn(usize, Fragment<f32>, Window),
    ) {
        let Source { span, head, token } = held.source;
        // Reading the offsets again is cheaper than their registers in the mainloop.
        let span = self.batch.room(self.side, span.sequence);
        let window = span.clip(span.tile(token, head));
        if self.gradients[0].is_some() {
            store(0, sums[0].get() * self.scoring.scale.get(), window);
        }
        if self.gradients[1].is_some() {
            store(1, sums[1].get(), window);
        }
    }

    fn store(&self, stores: &[Option<Store<Dyn>>; 2], held: Held, sums: &[Var<Fragment<f32>>; 2]) {
        self.finish(held, sums, |which, values, window| {
            stores[which]
                .iter()
                .for_each(|store| store.run(values, window));
        });
    }
}
