//! A few kernels that serve one layer at every M of a range.

use std::ops::RangeInclusive;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, PoisonError, RwLock};

use rayon::prelude::*;

use super::planner::{self, Machine};
use super::{Choice, Description, Gemm, Order, Plan, Problem};
use crate::launch::Error;

/// The most kernels that [`Gemm::prepare`] gives a layer.
pub const MOST_PREPARED_KERNELS: usize = 12;

/// The kernels among which [`Gemm::prepare_timed`] chooses, and those that it times at each M.
const TIMED_KERNELS: usize = 32;
const TIMED_AT_EACH: usize = 6;
/// Where others were timed and a kernel was not, it gets their mean correction times this.
const UNTIMED: f64 = 1.02;

/// How closely the values of M are sampled, and how many kernels each puts forward.
#[derive(Clone, Copy)]
struct Sampling {
    density: usize,
    kernels: usize,
}

/// Waves and tiles fit differently from one M to the next, so more samples find sturdier kernels.
const ESTIMATED: Sampling = Sampling {
    density: 24,
    kernels: 3,
};
/// A timed sample costs much more.
const TIMED: Sampling = Sampling {
    density: 10,
    kernels: 6,
};

/// Memory bounds a tile with no more rows, however many of them are zeros.
const LOW_TILE: usize = 32;

/// The prepared layers of one context.
#[derive(Default)]
pub(super) struct Prepared {
    /// The newest is last.
    layers: RwLock<Vec<Arc<Layer>>>,
    revision: AtomicUsize,
}

struct Layer {
    problem: Problem,
    rows: RangeInclusive<usize>,
    kernels: Vec<Description>,
    samples: Vec<Sample>,
}

/// While it lives, one kernel serves one problem.
struct Trial(Arc<Prepared>, Arc<Layer>);

/// One M, with a number for each kernel.
struct Sample {
    m: usize,
    /// The estimated time.
    estimates: Vec<f64>,
    /// What timing says that the estimate must be multiplied by.
    corrections: Vec<f64>,
}

impl Gemm {
    /// Chooses and builds at most [`MOST_PREPARED_KERNELS`] kernels for `layer`, whose own `m` is
    /// ignored, and returns them. From then on, the layer gets one of these at every M in `rows`, so
    /// no call compiles anything. That holds for every [fork](Gemm::fork), and overrides a tuning.
    ///
    /// # Errors
    /// If `rows` is empty, if A, C or D is not row-major, and as [`Gemm::plan`].
    pub fn prepare(
        &mut self,
        layer: &Problem,
        rows: RangeInclusive<usize>,
    ) -> Result<Vec<Description>, Error> {
        let layer = Layer::new(self, layer, rows, ESTIMATED)?;
        self.install(layer)
    }

    /// Like [`Gemm::prepare`], but builds 32 kernels and chooses among them by their times.
    /// `measure` gets a few hundred plans at different M, and returns the seconds of a run.
    /// Meanwhile a plain call of the plan's problem runs that plan, on every fork.
    ///
    /// # Errors
    /// As [`Gemm::prepare`], the first error of `measure`, and a time that is not positive.
    pub fn prepare_timed(
        &mut self,
        layer: &Problem,
        rows: RangeInclusive<usize>,
        mut measure: impl FnMut(&mut Gemm, &Plan) -> Result<f64, Error>,
    ) -> Result<Vec<Description>, Error> {
        let (mut layer, machine) = (
            Layer::new(self, layer, rows, TIMED)?,
            Machine::of(self.device()),
        );
        layer.narrow(TIMED_KERNELS, true);
        layer.build(self)?;
        for sample in &mut layer.samples {
            let problem = with_rows(&layer.problem, sample.m);
            let mut likeliest: Vec<_> = (0..layer.kernels.len()).collect();
            likeliest.sort_by(|&one, &other| sample.time(one).total_cmp(&sample.time(other)));
            likeliest.truncate(TIMED_AT_EACH);
            let mut corrections = Vec::new();
            for &index in &likeliest {
                let estimate = planner::fastest_use(&problem, layer.kernels[index], machine);
                let plan = self.plan_with(&problem, estimate.choice())?;
                self.reserve(&plan)?;
                let _trial = Trial::new(self.executor().shared(), &plan);
                let seconds = measure(self, &plan)?;
                if !(seconds.is_finite() && seconds > 0.0) {
                    let why = format!("a timing at M = {} gave {seconds} seconds", sample.m);
                    return Err(Error::Kernel(why));
                }
                corrections.push(seconds * 1e6 / estimate.microseconds);
            }
            let mean = corrections.iter().sum::<f64>() / corrections.len() as f64;
            sample.corrections.fill(UNTIMED * mean);
            for (index, correction) in likeliest.into_iter().zip(corrections) {
                sample.corrections[index] = correction;
            }
        }
        self.install(layer)
    }

    fn install(&mut self, mut layer: Layer) -> Result<Vec<Description>, Error> {
        layer.narrow(MOST_PREPARED_KERNELS, false);
        layer.build(self)?;
        let kernels = layer.kernels.clone();
        self.executor().shared::<Prepared>().change(|layers| {
            layers.retain(|old| (old.problem, &old.rows) != (layer.problem, &layer.rows));
            layers.push(Arc::new(layer));
        });
        Ok(kernels)
    }
}

impl Trial {
    fn new(prepared: Arc<Prepared>, plan: &Plan) -> Trial {
        let m = plan.problem().m;
        let layer = Arc::new(Layer {
            problem: with_rows(plan.problem(), 0),
            rows: m..=m,
            kernels: vec![plan.choice().description],
            samples: vec![Sample {
                m,
                estimates: vec![1.0],
                corrections: vec![1.0],
            }],
        });
        prepared.change(|layers| layers.push(layer.clone()));
        Trial(prepared, layer)
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        let Trial(prepared, own) = self;
        prepared.change(|layers| layers.retain(|layer| !Arc::ptr_eq(layer, own)));
    }
}

impl Prepared {
    fn change(&self, change: impl FnOnce(&mut Vec<Arc<Layer>>)) {
        change(&mut self.layers.write().unwrap_or_else(PoisonError::into_inner));
        self.revision.fetch_add(1, Release);
    }

    /// It changes with the layers, so that calls which were planned before are planned again.
    pub(super) fn revision(&self) -> usize {
        self.revision.load(Acquire)
    }

    /// The newest layer that was prepared for `problem`.
    fn layer(&self, problem: &Problem) -> Option<Arc<Layer>> {
        let layers = self.layers.read().unwrap_or_else(PoisonError::into_inner);
        let (m, any_m) = (problem.m, with_rows(problem, 0));
        let serves = |layer: &&Arc<Layer>| layer.rows.contains(&m) && layer.problem.covers(&any_m);
        layers.iter().rev().find(serves).cloned()
    }

    pub(super) fn serves(&self, problem: &Problem) -> bool {
        self.layer(problem).is_some()
    }

    /// The best of the kernels that were prepared for `problem`, if any were.
    pub(super) fn choose(&self, problem: &Problem, machine: Machine) -> Option<Choice> {
        let layer = self.layer(problem)?;
        let sample = layer.samples.iter().find(|sample| sample.m >= problem.m)?;
        let uses = (layer.kernels.iter().zip(&sample.corrections)).map(|(&kernel, correction)| {
            let estimate = planner::fastest_use(problem, kernel, machine);
            (estimate.microseconds * correction, estimate)
        });
        let (_, estimate) = uses.min_by(|one, other| one.0.total_cmp(&other.0))?;
        let mut choice = estimate.choice();
        choice.reason.insert_str(0, "prepared; ");
        Some(choice)
    }
}

impl Sample {
    fn time(&self, kernel: usize) -> f64 {
        self.estimates[kernel] * self.corrections[kernel]
    }
}

impl Layer {
    /// The layer with the kernels that are likeliest at any of its samples.
    fn new(
        gemm: &Gemm,
        layer: &Problem,
        rows: RangeInclusive<usize>,
        sampling: Sampling,
    ) -> Result<Layer, Error> {
        if rows.is_empty() {
            return Err(Error::argument(
                "rows",
                format!("is {rows:?}, which is empty"),
            ));
        }
        for (name, format) in [("a", Some(layer.a)), ("c", layer.c), ("d", Some(layer.d))] {
            if format.is_some_and(|format| format.order != Order::RowMajor) {
                let why = "is column-major, so its alignment changes with M; a prepared layer needs it row-major";
                return Err(Error::argument(name, why));
            }
        }
        let (machine, last) = (Machine::of(gemm.device()), *rows.end());
        let mut kernels = vec![for_any_m(gemm.choose(&with_rows(layer, last))?)];
        let problems: Vec<_> = sampled(&rows, sampling.density)
            .map(|m| with_rows(layer, m))
            .collect();
        let likeliest = |problem| planner::ranked(problem, machine).take(sampling.kernels);
        let likeliest: Vec<_> = problems.par_iter().flat_map_iter(likeliest).collect();
        for kernel in likeliest.into_iter().map(for_any_m) {
            if !kernels.contains(&kernel) {
                kernels.push(kernel);
            }
        }
        let sample = |problem: &Problem| Sample {
            m: problem.m,
            estimates: (kernels.iter())
                .map(|&kernel| planner::fastest_use(problem, kernel, machine).microseconds)
                .collect(),
            corrections: vec![1.0; kernels.len()],
        };
        Ok(Layer {
            problem: with_rows(layer, 0),
            rows,
            samples: problems.par_iter().map(sample).collect(),
            kernels,
        })
    }

    /// Keeps the kernels, `most` or fewer, that together lose least to all. If it `fills`, the
    /// runners-up take the places that are left.
    fn narrow(&mut self, most: usize, fills: bool) {
        let all = 0..self.kernels.len();
        // A fourth power, so that a large loss at one M outweighs small ones at several.
        let losses_at = |sample: &Sample| {
            let best = all.clone().map(|kernel| sample.time(kernel));
            let best = best.fold(f64::INFINITY, f64::min);
            let losses = all
                .clone()
                .map(|kernel| (sample.time(kernel) / best).powi(4));
            losses.collect::<Vec<_>>()
        };
        let losses: Vec<_> = self.samples.iter().map(losses_at).collect();
        let add_best = |kept: &mut Vec<usize>| {
            let least = |losses: &Vec<f64>| {
                let kept = kept.iter().map(|&kernel| losses[kernel]);
                kept.fold(f64::INFINITY, f64::min)
            };
            let so_far: Vec<_> = losses.iter().map(least).collect();
            let with = |kernel: usize| {
                let each = losses.iter().zip(&so_far);
                (
                    each.map(|(losses, least)| least.min(losses[kernel]))
                        .sum::<f64>(),
                    kernel,
                )
            };
            let best = all
                .clone()
                .map(with)
                .min_by(|one, other| one.0.total_cmp(&other.0));
            let gains = |&(loss, _): &(f64, usize)| kept.is_empty() || loss < so_far.iter().sum();
            let best = best.filter(gains);
            kept.extend(best.map(|(_, kernel)| kernel));
        };
        let mut kept = Vec::new();
        // Greedily; then each is chosen again, four times over, now that the others are known.
        for _ in 0..5 * most {
            if kept.len() == most {
                kept.remove(0);
            }
            add_best(&mut kept);
        }
        let others: Vec<_> = all
            .filter(|kernel| fills && !kept.contains(kernel))
            .collect();
        kept.extend(others);
        kept.truncate(most);
        let pick = |all: &[f64]| kept.iter().map(|&kernel| all[kernel]).collect();
        for sample in &mut self.samples {
            (sample.estimates, sample.corrections) =
                (pick(&sample.estimates), pick(&sample.corrections));
        }
        self.kernels = kept.iter().map(|&kernel| self.kernels[kernel]).collect();
    }

    /// Builds each kernel, and those that copy its operands.
    fn build(&self, gemm: &Gemm) -> Result<(), Error> {
        let largest = with_rows(&self.problem, *self.rows.end());
        (self.kernels.par_iter()).try_for_each(|&kernel| gemm.plan_with(&largest, kernel).map(drop))
    }
}

/// A tile that was chosen to fit one M overhangs the others.
fn for_any_m(choice: Choice) -> Description {
    let mut kernel = choice.description;
    kernel.clipped |= kernel.can_clip() && kernel.tile[0] > LOW_TILE;
    kernel
}

fn with_rows(layer: &Problem, m: usize) -> Problem {
    Problem { m, ..*layer }
}

/// Values of M that are about M / `density` apart, and the last.
fn sampled(rows: &RangeInclusive<usize>, density: usize) -> impl Iterator<Item = usize> {
    let last = *rows.end();
    let next = move |&m: &usize| (m < last).then(|| (m + 1 + m / density).min(last));
    std::iter::successors(Some(*rows.start().max(&1).min(&last)), next)
}
