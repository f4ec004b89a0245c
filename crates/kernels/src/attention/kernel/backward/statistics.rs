//! The passes over the queries before and after the mainloop.
//!
//! Their scratch tensors give each sequence whole tiles, so that no load or sum there needs clipping.

use std::f32::consts::LOG2_E;

use super::super::batch::Batch;
use super::super::loads::Source;
use super::super::schedule::{Item, for_each_tile};
use super::staging::{LineStore, WARP_ROWS, dq_blocks, dq_sum, dq_window};
use super::{Side, Spec, widths};
use crate::launch::Built;
use crate::{
    BuildError, COLUMN_MAJOR, Dim, F32, Global, Plan, Role, STRIDED, Val, Window, for_range, when,
};

const THREADS: usize = 256;

/// Every tile of queries in the backward pass divides this. Only the widest heads have tiles of 48.
pub(in crate::attention) fn statistics_tile(spec: &Spec) -> usize {
    if spec.widths()[0] > 192 { 384 } else { 128 }
}

/// For each query: its log-sum-exp in powers of 2, and δ.
pub(super) fn declare(p: &Plan, batch: &Batch) -> Global<f32> {
    let [tokens] = p.dims(["padded_queries"]);
    p.output(
        F32,
        "statistics",
        &[tokens, Dim::fixed(2), batch.heads],
        COLUMN_MAJOR,
    )
}

pub(super) fn window(batch: &Batch, tile: usize, Source { span, head, token }: Source) -> Window {
    let first = batch.first_tile(span, tile) * tile;
    ((first + token).natural(), 0, head.natural()).into()
}

/// Runs `body` for each of a warp's pieces of queries, with its window in Q and in the statistics, and
/// whether any of its queries exists.
fn for_each_piece(
    spec: &Spec,
    batch: &Batch,
    warps: Role,
    body: impl Fn(Window, Window, Val<bool>),
) {
    let (tile, rows) = (statistics_tile(spec), warps.teams() * WARP_ROWS);
    for_each_tile(batch, Side::Queries, tile, batch.heads.into(), |item| {
        let Item {
            spans: [span, _],
            token,
            head,
        } = item;
        for_range(tile / rows, |piece| {
            let token = token + piece * rows + warps.team() * WARP_ROWS;
            body(
                span.clip(span.tile(token, head)),
                window(batch, tile, Source { span, head, token }),
                token.lt(span.len),
            );
        });
    });
}

pub(in super::super) fn prepare(p: Plan, spec: &Spec, zeroes: bool) -> Result<Built, BuildError> {
    let (batch, warps) = (Batch::new(&p, spec), p.threads(THREADS).warps());
    let [o, d_o] = ["o", "d_o"]
        .map(|name| batch.input(&p, (spec.element, name), Side::Queries, spec.sizes[1]));
    let lse = p.input(F32, "lse", &batch.modes(Side::Queries, 1), STRIDED);
    let statistics = declare(&p, &batch);
    let dq = zeroes.then(|| {
        (
            dq_sum(&p, spec, &batch),
            dq_blocks(&p, warps, widths(spec)[0]),
        )
    });
    let values = p.coalesced(spec.ty(), warps, [WARP_ROWS, 64], 1);
    let piece = |window: Window, padded: Window, exists| {
        if let Some((dq, zeros)) = dq {
            when(exists, || {
                dq.store(dq_window(padded, 0.into()), zeros.filled(0.0))
            });
        }
        let products = (0..spec.sizes[1]).step_by(64).map(|column| {
            let [o, d_o] = [o, d_o].map(|tensor| tensor.load(window.offset(0, column), values));
            o.cast(F32) * d_o.cast(F32)
        });
        let products = products.reduce(|a, b| a + b).expect("a head has columns");
        let lse = lse.padded(f64::NEG_INFINITY).load(window, values.per_row());
        // A query that sees no key, or does not exist, gets weights of exactly 0.
        statistics.store(
            padded,
            lse.eq(f32::NEG_INFINITY)
                .select(f32::INFINITY, lse * LOG2_E),
        );
        statistics.store(padded.offset(0, 1), products.reduce(1, |a, b| a + b));
    };
    p.body(|| for_each_piece(spec, &batch, warps, piece))
        .build_named(&spec.name("statistics"))
}

pub(in super::super) fn round_dq(p: Plan, spec: &Spec) -> Result<Built, BuildError> {
    let (batch, warps) = (Batch::new(&p, spec), p.threads(THREADS).warps());
    let (sum, scale) = (dq_sum(&p, spec, &batch), p.scalar(F32, "scale"));
    let dq = batch.output(&p, (spec.element, "dq"), Side::Queries, spec.sizes[0]);
    let blocks = dq_blocks(&p, warps, widths(spec)[0]);
    let store = LineStore::new(&p, spec, warps, None);
    let piece = |window, padded, exists| {
        when(exists, || {
            let values = sum.load(dq_window(padded, 0.into()), blocks);
            store.run(values * scale.get(), dq, window);
        });
    };
    p.body(|| for_each_piece(spec, &batch, warps, piece))
        .build_named(&spec.name("round_dq"))
}
