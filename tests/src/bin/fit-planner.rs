//! Fits the planner's rates to `tests/timings` by Levenberg-Marquardt, and writes them into its source.

use std::fmt::Write;

use rayon::prelude::*;
use warpweave_kernels::gemm::planner::Rates;
use warpweave_tests::timings::{Timed, load, regret};

const FITTED: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../crates/kernels/src/gemm/planner/fitted.rs"
);
const ITERATIONS: usize = 14;
/// A kernel's weight falls by e for each such step that it lies behind the best, in log time.
const NEAR_BEST: f64 = 0.08;
/// How much of a problem's mean error is forgiven. Only the ranking of its kernels matters.
const FORGIVEN: f64 = 0.85;
/// Past this error in log time, the loss grows linearly.
const OUTLIER: f64 = 0.04;
/// The weight of a problem's regret beside its errors.
const REGRET: f64 = 1.5;
/// Estimates this close, in log time, are about equally likely to be chosen.
const TIED: f64 = 0.015;
/// A greater regret counts as this, since it may be that of a disturbed timing.
const LOST: f64 = 0.25;

/// The rates, each as the logarithm of its ratio to its prior.
fn rates(logs: &[f64]) -> Rates {
    let mut rates = Rates::PRIOR;
    for ((_, rate), log) in rates.iter_mut().zip(logs) {
        *rate *= log.exp();
    }
    rates
}

/// How firmly a rate is held at its prior. Two would otherwise trade off against the rest.
fn firmness(name: &str) -> f64 {
    match name {
        "memory_efficiency" | "wgmma" => 2.0,
        _ => 0.03,
    }
}

/// A kernel counts if it is near the best, as measured or as estimated.
fn weights(timed: &Timed, rates: &Rates) -> Vec<f64> {
    let (estimates, best) = (timed.estimates(rates), timed.best());
    let least = estimates.iter().copied().fold(f64::INFINITY, f64::min);
    let weights: Vec<_> = (estimates.iter().zip(&timed.kernels))
        .map(|(estimate, kernel)| (estimate / least).min(kernel.1 / best))
        .map(|behind| behind.powf(-1.0 / NEAR_BEST) + 0.03)
        .collect();
    let norm = weights.iter().sum::<f64>().sqrt();
    weights.iter().map(|weight| weight / norm).collect()
}

fn errors(timed: &Timed, weights: &[f64], rates: &Rates) -> Vec<f64> {
    let errors: Vec<_> = (timed.estimates(rates).iter().zip(&timed.kernels))
        .map(|(estimate, kernel)| (estimate / kernel.1).ln())
        .collect();
    let mean = dot(&errors, weights) / weights.iter().sum::<f64>();
    errors.iter().map(|error| error - FORGIVEN * mean).collect()
}

/// The log of the regret that is to be expected if estimates this close were tied.
fn soft_regret(timed: &Timed, rates: &Rates) -> f64 {
    let (estimates, best) = (timed.estimates(rates), timed.best());
    let least = estimates.iter().copied().fold(f64::INFINITY, f64::min);
    let odds = |estimate: &f64| (estimate / least).powf(-1.0 / TIED);
    let odds: Vec<_> = estimates.iter().map(odds).collect();
    let regrets = timed
        .kernels
        .iter()
        .map(|kernel| (kernel.1 / best).ln().min(LOST));
    dot(&regrets.collect::<Vec<_>>(), &odds) / odds.iter().sum::<f64>()
}

fn dot(one: &[f64], other: &[f64]) -> f64 {
    one.iter().zip(other).map(|(x, y)| x * y).sum()
}

/// Solves a positive definite system, whose rows end with their right-hand side.
fn solve(mut rows: Vec<Vec<f64>>) -> Vec<f64> {
    let size = rows.len();
    for at in 0..size {
        let pivot: Vec<_> = rows[at].iter().map(|x| x / rows[at][at]).collect();
        for row in &mut rows {
            let factor = row[at];
            row.iter_mut()
                .zip(&pivot)
                .for_each(|(x, y)| *x -= factor * y);
        }
        rows[at] = pivot;
    }
    rows.iter().map(|row| row[size]).collect()
}

/// Reweights the timings at `logs`, and takes one step that lowers their squared residuals.
fn improve(problems: &[Timed], firmness: &[f64], logs: &mut Vec<f64>, damping: &mut f64) {
    let start = rates(logs);
    let weights: Vec<_> = problems
        .iter()
        .map(|timed| weights(timed, &start))
        .collect();
    let errors_at = |logs: &[f64]| -> Vec<f64> {
        let (rates, each) = (rates(logs), problems.par_iter().zip(&weights));
        each.flat_map_iter(|(timed, weights)| errors(timed, weights, &rates))
            .collect()
    };
    let scales: Vec<_> = (errors_at(logs).iter().zip(weights.iter().flatten()))
        .map(|(error, weight)| (weight / (error / OUTLIER).hypot(1.0)).sqrt())
        .collect();
    let residuals = |logs: &[f64]| -> Vec<f64> {
        let timed = errors_at(logs).into_iter().zip(&scales).map(|(x, y)| x * y);
        let held = logs.iter().zip(firmness).map(|(x, y)| x * y.sqrt());
        let rates = rates(logs);
        let regrets = problems
            .par_iter()
            .map(|timed| REGRET * soft_regret(timed, &rates));
        timed
            .chain(held)
            .chain(regrets.collect::<Vec<_>>())
            .collect()
    };
    let now = residuals(logs);
    let slope = |rate: usize| -> Vec<f64> {
        let mut moved = logs.clone();
        moved[rate] += 1e-4;
        let moved = residuals(&moved).into_iter().zip(&now);
        moved.map(|(moved, now)| (moved - now) / 1e-4).collect()
    };
    let slopes: Vec<_> = (0..logs.len()).map(slope).collect();
    let row = |one: &Vec<f64>| {
        slopes
            .iter()
            .chain([&now])
            .map(|other| dot(one, other))
            .collect()
    };
    let system: Vec<Vec<f64>> = slopes.par_iter().map(row).collect();
    for _ in 0..8 {
        let mut damped = system.clone();
        (0..logs.len()).for_each(|at| damped[at][at] += *damping);
        let next: Vec<_> = logs.iter().zip(solve(damped)).map(|(x, y)| x - y).collect();
        let then = residuals(&next);
        if dot(&then, &then) < dot(&now, &now) {
            (*logs, *damping) = (next, *damping / 4.0);
            return;
        }
        *damping *= 5.0;
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (held_out, seen): (Vec<_>, Vec<_>) = load().into_iter().partition(Timed::is_held_out);
    let firmness: Vec<_> = rates(&[])
        .iter_mut()
        .map(|(name, _)| firmness(name))
        .collect();
    let (mut logs, mut damping) = (vec![0.0; firmness.len()], 0.01);
    for _ in 0..ITERATIONS {
        improve(&seen, &firmness, &mut logs, &mut damping);
    }

    let (mut fitted, mut fields) = (rates(&logs), String::new());
    for (name, rate) in fitted.iter_mut() {
        *rate = format!("{rate:.2e}").parse()?;
        writeln!(fields, "        {name}: {rate:?},")?;
    }
    let source = std::fs::read_to_string(FITTED)?;
    let (head, _) = source
        .split_once("= Rates {\n")
        .ok_or("no rates to replace")?;
    std::fs::write(FITTED, format!("{head}= Rates {{\n{fields}    }};\n}}\n"))?;
    for (which, problems) in [("fitted", seen), ("held out", held_out)] {
        let ([mean, worst], count) = (regret(&problems, &fitted), problems.len());
        println!("regret on {count} problems, {which}: {mean:.3}, and {worst:.3} at worst");
    }
    Ok(())
}
