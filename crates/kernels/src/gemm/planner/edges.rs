//! The rows of a kernel's tiles that lie past M or N.

use crate::gemm::resources::{BOX_ACROSS_K, staged_rows};
use crate::gemm::{Description, Grouping, Major, Problem};

/// Fewer rows of zeros cost no more than the instructions that leave them out.
const ROWS_WORTH_CLIPPING: usize = 16;

/// The rows of each box of an operand that is not K-major.
pub(super) fn box_across_k(kernel: &Description, operand: usize) -> usize {
    1 << (staged_rows(kernel, operand) | BOX_ACROSS_K).trailing_zeros()
}

/// The rows of an operand that a stage holds beyond the tile's.
pub(super) fn padding(kernel: &Description, operand: usize) -> usize {
    staged_rows(kernel, operand) - kernel.tile[operand]
}

/// The rows of zeros that TMA writes in a step of an operand's last cluster of tiles.
pub(super) fn zero_rows(problem: &Problem, kernel: &Description, operand: usize) -> usize {
    // Past a group's end lies the next group, and packed weights are padded.
    let has_edge = match operand {
        0 => kernel.grouping != Some(Grouping::M) && !kernel.gathered,
        _ => kernel.quantization.is_none(),
    };
    let (size, covered) = (
        [problem.m, problem.n][operand],
        kernel.tile[operand] * kernel.cluster[operand],
    );
    let past = (covered - size % covered) % covered * usize::from(has_edge);
    // Boxes are skipped only in a tile that starts at a multiple of its stage's rows.
    if padding(kernel, operand) > 0 {
        return past + padding(kernel, operand);
    }
    match (kernel.clipped, [kernel.a, kernel.b][operand].major) {
        (false, _) => past,
        (true, Major::K) => 0,
        (true, Major::MN) => past % box_across_k(kernel, operand),
    }
}

/// `kernel`, clipped if it can be and that spares `problem` enough zeros.
pub(super) fn clipped_if_it_gains(problem: &Problem, kernel: Description) -> Description {
    let [with, without] = [true, false].map(|clipped| Description { clipped, ..kernel });
    let spared =
        |operand| zero_rows(problem, &without, operand) - zero_rows(problem, &with, operand);
    match kernel.can_clip() && spared(0).max(spared(1)) >= ROWS_WORTH_CLIPPING {
        true => with,
        false => without,
    }
}
