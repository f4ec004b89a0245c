//! An operand that wgmma reads from shared memory.

use warpweave_layout::{Layout, Operand, composition};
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
