//! An author's own epilogues, on each of the library's mainloops and schedulers.

use warpweave_kernels::element::{Element, Scalar, bf16, e4m3, f16};
use warpweave_kernels::gemm::{Description, Mainloop, Schedule, Split};
use warpweave_kernels::launch::{Args, Device, Simulator};
use warpweave_kernels::*;

const M: usize = 72;
const N: usize = 208;
const K: usize = 528;

/// Every mainloop, with and without swapped operands, with every way to split.
fn variants(input: Element) -> Vec<(Description, Option<usize>)> {
    let with = |target, schedule, swapped, cluster| {
        let mut description = Description::new(target, input, Element::F32);
        description.tile[..2].copy_from_slice(&[64, 64]);
        (description.schedule, description.swapped) = (schedule, swapped);
        description.cluster = cluster;
        description
    };
    let multistage = |warps| with(Target::Sm89, Schedule::Multistage { warps }, false, [1, 1]);
    let hopper = |schedule, swapped, cluster| with(Target::Sm90a, schedule, swapped, cluster);
    let mut wide = hopper(Schedule::Cooperative, true, [1, 1]);
    wide.tile[..2].copy_from_slice(&[16, 128]);
    let mainloops = [
        multistage([2, 2]),
        hopper(Schedule::Cooperative, false, [1, 1]),
        hopper(Schedule::Pingpong, false, [2, 1]),
        hopper(Schedule::Pingpong, true, [1, 1]),
        wide,
    ];
    let split = |mut description: Description, splits: Option<usize>| {
        description.split = splits.map_or(Split::Tiles, |_| Split::StreamK);
        (description, splits)
    };
    let schedulers = |mainloop| [None, Some(0), Some(3)].map(|splits| split(mainloop, splits));
    mainloops.into_iter().flat_map(schedulers).collect()
}

/// Small integers, so that every sum is exact.
fn integers<T: Scalar>(count: usize, seed: u64) -> Vec<T> {
    use rand::{Rng, SeedableRng};
    let mut random = rand::rngs::StdRng::seed_from_u64(seed);
    (0..count)
        .map(|_| T::from_f64(random.random_range(-3..=3).into()))
        .collect()
}

fn product<T: Scalar>(a: &[T], b: &[T]) -> Vec<f32> {
    let widened = |values: &[T]| values.iter().map(|x| x.to_f64() as f32).collect::<Vec<_>>();
    let (a, b) = (widened(a), widened(b));
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum();
    a.chunks(K)
        .flat_map(|row| b.chunks(K).map(move |column| dot(row, column)))
        .collect()
}

#[expect(unsafe_code, reason = "launching an author's kernel")]
fn launch(device: &Device, kernel: &Kernel<impl Body>, splits: Option<usize>, args: Args<'_>) {
    let args = splits.iter().fold(args, |args, &n| args.dim("splits", n));
    // SAFETY: the simulated tests run the same kernels on the same sizes, with every access checked.
    unsafe { device.run(&kernel.build().unwrap(), args) }.unwrap();
}

const fn mainloop(p: &Plan, description: Description) -> ([Dim; 2], Mainloop) {
    let [m, n, k] = p.dims(["m", "n", "k"]);
    let ty = Type::dynamic(description.a.element);
    let a = p.input(ty, "a", &[m, k], K_MAJOR);
    let b = p.input(ty, "b", &[n, k], K_MAJOR);
    ([m, n], Mainloop::plan(p, description, a, b))
}

/// Uses every kind of operand. `total` is added to in place, which shows a tile finished twice.
const fn everything(p: Plan, description: Description) -> Kernel<impl Body> {
    let ([m, n], main) = mainloop(&p, description);
    let rows = p.input(F32, "rows", &[m], ROW_MAJOR);
    let bias = p.input(BF16, "bias", &[n], ROW_MAJOR);
    let scale = p.input(F32, "scale", &[Dim::fixed(1)], ROW_MAJOR);
    let residual = p.input(F16, "residual", &[m, n], ROW_MAJOR);
    let total = p.output(F32, "total", &[m, n], ROW_MAJOR);
    let amax = p.output(F32, "amax", &[Dim::fixed(1)], ROW_MAJOR);
    let d = p.output(F16, "d", &[m, n], ROW_MAJOR);
    let store = p.store(main.acc(), d);
    let epilogue = move |sum: Fragment<f32>, at: Window| {
        let x = sum * rows.per_row(at, sum) + bias.per_column(at, sum).cast(F32);
        let x = x + residual.load(at, sum).cast(F32);
        total.store(at, total.load(at, sum) + x);
        // Past the last row a scale reads as 0, and only the clipping keeps 1 / 0 out.
        amax.update_amax(d.clip(at, x / rows.per_row(at, sum)));

        (x * scale.per_tensor()).saturating_cast(F16)
    };
    p.body(move || main.run(|sum, tile| store.run_with(sum.cast(F32), tile, epilogue)))
}

fn check_everything<T: Scalar + element::Storage>(device: impl Fn(Target) -> Device) {
    let (a, b) = (integers::<T>(M * K, 1), integers::<T>(N * K, 2));
    let rows: Vec<f32> = integers::<f32>(M, 3).into_iter().map(f32::exp2).collect();
    let bias = integers::<bf16>(N, 4);
    let (residual, scale) = (integers::<f16>(M * N, 5), vec![256.0f32]);
    let x: Vec<f32> = (product(&a, &b).iter().enumerate())
        .map(|(i, sum)| sum * rows[i / N] + bias[i % N].to_f32() + residual[i].to_f32())
        .collect();
    let saturated = |x: &f32| f16::from_f32((x * scale[0]).clamp(-65504.0, 65504.0));
    let expected: Vec<f16> = x.iter().map(saturated).collect();
    assert!(expected.contains(&f16::MAX) && expected.contains(&f16::MIN));
    for (description, splits) in variants(T::ELEMENT) {
        let (mut d, mut total) = (vec![f16::NAN; M * N], vec![0f32; M * N]);
        let mut amax = vec![0f32];
        let args = Args::new()
            .input("a", &a, [M, K])
            .input("b", &b, [N, K])
            .input("rows", &rows, [M])
            .input("bias", &bias, [N])
            .input("scale", &scale, [1])
            .input("residual", &residual, [M, N])
            .output("total", &mut total, [M, N])
            .output("amax", &mut amax, [1])
            .output("d", &mut d, [M, N]);
        let kernel = everything(Plan::new(description.target), description);
        launch(&device(description.target), &kernel, splits, args);
        let most = (0..M * N).fold(0.0, |most, i| (x[i] / rows[i / N]).abs().max(most));
        assert!(total == x && d == expected, "{description}, {splits:?}");
        assert_eq!(amax, [most], "{description}, {splits:?}");
    }
}

#[test]
fn one_closure_serves_every_mainloop_and_scheduler() {
    check_everything::<bf16>(Device::simulator);
}

#[test]
fn the_same_closure_serves_promoted_and_integer_sums() {
    check_everything::<e4m3>(Device::simulator);
    check_everything::<i8>(Device::simulator);
}

/// Stores whole tiles, into a D that is larger than the product.
const fn padded(p: Plan, description: Description) -> Kernel<impl Body> {
    let (_, main) = mainloop(&p, description);
    let d = p.output(F32, "d", &p.dims(["rows", "columns"]), ROW_MAJOR);
    let store = p.store(main.acc(), d);
    p.body(move || main.run(|sum, tile| store.run(sum.cast(F32), tile)))
}

/// One cluster takes every tile, so its stages hold the tile before.
#[test]
fn a_sum_is_zero_past_the_edges() {
    let (a, b) = (integers::<bf16>(M * K, 1), integers::<bf16>(N * K, 2));
    let [rows, columns] = [M, N].map(|size| size.next_multiple_of(64));
    let mut expected = vec![0f32; rows * columns];
    for (to, from) in expected.chunks_mut(columns).zip(product(&a, &b).chunks(N)) {
        to[..N].copy_from_slice(from);
    }
    let whole = |(kernel, splits): &(Description, Option<usize>)| {
        splits.is_none() && kernel.tile[..2] == [64, 64]
    };
    for (mut description, _) in variants(Element::BF16).into_iter().filter(whole) {
        description.clipped = description.target == Target::Sm90a;
        let mut d = vec![f32::NAN; rows * columns];
        let args = Args::new()
            .input("a", &a, [M, K])
            .input("b", &b, [N, K])
            .output("d", &mut d, [rows, columns]);
        let mut simulator = Simulator::new(description.target);
        simulator.resident_clusters = 1;
        let kernel = padded(Plan::new(description.target), description);
        launch(&Device::Simulator(simulator), &kernel, None, args);
        assert!(d == expected, "{description}");
    }
}

const fn swiglu(p: Plan, description: Description, width: usize) -> Kernel<impl Body> {
    let ([m, _], main) = mainloop(&p, description);
    let [h] = p.dims(["h"]);
    let d = p.output(F32, "d", &[m, h], ROW_MAJOR);
    let store = p.store(p.pairs(main.acc(), width), d);
    p.body(move || {
        main.run(|sum, tile| {
            let [gate, up] = sum.cast(F32).pairs(width);
            store.run((gate * 0.03125).map(Val::silu) * up, (tile.m, tile.n / 2));
        })
    })
}

fn check_swiglu(device: impl Fn(Target) -> Device) {
    let (a, b) = (integers::<bf16>(M * K, 1), integers::<bf16>(N * K, 2));
    let sums = product(&a, &b);
    for (description, splits) in variants(Element::BF16) {
        let is_multistage = matches!(description.schedule, Schedule::Multistage { .. });
        let width = match splits {
            None => 1,
            Some(0) if !is_multistage => 8,
            _ => 4,
        };
        let mut d = vec![f32::NAN; M * N / 2];
        let args = Args::new()
            .input("a", &a, [M, K])
            .input("b", &b, [N, K])
            .output("d", &mut d, [M, N / 2]);
        let kernel = swiglu(Plan::new(description.target), description, width);
        launch(&device(description.target), &kernel, splits, args);
        for (index, got) in d.iter().enumerate() {
            let first = index / width * width + index;
            let gate = sums[first] / 32.0;
            let wanted = gate / (1.0 + (-gate).exp()) * sums[first + width];
            assert!(
                (got - wanted).abs() <= 1e-5 * wanted.abs(),
                "{description}, groups of {width}: {got} at {index}, not {wanted}"
            );
        }
    }
}

#[test]
fn paired_columns_meet_within_a_thread_and_across_lanes() {
    check_swiglu(Device::simulator);
}

#[test]
fn mistakes_are_refused_with_their_numbers() {
    let refusal = |target, description, width| {
        let error = swiglu(Plan::new(target), description, width).check();
        error.unwrap_err().to_string()
    };
    let ampere = Description::new(Target::Sm80, Element::BF16, Element::F32);
    for (target, width, words) in [
        (
            Target::Sm80,
            3,
            "128 columns does not fall into pairs of groups of 3",
        ),
        (Target::Sm80, 8, "columns 8 apart are in different warps"),
        (Target::Sm86, 1, "is for sm_80, and the plan for sm_86"),
    ] {
        let message = refusal(target, ampere, width);
        assert!(
            message.contains(words) && message.contains(file!()),
            "{message}"
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_runs_the_same_closures() {
    let gpu = |_| Device::gpu().unwrap();
    check_everything::<bf16>(gpu);
    check_everything::<e4m3>(gpu);
    check_everything::<i8>(gpu);
    check_swiglu(gpu);
}
