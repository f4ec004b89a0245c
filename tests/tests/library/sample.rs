//! A pairwise-covering sample of the catalogue.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::LazyLock;

use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom, seq::SliceRandom};
use warpweave_kernels::Target;
use warpweave_kernels::element::Element::*;
use warpweave_kernels::gemm::{Activation, Catalogue, Description};

pub(crate) static SAMPLE: LazyLock<Vec<Description>> = LazyLock::new(|| cover(&candidates()));

const FIELDS: usize = 27;

/// The usual kernels, and for a part of them a relative with unusual values.
fn candidates() -> Vec<Description> {
    let rng = &mut SmallRng::seed_from_u64(0);
    // Blackwell's have tests of their own.
    let mut catalogue = Catalogue::default();
    catalogue.targets = vec![Target::Sm90a, Target::Sm80, Target::Sm86, Target::Sm89];
    let mut kernels: Vec<_> = catalogue.iter().collect();
    kernels.shuffle(rng);
    let relatives: Vec<_> = kernels
        .iter()
        .take(10_000)
        .map(|&kernel| relative(kernel, rng))
        .collect();
    relatives.into_iter().chain(kernels).collect()
}

fn relative(mut kernel: Description, rng: &mut SmallRng) -> Description {
    let changes: [fn(&mut Description, &mut SmallRng); 12] = [
        |kernel, rng| kernel.b.element = *[E4M3, E5M2, S8, U8].choose(rng).unwrap(),
        |kernel, _| kernel.accumulator = F16,
        |kernel, rng| {
            (kernel.c, kernel.d) = *[(None, E4M3), (Some(S8), S8), (Some(F32), BF16)]
                .choose(rng)
                .unwrap()
        },
        |kernel, rng| kernel.tile[usize::from(!kernel.swapped)] = *[8, 208].choose(rng).unwrap(),
        |kernel, _| kernel.tile[2] *= 2,
        |kernel, rng| kernel.cluster = *[[2, 2], [1, 2], [2, 1]].choose(rng).unwrap(),
        |kernel, _| kernel.dependent_launch = true,
        |kernel, _| kernel.clipped = true,
        |kernel, _| kernel.padded = true,
        |kernel, _| kernel.lean = true,
        |kernel, rng| {
            [
                kernel.fusion.scale_a,
                kernel.fusion.scale_b,
                kernel.fusion.bias,
            ] = rng.random()
        },
        |kernel, rng| {
            kernel.fusion.activation = *[Activation::Relu, Activation::Gelu, Activation::Silu]
                .choose(rng)
                .unwrap()
        },
    ];
    for change in changes {
        let mut changed = kernel;
        change(&mut changed, rng);
        changed.stages = rng.random_range(2..=4);
        if rng.random_bool(0.4) && changed.check().is_ok() {
            kernel = changed;
        }
    }
    kernel
}

fn values(kernel: &Description) -> [u64; FIELDS] {
    fn id(value: impl Hash) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
    }
    let Description {
        a, b, tile, fusion, ..
    } = *kernel;
    [
        id(kernel.target),
        id(a.element),
        id(b.element),
        id(a.major),
        id(b.major),
        id(kernel.accumulator),
        id(kernel.c),
        id(kernel.d),
        id(kernel.d_order),
        id(tile[0]),
        id(tile[1]),
        id(tile[2] * a.element.bits() as usize),
        id(kernel.cluster),
        // The catalogue has as many stages as fit, so their number follows from the other fields.
        id(kernel.stages.min(5)),
        id(kernel.schedule),
        id(kernel.swapped),
        id(kernel.split),
        id(kernel.store),
        id(kernel.fast_accumulation),
        id(kernel.dependent_launch),
        id(kernel.clipped),
        id(kernel.padded),
        id(kernel.lean),
        id(fusion.scale_a),
        id(fusion.scale_b),
        id(fusion.bias),
        id(fusion.activation),
    ]
}

/// Takes the kernels that show many new pairs, then those that show fewer, down to one.
fn cover(candidates: &[Description]) -> Vec<Description> {
    const VALUES: usize = 256;
    let mut numbers = HashMap::new();
    let mut number = |key| {
        let next = numbers.len();
        *numbers.entry(key).or_insert(next)
    };
    let mut numbered = |kernel: &Description| {
        let values = values(kernel);
        (
            *kernel,
            std::array::from_fn(|field| number((field, values[field]))),
        )
    };
    let mut left: Vec<(Description, [usize; FIELDS])> =
        candidates.iter().map(&mut numbered).collect();
    let (mut seen, mut sample) = (vec![[false; VALUES]; VALUES], Vec::new());
    for wanted in [120, 60, 30, 15, 8, 4, 2, 1] {
        left.retain(|(kernel, values)| {
            let unseen = |&one: &usize| values.iter().filter(|&&other| !seen[one][other]).count();
            let new = values.iter().map(unseen).sum::<usize>().div_ceil(2);
            if new >= wanted {
                values
                    .iter()
                    .for_each(|&one| values.iter().for_each(|&other| seen[one][other] = true));
                sample.push(*kernel);
            }
            (1..wanted).contains(&new)
        });
    }
    assert!(left.is_empty());
    sample
}
