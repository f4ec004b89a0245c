//! The parts of a split forward pass, and their sum, which takes them in a fixed order.

use std::f32::consts::LOG2_E;

use super::batch::{Batch, Span};
use super::softmax::{FLOOR, normalize};
use super::{Forward, Spec};
use crate::attention::lookup;
use crate::{
    Dim, Dyn, F32, Global, Plan, ROW_MAJOR, Registers, STRIDED, Val, Var, Window, for_range, when,
};

/// Some heads of some tokens. The heads are those of a KV head, from `member` on.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) queries: Span,
    pub(super) token: Val<i32>,
    pub(super) member: Val<i32>,
    pub(super) kv_head: Val<i32>,
}

impl Place {
    /// In a [grouped](Batch::grouped) tensor. It may reach into the next sequence.
    pub(super) fn window(self) -> Window {
        let (token, member) = (self.queries.start + self.token, self.member.natural());
        (token.natural(), 0, member, self.kv_head, self.queries.batch).into()
    }
}

/// A call's results, and the sinks that count in them.
#[derive(Clone, Copy)]
pub(super) struct Outputs {
    pub(super) o: Global<Dyn>,
    pub(super) lse: Option<Global<f32>>,
    pub(super) sinks: Option<Global<f32>>,
}

impl Outputs {
    pub(super) fn new(p: &Plan, spec: &Spec, batch: &Batch, has_lse: bool) -> Outputs {
        Outputs {
            o: p.output(spec.ty(), "o", &batch.grouped(spec.sizes[1]), ROW_MAJOR),
            lse: has_lse.then(|| p.output(F32, "lse", &batch.grouped(1), STRIDED)),
            sinks: (spec.sinks).then(|| p.input(F32, "sinks", &[batch.heads], STRIDED)),
        }
    }
}

/// Each part's output and log-sum-exp, as (slot, size, token, head).
#[derive(Clone, Copy)]
pub(super) struct Parts {
    pub(super) o: Global<f32>,
    pub(super) lse: Global<f32>,
    forward: Forward,
}

impl Parts {
    pub(super) fn new(p: &Plan, spec: &Spec, forward: Forward) -> Parts {
        let [slots, tokens, heads] = p.dims(["slots", "part_tokens", "part_heads"]);
        let modes = |size| [slots, Dim::fixed(size), tokens, heads];
        Parts {
            o: p.output(F32, "part_o", &modes(spec.sizes[1]), ROW_MAJOR),
            lse: p.output(F32, "part_lse", &modes(1), STRIDED),
            forward,
        }
    }

    /// Joins one head of one token, from `column` on. Its `count` parts start at the slot `first`.
    /// A warp does it, and takes as many parts and columns at once as `values` has.
    pub(super) fn join(
        &self,
        [first, count]: [Val<i32>; 2],
        (place, column): (Place, Val<i32>),
        values: Registers<f32>,
        Outputs { o, lse, sinks }: Outputs,
    ) {
        let (row, [parts, _]) = (values.transposed().per_row().transposed(), values.shape());
        let token = place.token.natural() % self.forward.tokens();
        let member = place.member.natural() % self.forward.pack;
        let max = Var::new(row.per_row().filled(FLOOR));
        let sum = Var::new(row.per_row().filled(0.0));
        let out = Var::new(row.filled(0.0));
        for_range((count + (parts - 1)).natural() / parts, |round| {
            let window = |column: Val<i32>| {
                Window::from((first + round * parts, column, token, member))
                    .until_row(first + count)
            };
            let logs = self.lse.padded(f64::NEG_INFINITY);
            let logs = logs.load(window(0.into()), values.per_row());
            let outputs = self.o.load(window(column), values);
            let logs = logs * LOG2_E;
            let new = logs.reduce(0, Val::max).max(max.get());
            let (weights, decay) = ((logs - new).exp2(), (max.get() - new).exp2());
            max.set(new);
            sum.update(|sum| sum * decay + weights.reduce(0, |a, b| a + b));
            out.update(|out| out * decay + (outputs * weights).reduce(0, |a, b| a + b));
        });
        let head = place.kv_head * o.extent(2).get() + place.member;
        let sink = sinks.map(|sinks| max.get().map(|_| lookup(sinks, (head,))));
        let [factor, log] = normalize(max.get(), sum.get(), sink);
        let window = place.window();
        o.store(window.offset(0, column), (out.get() * factor).cast(o.ty()));
        if let Some(lse) = lse {
            when(column.eq(0), || lse.store(window, log));
        }
    }
}
