//! Tiles that overhang their matrices, and multicast of tiles that have no equal slices.

use warpweave_kernels::Target::Sm90a;
use warpweave_kernels::element::Element::{BF16, F32, S4};
use warpweave_kernels::gemm::{Description, Gemm, Grouping, Matrix, Order, Problem, Split};
use warpweave_kernels::launch::{Built, Device, Simulator};
use warpweave_tests::gemm::{Case, on_gpu, simulated};

/// K goes several times round each ring, and in the long case so often that one lap loads zeros.
fn overhanging_tiles(gemm: &mut Gemm) {
    let [dense, long] = [576, 1664].map(|k| Case {
        exact: true,
        ..Case::new([137, 168, k], BF16, F32)
    });
    let mut across = dense;
    across.a.1 = Matrix::column_major(137, 576).with_pitch(144);
    across.b.1 = Matrix::row_major(576, 168);
    let packed = Case::quantized([137, 136, 576], BF16, S4, 64);
    // Its last tile ends at the tensor's end, but starts at no multiple of its rows.
    let grouped = dense.grouped(Grouping::M, &[9, 137]);
    for (case, shape, options, splits) in [
        (grouped, "96x64x64_1x2_2_cooperative_tma", "_swapped", 0),
        (long, "128x128x64_2x1_2_cooperative_tma", "", 0),
        (dense, "128x128x64_1x1_2_cooperative_tma", "_evictb", 0),
        (dense, "128x64x128_2x2_2_pingpong_tma", "", 0),
        (
            dense,
            "104x64x64_1x4_3_cooperative_tma",
            "_swapped_streamk",
            0,
        ),
        (
            dense,
            "88x192x64_4x2_2_cooperative_direct",
            "_swapped_streamk",
            2,
        ),
        (long, "64x64x64_2x1_2_cooperative_tma", "", 0),
        (dense, "40x64x128_1x2_3_pingpong_tma", "_swapped", 0),
        (
            dense,
            "56x128x64_4x1_3_cooperative_tma",
            "_swapped_splitk",
            0,
        ),
        (across, "128x256x64_1x1_2_cooperative_tma", "", 0),
        (across, "128x128x64_2x2_3_pingpong_tma", "_streamk", 2),
        (across, "256x64x128_1x4_2_cooperative_tma", "_swapped", 0),
        (across, "128x80x64_1x1_2_cooperative_tma", "_padded", 0),
        (across, "256x144x64_2x1_2_cooperative_tma", "_padded", 0),
        (
            across,
            "128x112x128_4x2_2_pingpong_tma",
            "_streamk_padded",
            2,
        ),
        (
            across,
            "72x128x64_1x2_3_cooperative_tma",
            "_swapped_padded",
            0,
        ),
        (
            across,
            "16x64x64_2x4_3_pingpong_direct",
            "_swapped_padded",
            0,
        ),
        (
            across,
            "48x64x64_3x1_3_cooperative_tma",
            "_swapped_splitk_padded",
            0,
        ),
        (packed, "104x64x64_1x2_3_cooperative_tma", "_evictb", 0),
    ] {
        for clipped in [false, true] {
            let mut choice = case.kernel(Sm90a, [shape, options], splits);
            choice.description.clipped = clipped;
            case.assert(gemm, Some(choice));
        }
    }
    // Four CTAs each load 8 rows of A's tile, and M ends before, in and after each of those.
    for m in [1, 7, 8, 9, 16, 23, 31, 32, 33, 56] {
        let case = Case {
            exact: true,
            ..Case::new([m, 256, 192], BF16, F32)
        };
        let name = ["32x64x64_1x4_2_cooperative_tma", "_swapped_clipped"];
        case.assert(gemm, Some(case.kernel(Sm90a, name, 0)));
    }
}

/// With so few clusters, an interior tile follows an overhanging one in the same stages.
#[test]
fn overhanging_tiles_are_right() {
    let mut simulator = Simulator::new(Sm90a);
    simulator.resident_clusters = 2;
    overhanging_tiles(&mut Gemm::new(&Device::Simulator(simulator)));
}

#[test]
#[ignore = "needs a GPU"]
fn overhanging_tiles_are_right_on_the_gpu() {
    overhanging_tiles(&mut on_gpu());
}

pub(crate) fn named(end: &str) -> Description {
    format!("sm90a_bf16_bf16_f32_void_bf16_{end}")
        .parse()
        .unwrap()
}

#[test]
fn only_an_edge_map_needs_a_newer_export() {
    for (end, version) in [
        ("tnt_128x128x64_1x1_4_cooperative_tma", 1),
        ("ntt_128x128x64_1x1_4_cooperative_tma_clipped", 1),
        ("tnt_128x128x64_1x1_4_cooperative_tma_clipped", 2),
    ] {
        let built = named(end).build().unwrap();
        let export = built.export();
        assert!(
            export.contains(&format!("\"version\": {version},")),
            "{end}"
        );
        assert_eq!(Built::import(&export).unwrap().recipe(), built.recipe());
    }
}

pub(crate) fn assert_last_word_is_refused(ends: &[&str]) {
    for end in ends {
        let (_, word) = end.rsplit_once('_').unwrap();
        let error = named(end).check().unwrap_err().to_string();
        assert!(error.contains(&format!("leave out `{word}`")), "{error}");
    }
}

#[test]
fn what_cannot_be_clipped_is_refused() {
    assert_last_word_is_refused(&[
        "tnt_64x64x32_1x1_3_multistage2x2_direct_clipped",
        "tnt_64x64x64_1x1_3_cooperative_tma_gathered_clipped",
    ]);
}

#[test]
fn what_cannot_be_padded_is_refused() {
    assert_last_word_is_refused(&[
        "ntt_64x96x32_1x1_3_multistage2x2_direct_padded",
        "tnt_64x80x64_1x1_3_cooperative_tma_padded",
        "ttt_80x64x64_1x1_3_cooperative_tma_swapped_padded",
        "ntt_64x128x64_1x1_3_cooperative_tma_padded",
        "ntt_64x80x64_1x1_3_cooperative_tma_groupedk_padded",
    ]);
}

#[test]
fn the_planner_pads_only_where_boxes_would_be_narrow() {
    let mut problem = Problem::new([2496, 2752, 4096], BF16, BF16);
    (problem.a.order, problem.b.order) = (Order::ColumnMajor, Order::RowMajor);
    let mut seen = [false; 2];
    for choice in simulated(Sm90a).candidates(&problem).unwrap().take(100) {
        let kernel = choice.description;
        let is_narrow = kernel.tile[..2].iter().any(|rows| rows % 32 > 0);
        assert_eq!(kernel.padded, is_narrow, "{kernel}");
        seen[usize::from(kernel.padded)] = true;
    }
    assert_eq!(seen, [true; 2]);
}

#[test]
fn the_planner_clips_only_a_kernel_that_overhangs() {
    let gemm = simulated(Sm90a);
    let mut seen = [false; 2];
    let problem = Problem::new([213, 4096, 4096], BF16, BF16);
    for choice in gemm.candidates(&problem).unwrap().take(100) {
        let kernel = choice.description;
        let past = |size: usize, mode: usize| {
            size.next_multiple_of(kernel.tile[mode] * kernel.cluster[mode]) - size
        };
        if kernel.split != Split::Cluster {
            assert_eq!(
                kernel.clipped,
                past(213, 0).max(past(4096, 1)) >= 16,
                "{kernel}"
            );
            seen[usize::from(kernel.clipped)] = true;
        }
    }
    assert_eq!(seen, [true; 2]);
}
