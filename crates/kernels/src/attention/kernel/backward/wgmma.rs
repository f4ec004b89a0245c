//! The backward mainloop for Hopper.

use super::super::loads::{Feed, Source};
use super::super::swizzled;
use super::super::wgmma::producer;
use super::staging::{Adder, LineStore, WARP_ROWS, dq_sum, dq_window};
use super::{Held, Pass, Side, Spec, Step, Tensors, widths};
use crate::launch::Built;
use crate::layout::{MmaAtom, Tuple, make_layout, tiled_mma};
use crate::{
    Atom, BuildError, Dyn, F32, Fragment, GroupMma, Pipeline, Plan, Registers, Role, Shared, Stage,
    Transfer, Val, Var, branch, fold, for_range, layout, scheduling_fence, space, when,
};

const ROWS: usize = 128;

/// dQ += dS K. dS passes through shared memory, since each warpgroup holds only half of its keys.
/// The product runs a step late, so the warpgroups need not keep in step.
struct AddDq {
    ring: Pipeline,
    write: Transfer<Dyn, space::Registers, space::Shared>,
    mma: GroupMma<Dyn, f32>,
    warps: Role,
    adder: Adder,
    /// For dK and dV.
    lines: LineStore,
}

impl AddDq {
    fn new(
        p: &Plan,
        (spec, tensors): (&Spec, &Tensors),
        consumers: Role,
        ds: Registers<Dyn>,
        k: Shared<Dyn>,
    ) -> AddDq {
        let ([keys, queries], width, element) = (ds.shape(), k.shape()[1], spec.element);
        let (ring, warps) = (p.pipeline(2, consumers, consumers), consumers.warps());
        let tile = p.staged(ds.ty(), "ds", ring, swizzled(p, element, [keys, queries]));
        let (down, columns) = (queries as i64 / 64, width * queries / 128);
        let atom = MmaAtom::wgmma(columns as i64, element, element, F32.element(), false);
        let warpgroups = p.check(make_layout(Tuple::of([down, 2 / down, 1])));
        let tiled = tiled_mma(atom.expect("32 and 64 columns are atoms"), warpgroups);
        let tiled = tiled.expect("two warpgroups cover 64 or 128 rows");
        let (a, b) = (tile.transposed(), k.transposed());
        let adder = Adder::new(p, dq_sum(p, spec, &tensors.batch), warps, columns);
        AddDq {
            ring,
            write: p.copy(ds, tile),
            mma: p.tiled_wgmma(F32, consumers, tiled, [queries, width, keys], a, b),
            warps,
            lines: LineStore::new(p, spec, warps, Some(&adder)),
            adder,
        }
    }

    fn send(&self, ds: Fragment<Dyn>) {
        self.ring.produce(|stage| self.write.run(ds, stage));
    }

    /// Starts the product of the oldest dS.
    fn issue(&self, k: Stage) -> Var<Fragment<f32>> {
        let dq = self.mma.acc.uninitialized();
        self.mma.issue(&dq, self.ring.wait(), k, false);
        dq
    }

    /// Adds a finished product to the dQ of the queries at `source`.
    fn add(&self, tensors: &Tensors, dq: Var<Fragment<f32>>, source: Source) {
        self.ring.release();
        let ([queries, width], warp) = (self.mma.acc.shape(), self.warps.team());
        let down = queries / WARP_ROWS;
        let source = source.after(warp % down * WARP_ROWS);
        let column = warp / down * (width * down / self.warps.teams());
        let window = dq_window(tensors.padded(source), column);
        when(source.token.lt(source.span.len), || {
            self.adder.run(dq.get(), window)
        });
    }
}

pub(super) fn build(p: Plan, spec: &Spec, pass: Pass) -> Result<Built, BuildError> {
    let (widths, ty, side) = (widths(spec), spec.ty(), pass.side);
    // dV alone needs no dP, and so no V.
    let holds = if pass.makes[0] { 2 } else { 1 };
    let columns = pass.columns;
    // As many as the shared memory holds.
    let stages = match (columns, widths[0]) {
        (..=32, _) | (..=64, ..=128) => 3,
        _ => 2,
    };
    // Rules take registers of their own, so dP waits for them.
    let has_rules = spec.soft_cap || spec.variant.is_some();
    let tensors = Tensors::new(&p, spec, pass, [ROWS, columns]);
    // Making dK, dV and dQ at once takes the producer's registers. A variant spills less without them.
    let is_tight = pass.adds_dq && columns + widths[0] >= 192 && spec.variant.is_none();
    let registers = if is_tight { 24 } else { 40 };
    let producer = producer(&p, spec.ragged.contains(&true), registers);
    let consumers = p.consumers(2);
    // A producer of one thread spares all the registers that it can.
    let is_roomy = !spec.ragged.contains(&true);
    if is_roomy {
        p.reserve_registers("the gradients, S and dP", 240);
    }
    let [held_ring, ring] = [1, stages].map(|stages| p.pipeline(stages, producer, consumers));
    let staged = |name, ring, shape| p.staged(ty, name, ring, swizzled(&p, spec.element, shape));
    let held: Vec<_> = (0..holds)
        .map(|i| staged(["held_0", "held_1"][i], held_ring, [ROWS, widths[i]]))
        .collect();
    let streamed =
        [0, 1].map(|i| staged(["streamed_0", "streamed_1"][i], ring, [columns, widths[i]]));
    let feed = |side: usize, from, to| Feed::new(&p, producer, (from, None), to, spec.ragged[side]);
    let load_held: Vec<_> = (0..holds)
        .map(|i| feed(side as usize, tensors.held[i], held[i]))
        .collect();
    let load_streamed = [0, 1].map(|i| feed(1 - side as usize, tensors.streamed[i], streamed[i]));
    let atom = |n| Atom::wgmma(n, ty, ty, F32);
    let product = |i: usize| {
        p.mma_with(
            atom(columns),
            consumers,
            [ROWS, columns, widths[i]],
            held[i],
            streamed[i],
        )
    };
    let (s, dp) = (product(0), pass.makes[0].then(|| product(1)));
    let sums = [0, 1].map(|i| {
        let tile = [ROWS, widths[i], columns];
        p.mma_with(
            atom(widths[i]),
            consumers,
            tile,
            s.acc.of(ty),
            streamed[i].transposed(),
        )
    });
    let add_dq = pass
        .adds_dq
        .then(|| AddDq::new(&p, (spec, &tensors), consumers, s.acc.of(ty), held[0]));
    // Streamed queries bring their statistics along.
    let of_columns = (side == Side::Keys).then(|| {
        let tile = p.staged(
            F32,
            "column_statistics",
            ring,
            layout!(p, (columns, 2):(1, columns)),
        );
        (
            p.copy(tensors.statistics, tile),
            p.copy(tile, s.acc.transposed().per_row()),
        )
    });
    let stores = tensors.stores(&p, [sums[0].acc, sums[1].acc]);

    let load = |tile: Held| {
        let (count, next) = tensors.steps(tile);
        for_range(count, |index| {
            let step = next();
            ring.produce(|stage| {
                (load_streamed.iter()).for_each(|load| load.run(step.source, stage));
                if let Some((load, _)) = &of_columns {
                    producer.elect(|| load.run(tensors.padded(step.source), stage));
                }
            });
            // The first step loads while the last tile still holds its keys or queries.
            when(index.eq(0), || {
                held_ring.produce(|stage| {
                    (load_held.iter()).for_each(|load| load.run(tile.source, stage));
                });
            });
        });
    };
    let consume = || {
        // The widest heads are faster if the warpgroups take turns at S and dP.
        let turns = (widths[0] > 192).then(|| consumers.warpgroups().take_turns());
        let sweep = |tile: Held, totals: &[Var<Fragment<f32>>; 2]| {
            let of_rows = of_columns
                .is_none()
                .then(|| tensors.statistics(tile.source, s.acc));
            let own = held_ring.wait();
            // Starts all products but those of dS, which it returns.
            let differentiate = |step: Step, stage: Stage| {
                let statistic = |which: usize| match (&of_columns, of_rows) {
                    (Some((_, read)), _) => read.run(stage.piece([0, which])).transposed(),
                    (None, rows) => rows.expect("one side is the queries")[which],
                };
                let start_dp = || {
                    dp.map(|dp| {
                        let sum = dp.acc.uninitialized();
                        dp.issue(&sum, own, stage, false);
                        sum
                    })
                };
                let products = s.acc.uninitialized();
                turns.iter().for_each(|turns| turns.wait());
                s.issue(&products, own, stage, false);
                let early_dp = if has_rules { None } else { start_dp() };
                turns.iter().for_each(|turns| turns.pass());
                s.wait(early_dp.iter().count());
                let [weights, slopes] =
                    tensors.weights(products.get(), (tile, step), || statistic(0));
                let d_weights = early_dp.or_else(start_dp);
                let add_dv = || sums[1].issue(&totals[1], weights.cast(ty), stage, true);
                // dV runs while dS is computed, if the registers hold that much.
                let is_early = pass.makes[1]
                    && (dp.is_none() || columns + widths[0] <= 128 || (is_roomy && columns <= 64));
                if is_early {
                    add_dv();
                }
                let d_weights = d_weights?;
                scheduling_fence();
                s.wait(usize::from(is_early));
                let ds = (slopes * (d_weights.get() - statistic(1))).cast(ty);
                if pass.makes[1] && !is_early {
                    add_dv();
                }
                Some(ds)
            };
            let (count, next) = tensors.steps(tile);
            let Some(add_dq) = &add_dq else {
                for_range(count, |_| {
                    let (step, stage) = (next(), ring.wait());
                    if let Some(ds) = differentiate(step, stage) {
                        sums[0].issue(&totals[0], ds, stage, true);
                    }
                    s.wait(0);
                    ring.release();
                });
                return held_ring.release();
            };
            // The head and the first query of the step before. If the first step were traced apart,
            // ptxas would keep its descriptors for the loop, and spill.
            let [head, token] = fold(count, [Val::from(-1); 2], |[head, token], _| {
                let (step, stage) = (next(), ring.wait());
                let ds = differentiate(step, stage).expect("the pass makes dK");
                let add_dk = || {
                    sums[0].issue(&totals[0], ds, stage, true);
                    add_dq.send(ds);
                };
                let with_dq = || {
                    let dq = add_dq.issue(own);
                    // dK runs while dQ is stored.
                    add_dk();
                    s.wait(1);
                    add_dq.add(
                        &tensors,
                        dq,
                        Source {
                            head,
                            token,
                            ..step.source
                        },
                    );
                    s.wait(0);
                };
                branch(token.ge(0), with_dq, || {
                    add_dk();
                    s.wait(0);
                });
                ring.release();
                [step.source.head, step.source.token]
            });
            let (dq, span) = (add_dq.issue(own), tile.item.spans[0]);
            s.wait(0);
            held_ring.release();
            add_dq.add(&tensors, dq, Source { span, head, token });
        };
        tensors.for_each_tile(|tile| {
            let totals = [0, 1].map(|i| Var::new(sums[i].acc.filled(0.0)));
            when(tensors.steps(tile).0.gt(0), || sweep(tile, &totals));
            let Some(AddDq {
                adder,
                lines,
                warps,
                ..
            }) = &add_dq
            else {
                return tensors.store(&stores, tile, &totals);
            };
            adder.drain();
            tensors.finish(tile, &totals, |which, values, window| {
                let to = tensors.gradients[which].expect("the pass makes it");
                lines.run(values, to, window.offset(warps.team() * WARP_ROWS, 0));
            });
        });
    };
    let body = || {
        producer.run(|| tensors.for_each_tile(load));
        consumers.run(consume);
    };
    p.body(body).build_named(&tensors.name(spec, "wgmma"))
}
