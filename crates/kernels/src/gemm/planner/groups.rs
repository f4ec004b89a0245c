//! The kernel for groups along M that keep the tensor cores busy. The cost model is not fitted to
//! groups, and on an H100 its own choices were up to 10% slower.

use warpweave_ptx::Target;

use super::{Machine, dense, with_stages_that_exist};
use crate::gemm::{Description, Grouping, Order, Problem, Schedule};

/// Its two warpgroups have 64 rows each, so a group's last tile wastes at most that many.
const TILE: [usize; 2] = [128, 256];
const FEWEST_WAVES: usize = 4;

/// `problem` has one group of the mean size in each batch.
pub(super) fn kernel(problem: &Problem, machine: Machine) -> Option<Description> {
    let ([m, n], plain) = (TILE, dense::plain(problem, machine.target));
    let is_measured_kind = problem.grouping == Some(Grouping::M)
        && problem.quantization.is_none()
        && (plain.a.element.bits() == 16 || plain.block_scales)
        && (plain.d.bits(), plain.d_order) == (16, Order::RowMajor)
        && (plain.target, plain.schedule) == (Target::Sm90a, Schedule::Cooperative);
    let across = problem.n.div_ceil(n);
    let tiles = (problem.m / m)
        .saturating_mul(across)
        .saturating_mul(problem.batches);
    let is_large = problem.m >= 3 * m / 2
        && problem.k >= 512
        && tiles >= FEWEST_WAVES * machine.sm_count
        && across * n - problem.n <= problem.n / 12;
    // A pair side by side has the same rows, so neither waits for the other at a group's end.
    let pairs = across.is_multiple_of(2) && !plain.gathered;
    let kernel = Description {
        tile: [m, n, plain.tile[2]],
        cluster: [1, 1 + usize::from(pairs)],
        ..plain
    };
    Some(kernel)
        .filter(|_| is_measured_kind && is_large)
        .and_then(with_stages_that_exist)
}
