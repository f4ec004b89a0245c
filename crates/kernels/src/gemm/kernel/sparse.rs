//! The Hopper mainloop for a sparse A, whose metadata comes with each stage.

use super::{Ring, Scheduler, shared_along, swizzled_tile};
use crate::element::Element;
use crate::gemm::resources::consumer_warpgroups;
use crate::gemm::sparse::{LANES, WORD_ROWS, chunk_length, word_columns};
use crate::gemm::{Description, Schedule};
use crate::launch::Expr;
use crate::{
    Atom, Dyn, Fragment, Global, Plan, Registers, SparseGroupMma, Stage, Tile, Transfer, Type, U32,
    Val, Var, Window, Work, for_range, format_message, layout, require, space, when,
};

/// The K of which tensor cores sum fp8 by themselves: 128 products, as in the dense mainloop.
const PROMOTION_DEPTH: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Sparse {
    ring: Ring,
    /// A's values, B and A's metadata.
    tensors: [Global<Dyn>; 3],
    loads: [Transfer<Dyn, space::Global, space::Shared>; 3],
    read: Transfer<u32, space::Shared, space::Registers>,
    mma: SparseGroupMma<Dyn, Dyn>,
    /// A wgmma holds its metadata's registers until it ends. In two parts, one runs while the
    /// other's are loaded.
    parts: usize,
    promotes: bool,
}

impl Sparse {
    #[track_caller]
    pub(super) const fn plan(
        p: &Plan,
        description: &Description,
        [a, b]: [Global<Dyn>; 2],
        metadata: Global<u32>,
    ) -> Sparse {
        let ([m, n, step], depth) = (description.tile, word_columns(description.a.element));
        let is_plain = !description.swapped
            && !description.padded
            && !description.block_scales
            && description.quantization.is_none()
            && description.microscaling.is_none();
        if !is_plain || matches!(description.schedule, Schedule::Multistage { .. }) {
            p.refuse(format_message!(
                "a sparse mainloop is cooperative or pingpong on sm_90a, with no swapped operands, padding, block scales or packed weights\n\
                 help: for older targets, write one with `sparse_warp_mma`"
            ));
        }
        if !step.is_multiple_of(depth) || (description.promotes() && step > PROMOTION_DEPTH) {
            p.refuse(format_message!(
                "a sparse tile's K is a multiple of {depth}, and at most {PROMOTION_DEPTH} if fp8 sums are promoted, not {step}\n\
                 help: use 128; K counts A's zeros"
            ));
        }
        let ring = Ring::plan(p, description, consumer_warpgroups(description));
        let tile_a = p.staged(
            a.ty(),
            "a tile",
            ring.pipeline,
            swizzled_tile(p, description.a, [m, step / 2]),
        );
        let tile_b = ring.tile(p, "b tile", description.b, n);
        let words = step / depth * LANES;
        let tile_e = p.staged(
            U32,
            "metadata tile",
            ring.pipeline,
            layout!(p, (m / WORD_ROWS, words):(words, 1)),
        );
        let mut loads = [
            p.copy_via(shared_along(description, 1), a, tile_a),
            p.copy_via(shared_along(description, 0), b, tile_b),
            p.copy_via(
                shared_along(description, 1),
                metadata.dynamic(),
                tile_e.dynamic(),
            ),
        ];
        if description.a.element.is(Element::TF32) {
            (loads[0], loads[1]) = (p.round_to_tf32(loads[0]), p.round_to_tf32(loads[1]));
        }
        let parts = 1 + (step.is_multiple_of(2 * depth) && description.stages > 1) as usize;
        let atom = Atom::wgmma(n, a.ty(), b.ty(), Type::dynamic(description.accumulator));
        let mma = p.sparse_mma(atom, ring.consumers, [m, n, step / parts], tile_a, tile_b);
        let sums = mma.acc.registers() * (1 + description.promotes() as usize);
        p.reserve_registers(
            "the sum with its metadata",
            sums + 2 * parts * mma.metadata.registers() + 32,
        );
        Sparse {
            ring,
            tensors: [a, b, metadata.dynamic()],
            loads,
            read: p.copy(tile_e, mma.metadata),
            mma,
            parts,
            promotes: description.promotes(),
        }
    }

    pub(super) const fn acc(&self) -> Registers<Dyn> {
        self.mma.acc
    }

    fn require_extents(&self) {
        let [a, b, metadata] = self
            .tensors
            .map(|tensor| move |mode| Expr::from(tensor.extent(mode)));
        let element = self.tensors[0].ty().element();
        let (chunk, depth) = (chunk_length(element), word_columns(element));
        require(
            a(1).equals(b(1).div_ceil(chunk) * (chunk / 2)),
            format!(
                "a sparse A stores {} of each {chunk} columns of B's K",
                chunk / 2
            ),
        );
        require(
            metadata(0).equals(a(0).div_ceil(WORD_ROWS))
                * metadata(1).equals(b(1).div_ceil(depth) * LANES),
            format!(
                "the metadata has a row for each {WORD_ROWS} of A, and {LANES} words for each {depth} of K"
            ),
        );
        require(
            a(2).equals(b(2)) * a(2).equals(metadata(2)),
            "A, its metadata and B must have the same batches",
        );
    }

    pub(super) fn run(
        &self,
        scheduler: &Scheduler,
        meanwhile: impl Fn(),
        finish: impl Fn(Work, &Var<Fragment<Dyn>>),
    ) {
        self.require_extents();
        let (depth, words) = (self.ring.step, self.parts * self.mma.metadata.shape()[1]);
        let at = |operand: usize, tile: Tile, step: Val<i32>| {
            let (row, columns) = [
                (tile.m, depth / 2),
                (tile.n, depth),
                (tile.m / WORD_ROWS, words),
            ][operand];
            Window::from((row, step * columns, tile.batch))
        };
        let overhangs =
            |operand: usize, tile| self.loads[operand].overhangs(at(operand, tile, 0.into()));
        self.ring.produce(
            scheduler,
            |operand, tile, step| self.loads[operand].prefetch(at(operand, tile, step)),
            |tile| overhangs(0, tile) | overhangs(1, tile),
            |tile, step, stage, fill| {
                for (operand, load) in self.loads.iter().enumerate() {
                    fill(load, at(operand, tile, step), stage);
                }
            },
        );
        self.ring
            .consume(scheduler, meanwhile, finish, |work, each_step| {
                match self.promotes {
                    true => self.promoted_sum(work.steps, each_step),
                    false => self.sum(work.steps, each_step),
                }
            });
    }

    /// Issues each part of `stage`, and calls `between` before the second.
    fn issue(
        &self,
        acc: &Var<Fragment<Dyn>>,
        stage: Stage,
        accumulate: Val<bool>,
        between: impl Fn(),
    ) {
        let pieces = (0..self.parts).map(|part| stage.piece([0, part]));
        let parts: Vec<_> = pieces.map(|piece| (piece, self.read.run(piece))).collect();
        self.mma.issue(acc, parts[0], parts[0].0, accumulate);
        if let Some(&second) = parts.get(1) {
            between();
            self.mma.issue(acc, second, second.0, true);
        }
    }

    fn sum(&self, steps: Val<i32>, meanwhile: impl Fn(Val<i32>)) -> Var<Fragment<Dyn>> {
        let (acc, ring, in_flight) = (
            self.mma.acc.uninitialized(),
            self.ring.pipeline,
            self.parts - 1,
        );
        let multiply = |step: Val<i32>| {
            self.issue(&acc, ring.wait(), step.gt(0), || {
                self.mma.wait(1);
                when(step.gt(0), || ring.release());
            });
            meanwhile(step);
            self.mma.wait(in_flight);
            if in_flight == 0 {
                ring.release();
            }
        };
        // ptxas before 12.9 serializes every wgmma if the zeros follow the loop.
        when(steps.le(0), || acc.set(self.mma.acc.filled(0.0)));
        when(steps.gt(0), || {
            for_range(steps, multiply);
            if in_flight > 0 {
                self.mma.wait(0);
                ring.release();
            }
        });
        acc
    }

    /// Adds each stage's product to the whole in f32, since tensor cores keep only about 14 bits.
    fn promoted_sum(&self, steps: Val<i32>, meanwhile: impl Fn(Val<i32>)) -> Var<Fragment<Dyn>> {
        let (sum, partial) = (
            Var::new(self.mma.acc.filled(0.0)),
            self.mma.acc.uninitialized(),
        );
        for_range(steps, |step| {
            self.issue(&partial, self.ring.pipeline.wait(), false.into(), || ());
            self.mma.wait(0);
            self.ring.pipeline.release();
            sum.update(|sum| sum + partial.get());
            meanwhile(step);
        });
        sum
    }
}
