//! Lists the kernels that exist.

mod fields;
mod grammar;
mod pattern;
mod variants;

use std::collections::HashMap;
use std::rc::Rc;

use warpweave_layout::Element::{self, BF16, F64};
use warpweave_ptx::Target;

use self::pattern::Pattern;
use super::resources::working_registers;
use super::{
    Description, Fusion, Grouping, Major, Microscaling, Order, Problem, Quantization, Schedule,
    Split, Store,
};
use crate::launch::Error;

/// A part of the space of kernels, enumerated lazily.
///
/// Each field lists the values to take. An empty one takes the usual values, given the other fields,
/// or every value if `exhaustive` is set. Combinations that cannot be built are left out.
/// Kernels with packed weights, block scales, groups, a gather or a gate come only where a field
/// lists that, or the pattern spells it.
///
/// ```
/// use warpweave_kernels::gemm::Catalogue;
///
/// let mut catalogue = Catalogue::matching("sm90a_bf16_*_tnt_128x208x64_*pingpong*")?;
/// catalogue.c = vec![None];
/// assert!(catalogue.iter().all(|kernel| kernel.tile[1] == 208 && kernel.c.is_none()));
/// # Ok::<(), warpweave_kernels::launch::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Catalogue {
    /// The targets.
    pub targets: Vec<Target>,
    /// The types of A.
    pub a: Vec<Element>,
    /// The types of B.
    pub b: Vec<Element>,
    /// The microscaled formats, or none.
    pub microscaling: Vec<Option<Microscaling>>,
    /// The kinds of packed weights, or none.
    pub quantizations: Vec<Option<Quantization>>,
    /// Whether there are block scales.
    pub block_scales: Vec<bool>,
    /// The modes that groups divide, or none.
    pub groupings: Vec<Option<Grouping>>,
    /// Whether A is gathered.
    pub gathered: Vec<bool>,
    /// The types of the accumulator.
    pub accumulators: Vec<Element>,
    /// The types of C, or none.
    pub c: Vec<Option<Element>>,
    /// The types of D.
    pub d: Vec<Element>,
    /// The unit-stride modes of A.
    pub a_majors: Vec<Major>,
    /// The unit-stride modes of B.
    pub b_majors: Vec<Major>,
    /// The orders of C and D.
    pub d_orders: Vec<Order>,
    /// The tile's M, its N and its K.
    pub tiles: [Vec<usize>; 3],
    /// The cluster's M and its N.
    pub clusters: [Vec<usize>; 2],
    /// The numbers of stages, where 0 is as many as fit.
    pub stages: Vec<usize>,
    /// The schedules.
    pub schedules: Vec<Schedule>,
    /// Whether operands are swapped.
    pub swapped: Vec<bool>,
    /// The ways to share out the work.
    pub splits: Vec<Split>,
    /// The ways to store D.
    pub stores: Vec<Store>,
    /// Whether accumulation is fast.
    pub fast_accumulation: Vec<bool>,
    /// Whether launches are dependent.
    pub dependent_launch: Vec<bool>,
    /// Whether B is evict-first.
    pub evict_b: Vec<bool>,
    /// Whether loads skip the rows past M and N.
    pub clipped: Vec<bool>,
    /// Whether stages are padded to whole boxes.
    pub padded: Vec<bool>,
    /// Whether the store leaves more room for stages.
    pub lean: Vec<bool>,
    /// The fusions.
    pub fusions: Vec<Fusion>,
    /// Whether empty fields take every value. That is billions of kernels, so narrow the others.
    pub exhaustive: bool,
    pattern: Option<Pattern>,
    /// The one kernel that a pattern without `*` names.
    exact: Option<Description>,
}

/// The exhaustive list is too long to remember every check of.
const MOST_REMEMBERED: usize = 1 << 16;

type Kernels<'a> = Box<dyn Iterator<Item = Description> + 'a>;

impl Catalogue {
    /// The kernels whose names match `pattern`, in which `*` stands for any text.
    ///
    /// A value that the pattern spells out, such as `128x208x64` or `gelu`, is listed even if it is not
    /// a usual one. Without `*`, the pattern is one kernel's name. Either may be
    /// in CUTLASS's spelling.
    ///
    /// # Errors
    /// If there is no `*`, and no kernel of that name can be built.
    pub fn matching(pattern: &str) -> Result<Catalogue, Error> {
        let exact = (!pattern.contains('*'))
            .then(|| pattern.parse::<Description>())
            .transpose()?;
        exact.as_ref().map(Description::check).transpose()?;
        Ok(Catalogue {
            pattern: Some(Pattern::new(pattern)),
            exact,
            ..Catalogue::default()
        })
    }

    /// Narrows the list to the kernels that compute `problem` on `target`.
    #[must_use]
    pub fn for_problem(self, problem: &Problem, target: Target) -> Catalogue {
        let own = problem.description(target);
        // Operands that are copied anyway may as well come out K-major.
        let majors = |aligned: bool, major, element: Element| match aligned && element.bits() == 16
            || element == F64
        {
            true => vec![major],
            false => vec![Major::K],
        };
        Catalogue {
            targets: vec![target],
            a: vec![own.a.element],
            b: vec![own.b.element],
            microscaling: vec![own.microscaling],
            quantizations: vec![own.quantization],
            block_scales: vec![own.block_scales],
            groupings: vec![own.grouping],
            gathered: vec![own.gathered],
            accumulators: vec![own.accumulator],
            c: vec![own.c],
            d: vec![own.d],
            a_majors: majors(problem.a.is_aligned(), own.a.major, own.a.element),
            b_majors: majors(problem.b.is_aligned(), own.b.major, own.b.element),
            d_orders: vec![own.d_order],
            stores: if problem.d.is_aligned() {
                self.stores
            } else {
                vec![Store::Direct]
            },
            fast_accumulation: vec![own.fast_accumulation],
            fusions: vec![own.fusion],
            ..self
        }
    }

    /// The kernels, each once, in a fixed order.
    pub fn iter(&self) -> impl Iterator<Item = Description> + '_ {
        if let Some(exact) = self.exact {
            return Box::new(self.admits(&exact).then_some(exact).into_iter()) as Kernels<'_>;
        }
        let mut known = HashMap::new();
        let start = Description::new(Target::Sm90a, BF16, BF16);
        let possible = Rc::new(self.possible());
        let typed = self.types(Box::new(std::iter::once(start)), &possible);
        let kernels = self.options(self.shapes(typed, &possible));
        let staged = kernels
            .filter(|kernel| {
                self.pattern
                    .iter()
                    .all(|pattern| pattern.may_match(kernel, &self.stages))
            })
            .flat_map(move |kernel| {
                if known.len() == MOST_REMEMBERED {
                    known.clear();
                }
                let stages = known
                    .entry((fields::stand_in(kernel), working_registers(&kernel)))
                    .or_insert_with(|| self.stages_of(kernel));
                stages
                    .clone()
                    .into_iter()
                    .map(move |stages| Description { stages, ..kernel })
            });
        Box::new(staged.filter(|kernel| self.pattern.iter().all(|pattern| pattern.matches(kernel))))
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        self.pattern
            .iter()
            .flat_map(|pattern| &pattern.words)
            .map(String::as_str)
    }

    /// Whether each field that lists values lists the one of `kernel`.
    fn admits(&self, kernel: &Description) -> bool {
        fn lists<T: PartialEq>(values: &[T], value: T) -> bool {
            values.is_empty() || values.contains(&value)
        }
        lists(&self.targets, kernel.target)
            && lists(&self.a, kernel.a.element)
            && lists(&self.b, kernel.b.element)
            && lists(&self.microscaling, kernel.microscaling)
            && lists(&self.quantizations, kernel.quantization)
            && lists(&self.block_scales, kernel.block_scales)
            && lists(&self.groupings, kernel.grouping)
            && lists(&self.gathered, kernel.gathered)
            && lists(&self.accumulators, kernel.accumulator)
            && lists(&self.c, kernel.c)
            && lists(&self.d, kernel.d)
            && lists(&self.a_majors, kernel.a.major)
            && lists(&self.b_majors, kernel.b.major)
            && lists(&self.d_orders, kernel.d_order)
            && self
                .tiles
                .iter()
                .zip(kernel.tile)
                .all(|(values, extent)| lists(values, extent))
            && self
                .clusters
                .iter()
                .zip(kernel.cluster)
                .all(|(values, blocks)| lists(values, blocks))
            && (lists(&self.stages, kernel.stages) || self.stages.contains(&0))
            && lists(&self.schedules, kernel.schedule)
            && lists(&self.swapped, kernel.swapped)
            && lists(&self.splits, kernel.split)
            && lists(&self.stores, kernel.store)
            && lists(&self.fast_accumulation, kernel.fast_accumulation)
            && lists(&self.dependent_launch, kernel.dependent_launch)
            && lists(&self.evict_b, kernel.evict_b)
            && lists(&self.clipped, kernel.clipped)
            && lists(&self.padded, kernel.padded)
            && lists(&self.lean, kernel.lean)
            && lists(&self.fusions, kernel.fusion)
    }
}
