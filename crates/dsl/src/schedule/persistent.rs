//! A grid that stays on the GPU and shares out numbered items of work.

use crate::launch::Expr;
use crate::trace::builder::{call_back, mark};
use crate::trace::grid::cluster_blocks;
use crate::trace::{Val, Var, cluster_index, launch_value, require, set_grid, while_loop};

/// Sizes the grid for `items`, and returns how many clusters it has.
pub(super) fn persistent_grid(items: Expr) -> Val<i32> {
    require(
        items.clone().at_most(1 << 30),
        "there can be at most 2^30 tiles",
    );
    let clusters = items.min(Expr::ResidentClusters);
    set_grid([&clusters * cluster_blocks(), 1.into(), 1.into()]);
    launch_value(clusters)
}

/// Launches as many clusters as the GPU holds at once, deals `0..count` out to them in turn, and
/// runs `body` for each of this cluster's numbers. A scheduler of your own starts here.
#[track_caller]
pub fn for_each_persistent(count: impl Into<Expr>, body: impl Fn(Val<i32>)) {
    mark();
    for_each_from(cluster_index(), count.into(), body);
}

/// As [`for_each_persistent`], where each cluster has a `first` number of its own within the grid.
pub(super) fn for_each_from(first: Val<i32>, count: Expr, body: impl Fn(Val<i32>)) {
    let (clusters, count) = (persistent_grid(count.clone()), launch_value(count));
    let index = Var::new(first);
    while_loop(
        || index.get().lt(count),
        || {
            call_back(|| body(index.get().natural()));
            index.update(|index| index + clusters);
        },
    );
}
