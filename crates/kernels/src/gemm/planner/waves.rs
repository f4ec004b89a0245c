//! How a kernel cuts a problem into work items.

use crate::StreamK;
use crate::gemm::{Description, Grouping, Problem, Split};

/// All counts are of clusters.
#[derive(Clone, Copy)]
pub(super) struct Waves {
    /// The tiles along M and N.
    pub(super) along: [f64; 2],
    pub(super) tiles: f64,
    pub(super) resident: f64,
    pub(super) steps: f64,
    /// The full waves, and the tiles that they leave.
    pub(super) full: f64,
    pub(super) left: f64,
    /// The items that those tiles become, the steps of each, and the most parts that a tile has.
    pub(super) chunks: f64,
    pub(super) chunk_steps: f64,
    pub(super) parts: f64,
    /// Whether chunks straddle tiles.
    pub(super) straddles: bool,
}

/// The mean number of tiles of `step` in groups of the mean `size`. Groups vary, so the last tile of
/// each is half empty on average.
pub(super) fn tiles_of_a_group(size: usize, step: usize) -> f64 {
    let exact = size as f64 / step as f64;
    (exact + 0.5).max(1.0 + exact / 4.0)
}

impl Waves {
    pub(super) fn new(
        problem: &Problem,
        kernel: &Description,
        splits: usize,
        resident: f64,
    ) -> Waves {
        let count = |size: usize, step: usize| size.max(1).div_ceil(step) as f64;
        let ([m, n, k], [x, y]) = (kernel.tile, kernel.cluster);
        let in_groups = |mode, size: usize, step: usize| match problem.grouping == Some(mode) {
            true => tiles_of_a_group(size, step),
            false => count(size, step),
        };
        let along = [
            in_groups(Grouping::M, problem.m, m * x),
            count(problem.n, n * y),
        ];
        let (tiles, steps) = (
            (along[0] * along[1] * count(problem.batches, 1)).ceil(),
            in_groups(Grouping::K, problem.k, k),
        );
        // A cluster splits every tile, and stream-K those of the last wave.
        let (full, left) = match kernel.split {
            Split::Cluster => (0.0, tiles),
            Split::Tiles | Split::StreamK => ((tiles / resident).floor(), tiles % resident),
        };
        let chunk_steps = match (kernel.split, splits) {
            (Split::Tiles, _) => steps,
            (_, 0) => (left * steps / resident)
                .ceil()
                .max(StreamK::SHORTEST_CHUNK as f64),
            _ => (steps / splits as f64).ceil(),
        };
        let straddles = splits == 0 && left > 0.0 && steps % chunk_steps > 0.0;
        let parts = match kernel.split {
            Split::Cluster => splits as f64,
            Split::Tiles | Split::StreamK => (steps / chunk_steps).ceil() + f64::from(straddles),
        };
        let chunks = match straddles {
            true => (left * steps / chunk_steps).ceil(),
            false => left * parts,
        };
        Waves {
            along,
            tiles,
            resident,
            steps,
            full,
            left,
            chunks,
            chunk_steps,
            parts,
            straddles,
        }
    }

    /// The steps of a cluster's first item.
    pub(super) fn first_steps(&self) -> f64 {
        if self.full > 0.0 {
            self.steps
        } else {
            self.chunk_steps
        }
    }

    /// How many items the busiest cluster gets after the full waves.
    pub(super) fn last(&self) -> f64 {
        (self.chunks / self.resident).ceil()
    }

    /// All the items of the busiest cluster.
    pub(super) fn items(&self) -> f64 {
        self.full + self.last() + f64::from(self.straddles)
    }

    /// The clusters that are busy after the full waves.
    pub(super) fn in_last(&self) -> f64 {
        self.chunks.clamp(1.0, self.resident)
    }
}
