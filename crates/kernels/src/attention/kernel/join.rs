//! The two ways to join a split tile: by the CTA that ends it, or by a second kernel.

use super::batch::Batch;
use super::parts::{Outputs, Parts, Place};
use super::schedule::{Item, Part, for_each_tile};
use super::{Forward, Side, Spec};
use crate::attention::lookup;
use crate::launch::{Built, Expr};
use crate::{
    BuildError, Dim, Divisor, F32, Global, Plan, Registers, Role, S32, STRIDED, Shared, U32, Val,
    for_range, launch_value, layout, when, workspace,
};

/// For the second kernel: each tile's first slot, and its number of parts.
pub(super) fn table(p: &Plan) -> Global<i32> {
    let [tiles] = p.dims(["tiles"]);
    p.output(S32, "parts", &[tiles, Dim::fixed(2)], STRIDED)
}

/// The last CTA to store its part joins the tile, so no CTA waits for another.
pub(super) struct LastArriver {
    role: Role,
    workers: Dim,
    is_last: Shared<i32>,
    values: Registers<f32>,
    forward: Forward,
}

impl LastArriver {
    pub(super) fn new(
        p: &Plan,
        (role, workers): (Role, Dim),
        forward: Forward,
        width: usize,
    ) -> LastArriver {
        let parts = if width <= 128 { 16 } else { 8 };
        LastArriver {
            role,
            workers,
            is_last: p.shared(S32, "is_last", 1, layout!((1, 1):(1, 1))),
            values: p.coalesced(F32, role.warps(), [parts, width], 1),
            forward,
        }
    }

    /// Follows the stores of `part`. The warps take the tile's rows in turn.
    pub(super) fn run(&self, (tile, part): (Place, Part), parts: &Parts, outputs: Outputs) {
        let (role, warps, pack) = (self.role, self.role.warps(), self.forward.pack);
        let counter = workspace(U32, self.workers.into(), true).offset(part.leader);
        role.sync();
        role.elect(|| (self.is_last).set(0, 0, 0, counter.arrive(part.count).cast(S32)));
        role.sync();
        let tokens = (tile.queries.len - tile.token).min(self.forward.tokens());
        let rounds = (tokens * pack - warps.team() + (warps.teams() - 1)).natural() / warps.teams();
        let is_last: Val<bool> = self.is_last.get(0, 0, 0).shuffle(0).ne(0);
        when(is_last, || {
            for_range(rounds, |round| {
                let row = (round * warps.teams() + warps.team()).natural();
                let place = Place {
                    token: tile.token + row / pack,
                    member: tile.member + row % pack,
                    ..tile
                };
                let slots = [part.first, part.count];
                parts.join(slots, (place, 0.into()), self.values, outputs);
            });
        });
    }
}

/// The second kernel. A warp takes some columns of one row, and a few or `many` parts at a time.
pub(super) fn build(
    p: Plan,
    spec: &Spec,
    forward: Forward,
    many: bool,
) -> Result<Built, BuildError> {
    let (batch, [workers]) = (Batch::new(&p, spec), p.dims(["workers"]));
    let (table, parts) = (table(&p), Parts::new(&p, spec, forward));
    let outputs = Outputs::new(&p, spec, &batch, forward.lse);
    let shape = if many {
        [96, 32]
    } else {
        [4, spec.widths()[1]]
    };
    let values = p.coalesced(F32, p.threads(32), shape, 1);
    let chunks = spec.sizes[1].div_ceil(shape[1]);

    let join = |Item { spans, token, head }: Item| {
        let (head, column) = (head / chunks, head % chunks * shape[1]);
        let (kv_head, member) = Divisor::new(batch.group).div_rem(head);
        let packs = launch_value(Expr::from(batch.group).div_ceil(forward.pack));
        let tile = batch.first_tile(spans[0], forward.tokens()) + token / forward.tokens();
        let tile = (tile * batch.kv_heads.get() + kv_head) * packs + member / forward.pack;
        let [first, count] = [0, 1].map(|field| lookup(table, (tile, field)));
        let place = Place {
            queries: spans[0],
            token,
            member,
            kv_head,
        };
        let slots = [first, count.max(0).min(workers.get())];
        parts.join(slots, (place, column), values, outputs);
    };
    let heads = Expr::from(batch.heads) * chunks;
    p.body(|| for_each_tile(&batch, Side::Queries, 1, heads.clone(), join))
        .build_named(&spec.name("join"))
}
