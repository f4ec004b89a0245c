//! The way of packed weights, their scales and their zero points, through shared memory to an MMA.

use crate::element::Element;
use crate::gemm::kernel::{shared_along, with_policy};
use crate::gemm::quantized::NVFP4_GROUP;
use crate::gemm::{Description, Quantization, Scales};
use crate::layout::Layout;
use crate::{
    COLUMN_MAJOR, Dim, Dyn, Fragment, Pipeline, Plan, ROW_MAJOR, Registers, Shared, Stage,
    Transfer, Type, U32, Val, Widening, Window, format_message, layout, space,
};

/// With more rows the MMAs hide the converter, and its second path for large scales would spill.
const CONVERTER_BOUND_ROWS: usize = 64;

/// How tiles get their stages.
#[derive(Clone, Copy)]
pub(super) enum Stages {
    /// Filled by TMA.
    Ring(Pipeline),
    /// This many, filled by cp.async.
    Count(usize),
}

type Load = Transfer<Dyn, space::Global, space::Shared>;

/// A tensor's copies into shared memory and out of it.
#[derive(Clone, Copy)]
struct Staged<T> {
    load: Load,
    read: Transfer<T, space::Shared, space::Registers>,
}

#[derive(Clone, Copy)]
pub(super) struct WeightTiles {
    widening: Widening<Dyn>,
    words: Staged<u32>,
    scales: Option<Staged<Dyn>>,
    zeros: Option<Staged<Dyn>>,
    /// Whether the weights come out divided by [`Widening::HEADROOM`].
    pub(super) has_headroom: bool,
    /// The K that shares a scale and a zero point, unless all of it does.
    group: Option<usize>,
    step: usize,
    slice: usize,
}

impl Stages {
    const fn tile<T>(self, p: &Plan, ty: Type<T>, name: &'static str, layout: Layout) -> Shared<T> {
        match self {
            Stages::Ring(ring) => p.staged(ty, name, ring, layout),
            Stages::Count(count) => p.shared(ty, name, count, layout),
        }
    }

    /// One value for each row of `operand` and each of `groups`.
    const fn by_group(
        self,
        p: &Plan,
        [name, tile]: [&'static str; 2],
        extents: [Dim; 2],
        operand: Registers<Dyn>,
        groups: usize,
    ) -> Staged<Dyn> {
        let (ty, rows) = (operand.ty(), operand.shape()[0]);
        let global = p.input(ty, name, &extents, COLUMN_MAJOR);
        // cp.async takes at least a word for each thread, even if that brings groups too early.
        let least = match self {
            Stages::Ring(_) => 1,
            Stages::Count(_) => (32 * operand.tv_layout().role().threads())
                .div_ceil(rows * ty.element().bits() as usize),
        };
        let groups = groups.next_multiple_of(least);
        let shared = self.tile(p, ty, tile, layout!(p, (rows,groups):(1,rows)));
        Staged {
            load: p.copy(global, shared),
            read: p.copy(shared, operand.per_row()),
        }
    }
}

impl WeightTiles {
    /// `operand` holds one slice of K.
    pub(super) const fn plan(
        p: &Plan,
        description: &Description,
        quantization: Quantization,
        stages: Stages,
        operand: Registers<Dyn>,
    ) -> WeightTiles {
        let (widening, step) = (
            p.widening(Type::dynamic(description.b.element), operand),
            description.tile[2],
        );
        let (depth, slice) = (widening.panel()[1], operand.shape()[1]);
        if !step.is_multiple_of(depth) {
            p.refuse(format_message!(
                "the tile's K of {step} is not a multiple of {depth}, the depth of a panel of \
                 {description.b.element}"
            ));
        }
        let group = match quantization.scales {
            Scales::Groups(group)
                if group > 0
                    && (group.is_multiple_of(slice) || group == NVFP4_GROUP)
                    && (group.is_multiple_of(step) || step.is_multiple_of(group)) =>
            {
                Some(group)
            }
            Scales::Groups(group) => {
                p.refuse(format_message!(
                    "groups of {group} do not fit the tile's K of {step}\n\
                     help: use groups of 32 or more, and make one a multiple of the other"
                ));
                None
            }
            Scales::None | Scales::Columns => None,
        };
        if group.is_some() && operand.ty().element().bits() == 8 {
            p.refuse(format_message!(
                "integer sums cannot take a scale for each group\n\
                 help: use f16 or bf16 activations, or one scale for each column"
            ));
        }
        if let Some(why) = quantization.refusal(description.b.element) {
            p.refuse(format_message!(
                "B holds {description.b.element}, and {why}"
            ));
        }
        let [panels, words] = widening.words.shape();
        let count = step.div_ceil(depth);
        let global = p.input(U32, "b", &p.dims(["panels", "words"]), ROW_MAJOR);
        let global = with_policy(description, global);
        // Two panels side by side are the widest box of TMA.
        let width = if count.is_multiple_of(2) {
            2 * words
        } else {
            words
        };
        let line = count * words;
        let shared = stages.tile(
            p,
            U32,
            "b tile",
            layout!(p, tile_to_shape((panels,width):(width,1), (panels,line))),
        );
        let load = match stages {
            Stages::Ring(_) => p.copy_via(
                shared_along(description, 0),
                global.dynamic(),
                shared.dynamic(),
            ),
            Stages::Count(_) => p.copy(global.dynamic(), shared.dynamic()),
        };
        let groups = match group {
            Some(group) => step.div_ceil(group),
            None => 1,
        };
        let extents = match group.is_some() || quantization.zeros {
            true => p.dims(["padded_n", "groups"]),
            false => [Dim::fixed(0); 2],
        };
        let of_scales = quantization.scale_element(operand.ty().element());
        WeightTiles {
            widening,
            has_headroom: group.is_some()
                && !quantization.zeros
                && widening.scales_down(of_scales)
                && (of_scales.is(Element::E4M3) || description.tile[0] <= CONVERTER_BOUND_ROWS),
            words: Staged {
                load,
                read: p.copy(shared, widening.words),
            },
            scales: match group {
                Some(_) => {
                    let held = operand.of(Type::dynamic(of_scales));
                    Some(stages.by_group(p, ["scales", "scales tile"], extents, held, groups))
                }
                None => None,
            },
            zeros: match quantization.zeros {
                true => Some(stages.by_group(p, ["zeros", "zeros tile"], extents, operand, groups)),
                false => None,
            },
            group,
            step,
            slice,
        }
    }

    /// Calls `copy` with the place of each tensor's part at `column`, in step number `step` along K.
    fn for_each_part(&self, column: Val<i32>, step: Val<i32>, copy: impl Fn(&Load, Window)) {
        let ([rows, depth], words) = (self.widening.panel(), self.widening.words.shape()[1]);
        let first = (column / rows, step * (self.step / depth * words));
        copy(&self.words.load, first.into());
        let group = match self.group {
            Some(group) if group > self.step => step / (group / self.step),
            Some(group) => step * (self.step / group),
            None => 0.into(),
        };
        for staged in self.scales.iter().chain(&self.zeros) {
            copy(&staged.load, (column, group).into());
        }
    }

    /// Starts loading step number `step` along K.
    pub(super) fn load(&self, column: Val<i32>, step: Val<i32>, stage: Stage) {
        self.for_each_part(column, step, |load, from| load.run(from, stage));
    }

    /// Brings that step into L2.
    pub(super) fn prefetch(&self, column: Val<i32>, step: Val<i32>) {
        self.for_each_part(column, step, |load, from| load.prefetch(from));
    }

    /// How many slices a stage has.
    pub(super) const fn slices(&self) -> usize {
        self.step / self.slice
    }

    /// Reads a stage, and returns a function that widens its slice of a given number.
    pub(super) fn read(&self, stage: Stage) -> impl Fn(usize) -> Fragment<Dyn> {
        let (widening, slice, has_headroom) = (self.widening, self.slice, self.has_headroom);
        let group = self.group.unwrap_or(self.step).min(self.step);
        let words: Vec<_> = (0..self.slices() / widening.slices())
            .map(|panel| self.words.read.run(stage.piece([0, panel])))
            .collect();
        let [scales, zeros] = [self.scales, self.zeros].map(|staged| {
            let read = |index| Some(staged?.read.run(stage.piece([0, index])));
            (0..self.step / group).map(read).collect::<Vec<_>>()
        });
        let groups_in_a_slice = slice.div_ceil(group);
        move |index| {
            let (panel, within, group) = (
                index / widening.slices(),
                index % widening.slices(),
                index * slice / group,
            );
            let scales = &scales[group..group + groups_in_a_slice];
            match scales.iter().copied().collect::<Option<Vec<_>>>() {
                Some(scales) if has_headroom => {
                    widening.run_scaled_down(words[panel], within, &scales)
                }
                Some(scales) => widening.run_scaled(words[panel], within, zeros[group], &scales),
                None => widening.run(words[panel], within, zeros[group]),
            }
        }
    }
}
