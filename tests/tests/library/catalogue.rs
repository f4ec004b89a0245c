//! Listing and filtering the kernels.

use std::collections::HashSet;

use warpweave_kernels::element::Element::{BF16, F64};
use warpweave_kernels::gemm::{Activation, Catalogue, Description, Schedule};
use warpweave_ptx::Target;

fn matching(pattern: &str) -> Vec<Description> {
    Catalogue::matching(pattern).unwrap().iter().collect()
}

#[test]
fn each_kernel_is_listed_once_and_exists() {
    let kernels = matching("sm86_*");
    assert!(kernels.len() > 100);
    assert_eq!(kernels.iter().collect::<HashSet<_>>().len(), kernels.len());
    assert!(
        kernels
            .iter()
            .all(|kernel| kernel.target == Target::Sm86 && kernel.check().is_ok())
    );
}

#[test]
fn a_pattern_keeps_the_usual_kernels_that_it_matches() {
    let all = matching("sm90a_bf16_bf16_f32_void_bf16_*");
    let pingpong: Vec<_> = all
        .iter()
        .copied()
        .filter(|kernel| kernel.schedule == Schedule::Pingpong)
        .collect();
    assert!(!pingpong.is_empty() && pingpong.len() < all.len());
    assert_eq!(matching("SM90A_bf16_bf16_f32_void_bf16_*ping*"), pingpong);
    assert_eq!(matching("sm90a_bf16_*_nothing_like_it"), []);
}

#[test]
fn a_pattern_reaches_unusual_values_by_spelling_them() {
    let kernels = matching("sm90a_bf16_*_tnt_128x208x64_2x2_3_*_pdl_bias_gelu");
    assert!(!kernels.is_empty());
    for kernel in kernels {
        assert_eq!(
            (kernel.tile, kernel.cluster, kernel.stages),
            ([128, 208, 64], [2, 2], 3)
        );
        assert!(
            kernel.dependent_launch
                && kernel.fusion.bias
                && kernel.fusion.activation == Activation::Gelu
        );
    }
}

#[test]
fn fields_filter_both_lists_and_exact_names() {
    let mut catalogue = Catalogue::default();
    (catalogue.targets, catalogue.a, catalogue.c) = (vec![Target::Sm90a], vec![BF16], vec![None]);
    (catalogue.tiles[1], catalogue.stages) = (vec![80], vec![2, 3]);
    let kernels: Vec<_> = catalogue.iter().collect();
    assert!(
        kernels
            .iter()
            .all(|kernel| kernel.tile[1] == 80 && kernel.c.is_none() && kernel.stages <= 3)
    );

    let mut one = Catalogue::matching(&kernels[0].to_string()).unwrap();
    assert!(one.iter().eq([kernels[0]]));
    one.a = vec![F64];
    assert_eq!(one.iter().count(), 0);
}

#[test]
fn the_whole_space_is_enumerated_lazily() {
    let mut catalogue = Catalogue::default();
    catalogue.exhaustive = true;
    assert_eq!(
        catalogue.iter().take(1000).collect::<HashSet<_>>().len(),
        1000
    );
}

#[test]
fn a_name_that_cannot_be_built_is_refused_with_the_reason() {
    let refusal =
        Catalogue::matching("sm90a_bf16_bf16_f32_void_bf16_tnt_128x256x64_1x1_9_cooperative_tma")
            .unwrap_err();
    assert!(
        refusal.to_string().contains("cannot be built")
            && refusal.to_string().contains("shared memory"),
        "{refusal}"
    );
}

#[test]
fn patterns_in_cutlass_spelling_select_their_equivalents() {
    let named = |name: &str| name.parse::<Description>().unwrap();
    let hopper = "cutlass3x_sm90_tensorop_s64x128x16gemm_bf16_bf16_f32_void_bf16_128x128x64_2x1x1_0_tnn_align8_warpspecialized_pingpong";
    let stores = ["tma", "nosmem"].map(|store| named(&format!("{hopper}_epi_{store}")));
    assert_eq!(matching(&format!("{hopper}*")), stores);
    let ampere = named("cutlass_tensorop_s16816gemm_f16_128x128_64x4_nt_align8");
    assert_eq!(
        matching("cutlass_tensorop_s*gemm_f16_128x128_64x4_nt"),
        [ampere]
    );
}

fn exhaustively(pattern: &str) -> Catalogue {
    let mut catalogue = Catalogue::matching(pattern).unwrap();
    catalogue.exhaustive = true;
    catalogue
}

/// Walking the whole space for any of these would take days.
#[test]
fn a_pattern_that_matches_nothing_ends_an_exhaustive_list() {
    for pattern in [
        "*zzz*",
        "*gelu*relu*",
        "*_tnt_*_ntn_*",
        "*x1000x*",
        "sm80*pingpong*",
        "*multistage*tma*",
        "sm90a_bf16*fastaccum",
        "sm90a_f16_f16*_504x504x504_*",
        "*gemm*zzz*",
    ] {
        assert_eq!(exhaustively(pattern).iter().next(), None, "{pattern}");
    }
}

#[test]
fn narrowing_by_a_pattern_loses_no_kernel() {
    let unusual = [
        "sm90a_f16_f16_f16_void_f16_tnt_128x128x64_1x1_2_cooperative_tma",
        "sm90a_bf16_bf16_f32_void_bf16_ntt_200x256x64_2x4_3_cooperative_tma_swapped_padded",
        "sm90a_bf16_bf16_f32_void_bf16_tnt_192x192x64_1x1_4_cooperative_tma_lean",
    ]
    .map(|name| name.parse::<Description>().unwrap());
    for kernel in crate::sample::SAMPLE.iter().step_by(30).chain(&unusual) {
        let pattern = kernel.to_string().replacen("sm", "*", 1);
        let found = exhaustively(&pattern).iter().any(|own| own == *kernel);
        assert!(found, "{pattern}");
    }
}

#[test]
fn quantized_and_grouped_kernels_are_listed_where_a_pattern_spells_them() {
    for pattern in [
        "sm90a_bf16_s4_f32_void_bf16_tnt*",
        "sm80_f16_u4_f32_void_f16_tnt*_g64_zeros*",
        "sm90a_bf16_e2m1_f32_void_bf16_tnt*_g16_groupedm*",
        "sm89_e4m3_e4m3_f32_void_bf16_tnt_64x*blockscales*",
        "sm90a_bf16_bf16_f32_void_bf16_ntt_128x128x*groupedk*",
        "sm90a_bf16_bf16_f32_void_bf16_tnt_128x128x*groupedm_gathered_silu_gated",
    ] {
        let kernels = matching(pattern);
        assert!(!kernels.is_empty(), "{pattern}");
        for kernel in kernels {
            kernel.check().unwrap();
            assert_eq!(kernel.to_string().parse::<Description>().unwrap(), kernel);
        }
    }
}
