//! The forward mainloop by cp.async and mma.sync: for GPUs without wgmma, for e4m3 caches, and for
//! decode from small pages. In decode a CTA is as little as one warp.

use super::forward::{QueryTile, Tensors};
use super::loads::ThreadLoad;
use super::products::Warps;
use super::softmax::Softmax;
use super::{Forward, Spec, swizzled};
use crate::launch::Built;
use crate::{
    BuildError, Dyn, Global, Plan, Role, Shared, Stage, Transfer, Val, Var, branch, commit_loads,
    for_range, space, wait_loads, when,
};

/// The stages of K or of V.
struct Ring {
    load: ThreadLoad,
    /// What the MMAs read.
    tile: Shared<Dyn>,
    /// From a stage of e4m3, to that one tile.
    widen: Option<Widen>,
}

type Widen = (
    Transfer<Dyn, space::Shared, space::Registers>,
    Transfer<Dyn, space::Registers, space::Shared>,
);

impl Ring {
    fn new(
        p: &Plan,
        (threads, tensors): (Role, &Tensors),
        from: Global<Dyn>,
        [name, wide_name]: [&'static str; 2],
        stages: usize,
        shape: [usize; 2],
    ) -> Ring {
        let (ty, cache) = (tensors.q.ty(), from.ty());
        let staged = p.shared(cache, name, stages, swizzled(p, cache.element(), shape));
        let load = ThreadLoad::new(p, threads, (from, tensors.batch.pages), staged, false);
        if cache.element() == ty.element() {
            return Ring {
                load,
                tile: staged,
                widen: None,
            };
        }
        let tile = p.shared(ty, wide_name, 1, swizzled(p, ty.element(), shape));
        let values = p.coalesced(ty, threads, [16, shape[1]], 1);
        let widen = Some((p.copy(staged, values.of(cache)), p.copy(values, tile)));
        Ring { load, tile, widen }
    }

    /// The stage of `tile` that holds `stage`, which has landed.
    fn ready(&self, threads: Role, stage: Stage) -> Stage {
        let Some((read, write)) = &self.widen else {
            return stage;
        };
        for_range(self.tile.shape()[0] / 16, |piece| {
            let values = read.run(stage.at(piece, 0)).cast(self.tile.ty());
            write.run(values, Stage::from(0).at(piece, 0));
        });
        threads.sync();
        0.into()
    }
}

pub(super) fn build(p: Plan, spec: &Spec, forward: Forward) -> Result<Built, BuildError> {
    let (tiling, [width, v_width], ty) = (forward.tiling, spec.widths(), spec.ty());
    let (rows, keys, stages) = (tiling.queries, tiling.keys, tiling.stages);
    let tensors = Tensors::new(&p, spec, forward);
    let threads = p.threads(32 * tiling.warps);
    let sq = p.shared(ty, "sq", 1, swizzled(&p, spec.element, [rows, width]));
    let ring =
        |from, names, width| Ring::new(&p, (threads, &tensors), from, names, stages, [keys, width]);
    let k_ring = ring(tensors.k, ["sk", "wide_k"], width);
    let v_ring = ring(tensors.v, ["sv", "wide_v"], v_width);
    let (load_q, warps) = (p.copy(tensors.q, sq), Warps::new(&p, ty, threads, rows));
    let qk = warps.product(&p, Some(sq), k_ring.tile);
    let pv = warps.product(&p, None, v_ring.tile.transposed());
    let stores = tensors.stores(&p, pv.acc, false);

    let attend = |tile: QueryTile| {
        let [first, end] = tile.blocks;
        let key = |step: Val<i32>| (first + step).natural() * keys;
        let stage = |step: Val<i32>| Stage::from(step.natural() % stages);
        let load = |ring: &Ring, step: Val<i32>| {
            when(step.lt(end - first), || {
                ring.load.run(tile.keys.after(key(step)), stage(step))
            });
            commit_loads();
        };
        // K and V take turns: each load goes to the stage that the last product has left.
        let landed = || {
            wait_loads(2 * (stages - 1));
            threads.sync();
        };
        // At heads of 128, ptxas 13 spills without this branch, but under a window it spills with it.
        let needs_q = first.lt(end) | spec.window.contains(&true);
        when(needs_q, || load_q.run(tile.place.window(), 0));
        load(&k_ring, 0.into());
        for_range(stages - 1, |step| {
            load(&v_ring, step);
            load(&k_ring, step + 1);
        });
        let softmax = Softmax::new(qk.acc, tensors.scoring.factor());
        let out = Var::new(pv.acc.filled(0.0));
        for_range(end - first, |step| {
            landed();
            load(&v_ring, step + (stages - 1));
            let products = qk.of_shared(k_ring.ready(threads, stage(step)));
            let (scoring, column) = (&tensors.scoring, key(step));
            let (scores, _) = scoring.scores(products, tile.visible, tile.head, column);
            let weights = qk.acc.of(ty).uninitialized();
            let weigh = |scores| {
                let [new, decay] = softmax.step(scores);
                weights.set(new.cast(ty));
                out.update(|out| out * decay);
            };
            // If the branches joined right after the mask, ptxas would move every score.
            let masked =
                || weigh(scoring.mask_edge(scores, tile.visible, column, f32::NEG_INFINITY));
            branch(tile.visible.is_edge(column, keys), masked, || weigh(scores));
            landed();
            load(&k_ring, step + stages);
            pv.add(&out, weights.get(), v_ring.ready(threads, stage(step)));
        });
        wait_loads(0);
        threads.sync();
        tensors.finish((tile, &stores), &softmax, qk.acc.per_row().tv_layout())(out.get());
    };
    let name = if tiling.split { "decode" } else { "mma_sync" };
    p.body(|| tensors.for_each(attend))
        .build_named(&spec.name(name))
}
