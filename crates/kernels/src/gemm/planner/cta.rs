//! What one CTA spends on a step along K, and on its epilogue.

use warpweave_layout::Element;

use super::waves::{Waves, tiles_of_a_group};
use super::{Machine, Rates};
use crate::gemm::resources::{
    consumer_warpgroups, ends_directly, packed_occupancy, store_can_overlap,
};
use crate::gemm::{Description, Grouping, Major, Problem, Schedule, Split, Store};

/// The rows of a box that TMA loads of a tile at an edge.
const EDGE_ROWS: f64 = 32.0;
/// The most rows of a box of an operand that is not K-major.
const BOX_ACROSS_K: usize = 64;
/// The warps along M and N that multiply the doubles which TMA loads.
const F64_WARPS: [f64; 2] = [4.0, 2.0];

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
        let mut rows = self.rows;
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

    /// The surcharge on an operand whose rows do not start at cache lines.
    fn misalignment(&self, operand: usize) -> f64 {
        let (problem, kernel) = (self.problem, self.kernel);
        let (format, read) = [(problem.a, kernel.a), (problem.b, kernel.b)][operand];
        let length = match read.major {
            Major::K => problem.k,
            Major::MN => [problem.m, problem.n][operand],
        };
        let is_repacked = !format.is_aligned() || problem.operands()[operand] != read;
        let pitch = problem.pitches[operand].unwrap_or(length);
        match pitch % 1024 * read.element.bits() as usize / 8 % 128 {
            _ if is_repacked || operand == 1 && problem.quantization.is_some() => 0.0,
            0 => 0.0,
            64 => self.rates.split_cache_lines / 2.0,
            32 | 96 => self.rates.split_cache_lines,
            _ => self.rates.split_sectors,
        }
    }

    /// The rows of each box of an operand that is not K-major.
    fn box_across_k(&self, operand: usize) -> usize {
        1 << (self.kernel.tile[operand] | BOX_ACROSS_K).trailing_zeros()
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
        tensor *= 1.0 + rates.three_warpgroups * f64::from(is_dense && self.warpgroups == 3.0);
        tensor *= 1.0 + rates.taking_turns * f64::from(kernel.schedule == Schedule::Pingpong);
        if kernel.promotes() {
            let adding = (rates.promotion + rates.promotion_of_column * columns) / self.warpgroups;
            let scaling =
                rates.block_scales + rates.swapped_block_scales * f64::from(kernel.swapped);
            let each = adding + scaling * f64::from(kernel.block_scales);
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

    /// The cycles that the edge along `axis` adds to TMA's step, for the CTA that meets it most.
    fn edge(&self, axis: usize) -> f64 {
        let (kernel, waves, rates) = (self.kernel, self.waves, self.rates);
        if axis == 0 && (kernel.grouping == Some(Grouping::M) || kernel.gathered) {
            return 0.0;
        }
        let tile = kernel.tile[axis] as f64;
        let tiles = waves.along[axis] * kernel.cluster[axis] as f64;
        let past = (tiles * (tile - self.rows[axis])).min(tile);
        let zeros = |rows: f64| rows * 128.0 / rates.tma_zeros;
        let mut cycles = zeros(past);
        // After one lap of the stages, only the short boxes that reach the tensor are loaded.
        let (short, each) = match [kernel.a, kernel.b][axis].major {
            Major::K => (EDGE_ROWS, rates.tma_box),
            Major::MN => (self.box_across_k(axis) as f64, 0.0),
        };
        if past.round() >= short && tile > short {
            let inside = (tile - past).round();
            let boxes = (inside / short).ceil();
            let later = (boxes - 1.0) * each + zeros(boxes * short - inside);
            let lap = (kernel.stages as f64 / waves.first_steps()).min(1.0);
            cycles = lap * cycles + (1.0 - lap) * later;
        }
        cycles.max(0.0) * self.depths[axis] / 128.0 / waves.along[axis].min(waves.items())
    }

    /// The cycles that TMA spends on a step.
    fn issuing(&self) -> f64 {
        let (kernel, rates) = (self.kernel, self.rates);
        let is_packed = kernel.quantization.is_some();
        let issue = |operand: usize| {
            let width = self.box_across_k(operand);
            // The boxes, and the requests for each cache line.
            let (boxes, requests) = match [kernel.a, kernel.b][operand].major {
                _ if operand == 1 && is_packed => (2.0, 1),
                Major::K => ((self.depths[operand] / 128.0).ceil(), 1),
                Major::MN => ((kernel.tile[operand] / width) as f64, BOX_ACROSS_K / width),
            };
            let weight = 1.0
                + rates.tma_misaligned * self.misalignment(operand)
                + rates.tma_narrow * (requests - 1) as f64;
            boxes * rates.tma_box + self.requested()[operand] * weight / rates.tma
        };
        let edge_of_b = self.edge(1) * rates.tma_edge_of_b * f64::from(!is_packed);
        issue(0) + issue(1) + self.edge(0).max(edge_of_b)
    }

    /// The cycles that L2 spends on a step of `clusters`.
    fn serving(&self, clusters: f64, in_step: bool) -> f64 {
        let (waves, rates, received) = (self.waves, self.rates, self.received());
        let parts = if waves.full > 0.0 { 1.0 } else { waves.parts };
        let readers = ((clusters / waves.along[0]).max(1.0) / parts).min(waves.along[1]);
        // CTAs start together, and their epilogues put them out of step.
        let later = 1.0 - 1.0 / waves.items();
        let drift =
            later * (rates.drift + rates.drift_of_short_writes * (self.line_parts() - 1.0).powi(2));
        let served = |operand: usize| {
            let others = 1.0 - 1.0 / [readers, waves.along[0]][operand];
            let merged = match (self.sharers, self.kernel.split) {
                _ if self.sharers[operand] > 1.0 => 0.0,
                _ if self.misalignment(operand) > 0.0 => rates.merged_misaligned,
                ([1.0, 1.0], Split::Tiles) => rates.merged,
                ([1.0, 1.0], Split::StreamK) => rates.merged_parts,
                _ => rates.merged_in_clusters,
            };
            received[operand] * (1.0 + self.misalignment(operand))
                / (1.0 + merged * others * f64::from(in_step) / (1.0 + drift))
                / self.sharers[operand]
        };
        let all = clusters * self.sharers[0] * self.sharers[1] * (served(0) + served(1))
            / (rates.l2 * self.l2_mebibytes);
        all * (1.0 + rates.out_of_step * f64::from(!in_step))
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
        let even = load.ceil().min(self.per_sm);
        // The CTAs on the busiest SM, and their warpgroups.
        let uneven = match kernel.split {
            Split::Cluster => {
                rates.uneven_clusters * self.waves.parts.sqrt() * (self.per_sm - even)
            }
            Split::Tiles | Split::StreamK => rates.uneven_placement * (self.per_sm - even).min(1.0),
        };
        let sharing = even + uneven * load.min(1.0);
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
                + rates.dequantize_mma * tensor
        });
        let issuing = if self.uses_tma { self.issuing() } else { 0.0 };
        let latency = (rates.load_latency + rates.memory_latency / self.waves.along[0])
            * (1.0 + rates.cluster_latency * f64::from(kernel.cluster != [1, 1]));
        // The first lap of the ring waits for no release.
        let refilled = (1.0 - stages / (self.waves.first_steps() * self.waves.items())).max(0.0);
        let (serving, [a, b]) = (self.serving(clusters, in_step), self.received());
        let units = [
            (sharing * tensor, "the tensor cores"),
            (sharing * shared, "shared memory"),
            (sharing * dequantizing, "dequantizing"),
            (sharing * issuing, "TMA"),
            (serving, "L2"),
            (sharing * (a + b) / rates.into_one_sm, "the path into an SM"),
            (
                refilled * latency / (stages - rates.held_stages).max(0.0).hypot(0.5),
                "the latency of loads",
            ),
            (rates.shortest_step, "barriers"),
        ];
        let mut busy = overlapped(&units.map(|unit| unit.0), 8);
        let drawn = rates.power * sharing * (tensor + shared) + rates.power_of_l2 * serving;
        busy += load.min(1.0) * drawn * tensor / busy;
        let cycles = if self.uses_tma {
            busy + rates.few_stages * sharing * shared / stages.powi(2)
                + rates.step_barrier * (1.0 + self.warpgroups)
                + rates.step_of_f64 * f64::from(kernel.a.element == Element::F64)
        } else {
            (busy + sharing * (a + b) / rates.cp_async) * (1.0 + rates.lone_warp / crowd)
        };
        let busiest = units
            .into_iter()
            .max_by(|one, other| one.0.total_cmp(&other.0));
        (cycles, busiest.map_or("", |unit| unit.1))
    }

    /// In how many parts a cache line of D is written. Pieces are as wide as the tile's rows divide.
    fn line_parts(&self) -> f64 {
        let bytes = self.kernel.tile[1] / self.shares as usize * self.kernel.d.bits() as usize / 8;
        match self.kernel.swapped {
            true => 1.0,
            false => f64::from(128 >> (bytes | 128).trailing_zeros()),
        }
    }

    /// The cycles of an epilogue, while `writers` CTAs are in theirs.
    pub(super) fn epilogue(&self, writers: f64) -> f64 {
        let (kernel, rates, [rows, columns]) = (self.kernel, self.rates, self.wgmma_shape());
        let columns = columns / self.shares;
        // A second warpgroup does not halve the time.
        let bytes = rows * columns * kernel.d.bits() as f64 / 8.0 / self.warpgroups.sqrt();
        let own = match kernel.store {
            Store::Tma => {
                let widest = if kernel.d.bits() > 16 { 32 } else { 64 };
                let width = 1 << (columns as usize | widest).trailing_zeros();
                let pieces = rows / 64.0 * columns / f64::from(width) / self.warpgroups;
                rates.tma_store + bytes / rates.tma_store_bytes + pieces * rates.tma_store_piece
            }
            Store::Direct => {
                let is_slow = !self.problem.d.is_aligned() && !kernel.swapped;
                bytes / rates.direct_store * (1.0 + rates.unaligned_store * f64::from(is_slow))
            }
        };
        let written = self.output() * (1.0 + rates.short_writes * (self.line_parts() - 1.0));
        let ragged = f64::from(kernel.store == Store::Tma && ends_directly(kernel))
            / (self.waves.along[0] * kernel.cluster[0] as f64);
        own + ragged * (bytes / rates.direct_store - own).max(0.0)
            + writers * written / rates.writes
    }

    /// What an epilogue adds when another tile follows, whose MMAs take `mainloop`.
    pub(super) fn between_tiles(&self, writers: f64, mainloop: f64) -> f64 {
        let (kernel, epilogue) = (self.kernel, self.epilogue(writers));
        let threads = (128.0 * self.warpgroups) as usize;
        match kernel.schedule {
            // The two warpgroups' TMA stores overlap each other too.
            Schedule::Pingpong => {
                (epilogue - mainloop).max(0.0) / (1.0 + f64::from(kernel.store == Store::Tma))
            }
            _ if store_can_overlap(kernel, accumulator_registers(kernel), threads) => {
                self.rates.overlapped_store * epilogue
            }
            Schedule::Cooperative | Schedule::Multistage { .. } => epilogue,
        }
    }
}
