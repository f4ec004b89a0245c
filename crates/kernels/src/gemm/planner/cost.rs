//! Estimates a kernel's time from its waves, its bytes and its tensor-core work.

use std::fmt;

use super::cta::{Cta, occupancy, overlapped};
use super::dense::evicts_b;
use super::rates::CYCLES_PER_MICROSECOND;
use super::waves::Waves;
use super::{Machine, Rates, stage_bytes};
use crate::StreamK;
use crate::gemm::resources::{prefetched_steps, received_bytes, shares};
use crate::gemm::{Choice, Description, Format, Problem, Schedule, Split};

/// Loading B evict-first gains or loses about this much. The planner's own candidates have it right.
const WRONG_EVICTION: f64 = 1.04;
/// The weight of calls that start on an idle GPU. With more, calls that follow each other suffer.
const ISOLATED_CALLS: f64 = 1.0 / 3.0;

pub(in crate::gemm) struct Estimate {
    pub(super) kernel: Description,
    pub(super) splits: usize,
    pub(in crate::gemm) microseconds: f64,
    waves: Waves,
    bound: &'static str,
}

/// A kernel on a problem and a GPU.
struct Run<'a> {
    cta: Cta<'a>,
    machine: Machine,
    /// The CTAs of a cluster, and those of them that share loads.
    size: usize,
    ctas: f64,
    /// The bytes of partial sums that each gets from the others.
    received: f64,
    /// The SMs that its clusters can use.
    sms: f64,
    /// From 0 to 1, how well two launches fit side by side, so that a dependent launch prefetches
    /// ahead of time.
    starts_early: f64,
}

impl Run<'_> {
    /// The CTAs that end the kernel.
    fn last_writers(&self) -> f64 {
        let Waves { left, resident, .. } = *self.cta.waves;
        self.ctas * if left > 0.0 { left } else { resident }
    }

    /// The cycles of all but the last epilogue, and their bound.
    fn mainloops(&self) -> (f64, &'static str) {
        let (
            cta @ Cta {
                kernel,
                waves,
                rates,
                ..
            },
            sms,
        ) = (&self.cta, self.sms);
        let in_full = cta.step(waves.resident, sms, true);
        let in_last = cta.step(waves.in_last(), sms, !waves.straddles);
        let between = cta.between_tiles(waves.resident * self.ctas, waves.steps * in_full.0);
        let [a, b] = cta.requested().map(|bytes| bytes * f64::from(cta.uses_tma));
        let past_k = 1.0 - cta.problem.k as f64 / kernel.tile[2] as f64 / waves.steps;
        let zeros = past_k * (a + b) / rates.tma_zeros;
        let prefetched = (prefetched_steps(kernel) as f64).min(waves.first_steps())
            * (a / waves.along[1] + b / waves.along[0])
            * f64::from(kernel.dependent_launch)
            * (1.0 - self.starts_early);
        let straddles = waves.straddles && kernel.schedule != Schedule::Pingpong;

        let mut full = waves.full * waves.steps * (in_full.0 + zeros);
        let mut last = waves.last() * waves.chunk_steps * (in_last.0 + zeros)
            + rates.straddle * f64::from(straddles);
        last += self.out_of_step();
        let followed = (waves.full - 1.0).max(0.0);
        full += followed * between;
        last += (waves.items() - 1.0 - followed) * between;
        *if waves.full > 0.0 {
            &mut full
        } else {
            &mut last
        } += prefetched / rates.tma_prefetch + self.start();

        let memory = self.memory();
        let bound = match memory[0] + memory[1] > full + last {
            true => "memory",
            false if waves.full > 0.0 => in_full.1,
            false => in_last.1,
        };
        let first = if waves.full > 0.0 { in_full } else { in_last };
        let is_alone = kernel.quantization.is_some() && waves.in_last() * self.ctas <= sms;
        let overlap = (full + last).min(memory[0] + memory[1]);
        let unhidden = f64::from(is_alone) * overlap;
        let starved = f64::from(kernel.quantization.is_none() && cta.uses_tma)
            * (overlap / kernel.stages as f64).powi(2)
            / (full + last)
            / waves.along[0];
        let cycles = overlapped(&[full, memory[0]], 4)
            + overlapped(&[last, memory[1]], 4)
            + rates.first_step * first.0
            + rates.few_stages_for_memory * starved
            + rates.dequantize_waits * unhidden * 256.0 / cta.depths[0];
        (cycles, bound)
    }

    /// The cycles by which its CTAs start later than the simplest would. Memory is busy meanwhile.
    fn start(&self) -> f64 {
        let Cta {
            kernel,
            waves,
            rates,
            ..
        } = self.cta;
        let further = (waves.in_last() * self.ctas / self.sms - 1.0).max(0.0);
        rates.late_start * (1.0 - self.starts_early)
            + rates.clipped_start * f64::from(kernel.clipped)
            + rates.cluster_launch * f64::from(self.size > 1)
            + rates.large_cluster_launch * f64::from(self.ctas > 2.0)
            + rates.pingpong_launch * f64::from(kernel.schedule == Schedule::Pingpong)
            + rates.further_cta * further * f64::from(waves.full == 0.0)
    }

    /// The cycles lost where stream-K puts CTAs out of step along K, so that what one has loaded may
    /// have left L2 before another needs it.
    fn out_of_step(&self) -> f64 {
        let (Cta { waves, rates, .. }, [a, b]) = (&self.cta, self.cta.requested());
        let loaded = waves.left * waves.steps * self.ctas * f64::from(waves.straddles);
        let distinct = loaded * (a / waves.along[1] + b / waves.along[0]);
        let evicted = distinct / (distinct + self.machine.l2_bytes as f64);
        rates.out_of_step_misses * evicted * (loaded * (a + b) - distinct) / self.peak()
    }

    /// The bytes a cycle of memory's peak bandwidth.
    fn peak(&self) -> f64 {
        self.machine.memory_bandwidth as f64 / 1e6 / CYCLES_PER_MICROSECOND
    }

    /// The cycles that memory takes in the full waves, and after them.
    fn memory(&self) -> [f64; 2] {
        let Cta {
            problem,
            waves,
            rates,
            ..
        } = self.cta;
        let sms = self.machine.sm_count as f64;
        let rate = rates.memory_efficiency * self.peak();
        // What a byte that crosses between L2's halves adds to its cost.
        let crossing = rate / rates.between_l2_halves;
        let parted = (1.0 - 1.0 / waves.parts) * f64::from(self.cta.kernel.split == Split::Cluster);
        let apart = 1.0 + rates.crossings_of_parts * parted;
        let [m, n, k, batches] =
            [problem.m, problem.n, problem.k, problem.batches].map(|size| size.max(1) as f64);
        let bytes = |format: Format| batches * format.element.bits() as f64 / 8.0;
        let read_by = |clusters: f64| 1.0 + apart * crossing * (1.0 - 1.0 / clusters);
        let readers_of_b = match self.size {
            2.. if self.cta.kernel.cluster[0] == 1 => waves.along[0].powf(rates.clusters_reading_b),
            1 if waves.parts <= 1.0 || waves.full > 0.0 => waves.along[0].powf(rates.readers_of_b),
            _ => waves.along[0],
        };
        let read = k * m * bytes(problem.a) * read_by(waves.along[1])
            + k * n * bytes(problem.b) * read_by(readers_of_b)
            + m * n * problem.c.map_or(0.0, bytes);
        // A small D, and the last tiles of any, are still in L2 when the kernel ends.
        let output = m * n * bytes(problem.d);
        let evicted = output / (output + self.machine.l2_bytes as f64 / 4.0);
        let written = (output - self.last_writers() * self.cta.output()).max(0.0) * evicted;
        let (kernel, is_packed) = (self.cta.kernel, problem.quantization.is_some());
        let ring = f64::from(is_packed) * (kernel.stages * stage_bytes(kernel)) as f64 / 2e5;
        let moved = (read + written * (1.0 + crossing))
            * (1.0 + rates.deep_rings * ring * ring)
            * (1.0 + rates.unswapped_reads * f64::from(!kernel.swapped) / waves.along[0])
            * (1.0
                + (rates.short_reads + rates.misaligned_reads * self.cta.misalignment(1)) * 128.0
                    / self.cta.depths[0]);

        let to_one_sm = match self.size {
            ..=2 => rates.memory_to_one_sm,
            _ => rates.memory_to_one_sm * rates.memory_to_cluster,
        };
        let busy = |clusters: f64| (clusters * self.ctas).min(sms);
        let cycles = |clusters: f64| {
            let pulled = busy(clusters) * to_one_sm;
            moved * (rate.powi(-2) + pulled.powi(-2)).sqrt()
        };
        let few = match self.starts_early > 0.0 || self.ctas >= 4.0 {
            true if self.ctas > 4.0 => rates.few_large_clusters,
            true => rates.few_spread_readers,
            false => rates.few_readers,
        };
        let idle = (1.0 - busy(waves.in_last()) / sms) * f64::from(waves.full == 0.0);
        let in_last = waves.left / waves.tiles;
        // What is prefetched during the kernel before has left memory already.
        let ahead = (prefetched_steps(self.cta.kernel) as f64 / waves.first_steps()).min(1.0);
        let late = 1.0 / (1.0 + rates.early_prefetch * ahead * self.starts_early);
        [
            (1.0 - in_last) * cycles(waves.resident),
            in_last * cycles(waves.in_last()) * (1.0 + few * idle) * late,
        ]
    }

    fn reduction(&self) -> f64 {
        let Cta {
            kernel,
            waves,
            rates,
            ..
        } = self.cta;
        if waves.left == 0.0 || waves.parts <= 1.0 {
            return 0.0;
        }
        let [m, n, _] = kernel.tile;
        if kernel.split == Split::Cluster {
            // Its grid is not persistent, so each further wave is launched anew.
            let each =
                self.received / rates.between_sms + rates.reduction_in_cluster * (m * n) as f64;
            return waves.last() * (each + rates.launch) - rates.launch;
        }
        let partial = (m * n * kernel.accumulator.bits() as usize / 8) as f64;
        let teams = 1 + usize::from(kernel.schedule == Schedule::Pingpong);
        let width = StreamK::fan_in(teams * partial as usize) as f64;
        let levels = (waves.parts.log2() / width.log2()).ceil();
        let saved = (waves.chunks + waves.left * f64::from(waves.straddles)) * self.ctas * partial;
        levels * (rates.reduction + width.min(waves.parts) * partial / rates.reduction_of_one_sm)
            + rates.reduction_of_part * waves.parts
            + saved / rates.partial_tiles
    }
}

impl Estimate {
    pub(super) fn new(
        problem: &Problem,
        kernel: Description,
        splits: usize,
        machine: Machine,
        rates: &Rates,
    ) -> Estimate {
        let problem = &super::typical(problem);
        let size = kernel.cluster[0] * kernel.cluster[1];
        let room = size * machine.resident_clusters(size, occupancy(&kernel)[1]);
        // The CTAs of a cluster that splits K load on their own, as if they were in none.
        let (loading, parts) = match kernel.split {
            Split::Cluster => (
                Description {
                    cluster: [1, 1],
                    ..kernel
                },
                size,
            ),
            Split::Tiles | Split::StreamK => (kernel, splits),
        };
        let ctas = (loading.cluster[0] * loading.cluster[1]) as f64;
        let waves = Waves::new(problem, &loading, parts, room as f64 / ctas);
        let filled = waves.in_last() / waves.resident;
        let is_half_empty = waves.full == 0.0 && filled <= 0.5;
        let crowding = rates.crowded_start * size as f64 * (2.0 * filled).powi(4);
        let run = Run {
            cta: Cta::new(problem, &loading, shares(&kernel), &waves, machine, rates),
            machine,
            ctas,
            size,
            sms: room as f64 / occupancy(&kernel)[1] as f64,
            received: received_bytes(&kernel) as f64,
            starts_early: f64::from(kernel.dependent_launch && is_half_empty) / (1.0 + crowding),
        };

        let (mainloops, bound) = run.mainloops();
        let shown = match kernel.schedule == Schedule::Pingpong && waves.items() > 1.0 {
            true => rates.last_pingpong_epilogue,
            false => 1.0,
        };
        let shares_sms = size > 2 && occupancy(&kernel)[1] > 1 && waves.full == 0.0;
        let mut cycles = rates.launch
            + rates.launch_of_stages * (kernel.stages * stage_bytes(&kernel)) as f64 / 1e5
            + rates.serialized_launch * f64::from(!kernel.dependent_launch)
            + mainloops * (1.0 + rates.full_gpcs * f64::from(shares_sms) * filled.powi(12))
            + run.reduction()
            + shown * run.cta.epilogue(run.last_writers());
        cycles *= 1.0 + rates.stream_k * f64::from(kernel.split == Split::StreamK);
        if run.cta.uses_tma && kernel.evict_b != evicts_b(problem) {
            cycles *= WRONG_EVICTION;
        }
        Estimate {
            kernel,
            splits,
            microseconds: cycles / CYCLES_PER_MICROSECOND,
            waves,
            bound,
        }
    }

    /// What the planner ranks by: a mix of calls that follow each other and isolated ones, which
    /// start as if without dependent launch. Packed weights have not been timed in isolation.
    pub(super) fn ranked(
        problem: &Problem,
        kernel: Description,
        splits: usize,
        machine: Machine,
    ) -> Estimate {
        let of = |kernel| Estimate::new(problem, kernel, splits, machine, &Rates::FITTED);
        let mut estimate = of(kernel);
        if kernel.dependent_launch && kernel.quantization.is_none() && kernel.grouping.is_none() {
            let isolated = of(Description {
                dependent_launch: false,
                ..kernel
            });
            estimate.microseconds +=
                ISOLATED_CALLS * (isolated.microseconds - estimate.microseconds);
        }
        estimate
    }

    pub(super) fn faster(self, other: Estimate) -> Estimate {
        std::cmp::min_by(self, other, |one, other| {
            one.microseconds.total_cmp(&other.microseconds)
        })
    }

    pub(in crate::gemm) fn choice(&self) -> Choice {
        Choice {
            description: self.kernel,
            splits: self.splits,
            reason: self.to_string(),
        }
    }

    /// The values of `splits` that could beat whole tiles: stream-K, and splits that fill the last
    /// wave or less.
    pub(super) fn useful_splits(&self) -> impl Iterator<Item = usize> + use<> {
        let Waves {
            resident,
            left,
            steps,
            ..
        } = self.waves;
        let is_ragged = left > 0.0 && self.kernel.grouping.is_none();
        let most = (resident / left).min(steps / 2.0) as usize;
        let halves = std::iter::successors(is_ragged.then_some(most), |splits| Some(splits / 2));
        let saves_a_step = left * steps <= resident * (steps - 1.0);
        let stream_k = (is_ragged && steps >= 8.0 && saves_a_step).then_some(0);
        halves.take_while(|&splits| splits > 1).chain(stream_k)
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Estimate {
            microseconds,
            bound,
            splits,
            ..
        } = self;
        let Waves {
            tiles,
            resident,
            steps,
            ..
        } = self.waves;
        let ctas = (self.kernel.cluster[0] * self.kernel.cluster[1]) as f64;
        write!(f, "estimated at {microseconds:.1} us, bound by {bound}: ")?;
        if self.kernel.split == Split::Cluster {
            return write!(
                f,
                "{tiles} tiles of {steps} steps are each split over {ctas} CTAs"
            );
        }
        write!(
            f,
            "{} tiles of {steps} steps make {:.2} waves",
            tiles * ctas,
            tiles / resident
        )?;
        match (self.kernel.split, splits) {
            (Split::Tiles, _) | (_, 1) => Ok(()),
            (_, 0) => write!(f, ", which stream-K evens out"),
            _ => write!(f, ", so those of the last are split {splits} ways"),
        }
    }
}
