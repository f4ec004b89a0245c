//! fp8 sums whose promotion lags behind the wgmmas.

use warpweave_kernels::Target::Sm90a;
use warpweave_kernels::element::Element::{E4M3, F32};
use warpweave_kernels::gemm::Gemm;
use warpweave_tests::gemm::{Case, on_gpu, simulated};
use warpweave_tests::parallel::check_all;

use crate::assembly::assemble;

/// Each lag with an odd and an even number of parts in a stage, in the widest tile that has it.
/// The flag is for block scales.
const KERNELS: [([&str; 2], bool); 11] = [
    (
        ["136x128x128_1x1_2_cooperative_tma", "_swapped_streamk"],
        false,
    ),
    (["128x112x128_2x1_3_cooperative_tma", ""], false),
    (["88x192x128_1x1_2_cooperative_tma", "_swapped"], false),
    (["96x256x128_1x1_2_cooperative_tma", "_swapped"], false),
    (["48x128x256_1x1_2_pingpong_tma", "_swapped_streamk"], false),
    (
        ["16x64x384_2x1_2_cooperative_direct", "_swapped_splitk"],
        false,
    ),
    (["200x64x128_1x1_2_pingpong_tma", "_swapped"], false),
    (["128x256x128_1x1_2_cooperative_tma", ""], false),
    (["64x64x128_1x1_1_cooperative_tma", ""], false),
    (["64x64x256_1x1_2_pingpong_tma", "_swapped"], true),
    (["128x64x128_1x1_2_cooperative_tma", "_streamk"], true),
];

fn case(k: usize, block_scales: bool) -> Case {
    Case {
        exact: true,
        block_scales,
        ..Case::new([140, 136, k], E4M3, F32)
    }
}

/// The first step, the rounds of two steps and the last odd one are different code.
fn any_number_of_steps(gemm: &mut Gemm) {
    for (name, block_scales) in KERNELS {
        let choice = case(128, block_scales).kernel(Sm90a, name, 0);
        for steps in [1, 2, 5] {
            let k = steps * choice.description.tile[2];
            case(k, block_scales).assert(gemm, Some(choice.clone()));
        }
    }
}

#[test]
fn every_part_is_added_once() {
    any_number_of_steps(&mut simulated(Sm90a));
}

#[test]
#[ignore = "needs a GPU"]
fn every_part_is_added_once_on_the_gpu() {
    any_number_of_steps(&mut on_gpu());
}

#[test]
fn an_empty_tile_is_refused() {
    for (name, block_scales) in KERNELS {
        for axis in 0..3 {
            let mut kernel = case(128, block_scales).kernel(Sm90a, name, 0).description;
            kernel.tile[axis] = 0;
            assert!(kernel.check().is_err(), "{kernel}");
        }
    }
}

#[test]
#[ignore = "needs ptxas"]
fn lagging_kernels_assemble_cleanly() {
    let kernels = KERNELS.map(|(name, scaled)| case(128, scaled).kernel(Sm90a, name, 0));
    check_all(&kernels, || (), |(), choice| assemble(&choice.description));
}
