//! The names that CUTLASS's generator gives its GEMM kernels.

use warpweave_layout::Element;
use warpweave_ptx::Target;

use super::description::is_float8;
use super::name::{Words, element, numbers, orders, set_orders, target};
use super::{Choice, Description, Fusion, Schedule, Split, Store};

/// The letter with which an operation's word starts, for each accumulator.
const ACCUMULATORS: [(char, Element); 4] = [
    ('h', Element::F16),
    ('s', Element::F32),
    ('d', Element::F64),
    ('i', Element::S32),
];

pub(super) fn parse(name: &str) -> Result<Choice, String> {
    let mut words = Words::new(name);
    words.next("`cutlass` or `cutlass3x`", |word| {
        matches!(word, "cutlass" | "cutlass3x").then_some(())
    })?;
    let architecture = words.0.next_if(|word| word.starts_with("sm"));
    words.next(
        "`tensorop`, the only class of kernel that exists here",
        |word| (word == "tensorop").then_some(()),
    )?;
    let mut notes = Vec::new();
    let description = match architecture {
        None => parse_ampere(words, &mut notes)?,
        Some(word) if matches!(target(word), Some(Target::Sm90 | Target::Sm90a)) => {
            parse_hopper(words, &mut notes)?
        }
        Some(word) => return Err(format!("there are no kernels for {word}")),
    };
    notes.insert(
        0,
        "it is the equivalent of the CUTLASS kernel that was asked for".into(),
    );
    Ok(Choice {
        description,
        splits: 0,
        reason: notes.join("; "),
    })
}

/// What precedes `gemm` in the operation's word, such as an instruction shape.
fn operation(word: &str) -> Option<&str> {
    word.strip_suffix("gemm")
        .filter(|prefix| !prefix.ends_with("sp") && !prefix.starts_with(['c', 'z', 'g']))
}

fn alignment(word: &str) -> Option<[usize; 1]> {
    numbers(word.strip_prefix("align")?)
}

/// CUTLASS names an operand by its type in memory, which for tf32 is often f32.
fn as_tf32(description: &mut Description) {
    for operand in [&mut description.a, &mut description.b] {
        if operand.element == Element::F32 {
            operand.element = Element::TF32;
        }
    }
}

/// `gemm_bf16_bf16_f32_void_bf16_128x128x64_2x1x1_0_tnn_align8_warpspecialized_pingpong_epi_tma`
fn parse_hopper(mut words: Words<'_>, notes: &mut Vec<String>) -> Result<Description, String> {
    let prefix = words.next("a dense, real `gemm`", operation)?;
    let mut description = words.types(Target::Sm90a)?;
    as_tf32(&mut description);
    description.tile = words.next("a tile such as `128x128x64`", numbers)?;
    let [m, n, _] = words.next("a cluster such as `2x1x1`", |word| {
        numbers(word).filter(|&[_, _, k]| k == 1)
    })?;
    description.cluster = [m, n];
    [description.stages] = words.next("a number of stages", numbers)?;
    words.next("three orders such as `tnn`", |word| {
        set_orders(&mut description, word)
    })?;
    words.next("an alignment such as `align8`", alignment)?;

    let suffix: Vec<_> = words.0.collect();
    let mut rest = &suffix[..];
    let mut take = |wanted: &[&str]| {
        rest.starts_with(wanted)
            .then(|| rest = &rest[wanted.len()..])
            .is_some()
    };
    if take(&["stream", "k"]) {
        description.split = Split::StreamK;
    }
    if take(&["cpasync"]) {
        notes.push(
            "it loads with TMA, not cp.async, and unaligned operands are copied first".into(),
        );
    }
    let specialized = take(&["warpspecialized"]) || take(&["unspecialized"]);
    let schedule = [Schedule::Pingpong, Schedule::Cooperative]
        .into_iter()
        .find(|schedule| take(&[&schedule.to_string()]));
    description.fast_accumulation = take(&["fp8", "fastaccum"]) || prefix.ends_with("fastaccum");
    description.store = if take(&["epi", "tma"]) {
        Store::Tma
    } else {
        Store::Direct
    };
    take(&["epi", "nosmem"]);
    if !rest.is_empty() {
        return Err(format!("`{}` has no equivalent here", rest.join("_")));
    }

    description.schedule = match schedule {
        Some(schedule) => schedule,
        None if description.a.element == Element::F64 => fitting_multistage(description),
        None => {
            let exists = |schedule| {
                Description {
                    schedule,
                    ..description
                }
                .with_most_stages()
                .is_ok()
            };
            let nearest = if exists(Schedule::Cooperative) || !exists(Schedule::Pingpong) {
                Schedule::Cooperative
            } else {
                Schedule::Pingpong
            };
            let theirs = if specialized {
                "non-persistent"
            } else {
                "automatic"
            };
            notes.push(format!(
                "the nearest to CUTLASS's {theirs} schedule is {nearest}"
            ));
            nearest
        }
    };
    Ok(description)
}

/// `bf16_s16816gemm_bf16_128x128_32x5_tn_align8`, where a type is left out if it is the accumulator's.
fn parse_ampere(mut words: Words<'_>, notes: &mut Vec<String>) -> Result<Description, String> {
    let next_type = |words: &mut Words<'_>| {
        words
            .0
            .next_if(|word| element(word).is_some())
            .and_then(element)
    };
    let output = next_type(&mut words);
    let (accumulator, prefix) =
        words.next("a dense, real operation such as `s16816gemm`", |word| {
            let prefix = operation(word)?;
            Some((
                ACCUMULATORS
                    .into_iter()
                    .find(|&(letter, _)| prefix.starts_with(letter))?
                    .1,
                prefix,
            ))
        })?;
    let a = next_type(&mut words).unwrap_or(accumulator);
    let b = next_type(&mut words).unwrap_or(a);
    if a == Element::F32 && !prefix.ends_with("tf32") {
        return Err("f32 operands are multiplied only as tf32".into());
    }
    let target = oldest_target(a);
    let output = output.unwrap_or(accumulator);
    let mut description = Description {
        accumulator,
        c: Some(output),
        ..Description::new(target, a, output)
    };
    (description.b.element, description.fast_accumulation) = (b, prefix.ends_with("fastaccum"));
    as_tf32(&mut description);

    let [m, n] = words.next("a tile such as `128x128`", numbers)?;
    let [k, stages] = words.next("a tile's K and stages such as `32x5`", numbers)?;
    (description.tile, description.stages) = ([m, n, k], stages);
    words.next("two orders such as `tn`", |word| {
        set_orders(&mut description, &format!("{word}n"))
    })?;
    words.next("an alignment such as `align8`", alignment)?;
    if let Some(word) = words.0.next() {
        return Err(format!("`{word}` has no equivalent here"));
    }
    description.schedule = fitting_multistage(description);
    if description.promotes() && description.check().is_err() {
        let mut halved = description;
        halved.tile[usize::from(n > m)] /= 2;
        halved.schedule = fitting_multistage(halved);
        if halved.check().is_ok() {
            notes.push("its tile is halved, to leave registers for promotion".into());
            description = halved;
        }
    }
    notes.push(format!(
        "its name does not give the warps, so they are those of {}",
        description.schedule
    ));
    Ok(description)
}

/// What CUTLASS calls its equivalent of `kernel`, if it can have one.
pub(super) fn name(kernel: &Description) -> Option<String> {
    let Description {
        accumulator,
        d,
        tile: [m, n, k],
        cluster: [x, y],
        stages,
        schedule,
        ..
    } = *kernel;
    if kernel.target > Target::Sm90a
        || kernel.split == Split::Cluster
        || kernel.swapped
        || kernel.evict_b
        || kernel.clipped
        || kernel.padded
        || kernel.lean
        || kernel.dependent_launch
        || kernel.fusion != Fusion::NONE
    {
        return None;
    }
    let (a, b, orders) = (kernel.a.element, kernel.b.element, orders(kernel));
    let alignment = if a == Element::F64 { 1 } else { 128 / a.bits() };
    let word = |on: bool, word| if on { word } else { "" };
    if kernel.target == Target::Sm90a {
        let (c, split) = (
            kernel.c.map_or("void", Element::name),
            word(kernel.split == Split::StreamK, "_stream_k"),
        );
        let (fast, store) = (
            word(kernel.fast_accumulation, "_fp8_fastaccum"),
            if kernel.store == Store::Tma {
                "tma"
            } else {
                "nosmem"
            },
        );
        let suffix = match schedule {
            Schedule::Multistage { .. } => String::new(),
            Schedule::Cooperative | Schedule::Pingpong => {
                format!("_warpspecialized_{schedule}{fast}_epi_{store}")
            }
        };
        return Some(format!(
            "cutlass3x_sm90_tensorop_gemm_{a}_{b}_{accumulator}_{c}_{d}_{m}x{n}x{k}_{x}x{y}x1_{stages}_{orders}_align{alignment}{split}{suffix}"
        ));
    }
    let orders = orders.strip_suffix('n')?;
    if kernel.target != oldest_target(a) || kernel.c != Some(d) || kernel.split != Split::Tiles {
        return None;
    }
    let (letter, _) = ACCUMULATORS
        .into_iter()
        .find(|&(_, element)| element == accumulator)?;
    let shape = if a == Element::F64 {
        "884".into()
    } else {
        format!("168{}", 256 / a.bits())
    };
    let unless = |element: Element, same| {
        if element == same {
            String::new()
        } else {
            format!("_{element}")
        }
    };
    let (output, a, b, fast) = (
        unless(d, accumulator),
        unless(a, accumulator),
        unless(b, a),
        word(kernel.fast_accumulation, "fastaccum"),
    );
    Some(format!(
        "cutlass_tensorop{output}_{letter}{shape}{fast}gemm{a}{b}_{m}x{n}_{k}x{stages}_{orders}_align{alignment}"
    ))
}

fn oldest_target(input: Element) -> Target {
    if is_float8(input) {
        Target::Sm89
    } else {
        Target::Sm80
    }
}

/// At least four warps where the tile has room for them, with at most 64×64 each.
pub(super) fn usual_multistage([m, n, _]: [usize; 3]) -> Schedule {
    let along = |extent: usize| (extent / 64).max(if extent >= 32 { 2 } else { 1 });
    let warps = match (m, n) {
        (..=64, 256..) => [1, n / 64],
        (256.., ..=64) => [m / 64, 1],
        _ => [along(m), along(n)],
    };
    Schedule::Multistage { warps }
}

/// The usual warps, or twice as many if the kernel exists only so.
pub(super) fn fitting_multistage(kernel: Description) -> Schedule {
    let usual = usual_multistage(kernel.tile);
    let Schedule::Multistage { warps: [m, n] } = usual else {
        return usual;
    };
    let mut doubled = [[2 * m, n], [m, 2 * n]];
    doubled.rotate_left(usize::from(m > n));
    let more = doubled.map(|warps| Schedule::Multistage { warps });
    let exists = |&schedule: &Schedule| Description { schedule, ..kernel }.check().is_ok();
    [usual]
        .into_iter()
        .chain(more)
        .find(exists)
        .unwrap_or(usual)
}
