//! The Hopper mainloop for packed weights, which are wgmma's A in registers.

use super::weights::{Stages, WeightTiles};
use crate::gemm::kernel::{Load, Ring, Scheduler};
use crate::gemm::quantized::PANEL_COLUMNS;
use crate::gemm::resources::packed_occupancy;
use crate::gemm::{Description, Quantization, Scales};
use crate::{
    Atom, Dyn, Fragment, Global, GroupMma, Plan, Tile, Type, Val, Var, Work, for_range, space, when,
};

/// Addresses, counters, scales and the epilogue's operands.
const SPARE_REGISTERS: usize = 40;

#[derive(Clone, Copy)]
pub(super) struct Specialized {
    pub(super) ring: Ring,
    activations: Load,
    pub(super) weights: WeightTiles,
    pub(super) mma: GroupMma<Dyn, Dyn, space::Registers>,
}

/// The K of one group of wgmmas. A stage has at least two, so that one is widened while the other
/// runs.
const fn slice(description: &Description, quantization: Quantization) -> usize {
    let (panel, step) = (
        256 / description.b.element.bits() as usize,
        description.tile[2],
    );
    match quantization.scales {
        _ if step <= panel => panel / 2,
        Scales::Groups(..=32) => 32,
        Scales::None | Scales::Columns | Scales::Groups(_) => panel,
    }
}

impl Specialized {
    pub(super) const fn plan(
        p: &Plan,
        description: &Description,
        quantization: Quantization,
        a: Global<Dyn>,
    ) -> Specialized {
        let [m, n, _] = description.tile;
        let [warpgroups, blocks] = packed_occupancy(description);
        p.blocks_per_sm(blocks);
        let ring @ Ring { consumers, .. } = Ring::plan(p, description, warpgroups);
        if description.stages < 2 {
            p.refuse(crate::format_message!(
                "a kernel for packed weights has 2 or more stages"
            ));
        }
        let tile = ring.tile(p, "a tile", description.a, m);
        let slice = slice(description, quantization);
        let operand = p.operand_a(a.ty(), consumers, [n, slice]);
        let atom = Atom::wgmma(m, a.ty(), a.ty(), Type::dynamic(description.accumulator));
        let mma = p.mma_with(atom, consumers, [n, m, slice], operand, tile);
        p.reserve_registers(
            "the accumulator with two slices of weights",
            mma.acc.registers() + 2 * operand.registers() + SPARE_REGISTERS,
        );
        Specialized {
            ring,
            activations: Load::plan(p, description, (0, ring.producer), a, tile),
            weights: WeightTiles::plan(
                p,
                description,
                quantization,
                Stages::Ring(ring.pipeline),
                operand,
            ),
            mma,
        }
    }

    pub(super) fn run(
        &self,
        scheduler: &Scheduler,
        meanwhile: impl Fn(),
        finish: impl Fn(Work, Var<Fragment<Dyn>>),
    ) {
        let (activations, domain) = (&self.activations, &scheduler.domain);
        let prefetch = |operand, tile: Tile, step| match operand {
            0 => activations.prefetch(&domain.windows(tile, None), step),
            _ => self.weights.prefetch(tile.n, step),
        };
        self.ring.produce_tiles(scheduler, prefetch, |tile| {
            let windows = domain.windows(tile, activations.gather);
            let column = domain.packed_column(tile, PANEL_COLUMNS);
            let load = move |step, stage, fill| {
                (self.ring.producer).elect(|| self.weights.load(column, step, stage));
                activations.run(&windows, step, stage, fill);
            };
            (activations.overhangs(&windows), load)
        });
        (self.ring.consumers)
            .run(|| scheduler.for_each(|work| finish(work, self.multiply(work.steps, &meanwhile))));
    }

    fn multiply(&self, steps: Val<i32>, meanwhile: impl Fn()) -> Var<Fragment<Dyn>> {
        let sum = Var::new(self.mma.acc.filled(0.0));
        for_range(steps, |step| {
            let stage = self.ring.pipeline.wait();
            let weights = self.weights.read(stage);
            for slice in 0..self.weights.slices() {
                self.mma
                    .issue(&sum, weights(slice), stage.piece([0, slice]), true);
                self.mma.wait(1);
                // With over two slices, a branch after the first makes ptxas serialize every wgmma.
                if slice == usize::from(self.weights.slices() > 2) {
                    when(step.gt(0), || self.ring.pipeline.release());
                }
            }
            meanwhile();
        });
        self.mma.wait(0);
        when(steps.gt(0), || self.ring.pipeline.release());
        sum
    }
}
