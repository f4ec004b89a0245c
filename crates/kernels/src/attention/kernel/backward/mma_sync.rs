//! The backward mainloop by cp.async and mma.sync.

use super::super::loads::ThreadLoad;
use super::super::products::Warps;
use super::super::swizzled;
use super::{Held, Pass, Side, Spec, Step, Tensors, widths};
use crate::launch::Built;
use crate::{BuildError, Plan, Stage, Val, Var, commit_loads, for_range, wait_loads, when};

const ROWS: usize = 64;

pub(super) fn build(p: Plan, spec: &Spec, pass: Pass) -> Result<Built, BuildError> {
    let (widths, ty) = (widths(spec), spec.ty());
    let columns = pass.columns;
    let tensors = Tensors::new(&p, spec, pass, [ROWS, columns]);
    let threads = p.threads(128);
    let tiles = |names: [&'static str; 2], stages, rows| {
        [0, 1].map(|i| {
            p.shared(
                ty,
                names[i],
                stages,
                swizzled(&p, spec.element, [rows, widths[i]]),
            )
        })
    };
    let held = tiles(["held_0", "held_1"], 1, ROWS);
    let streamed = tiles(["streamed_0", "streamed_1"], 2, columns);
    let load = |from, to| ThreadLoad::new(&p, threads, (from, None), to, false);
    let load_held = [0, 1].map(|i| load(tensors.held[i], held[i]));
    let load_streamed = [0, 1].map(|i| load(tensors.streamed[i], streamed[i]));
    let warps = Warps::new(&p, ty, threads, ROWS);
    let [s, dp] = [0, 1].map(|i| warps.product(&p, Some(held[i]), streamed[i]));
    let sums = [0, 1].map(|i| warps.product(&p, None, streamed[i].transposed()));
    let stores = tensors.stores(&p, [sums[0].acc, sums[1].acc]);

    let sweep = |tile: Held| {
        load_held
            .iter()
            .for_each(|load| load.run(tile.source, 0.into()));
        let of_rows = (pass.side == Side::Queries).then(|| tensors.statistics(tile.source, s.acc));
        let totals = [0, 1].map(|i| Var::new(sums[i].acc.filled(0.0)));
        // Without sinks the weights sum to 1, so the sum can start at the old δ and stay small.
        let deltas = of_rows
            .filter(|_| pass.makes == [false; 2])
            .map(|[_, old]| {
                let base = if spec.sinks {
                    s.acc.per_row().filled(0.0)
                } else {
                    old
                };
                (base, Var::new(base))
            });
        let multiply = |step: Step, stage: Stage| {
            let [lse, delta] = of_rows.unwrap_or_else(|| {
                tensors
                    .statistics(step.source, s.acc.transposed())
                    .map(|column| column.transposed())
            });
            let [weights, slopes] = tensors.weights(s.of_shared(stage), (tile, step), || lse);
            if let Some((base, deltas)) = &deltas {
                let terms = weights * (dp.of_shared(stage) - *base);
                deltas.update(|sum| sum + terms.reduce(1, |a, b| a + b));
            }
            if pass.makes[1] {
                sums[1].add(&totals[1], weights.cast(ty), stage);
            }
            if pass.makes[0] {
                sums[0].add(
                    &totals[0],
                    (slopes * (dp.of_shared(stage) - delta)).cast(ty),
                    stage,
                );
            }
        };
        let [(count, next_load), (_, next)] = [(); 2].map(|()| tensors.steps(tile));
        let load = |index: Val<i32>| {
            when(index.lt(count), || {
                let source = next_load().source;
                load_streamed
                    .iter()
                    .for_each(|load| load.run(source, (index & 1).into()));
            });
            commit_loads();
        };
        let landed = || {
            wait_loads(0);
            threads.sync();
        };
        load(0.into());
        for_range(count, |index| {
            landed();
            load(index + 1);
            multiply(next(), (index & 1).into());
        });
        landed();
        if let Some((_, deltas)) = deltas {
            // A rule may give NaN for a query past the end, whose δ must stay 0.
            let (window, left) = (
                tensors.padded(tile.source),
                tile.source.span.len - tile.source.token,
            );
            let window = window.offset(0, 1).until_row(window.origin(0) + left);
            tensors.statistics.store(window, deltas.get());
        }
        tensors.store(&stores, tile, &totals);
    };
    let name = tensors.name(spec, "mma_sync");
    p.body(|| tensors.for_each_tile(sweep)).build_named(&name)
}
