//! Each description equals the kernel that is traced from it.

use std::collections::HashSet;

use warpweave_kernels::element::Element;
use warpweave_kernels::gemm::{
    Activation, Choice, Description, Gemm, Major, Order, Schedule, Split, Store,
};
use warpweave_kernels::launch::{Built, Device};
use warpweave_ptx::{Op, Target, Unary};
use warpweave_tests::gemm::{Case, is_float8, on_gpu, width};
use warpweave_tests::parallel::check_all;

use crate::sample::SAMPLE;

macro_rules! same {
    ($what:literal, $traced:expr, $described:expr) => {
        let (traced, described) = ($traced, $described);
        if traced != described {
            return Err(format!(
                "{}: traced {traced:?}, described {described:?}",
                $what
            ));
        }
    };
}

pub(crate) fn compare(kernel: &Description) -> Result<(), String> {
    let built = kernel.build().map_err(|error| error.to_string())?;
    let mut ops = Vec::new();
    built
        .program()
        .unwrap()
        .for_each(|instruction| ops.push(&instruction.op));
    let checks = [arguments, instructions, tiles, epilogue];
    checks
        .iter()
        .try_for_each(|check| check(kernel, &built, &ops))
        .map_err(|why| format!("{kernel}: {why}"))
}

fn promotes(kernel: &Description) -> bool {
    is_float8(kernel.a.element) && !kernel.fast_accumulation
}

fn arguments(kernel: &Description, built: &Built, _: &[&Op]) -> Result<(), String> {
    let recipe = built.recipe();
    let tensor = |name| recipe.tensors.iter().find(|tensor| tensor.name == name);
    let matrix =
        |name| tensor(name).map(|tensor| (tensor.element, tensor.unit_mode, tensor.output));
    let d_mode = Some(usize::from(kernel.d_order == Order::RowMajor));
    same!("name", built.name().parse().ok(), Some(*kernel));
    same!("target", built.target(), kernel.target);
    same!(
        "A",
        matrix("a"),
        Some((
            kernel.a.element,
            Some(usize::from(kernel.a.major == Major::K)),
            false
        ))
    );
    same!(
        "B",
        matrix("b"),
        Some((
            kernel.b.element,
            Some(usize::from(kernel.b.major == Major::K)),
            false
        ))
    );
    same!("C", matrix("c"), kernel.c.map(|c| (c, d_mode, false)));
    same!("D", matrix("d"), Some((kernel.d, d_mode, true)));
    let fusion = kernel.fusion;
    same!(
        "vectors",
        ["scale_a", "scale_b", "bias"].map(|name| tensor(name).is_some()),
        [fusion.scale_a, fusion.scale_b, fusion.bias]
    );
    same!(
        "split",
        recipe.dims.iter().any(|dim| dim == "splits"),
        kernel.split == Split::StreamK
    );
    same!(
        "cluster",
        recipe.cluster.iter().product::<u32>() as usize,
        kernel.cluster[0] * kernel.cluster[1]
    );
    Ok(())
}

fn instructions(kernel: &Description, built: &Built, ops: &[&Op]) -> Result<(), String> {
    let has = |wanted: fn(&Op) -> bool| ops.iter().any(|op| wanted(op));
    let multistage = matches!(kernel.schedule, Schedule::Multistage { .. });
    same!(
        "mma.sync and cp.async",
        [
            has(|op| matches!(op, Op::Mma { .. })),
            has(|op| matches!(op, Op::CpAsync { .. }))
        ],
        [multistage; 2]
    );
    same!(
        "wgmma and TMA",
        [
            has(|op| matches!(op, Op::Wgmma { .. })),
            has(|op| matches!(op, Op::TensorLoad { .. }))
        ],
        [!multistage; 2]
    );
    same!(
        "multicast",
        has(|op| matches!(
            op,
            Op::TensorLoad {
                multicast: Some(_),
                ..
            }
        )),
        kernel.cluster != [1, 1]
    );
    same!(
        "dependent launch",
        [
            has(|op| matches!(op, Op::GridDependencyWait)),
            built.recipe().dependent_launch
        ],
        [kernel.dependent_launch; 2]
    );
    let mut types = [kernel.a.element, kernel.b.element, kernel.accumulator].map(Element::name);
    let mut majors = [kernel.a.major, kernel.b.major];
    if kernel.swapped {
        types.swap(0, 1);
        majors.swap(0, 1);
    }
    for op in ops {
        if let Op::Mma { form, .. } | Op::Wgmma { form, .. } = op {
            same!(
                "the MMA's types",
                [form.a, form.b, form.accumulator].map(|element| element.name()),
                types
            );
        }
        if let Op::Wgmma {
            form,
            transpose_a,
            transpose_b,
            ..
        } = op
        {
            let (traced, described) = (form.n as usize, kernel.tile[usize::from(!kernel.swapped)]);
            // Partial sums that are promoted may cover half of the tile at a time.
            let parts = if promotes(kernel) && traced < described {
                2
            } else {
                1
            };
            same!("wgmma's N", traced * parts, described);
            same!(
                "wgmma's transposes",
                [*transpose_a, *transpose_b],
                majors.map(|major| major == Major::MN)
            );
        }
    }
    Ok(())
}

/// The tile and the stages show in shared memory, and the schedule in how many sums the threads hold.
fn tiles(kernel: &Description, built: &Built, ops: &[&Op]) -> Result<(), String> {
    let (program, [m, n, k]) = (built.program().unwrap(), kernel.tile);
    let allocated = |name: &str| {
        program
            .allocations
            .iter()
            .find(|allocation| allocation.name == name)
            .map(|found| found.bytes as usize)
    };
    let mut rows = [m, n];
    if kernel.padded {
        let along_wgmmas_n = &mut rows[usize::from(!kernel.swapped)];
        *along_wgmmas_n = along_wgmmas_n.next_multiple_of(64);
    }
    same!(
        "the stages of A",
        allocated("a tile"),
        Some(kernel.stages * rows[0] * k * width(kernel.a.element))
    );
    same!(
        "the stages of B",
        allocated("b tile"),
        Some(kernel.stages * rows[1] * k * width(kernel.b.element))
    );

    let sums = ops.iter().flat_map(|op| match op {
        Op::Mma { d, .. } | Op::Wgmma { d, .. } => &d[..],
        _ => &[],
    });
    let bits: u32 = sums
        .collect::<HashSet<_>>()
        .iter()
        .map(|register| register.class.bits())
        .sum();
    let per_thread = bits as usize / kernel.accumulator.bits() as usize;
    let threads = program.threads as usize;
    let sharing_a_tile = match kernel.schedule {
        Schedule::Multistage { warps } => {
            same!("threads", threads, 32 * warps[0] * warps[1]);
            threads
        }
        Schedule::Pingpong => 128,
        _ => (threads - 1) / 128 * 128,
    };
    // With promotion, the MMAs write partial sums, which may be fewer or more.
    if !promotes(kernel) {
        same!("the sums of a tile", per_thread * sharing_a_tile, m * n);
    }
    Ok(())
}

fn epilogue(kernel: &Description, _: &Built, ops: &[&Op]) -> Result<(), String> {
    same!(
        "TMA store",
        ops.iter().any(|op| matches!(op, Op::TensorStore { .. })),
        kernel.store == Store::Tma
    );
    let smooth = ops.iter().any(|op| {
        matches!(
            op,
            Op::Unary {
                kind: Unary::Tanh | Unary::Ex2,
                ..
            }
        )
    });
    same!(
        "a smooth activation",
        smooth,
        matches!(
            kernel.fusion.activation,
            Activation::Gelu | Activation::Silu
        )
    );
    Ok(())
}

#[test]
fn every_pair_of_field_values_is_traced_as_described() {
    check_all(SAMPLE.iter(), || (), |(), kernel| compare(kernel));
}

fn verify(
    gemm: &mut Gemm,
    kernel: &Description,
    sizes: [usize; 3],
    splits: usize,
) -> Result<(), String> {
    let mut choice = Choice::from(*kernel);
    choice.splits = splits;
    Case::for_kernel(sizes, kernel)
        .verify(gemm, Some(choice))
        .map(drop)
}

#[test]
fn the_most_varied_kernels_are_right_on_the_simulator() {
    let simulator = || Gemm::new(&Device::simulator(Target::Sm90a));
    check_all(SAMPLE.iter().take(24), simulator, |gemm, kernel| {
        let [m, n, k] = kernel.tile;
        verify(gemm, kernel, [m + 9, n + 19, 2 * k + 5], 0)
    });
}

#[test]
#[ignore = "needs a GPU"]
fn every_pair_of_field_values_is_right_on_the_gpu() {
    check_all(SAMPLE.iter(), on_gpu, |gemm, kernel| {
        verify(gemm, kernel, [300, 333, 1111], 3)?;
        verify(gemm, kernel, [2100, 2300, 520], 0)
    });
}

#[test]
fn the_plain_kernel_of_each_type_exists() {
    use Element::*;
    for target in [Target::Sm89, Target::Sm90a, Target::Sm100f, Target::Sm120f] {
        for input in [BF16, F16, TF32, E4M3, E5M2, S8] {
            Description::new(target, input, F32).check().unwrap();
        }
    }
}
