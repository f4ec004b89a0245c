//! 8-bit floats with a scale for each 1x128 of A and each 128x128 of B.

use warpweave_kernels::Target::{Sm89, Sm90a};
use warpweave_kernels::element::Element::{E4M3, F32};
use warpweave_kernels::gemm::{Gemm, Matrix, Operands};
use warpweave_kernels::launch::{Buffer, Error};
use warpweave_tests::gemm::{Case, on_gpu, simulated};

fn case(sizes: [usize; 3]) -> Case {
    Case {
        block_scales: true,
        exact: true,
        ..Case::new(sizes, E4M3, F32)
    }
}

fn every_size(gemm: &mut Gemm) {
    for sizes in [
        [1, 1, 1],
        [3, 130, 129],
        [70, 264, 400],
        [5, 8, 0],
        [20, 130, 1200],
    ] {
        case(sizes).assert(gemm, None);
    }
}

fn every_size_and_tile(gemm: &mut Gemm) {
    every_size(gemm);
    for (shape, last, splits) in [
        ("128x128x128_1x1_3_cooperative_tma", "", 0),
        ("256x128x128_1x2_3_cooperative_tma", "", 0),
        ("128x256x128_2x1_3_cooperative_tma", "_streamk", 2),
        ("64x128x256_1x1_3_pingpong_tma", "", 0),
        ("16x64x128_1x1_4_cooperative_direct", "_swapped_streamk", 3),
    ] {
        // The scales of a long K are loaded in several rounds.
        let case = case([70, 264, if splits == 0 { 1200 } else { 400 }]);
        case.assert(gemm, Some(case.kernel(Sm90a, [shape, last], splits)));
    }
}

#[test]
fn every_block_gets_its_own_scale() {
    every_size_and_tile(&mut simulated(Sm90a));
    every_size(&mut simulated(Sm89));
}

#[test]
#[ignore = "needs a GPU"]
fn every_block_gets_its_own_scale_on_the_gpu() {
    every_size_and_tile(&mut on_gpu());
}

#[test]
fn scales_of_the_wrong_shape_are_refused() {
    let (bytes, scales, mut d) = (vec![0u8; 256 * 256], vec![1f32; 512], vec![0f32; 256 * 256]);
    let square = Matrix::row_major(256, 256);
    let input = || Buffer::from(&bytes).cast(E4M3);
    let operands = Operands::new((input(), square), (input(), square), (&mut d, square))
        .block_scales(
            (&scales, Matrix::row_major(256, 1)),
            (&scales, Matrix::row_major(2, 2)),
        );
    let error: Error = simulated(Sm90a).run(operands).unwrap_err();
    let message = error.to_string();
    for part in ["block_scales_a", "256x1", "256x2"] {
        assert!(message.contains(part), "{message}");
    }
}
