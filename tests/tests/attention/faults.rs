//! Inputs that attention kernels are known to get wrong.

use warpweave_kernels::Target;
use warpweave_kernels::attention::{Append, Attention, Gradients, Heads, Tiling};
use warpweave_kernels::element::{Element, bf16};
use warpweave_kernels::launch::{Device, Executor, Simulator};
use warpweave_tests::parallel::check_all;

use crate::array::Array;
use crate::case::{Case, Inputs, Keys, Values};
use crate::reference::{Results, flat};
use crate::run::{check, run};

const TILINGS: [Tiling; 4] = [
    Tiling::wgmma(128, 128),
    Tiling::mma_sync(64, 32),
    Tiling::mma_sync(16, 32).with_stages(2).split(),
    Tiling::wgmma(64, 64).with_stages(3).split(),
];

fn set(values: &mut Values, value: impl Fn(usize) -> f64) {
    for (token, heads) in values
        .iter_mut()
        .flat_map(|tokens| tokens.iter_mut().enumerate())
    {
        heads.iter_mut().for_each(|head| head.fill(value(token)));
    }
}

/// The results of each mainloop, on inputs that `change` has changed.
fn results(executor: &mut Executor, case: &Case, change: impl Fn(&mut Inputs)) -> [Results; 4] {
    let mut inputs = case.inputs();
    change(&mut inputs);
    TILINGS.map(|tiling| {
        run(
            executor,
            &Case {
                tiling: Some(tiling),
                ..case.clone()
            },
            &inputs,
        )
        .unwrap()
    })
}

fn check_each(executor: &mut Executor, case: &Case) {
    for tiling in TILINGS {
        check(
            executor,
            &Case {
                tiling: Some(tiling),
                ..case.clone()
            },
        )
        .unwrap();
    }
}

fn first_column(values: &Values) -> Vec<f64> {
    values[0].iter().map(|heads| heads[0][0]).collect()
}

/// The harness leaves NaN in every slot that is not in use.
fn unused_slots_do_not_count(executor: &mut Executor) {
    let slots = Case {
        keys: Keys::Cache,
        ..Case::new(64, &[[3, 32], [3, 128]])
    };
    check_each(executor, &slots);
    for page in [4, 16] {
        check_each(
            executor,
            &Case {
                keys: Keys::Pages(page),
                ..Case::new(64, &[[3, 13]])
            },
        );
    }
}

fn causal_is_aligned_to_the_last_key(executor: &mut Executor) {
    for (lens, expected) in [
        ([2, 5], &[1.5, 2.0][..]),
        ([5, 2], &[0.0, 0.0, 0.0, 0.0, 0.5]),
    ] {
        let case = Case {
            window: [None, Some(0)],
            ..Case::new(64, &[lens])
        };
        let change = |inputs: &mut Inputs| {
            set(&mut inputs.q, |_| 0.0);
            set(&mut inputs.v, |key| key as f64);
        };
        for results in results(executor, &case, change) {
            assert_eq!(first_column(&results.o), expected);
            let is_blind = |log: f64| log == f64::NEG_INFINITY;
            let blind = flat(&results.lse).filter(|&log| is_blind(log)).count();
            assert_eq!(blind, lens[0].saturating_sub(lens[1]));
        }
    }
}

fn very_negative_scores_give_the_mean(executor: &mut Executor) {
    let change = |inputs: &mut Inputs| {
        set(&mut inputs.q, |_| 32.0);
        set(&mut inputs.k, |_| -32.0);
        set(&mut inputs.v, |key| key as f64);
    };
    for results in results(
        executor,
        &Case {
            backward: true,
            ..Case::new(64, &[[2, 9]])
        },
        change,
    ) {
        assert_eq!(first_column(&results.o), [4.0; 2]);
        assert!(
            results
                .gradients
                .unwrap()
                .iter()
                .flat_map(flat)
                .all(f64::is_finite)
        );
    }
}

/// The first of 40 queries sees one key, so all its tile's parts but the first are empty for it.
fn empty_parts_change_nothing(executor: &mut Executor) {
    for tiling in [Tiling::mma_sync(64, 16), Tiling::wgmma(64, 16)] {
        let case = Case {
            keys: Keys::Cache,
            window: [Some(0), Some(0)],
            tiling: Some(tiling.split()),
            ..Case::new(64, &[[90, 90], [90, 0], [90, 200]])
        };
        let inputs = case.inputs();
        let o = run(executor, &case, &inputs).unwrap().o;
        assert_eq!(
            (&o[0][..], &o[2][..]),
            (&inputs.v[0][..], &inputs.v[2][110..])
        );
        assert!(o[1].iter().flatten().flatten().all(|&value| value == 0.0));
        // A block that counted twice would change these.
        check(
            executor,
            &Case {
                window: [Some(20), Some(0)],
                ..case
            },
        )
        .unwrap();
    }
}

fn keys_with_no_query_get_zero_gradients(executor: &mut Executor) {
    let case = Case {
        ragged_queries: true,
        keys: Keys::Ragged,
        backward: true,
        ..Case::new(64, &[[0, 2], [3, 3], [0, 2]])
    };
    for results in results(executor, &case, |_| ()) {
        for gradient in &results.gradients.unwrap()[1..] {
            let is_zero = |heads: &Vec<Vec<f64>>| heads[0].iter().all(|&value| value == 0.0);
            let zeros: Vec<bool> = gradient.iter().flatten().map(is_zero).collect();
            assert_eq!(zeros, [true, true, false, false, false, true, true]);
        }
    }
}

fn groups_of_24_heads(executor: &mut Executor) {
    check_each(
        executor,
        &Case {
            kv_heads: 2,
            group: 24,
            ..Case::new(64, &[[2, 40]])
        },
    );
}

/// Sizes that the random problems seldom have, and that get kernels of their own.
fn narrow_heads_with_many_queries_or_one_block_of_keys(executor: &mut Executor) {
    for keys in [Keys::Dense, Keys::Pages(16)] {
        for lens in [[2050, 20], [70, 197]] {
            let case = Case {
                keys,
                kv_heads: 3,
                ..Case::new(8, &[lens])
            };
            check(executor, &case).unwrap();
        }
    }
}

/// TMA loads the pages before the last, and fills those after it with zeros.
fn a_sequence_ends_in_any_page_of_a_block(executor: &mut Executor) {
    for page in [16, 32, 48] {
        let case = Case {
            keys: Keys::Pages(page),
            ..Case::new(64, &[1, 16, 45, 127, 128, 129, 200].map(|keys| [2, keys]))
        };
        check_each(executor, &case);
    }
}

/// With δ from the rounded output, about one in five of the first problems exceeds the bound.
fn gradients_of_few_terms(executor: &mut Executor) {
    for seed in 0..12 {
        let case = Case {
            backward: true,
            sinks: seed % 4 == 3,
            seed,
            ..Case::new(64, &[[2, 2]])
        };
        check(executor, &case).unwrap();
    }
    for (size, lens) in [(64, [300, 1]), (8, [3, 200])] {
        check(
            executor,
            &Case {
                backward: true,
                ..Case::new(size, &[lens])
            },
        )
        .unwrap();
    }
}

/// Each width of head has its own tile of queries. These end in each part of one, and a tile of keys
/// takes no step, one step or several.
fn backward_tiles_end_anywhere(executor: &mut Executor) {
    for size in [40, 104, 256] {
        let causal = Case {
            window: [None, Some(0)],
            backward: true,
            ..Case::new(size, &[[145, 260]])
        };
        let ragged = Case {
            sequences: vec![[130, 40], [0, 50], [17, 140]],
            ragged_queries: true,
            keys: Keys::Ragged,
            ..causal.clone()
        };
        for case in [causal, ragged] {
            check(executor, &case).unwrap();
        }
    }
}

fn empty_tensors(executor: &mut Executor) {
    for lens in [[0, 5], [5, 0], [0, 0]] {
        check_each(
            executor,
            &Case {
                backward: true,
                ..Case::new(64, &[lens])
            },
        );
    }
}

/// More sequences than lanes, most of them short, and one that every CTA has a part of.
fn a_very_uneven_batch(executor: &mut Executor) {
    let mut sequences: Vec<_> = (0..70).map(|index| [1, index % 3]).collect();
    sequences[40][1] = 3000;
    check(
        executor,
        &Case {
            keys: Keys::Pages(16),
            group: 2,
            ..Case::new(64, &sequences)
        },
    )
    .unwrap();
    check(
        executor,
        &Case {
            sinks: true,
            ..Case::new(40, &[[1, 900]])
        },
    )
    .unwrap();
}

macro_rules! on_both_devices {
    ($($name:ident)*) => {
        mod simulator {
            $(#[test]
            fn $name() {
                super::$name(&mut crate::simulator(super::Target::Sm90a));
            })*
        }

        mod gpu {
            $(#[test]
            #[ignore = "needs a GPU"]
            fn $name() {
                super::$name(&mut super::Executor::new(&super::Device::gpu().unwrap()));
            })*
        }
    };
}

on_both_devices! {
    unused_slots_do_not_count
    causal_is_aligned_to_the_last_key
    very_negative_scores_give_the_mean
    empty_parts_change_nothing
    keys_with_no_query_get_zero_gradients
    groups_of_24_heads
    narrow_heads_with_many_queries_or_one_block_of_keys
    a_sequence_ends_in_any_page_of_a_block
    gradients_of_few_terms
    backward_tiles_end_anywhere
    empty_tensors
    a_very_uneven_batch
}

/// Appends 20 tokens to the page `page` of 3, whose stride is `stride`, and attends to them.
fn through_page(executor: &mut Executor, page: usize, stride: usize, tiling: Tiling) -> Vec<u8> {
    let (device, new) = (executor.device().clone(), Heads::new(1, 20, 1, 64));
    let mut x =
        Array::vector(Element::BF16, (0..new.len()).map(|i| (i as f64).sin())).uploaded(&device);
    x.heads = new;
    let pages = Heads::new(3, 32, 1, 64).with_strides([stride, 64, 64]);
    let mut cache = [(); 2].map(|()| {
        device
            .stream()
            .unwrap()
            .alloc_zeros::<bf16>(pages.len())
            .unwrap()
    });
    let [zero, table] = [0, page].map(|value| Array::indices(&[value]).uploaded(&device));
    for cache in &mut cache {
        let append = Append::new(x.input(), (cache, pages), zero.buffer());
        append.pages(table.buffer(), [1, 1]).run(executor).unwrap();
    }
    let mut o = Array::new(Element::BF16, new).uploaded(&device);
    let attention = Attention::new(x.input(), (&cache[0], pages), (&cache[1], pages));
    let attention = attention
        .pages(table.buffer(), [1, 1])
        .lengths(zero.buffer())
        .appended(20);
    attention
        .tiling(tiling)
        .forward(executor, o.output(), None)
        .unwrap();
    o.download();
    assert!(o.read([0, 19, 0]).iter().all(|value| value.abs() > 0.0));
    o.bytes
}

#[test]
#[ignore = "needs a GPU with 18 GiB"]
fn a_page_past_2_to_the_31_on_a_gpu() {
    let executor = &mut Executor::new(&Device::gpu().unwrap());
    for tiling in TILINGS {
        let far = through_page(executor, 2, (1 << 31) + 64, tiling);
        assert_eq!(far, through_page(executor, 0, 32 * 64, tiling));
    }
}

/// The simulator reports any access outside a tensor.
#[test]
fn numbers_out_of_range_stay_inside_the_tensors() {
    const WILD: [[i32; 4]; 4] = [
        [i32::MAX, -1, 7, i32::MIN],
        [-5, 1 << 30, 1 << 30, 1 << 30],
        [i32::MIN, i32::MIN, i32::MAX, 3],
        [150, 151, 9999, 0],
    ];
    let cases = TILINGS
        .into_iter()
        .flat_map(|tiling| [(tiling, 4), (tiling, 16)]);
    check_all(
        cases,
        || crate::simulator(Target::Sm90a),
        |executor, (tiling, page)| {
            let (tokens, pages) = (Heads::new(1, 40, 1, 64), Heads::new(5, page, 1, 64));
            let (x, mut k, v) = (
                vec![bf16::ONE; 40 * 64],
                vec![bf16::ONE; pages.len()],
                vec![bf16::ONE; pages.len()],
            );
            let [mut o, mut dq, mut dk, mut dv] = [(); 4].map(|()| x.clone());
            let mut lse = vec![0f32; 40];
            for wild in &WILD {
                let (offsets, lengths, table) = (&wild[..3], &wild[2..], wild);
                Append::new((&x, tokens), (&mut k, pages), lengths)
                    .ragged(offsets, 40)
                    .pages(table, [2, 2])
                    .run(executor)
                    .map_err(|error| error.to_string())?;
                let paged =
                    Attention::new((&x, tokens), (&k, pages), (&v, pages)).pages(table, [2, 2]);
                let paged = paged
                    .ragged_queries(offsets, 40)
                    .lengths(lengths)
                    .causal()
                    .tiling(tiling);
                paged
                    .forward(executor, (&mut o, tokens), None)
                    .map_err(|error| error.to_string())?;
                if page == 4 {
                    continue;
                }
                let ragged = || {
                    let attention =
                        Attention::new((&x, tokens), (&x, tokens), (&x, tokens)).tiling(tiling);
                    attention
                        .ragged_queries(offsets, 40)
                        .ragged_keys(&wild[1..], 40)
                };
                ragged()
                    .forward(executor, (&mut o, tokens), Some((&mut lse).into()))
                    .map_err(|error| error.to_string())?;
                let gradients = Gradients {
                    o: ((&o).into(), tokens),
                    lse: (&lse).into(),
                    d_o: ((&x).into(), tokens),
                    dq: ((&mut dq).into(), tokens),
                    dk: ((&mut dk).into(), tokens),
                    dv: ((&mut dv).into(), tokens),
                };
                ragged()
                    .backward(executor, gradients)
                    .map_err(|error| error.to_string())?;
            }
            Ok(())
        },
    );
}

/// On 40 SMs, whose CTAs take 1 to 8 heads abreast. The second run finds the counters as the first left
/// them.
#[test]
fn decode_joins_its_parts_in_one_kernel_or_two() {
    let cases = [
        (4, 6, &[[1, 900], [1, 0], [1, 130], [1, 1500]][..], 1),
        (8, 1, &[[2, 700]], 1),
        (1, 4, &[[1, 5000], [1, 3], [1, 3]], 1),
        (1, 4, &[[1, 5000]], 2),
        (3, 8, &[[5, 600], [5, 300]], 2),
    ];
    check_all(
        cases,
        || (),
        |(), (kv_heads, group, sequences, kernels)| {
            let mut simulator = Simulator::new(Target::Sm90a);
            simulator.resident_clusters = 40;
            let mut executor = Executor::new(&Device::Simulator(simulator));
            let case = Case {
                keys: Keys::Pages(16),
                window: [None, Some(0)],
                sinks: true,
                kv_heads,
                group,
                ..Case::new(64, sequences)
            };
            (0..2).try_for_each(|_| check(&mut executor, &case))?;
            assert_eq!(executor.kernels().len(), kernels, "{case:?}");
            Ok(())
        },
    );
}

/// The simulator's seed changes the order of warps, CTAs and TMA's sums.
#[test]
fn the_deterministic_mode_gives_the_same_bits() {
    let case = Case {
        backward: true,
        deterministic: true,
        ..Case::new(64, &[[20, 400]])
    };
    let gradients = |seed| {
        let mut simulator = Simulator::new(Target::Sm90a);
        simulator.options.seed = seed;
        let mut executor = Executor::new(&Device::Simulator(simulator));
        let results = run(&mut executor, &case, &case.inputs()).unwrap();
        for kernel in executor.kernels() {
            let is_sum = |word: &str| {
                ["cp.reduce", "red.", "atom."]
                    .iter()
                    .any(|sum| word.starts_with(sum))
            };
            assert!(!kernel.built().ptx().split_whitespace().any(is_sum));
        }
        results.gradients
    };
    assert_eq!(gradients(1), gradients(2));
}
