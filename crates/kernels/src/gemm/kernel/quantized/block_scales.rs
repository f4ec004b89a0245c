//! The scales of 8-bit floats, which a mainloop applies as it promotes its partial sums to f32.

use crate::gemm::Description;
use crate::gemm::description::is_float8;
use crate::gemm::kernel::{Domain, GATE_WIDTH};
use crate::gemm::operands::BLOCK;
use crate::{
    Dyn, F32, Fragment, Global, Plan, Registers, STRIDED, Tile, Val, Var, Window, format_message,
    lane_index, when,
};

/// At least this many lanes hold the same rows, and each loads the scales of another block along K.
const SHARERS: usize = 4;

/// Consumers read the scales straight from global memory, so any strides will do.
#[derive(Clone, Copy)]
pub(in crate::gemm::kernel) struct BlockScales {
    of_a: Global<f32>,
    of_b: Global<f32>,
    /// The tile's sum, shaped (M, N).
    sum: Registers<f32>,
    /// The K of a partial sum.
    depth: usize,
    /// Whether a tile's columns alternate between the two halves of B.
    is_gated: bool,
}

/// The scales of a tile's next partial sums. They are loaded [`SHARERS`] blocks ahead, since a load
/// that misses L1 takes longer than a step.
pub(in crate::gemm::kernel) struct Upcoming {
    scales: BlockScales,
    tile: Tile,
    rows: Window,
    k: Var<Val<i32>>,
    /// The block that the first sharer has in `present`.
    first: Var<Val<i32>>,
    present: Held,
    next: Held,
}

/// The scales of A's rows and of B's blocks of columns.
type Loaded = (Fragment<f32>, Vec<Val<f32>>);

struct Held(Var<Fragment<f32>>, Vec<Var<Val<f32>>>);

impl Held {
    fn new((of_rows, of_blocks): Loaded) -> Held {
        Held(
            Var::new(of_rows),
            of_blocks.into_iter().map(Var::new).collect(),
        )
    }

    fn get(&self) -> Loaded {
        (self.0.get(), self.1.iter().map(Var::get).collect())
    }

    fn set(&self, (of_rows, of_blocks): Loaded) {
        self.0.set(of_rows);
        for (held, scale) in self.1.iter().zip(of_blocks) {
            held.set(scale);
        }
    }
}

pub(in crate::gemm::kernel) struct Factors {
    /// For each block of a tile's columns, the factor of each row.
    of_blocks: Vec<Fragment<f32>>,
    is_gated: bool,
}

impl BlockScales {
    /// If `description` has them. `sum` is shaped (M, N), and is promoted `[columns, depth]` at a time.
    pub(in crate::gemm::kernel) const fn plan(
        p: &Plan,
        description: &Description,
        a: Global<Dyn>,
        sum: Registers<Dyn>,
        [columns, depth]: [usize; 2],
    ) -> Option<BlockScales> {
        if !description.block_scales {
            return None;
        }
        if !is_float8(description.a.element) || description.fast_accumulation {
            p.refuse(format_message!(
                "block scales are for 8-bit floats without fast accumulation, and A holds \
                 {description.a.element}"
            ));
        }
        let (width, is_gated) = (sum.shape()[1], description.fusion.gated);
        let block = BLOCK * (1 + is_gated as usize);
        let tiles_blocks = block.is_multiple_of(width) || !is_gated && width.is_multiple_of(block);
        if !tiles_blocks || !block.is_multiple_of(columns) || !BLOCK.is_multiple_of(depth) {
            p.refuse(format_message!(
                "the tile of {description.tile} has partial sums that straddle the blocks of 128 \
                 which share a scale\n\
                 help: make its N and K divide 128"
            ));
        }
        let [along_n, along_k] = p.dims(["blocks_n", "blocks_k"]);
        let (m, batches) = (a.extent(0), a.extent(2));
        Some(BlockScales {
            of_a: p.input(F32, "block_scales_a", &[m, along_k, batches], STRIDED),
            of_b: p.input(F32, "block_scales_b", &[along_n, along_k, batches], STRIDED),
            sum: sum.of(F32),
            depth,
            is_gated,
        })
    }

    /// Starts on `tile` at `k`.
    pub(in crate::gemm::kernel) fn start(
        self,
        domain: &Domain,
        tile: Tile,
        k: Val<i32>,
    ) -> Upcoming {
        let mut leftmost = tile;
        leftmost.n = 0.into();
        let rows = domain.rows_of_a(leftmost);
        let first = k.natural() / BLOCK;
        Upcoming {
            scales: self,
            tile,
            rows,
            k: Var::new(k),
            first: Var::new(first),
            present: Held::new(self.load(tile, rows, first)),
            next: Held::new(self.load(tile, rows, first + SHARERS)),
        }
    }

    /// How far apart the lanes are that hold the same rows.
    fn sharer_stride(&self) -> usize {
        let row = |lane| self.sum.tv_layout().coordinate(lane, 0)[0];
        if row(1) == row(0) { 1 } else { SHARERS }
    }

    /// Each sharer's own block along K, from `first` on.
    fn load(&self, tile: Tile, rows: Window, first: Val<i32>) -> Loaded {
        let k = (first + lane_index() / self.sharer_stride() % SHARERS).natural();
        let per_row = self.sum.per_row();
        let lone = per_row.transposed().per_row();
        let blocks: Vec<_> = if self.is_gated {
            let gate = tile.n / (2 * BLOCK);
            vec![gate, gate + self.of_b.extent(0).get() / 2]
        } else {
            let count = self.sum.shape()[1].div_ceil(BLOCK);
            (0..count).map(|block| tile.n / BLOCK + block).collect()
        };
        let of_block = |block| self.of_b.load((block, k, tile.batch), lone).values()[0];
        (
            self.of_a.load(rows.offset(0, k), per_row),
            blocks.into_iter().map(of_block).collect(),
        )
    }
}

impl Upcoming {
    /// Takes the factors at the present K, and moves on to the next.
    pub(in crate::gemm::kernel) fn take(&self) -> Factors {
        let (scales, block) = (&self.scales, self.k.get().natural() / BLOCK);
        let stride = scales.sharer_stride();
        let first_sharer = lane_index() & (31 - (SHARERS - 1) * stride);
        let holder = first_sharer + (block - self.first.get()) * stride;
        let (of_rows, of_blocks) = self.present.get();
        let factors = |scale: &Val<f32>| (of_rows * *scale).map(|factor| factor.shuffle(holder));
        let of_blocks = of_blocks.iter().map(factors).collect();
        self.k.update(|k| k + scales.depth);
        // This branch also keeps the assembler from lifting the MMA's wait above the shuffles.
        let block = self.k.get().natural() / BLOCK;
        when((block - self.first.get()).eq(SHARERS), || {
            self.first.set(block);
            self.present.set(self.next.get());
            (self.next).set(scales.load(self.tile, self.rows, block + SHARERS));
        });
        Factors {
            of_blocks,
            is_gated: scales.is_gated,
        }
    }
}

impl Factors {
    /// `sum` plus the scaled `partial`, which is the tile's piece `[m, n]`. Both are shaped (M, N).
    pub(in crate::gemm::kernel) fn add(
        &self,
        sum: Fragment<Dyn>,
        partial: Fragment<Dyn>,
        [m, n]: [usize; 2],
    ) -> Fragment<Dyn> {
        let [rows, columns] = partial.shape();
        let factors = |block: usize| {
            self.of_blocks[block]
                .piece([rows, 1], [m, 0])
                .cast(sum.ty())
        };
        if !self.is_gated {
            return partial.mul_add(factors(n * columns / BLOCK), sum);
        }
        let (sums, partials) = (sum.pairs(GATE_WIDTH), partial.pairs(GATE_WIDTH));
        let halves = [0, 1].map(|half| partials[half].mul_add(factors(half), sums[half]));
        Fragment::from_pairs(halves, GATE_WIDTH, sum)
    }
}
