//! Which field values a pattern leaves possible, so that the catalogue skips the others unseen.

use std::collections::{HashMap, HashSet};

use warpweave_layout::Element;
use warpweave_ptx::Target;

use super::Catalogue;
use super::fields::{EXTENTS, LARGEST_CLUSTER, multistage_schedules};
use crate::gemm::description::{MAX_STAGES, is_float8};
use crate::gemm::{Description, Microscaling, Schedule};

/// The fields that names are narrowed by, in the order in which the catalogue varies them.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Field {
    Target,
    A,
    B,
    Accumulator,
    D,
    C,
    Tile(usize),
    Cluster(usize),
    Schedule,
}

impl Field {
    fn text(self, kernel: &Description) -> String {
        match self {
            Field::Target => kernel.target.name().replace('_', ""),
            Field::A => kernel.a.element.to_string(),
            Field::B => kernel.b.element.to_string(),
            Field::Accumulator => kernel.accumulator.to_string(),
            Field::D => kernel.d.to_string(),
            Field::C => kernel.c.map_or("void", Element::name).into(),
            Field::Tile(mode) => kernel.tile[mode].to_string(),
            Field::Cluster(mode) => kernel.cluster[mode].to_string(),
            Field::Schedule => kernel.schedule.to_string(),
        }
    }
}

/// One form of name: a sequence of parts, each with the texts that it may have.
#[derive(Default)]
struct Grammar(Vec<(Option<Field>, Vec<String>)>);

impl Grammar {
    fn any(mut self, texts: impl IntoIterator<Item: ToString>) -> Grammar {
        self.0.push((None, strings(texts)));
        self
    }

    /// `before`, then one of `values`.
    fn field(self, before: &str, field: Field, values: impl IntoIterator<Item: ToString>) -> Self {
        let mut grammar = self.any([before]);
        grammar.0.push((Some(field), strings(values)));
        grammar
    }

    fn optional(self, words: &[&str]) -> Grammar {
        (words.iter()).fold(self, |grammar, &word| grammar.any(["", word]))
    }

    /// The values of each field that occur in some name which matches `glob`, if any name does.
    fn narrowed(&self, glob: &[u8]) -> Option<HashMap<Field, HashSet<String>>> {
        let mut reached = vec![advance(glob, vec![0], "")];
        for (_, texts) in &self.0 {
            let before = &reached[reached.len() - 1];
            let after = texts.iter().flat_map(|t| advance(glob, before.clone(), t));
            reached.push(sorted(after.collect()));
        }
        let (mut live, mut values) = (vec![glob.len()], HashMap::new());
        for ((field, texts), before) in self.0.iter().zip(&reached).rev() {
            let (mut starts, mut usable) = (Vec::new(), HashSet::new());
            for (text, &start) in texts
                .iter()
                .flat_map(|t| before.iter().map(move |s| (t, s)))
            {
                if (advance(glob, vec![start], text).iter()).any(|end| live.contains(end)) {
                    starts.push(start);
                    usable.insert(text.clone());
                }
            }
            live = sorted(starts);
            values.extend(field.map(|field| (field, usable)));
        }
        (!live.is_empty()).then_some(values)
    }
}

fn strings(values: impl IntoIterator<Item: ToString>) -> Vec<String> {
    values.into_iter().map(|value| value.to_string()).collect()
}

fn sorted(mut positions: Vec<usize>) -> Vec<usize> {
    positions.sort_unstable();
    positions.dedup();
    positions
}

/// The positions in `glob` that `text` leads to from `positions`. No `*` follows another.
fn advance(glob: &[u8], positions: Vec<usize>, text: &str) -> Vec<usize> {
    let is_star = |at: usize| glob.get(at) == Some(&b'*');
    let past_stars = |mut positions: Vec<usize>| {
        let stars = positions.iter().filter(|&&at| is_star(at));
        positions.extend(stars.map(|at| at + 1).collect::<Vec<_>>());
        sorted(positions)
    };
    text.bytes().fold(past_stars(positions), |positions, byte| {
        let step = |at| match is_star(at) {
            true => Some(at),
            false => (glob.get(at) == Some(&byte)).then_some(at + 1),
        };
        past_stars(positions.into_iter().filter_map(step).collect())
    })
}

impl Catalogue {
    /// The names of kernels that are warp-specialized or not, and whose A is an 8-bit float or not.
    fn grammar(&self, is_cutlass: bool, specialized: bool, float8: bool) -> Vec<Grammar> {
        let with = |listed: &[usize], usual: Vec<usize>| [listed, &usual].concat();
        let tile = |mode: usize| with(&self.tiles[mode], EXTENTS.step_by(8).collect());
        let cluster = |mode: usize| match specialized {
            true => with(&self.clusters[mode], (1..=LARGEST_CLUSTER).collect()),
            false => vec![1],
        };
        let stages = with(&self.stages, (0..=MAX_STAGES).collect());
        let any_type = || Element::ALL.iter().copied();
        let inputs = || any_type().filter(|&element| is_float8(element) == float8);
        let (variants, is_plain) = (self.variants(), self.variants().are_plain());
        let unless_plain = |words: &'static [&'static str]| if is_plain { &[] } else { words };
        let of_b = || any_type().filter(|&element| is_float8(element) == float8 || !is_plain);
        let targets = Target::ALL.iter().filter(|&&target| match specialized {
            true => target.has(Target::Sm90),
            false => target.has(Target::Sm80),
        });
        let schedules: Vec<_> = match specialized {
            true => vec![Schedule::Cooperative, Schedule::Pingpong],
            false => {
                let listed = self.schedules.iter().copied();
                multistage_schedules().chain(listed).collect()
            }
        };
        let fast = |word| match float8 || !self.fast_accumulation.is_empty() {
            true => ["", word],
            false => ["", ""],
        };
        let types_and_tile = |grammar: Grammar, orders: usize| {
            let grammar = grammar
                .field("_", Field::A, inputs())
                .field("_", Field::B, of_b())
                .field("_", Field::Accumulator, any_type())
                .field("_", Field::C, any_type().map(Element::name).chain(["void"]));
            letters(grammar.field("_", Field::D, any_type()), orders)
                .field("_", Field::Tile(0), tile(0))
                .field("x", Field::Tile(1), tile(1))
                .field("x", Field::Tile(2), tile(2))
                .field("_", Field::Cluster(0), cluster(0))
                .field("x", Field::Cluster(1), cluster(1))
        };
        if !is_cutlass {
            let targets = targets.map(|target| target.name().replace('_', ""));
            let stores = [&["_direct"][..], &["_direct", "_tma"]][usize::from(specialized)];
            let formats = Microscaling::ALL
                .iter()
                .filter(|_| specialized)
                .map(|format| format!("_{format}"));
            let formats = formats.chain([String::new()]);
            let ours = types_and_tile(Grammar::default().field("", Field::Target, targets), 3)
                .any(["_"])
                .any(&stages)
                .field("_", Field::Schedule, schedules)
                .any(stores)
                .any(
                    variants
                        .quantizations
                        .iter()
                        .map(|kind| kind.map_or(String::new(), |kind| format!("_{kind}"))),
                )
                .any(formats)
                .optional(unless_plain(&[
                    "_groupedm",
                    "_groupedk",
                    "_gathered",
                    "_blockscales",
                ]))
                .optional(&["_swapped"][..usize::from(specialized || !is_plain)])
                .any(&["", "_streamk", "_splitk"][..2 + usize::from(specialized)])
                .any(fast("_fastaccum"))
                .optional(
                    &["_evictb", "_clipped", "_padded", "_lean"]
                        [..1 + 3 * usize::from(specialized)],
                )
                .optional(&[
                    "_pdl",
                    "_scalea",
                    "_scaleb",
                    "_tensorscalea",
                    "_tensorscaleb",
                ])
                .any(["", "_bias", "_biasbf16", "_biasf16", "_biasf64"])
                .any(["", "_relu", "_gelu", "_silu"])
                .optional(unless_plain(&["_gated"]));
            return vec![ours];
        }
        let alignments = ["_align1", "_align4", "_align8", "_align16"];
        let hopper = Grammar::default().any(["cutlass3x_sm90_tensorop_gemm"]);
        let hopper = letters(types_and_tile(hopper, 0).any(["x1_"]).any(&stages), 3)
            .any(alignments)
            .optional(&["_stream_k"]);
        if specialized {
            let hopper = hopper
                .field("_warpspecialized_", Field::Schedule, schedules)
                .any(fast("_fp8_fastaccum"));
            return vec![hopper.any(["_epi_tma", "_epi_nosmem"])];
        }
        let optional_type = || any_type().map(|ty| format!("_{ty}")).chain([String::new()]);
        let ampere = Grammar::default()
            .any(["cutlass_tensorop"])
            .any(optional_type())
            .any(["_h", "_s", "_d", "_i"])
            .any(["884", "1688", "16816", "16832"])
            .any(fast("fastaccum"))
            .any(["gemm"])
            .any(optional_type())
            .any(optional_type())
            .field("_", Field::Tile(0), tile(0))
            .field("x", Field::Tile(1), tile(1))
            .field("_", Field::Tile(2), tile(2))
            .any(["x"])
            .any(&stages);
        vec![hopper, letters(ampere, 2).any(alignments)]
    }

    pub(super) fn possible(&self) -> Possible {
        let Some(pattern) = &self.pattern else {
            return Possible(vec![HashMap::new()]);
        };
        let kinds = [[false, false], [false, true], [true, false], [true, true]].into_iter();
        let grammars =
            kinds.flat_map(|[specialized, fp8]| self.grammar(pattern.cutlass, specialized, fp8));
        let narrowed = grammars.filter_map(|grammar| grammar.narrowed(pattern.text.as_bytes()));
        Possible(narrowed.collect())
    }
}

/// The orders of `count` operands.
fn letters(grammar: Grammar, count: usize) -> Grammar {
    let grammar = grammar.any([if count > 0 { "_" } else { "" }]);
    (0..count).fold(grammar, |grammar, _| grammar.any(["t", "n"]))
}

/// For each form of name that can match, the values that its fields may have.
pub(super) struct Possible(Vec<HashMap<Field, HashSet<String>>>);

impl Possible {
    /// Whether a name can match that has the values of `kernel` for the fields up to `last`.
    pub(super) fn admits(&self, kernel: &Description, last: Field) -> bool {
        let allows = |form: &HashMap<Field, HashSet<String>>, field: Field| {
            (form.get(&field)).is_none_or(|values| values.contains(&field.text(kernel)))
        };
        self.0.iter().any(|form| {
            let mut earlier = form.keys().filter(|&&field| field < last);
            allows(form, last) && earlier.all(|&field| allows(form, field))
        })
    }
}
