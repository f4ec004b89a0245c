//! Each example checks its own result.

use warpweave_kernels::element::bf16;
use warpweave_kernels::launch::{Args, Device};
use warpweave_kernels::sim::LineCost;

use crate::harness::{Outcome, random};

macro_rules! examples {
    ($($name:ident $path:literal)*) => {$(
        #[path = $path]
        #[expect(dead_code, reason = "the test picks the device, in place of `main`")]
        pub(crate) mod $name;
    )*};
}

examples! {
    ampere_gemm "../../../crates/kernels/examples/ampere_gemm/main.rs"
    attention "../../../crates/kernels/examples/attention/main.rs"
    blackwell_gemm "../../../crates/kernels/examples/blackwell_gemm/main.rs"
    convolution "../../../crates/kernels/examples/convolution/main.rs"
    custom_epilogue "../../../crates/kernels/examples/custom_epilogue/main.rs"
    cute_gemm "../../../crates/kernels/examples/cute_gemm/main.rs"
    export "../../../crates/kernels/examples/export.rs"
    grouped_gemm "../../../crates/kernels/examples/grouped_gemm/main.rs"
    hopper_gemm "../../../crates/kernels/examples/hopper_gemm/main.rs"
    rms_norm "../../../crates/kernels/examples/rms_norm/main.rs"
    transpose "../../../crates/kernels/examples/transpose/main.rs"
    vector_add "../../../crates/kernels/examples/vector_add/main.rs"
    gathered_gemm "../../../crates/kernels/examples/gathered_gemm/main.rs"
    rope "../../../crates/kernels/examples/rope/main.rs"
    scan "../../../crates/kernels/examples/scan/main.rs"
    softmax "../../../crates/kernels/examples/softmax/main.rs"
    sparse_gemm "../../../crates/kernels/examples/sparse_gemm/main.rs"
    top_k "../../../crates/kernels/examples/top_k/main.rs"
    w4a8 "../../../crates/kernels/examples/w4a8/main.rs"
}

#[path = "../../../crates/kernels/examples/attention_variant/main.rs"]
mod attention_variant;
#[path = "../../../crates/kernels/examples/layouts.rs"]
mod layouts;

/// One key; a last tile of one row; whole tiles; and more blocks of keys than stages.
fn attention_at_other_lengths(device: &Device) -> Outcome {
    for n in [1, 129, 256, 530] {
        attention::check_one(device, [n, 64, 1], false)?;
        attention::check_one(device, [n, 64, 1], true)?;
    }
    Ok(())
}

crate::on_both_devices! {
    adds_vectors: vector_add::check;
    transposes: transpose::check;
    normalizes: rms_norm::check;
    multiplies_with_mma_sync: ampere_gemm::check;
    multiplies_with_wgmma: hopper_gemm::check;
    fuses_an_epilogue: custom_epilogue::check;
    multiplies_4_bit_weights: w4a8::check;
    multiplies_groups: grouped_gemm::check;
    multiplies_with_tiled_copies: cute_gemm::check;
    multiplies_gathered_rows: gathered_gemm::check;
    convolves: convolution::check;
    multiplies_a_sparse_matrix: sparse_gemm::check;
    rotates: rope::check;
    normalizes_long_rows: softmax::check;
    scans: scan::check;
    finds_the_greatest: top_k::check;
    attends: attention::check;
    attends_at_other_lengths: attention_at_other_lengths;
}

#[test]
fn multiplies_with_tcgen05() {
    blackwell_gemm::check(&crate::simulator()).unwrap();
}

#[test]
#[ignore = "needs ptxas"]
fn the_gemm_for_blackwell_assembles_with_no_spill() {
    warpweave_tests::ptxas::assemble_cleanly(&blackwell_gemm::GEMM.build().unwrap()).unwrap();
}

#[test]
fn prints_layouts() {
    layouts::main().unwrap();
}

#[test]
fn varies_the_attention_library() {
    attention_variant::main().unwrap();
}

fn cost_of(example: &str, args: Args) -> LineCost {
    let found = export::KERNELS.iter().find(|(name, _)| *name == example);
    let built = found.unwrap().1.build().unwrap();
    built.simulate(args).unwrap().costs.total()
}

#[test]
fn the_gemm_of_tiled_copies_has_no_bank_conflict() {
    let (a, mut d) = (random::<bf16>(128 * 256, 1), vec![bf16::NAN; 128 * 128]);
    let args = Args::new()
        .input("a", &a, [128, 256])
        .input("b", &a, [128, 256])
        .output("d", &mut d, [128, 128]);
    let cost = cost_of("cute_gemm", args);
    assert!(cost.wavefronts > 0);
    assert_eq!(cost.bank_conflicts, 0);
}

#[test]
fn the_transpose_has_no_bank_conflict_and_wastes_no_sector() {
    let (x, mut y) = (random::<f32>(128 * 128, 1), vec![0f32; 128 * 128]);
    let args = Args::new()
        .input("x", &x, [128, 128])
        .output("y", &mut y, [128, 128]);
    let cost = cost_of("transpose", args);
    assert!(cost.wavefronts > 0);
    assert_eq!(
        (cost.bank_conflicts, cost.sectors * 32),
        (0, cost.global_bytes)
    );
}

#[test]
fn the_timed_kernels_read_back() {
    for (name, kernel) in export::KERNELS {
        warpweave_tests::reader::round_trip(kernel.build_named(name).unwrap().ptx()).unwrap();
    }
}

#[test]
#[ignore = "needs ptxas"]
fn the_timed_kernels_assemble_with_no_spill_and_no_serialized_wgmma() {
    for (name, kernel) in export::KERNELS {
        warpweave_tests::ptxas::assemble_cleanly(&kernel.build_named(name).unwrap()).unwrap();
    }
}

#[test]
#[ignore = "needs ptxas"]
fn the_timed_tilings_assemble_with_no_spill_and_no_serialized_wgmma() {
    for (_, built) in export::tiled().unwrap() {
        warpweave_tests::reader::round_trip(built.ptx()).unwrap();
        warpweave_tests::ptxas::assemble_cleanly(&built).unwrap();
    }
}
