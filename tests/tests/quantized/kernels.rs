//! Every kind of weights, tile and split.

use warpweave_kernels::Target::{self, Sm80, Sm90a};
use warpweave_kernels::element::Element::*;
use warpweave_kernels::element::bf16;
use warpweave_kernels::gemm::{Gemm, Matrix, Operands, Weights};
use warpweave_tests::gemm::{Case, PER_COLUMN, on_gpu, simulated};

fn every_kind(gemm: &mut Gemm) {
    let sizes = [5, 72, 328];
    for (activations, weights) in [
        (S8, S4),
        (S8, U4),
        (F16, S4),
        (F16, U4),
        (F16, S8),
        (F16, U8),
        (BF16, S4),
        (BF16, U4),
        (BF16, S8),
        (BF16, U8),
    ] {
        let groups: &[_] = match (activations, weights) {
            (S8, _) => &[0, PER_COLUMN],
            (BF16, U4) | (F16, S8) => &[0, PER_COLUMN, 32, 64, 128, 256],
            _ => &[128],
        };
        for &group in groups {
            let case = Case::quantized(sizes, activations, weights, group);
            case.assert(gemm, None);
            case.with_zeros().assert(gemm, None);
        }
    }
    for (activations, weights, group) in [
        (BF16, E2M1, 16),
        (F16, E2M1, 16),
        (BF16, E2M1, 32),
        (F16, E4M3, 128),
        (BF16, E4M3, PER_COLUMN),
        (BF16, E5M2, 32),
        (F16, E5M2, 0),
    ] {
        Case::quantized(sizes, activations, weights, group).assert(gemm, None);
    }
    // Rows that are not aligned, and longer than the quantizing kernel's step.
    Case::quantized([3, 9, 4101], F16, S8, PER_COLUMN)
        .quantizing_a()
        .assert(gemm, None);
    if gemm.device().target().has(Target::Sm89) {
        Case::quantized(sizes, BF16, E4M3, PER_COLUMN)
            .quantizing_a()
            .assert(gemm, None);
        Case::quantized([40, 200, 328], F16, E5M2, 128)
            .quantizing_a()
            .assert(gemm, None);
    }
}

fn every_size(gemm: &mut Gemm) {
    for sizes in [
        [1, 1, 1],
        [0, 8, 64],
        [3, 0, 64],
        [3, 9, 0],
        [17, 131, 77],
        [70, 264, 192],
        [300, 130, 130],
        [2, 24, 2000],
    ] {
        Case::quantized(sizes, S8, S4, PER_COLUMN).assert(gemm, None);
        Case::quantized(sizes, BF16, U4, 64)
            .with_zeros()
            .assert(gemm, None);
    }
}

/// A is the identity, so D is the weights. Each group of each column has a scale of its own size.
fn scales_of_every_size(gemm: &mut Gemm) {
    let (n, k, sizes) = (64, 256, [1e-30, 0.01, 1.99, 2.0, -3.0, 7e4, 1e30]);
    let values: Vec<i8> = (0..k * n).map(|at| (at % 17 % 16) as i8 - 8).collect();
    let scales: Vec<_> = (0..2 * n)
        .map(|at| bf16::from_f32(sizes[at / 3 % 7]))
        .collect();
    let weights = Weights::new(S4, (&values, Matrix::row_major(k, n))).unwrap();
    let weights = weights.with_scales(128, (&scales, Matrix::row_major(2, n)));
    let packed = weights.unwrap().pack(BF16).unwrap();
    let identity: Vec<_> = (0..k * k)
        .map(|at| bf16::from(u8::from(at % (k + 1) == 0)))
        .collect();
    let mut d = vec![bf16::NAN; k * n];
    let a = (&identity, Matrix::row_major(k, k));
    let operands = Operands::quantized(
        a,
        (packed.bytes(), packed.packing()),
        (&mut d, Matrix::row_major(k, n)),
    );
    let mut kernel = operands
        .problem()
        .unwrap()
        .description(gemm.device().target());
    kernel.tile = [32, 64, 128];
    let plan = gemm
        .plan_with(&operands.problem().unwrap(), kernel)
        .unwrap();
    gemm.run_plan(&plan, operands).unwrap();
    let weight = |at: usize| bf16::from(values[at]) * scales[at / n / 128 * n + at % n];
    assert!(d == (0..k * n).map(weight).collect::<Vec<_>>());
}

fn act_order(gemm: &mut Gemm) {
    for (sizes, group) in [([11, 40, 512], 128), ([3, 17, 301], 32)] {
        let case = Case::quantized(sizes, F16, U4, group).with_zeros();
        case.permuted().assert(gemm, None);
    }
}

fn every_tile(gemm: &mut Gemm, target: Target) {
    let shapes: &[_] = match target {
        Sm90a => &[
            "8x64x128_1x1_2_cooperative_direct",
            "16x128x256_1x1_3_cooperative_direct",
            "16x256x128_1x1_3_cooperative_direct",
            "48x192x64_1x1_4_cooperative_tma",
            "128x256x128_1x2_2_cooperative_tma",
            "256x128x64_2x1_3_cooperative_tma",
        ],
        _ => &[
            "16x64x128_1x1_3_multistage1x4_direct",
            "32x128x64_1x1_2_multistage1x2_direct",
            "128x128x64_1x1_4_multistage2x2_direct",
            "128x256x64_1x1_3_multistage2x4_direct",
        ],
    };
    let sizes = [70, 264, 576];
    for case in [
        Case::quantized(sizes, S8, S4, PER_COLUMN).with_zeros(),
        Case::quantized(sizes, BF16, U4, 32).with_zeros(),
        Case::quantized(sizes, F16, S8, 128),
    ] {
        for (index, shape) in shapes.iter().enumerate() {
            case.assert(
                gemm,
                Some(case.kernel(target, [shape, "_streamk"], index % 3)),
            );
        }
    }
}

macro_rules! on_each_device {
    ($($name:ident),*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn hopper() {
                $name(&mut simulated(Sm90a));
            }

            #[test]
            fn ampere() {
                $name(&mut simulated(Sm80));
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                $name(&mut on_gpu());
            }
        }
    )*};
}

on_each_device!(every_kind, every_size, act_order);

#[test]
fn a_scale_may_have_any_size() {
    for target in [Sm90a, Sm80] {
        scales_of_every_size(&mut simulated(target));
    }
}

#[test]
fn every_hopper_tile() {
    every_tile(&mut simulated(Sm90a), Sm90a);
}

#[test]
fn every_ampere_tile() {
    every_tile(&mut simulated(Sm80), Sm80);
}

#[test]
#[ignore = "needs a GPU"]
fn every_tile_on_a_gpu() {
    let mut gemm = on_gpu();
    for target in [Sm90a, Sm80] {
        if gemm.device().runs(target) {
            every_tile(&mut gemm, target);
        }
    }
}
