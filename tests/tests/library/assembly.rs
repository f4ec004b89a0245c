//! The assembler takes every kernel of the sample, with no spill and no serialized wgmma.

use rand::{Rng, SeedableRng, rngs::SmallRng};
use warpweave_kernels::Target;
use warpweave_kernels::element::Element::*;
use warpweave_kernels::gemm::{
    Activation, Description, Format, Gemm, Order, Packing, Problem, Quantization, Scales,
};
use warpweave_kernels::launch::Device;
use warpweave_tests::parallel::check_all;
use warpweave_tests::ptxas::assemble_cleanly;
use warpweave_tests::reader::round_trip;

use crate::sample::SAMPLE;

pub(crate) fn assemble(kernel: &Description) -> Result<(), String> {
    assemble_cleanly(&kernel.build().map_err(|error| error.to_string())?)
}

#[test]
fn the_sample_reads_back() {
    check_all(
        SAMPLE.iter(),
        || (),
        |(), kernel| round_trip(kernel.build().unwrap().ptx()),
    );
}

#[test]
#[ignore = "needs ptxas"]
fn the_sample_assembles_cleanly() {
    check_all(SAMPLE.iter(), || (), |(), kernel| assemble(kernel));
}

#[test]
#[ignore = "needs ptxas"]
fn the_planners_quantized_kernels_assemble_cleanly() {
    let gemm = Gemm::new(&Device::simulator(Target::Sm90a));
    let mut kernels = std::collections::HashSet::new();
    for [m, n, k] in [1, 16, 64, 256, 4096]
        .into_iter()
        .flat_map(|m| [[m, 28672, 4096], [m, 4096, 14336]])
    {
        let mut scaled = Problem::new([m, n, k], E4M3, BF16);
        scaled.block_scales = true;
        let packed = [
            (S8, S4, Scales::Columns, false),
            (BF16, S4, Scales::Groups(128), false),
            (F16, U4, Scales::Groups(32), true),
            (F16, S8, Scales::Groups(64), false),
        ]
        .map(|(activations, weights, scales, zeros)| {
            let quantization = Quantization::new(scales, zeros);
            Problem::quantized(
                m,
                Packing::new([k, n], activations, weights, quantization).unwrap(),
                BF16,
            )
        });
        let problems = packed.iter().chain([&scaled]);
        kernels.extend(problems.map(|problem| gemm.choose(problem).unwrap().description));
    }
    check_all(&kernels, || (), |(), kernel| assemble(kernel));
}

#[test]
#[ignore = "needs ptxas"]
fn the_planners_choices_for_random_layers_assemble_cleanly() {
    let gemm = Gemm::new(&Device::simulator(Target::Sm90a));
    let mut random = SmallRng::seed_from_u64(0);
    let mut size =
        |least: f64, most: f64| random.random_range(least.ln()..most.ln()).exp() as usize;
    let count = std::env::var("WARPWEAVE_DRAW").map_or(56, |count| count.parse().unwrap());
    let mut kernels = std::collections::HashSet::new();
    for index in 0..count {
        let (m, n, k) = (
            size(1.0, 8192.0),
            16 * size(64.0, 2048.0),
            128 * size(6.0, 160.0),
        );
        let groups = Quantization::new(Scales::Groups(128), false);
        // The gradients of a layer's input and weights read B, and both operands, across K.
        let across = |[m, n, k]: [usize; 3], order| {
            let mut problem = Problem::new([m, n, k], BF16, BF16);
            problem.a = Format::compact(BF16, order, [m, k]);
            problem.b = Format::compact(BF16, Order::RowMajor, [k, n]);
            problem
        };
        let mut problem = match index % 7 {
            0 | 1 => Problem::new([m, n, k], BF16, BF16),
            2 => Problem::new([m, n, k], E4M3, BF16),
            3 => across([m, k, n], Order::RowMajor),
            4 => across([n / 32 * 8, k / 4, m], Order::ColumnMajor),
            _ => Problem::quantized(m, Packing::new([k, n], BF16, S4, groups).unwrap(), BF16),
        };
        if index % 3 == 0 {
            (problem.fusion.bias, problem.fusion.activation) = (true, Activation::Gelu);
        }
        problem.c = (index % 5 == 0).then_some(problem.d);
        kernels.insert(gemm.choose(&problem).unwrap().description);
    }
    check_all(&kernels, || (), |(), kernel| assemble(kernel));
}

#[test]
#[ignore = "needs ptxas"]
fn the_largest_tiles_beside_c_assemble_cleanly() {
    let gemm = Gemm::new(&Device::simulator(Target::Sm90a));
    let mut problem = Problem::new([4096, 4224, 4096], BF16, BF16);
    problem.c = Some(problem.d);
    let mut tiles = std::collections::HashSet::new();
    let kernels = (gemm.candidates(&problem).unwrap().take(200))
        .map(|choice| choice.description)
        .filter(|kernel| kernel.tile[0] * kernel.tile[1] > 128 * 256)
        .filter(|kernel| tiles.insert((kernel.tile, kernel.swapped)));
    check_all(
        kernels.collect::<Vec<_>>(),
        || (),
        |(), kernel| assemble(&kernel),
    );
}
