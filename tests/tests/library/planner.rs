//! The planner's regret on measured times, and layers that are prepared for a range of M.

use std::collections::HashSet;

use warpweave_kernels::Target;
use warpweave_kernels::element::Element::{BF16, E4M3, F32, S4};
use warpweave_kernels::element::bf16;
use warpweave_kernels::gemm::planner::{Machine, Rates, estimate};
use warpweave_kernels::gemm::{
    Choice, Format, Gemm, MOST_PREPARED_KERNELS, Matrix, Operands, Order, Packing, Problem,
    Quantization, Scales,
};
use warpweave_kernels::launch::Device;
use warpweave_tests::timings::{Timed, load, regret};

fn library() -> Gemm {
    Gemm::new(&Device::simulator(Target::Sm90a))
}

fn with_rows(mut layer: Problem, m: usize) -> Problem {
    layer.m = m;
    layer
}

#[test]
fn the_regret_is_small_on_timings_that_the_fit_has_not_seen() {
    let held_out: Vec<_> = load().into_iter().filter(Timed::is_held_out).collect();
    let [mean, worst] = regret(&held_out, &Rates::FITTED);
    assert!(held_out.len() >= 50, "{}", held_out.len());
    assert!(mean < 1.03 && worst < 1.25, "{mean}, and {worst} at worst");
}

#[test]
fn dependent_launch_is_given_up_only_for_a_better_placement() {
    let is_dependent = |shape| {
        let choice = library().choose(&Problem::new(shape, BF16, BF16));
        choice.unwrap().description.dependent_launch
    };
    assert!(!is_dependent([312, 5392, 12352]));
    assert!(
        [[16, 5392, 12352], [512; 3], [8192; 3]]
            .into_iter()
            .all(is_dependent)
    );
}

#[test]
fn a_prepared_layer_keeps_to_its_kernels_and_loses_little() {
    let groups = Quantization::new(Scales::Groups(128), false);
    let packing = Packing::new([14336, 4096], BF16, S4, groups).unwrap();
    for layer in [
        Problem::new([0, 6144, 4096], BF16, BF16),
        Problem::quantized(0, packing, BF16),
    ] {
        let (plain, mut gemm) = (library(), library());
        let kernels = gemm.prepare(&layer, 1..=8192).unwrap();
        assert!(kernels.len() <= MOST_PREPARED_KERNELS);
        let loss = |m: usize| {
            let problem = with_rows(layer, m);
            let [own, best] = [&gemm, &plain].map(|gemm| gemm.choose(&problem).unwrap());
            assert!(kernels.contains(&own.description), "{problem}");
            let machine = Machine::of(gemm.device());
            let time = |choice: &Choice| estimate(&problem, choice, machine, &Rates::FITTED);
            (time(&own) / time(&best)).ln()
        };
        let rows = (0..=26).map(|step| 2f64.powf(f64::from(step) / 2.0) as usize);
        let mean = (rows.map(loss).sum::<f64>() / 27.0).exp();
        assert!(mean < 1.03, "{layer}: {mean}");
    }
}

#[test]
fn a_prepared_layer_runs_at_every_m_on_any_fork() {
    // A's rows are not aligned, unless it has only one.
    let (n, k, mut gemm) = (40, 301, library());
    let layer = Problem::new([0, n, k], BF16, BF16);
    let kernels = gemm.prepare(&layer, 1..=70).unwrap();
    let device = gemm.device().clone();
    let mut fork = Gemm::from(gemm.executor().fork(&device));
    for m in [1, 2, 33, 70] {
        let x: Vec<_> = (0..m * k)
            .map(|at| bf16::from(u8::from(at % k < 7)))
            .collect();
        let (weights, mut y) = (vec![bf16::ONE; n * k], vec![bf16::ZERO; m * n]);
        let operands = Operands::new(
            (&x, Matrix::row_major(m, k)),
            (&weights, Matrix::row_major(n, k).transposed()),
            (&mut y, Matrix::row_major(m, n)),
        );
        let choice = fork.choose(&operands.problem().unwrap()).unwrap();
        assert!(kernels.contains(&choice.description) && choice.reason.starts_with("prepared"));
        fork.run(operands).unwrap();
        assert!(y.iter().all(|&sum| sum == bf16::from(7u8)), "{m}");
    }
    let outside = fork.choose(&with_rows(layer, 71)).unwrap();
    assert!(!outside.reason.starts_with("prepared"));
}

#[test]
fn one_scale_for_one_row_finds_a_layer_with_row_scales() {
    let (n, k, mut gemm) = (64, 128, library());
    let mut layer = Problem::new([0, n, k], BF16, F32);
    layer.fusion.scale_a = true;
    gemm.prepare(&layer, 1..=4).unwrap();
    let built = gemm.executor().kernels().len();
    let (ones, scale, mut y) = (vec![bf16::ONE; n * k], vec![0.25f32], vec![0f32; n]);
    let operands = Operands::new(
        (&ones, Matrix::row_major(1, k)),
        (&ones, Matrix::row_major(n, k).transposed()),
        (&mut y, Matrix::row_major(1, n)),
    );
    gemm.run(operands.tensor_scale_a(&scale)).unwrap();
    assert_eq!(y, vec![32.0; n]);
    assert_eq!(gemm.executor().kernels().len(), built);
}

#[test]
fn timing_overrules_the_estimates() {
    let (layer, mut gemm) = (Problem::new([24, 4096, 4096], E4M3, BF16), library());
    let (likeliest, mut timed) = (gemm.choose(&layer).unwrap().description, HashSet::new());
    let kernels = gemm.prepare_timed(&layer, 24..=24, |gemm, plan| {
        let kernel = plan.choice().description;
        assert_eq!(gemm.choose(&layer)?.description, kernel);
        timed.insert(kernel);
        Ok(if kernel == likeliest { 1.0 } else { 1e-5 })
    });
    assert!(timed.contains(&likeliest) && timed.len() > 1);
    assert!(!kernels.unwrap().contains(&likeliest));
    assert!(timed.contains(&gemm.choose(&layer).unwrap().description));
}

#[test]
fn a_failed_timing_leaves_the_layer_as_it_was() {
    let (layer, mut gemm) = (Problem::new([24, 512, 512], BF16, BF16), library());
    let (before, mut seconds) = (gemm.choose(&layer).unwrap(), [1.0, 1.0, 0.0].into_iter());
    let error = gemm.prepare_timed(&layer, 24..=24, |_, _| Ok(seconds.next().unwrap()));
    assert_eq!(
        error.unwrap_err().to_string(),
        "a timing at M = 24 gave 0 seconds"
    );
    assert_eq!(gemm.choose(&layer).unwrap().reason, before.reason);
}

#[test]
fn what_cannot_be_prepared_is_named() {
    let (mut layer, mut gemm) = (Problem::new([0, 64, 64], BF16, BF16), library());
    let empty = std::ops::RangeInclusive::new(9, 8);
    let error = gemm.prepare(&layer, empty).unwrap_err().to_string();
    assert!(error.contains("rows") && error.contains("empty"), "{error}");
    let error = gemm
        .prepare(&layer, 1..=usize::MAX)
        .unwrap_err()
        .to_string();
    assert!(error.contains("the limit is"), "{error}");
    layer.d = Format::compact(BF16, Order::ColumnMajor, [8, 64]);
    let error = gemm.prepare(&layer, 1..=8).unwrap_err().to_string();
    assert!(error.contains("column-major"), "{error}");
}

#[test]
fn candidates_are_ranked_with_the_stages_that_they_have() {
    let (problem, gemm) = (Problem::new([4100, 4104, 4072], BF16, BF16), library());
    let machine = Machine::of(gemm.device());
    // One call in three is taken to be isolated.
    let time = |mut choice: Choice| {
        let following = estimate(&problem, &choice, machine, &Rates::FITTED);
        choice.description.dependent_launch = false;
        2.0 * following + estimate(&problem, &choice, machine, &Rates::FITTED)
    };
    let times: Vec<_> = gemm
        .candidates(&problem)
        .unwrap()
        .take(12)
        .map(time)
        .collect();
    assert!(times.iter().all(|&time| time >= times[0]), "{times:?}");
}

#[test]
fn a_pitch_counts_in_the_estimate_but_not_in_a_plan() {
    let (m, n, k, pitch, mut gemm) = (64, 64, 4296, 4352, library());
    let (x, mut y) = (vec![bf16::ONE; m * pitch], vec![0f32; m * n]);
    let rows = Matrix::row_major(m, k).with_pitch(pitch);
    let operands = Operands::new(
        (&x, rows),
        (&x, rows.transposed()),
        (&mut y, Matrix::row_major(m, n)),
    );
    let (padded, compact) = (
        operands.problem().unwrap(),
        Problem::new([m, n, k], BF16, F32),
    );
    assert_eq!(padded.pitches, [Some(pitch); 2]);
    assert_eq!(padded.to_string(), compact.to_string());

    let plan = gemm.plan(&compact).unwrap();
    let time = |problem| {
        estimate(
            problem,
            plan.choice(),
            Machine::of(gemm.device()),
            &Rates::FITTED,
        )
    };
    assert!(time(&padded) < time(&compact));
    gemm.run_plan(&plan, operands).unwrap();
    assert_eq!(y, vec![k as f32; m * n]);
}
