//! The kernels that real expert layers get, which have no spill and no serialized wgmma.

use std::collections::HashSet;

use warpweave_kernels::Target;
use warpweave_kernels::element::Element::{BF16, E2M1, E4M3};
use warpweave_kernels::gemm::{
    Activation, Grouping, Order, Packing, Problem, Quantization, Scales,
};
use warpweave_tests::gemm::simulated;
use warpweave_tests::parallel::check_all;
use warpweave_tests::ptxas::assemble_cleanly;

/// The experts, M, N and K, and whether it is the first GEMM of a layer.
const SHAPES: [([usize; 4], bool); 5] = [
    ([8, 8192, 28672, 4096], true),
    ([128, 32768, 1536, 2048], true),
    ([128, 32768, 2048, 768], false),
    ([128, 512, 1536, 2048], true),
    ([1, 16, 28672, 4096], false),
];

fn problems(([experts, m, n, k], is_first): ([usize; 4], bool)) -> Vec<Problem> {
    let packed = |element, group| {
        let quantization = Quantization::new(Scales::Groups(group), false);
        Problem::quantized(
            m,
            Packing::new([k, n], BF16, element, quantization).unwrap(),
            BF16,
        )
    };
    let (dense, mut scaled) = (
        Problem::new([m, n, k], BF16, BF16),
        Problem::new([m, n, k], E4M3, BF16),
    );
    scaled.block_scales = true;
    let mut all = vec![
        dense,
        scaled,
        packed(E2M1, 32),
        packed(E2M1, 16),
        packed(E4M3, 128),
    ];
    if experts > 1 {
        for problem in &mut all {
            (problem.grouping, problem.batches) = (Some(Grouping::M), experts);
        }
        let mut gradient = all[0];
        (gradient.m, gradient.k, gradient.grouping) = (k, m, Some(Grouping::K));
        (gradient.a.order, gradient.b.order) = (Order::ColumnMajor, Order::RowMajor);
        for mut problem in all.clone().into_iter().filter(|_| is_first) {
            (problem.fusion.gated, problem.fusion.activation) = (true, Activation::Silu);
            problem.gathered = Some(m / 2);
            all.push(problem);
        }
        let is_plain = |problem: &&Problem| problem.b.element == BF16;
        let mut biased = *all.iter().rfind(is_plain).unwrap();
        biased.fusion.bias = true;
        all.extend([gradient, biased]);
        if is_first {
            (biased.grouping, biased.batches, biased.gathered) = (None, 1, None);
            all.push(biased);
        }
    }
    all
}

#[test]
#[ignore = "needs ptxas"]
fn the_planners_choices_assemble_cleanly() {
    let gemm = simulated(Target::Sm90a);
    let choose = |problem| gemm.choose(&problem).unwrap().description;
    let kernels: HashSet<_> = SHAPES.into_iter().flat_map(problems).map(choose).collect();
    check_all(
        &kernels,
        || (),
        |(), kernel| assemble_cleanly(&kernel.build().unwrap()),
    );
}

#[test]
fn experts_get_the_tiles_that_were_fastest() {
    let gemm = simulated(Target::Sm90a);
    for &shape in &SHAPES[..3] {
        // The plain GEMMs of bf16, and of fp8 with block scales.
        for problem in &problems(shape)[..2] {
            let kernel = gemm.choose(problem).unwrap().description;
            assert_eq!(
                (&kernel.tile[..2], kernel.cluster),
                (&[128, 256][..], [1, 2])
            );
            assert!(!kernel.evict_b);
        }
    }
    let streaming = gemm.choose(&problems(SHAPES[3])[0]).unwrap();
    assert!(streaming.description.evict_b);
    let mxfp4 = gemm.choose(&problems(SHAPES[3])[2]).unwrap().description;
    assert_eq!((mxfp4.tile, mxfp4.stages), ([8, 128, 256], 4));
}
