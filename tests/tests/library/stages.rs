//! How many stages a kernel has, and the lean store that makes room for one more.

use warpweave_kernels::Target::Sm90a;
use warpweave_kernels::element::Element::{BF16, E4M3, F32};
use warpweave_kernels::gemm::{Gemm, Matrix, Problem};
use warpweave_kernels::launch::{Device, Simulator};
use warpweave_tests::gemm::{Case, on_gpu, simulated};

use crate::edges::{assert_last_word_is_refused, named};

fn lean_kernels(gemm: &mut Gemm) {
    let [wide, narrow, fp8] = [(BF16, F32), (BF16, BF16), (E4M3, BF16)]
        .map(|(input, output)| Case::new([264, 280, 320], input, output));
    let mut down = narrow;
    down.d.1 = Matrix::column_major(264, 280);
    for (case, shape, options, splits) in [
        (narrow, "192x192x64_1x1_4_cooperative_tma", "_lean", 0),
        (wide, "176x256x64_1x2_4_cooperative_tma", "_swapped_lean", 0),
        (down, "256x176x64_2x1_4_cooperative_tma", "_lean", 0),
        (narrow, "128x160x64_1x1_6_pingpong_tma", "_streamk_lean", 2),
        (fp8, "96x192x128_1x1_5_cooperative_tma", "_swapped_lean", 0),
    ] {
        case.assert(gemm, Some(case.kernel(Sm90a, [shape, options], splits)));
    }
}

/// With so few clusters, each stores several tiles through the same buffers.
#[test]
fn lean_kernels_are_right() {
    let mut simulator = Simulator::new(Sm90a);
    simulator.resident_clusters = 2;
    lean_kernels(&mut Gemm::new(&Device::Simulator(simulator)));
}

#[test]
#[ignore = "needs a GPU"]
fn lean_kernels_are_right_on_the_gpu() {
    lean_kernels(&mut on_gpu());
}

#[test]
fn a_lean_store_makes_room_for_a_stage() {
    for (shape, usual) in [
        ("tnt_192x192x64_1x1_2_cooperative_tma", 3),
        ("tnt_176x256x64_1x1_2_cooperative_tma_swapped", 3),
        ("tnt_128x192x64_1x1_2_pingpong_tma", 4),
    ] {
        let most = |end: &str| named(end).with_most_stages().unwrap().stages;
        assert_eq!(most(shape), usual, "{shape}");
        assert_eq!(most(&format!("{shape}_lean")), usual + 1, "{shape}");
    }
}

#[test]
fn what_cannot_be_lean_is_refused() {
    assert_last_word_is_refused(&[
        "tnt_64x64x32_1x1_3_multistage2x2_direct_lean",
        "tnt_64x64x64_1x1_3_cooperative_direct_lean",
    ]);
}

#[test]
fn the_planner_offers_lean_kernels_only_for_a_stage_more() {
    let problem = Problem::new([693, 6032, 3936], BF16, BF16);
    let choices = simulated(Sm90a).candidates(&problem).unwrap();
    let kernels = choices.take(100).map(|choice| choice.description);
    let lean: Vec<_> = kernels.filter(|kernel| kernel.lean).collect();
    assert!(!lean.is_empty());
    for mut kernel in lean {
        kernel.lean = false;
        assert!(kernel.check().is_err(), "{kernel}");
    }
}
