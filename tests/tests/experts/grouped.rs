//! The GEMM library with groups, a gather and a gate, in every mainloop.

use warpweave_kernels::Target;
use warpweave_kernels::element::Element::{self, *};
use warpweave_kernels::element::bf16;
use warpweave_kernels::gemm::{Gemm, Grouping, Matrix, Operands, Weights};
use warpweave_tests::gemm::{Case, PER_COLUMN, on_gpu, simulated, simulators};

/// Empty groups, groups of several tiles, and 11 rows that belong to none.
const ENDS: &[i32] = &[3, 3, 150, 219, 219];
/// More groups, and a longer run of empty ones, than a thread looks through at once.
const MANY_ENDS: &[i32] = &[
    1, 2, 3, 4, 5, 6, 7, 20, 29, 29, 29, 29, 29, 29, 29, 29, 29, 29, 30, 95,
];
const WILD_ENDS: &[i32] = &[i32::MIN, 70, 20, -1, 90, i32::MAX, 5];

fn exact(sizes: [usize; 3], input: Element) -> Case {
    Case {
        exact: true,
        ..Case::new(sizes, input, F32)
    }
}

fn block_scaled(sizes: [usize; 3]) -> Case {
    Case {
        block_scales: true,
        ..exact(sizes, E4M3)
    }
}

/// A weight gradient: both operands are contiguous across K.
fn gradient([m, n, k]: [usize; 3], input: Element) -> Case {
    Case {
        a: (input, Matrix::column_major(m, k)),
        b: (input, Matrix::row_major(k, n)),
        ..exact([m, n, k], input)
    }
}

fn with_vectors(mut case: Case) -> Case {
    (case.fusion.bias, case.fusion.scale_a, case.fusion.scale_b) = (true, true, true);
    case
}

/// Each kind of operands, with the planner's kernel.
fn planned(gemm: &mut Gemm) {
    let (sizes, has_fp8) = ([230, 48, 136], gemm.device().target().has(Target::Sm89));
    let mut kinds = vec![
        exact(sizes, BF16),
        Case::quantized(sizes, BF16, U4, 32).with_zeros(),
        Case::quantized(sizes, F16, E2M1, 16),
        Case::quantized(sizes, F16, S4, 32).permuted(),
        Case::quantized(sizes, BF16, S8, PER_COLUMN).quantizing_a(),
    ];
    if has_fp8 {
        kinds.push(block_scaled([230, 256, 160]));
        kinds.push(Case::quantized([230, 256, 160], BF16, E4M3, 128).quantizing_a());
    }
    for case in kinds {
        case.grouped(Grouping::M, ENDS).assert(gemm, None);
        case.grouped(Grouping::M, ENDS)
            .gathered(40)
            .gated()
            .assert(gemm, None);
    }
    let across = Case {
        b: (F16, Matrix::row_major(136, 48)),
        ..exact(sizes, F16)
    };
    for case in [
        exact([100, 37, 45], BF16).grouped(Grouping::M, WILD_ENDS),
        exact([100, 40, 48], BF16).grouped(Grouping::M, MANY_ENDS),
        exact([100, 40, 48], TF32).gathered(7),
        with_vectors(exact(sizes, F16)).grouped(Grouping::M, ENDS),
        with_vectors(across)
            .grouped(Grouping::M, ENDS)
            .gathered(300)
            .gated(),
        Case::quantized([40, 24, 200], BF16, E4M3, 128).grouped(Grouping::M, WILD_ENDS),
        (Case::quantized([40, 24, 1100], BF16, S4, 128).permuted()).grouped(Grouping::M, WILD_ENDS),
        gradient([72, 40, 230], BF16).grouped(Grouping::K, &[100, 100, 103, 219]),
        gradient([37, 45, 100], F16).grouped(Grouping::K, WILD_ENDS),
        gradient([40, 24, 100], TF32).grouped(Grouping::K, &[35, 64, 100]),
        with_vectors(exact([72, 40, 336], BF16)).grouped(Grouping::K, &[131, 136, 330]),
    ] {
        case.assert(gemm, None);
    }
}

/// Schedules and clusters that the planner does not pick for small problems.
fn named(gemm: &mut Gemm) {
    let (sizes, target) = ([230, 272, 136], Target::Sm90a);
    let dense = Case::new(sizes, BF16, BF16).grouped(Grouping::M, ENDS);
    let layer = |case: Case| case.grouped(Grouping::M, ENDS).gathered(50).gated();
    let across = gradient([200, 136, 230], BF16).grouped(Grouping::K, &[0, 150, 219]);
    let mut fused = layer(Case::new([230, 288, 136], BF16, BF16));
    fused.d.1.pitch = 144;
    for (case, kernel) in [
        (dense, ["128x256x64_1x2_3_cooperative_tma", ""]),
        (dense, ["192x96x64_2x1_2_cooperative_tma", ""]),
        (dense, ["256x64x64_1x1_2_cooperative_tma", ""]),
        (dense, ["64x128x64_2x1_3_pingpong_tma", ""]),
        (dense, ["16x128x64_1x1_3_cooperative_tma", "_swapped"]),
        (fused, ["128x256x64_2x1_3_cooperative_tma", ""]),
        (fused, ["128x96x64_1x2_3_pingpong_tma", ""]),
        (fused, ["32x128x64_1x1_3_cooperative_tma", "_swapped"]),
        (across, ["128x128x64_2x1_3_cooperative_tma", ""]),
        (across, ["64x64x64_1x2_2_pingpong_direct", ""]),
        (
            layer(block_scaled([230, 512, 256])),
            ["64x256x128_1x1_3_cooperative_tma", ""],
        ),
        (
            layer(block_scaled([230, 256, 256])),
            ["32x128x128_1x1_3_cooperative_tma", "_swapped"],
        ),
        (
            layer(Case::quantized([230, 288, 256], BF16, E2M1, 32)),
            ["128x128x64_2x1_3_cooperative_tma", "_swapped"],
        ),
    ] {
        case.assert(gemm, Some(case.kernel(target, kernel, 0)));
    }
}

/// The GEMM of `a`, 8 wide, by a B of `group + 1` for each group; along K, of its transpose by itself.
fn small(gemm: &mut Gemm, along: Grouping, a: &[f32], ends: &[i32]) -> Vec<f32> {
    let (rows, groups) = (a.len(), ends.len());
    let a: Vec<_> = a.iter().flat_map(|&row| [bf16::from_f32(row); 8]).collect();
    let b: Vec<_> = (0..64 * groups)
        .map(|index| bf16::from_f32((index / 64 + 1) as f32))
        .collect();
    let (of_a, each) = (
        Matrix::row_major(rows, 8),
        Matrix::row_major(8, 8).with_batches(groups, 64),
    );
    let mut d = vec![
        f32::NAN;
        if along == Grouping::M {
            8 * rows
        } else {
            64 * groups
        }
    ];
    let operands = match along {
        Grouping::M => Operands::new((&a, of_a), (&b, each), (&mut d, of_a)),
        _ => Operands::new((&a, of_a.transposed()), (&a, of_a), (&mut d, each)),
    };
    gemm.run_host(None, operands.grouped(along, ends)).unwrap();
    d.into_iter()
        .step_by(if along == Grouping::M { 8 } else { 64 })
        .collect()
}

fn known_pitfalls(gemm: &mut Gemm) {
    let (mut a, ends) = (vec![1.0; 230], [100, 100, 219]);
    a[219..].fill(f32::NAN);
    let expected = [vec![8.0; 100], vec![24.0; 119], vec![0.0; 11]].concat();
    assert_eq!(small(gemm, Grouping::M, &a, &ends), expected);
    assert_eq!(small(gemm, Grouping::K, &a, &ends), [100.0, 0.0, 119.0]);
    assert_eq!(
        small(gemm, Grouping::K, &[2.0; 8], &[3, 3, 8, 8]),
        [12.0, 0.0, 20.0, 0.0]
    );
    assert_eq!(small(gemm, Grouping::K, &[], &[0; 4]), [0.0; 4]);
    assert_eq!(small(gemm, Grouping::M, &[], &[0; 4]), [0f32; 0]);
}

#[test]
fn the_planners_kernels_are_right_on_hopper() {
    planned(&mut simulated(Target::Sm90a));
}

#[test]
fn the_planners_kernels_are_right_with_mma_sync() {
    planned(&mut simulated(Target::Sm89));
}

#[test]
fn every_schedule_is_right() {
    named(&mut simulated(Target::Sm90a));
}

#[test]
fn empty_groups_give_zeros_and_unused_rows_stay_out() {
    simulators().iter_mut().for_each(known_pitfalls);
}

#[test]
fn operands_that_disagree_are_refused() {
    let gemm = &mut simulated(Target::Sm90a);
    let (dense, packed) = (
        exact([8, 16, 8], BF16),
        Case::quantized([8, 16, 64], BF16, S4, 32),
    );
    let (mut miscounted, mut halved, mut added) = (
        dense.grouped(Grouping::M, ENDS),
        dense.gated(),
        dense.gated(),
    );
    miscounted.groups = Some((Grouping::M, &[1, 2]));
    halved.d.1.columns = 16;
    added.c = warpweave_tests::gemm::Addend::InPlace;
    added.beta = 1.0;
    for (case, words) in [
        (miscounted, "has 2 values, but the number of groups is 5"),
        (
            halved,
            "`b` has 16 columns, but a gate makes 2 of them into each of the 16 of `d`",
        ),
        (added, "`c` cannot be added to a gated product"),
        (
            exact([8, 24, 8], BF16).gated(),
            "has 24 columns, but each half of a gate needs a multiple of 8",
        ),
        (
            block_scaled([8, 128, 16]).gated(),
            "needs a multiple of 128",
        ),
        (
            dense.grouped(Grouping::K, ENDS).gathered(4),
            "divides k, which rules out",
        ),
        (
            packed.grouped(Grouping::K, &[64]),
            "divides k, which rules out",
        ),
    ] {
        let why = case.verify(gemm, None).unwrap_err();
        assert!(why.contains(words), "{why}");
    }
    let ones = Weights::new(S4, (&[1i8; 16 * 64], Matrix::row_major(64, 16))).unwrap();
    for (weights, words) in [
        (
            ones.clone().gated(),
            "`b` is packed for a gate, but the call lacks one",
        ),
        (
            Weights::stack(&[ones.clone(), ones]).unwrap(),
            "`b` is a stack of 2 weights",
        ),
    ] {
        let (packed, x, mut y) = (weights.pack(BF16).unwrap(), [bf16::ONE; 64], [0f32; 16]);
        let operands = Operands::quantized(
            (&x, Matrix::row_major(1, 64)),
            (packed.bytes(), packed.packing()),
            (&mut y, Matrix::row_major(1, 16)),
        );
        let why = gemm.run(operands).unwrap_err().to_string();
        assert!(why.contains(words), "{why}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu() {
    let gemm = &mut on_gpu();
    planned(gemm);
    named(gemm);
    known_pitfalls(gemm);
}
