//! A description's name, and the way back.
//!
//! `sm90a_bf16_bf16_f32_void_bf16_tnt_128x256x64_2x1_4_cooperative_tma_pdl` gives the target; the
//! types of A, B, the accumulator, C and D; the orders of A, B and D; the tile, the cluster, the
//! stages, the schedule and the store; and then a word for each option that is on.

use std::{fmt, str::FromStr};

use warpweave_layout::Element::{self, BF16, F16, F32, F64};
use warpweave_ptx::Target;

use super::{
    Activation, Choice, Description, Grouping, Major, Microscaling, Order, Scales, Schedule, Split,
    Store, cutlass,
};
use crate::launch::Error;

/// An option's word, whether a description has it, and how to turn it on.
type Flag = (&'static str, fn(&Description) -> bool, fn(&mut Description));

const FLAGS: [Flag; 25] = [
    (
        "groupedm",
        |d| d.grouping == Some(Grouping::M),
        |d| d.grouping = Some(Grouping::M),
    ),
    (
        "groupedk",
        |d| d.grouping == Some(Grouping::K),
        |d| d.grouping = Some(Grouping::K),
    ),
    ("gathered", |d| d.gathered, |d| d.gathered = true),
    ("blockscales", |d| d.block_scales, |d| d.block_scales = true),
    ("swapped", |d| d.swapped, |d| d.swapped = true),
    (
        "streamk",
        |d| d.split == Split::StreamK,
        |d| d.split = Split::StreamK,
    ),
    (
        "splitk",
        |d| d.split == Split::Cluster,
        |d| d.split = Split::Cluster,
    ),
    (
        "fastaccum",
        |d| d.fast_accumulation,
        |d| d.fast_accumulation = true,
    ),
    ("evictb", |d| d.evict_b, |d| d.evict_b = true),
    ("clipped", |d| d.clipped, |d| d.clipped = true),
    ("padded", |d| d.padded, |d| d.padded = true),
    ("lean", |d| d.lean, |d| d.lean = true),
    ("pdl", |d| d.dependent_launch, |d| d.dependent_launch = true),
    ("scalea", |d| d.fusion.scale_a, |d| d.fusion.scale_a = true),
    ("scaleb", |d| d.fusion.scale_b, |d| d.fusion.scale_b = true),
    (
        "tensorscalea",
        |d| d.fusion.tensor_scale_a,
        |d| d.fusion.tensor_scale_a = true,
    ),
    (
        "tensorscaleb",
        |d| d.fusion.tensor_scale_b,
        |d| d.fusion.tensor_scale_b = true,
    ),
    ("bias", |d| has_bias(d, F32), |d| set_bias(d, None)),
    (
        "biasbf16",
        |d| has_bias(d, BF16),
        |d| set_bias(d, Some(BF16)),
    ),
    ("biasf16", |d| has_bias(d, F16), |d| set_bias(d, Some(F16))),
    ("biasf64", |d| has_bias(d, F64), |d| set_bias(d, Some(F64))),
    (
        "relu",
        |d| d.fusion.activation == Activation::Relu,
        |d| d.fusion.activation = Activation::Relu,
    ),
    (
        "gelu",
        |d| d.fusion.activation == Activation::Gelu,
        |d| d.fusion.activation = Activation::Gelu,
    ),
    (
        "silu",
        |d| d.fusion.activation == Activation::Silu,
        |d| d.fusion.activation = Activation::Silu,
    ),
    ("gated", |d| d.fusion.gated, |d| d.fusion.gated = true),
];

fn has_bias(description: &Description, element: Element) -> bool {
    description.fusion.bias_type() == Some(element)
}

fn set_bias(description: &mut Description, element: Option<Element>) {
    (description.fusion.bias, description.fusion.bias_element) = (true, element);
}

impl Activation {
    /// `relu`, `gelu` or `silu`; none for the identity.
    pub const fn name(self) -> Option<&'static str> {
        match self {
            Activation::Identity => None,
            Activation::Relu => Some("relu"),
            Activation::Gelu => Some("gelu"),
            Activation::Silu => Some("silu"),
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Schedule::Multistage { warps: [m, n] } => write!(f, "multistage{m}x{n}"),
            Schedule::Cooperative => f.write_str("cooperative"),
            Schedule::Pingpong => f.write_str("pingpong"),
        }
    }
}

impl fmt::Display for Grouping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Grouping::M => "m",
            Grouping::K => "k",
        })
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Store::Tma => "tma",
            Store::Direct => "direct",
        })
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Description {
            a,
            b,
            accumulator,
            d,
            tile: [m, n, k],
            cluster: [x, y],
            stages,
            schedule,
            store,
            ..
        } = *self;
        let (target, c) = (
            self.target.name().replace('_', ""),
            self.c.map_or("void", Element::name),
        );
        write!(
            f,
            "{target}_{}_{}_{accumulator}_{c}_{d}_",
            a.element, b.element
        )?;
        f.write_str(&orders(self))?;
        write!(f, "_{m}x{n}x{k}_{x}x{y}_{stages}_{schedule}_{store}")?;
        if let Some(quantization) = self.quantization {
            write!(f, "_{quantization}")?;
        }
        if let Some(format) = self.microscaling {
            write!(f, "_{format}")?;
        }
        FLAGS
            .iter()
            .filter(|(_, has, _)| has(self))
            .try_for_each(|(word, ..)| write!(f, "_{word}"))
    }
}

/// The words of a name, read from the left.
pub(super) struct Words<'a>(pub(super) std::iter::Peekable<std::str::Split<'a, char>>);

impl<'a> Words<'a> {
    pub(super) fn new(name: &'a str) -> Self {
        Words(name.split('_').peekable())
    }

    pub(super) fn next<T>(
        &mut self,
        expected: &str,
        read: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<T, String> {
        let word = self
            .0
            .next()
            .ok_or_else(|| format!("it ends before {expected}"))?;
        read(word).ok_or_else(|| format!("`{word}` is not {expected}"))
    }

    /// A description for `target` with the next five types: A, B, the accumulator, C and D.
    pub(super) fn types(&mut self, target: Target) -> Result<Description, String> {
        let (a, b) = (
            self.next("the type of A", element)?,
            self.next("the type of B", element)?,
        );
        let accumulator = self.next("the accumulator's type", element)?;
        let c = self.next("the type of C, or `void`", optional_element)?;
        let mut description = Description::new(target, a, self.next("the type of D", element)?);
        (
            description.b.element,
            description.accumulator,
            description.c,
        ) = (b, accumulator, c);
        Ok(description)
    }
}

pub(super) fn element(word: &str) -> Option<Element> {
    word.parse().ok()
}

fn optional_element(word: &str) -> Option<Option<Element>> {
    if word == "void" {
        Some(None)
    } else {
        element(word).map(Some)
    }
}

pub(super) fn target(word: &str) -> Option<Target> {
    format!("sm_{}", word.strip_prefix("sm")?).parse().ok()
}

/// Numbers joined by `x`, each small enough that their products cannot overflow.
pub(super) fn numbers<const N: usize>(word: &str) -> Option<[usize; N]> {
    let numbers: Option<Vec<_>> = word
        .split('x')
        .map(|number| number.parse::<u16>().ok().map(usize::from))
        .collect();
    numbers?.try_into().ok()
}

pub(super) fn schedule(word: &str) -> Option<Schedule> {
    match word {
        "cooperative" => Some(Schedule::Cooperative),
        "pingpong" => Some(Schedule::Pingpong),
        _ => Some(Schedule::Multistage {
            warps: numbers(word.strip_prefix("multistage")?)?,
        }),
    }
}

pub(super) fn scales(word: &str) -> Option<Scales> {
    match word {
        "packed" => Some(Scales::None),
        "percolumn" => Some(Scales::Columns),
        _ => Some(Scales::Groups(word.strip_prefix('g')?.parse().ok()?)),
    }
}

fn microscaling(word: &str) -> Option<Microscaling> {
    let mut formats = Microscaling::ALL.iter().copied();
    formats.find(|format| format.to_string() == word)
}

/// The orders of A, B and D. As in BLAS, a row-major matrix is a transposed one.
pub(super) fn orders(description: &Description) -> String {
    let Description { a, b, d_order, .. } = *description;
    let row_major = [
        a.major == Major::K,
        b.major == Major::MN,
        d_order == Order::RowMajor,
    ];
    row_major
        .map(|row_major| if row_major { 't' } else { 'n' })
        .iter()
        .collect()
}

/// Sets the orders of A, B and D from three letters.
pub(super) fn set_orders(description: &mut Description, letters: &str) -> Option<()> {
    let row_major = |letter| matches!(letter, b't' | b'n').then_some(letter == b't');
    let [a, b, d] = <[u8; 3]>::try_from(letters.as_bytes()).ok()?.map(row_major);
    description.a.major = if a? { Major::K } else { Major::MN };
    description.b.major = if b? { Major::MN } else { Major::K };
    description.d_order = if d? {
        Order::RowMajor
    } else {
        Order::ColumnMajor
    };
    Some(())
}

fn parse(name: &str) -> Result<Description, String> {
    let mut words = Words::new(name);
    let target = words.next("a target such as `sm90a`", target)?;
    let mut description = words.types(target)?;
    words.next("three orders such as `tnt`", |word| {
        set_orders(&mut description, word)
    })?;
    description.tile = words.next("a tile such as `128x256x64`", numbers)?;
    description.cluster = words.next("a cluster such as `2x1`", numbers)?;
    [description.stages] = words.next("a number of stages", numbers)?;
    description.schedule = words.next(
        "`cooperative`, `pingpong` or a schedule such as `multistage2x2`",
        schedule,
    )?;
    let store = |word| {
        [Store::Tma, Store::Direct]
            .into_iter()
            .find(|store| store.to_string() == word)
    };
    description.store = words.next("`tma` or `direct`", store)?;
    if let Some(scales) = words.0.peek().copied().and_then(scales) {
        words.0.next();
        let zeros = words.0.next_if_eq(&"zeros").is_some();
        description.quantization = Some(super::Quantization::new(scales, zeros));
    }
    description.microscaling = words.0.peek().copied().and_then(microscaling);
    words.0.next_if(|_| description.microscaling.is_some());
    for word in words.0 {
        let Some((_, _, turn_on)) = FLAGS.iter().find(|flag| flag.0 == word) else {
            return Err(format!(
                "`{word}` is none of the options {}",
                FLAGS.map(|flag| flag.0).join(", ")
            ));
        };
        let (before, grouping, split) =
            (description.fusion, description.grouping, description.split);
        turn_on(&mut description);
        if split != Split::Tiles && split != description.split {
            return Err("it has both `streamk` and `splitk`".into());
        }
        if grouping.is_some() && grouping != description.grouping {
            return Err("it has groups along both M and K".into());
        }
        let after = description.fusion;
        if before.activation != Activation::Identity && before.activation != after.activation {
            return Err("it has two activations".into());
        }
        if before.bias && before.bias_element != after.bias_element {
            return Err("it has two biases".into());
        }
    }
    Ok(description)
}

impl FromStr for Choice {
    type Err = Error;

    /// Reads a kernel's name, ours or CUTLASS's. The reason says where a CUTLASS kernel has no exact
    /// equivalent. 0 stages means as many as fit.
    fn from_str(name: &str) -> Result<Choice, Error> {
        let lowercase = name.trim().to_ascii_lowercase();
        let choice = match lowercase.starts_with("cutlass") {
            true => cutlass::parse(&lowercase),
            false => parse(&lowercase).map(Choice::from),
        };
        let mut choice = choice
            .map_err(|why| Error::Kernel(format!("`{name}` is not a kernel's name: {why}")))?;
        if choice.description.stages == 0 {
            choice.description = choice.description.with_most_stages()?;
        }
        Ok(choice)
    }
}

impl FromStr for Description {
    type Err = Error;

    /// As for a [`Choice`]. The kernel need not exist: [`Description::check`] says whether it does.
    fn from_str(name: &str) -> Result<Description, Error> {
        Ok(name.parse::<Choice>()?.description)
    }
}
