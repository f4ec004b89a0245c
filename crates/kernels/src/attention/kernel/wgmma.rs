//! The forward mainloop for Hopper, decode included. Each block's softmax runs beside the previous block's P V, and
//! the warpgroups take turns at the tensor cores.

use super::forward::{QueryTile, Tensors};
use super::loads::{Feed, SHORTEST_TMA_RUN};
use super::softmax::Softmax;
use super::{Forward, Side, Spec, swizzled};
use crate::launch::Built;
use crate::{
    Atom, BuildError, F32, Pipeline, Plan, Role, Val, Var, for_range, scheduling_fence, when,
};

/// What a store through shared memory takes for each warpgroup.
const STORE_BYTES: usize = 16 << 10;
const BARRIER_BYTES: usize = 1 << 10;

/// One thread if TMA does all, and else a warp, which can copy the tails itself.
pub(super) fn producer(p: &Plan, is_warp: bool, registers: usize) -> Role {
    if is_warp {
        p.role("load", 1, registers)
    } else {
        p.producer()
    }
}

/// The first key of each step, and the steps after the first. A tile with no key takes one step,
/// which is masked. The keys run backwards, so that the diagonal's are fresh in L2 for all tiles.
fn steps(tile: QueryTile, keys: usize) -> (impl Fn(Val<i32>) -> Val<i32>, Val<i32>) {
    let [first, end] = tile.blocks;
    let last = (end - 1).max(first);
    (move |step| (last - step).natural() * keys, last - first)
}

pub(super) fn build(p: Plan, spec: &Spec, forward: Forward) -> Result<Built, BuildError> {
    let (tiling, [width, v_width], ty) = (forward.tiling, spec.widths(), spec.ty());
    let (rows, keys, clips) = (tiling.queries, tiling.keys, spec.is_bounded(Side::Keys));
    let tensors = Tensors::new(&p, spec, forward);
    let registers = match tiling.warps {
        12.. => 32,
        _ if v_width > 192 => 40,
        _ => 56,
    };
    let loaders = match spec.page_run {
        // The lanes work out the shares together.
        None => producer(&p, clips || tiling.split, registers),
        Some(..SHORTEST_TMA_RUN) => p.role("load", 4, registers),
        Some(_) => p.role("load", 2, registers),
    };
    // One thread cannot start a TMA load for each page fast enough, so K and V have a warp each.
    let producer = if loaders.threads() == 64 {
        loaders.warps()
    } else {
        loaders
    };
    let consumers = p.consumers(tiling.warps / 4);
    let q_ring = p.pipeline(1, producer, consumers);
    let [k_ring, v_ring] = [(); 2].map(|()| p.pipeline(tiling.stages, producer, consumers));
    let staged = |name, ring, shape| p.staged(ty, name, ring, swizzled(&p, spec.element, shape));
    let sq = staged("sq", q_ring, [rows, width]);
    let sk = staged("sk", k_ring, [keys, width]);
    let sv = staged("sv", v_ring, [keys, v_width]);
    let (load_q, pages) = (p.copy(tensors.q, sq), tensors.batch.pages);
    // The mask replaces the scores of keys past the end, so only V needs zeros there.
    let load_k = Feed::new(&p, producer, (tensors.k, pages), sk, false);
    let load_v = Feed::new(&p, producer, (tensors.v, pages), sv, clips);
    let atom = |n| Atom::wgmma(n, ty, ty, F32);
    let qk = p.mma_with(atom(keys), consumers, [rows, keys, width], sq, sk);
    // The score accumulator is the next MMA's A operand, with no shuffle.
    let (weights, values) = (qk.acc.of(ty), sv.transposed());
    let pv = p.mma_with(
        atom(v_width),
        consumers,
        [rows, v_width, keys],
        weights,
        values,
    );
    let tiles = 2 * (rows * width + tiling.stages * keys * (width + v_width));
    let staging = STORE_BYTES * tiling.warps / 4;
    let has_room = tiles + staging + BARRIER_BYTES <= p.target().shared_limit() as usize;
    let stores = tensors.stores(&p, pv.acc, has_room && !tiling.split);

    let load = |tile: QueryTile| {
        let (key, more) = steps(tile, keys);
        let block = |step| tile.keys.after(key(step));
        let [has_k, has_v] = [0, producer.teams() - 1].map(|team| producer.team().eq(team));
        // Each warp reads its page numbers a block ahead.
        let entries = Var::new(load_k.look_up(block(0.into())));
        let load = |ring: Pipeline, feed: &Feed, step: Val<i32>| {
            let fill = feed.filler(block(step), entries.get());
            entries.set(feed.look_up(block((step + 1).min(more))));
            ring.produce(fill);
        };
        let k = |step| when(has_k, || load(k_ring, &load_k, step));
        let v = |step| when(has_v, || load(v_ring, &load_v, step));
        k(0.into());
        when(has_k, || {
            q_ring.produce(|stage| producer.elect(|| load_q.run(tile.place.window(), stage)))
        });
        for_range(more, |step| {
            k(step + 1);
            v(step);
        });
        v(more);
    };
    let consume = || {
        let turns = consumers.warpgroups().take_turns();
        tensors.for_each(|tile| {
            let ((key, more), queries) = (steps(tile, keys), q_ring.wait());
            let products = qk.acc.uninitialized();
            let softmax = Softmax::new(qk.acc, tensors.scoring.factor());
            let weigh = |step| {
                let (scoring, column) = (&tensors.scoring, key(step));
                let (scores, _) = scoring.scores(products.get(), tile.visible, tile.head, column);
                softmax.step(scoring.mask(scores, tile.visible, column, f32::NEG_INFINITY))
            };
            qk.issue(&products, queries, k_ring.wait(), false);
            qk.wait(0);
            k_ring.release();
            let weights = Var::new(weigh(0.into())[0].cast(ty));
            let out = Var::new(pv.acc.filled(0.0));
            for_range(more, |step| {
                let stage = k_ring.wait();
                turns.wait();
                qk.issue(&products, queries, stage, false);
                pv.issue(&out, weights.get(), v_ring.wait(), true);
                turns.pass();
                qk.wait(1);
                k_ring.release();
                let [next, decay] = weigh(step + 1);
                scheduling_fence();
                pv.wait(0);
                v_ring.release();
                weights.set(next.cast(ty));
                out.update(|out| out * decay);
            });
            q_ring.release();
            pv.issue(&out, weights.get(), v_ring.wait(), true);
            let store_output =
                tensors.finish((tile, &stores), &softmax, qk.acc.per_row().tv_layout());
            pv.wait(0);
            v_ring.release();
            store_output(out.get());
        });
    };
    let body = || {
        if tiling.split {
            tensors.batch.prefetch();
        }
        loaders.run(|| tensors.for_each(load));
        consumers.run(consume);
    };
    let name = if tiling.split {
        "decode_wgmma"
    } else {
        "wgmma"
    };
    p.body(body).build_named(&spec.name(name))
}
