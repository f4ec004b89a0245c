//! What a tile's epilogue costs.

use super::{Cta, accumulator_registers};
use crate::gemm::resources::{ends_directly, staging_bytes, store_can_overlap};
use crate::gemm::{Order, Schedule, Store};

impl Cta<'_> {
    /// The most bytes in each of a piece's 64 lines. Two pieces share a warpgroup's staging.
    fn widest_piece(&self) -> usize {
        staging_bytes(self.kernel) / 2 / 64
    }

    /// In how many parts a cache line of D is written. Pieces are as wide as the tile's rows divide.
    pub(super) fn line_parts(&self) -> f64 {
        let bytes = self.kernel.tile[1] / self.shares as usize * self.kernel.d.bits() as usize / 8;
        match self.kernel.swapped {
            true => 1.0,
            false => f64::from(128 >> (bytes | self.widest_piece()).trailing_zeros()),
        }
    }

    /// Whether a compact D has rows that start inside a half of a cache line.
    pub(super) fn splits_lines(&self) -> bool {
        let pitch = match self.kernel.d_order {
            Order::RowMajor => self.problem.n,
            Order::ColumnMajor => self.problem.m,
        };
        !(pitch % 512 * self.kernel.d.bits() as usize).is_multiple_of(512)
    }

    fn overlaps_store(&self) -> bool {
        let threads = (128.0 * self.warpgroups) as usize;
        store_can_overlap(self.kernel, accumulator_registers(self.kernel), threads)
    }

    /// The cycles of an epilogue, while `writers` CTAs are in theirs.
    pub(in super::super) fn epilogue(&self, writers: f64) -> f64 {
        let (kernel, rates, [rows, columns]) = (self.kernel, self.rates, self.wgmma_shape());
        let columns = columns / self.shares;
        // A second warpgroup does not halve the time.
        let bytes = rows * columns * kernel.d.bits() as f64 / 8.0 / self.warpgroups.sqrt();
        let own = match kernel.store {
            Store::Tma => {
                let widest = if kernel.d.bits() > 16 { 32 } else { 64 };
                let width = 1 << (columns as usize | widest).trailing_zeros();
                let pieces = rows / 64.0 * columns / f64::from(width) / self.warpgroups;
                let rounds =
                    rows * columns * kernel.d.bits() as f64 / 8.0 / self.warpgroups / 8192.0;
                let more_rounds = rounds * (128 / self.widest_piece() - 1) as f64;
                rates.tma_store
                    + bytes / rates.tma_store_bytes
                    + pieces * rates.tma_store_piece
                    + more_rounds * rates.lean_round
            }
            Store::Direct => {
                let is_slow = !self.problem.d.is_aligned() && !kernel.swapped;
                bytes / rates.direct_store * (1.0 + rates.unaligned_store * f64::from(is_slow))
            }
        };
        let written = self.output() * (1.0 + rates.short_writes * (self.line_parts() - 1.0));
        let ragged = f64::from(kernel.store == Store::Tma && ends_directly(kernel))
            / (self.waves.along[0] * kernel.cluster[0] as f64);
        let held = f64::from(self.overlaps_store()) * accumulator_registers(kernel) as f64;
        own + rates.held_register * held
            + ragged * (bytes / rates.direct_store - own).max(0.0)
            + writers * written / rates.writes
    }

    /// What an epilogue adds when another tile follows, whose MMAs take `mainloop`.
    pub(in super::super) fn between_tiles(&self, writers: f64, mainloop: f64) -> f64 {
        let (kernel, epilogue) = (self.kernel, self.epilogue(writers));
        match kernel.schedule {
            // The two warpgroups' TMA stores overlap each other too.
            Schedule::Pingpong => {
                (epilogue - mainloop).max(0.0) / (1.0 + f64::from(kernel.store == Store::Tma))
            }
            _ if self.overlaps_store() => self.rates.overlapped_store * epilogue,
            Schedule::Cooperative | Schedule::Multistage { .. } => epilogue,
        }
    }
}
