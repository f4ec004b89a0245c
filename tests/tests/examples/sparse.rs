//! Sparse GEMMs: the example on each schedule, the MMAs by themselves, and what is refused.

use warpweave_kernels::element::{Element, Scalar, Storage, bf16, e4m3, e5m2, f16, tf32};
use warpweave_kernels::gemm::{Description, Schedule, SparseMatrix, Split};
use warpweave_kernels::launch::{Args, Built, Device};
use warpweave_kernels::*;

use crate::harness::{Outcome, compare, random, run};
use crate::programs::sparse_gemm::{check_one, kernel::sparse_gemm, pruned};

fn build(input: Element, change: impl Fn(&mut Description)) -> Result<Built, BuildError> {
    let mut description = Description::new(Target::Sm90a, input, Element::BF16);
    (description.tile, description.cluster) = ([128, 128, 128], [2, 1]);
    change(&mut description);
    sparse_gemm(Plan::new(description.target), description).build()
}

fn schedules(device: &Device) -> Outcome {
    let changes: [fn(&mut Description); 6] = [
        |d| (d.tile, d.cluster, d.stages, d.dependent_launch) = ([256, 64, 128], [2, 2], 2, true),
        |d| (d.schedule, d.tile, d.cluster) = (Schedule::Pingpong, [64, 40, 256], [1, 1]),
        |d| (d.tile, d.cluster, d.clipped) = ([192, 64, 64], [1, 2], true),
        |d| d.stages = 1,
        |d| d.split = Split::StreamK,
        |d| (d.split, d.cluster, d.stages) = (Split::Cluster, [2, 1], 2),
    ];
    for change in changes {
        let built = build(Element::BF16, change)?;
        let is_split = built.recipe().dims.iter().any(|dim| dim == "splits");
        let args = if is_split {
            Args::new().dim("splits", 2)
        } else {
            Args::new()
        };
        check_one::<bf16>(device, &built, [277, 136, 650], args)?;
    }
    Ok(())
}

fn types_and_edges(device: &Device) -> Outcome {
    let (sizes, fast) = ([70, 40, 301], |d: &mut Description| {
        d.fast_accumulation = true
    });
    check_one::<e5m2>(device, &build(Element::E5M2, fast)?, sizes, Args::new())?;
    check_one::<tf32>(
        device,
        &build(Element::TF32, |d| d.tile[2] = 64)?,
        sizes,
        Args::new(),
    )?;
    let built = build(Element::F16, |_| ())?;
    for sizes in [[1, 8, 1], [17, 8, 67], [16, 8, 0], [0, 8, 64]] {
        check_one::<f16>(device, &built, sizes, Args::new())?;
    }
    Ok(())
}

/// Checks a kernel of one tile of `[m, n, k]`, on whole numbers that every type sums exactly.
fn check_tile<T: Scalar + Storage>(
    device: &Device,
    built: &Built,
    [m, n, k]: [usize; 3],
) -> Outcome {
    let kept = match size_of::<T>() {
        4 => pruned::<f32>([m, k]),
        _ => pruned::<f16>([m, k]).into_iter().map(f16::to_f32).collect(),
    };
    let dense: Vec<T> = kept
        .iter()
        .map(|&x| T::from_f64(f64::from(x * 4.0).round()))
        .collect();
    let b: Vec<T> = random::<f64>(n * k, 2)
        .iter()
        .map(|x| T::from_f64((x * 4.0).round()))
        .collect();
    let (a, mut d) = (
        SparseMatrix::compress(&dense, [m, k])?,
        vec![f32::NAN; m * n],
    );
    let args = Args::new()
        .input("a", a.values().0, a.values().1)
        .input("metadata", a.metadata().0, a.metadata().1)
        .input("b", &b, [n, k])
        .output("d", &mut d, [m, n]);
    run(device, built, args)?;
    compare(built.name(), &d, 0.0, |i| {
        let terms = dense[i / n * k..][..k].iter().zip(&b[i % n * k..]);
        terms.map(|(a, b)| a.to_f64() * b.to_f64()).sum()
    })
}

fn tensors(p: &Plan, ty: Type<Dyn>) -> ([Global<Dyn>; 2], Global<u32>, Global<f32>) {
    let [m, n, k, stored, groups, words] = p.dims(["m", "n", "k", "stored", "groups", "words"]);
    (
        [
            p.input(ty, "a", &[m, stored], K_MAJOR),
            p.input(ty, "b", &[n, k], K_MAJOR),
        ],
        p.input(U32, "metadata", &[groups, words], ROW_MAJOR),
        p.output(F32, "d", &[m, n], ROW_MAJOR),
    )
}

const WARP_TILE: [usize; 3] = [64, 32, 128];

fn by_warps(target: Target, input: Element, k: usize) -> Result<Built, BuildError> {
    let (p, ty) = (Plan::new(target), Type::dynamic(input));
    let sum = Type::dynamic(if element::is_float(input) {
        Element::F32
    } else {
        Element::S32
    });
    let ([a, b], metadata, d) = tensors(&p, ty);
    let mma = p.sparse_warp_mma(
        Atom::sync([16, 8, k], ty, ty, sum),
        p.threads(128),
        [2, 2],
        WARP_TILE,
    );
    let kernel = p.body(move || {
        let acc = Var::new(mma.acc.filled(0.0));
        let a = (a.load((0, 0), mma.a), metadata.load((0, 0), mma.metadata));
        mma.run(&acc, a, b.load((0, 0), mma.b));
        d.store((0, 0), acc.get().cast(F32));
    });
    kernel.build()
}

fn warps(device: &Device) -> Outcome {
    for halved in 0..2 {
        let build = |input, k: usize| by_warps(Target::Sm80, input, k >> halved);
        check_tile::<bf16>(device, &build(Element::BF16, 32)?, WARP_TILE)?;
        check_tile::<tf32>(device, &build(Element::TF32, 16)?, WARP_TILE)?;
        check_tile::<i8>(device, &build(Element::S8, 64)?, WARP_TILE)?;
    }
    check_tile::<e4m3>(
        device,
        &by_warps(Target::Sm89, Element::E4M3, 64)?,
        WARP_TILE,
    )
}

/// A from registers, and a B that is transposed in shared memory.
fn a_in_registers(device: &Device) -> Outcome {
    let (p, ty) = (Plan::new(Target::Sm90a), Type::dynamic(Element::F16));
    let (([a, b], metadata, d), threads) = (tensors(&p, ty), p.threads(256));
    let tile = p.shared(
        ty,
        "tile",
        1,
        layout!(tile_to_shape(Layout_MN_SW64_Atom(f16), (64, 128))),
    );
    let (left, right) = (
        p.operand_a(ty, threads, [256, 64]),
        p.coalesced(ty, threads, [64, 128], 0),
    );
    let write = p.copy(right, tile);
    let atom = Atom::wgmma(32, ty, ty, Type::dynamic(Element::F32));
    let mma = p.sparse_mma(atom, threads, [256, 64, 128], left, tile);
    let kernel = p.body(move || {
        write.run(b.load((0, 0), right), 0);
        fence_async_proxy();
        threads.sync();
        let acc = mma.acc.uninitialized();
        mma.issue(
            &acc,
            (a.load((0, 0), left), metadata.load((0, 0), mma.metadata)),
            0,
            false,
        );
        mma.wait(0);
        d.store((0, 0), acc.get().cast(F32));
    });
    check_tile::<f16>(device, &kernel.build()?, [256, 64, 128])
}

crate::on_both_devices! {
    multiplies_on_each_schedule: schedules;
    multiplies_each_type_at_any_size: types_and_edges;
    multiplies_with_each_shape_of_mma_sp: warps;
    multiplies_from_registers: a_in_registers;
}

#[test]
fn newer_targets_promise_ordered_metadata() {
    for (target, is_ordered) in [(Target::Sm90a, false), (Target::Sm120f, true)] {
        let built = by_warps(target, Element::F16, 32).unwrap();
        assert_eq!(built.ptx().contains("ordered_metadata"), is_ordered);
        check_tile::<f16>(&Device::simulator(target), &built, WARP_TILE).unwrap();
    }
}

#[test]
fn a_matrix_that_is_not_sparse_is_refused_with_its_place() {
    fn refusal<T: Scalar>(dense: &[T], shape: [usize; 2]) -> String {
        SparseMatrix::compress(dense, shape)
            .unwrap_err()
            .to_string()
    }
    let mut dense = vec![bf16::NEG_ZERO; 40 * 71];
    SparseMatrix::compress(&dense, [40, 71]).unwrap();
    dense[33 * 71 + 68..][..3].copy_from_slice(&[
        bf16::ONE,
        bf16::NAN,
        bf16::MIN_POSITIVE_SUBNORMAL,
    ]);
    for (error, words) in [
        (
            refusal(&dense, [40, 71]),
            "not 2:4 sparse: row 33 has 3 nonzeros in columns 68 to 70",
        ),
        (
            refusal(&[0f32, 1.0, 2.0, 3.0], [1, 4]),
            "not 1:2 sparse: row 0 has 2 nonzeros in columns 2 to 3",
        ),
        (refusal(&dense, [40, 70]), "has 2840 elements, not 40 x 70"),
        (refusal(&dense, [usize::MAX, 2]), "has 2840 elements"),
        (refusal(&[0f64; 4], [1, 4]), "holds f64"),
    ] {
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn what_the_mainloop_cannot_honour_is_refused() {
    let changes: [(fn(&mut Description), _); 5] = [
        (|d| d.swapped = true, "no swapped operands"),
        (
            |d| *d = Description::new(Target::Sm80, Element::E4M3, Element::BF16),
            "on sm_90a",
        ),
        (|d| d.tile[2] = 96, "a multiple of 64"),
        (|d| d.tile[2] = 512, "at most 256 if fp8 sums are promoted"),
        (|d| d.tile[1] = 256, "the sum with its metadata"),
    ];
    for (change, words) in changes {
        let error = build(Element::E4M3, change).unwrap_err();
        assert!(error.message().contains(words), "{error}");
    }

    let built = build(Element::BF16, |_| ()).unwrap();
    let (zeros, words) = (vec![bf16::ZERO; 32 * 128], [0u32; 128]);
    for (stored, groups, message) in [
        (128, 2, "stores 2 of each 4"),
        (64, 1, "a row for each 16 of A"),
    ] {
        let mut d = zeros.clone();
        let args = Args::new()
            .input("a", &zeros, [32, stored])
            .input("metadata", &words, [groups, 64])
            .input("b", &zeros, [8, 128])
            .output("d", &mut d, [32, 8]);
        let error = built.simulate(args).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
#[ignore = "needs ptxas"]
fn mma_sp_assembles_with_no_spill_and_no_warning() {
    for target in [Target::Sm80, Target::Sm100f, Target::Sm120f] {
        warpweave_tests::ptxas::assemble_cleanly(&by_warps(target, Element::BF16, 32).unwrap())
            .unwrap();
    }
}
