//! Tiles that the CTAs of a cluster split along K.

use warpweave_kernels::Target::{Sm80, Sm90a};
use warpweave_kernels::element::Element::{BF16, E4M3, F16, F32, S4, S8, S32};
use warpweave_kernels::gemm::{
    Activation, Catalogue, Choice, Description, Gemm, Grouping, Mainloop, Problem, Split,
};
use warpweave_kernels::{K_MAJOR, Plan, Type};
use warpweave_tests::gemm::{Addend, Case, on_gpu, simulated};
use warpweave_tests::parallel::check_all;

use crate::assembly::assemble;

/// With ragged tiles, parts of unequal length, and parts that get no step.
fn cases() -> Vec<(Case, Choice)> {
    let exact = |sizes, input, output| Case {
        exact: true,
        ..Case::new(sizes, input, output)
    };
    let (mut fused, mut halves, mut scaled, mut batched) = (
        Case::new([70, 136, 450], BF16, BF16),
        exact([70, 40, 72], F16, F16),
        exact([70, 136, 640], E4M3, F32),
        exact([20, 72, 0], BF16, F32),
    );
    (fused.fusion.bias, fused.fusion.activation) = (true, Activation::Gelu);
    (fused.c, fused.beta) = (Addend::InPlace, 0.5);
    (halves.accumulator, halves.exact) = (Some(F16), false);
    scaled.block_scales = true;
    batched.d.1 = batched.d.1.with_batches(3, 20 * 72);
    [
        (fused, "128x64x64_3x1_3_cooperative_tma", "_pdl"),
        (halves, "64x32x64_4x1_2_cooperative_direct", ""),
        (scaled, "64x128x128_2x1_3_cooperative_tma", ""),
        (batched, "64x64x64_2x1_2_cooperative_tma", ""),
        (
            exact([37, 100, 1300], S8, S32),
            "16x64x128_8x1_2_cooperative_direct",
            "_swapped",
        ),
        (
            exact([100, 200, 700], BF16, BF16),
            "48x128x64_3x1_3_cooperative_tma",
            "_swapped",
        ),
        (
            Case::quantized([37, 100, 1024], BF16, S4, 128),
            "40x64x128_5x1_3_cooperative_tma",
            "",
        ),
        (
            Case::quantized([13, 200, 1408], BF16, S4, 128),
            "16x128x256_5x1_3_cooperative_direct",
            "_pdl",
        ),
        (
            exact([50, 64, 300], BF16, F32).gathered(9),
            "64x64x64_2x1_3_cooperative_tma",
            "",
        ),
    ]
    .map(|(case, shape, options)| {
        let choice = case.kernel(Sm90a, [shape, &format!("{options}_splitk")], 0);
        (case, choice)
    })
    .into()
}

fn check(gemm: &mut Gemm) {
    for (case, choice) in cases() {
        case.assert(gemm, Some(choice));
    }
}

#[test]
fn the_parts_add_up() {
    check(&mut simulated(Sm90a));
}

#[test]
#[ignore = "needs a GPU"]
fn the_parts_add_up_on_the_gpu() {
    check(&mut on_gpu());
}

#[test]
#[ignore = "needs ptxas"]
fn they_assemble_cleanly() {
    let kernels = cases().into_iter().map(|(_, choice)| choice.description);
    check_all(kernels, || (), |(), kernel| assemble(&kernel));
}

#[test]
fn it_is_a_candidate_and_needs_no_workspace() {
    let (gemm, problem) = (simulated(Sm90a), Problem::new([16, 1024, 2048], BF16, BF16));
    let mut likeliest = gemm.candidates(&problem).unwrap().take(12);
    let split = likeliest.find(|choice| choice.description.split == Split::Cluster);
    let plan = gemm.plan_with(&problem, split.unwrap()).unwrap();
    assert_eq!(plan.workspace_bytes(), 0);

    let listed = Catalogue::matching("sm90a_bf16_*_tnt_64x64x64_4x1_*_splitk").unwrap();
    assert_eq!(listed.iter().next().unwrap().split, Split::Cluster);
}

#[test]
fn each_cta_finishes_a_share_of_the_tile() {
    for (parts, swapped, share) in [
        (4, false, [64, 32]),
        (3, false, [64, 64]),
        (8, true, [8, 128]),
        (7, true, [16, 128]),
    ] {
        let p = Plan::new(Sm90a);
        let [m, n, k] = p.dims(["m", "n", "k"]);
        let input = |name, rows| p.input(Type::dynamic(BF16), name, &[rows, k], K_MAJOR);
        let mut kernel = Description::new(Sm90a, BF16, BF16);
        (kernel.tile, kernel.swapped, kernel.stages) = ([64, 128, 64], swapped, 2);
        (kernel.split, kernel.cluster) = (Split::Cluster, [parts, 1]);
        let main = Mainloop::plan(&p, kernel, input("a", m), input("b", n));
        assert_eq!(main.acc().shape(), share, "{kernel}");
    }
}

#[test]
fn what_cannot_be_split_so_is_refused() {
    let name = "sm90a_bf16_bf16_f32_void_bf16_tnt_64x64x64_2x1_3_cooperative_direct_splitk";
    type Change = fn(&mut Description);
    let changes: [(Change, &str); 5] = [
        (|kernel| kernel.cluster = [1, 1], "2x1 to 8x1"),
        (|kernel| kernel.cluster = [2, 2], "2x1 to 8x1"),
        (|kernel| kernel.target = Sm80, "sm_90"),
        (|kernel| kernel.grouping = Some(Grouping::M), "groups"),
        (
            |kernel| (kernel.tile, kernel.cluster) = ([256, 192, 64], [7, 1]),
            "shared memory",
        ),
    ];
    for (change, words) in changes {
        let mut kernel: Description = name.parse().unwrap();
        change(&mut kernel);
        let error = kernel.check().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    let error = format!("{name}_streamk").parse::<Description>();
    assert!(error.unwrap_err().to_string().contains("both"));
}
