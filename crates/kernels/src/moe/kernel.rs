//! The kernels before and after an expert layer's GEMMs. A route is one of a token's experts.

use crate::element::Element;
use crate::launch::{Built, CachedKernel, Error, Executor};
use crate::{
    Body, Dim, Divisor, F32, Fragment, K_MAJOR, Kernel, Plan, ROW_MAJOR, S32, S64, STRIDED, Target,
    Type, Val, Window, block_index, fold, for_range, layout, set_grid, when,
};

/// The most routes of a token whose loads are in flight together.
pub(super) const UNROLLED_ROUTES: usize = 8;
/// The elements in 16 bytes. Rows in scratch memory are padded to a multiple of this.
pub(super) const VECTOR: usize = 8;
const SORTING_THREADS: usize = 512;
const ROUTES_OF_A_THREAD: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Sort {
        ids: Element,
        alignment: usize,
    },
    Gate {
        element: Element,
        interleaved: bool,
        alignment: usize,
    },
    Combine {
        element: Element,
        weights: Element,
        unrolled: usize,
        alignment: usize,
    },
}

impl Key {
    #[allow(unsafe_code)]
    pub(super) fn kernel(self, executor: &Executor) -> Result<CachedKernel, Error> {
        // SAFETY: these kernels stay inside their tensors and write only their outputs, which the
        // tests check on the simulator. The key is all that a kernel is built from.
        unsafe { executor.kernel(self, || self.build(executor.device().target())) }
    }

    fn build(self, target: Target) -> Result<Built, crate::BuildError> {
        let p = Plan::new(target);
        if target.has(Target::Sm90) {
            p.dependent_launch();
        }
        match self {
            Key::Sort { ids, alignment } => sort(p, ids, alignment).build_named("moe_sort"),
            Key::Gate {
                element,
                interleaved,
                alignment,
            } => super::gate::kernel(p, element, interleaved, alignment).build_named("moe_gate"),
            Key::Combine {
                element,
                weights,
                unrolled,
                alignment,
            } => combine(p, [element, weights], unrolled, alignment).build_named("moe_combine"),
        }
    }
}

/// A stable counting sort of the routes, with a CTA for each expert. Each CTA reads all of them,
/// so none waits for another.
const fn sort(p: Plan, element: Element, alignment: usize) -> Kernel<impl Body> {
    let [routes, experts, top_k] = p.dims(["routes", "experts", "top_k"]);
    let ids = p.input(
        Type::dynamic(element),
        "ids",
        &[routes],
        ROW_MAJOR.aligned(alignment),
    );
    let ends = p.output(S32, "ends", &[experts], ROW_MAJOR);
    // The token of each sorted row, and the sorted row of each route.
    let tokens = p.output(S32, "tokens", &[routes], ROW_MAJOR);
    let rows = p.output(S32, "rows", &[routes], ROW_MAJOR);
    let (threads, step) = (
        p.threads(SORTING_THREADS),
        SORTING_THREADS * ROUTES_OF_A_THREAD,
    );
    let (lanes, own) = (
        layout!((SORTING_THREADS,1):(1,0)),
        layout!((ROUTES_OF_A_THREAD,1):(1,0)),
    );
    let counts = p.registers(S32, threads, [step, 1], lanes, own);
    let (total, prefix) = (p.reduction(counts, 0), p.scan(counts, 0));
    p.body(move || {
        set_grid([experts.into(), 1.into(), 1.into()]);
        let (expert, add) = (block_index()[0], |a: Val<i32>, b: Val<i32>| a + b);
        // -1 stands for an expert that does not exist.
        let load = |first: Val<i32>| {
            let ids = ids.padded(-1.0).load(first, counts.of(ids.ty())).cast(S64);
            let exists = |id: Val<i64>| id.ge(0i64) & id.lt(experts.get().cast(S64));
            ids.map(|id| exists(id).select::<i32>(id.cast(S32), -1))
        };
        let before = fold(routes.tiles(step), counts.filled(0.0), |before, index| {
            before + load(index * step).map(|id| (id.ge(0) & id.lt(expert)).select::<i32>(1, 0))
        });
        let start = total.run(before, add).values()[0];
        let end = fold(routes.tiles(step), start, |next, index| {
            let (ids, route) = (
                load(index * step),
                counts.tv_layout().positions(0) + index * step,
            );
            let is_own = ids.map(|id| id.eq(expert).select::<i32>(1, 0));
            let row = prefix.run(is_own, 0, add) + (next - 1);
            let row = is_own.zip(row, |is_own, row| is_own.eq(1).select::<i32>(row, -1));
            let token = route.map(|route| Divisor::new(top_k).div_rem(route).0);
            tokens.store(Window::from((0,)).gather_rows(row), token);
            let is_written = |id: Val<i32>| id.max(0).eq(expert);
            let written = ids.zip(route, |id, route| is_written(id).select::<i32>(route, -1));
            rows.store(Window::from((0,)).gather_rows(written), row);
            next + total.run(is_own, add).values()[0]
        });
        when(threads.thread().eq(0), || ends.at(expert).store(end));
        // Routes to no expert leave rows at the end, which have no token.
        when(expert.eq(experts.get() - 1), || {
            let spare = (routes.get() - end + (step - 1)).natural() / step;
            for_range(spare, |index| {
                tokens.store(end + index * step, counts.filled(-1.0))
            });
        });
    })
}

/// Adds each token's weighted rows in the order of its routes, so every run gives the same bits.
const fn combine(
    p: Plan,
    [element, of_weights]: [Element; 2],
    unrolled: usize,
    alignment: usize,
) -> Kernel<impl Body> {
    let [tokens, top_k, routes, width] = p.dims(["tokens", "top_k", "routes", "width"]);
    let ty = Type::dynamic(element);
    // As whole vectors, its loads need no branch for a ragged edge, and so are in flight together.
    let extents = [routes, Dim::fixed(VECTOR), p.dims(["vectors"])[0]];
    let products = p.view(
        p.input(ty, "products", &extents, K_MAJOR),
        layout!((4, (VECTOR, 64)):(1@0, (1@1, 1@2))),
    );
    let rows = p.input(S32, "rows", &[tokens, top_k], STRIDED);
    let weights = p.input(
        Type::dynamic(of_weights),
        "weights",
        &[tokens, top_k],
        STRIDED,
    );
    let y = p.output(ty, "y", &[tokens, width], ROW_MAJOR.aligned(alignment));
    let values = p.coalesced(ty, p.threads(256), [4, VECTOR * 64], 1);
    p.blocks_per_sm(3);
    let tiles = p.grid(y, values.shape());
    p.body(move || {
        tiles.for_each(|tile| {
            let route = |route: Val<i32>| {
                let row = rows
                    .padded(-1.0)
                    .load((tile.m, route), values.of(S32).per_row());
                let weight = weights.load((tile.m, route), values.of(weights.ty()).per_row());
                (row, row.ge(0).select(weight.cast(F32), 0.0))
            };
            let add = |sum: Fragment<f32>, round: Val<i32>| {
                let routes: Vec<_> = (0..unrolled)
                    .map(|at| route(round * unrolled + at))
                    .collect();
                let at = Window::from((0, 0, tile.n / VECTOR));
                let term = |(row, weight)| (products.load(at.gather_rows(row), values), weight);
                let terms: Vec<_> = routes.into_iter().map(term).collect();
                terms.into_iter().fold(sum, |sum, (product, weight)| {
                    product.cast(F32).mul_add(weight, sum)
                })
            };
            let sum = fold(top_k.tiles(unrolled), values.of(F32).filled(0.0), add);
            y.store(tile, sum.cast(ty));
        })
    })
}
