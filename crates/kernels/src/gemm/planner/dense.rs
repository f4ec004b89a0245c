//! The tiles, schedules and clusters that the planner weighs for a dense B.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use warpweave_layout::Element;
use warpweave_ptx::Target;

use super::cta::accumulator_registers;
use super::{FEWEST_STAGES, stage_bytes, with_likely_stages};
use crate::gemm::resources::{STAGING_BYTES, stages_beside};
use crate::gemm::{Description, Format, Grouping, Major, Operand, Problem, Schedule, Store};

/// A promoted accumulator of more registers leaves too few for the partial one.
const PROMOTED_REGISTERS: usize = 128;
/// A swapped accumulator of more spills while C is loaded, one element at a time.
const SWAPPED_REGISTERS_BESIDE_C: usize = 128;
/// So does any other of more, unless warpgroups take turns.
const REGISTERS_BESIDE_C: usize = 144;

/// An MN-major box is the largest power of two that divides a stage's rows, and TMA takes as long for a
/// short row as for a long one. Rather than have fewer rows than this, the stage is padded.
const NARROWEST_BOX: usize = 32;
/// Loads bound a tile of a smaller M times N, so that padding costs it more than a better fit gains.
const SMALLEST_PADDED_TILE: usize = 128 * 192;

/// More stages than this are not worth a slower store.
const ENOUGH_STAGES: usize = 6;

/// With more tiles along M, or in all, the timings show next to no gain from placing CTAs side by side.
const MOST_NEIGHBOURS: usize = 10;
const MOST_PLACED_TILES: usize = 1000;

/// The most rows of A for which all tiles that read a tile of B run at the same time.
const FEW_ROWS: usize = 512;
/// The most rows of a mean group for which one tile covers most groups. A group's tiles start in turn.
const FEW_ROWS_IN_A_GROUP: usize = 64;

/// Whether a dense B is read about once, so that what L2 should keep is A and D.
pub(super) fn evicts_b(problem: &Problem) -> bool {
    let few = match problem.grouping {
        Some(Grouping::M) => FEW_ROWS_IN_A_GROUP,
        Some(Grouping::K) | None => FEW_ROWS,
    };
    problem.quantization.is_none() && problem.m <= few && problem.n > problem.m
}

/// The simplest kernel for `problem`. If it does not exist, none does.
pub(super) fn plain(problem: &Problem, target: Target) -> Description {
    let mut own = problem.description(target);
    // cp.async does not round to tf32, so the threads must, in registers.
    if own.a.element == Element::TF32 && own.loads_with_threads() {
        own = Description {
            target,
            ..problem.description(Target::Sm80)
        };
    }
    // Only 16-bit elements and doubles are read across K, and a copy may as well come out K-major.
    let read = |operand: Operand, format: Format, by_rows: bool| match format.is_aligned()
        && !by_rows
        && matches!(format.element.bits(), 16 | 64)
    {
        true => operand,
        false => Operand {
            major: Major::K,
            ..operand
        },
    };
    let (a, b) = (
        read(own.a, problem.a, own.needs_rows_of_a()),
        read(own.b, problem.b, own.fusion.gated),
    );
    let [_, _, k] = own.tile;
    Description {
        a,
        b,
        tile: [64, 64, k],
        stages: 2,
        dependent_launch: target.has(Target::Sm90),
        ..own
    }
}

/// Some of them do not exist for the problem's types.
pub(super) fn kernels(problem: &Problem, target: Target) -> Vec<Description> {
    let plain = plain(problem, target);
    let shapes = match plain.schedule {
        _ if plain.check().is_err() => Vec::new(),
        Schedule::Multistage { .. } => [multistage(plain), doubles_by_tma(plain)].concat(),
        Schedule::Cooperative | Schedule::Pingpong => specialized(problem, plain),
    };
    let deeper = |kernel: Description| {
        let [m, n, k] = kernel.tile;
        // The most bytes of a stage that is twice and four times as deep.
        let [twice, four_times] = match (kernel.a.element == Element::F64, kernel.schedule) {
            (true, Schedule::Multistage { .. }) => [0, 0],
            (true, _) => [64 << 10, 48 << 10],
            (false, _) => [48 << 10, 40 << 10],
        };
        [(1, usize::MAX), (2, twice), (4, four_times)].map(|(times, most)| {
            let kernel = Description {
                tile: [m, n, times * k],
                ..kernel
            };
            (stage_bytes(&kernel) <= most).then_some(kernel)
        })
    };
    let kernels = shapes.into_iter().flat_map(deeper).flatten();
    let kernels = kernels.flat_map(|kernel| lean(kernel).chain([with_likely_stages(kernel)]));
    kernels
        .filter(|kernel| kernel.stages >= FEWEST_STAGES)
        .collect()
}

/// The lean relatives of `kernel` that gain a stage by it.
fn lean(kernel: Description) -> impl Iterator<Item = Description> {
    let stages = STAGING_BYTES.map(|bytes| stages_beside(&kernel, bytes));
    let is_offered = kernel.can_be_lean() && kernel.grouping.is_none() && !kernel.gathered;
    let gains =
        move |&at: &usize| is_offered && stages[at - 1] < stages[at] && stages[at] <= ENOUGH_STAGES;
    (1..stages.len()).filter(gains).map(move |at| Description {
        lean: true,
        stages: stages[at],
        ..kernel
    })
}

fn multistage(plain: Description) -> Vec<Description> {
    let shapes: &[([usize; 2], [usize; 2])] = match plain.a.element.bits() {
        64 => &[
            ([128, 128], [2, 4]),
            ([128, 64], [2, 2]),
            ([128, 64], [4, 2]),
            ([64, 128], [2, 4]),
            ([64, 64], [2, 2]),
            ([64, 64], [2, 4]),
            ([64, 32], [2, 2]),
            ([64, 32], [4, 2]),
            ([32, 32], [2, 2]),
        ],
        _ => &[
            ([128, 256], [2, 4]),
            ([128, 128], [2, 2]),
            ([128, 128], [2, 4]),
            ([128, 64], [2, 2]),
            ([64, 128], [2, 2]),
            ([64, 64], [2, 2]),
            ([32, 128], [1, 4]),
            ([16, 128], [1, 4]),
        ],
    };
    let shaped = |&([m, n], warps): &([usize; 2], [usize; 2])| Description {
        tile: [m, n, plain.tile[2]],
        schedule: Schedule::Multistage { warps },
        ..plain
    };
    shapes.iter().map(shaped).collect()
}

fn doubles_by_tma(plain: Description) -> Vec<Description> {
    let is_offered = plain.a.element == Element::F64
        && plain.target == Target::Sm90a
        && plain.grouping.is_none()
        && !plain.gathered;
    let tiles = [[128, 128], [128, 64], [64, 128], [64, 64], [64, 32]];
    let shaped = |[m, n]: [usize; 2]| Description {
        tile: [m, n, plain.tile[2]],
        schedule: Schedule::Cooperative,
        ..plain
    };
    tiles
        .into_iter()
        .filter(|_| is_offered)
        .map(shaped)
        .collect()
}

/// The M of the swapped tiles that suit `problem`, up to `most`, in multiples of `step`.
pub(super) fn swapped_rows(problem: &Problem, most: usize, step: usize) -> Vec<usize> {
    let least = (problem.m / 8).clamp(8, 64).next_multiple_of(step);
    if problem.grouping != Some(Grouping::M) && problem.gathered.is_none() {
        return tight_extents(problem.m, least..=most, step).collect();
    }
    // No tile divides every group, and gathering threads take 16 rows at a time.
    let suits = |&rows: &usize| (least..=most).contains(&rows) && rows <= 4 * problem.m.max(4);
    [8, 16, 32, 48, 64, 96, 128, 192, 256]
        .into_iter()
        .filter(suits)
        .collect()
}

/// The extents that cover `size` with fewer tiles than the next smaller one does.
fn tight_extents(
    size: usize,
    range: RangeInclusive<usize>,
    step: usize,
) -> impl Iterator<Item = usize> {
    let (size, least) = (size.max(1), *range.start());
    let is_tight = move |&extent: &usize| {
        extent == least || size.div_ceil(extent) < size.div_ceil(extent - step)
    };
    range.step_by(step).filter(is_tight)
}

/// What a tile's extent along the rows of `operand` must be a multiple of, unless it is padded.
fn extent_step(kernel: Description, operand: Operand) -> usize {
    match (operand.major, kernel.grouping) {
        (Major::K, _) => 8,
        (Major::MN, None) => NARROWEST_BOX,
        (Major::MN, Some(_)) => 64,
    }
}

fn specialized(problem: &Problem, plain: Description) -> Vec<Description> {
    use Schedule::{Cooperative, Pingpong};
    let every = |step, range: RangeInclusive<usize>| range.step_by(step).collect::<Vec<_>>();
    // Swapped, M lies along wgmma's N, so a tile can nearly divide it.
    let dividing = |most: usize| {
        // A padded tile loads more than the next unpadded one, so it does not replace that.
        let steps = [extent_step(plain, plain.a), 16, 8];
        let steps = &steps[..if plain.a.major == Major::K { 1 } else { 3 }];
        let rows = steps
            .iter()
            .flat_map(|&step| swapped_rows(problem, most, step));
        Vec::from_iter(BTreeSet::from_iter(rows))
    };
    // In wgmma's terms: its M, which warpgroups share, and its N.
    let families = [
        (Cooperative, false, 128, every(16, 32..=256)),
        (Cooperative, false, 256, every(16, 64..=208)),
        (Cooperative, false, 192, every(32, 96..=192)),
        (Cooperative, false, 64, vec![16]),
        (Cooperative, false, 64, every(32, 32..=256)),
        (Pingpong, false, 128, every(16, 64..=208)),
        (Pingpong, false, 64, every(64, 64..=256)),
        (Cooperative, true, 64, dividing(256)),
        (Cooperative, true, 128, dividing(256)),
        (Cooperative, true, 192, dividing(208)),
        (Cooperative, true, 256, dividing(208)),
        (Pingpong, true, 64, dividing(256)),
        (Pingpong, true, 128, dividing(208)),
    ];
    let mut shapes = Vec::new();
    for (schedule, swapped, rows, columns) in families {
        for columns in columns {
            let [m, n] = if swapped {
                [columns, rows]
            } else {
                [rows, columns]
            };
            let tile = [m, n, plain.tile[2]];
            let kernel = Description {
                tile,
                schedule,
                swapped,
                evict_b: evicts_b(problem),
                ..plain
            };
            let kernel = Description {
                padded: kernel.can_pad()
                    && kernel.grouping.is_none()
                    && !columns.is_multiple_of(NARROWEST_BOX)
                    && m * n >= SMALLEST_PADDED_TILE,
                ..kernel
            };
            let suits = |operand, extent: usize| extent.is_multiple_of(extent_step(plain, operand));
            let most = match kernel.c {
                _ if kernel.promotes() => PROMOTED_REGISTERS,
                Some(_) if swapped => SWAPPED_REGISTERS_BESIDE_C,
                Some(_) if schedule == Cooperative => REGISTERS_BESIDE_C,
                Some(_) | None => usize::MAX,
            };
            let is_cramped = accumulator_registers(&kernel) > most;
            // Swapped, a thread holds a block scale for each pair of its columns.
            let has_many_scales = swapped && m > 64 && problem.block_scales;
            let has_wide_boxes = kernel.padded || suits(plain.a, m) && suits(plain.b, n);
            if has_wide_boxes && !is_cramped && !has_many_scales {
                shapes.push(kernel);
            }
        }
    }
    let variants = |kernel| clusters_and_stores(problem, kernel);
    let kernels = shapes.into_iter().flat_map(variants);
    kernels
        .flat_map(|kernel| launches(problem, kernel))
        .collect()
}

/// A dependent launch puts CTAs wherever SMs fall free. Any other puts neighbours, which read the
/// same tile of B, side by side, and that can be worth more than starting early.
fn launches(problem: &Problem, kernel: Description) -> impl Iterator<Item = Description> {
    let tiles = [0, 1].map(|axis| [problem.m, problem.n][axis].div_ceil(kernel.tile[axis]));
    let is_plain = kernel.grouping.is_none() && !kernel.gathered && problem.batches == 1;
    // The timings show no gain for fp8, and nothing of other types and orders.
    let is_measured =
        kernel.a.element.bits() == 16 && [kernel.a.major, kernel.b.major] == [Major::K; 2];
    let may_gain = is_plain
        && is_measured
        && kernel.cluster[0] == 1
        && (2..=MOST_NEIGHBOURS).contains(&tiles[0])
        && tiles[1] <= MOST_PLACED_TILES / tiles[0];
    let serialized = Description {
        dependent_launch: false,
        ..kernel
    };
    std::iter::once(kernel).chain(may_gain.then_some(serialized))
}

fn clusters_and_stores(
    problem: &Problem,
    kernel: Description,
) -> impl Iterator<Item = Description> {
    let [m, n, _] = kernel.tile;
    let tiles = [problem.m.div_ceil(m), problem.n.div_ceil(n)];
    // A cluster may not idle a quarter of its CTAs.
    let fits = move |cluster: &[usize; 2]| {
        (0..2).all(|axis| 3 * tiles[axis].next_multiple_of(cluster[axis]) < 4 * tiles[axis].max(1))
    };
    let clusters = [
        [1, 1],
        [2, 1],
        [1, 2],
        [2, 2],
        [4, 1],
        [1, 4],
        [4, 2],
        [2, 4],
    ];
    let is_tiny = kernel.swapped && kernel.store == Store::Tma && m * n <= 32 * 64;
    let stores = [Some(kernel.store), is_tiny.then_some(Store::Direct)];
    stores.into_iter().flatten().flat_map(move |store| {
        clusters
            .into_iter()
            .filter(fits)
            .map(move |cluster| Description {
                cluster,
                store,
                ..kernel
            })
    })
}
