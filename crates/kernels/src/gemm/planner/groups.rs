//! The kernels for groups along M that fill the GPU. The cost model is not fitted to groups, and its
//! own choices were up to 10% slower.

use warpweave_ptx::Target;

use super::{Machine, cta, dense, packed, with_stages_that_exist};
use crate::gemm::{Description, Grouping, Order, Problem, Schedule};

/// Its two warpgroups have 64 rows each, so a group's last tile wastes at most that many.
const TILE: [usize; 2] = [128, 256];
const FEWEST_WAVES: usize = 4;

/// Those to choose from first. `problem` has one group of the mean size in each batch.
pub(super) fn kernels(problem: &Problem, machine: Machine) -> Vec<Description> {
    if problem.grouping != Some(Grouping::M) || machine.target != Target::Sm90a {
        return Vec::new();
    }
    let kernels = match problem.quantization {
        Some(_) => streaming(problem, machine),
        None => Vec::from_iter(large(problem, machine)),
    };
    let existing = kernels.into_iter().filter_map(with_stages_that_exist);
    existing.collect()
}

/// For a few rows of each 4-bit expert: two CTAs on an SM, so that one widens while the other stores.
fn streaming(problem: &Problem, machine: Machine) -> Vec<Description> {
    let tiles = (problem.n / 128).saturating_mul(problem.batches);
    let is_large = problem.k >= 1024 && tiles >= FEWEST_WAVES * 2 * machine.sm_count;
    if problem.b.element.bits() != 4 || problem.m > 8 || !is_large {
        return Vec::new();
    }
    let mut kernels = packed::kernels(problem, machine.target);
    kernels.retain(|kernel| kernel.tile[1..] == [128, 256] && cta::occupancy(kernel)[1] == 2);
    kernels
}

fn large(problem: &Problem, machine: Machine) -> Option<Description> {
    let ([m, n], plain) = (TILE, dense::plain(problem, machine.target));
    let is_measured_kind = (plain.a.element.bits() == 16 || plain.block_scales)
        && (plain.d.bits(), plain.d_order) == (16, Order::RowMajor)
        && plain.schedule == Schedule::Cooperative;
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
    (is_measured_kind && is_large).then_some(kernel)
}
