//! What the loads of a step cost TMA and L2.

use super::Cta;
use crate::gemm::planner::edges::{box_across_k, padding, zero_rows};
use crate::gemm::resources::BOX_ACROSS_K;
use crate::gemm::{Major, Split};

/// The rows of the bands in which the scheduler walks the tiles.
const BAND_ROWS: f64 = 2048.0;

impl Cta<'_> {
    /// The surcharge on an operand whose rows do not start at cache lines.
    pub(in super::super) fn misalignment(&self, operand: usize) -> f64 {
        let (problem, kernel) = (self.problem, self.kernel);
        let (format, read) = [(problem.a, kernel.a), (problem.b, kernel.b)][operand];
        let length = match read.major {
            Major::K => problem.k,
            Major::MN => [problem.m, problem.n][operand],
        };
        let is_repacked = !format.is_aligned() || problem.operands()[operand] != read;
        let pitch = problem.pitches[operand].unwrap_or(length);
        // A padded tile's boxes start wherever the tile does.
        let start = kernel.tile[operand] * usize::from(padding(kernel, operand) > 0);
        match (pitch | start) % 1024 * read.element.bits() as usize / 8 % 128 {
            _ if is_repacked || operand == 1 && problem.quantization.is_some() => 0.0,
            0 => 0.0,
            64 => self.rates.split_cache_lines / 2.0,
            32 | 96 => self.rates.split_cache_lines,
            _ => self.rates.split_sectors,
        }
    }

    fn zero_rows(&self, operand: usize) -> f64 {
        zero_rows(self.problem, self.kernel, operand) as f64 * f64::from(self.uses_tma)
    }

    /// The cycles that an operand's edge adds to TMA's step, for the CTA that meets it most.
    fn edge(&self, operand: usize) -> f64 {
        let rows = self
            .zero_rows(operand)
            .min(self.kernel.tile[operand] as f64);
        let met = 1.0 / self.waves.along[operand].min(self.waves.items());
        met * rows * self.depths[operand] / self.rates.tma_zeros
    }

    /// The cycles that TMA spends on a step.
    pub(super) fn issuing(&self) -> f64 {
        let (kernel, rates) = (self.kernel, self.rates);
        let is_packed = kernel.quantization.is_some();
        let issue = |operand: usize| {
            let width = box_across_k(kernel, operand);
            // The boxes, and the requests for each cache line.
            let (boxes, requests) = match [kernel.a, kernel.b][operand].major {
                _ if operand == 1 && is_packed => (2.0, 1),
                Major::K => ((self.depths[operand] / 128.0).ceil(), 1),
                Major::MN => (
                    (kernel.tile[operand].div_ceil(width)) as f64,
                    BOX_ACROSS_K / width,
                ),
            };
            let weight = 1.0
                + rates.tma_misaligned * self.misalignment(operand)
                + rates.tma_narrow * (requests - 1) as f64;
            boxes * rates.tma_box + self.requested()[operand] * weight / rates.tma
        };
        issue(0) + issue(1) + self.edge(0).max(self.edge(1))
    }

    /// The chance that a request for an operand meets another CTA's, while `clusters` run.
    fn meeting(&self, operand: usize, clusters: f64) -> f64 {
        let (kernel, waves, rates) = (self.kernel, self.waves, self.rates);
        let band = (BAND_ROWS / kernel.tile[0] as f64 / self.sharers[1]).floor();
        let band = waves.along[0].min(band.max(1.0));
        let parts = if waves.full > 0.0 { 1.0 } else { waves.parts };
        let beside = (clusters / band / parts).min(waves.along[1]).max(1.0);
        // The higher a band, the fewer readers of one tile of A are in a GPC.
        let scattered = [rates.meeting_a / band, rates.meeting_b][operand];
        let is_placed = operand == 1 && !kernel.dependent_launch && kernel.split != Split::Cluster;
        let chance = match self.sharers {
            [1.0, 1.0] if is_placed => 1.0,
            _ if is_placed => rates.meeting_when_dealt,
            [1.0, 1.0] => scattered,
            _ => scattered * rates.meeting_in_clusters,
        };
        1.0 - 1.0 / (1.0 + ([beside, band][operand] - 1.0) * chance)
    }

    /// How far CTAs, which start together, get out of step.
    fn drift(&self) -> f64 {
        let (waves, rates) = (self.waves, self.rates);
        let (later, lines) = (
            1.0 - 1.0 / waves.items(),
            waves.first_steps() * self.depths[0] / 128.0,
        );
        rates.drift * lines / 100.0
            + rates.drift_of_parts
                * (waves.parts - 1.0)
                * f64::from(self.kernel.split == Split::Cluster)
            + rates.drift_of_split_writes * later * f64::from(self.splits_lines())
            + rates.drift_of_short_writes * later * (self.line_parts() - 1.0).powi(2)
    }

    /// The cycles that L2 spends on a step of `clusters`.
    pub(super) fn serving(&self, clusters: f64, in_step: bool) -> f64 {
        let (rates, requested) = (self.rates, self.requested());
        let (ctas, together) = (
            self.sharers[0] * self.sharers[1],
            f64::from(in_step) / (1.0 + self.drift()),
        );
        let served = |operand: usize| {
            let is_narrow = [self.kernel.a, self.kernel.b][operand].major == Major::MN
                && box_across_k(self.kernel, operand) < BOX_ACROSS_K;
            let merged = match (self.sharers, self.kernel.split) {
                _ if self.sharers[operand] > 1.0 || is_narrow => 0.0,
                _ if self.misalignment(operand) > 0.0 => rates.merged_misaligned,
                ([1.0, 1.0], Split::Tiles) => rates.merged,
                ([1.0, 1.0], Split::StreamK) => rates.merged_parts,
                _ => rates.merged_in_clusters,
            };
            let surcharge = self.misalignment(operand) + rates.narrow_boxes * f64::from(is_narrow);
            let loaded = ctas * requested[operand] * (1.0 + surcharge);
            let zeros = self.zero_rows(operand) * self.depths[operand] / self.waves.along[operand];
            loaded / (1.0 + merged * self.meeting(operand, clusters) * together)
                + rates.zeros_in_l2 * zeros
        };
        clusters * (served(0) + served(1)) / (rates.l2 * self.l2_mebibytes)
    }
}
