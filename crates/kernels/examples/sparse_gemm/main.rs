//! Compresses a 2:4 sparse matrix, and multiplies by it with sparse wgmma, in bf16 and in e4m3.

#[path = "../harness/mod.rs"]
mod harness;
pub(crate) mod kernel;

use harness::{Outcome, compare, random, run};
use warpweave_kernels::element::{Element, Scalar, Storage, bf16, e4m3};
use warpweave_kernels::gemm::SparseMatrix;
use warpweave_kernels::launch::{Args, Built, Device, View};
use warpweave_kernels::{Plan, Target};

pub(crate) fn main() -> Outcome {
    check(&harness::device(Target::Sm90a))
}

pub(crate) fn check(device: &Device) -> Outcome {
    let build =
        |input| kernel::sparse_gemm(Plan::new(Target::Sm90a), kernel::tiling(input)).build();
    check_one::<bf16>(device, &build(Element::BF16)?, [140, 264, 328], Args::new())?;
    check_one::<e4m3>(device, &build(Element::E4M3)?, [140, 264, 328], Args::new())
}

/// A random matrix in which only the larger half of each 4 neighbours is kept; of 32-bit types, each 2.
pub(crate) fn pruned<T: Scalar>([rows, columns]: [usize; 2]) -> Vec<T> {
    let (mut matrix, length) = (
        random::<T>(rows * columns, 1),
        if size_of::<T>() == 4 { 2 } else { 4 },
    );
    for chunk in matrix
        .chunks_mut(columns.max(1))
        .flat_map(|row| row.chunks_mut(length))
    {
        let mut order: Vec<usize> = (0..chunk.len()).collect();
        order.sort_by(|&i, &j| chunk[j].to_f64().abs().total_cmp(&chunk[i].to_f64().abs()));
        order
            .iter()
            .skip(length / 2)
            .for_each(|&at| chunk[at] = T::default());
    }
    matrix
}

pub(crate) fn check_one<T: Scalar + Storage>(
    device: &Device,
    built: &Built,
    [m, n, k]: [usize; 3],
    args: Args<'static>,
) -> Outcome {
    let pitch = k.next_multiple_of(16);
    let (dense, b) = (pruned::<T>([m, k]), random::<T>(n * pitch, 2));
    let a = SparseMatrix::compress(&dense, [m, k])?;
    let ((values, values_view), (metadata, metadata_view)) = (a.values(), a.metadata());
    let mut d = vec![bf16::NAN; m * n];
    let args = args
        .input("a", values, values_view)
        .input("metadata", metadata, metadata_view)
        .input("b", &b, View::strided([n, k], [pitch, 1]))
        .output("d", &mut d, [m, n]);
    run(device, built, args)?;
    compare(&format!("sparse GEMM of {}", T::ELEMENT), &d, 4e-3, |i| {
        let terms = dense[i / n * k..][..k].iter().zip(&b[i % n * pitch..]);
        terms.map(|(a, b)| a.to_f64() * b.to_f64()).sum()
    })
}
