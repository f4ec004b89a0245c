//! Clusters that share tiles of B take their items in another order than that of their numbers.

use warpweave_kernels::Target::Sm90a;
use warpweave_kernels::element::Element::{BF16, F32};
use warpweave_kernels::gemm::Gemm;
use warpweave_kernels::launch::{Device, Simulator};
use warpweave_tests::gemm::Case;

#[test]
fn a_grid_of_any_size_covers_every_tile() {
    for (clusters, m) in [(7, 144), (9, 336), (16, 432), (19, 480), (30, 816)] {
        let mut simulator = Simulator::new(Sm90a);
        simulator.resident_clusters = clusters;
        let gemm = &mut Gemm::new(&Device::Simulator(simulator));
        let case = Case::new([m, 192, 128], BF16, F32);
        for (name, splits) in [
            (["48x64x64_1x2_2_pingpong_tma", "_swapped_pdl"], 0),
            (["48x64x64_1x2_2_cooperative_tma", "_swapped_streamk"], 2),
            (["48x192x64_2x1_2_cooperative_tma", "_swapped_splitk"], 0),
        ] {
            case.assert(gemm, Some(case.kernel(Sm90a, name, splits)));
        }
    }
}
