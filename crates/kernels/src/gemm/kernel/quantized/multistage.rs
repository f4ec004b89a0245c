//! The Ampere mainloop for packed weights, which are mma.sync's A.

use super::weights::{Stages, WeightTiles};
use crate::gemm::kernel::load::{ToShared, by_threads};
use crate::gemm::kernel::{Domain, Windows, swizzled_tile};
use crate::gemm::quantized::PANEL_COLUMNS;
use crate::gemm::{Description, Major, Quantization, Store};
use crate::{
    Atom, Dyn, Fragment, Global, Plan, Role, Stage, Transfer, TvLayout, Type, Val, Var, WarpMma,
    Work, commit_loads, for_range, format_message, space, wait_loads, when,
};

/// Addresses, counters, packed words and scales.
const SPARE_REGISTERS: usize = 48;

#[derive(Clone, Copy)]
pub(super) struct Multistage {
    threads: Role,
    load: ToShared,
    gather: Option<TvLayout>,
    read: Transfer<Dyn, space::Shared, space::Registers>,
    pub(super) weights: WeightTiles,
    pub(super) mma: WarpMma<Dyn, Dyn, Dyn>,
    stages: usize,
    step: usize,
}

impl Multistage {
    pub(super) const fn plan(
        p: &Plan,
        description: &Description,
        quantization: Quantization,
        [along_m, along_n]: [usize; 2],
        a: Global<Dyn>,
    ) -> Multistage {
        let ([m, n, step], stages) = (description.tile, description.stages);
        if !matches!(
            (description.cluster, description.store, stages),
            ([1, 1], Store::Direct, 2..)
        ) {
            p.refuse(format_message!(
                "a multistage kernel has 2 or more stages, a direct store and no cluster"
            ));
        }
        let slice = 256 / a.ty().element().bits() as usize;
        if slice == 32 && matches!(description.a.major, Major::MN) {
            p.refuse(format_message!(
                "ldmatrix transposes only 16-bit elements, so A must be K-major"
            ));
        }
        let threads = p.threads(along_m.saturating_mul(along_n).saturating_mul(32));
        let tile = p.shared(
            a.ty(),
            "a tile",
            stages,
            swizzled_tile(p, description.a, [m, step]),
        );
        let atom = Atom::sync(
            [16, 8, slice],
            a.ty(),
            a.ty(),
            Type::dynamic(description.accumulator),
        );
        let mma = p.warp_mma(atom, threads, [along_n, along_m], [n, m, slice]);
        p.reserve_registers(
            "the accumulator with its operands",
            mma.acc.registers() + 2 * (mma.a.registers() + mma.b.registers()) + SPARE_REGISTERS,
        );
        let (load, gather) = by_threads(p, threads, (a, tile), description.gathered);
        Multistage {
            threads,
            load,
            gather,
            read: p.copy(tile, mma.b),
            weights: WeightTiles::plan(p, description, quantization, Stages::Count(stages), mma.a),
            mma,
            stages,
            step,
        }
    }

    /// Starts loading a step, unless the work ends before it.
    fn load(
        &self,
        (windows, column): (&Windows, Val<i32>),
        work: Work,
        step: Val<i32>,
        stage: Val<i32>,
    ) {
        when(step.lt(work.steps), || {
            let step = work.first + step;
            self.weights.load(column, step, stage.into());
            self.load.run(windows.at(0, step * self.step), stage);
        });
        commit_loads();
    }

    pub(super) fn multiply(&self, domain: &Domain, work: Work) -> Var<Fragment<Dyn>> {
        let windows = domain.windows(work.tile, self.gather);
        let place = (&windows, domain.packed_column(work.tile, PANEL_COLUMNS));
        let last = self.stages - 1;
        for_range(last, |stage| self.load(place, work, stage, stage));
        let sum = Var::new(self.mma.acc.filled(0.0));
        let stages = Var::new((Val::from(0), Val::from(last)));
        for_range(work.steps, |step| {
            let (current, free) = stages.get();
            wait_loads(last - 1);
            self.threads.sync();
            self.load(place, work, step + last, free);
            let stage = Stage::from(current);
            let weights = self.weights.read(stage);
            for slice in 0..self.weights.slices() {
                self.mma
                    .run(&sum, weights(slice), self.read.run(stage.piece([0, slice])));
            }
            stages.set((current.eq(last).select::<i32>(0, current + 1), current));
        });
        self.threads.sync();
        sum
    }
}
