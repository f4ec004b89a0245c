//! Each warp's own way out through shared memory, which needs no barrier between warps.
//!
//! The sum of dQ is scratch, so it keeps the accumulators' order: blocks of 16 queries by 8 columns,
//! in which each lane has 4 neighbouring values. That takes 16-byte stores, and has no bank conflict.

use super::super::batch::Batch;
use super::super::swizzled;
use super::Spec;
use crate::{
    Dim, Dyn, F32, Fragment, Global, Plan, ROW_MAJOR, Registers, Role, Shared, Stage, Transfer,
    Val, Window, commit_stores, fence_async_proxy, layout, space, wait_stores,
};

/// The rows that a warp holds of an accumulator.
pub(super) const WARP_ROWS: usize = 16;
/// The columns of a block of dQ, and its values.
pub(super) const BLOCK_COLUMNS: usize = 8;
const BLOCK: usize = WARP_ROWS * BLOCK_COLUMNS;
/// The columns of 16 bits that fill a cache line.
const LINE: usize = 64;

/// The extents of the sum of dQ: a block's place along the columns, its values, its place along the
/// queries, and the head.
pub(in crate::attention) fn dq_extents(queries: usize, size: usize, heads: usize) -> [usize; 4] {
    [size / BLOCK_COLUMNS, BLOCK, queries / WARP_ROWS, heads]
}

pub(super) fn dq_sum(p: &Plan, spec: &Spec, batch: &Batch) -> Global<f32> {
    let ([rows], columns) = (p.dims(["dq_blocks"]), spec.sizes[0] / BLOCK_COLUMNS);
    let modes = [Dim::fixed(columns), Dim::fixed(BLOCK), rows, batch.heads];
    p.output(F32, "dq_sum", &modes, ROW_MAJOR)
}

/// The blocks from `column` on of the queries at `padded`, a window in the statistics.
pub(super) fn dq_window(padded: Window, column: Val<i32>) -> Window {
    let (block, head) = (padded.origin(0).natural() / WARP_ROWS, padded.origin(2));
    (column.natural() / BLOCK_COLUMNS, 0, block, head).into()
}

/// A warp's blocks of dQ, one to a row. Their values are in the order of an accumulator of `columns`.
pub(super) fn dq_blocks(p: &Plan, warps: Role, columns: usize) -> Registers<f32> {
    p.coalesced(F32, warps, [columns / BLOCK_COLUMNS, BLOCK], 1)
}

/// Stores a warp's rows of an accumulator in whole cache lines.
pub(super) struct LineStore {
    warps: Role,
    piece: Registers<Dyn>,
    write: Transfer<Dyn, space::Registers, space::Shared>,
    read: Transfer<Dyn, space::Shared, space::Registers>,
    /// The pieces of the buffer from one warp's to the next's.
    pitch: usize,
}

impl LineStore {
    /// With a buffer of its own, or in that of `adder`.
    pub(super) fn new(p: &Plan, spec: &Spec, warps: Role, adder: Option<&Adder>) -> LineStore {
        let bytes = |adder: &Adder| 4 * adder.buffer.layout().size() as usize;
        let pitch = adder.map_or(1, |adder| bytes(adder) / (2 * WARP_ROWS * LINE));
        let tile = swizzled(p, spec.element, [warps.teams() * pitch * WARP_ROWS, LINE]);
        let buffer = match adder {
            Some(adder) => p.alias(spec.ty(), "lines", adder.buffer, tile),
            None => p.shared(spec.ty(), "lines", 1, tile),
        };
        let (shape, accumulator) = (
            [WARP_ROWS, LINE],
            layout!(((4,8),(2,2,8)):((32,1),(16,8,128))),
        );
        let piece = p.thread_values(spec.ty(), warps, shape, accumulator);
        LineStore {
            warps,
            piece,
            write: p.copy(piece, buffer),
            read: p.copy(buffer, p.coalesced(spec.ty(), warps, shape, 1)),
            pitch,
        }
    }

    /// `values` are in an accumulator's order, and `window` starts at the warp's first row.
    pub(super) fn run(&self, values: Fragment<f32>, to: Global<Dyn>, window: Window) {
        let stage = Stage::from(0).at(self.warps.team() * self.pitch, 0);
        for (index, values) in values
            .values()
            .chunks(self.piece.tv_layout().values())
            .enumerate()
        {
            let piece = Fragment::from_fn(self.piece, |value| values[value]);
            self.warps.sync();
            self.write.run(piece.cast(to.ty()), stage);
            self.warps.sync();
            to.store(window.offset(0, index * LINE), self.read.run(stage));
        }
    }
}

/// Adds a warp's rows of dQ to the sum, by TMA.
pub(super) struct Adder {
    warps: Role,
    blocks: Registers<f32>,
    buffer: Shared<f32>,
    write: Transfer<f32, space::Registers, space::Shared>,
    send: Transfer<f32, space::Shared, space::Global>,
}

impl Adder {
    /// For an accumulator of which a warp has `columns`.
    pub(super) fn new(p: &Plan, sum: Global<f32>, warps: Role, columns: usize) -> Adder {
        let (blocks, count) = (dq_blocks(p, warps, columns), columns / BLOCK_COLUMNS);
        let buffer = p.shared(
            F32,
            "dq",
            warps.teams(),
            layout!(p, (count, BLOCK):(BLOCK, 1)),
        );
        Adder {
            warps,
            blocks,
            buffer,
            write: p.copy(blocks, buffer),
            send: p.copy(buffer, sum),
        }
    }

    /// Waits until TMA has read the warp's buffer.
    pub(super) fn drain(&self) {
        self.warps.elect(|| wait_stores(0));
        self.warps.sync();
    }

    /// `values` are in an accumulator's order.
    pub(super) fn run(&self, values: Fragment<f32>, window: Window) {
        let (warps, values) = (self.warps, values.values());
        self.drain();
        let blocks = Fragment::from_fn(self.blocks, |value| values[value]);
        self.write.run(blocks, warps.team());
        fence_async_proxy();
        warps.sync();
        warps.elect(|| {
            self.send.add(warps.team(), window);
            commit_stores();
        });
    }
}
