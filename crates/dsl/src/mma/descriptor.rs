//! An operand that wgmma reads from shared memory.

use warpweave_layout::{Layout, MmaAtom, Operand, composition, tiled_mma};
use warpweave_ptx as ptx;

use super::Tiling;
use crate::message::{Planned, algebra, ensure, tri};
use crate::plan::SharedPart;
use crate::sync::Stage;
use crate::tensor::descriptor::{Descriptors, Pattern};
use crate::tensor::offsets::traced_at;
use crate::trace::warp::{WARP, WARPGROUP};

#[derive(Clone, Copy)]
pub(super) struct SharedOperand {
    pub(super) descriptors: Descriptors,
    /// From a warpgroup to its offset.
    groups: Layout,
}

/// `tiling`, with N rounded up if its one wgmma ends inside the last swizzle atom of an MN-major B.
/// No layout has just the rows that it reads, but a descriptor does not say where they end.
const fn with_padding(
    tiling: Tiling,
    operand: Operand,
    part: &SharedPart,
    pattern: Pattern,
) -> Planned<Tiling> {
    let (atom, [m, n, k], rows) = (tiling.mma.atom(), tiling.tile, part.shape()[0]);
    let is_padded = matches!(operand, Operand::B)
        && pattern.transposed
        && !atom.is_sparse()
        && atom.shape()[1] as usize == n
        && n < rows
        && n.next_multiple_of(pattern.width) == rows;
    if !is_padded {
        return Ok(tiling);
    }
    let wider = algebra!(MmaAtom::wgmma(
        rows as i64,
        atom.element(Operand::A),
        atom.element(Operand::B),
        atom.element(Operand::C),
        false
    ));
    Ok(Tiling {
        mma: algebra!(tiled_mma(wider, tiling.mma.atom_layout())),
        role: tiling.role,
        tile: [m, rows, k],
    })
}

impl SharedOperand {
    pub(super) const fn planned(
        tiling: &Tiling,
        operand: Operand,
        part: &SharedPart,
    ) -> Planned<SharedOperand> {
        let (tiling, pattern) = (
            tri!(tiling.storing(operand)),
            tri!(Pattern::of(part, "wgmma")),
        );
        ensure!(
            !tiling.mma.atom().is_sparse()
                || pattern.transposed
                || pattern.width * part.bytes() != 32,
            "a sparse wgmma reads 64 bytes of each row of `{part.name}`, whose swizzle has rows of 32\n\
             help: use an `smem_atom` of 64 or 128 bytes"
        );
        ensure!(
            !pattern.transposed || part.bytes() == 2,
            "`{part.name}`, {part.layout}, is not contiguous along K, and wgmma transposes only \
             f16 and bf16, not {part.element}\n\
             help: make it K-major"
        );
        let tiling = tri!(with_padding(tiling, operand, part, pattern));
        tri!(pattern.check_rows(part, tiling.mma.atom().shape()[operand.axes()[0]] as usize));
        let [piece, pieces] = tri!(part.divided(tiling.shape(operand)));
        let Ok(held) = tiling.mma.partition(operand, piece) else {
            return Err(pattern.inexpressible(part));
        };
        let warpgroups = algebra!(Layout::line(
            (tiling.role.threads() / WARPGROUP) as i64,
            WARPGROUP as i64
        ));
        let (groups, values) = (
            algebra!(composition(held.mode(0), warpgroups.tiler())),
            held.mode(1),
        );
        let instructions = algebra!(Layout::from_modes(&[values.mode(1), values.mode(2)]));
        let layouts = [values.mode(0), instructions, pieces, groups];
        Ok(SharedOperand {
            descriptors: tri!(Descriptors::new(part, pattern, layouts)).0,
            groups,
        })
    }

    pub(super) fn is_transposed(&self) -> bool {
        self.descriptors.pattern.transposed
    }

    /// From an instruction to its descriptor. Trace each just before its wgmma: if those of a long group
    /// are all live at once, ptxas gives up on uniform registers for the whole kernel.
    pub(super) fn of(&self, tiling: &Tiling, stage: Stage) -> impl Fn(usize) -> ptx::Operand {
        let group = traced_at(&self.groups, tiling.role.warp() / (WARPGROUP / WARP));
        self.descriptors.by_number(stage, group)
    }
}
