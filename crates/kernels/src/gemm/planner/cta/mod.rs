//! What one CTA spends on a step along K.

mod epilogue;
mod loads;

use warpweave_layout::Element;

use super::edges::padding;
use super::waves::{Waves, tiles_of_a_group};
use super::{Machine, Rates};
use crate::gemm::resources::{
    Lag, consumer_warpgroups, packed_occupancy, promoted_part, promotion_lag,
};
use crate::gemm::{Description, Grouping, Problem, Schedule, Split};

/// The warps along M and N that multiply the doubles which TMA loads.
const F64_WARPS: [f64; 2] = [4.0, 2.0];
/// The cycles of a kernel on which the power limit has half of its full effect.
const LONG_KERNEL: f64 = 3e5;

/// Like the largest of `times`, but more where several come close, since overlap is never perfect.
/// The higher the `norm`, the better it is.
pub(super) fn overlapped(times: &[f64], norm: i32) -> f64 {
    let powers = times.iter().map(|time| time.powi(norm));
    powers.sum::<f64>().powf(1.0 / f64::from(norm))
}

/// The warps that share a tile's accumulator, and the CTAs on an SM.
pub(super) fn occupancy(kernel: &Description) -> [usize; 2] {
    match kernel.schedule {
        Schedule::Multistage { warps: [x, y] } => {
            let (threads, [m, n, _]) = (32 * x * y, kernel.tile);
            let sum = m * n * kernel.accumulator.bits() as usize / 32 / threads;
            let by_registers = (1 << 16) / (threads * (sum * 3 / 2 + 56).min(255));
            let bytes = (kernel.stages * super::stage_bytes(kernel)) as u32;
            let by_memory = kernel.target.blocks_per_sm(threads as u32, bytes) as usize;
            [x * y, by_memory.min(by_registers).max(1)]
        }
        _ if kernel.quantization.is_some() => {
            let [warpgroups, ctas] = packed_occupancy(kernel);
            [4 * warpgroups, ctas]
        }
        Schedule::Cooperative | Schedule::Pingpong => [4 * consumer_warpgroups(kernel), 1],
    }
}

pub(super) fn accumulator_registers(kernel: &Description) -> usize {
    let [m, n, _] = kernel.tile;
    m * n * kernel.accumulator.bits() as usize / 32 / (32 * occupancy(kernel)[0])
}

/// A CTA of a kernel on a problem. Arrays of two are for A and B.
pub(super) struct Cta<'a> {
    pub(super) problem: &'a Problem,
    pub(super) kernel: &'a Description,
    pub(super) waves: &'a Waves,
    pub(super) rates: &'a Rates,
    pub(super) uses_tma: bool,
    warpgroups: f64,
    per_sm: f64,
    /// The bytes of one row in a stage.
    pub(super) depths: [f64; 2],
    /// The rows of an average tile that lie inside the problem.
    rows: [f64; 2],
    /// The CTAs that share each load.
    sharers: [f64; 2],
    /// The CTAs that share each epilogue.
    shares: f64,
    l2_mebibytes: f64,
}

impl<'a> Cta<'a> {
    pub(super) fn new(
        problem: &'a Problem,
        kernel: &'a Description,
        shares: usize,
        waves: &'a Waves,
        machine: Machine,
        rates: &'a Rates,
    ) -> Self {
        let ([warps, per_sm], [x, y]) = (occupancy(kernel), kernel.cluster.map(|ctas| ctas as f64));
        let depth = |element: Element| (kernel.tile[2] * element.bits() as usize / 8) as f64;
        Cta {
            problem,
            kernel,
            waves,
            rates,
            uses_tma: !matches!(kernel.schedule, Schedule::Multistage { .. }),
            warpgroups: warps as f64 / 4.0,
            per_sm: per_sm as f64,
            depths: [depth(kernel.a.element), depth(kernel.b.element)],
            rows: [
                problem.m.max(1) as f64 / (waves.along[0] * x),
                problem.n.max(1) as f64 / (waves.along[1] * y),
            ],
            sharers: [y, x],
            shares: shares as f64,
            l2_mebibytes: machine.l2_bytes as f64 / f64::from(1 << 20),
        }
    }

    /// The bytes that a stage receives.
    pub(super) fn received(&self) -> [f64; 2] {
        let mut rows =
            [0, 1].map(|operand| self.rows[operand] + padding(self.kernel, operand) as f64);
        // Past a group's end, TMA loads the next group's rows.
        if self.kernel.grouping == Some(Grouping::M) && !self.kernel.gathered {
            rows[0] = self.kernel.tile[0] as f64;
        }
        [0, 1].map(|operand| self.depths[operand] * rows[operand])
    }

    /// Those that this CTA asks of L2 itself.
    pub(super) fn requested(&self) -> [f64; 2] {
        [0, 1].map(|operand| self.received()[operand] / self.sharers[operand])
    }

    /// The bytes of D that a tile holds.
    pub(super) fn output(&self) -> f64 {
        self.rows[0] * self.rows[1] * self.kernel.d.bits() as f64 / 8.0
    }

    /// The M and N of all its wgmmas together.
    fn wgmma_shape(&self) -> [f64; 2] {
        let [m, n, _] = self.kernel.tile.map(|extent| extent as f64);
        if self.kernel.swapped { [n, m] } else { [m, n] }
    }

    /// The cycles of a step's MMAs, and of its traffic in shared memory.
    fn multiplying(&self) -> [f64; 2] {
        let (kernel, rates, [a, b]) = (self.kernel, self.rates, self.depths);
        let [m, n, k] = kernel.tile.map(|extent| extent as f64);
        if let Schedule::Multistage { warps } = kernel.schedule {
            let rate = match kernel.a.element == Element::F64 {
                true => rates.mma_sync_f64,
                false => rates.mma_sync,
            };
            let [down, across] = warps.map(|count| count as f64);
            let moved = a * m * (1.0 + across) + b * n * (1.0 + down);
            return [m * n * a / rate, moved / rates.ldmatrix];
        }
        if kernel.a.element == Element::F64 {
            let [down, across] = F64_WARPS;
            let moved = a * m * across + b * n * down;
            return [m * n * a / rates.tma_fed_f64, moved / rates.ldmatrix];
        }
        let ([rows, columns], is_dense) = (self.wgmma_shape(), kernel.quantization.is_none());
        let mut tensor = m * n * a / rates.wgmma;
        tensor *= 1.0 + rates.taking_turns * f64::from(kernel.schedule == Schedule::Pingpong);
        if kernel.promotes() {
            let waits = columns / promoted_part(kernel)[1] as f64;
            let adding =
                (waits * rates.promotion + rates.promotion_of_column * columns) / self.warpgroups;
            let scaling =
                rates.block_scales + rates.swapped_block_scales * f64::from(kernel.swapped);
            let shown = match promotion_lag(kernel) {
                Lag::None => 1.0,
                Lag::Stage => rates.promotion_after_stage,
                Lag::Mma => rates.promotion_behind_mma,
            };
            let each = shown * adding + scaling * f64::from(kernel.block_scales);
            tensor += each * rows / 64.0 * k / 128.0 / self.warpgroups;
        }
        let own = if is_dense { a * rows } else { b * n };
        [
            tensor,
            (own + rows / 64.0 * a * columns) / rates.shared_memory,
        ]
    }

    /// A warpgroup past its group's end runs no wgmma. This is the share of tiles in which only one
    /// is busy, if the others have all busy.
    fn nearly_idle(&self) -> f64 {
        let (kernel, others) = (self.kernel, self.warpgroups - 1.0);
        let is_by_rows = !kernel.swapped && kernel.tile[0] as f64 == 64.0 * self.warpgroups;
        if kernel.grouping != Some(Grouping::M) || !self.uses_tma || !is_by_rows || others == 0.0 {
            return 0.0;
        }
        // A cluster keeps the pace of its first CTA, which has the most rows.
        let (tiles, in_last) = (self.waves.along[0], others / (2.0 * self.sharers[1]));
        let idle = in_last.max(tiles * self.warpgroups - tiles_of_a_group(self.problem.m, 64));
        (idle / others / tiles).min(1.0)
    }

    /// The cycles that barriers and waits add to a step of a warp-specialized kernel.
    fn synchronizing(&self) -> f64 {
        let (kernel, rates) = (self.kernel, self.rates);
        let warpgroups = rates.step_of_warpgroup * (self.warpgroups - 1.0)
            + rates.step_of_three * f64::from(self.warpgroups == 3.0);
        rates.step_barriers
            + warpgroups * f64::from(kernel.quantization.is_none())
            + rates.step_of_square * f64::from(!kernel.cluster.contains(&1))
            + rates.step_of_promotion
                * f64::from(kernel.promotes() && promotion_lag(kernel) == Lag::None)
            + rates.step_of_lag * f64::from(promotion_lag(kernel) != Lag::None)
            + rates.step_of_f64 * f64::from(kernel.a.element == Element::F64)
    }

    /// The CTAs on the busiest SM, if each has `load` on average.
    fn sharing(&self, load: f64) -> f64 {
        let (rates, parts, even) = (self.rates, self.waves.parts, load.ceil().min(self.per_sm));
        let spare = self.per_sm - even;
        let uneven = match self.kernel.split {
            Split::Cluster => {
                let fewer = match 2.0 * load <= self.per_sm {
                    true => rates.uneven_when_half_empty,
                    false => 1.0,
                };
                let more = 1.0 + rates.uneven_odd_clusters * (parts % 2.0);
                rates.uneven_clusters * (parts * spare).sqrt() * load / even * fewer * more
            }
            Split::Tiles | Split::StreamK => rates.uneven_placement * spare.min(1.0),
        };
        even + uneven * load.min(1.0)
    }

    /// The cycles of a step while `clusters` run on `sms`, and what bounds them.
    pub(super) fn step(&self, clusters: f64, sms: f64, in_step: bool) -> (f64, &'static str) {
        let (all, share) = (self.multiplying(), self.nearly_idle());
        let (full, bound) = self.step_of(all, clusters, sms, in_step);
        if share == 0.0 {
            return (full, bound);
        }
        let one = all.map(|cycles| cycles / self.warpgroups);
        let (short, _) = self.step_of(one, clusters, sms, in_step);
        (full + share * (short - full), bound)
    }

    /// The same, for these cycles of [`Cta::multiplying`].
    fn step_of(
        &self,
        [tensor, shared]: [f64; 2],
        clusters: f64,
        sms: f64,
        in_step: bool,
    ) -> (f64, &'static str) {
        let (kernel, rates) = (self.kernel, self.rates);
        let (load, stages) = (
            clusters * self.sharers[0] * self.sharers[1] / sms,
            kernel.stages as f64,
        );
        let sharing = self.sharing(load);
        let crowd = self.warpgroups * sharing;
        let dequantizing = kernel.quantization.map_or(0.0, |_| {
            let each = match kernel.a.element.bits() {
                8 => rates.dequantize_to_8,
                _ => rates.dequantize_to_16,
            };
            let alone = 1.0 + rates.dequantize_alone / crowd.powi(2);
            each * alone * (kernel.tile[1] * kernel.tile[2]) as f64 / 128.0
                + rates.dequantize_step
                + rates.dequantize_in_threes * f64::from(self.warpgroups == 3.0)
                + rates.dequantize_multicast * f64::from(self.sharers != [1.0; 2])
                + (rates.dequantize_mma + rates.dequantize_last_mma * 128.0 / self.depths[0])
                    * tensor
        });
        let issuing = if self.uses_tma { self.issuing() } else { 0.0 };
        let latency = (rates.load_latency + rates.memory_latency / self.waves.along[0])
            * (1.0 + rates.cluster_latency * f64::from(kernel.cluster != [1, 1]));
        // The first lap of the ring waits for no release.
        let refilled = (1.0 - stages / (self.waves.first_steps() * self.waves.items())).max(0.0);
        let (serving, [a, b]) = (self.serving(clusters, in_step), self.received());
        let filling = sharing * (a + b) / rates.into_one_sm;
        let units = [
            (sharing * tensor, "the tensor cores"),
            (sharing * shared, "shared memory"),
            (sharing * dequantizing, "dequantizing"),
            (sharing * issuing, "TMA"),
            (serving, "L2"),
            (filling, "the path into an SM"),
            (
                refilled * latency / (stages - rates.held_stages).max(0.0).hypot(0.5),
                "the latency of loads",
            ),
            (rates.shortest_step, "barriers"),
        ];
        let mut busy = overlapped(&units.map(|unit| unit.0), 8);
        let length = self.waves.items() * self.waves.steps * busy;
        let sustained = length / (length + LONG_KERNEL);
        let drawn = rates.power * sharing * (tensor + shared)
            + rates.power_of_l2 * serving
            + rates.sustained_power * (serving + filling) * sustained;
        busy += load.min(1.0) * drawn * tensor / busy;
        let cycles = if self.uses_tma {
            let stalled = rates.few_stages * sharing * shared
                / stages.powi(2)
                / (1.0 + rates.recovered_stalls * sustained);
            busy + stalled + self.synchronizing()
        } else {
            (busy + sharing * (a + b) / rates.cp_async) * (1.0 + rates.lone_warp / crowd)
        };
        let busiest = units
            .into_iter()
            .max_by(|one, other| one.0.total_cmp(&other.0));
        (cycles, busiest.map_or("", |unit| unit.1))
    }
}
