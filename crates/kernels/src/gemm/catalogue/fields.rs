//! The values that the catalogue tries for each field of a description.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::rc::Rc;

use warpweave_layout::Element::{self, *};
use warpweave_ptx::Target;

use super::grammar::{Field, Possible};
use super::variants::usual_weights;
use super::{Catalogue, Kernels, MOST_REMEMBERED};
use crate::element::is_float;
use crate::gemm::cutlass::{fitting_multistage, usual_multistage};
use crate::gemm::description::{MAX_STAGES, accumulator_for, is_float8};
use crate::gemm::{
    Activation, Description, Fusion, Major, Microscaling, Order, Schedule, Split, Store, name,
};

const INPUTS: [Element; 9] = [BF16, F16, TF32, F64, E4M3, E5M2, S8, U8, E2M1];
const OUTPUTS: [Element; 9] = [BF16, F16, F32, F64, S32, E4M3, E5M2, S8, U8];
/// A multiple of every panel and every small group of packed weights.
const PACKED_DEPTH: usize = 128;
/// Turns on one option of an epilogue.
type Set = fn(&mut Fusion);

/// A tile's extents are the multiples of 8 among these.
pub(super) const EXTENTS: RangeInclusive<usize> = 8..=512;
pub(super) const LARGEST_CLUSTER: usize = 8;

pub(super) fn multistage_schedules() -> impl Iterator<Item = Schedule> {
    let along_n = |m| [1, 2, 4, 8].map(|n| Schedule::Multistage { warps: [m, n] });
    [1, 2, 4, 8].into_iter().flat_map(along_n)
}

/// Drops the kernels whose fields up to `last` rule out a match.
fn narrow<'a>(kernels: Kernels<'a>, possible: &Rc<Possible>, last: Field) -> Kernels<'a> {
    let possible = Rc::clone(possible);
    Box::new(kernels.filter(move |kernel| possible.admits(kernel, last)))
}

impl Catalogue {
    /// Each of `kernels` with each value of one field: those listed, or else the `usual` ones and
    /// those of `all` that are wanted because the list is exhaustive or the pattern spells them out.
    fn vary<'a, T: Copy + PartialEq + 'a>(
        &'a self,
        kernels: Kernels<'a>,
        listed: &'a [T],
        (all, spelled): (impl IntoIterator<Item = T>, impl Fn(T, &str) -> bool),
        usual: impl Fn(&Description) -> Vec<T> + 'a,
        set: impl Fn(&mut Description, T) + Copy + 'a,
    ) -> Kernels<'a> {
        let wanted = |&value: &T| self.exhaustive || self.words().any(|word| spelled(value, word));
        let extra: Vec<T> = all.into_iter().filter(wanted).collect();
        Box::new(kernels.flat_map(move |kernel| {
            let values = if listed.is_empty() {
                [usual(&kernel), extra.clone()].concat()
            } else {
                listed.to_vec()
            };
            let distinct = (0..values.len())
                .filter_map(move |i| (!values[..i].contains(&values[i])).then_some(values[i]));
            distinct.map(move |value| {
                let mut kernel = kernel;
                set(&mut kernel, value);
                kernel
            })
        }))
    }

    pub(super) fn types<'a>(
        &'a self,
        kernels: Kernels<'a>,
        possible: &Rc<Possible>,
    ) -> Kernels<'a> {
        let named = |element: Element, word: &str| element.name() == word;
        let targets = Target::ALL
            .iter()
            .copied()
            .filter(|target| target.has(Target::Sm80));
        let kernels = self.vary(
            kernels,
            &self.targets,
            (targets, |target, word| name::target(word) == Some(target)),
            |_| {
                vec![
                    Target::Sm90a,
                    Target::Sm80,
                    Target::Sm86,
                    Target::Sm89,
                    Target::Sm100f,
                    Target::Sm120f,
                ]
            },
            |kernel, target| kernel.target = target,
        );
        let kernels = self.vary(
            narrow(kernels, possible, Field::Target),
            &self.a,
            (INPUTS, named),
            |_| INPUTS.to_vec(),
            |kernel, a| kernel.a.element = a,
        );
        let kernels = self.vary(
            self.variants().of(narrow(kernels, possible, Field::A)),
            &self.b,
            (INPUTS, named),
            |kernel| {
                kernel
                    .quantization
                    .map_or(vec![kernel.a.element], usual_weights)
            },
            |kernel, b| kernel.b.element = b,
        );
        let kernels = self.vary(
            narrow(kernels, possible, Field::B),
            &self.microscaling,
            none(),
            |kernel| {
                let fitting = Microscaling::ALL
                    .iter()
                    .filter(|format| format.element() == kernel.a.element);
                [None]
                    .into_iter()
                    .chain(fitting.copied().map(Some))
                    .collect()
            },
            |kernel, format| kernel.microscaling = format,
        );
        let kernels = self.vary(
            kernels,
            &self.accumulators,
            ([F16], named),
            |kernel| vec![accumulator_for(kernel.a.element)],
            |kernel, accumulator| kernel.accumulator = accumulator,
        );
        let kernels = self.vary(
            narrow(kernels, possible, Field::Accumulator),
            &self.d,
            (OUTPUTS, named),
            usual_outputs,
            |kernel, d| kernel.d = d,
        );
        let kernels = self.vary(
            narrow(kernels, possible, Field::D),
            &self.c,
            (OUTPUTS.map(Some), |c, word| {
                c.is_some_and(|c| named(c, word))
            }),
            |kernel| vec![None, Some(kernel.d)],
            |kernel, c| kernel.c = c,
        );
        let kernels = Box::new(narrow(kernels, possible, Field::C).filter(types_exist));
        let majors = |kernel: &Description| match kernel.a.element.bits() {
            16 | 64 if kernel.quantization.is_none() => vec![Major::K, Major::MN],
            _ => vec![Major::K],
        };
        let across = || ([Major::MN], |_, _: &str| false);
        let kernels = self.vary(
            kernels,
            &self.a_majors,
            across(),
            majors,
            |kernel, major| kernel.a.major = major,
        );
        let kernels = self.vary(
            kernels,
            &self.b_majors,
            across(),
            majors,
            |kernel, major| kernel.b.major = major,
        );
        let orders = |_: &Description| vec![Order::RowMajor, Order::ColumnMajor];
        self.vary(kernels, &self.d_orders, none(), orders, |kernel, order| {
            kernel.d_order = order
        })
    }

    pub(super) fn shapes<'a>(
        &'a self,
        kernels: Kernels<'a>,
        possible: &Rc<Possible>,
    ) -> Kernels<'a> {
        let mut kernels = self.vary(
            kernels,
            &self.swapped,
            ([true], |_, word| word == "swapped"),
            |kernel| {
                if kernel.quantization.is_some() {
                    vec![true]
                } else if uses_wgmma(kernel) {
                    vec![false, true]
                } else {
                    vec![false]
                }
            },
            |kernel, swapped| kernel.swapped = swapped,
        );
        for mode in 0..3 {
            let spelled = move |extent: usize, word: &str| {
                word.contains('x') && word.split('x').nth(mode) == Some(&extent.to_string())
            };
            let usual = move |kernel: &Description| usual_tile(kernel, mode);
            let set = move |kernel: &mut Description, extent| kernel.tile[mode] = extent;
            kernels = self.vary(
                kernels,
                &self.tiles[mode],
                (EXTENTS.step_by(8), spelled),
                usual,
                set,
            );
            kernels = narrow(kernels, possible, Field::Tile(mode));
        }
        kernels = self.buildable(kernels, |kernel| {
            let wgmma = [Schedule::Cooperative, Schedule::Pingpong].into_iter();
            let schedules = wgmma.chain(multistage_schedules());
            let listed = self.schedules.iter().copied();
            (listed.chain(schedules))
                .any(|schedule| shape_exists(Description { schedule, ..kernel }))
        });
        for mode in 0..2 {
            let spelled = move |blocks, word: &str| {
                name::numbers::<2>(word).is_some_and(|cluster| cluster[mode] == blocks)
            };
            let usual = move |kernel: &Description| match uses_wgmma(kernel)
                && !kernel.swapped
                && (mode == 0 || kernel.cluster[0] == 1)
                || uses_tcgen05(kernel) && mode == 0
            {
                true => vec![1, 2],
                false => vec![1],
            };
            let set = move |kernel: &mut Description, blocks| kernel.cluster[mode] = blocks;
            let all = (1..=LARGEST_CLUSTER, spelled);
            kernels = self.vary(kernels, &self.clusters[mode], all, usual, set);
            kernels = narrow(kernels, possible, Field::Cluster(mode));
        }
        let is_cutlass = self.pattern.iter().any(|pattern| pattern.cutlass);
        let kernels = self.vary(
            kernels,
            &self.schedules,
            (multistage_schedules(), |schedule, word| {
                name::schedule(word) == Some(schedule)
            }),
            move |&kernel| match uses_wgmma(&kernel) {
                true => vec![Schedule::Cooperative, Schedule::Pingpong],
                false if is_blackwells(&kernel) => vec![Schedule::Cooperative],
                false if is_cutlass => vec![fitting_multistage(plainest(kernel))],
                false => vec![usual_multistage(kernel.tile)],
            },
            |kernel, schedule| kernel.schedule = schedule,
        );
        self.buildable(narrow(kernels, possible, Field::Schedule), shape_exists)
    }

    /// Drops from an exhaustive list the shapes that no options make a kernel of: most of them.
    fn buildable<'a>(
        &self,
        kernels: Kernels<'a>,
        exists: impl Fn(Description) -> bool + 'a,
    ) -> Kernels<'a> {
        if !self.exhaustive {
            return kernels;
        }
        let mut known = HashMap::new();
        Box::new(kernels.filter(move |&kernel| {
            if known.len() == MOST_REMEMBERED {
                known.clear();
            }
            let plain = Description {
                d: BF16,
                ..plainest(kernel)
            };
            // The stand-in itself may not exist: bf16 has no f16 accumulator.
            *known
                .entry(stand_in(plain))
                .or_insert_with(|| exists(plain))
        }))
    }

    pub(super) fn options<'a>(&'a self, kernels: Kernels<'a>) -> Kernels<'a> {
        let kernels = self.vary(
            kernels,
            &self.splits,
            ([Split::Cluster], |_, word| word == "splitk"),
            |_| vec![Split::Tiles, Split::StreamK],
            |kernel, split| kernel.split = split,
        );
        let kernels = self.vary(
            kernels,
            &self.stores,
            ([Store::Tma], |_, word| word == "tma"),
            |kernel| {
                if uses_wgmma(kernel) || is_blackwells(kernel) {
                    vec![Store::Tma, Store::Direct]
                } else {
                    vec![Store::Direct]
                }
            },
            |kernel, store| kernel.store = store,
        );
        let kernels = self.vary(
            kernels,
            &self.fast_accumulation,
            none(),
            |kernel| {
                if has_fast_accumulation(kernel) && !uses_tcgen05(kernel) {
                    vec![false, true]
                } else {
                    vec![false]
                }
            },
            |kernel, fast| kernel.fast_accumulation = fast,
        );
        let kernels = self.vary(
            kernels,
            &self.dependent_launch,
            ([true], |_, word| word == "pdl"),
            |_| vec![false],
            |kernel, dependent| kernel.dependent_launch = dependent,
        );
        let kernels = self.vary(
            kernels,
            &self.evict_b,
            ([true], |_, word| word == "evictb"),
            |_| vec![false],
            |kernel, evict| kernel.evict_b = evict,
        );
        let kernels = self.vary(
            kernels,
            &self.clipped,
            ([true], |_, word| word == "clipped"),
            |_| vec![false],
            |kernel, clipped| kernel.clipped = clipped,
        );
        let kernels = self.vary(
            kernels,
            &self.padded,
            ([true], |_, word| word == "padded"),
            |_| vec![false],
            |kernel, padded| kernel.padded = padded,
        );
        let kernels = Box::new(kernels.filter(|kernel| !kernel.padded || kernel.can_pad()));
        let kernels = self.vary(
            kernels,
            &self.lean,
            ([true], |_, word| word == "lean"),
            |_| vec![false],
            |kernel, lean| kernel.lean = lean,
        );
        let kernels = Box::new(kernels.filter(|kernel| !kernel.lean || kernel.can_be_lean()));
        let spelled = |word| self.exhaustive || self.words().any(|own| own == word);
        let mut fusions = vec![Fusion::NONE];
        let mut offer = |options: &[(&'static str, Set)]| {
            let options = options.iter().filter(|(word, _)| spelled(*word));
            let sets: Vec<_> = options.map(|&(_, set)| set).collect();
            let with = |fusion: Fusion| {
                let changed = sets.iter().map(move |set| {
                    let mut fusion = fusion;
                    set(&mut fusion);
                    fusion
                });
                [fusion].into_iter().chain(changed)
            };
            fusions = fusions.iter().copied().flat_map(with).collect();
        };
        offer(&[
            ("relu", |f| f.activation = Activation::Relu),
            ("gelu", |f| f.activation = Activation::Gelu),
            ("silu", |f| f.activation = Activation::Silu),
        ]);
        offer(&[("scalea", |f| f.scale_a = true)]);
        offer(&[("scaleb", |f| f.scale_b = true)]);
        offer(&[
            ("bias", |f| f.bias = true),
            ("biasbf16", |f| {
                (f.bias, f.bias_element) = (true, Some(BF16))
            }),
            ("biasf16", |f| (f.bias, f.bias_element) = (true, Some(F16))),
            ("biasf64", |f| (f.bias, f.bias_element) = (true, Some(F64))),
        ]);
        offer(&[("tensorscalea", |f| f.tensor_scale_a = true)]);
        offer(&[("tensorscaleb", |f| f.tensor_scale_b = true)]);
        if self.words().any(|word| word == "gated") {
            offer(&[("gated", |f| f.gated = true)]);
        }
        self.vary(
            kernels,
            &self.fusions,
            none(),
            move |_| fusions.clone(),
            |kernel, fusion| kernel.fusion = fusion,
        )
    }

    /// The wanted numbers of stages with which `kernel` exists.
    pub(super) fn stages_of(&self, kernel: Description) -> Vec<usize> {
        let mut wanted = self.stages.clone();
        if wanted.is_empty() {
            wanted.push(if matches!(kernel.schedule, Schedule::Multistage { .. }) {
                3
            } else {
                0
            });
            let spelled = |stages: &usize| {
                self.exhaustive || self.words().any(|word| word == stages.to_string())
            };
            wanted.extend((2..=MAX_STAGES).filter(spelled));
        }
        let with = |stages| match stages {
            0 => kernel.with_most_stages().ok(),
            _ => Some(Description { stages, ..kernel }).filter(|kernel| kernel.check().is_ok()),
        };
        let stages: BTreeSet<_> = wanted
            .into_iter()
            .filter_map(with)
            .map(|kernel| kernel.stages)
            .collect();
        stages.into_iter().collect()
    }
}

/// For a field whose usual values are all that it has.
fn none<T>() -> ([T; 0], impl Fn(T, &str) -> bool) {
    ([], |_, _: &str| false)
}

fn uses_wgmma(kernel: &Description) -> bool {
    kernel.target == Target::Sm90a && kernel.a.element != F64
}

/// Whether Blackwell has a mainloop of its own for these types. For others it has sm_89's.
fn is_blackwells(kernel: &Description) -> bool {
    matches!(kernel.target, Target::Sm100f | Target::Sm120f)
        && is_float(kernel.a.element)
        && kernel.a.element != F64
}

fn uses_tcgen05(kernel: &Description) -> bool {
    kernel.target == Target::Sm100f && is_blackwells(kernel)
}

fn has_fast_accumulation(kernel: &Description) -> bool {
    is_float8(kernel.a.element) && kernel.microscaling.is_none() && !kernel.block_scales
}

/// `kernel` with the options that take the fewest registers and the least shared memory.
fn plainest(kernel: Description) -> Description {
    Description {
        stages: 2,
        store: Store::Direct,
        fast_accumulation: has_fast_accumulation(&kernel),
        ..kernel
    }
}

/// Whether a [`plainest`] kernel exists, with either store and with the fewest stages.
fn shape_exists(kernel: Description) -> bool {
    let with = |store| Description {
        store,
        stages: 1 + usize::from(kernel.quantization.is_some()),
        ..kernel
    };
    match kernel.schedule {
        Schedule::Multistage { .. } => kernel.check().is_ok(),
        Schedule::Cooperative | Schedule::Pingpong => {
            with(Store::Tma).check().is_ok() || with(Store::Direct).check().is_ok()
        }
    }
}

/// Whether the plainest kernel of these types exists. If not, none does.
fn types_exist(kernel: &Description) -> bool {
    let Description {
        target,
        a,
        b,
        microscaling,
        quantization,
        accumulator,
        c,
        d,
        ..
    } = *kernel;
    let plain = Description::new(target, a.element, d);
    let depth = plain.tile[2].max(microscaling.map_or(0, Microscaling::word_depth));
    let depth = quantization.map_or(depth, |_| PACKED_DEPTH);
    Description::check(&Description {
        quantization,
        swapped: quantization.is_some(),
        b,
        accumulator,
        c,
        stages: 2,
        store: Store::Direct,
        fast_accumulation: has_fast_accumulation(kernel),
        microscaling,
        tile: [plain.tile[0], plain.tile[1], depth],
        ..plain
    })
    .is_ok()
}

/// A kernel that exists with the same stages as `kernel`, given that the types of both do and
/// that their epilogues take the same registers. A check
/// plans the whole kernel, so the catalogue makes one for all that share a stand-in.
pub(super) fn stand_in(mut kernel: Description) -> Description {
    for element in [&mut kernel.a.element, &mut kernel.b.element, &mut kernel.d] {
        let alike = [(F16, BF16), (E5M2, E4M3), (U8, S8)];
        if let Some(&(_, other)) = alike.iter().find(|pair| pair.0 == *element) {
            *element = other;
        }
    }
    Description {
        c: kernel.c.filter(|_| kernel.fusion.gated),
        dependent_launch: false,
        evict_b: false,
        clipped: false,
        ..kernel
    }
}

fn usual_outputs(kernel: &Description) -> Vec<Element> {
    match kernel.a.element {
        E4M3 | E5M2 | E2M1 => vec![BF16, F16, F32],
        S8 | U8 => vec![S32, F32],
        TF32 => vec![F32],
        F64 => vec![F64],
        F16 | BF16 => vec![kernel.a.element, F32],
        U1 | S4 | U4 | F32 | S16 | U16 | S32 | U32 | S64 | U64 | C64 | GC64 | E2M3 | E3M2
        | UE8M0 | UE4M3 => Vec::new(),
        _ => unreachable!(),
    }
}

fn usual_tile(kernel: &Description, mode: usize) -> Vec<usize> {
    let bits = kernel.a.element.bits() as usize;
    match (mode, uses_wgmma(kernel), kernel.swapped) {
        _ if kernel.quantization.is_some() => {
            [vec![16, 64, 128], vec![128], vec![PACKED_DEPTH]][mode].clone()
        }
        (2, true, _) => vec![1024 / bits],
        (2, ..) if uses_tcgen05(kernel) => vec![1024 / bits],
        (0, ..) if uses_tcgen05(kernel) => vec![128],
        (2, false, _) => {
            vec![(512 / bits).max(kernel.microscaling.map_or(16, Microscaling::word_depth))]
        }
        _ if is_blackwells(kernel) && !uses_tcgen05(kernel) => vec![64, 128],
        (0, true, true) => vec![16, 32, 64],
        (_, true, true) => vec![64, 128],
        (1, true, false) if kernel.tile[0] == 128 => vec![64, 128, 192, 256],
        (1, ..) if kernel.tile[0] == 256 => vec![64, 128],
        _ => vec![64, 128, 256],
    }
}
