//! Mistakes in a body, which `build` reports with the author's line.
//!
//! Each is traced twice: as it was made, and with its `help:` followed.

use warpweave_kernels::element::{bf16, f16};
use warpweave_kernels::launch::Built;
use warpweave_kernels::*;
use warpweave_tests::scaffold::*;

type Outcome = Result<Built, BuildError>;

/// Asserts that `build(true)` is refused with `words` at the line that has `call`.
#[track_caller]
fn refused(call: &str, words: &str, build: impl Fn(bool) -> Outcome) {
    let error = build(true).expect_err("the mistake is refused");
    let message = error.message();
    assert!(message.contains(words), "{error}");
    assert!(message.contains("\nhelp: "), "{error}");
    let line = crate::source_line(&error, include_str!("body.rs"));
    assert!(line.contains(call), "{error}");
    build(false).unwrap_or_else(|error| panic!("after the fix: {error}"));
}

/// What a kernel that copies tiles of 32x64 has planned.
struct Copying {
    x: Global<f16>,
    y: Global<f16>,
    bias: Global<f16>,
    values: Registers<f16>,
    /// A tile of 32x128.
    wide: Registers<f16>,
    shared: Shared<f16>,
    read: Transfer<f16, space::Shared, space::Registers>,
}

fn copying(body: impl Fn(&Copying, Tile)) -> Outcome {
    let p = Plan::new(Target::Sm80);
    let (x, threads) = (source(&p, F16), p.threads(128));
    let values = p.coalesced(F16, threads, [32, 64], 1);
    let shared = p.shared(F16, "tile", 2, layout!((32,128):(128,1)));
    let planned = Copying {
        x,
        y: destination(&p, x),
        bias: p.input(F16, "bias", &[x.extent(1)], ROW_MAJOR),
        values,
        wide: p.coalesced(F16, threads, [32, 128], 1),
        shared,
        read: p.copy(shared, values),
    };
    let tiles = p.persistent(planned.y, [32, 64]);
    p.body(|| tiles.for_each(|at| body(&planned, at))).build()
}

/// What a Hopper GEMM has planned.
struct Hopper {
    producer: Role,
    consumers: Role,
    ring: Pipeline,
    loads: [Transfer<bf16, space::Global, space::Shared>; 2],
    mma: GroupMma<bf16, f32>,
}

impl Hopper {
    fn fill(&self, stage: Stage) {
        self.loads.iter().for_each(|load| load.run((0, 0), stage));
    }

    fn produce(&self) {
        let fill = |stage| self.fill(stage);
        self.producer.run(|| self.ring.produce(fill));
    }
}

fn hopper(body: impl Fn(&Hopper)) -> Outcome {
    let p = Plan::new(Target::Sm90a);
    let (a, b, _) = operands(&p, (BF16, BF16, BF16));
    let (producer, consumers) = (p.producer(), p.consumers(1));
    let ring = p.pipeline(2, producer, consumers);
    let layout = layout!(tile_to_shape(Sw<3,3,3> o (8,64):(64,1), (64,64)));
    let [tile_a, tile_b] = ["a tile", "b tile"].map(|name| p.staged(BF16, name, ring, layout));
    let planned = Hopper {
        producer,
        consumers,
        ring,
        loads: [p.copy(a, tile_a), p.copy(b, tile_b)],
        mma: p.mma(consumers, tile_a, tile_b),
    };
    p.body(|| body(&planned)).build()
}

#[test]
fn a_vector_is_loaded_as_a_tile() {
    refused("bias.load", "`bias` is a vector", |wrong| {
        copying(|k, at| {
            let bias = match wrong {
                true => k.bias.load(at, k.values),
                false => k.bias.per_column(at, k.values),
            };
            k.y.store(at, k.x.load(at, k.values) + bias);
        })
    });
}

#[test]
fn a_store_is_larger_than_the_schedulers_tile() {
    refused("y.store", "tiles of 32x64", |wrong| {
        copying(|k, at| {
            let like = if wrong { k.wide } else { k.values };
            k.y.store(at, k.x.load(at, like));
        })
    });
}

#[test]
fn a_store_is_smaller_than_the_schedulers_tile() {
    refused("y.store", "16 of each 32 rows are never written", |wrong| {
        copying(|k, at| {
            for half in 0..if wrong { 1 } else { 2 } {
                let window = Window::from(at).offset(16 * half, 0);
                k.y.store(window, k.x.load(at, k.values).piece([16, 64], [half, 0]));
            }
        })
    });
}

#[test]
fn fragments_of_two_shapes_are_added() {
    refused(" + ", "32x64 is used as one of 32x128", |wrong| {
        copying(|k, at| {
            let like = if wrong { k.wide } else { k.values };
            let _ = k.x.load(at, k.values) + k.x.load(at, like);
        })
    });
}

#[test]
fn a_stage_or_a_piece_is_past_the_last() {
    refused("read.run", "no stage 2", |wrong| {
        copying(|k, at| k.y.store(at, k.read.run(1 + usize::from(wrong))))
    });
    refused("read.run", "no piece [1, 0]", |wrong| {
        let piece = if wrong { [1, 0] } else { [0, 1] };
        copying(|k, at| k.y.store(at, k.read.run(Stage::from(0).piece(piece))))
    });
    refused(
        "piece",
        "has 2x1 pieces of 16x64, and no piece [2, 0]",
        |wrong| {
            copying(|k, at| {
                k.x.load(at, k.values)
                    .piece([16, 64], [1 + usize::from(wrong), 0]);
            })
        },
    );
}

#[test]
fn a_shared_element_is_outside_its_tile() {
    refused("shared.get", "has 32 rows, and no row 100", |wrong| {
        let (row, column) = if wrong { (100, 5) } else { (5, 100) };
        copying(|k, _| {
            k.shared.get(0, row, column);
        })
    });
}

#[test]
fn a_shuffle_leaves_the_warp() {
    refused("shuffle_xor", "32 lanes", |wrong| {
        copying(|_, _| {
            thread_index().shuffle_xor(if wrong { 32 } else { 16 });
        })
    });
}

#[test]
fn a_reduction_spans_warps() {
    refused(".reduce(", "more than one warp", |wrong| {
        copying(|k, at| {
            k.x.load(at, k.values)
                .reduce(usize::from(!wrong), |a, b| a + b);
        })
    });
}

#[test]
fn a_size_is_cut_into_tiles_of_nothing() {
    refused(".tiles(", "tiles of 0", |wrong| {
        copying(|k, _| for_range(k.x.extent(1).tiles(if wrong { 0 } else { 64 }), |_| ()))
    });
}

#[test]
fn floats_are_masked_as_integers() {
    refused("value & value", "f32", |wrong| {
        copying(|_, _| {
            let value = thread_index().cast(F32);
            match wrong {
                true => _ = value & value,
                false => _ = value.bitcast(U32) & 1u32,
            }
        })
    });
}

#[test]
fn an_input_is_written() {
    refused(".store(", "`x`, which is an input", |wrong| {
        copying(|k, at| (if wrong { k.x } else { k.y }).store(at, k.values.filled(0.0)))
    });
}

#[test]
fn a_value_outlives_its_loop() {
    refused("+ 1", "has ended", |wrong| {
        copying(|k, _| {
            let (leaked, kept) = (std::cell::Cell::new(thread_index()), Var::new(lane_index()));
            for_range(k.x.extent(0).get(), |index| {
                leaked.set(index);
                kept.set(index);
            });
            let last = if wrong { leaked.get() } else { kept.get() };
            kept.set(last + 1);
        })
    });
}

#[test]
fn the_producer_never_runs() {
    refused("p.body", "never runs the producer", |wrong| {
        hopper(|k| {
            if !wrong {
                k.produce();
            }
            k.consumers.run(|| _ = k.mma.over(k.ring, 1.into()));
        })
    });
}

#[test]
fn the_consumers_work_is_outside_their_role() {
    refused("mma.over", "planned for the consumers", |wrong| {
        hopper(|k| {
            let multiply = || _ = k.mma.over(k.ring, 1.into());
            k.produce();
            if wrong {
                multiply()
            } else {
                k.consumers.run(multiply)
            }
        })
    });
}

#[test]
fn an_accumulator_is_read_before_the_wait() {
    refused("acc.get", "may still be writing", |wrong| {
        hopper(|k| {
            k.produce();
            k.consumers.run(|| {
                let (acc, stage) = (k.mma.acc.uninitialized(), k.ring.wait());
                k.mma.issue(&acc, stage, stage, false);
                k.mma.wait(usize::from(wrong));
                acc.get();
            });
        })
    });
}

#[test]
fn a_load_is_given_a_number_for_its_stage() {
    refused("load.run", "not between the `acquire`", |wrong| {
        hopper(|k| {
            let fill = |stage| k.fill(if wrong { 0.into() } else { stage });
            k.producer.run(|| k.ring.produce(fill));
            k.consumers.run(|| _ = k.mma.over(k.ring, 1.into()));
        })
    });
}

#[test]
fn a_stage_is_never_committed() {
    refused("producer.run", "never committed", |wrong| {
        hopper(|k| {
            k.producer.run(|| {
                let stage = k.ring.acquire();
                k.fill(stage);
                if !wrong {
                    k.ring.commit(stage);
                }
            });
            k.consumers.run(|| _ = k.mma.over(k.ring, 1.into()));
        })
    });
}

#[test]
fn the_operands_of_an_mma_are_exchanged() {
    refused("mma.run", "32x16 is used as one of 64x16", |wrong| {
        let p = Plan::new(Target::Sm80);
        let atom = Atom::sync([16, 8, 16], F16, F16, F32);
        let mma = p.warp_mma(atom, p.threads(128), [2, 2], [64, 32, 16]);
        let kernel = p.body(|| {
            let (a, b) = (mma.a.filled(1.0), mma.b.filled(1.0));
            let (left, right) = if wrong { (b, a) } else { (a, b) };
            mma.run(&Var::new(mma.acc.filled(0.0)), left, right);
        });
        kernel.build()
    });
}

/// A cluster of two splits K. It loads `via` that, and reduces so many `sums`.
fn split(via: Via, sums: usize) -> Outcome {
    let p = Plan::new(Target::Sm90a);
    p.cluster([2, 1]);
    let (x, threads) = (source(&p, F16), p.threads(128));
    let ring = p.pipeline(2, threads, threads);
    let tile = p.staged(F16, "tile", ring, layout!((32,64):(64,1)));
    p.copy_via(via, x, tile);
    let values = p.coalesced(F32, threads, [32, 64], 1);
    let split = p.split_k(p.persistent(x, [32, 64]), x.extent(1), 64, values);
    let reduce = |work| split.reduce(work, &Var::new(values.filled(1.0)), |_, _| ());
    p.body(|| split.run(|work| (0..sums).for_each(|_| reduce(work))))
        .build()
}

#[test]
fn split_k_multicasts() {
    refused("split.run", "cannot multicast", |wrong| {
        split(if wrong { Via::Multicast(0) } else { Via::Tma }, 1)
    });
}

#[test]
fn split_k_adds_two_sums() {
    refused("split.reduce", "room for one sum", |wrong| {
        split(Via::Tma, 1 + usize::from(wrong))
    });
}
