//! The tiles, stages and clusters that the planner weighs for packed weights.

use warpweave_ptx::Target;

use super::cta::occupancy;
use super::{FEWEST_STAGES, MAX_STAGES, with_likely_stages};
use crate::gemm::{Description, Major, Problem, Scales, Schedule, Store};

/// Some of them do not exist for the problem's types.
pub(super) fn kernels(problem: &Problem, target: Target) -> Vec<Description> {
    let mut plain = problem.description(target);
    (plain.a.major, plain.dependent_launch) = (Major::K, target.has(Target::Sm90));
    let group = match plain.quantization.map(|quantization| quantization.scales) {
        Some(Scales::Groups(group)) => group,
        _ => 1,
    };
    let mut kernels = match plain.schedule {
        Schedule::Multistage { .. } => multistage(plain),
        Schedule::Cooperative | Schedule::Pingpong => specialized(problem, plain),
    };
    kernels.retain(|Description { tile: [.., k], .. }| {
        k.is_multiple_of(group) || group.is_multiple_of(*k)
    });
    kernels
}

fn multistage(plain: Description) -> Vec<Description> {
    let shaped = |m: usize, n: usize| {
        let warps = if m < 128 { [1, 4] } else { [2, n / 64] };
        with_likely_stages(Description {
            tile: [m, n, if m < 64 { 128 } else { 64 }],
            schedule: Schedule::Multistage { warps },
            ..plain
        })
    };
    let rows = [8, 16, 32, 64, 128].into_iter();
    rows.flat_map(|m| [64, 128, 256].map(|n| shaped(m, n)))
        .collect()
}

fn specialized(problem: &Problem, plain: Description) -> Vec<Description> {
    let line = 1024 / plain.a.element.bits() as usize;
    let rows = super::dense::swapped_rows(problem, 256, 8).into_iter();
    let tiles = rows.flat_map(|m| [64, 128, 192, 256].map(|n| (m, n)));
    let mut kernels = Vec::new();
    for (m, n) in tiles.filter(|&(m, n)| m * n <= 128 * 256 && (n != 192 || m <= 160)) {
        let (depths, clusters, store): (&[_], &[_], _) = match m {
            ..=32 => (&[128, 256, 512], &[[1, 1]], Store::Direct),
            33..=64 => (&[128, 256], &[[1, 1]], plain.store),
            _ => (&[line, 2 * line], &[[1, 1], [1, 2], [2, 1]], plain.store),
        };
        for (&k, &cluster) in depths
            .iter()
            .flat_map(|k| clusters.iter().map(move |cluster| (k, cluster)))
        {
            let alone = with_likely_stages(Description {
                tile: [m, n, k],
                cluster,
                store,
                ..plain
            });
            let mut fewer = (2..=MAX_STAGES)
                .rev()
                .map(|stages| Description { stages, ..alone });
            let paired = fewer.find(|kernel| occupancy(kernel)[1] == 2);
            kernels.extend(paired);
            kernels.extend(
                Some(alone).filter(|_| alone.stages >= FEWEST_STAGES && paired != Some(alone)),
            );
        }
    }
    kernels
}
