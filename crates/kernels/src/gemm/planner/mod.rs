//! Chooses a kernel for a problem, by estimating the time of a few thousand.
//!
//! [`Gemm`](super::Gemm) calls it. Its cost model is public so that the [`Rates`] can be fitted again.

mod blackwell;
mod cost;
mod cta;
mod dense;
mod edges;
mod fitted;
mod groups;
mod machine;
mod packed;
mod rates;
mod waves;

use std::collections::HashSet;

use warpweave_ptx::Target;

pub(super) use self::cost::Estimate;
use self::edges::clipped_if_it_gains;
pub use self::machine::Machine;
pub use self::rates::Rates;
use super::description::MAX_STAGES;
use super::resources::{received_bytes, shares, stage_bytes};
use super::{Choice, Description, Grouping, Problem, Schedule, Split, Store};

/// With fewer, a CTA that is alone on its SM waits for every load.
const FEWEST_STAGES: usize = 3;
/// No kernel is given fewer than this where more fit.
const SHALLOWEST_RING: usize = 5;
const LARGEST_CLUSTER: usize = 8;

/// The microseconds that the cost model expects of `choice`, which must exist and compute `problem`.
pub fn estimate(problem: &Problem, choice: &Choice, machine: Machine, rates: &Rates) -> f64 {
    Estimate::new(problem, choice.description, choice.splits, machine, rates).microseconds
}

/// The kernel that should be fastest. If none exists, one whose check says why.
pub(super) fn choose(problem: &Problem, machine: Machine) -> Choice {
    ranked(problem, machine).next().unwrap_or_else(|| {
        dense::plain(&problem.lowered(), blackwell::fallback(machine.target)).into()
    })
}

/// The kernels that exist, the fastest first. Each is checked only when it is asked for.
pub(super) fn ranked(problem: &Problem, machine: Machine) -> impl Iterator<Item = Choice> + use<> {
    let (own, problem) = (blackwell::kernels(problem, machine.target), *problem);
    let target = blackwell::fallback(machine.target);
    let weighed = std::iter::once_with(move || weighed(&problem, Machine { target, ..machine }));
    let first = (groups::kernels(&typical(&problem), machine).into_iter())
        .map(|kernel| fastest_use(&problem, clipped_if_it_gains(&problem, kernel), machine))
        .min_by(|one, other| one.microseconds.total_cmp(&other.microseconds))
        .map(|estimate| estimate.choice());
    let taken = first.as_ref().map(|choice| choice.description);
    let others = (weighed.flatten()).filter(move |choice| Some(choice.description) != taken);
    own.chain(first).chain(others)
}

/// What the GEMM kernel sees of `problem`, with each group as a batch of the mean size.
fn typical(problem: &Problem) -> Problem {
    let mut typical = problem.lowered();
    match problem.grouping {
        Some(Grouping::M) => {
            typical.batches = problem.batches.min(problem.m).max(1);
            typical.m = problem.m.div_ceil(typical.batches);
        }
        Some(Grouping::K) => typical.k = problem.k.div_ceil(problem.batches.max(1)),
        None => {}
    }
    typical
}

fn weighed(problem: &Problem, machine: Machine) -> impl Iterator<Item = Choice> + use<> {
    let typical = typical(problem);
    let mut kernels = match typical.quantization {
        Some(_) => packed::kernels(&typical, machine.target),
        None => dense::kernels(&typical, machine.target),
    };
    for kernel in &mut kernels {
        *kernel = clipped_if_it_gains(&typical, *kernel);
    }
    let mut in_clusters = HashSet::new();
    let in_clusters = (kernels.iter())
        .flat_map(|&kernel| split_in_clusters(&typical, kernel, machine))
        .filter(|&kernel| in_clusters.insert(kernel));
    let mut estimates: Vec<_> = in_clusters
        .map(|kernel| Estimate::ranked(problem, kernel, 0, machine))
        .collect();
    // Gathered rows are not multicast, so CTAs side by side share nothing.
    for kernel in kernels
        .into_iter()
        .filter(|kernel| !kernel.gathered || kernel.cluster[1] == 1)
    {
        let estimate = |split, splits| {
            let kernel = Description { split, ..kernel };
            Estimate::ranked(problem, kernel, splits, machine)
        };
        let whole = estimate(Split::Tiles, 0);
        let splits = whole.useful_splits();
        estimates.push(whole);
        estimates.extend(splits.map(|splits| estimate(Split::StreamK, splits)));
    }
    // The fastest is last. Each has a flag for whether its stages are known to exist.
    estimates.sort_by(|one, other| one.microseconds.total_cmp(&other.microseconds));
    let mut queue: Vec<_> = estimates.into_iter().rev().map(|it| (it, false)).collect();
    let problem = *problem;
    std::iter::from_fn(move || {
        loop {
            let (likely, exists) = queue.pop()?;
            if exists {
                return Some(likely.choice());
            }
            // With fewer stages than were likely, it may lose its place.
            if let Some(kernel) = with_stages_that_exist(likely.kernel) {
                let real = with_best_stages(&problem, kernel, likely.splits, machine);
                let at =
                    queue.partition_point(|(other, _)| other.microseconds >= real.microseconds);
                queue.insert(at, (real, true));
            }
        }
    })
}

/// `kernel` on `problem`, with the number of splits that should be fastest.
pub(super) fn fastest_use(problem: &Problem, kernel: Description, machine: Machine) -> Estimate {
    let estimate = |splits| Estimate::ranked(problem, kernel, splits, machine);
    let whole = estimate(1);
    let splits = whole.useful_splits();
    let others = splits.filter(|_| kernel.split == Split::StreamK);
    others.map(estimate).fold(whole, Estimate::faster)
}

/// `kernel` with its K split over clusters that fit in one wave, with the most stages for each
/// number of CTAs on an SM.
fn split_in_clusters(problem: &Problem, kernel: Description, machine: Machine) -> Vec<Description> {
    let can_split = kernel.grouping.is_none()
        && kernel.dependent_launch
        && !kernel.lean
        && matches!(
            (kernel.target, kernel.schedule, kernel.cluster),
            (Target::Sm90a, Schedule::Cooperative, [1, 1])
        );
    let [m, n, k] = kernel.tile;
    let tiles = [
        problem.m.div_ceil(m),
        problem.n.div_ceil(n),
        problem.batches,
    ];
    let tiles = tiles.into_iter().fold(1, usize::saturating_mul);
    let mut kernels = Vec::new();
    for parts in (2..=problem.k.div_ceil(k).min(LARGEST_CLUSTER)).filter(|_| can_split) {
        let split = with_likely_stages(Description {
            split: Split::Cluster,
            cluster: [parts, 1],
            ..kernel
        });
        let mut per_sm = 0;
        for stages in (2..=split.stages).rev() {
            let split = Description { stages, ..split };
            let [_, ctas] = cta::occupancy(&split);
            if ctas > per_sm && tiles <= machine.resident_clusters(parts, ctas) {
                kernels.push(split);
            }
            per_sm = ctas;
        }
    }
    kernels
}

/// `kernel`, with fewer stages if that is faster: a deep ring takes longer to set up and to prefetch.
fn with_best_stages(
    problem: &Problem,
    kernel: Description,
    splits: usize,
    machine: Machine,
) -> Estimate {
    let is_measured = kernel.can_clip()
        && kernel.quantization.is_none()
        && kernel.grouping.is_none()
        && kernel.split != Split::Cluster
        && !kernel.lean;
    let fewer = (SHALLOWEST_RING..kernel.stages).filter(|_| is_measured);
    let estimate =
        |stages| Estimate::ranked(problem, Description { stages, ..kernel }, splits, machine);
    fewer
        .map(estimate)
        .fold(estimate(kernel.stages), Estimate::faster)
}

fn with_stages_that_exist(kernel: Description) -> Option<Description> {
    let is_multistage = matches!(kernel.schedule, Schedule::Multistage { .. });
    if !is_multistage && !kernel.lean && cta::occupancy(&kernel)[1] == 1 {
        let kernel = kernel.with_most_stages().ok();
        return kernel.filter(|kernel| kernel.stages >= FEWEST_STAGES);
    }
    let fewer = (2..=kernel.stages).rev();
    let mut fewer = fewer.map(|stages| Description { stages, ..kernel });
    fewer.find(|kernel| kernel.check().is_ok())
}

/// `kernel` with about as many stages as fit and help.
fn with_likely_stages(kernel: Description) -> Description {
    let (epilogue, most) = match (kernel.schedule, kernel.store) {
        (Schedule::Multistage { .. }, _) => (0, 4),
        (schedule, Store::Tma) => {
            let teams = 1 + usize::from(schedule == Schedule::Pingpong);
            let warpgroups = teams * cta::occupancy(&kernel)[0] / 4;
            // Each stages two pieces of 64 rows, as wide as its columns divide.
            let columns = kernel.tile[usize::from(!kernel.swapped)] / shares(&kernel);
            let row = (columns * kernel.d.bits() as usize / 8) | 128;
            (
                1024 + warpgroups * 2 * 64 * (1 << row.trailing_zeros()),
                MAX_STAGES,
            )
        }
        _ => (0, MAX_STAGES),
    };
    let room =
        (kernel.target.shared_limit() as usize).saturating_sub(epilogue + received_bytes(&kernel));
    let stages = (room / stage_bytes(&kernel).max(1)).min(most);
    Description { stages, ..kernel }
}
