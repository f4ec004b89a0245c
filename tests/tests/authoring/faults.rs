//! Kernels that once built and computed something else than they say: each is right, or refused.

use warpweave_kernels::element::{bf16, f16};
use warpweave_kernels::launch::{Args, Device, View};
use warpweave_kernels::*;
use warpweave_tests::scaffold::{operands, pipelined};

use crate::{refused, run};

/// Loads 16 rows by TMA into the second of four pieces of a tile, or else into a piece of the whole.
fn into_a_piece(is_cut: bool) -> Kernel<impl Body> {
    let p = Plan::new(Target::Sm90a);
    let x = p.input(F32, "x", &[Dim::fixed(16), Dim::fixed(32)], ROW_MAJOR);
    let y = p.output(F32, "y", &[Dim::fixed(1)], ROW_MAJOR);
    let (producer, ring, consumers) = pipelined(&p);
    let tile = p.staged(F32, "tile", ring, layout!((64,32):(32,1)));
    let pieces = p.view(tile, layout!(p, flat_divide({ tile.layout() }, (16, 32))));
    let load = p.copy(x, if is_cut { pieces } else { tile });
    p.body(move || {
        producer.run(|| ring.produce(|stage| load.run((0, 0), stage.piece([1, 0]))));
        consumers.run(|| {
            let value = tile.get(ring.wait(), 17, 2);
            consumers.elect(|| y.at((0,)).store(value));
        });
    })
}

fn tma_loads_into_the_piece_that_it_is_given(device: &Device) {
    let (x, mut y): (Vec<f32>, _) = ((0..512).map(|i| i as f32).collect(), vec![0f32]);
    run(
        device,
        into_a_piece(true),
        Args::new()
            .input("x", &x, [16, 32])
            .output("y", &mut y, [1]),
    );
    assert_eq!(y, [34.0]);
    refused(into_a_piece(false), "no piece [1, 0]");
}

/// Copies a tile of `shape` from `x` at a window, by cp.async, to all of `y`.
fn by_cp_async(
    strides: Strides,
    shape: [usize; 2],
    window: impl Fn(Global<i32>) -> Window,
) -> Kernel<impl Body> {
    let p = Plan::new(Target::Sm80);
    let x = p.input(F32, "x", &p.dims(["m", "n"]), strides);
    let rows = p.input(S32, "rows", &p.dims(["count"]), STRIDED);
    let y = p.output(F32, "y", &shape.map(Dim::fixed), ROW_MAJOR);
    let (threads, [m, n]) = (p.threads(32), shape);
    let tile = p.shared(F32, "tile", 1, layout!(p, (m,n):(n,1)));
    let (load, read) = (
        p.copy(x, tile),
        p.copy(tile, p.coalesced(F32, threads, shape, 1)),
    );
    p.body(move || {
        load.run(window(rows), 0);
        commit_loads();
        wait_loads(0);
        threads.sync();
        y.store((0, 0), read.run(0));
    })
}

fn cp_async_clips_as_a_load_does(device: &Device) {
    let (ones, rows, mut y) = (vec![1f32; 128], vec![0, 1, 2, 4], vec![7f32; 128]);
    let gathered = by_cp_async(COLUMN_MAJOR.aligned(4), [4, 8], |rows| {
        Window::from((0, 0)).gather(rows)
    });
    let args = Args::new()
        .input("rows", &rows, [4])
        .input("x", &ones, [4, 8]);
    run(device, gathered, args.output("y", &mut y, [4, 8]));
    assert_eq!(y[..32], [[1.0; 8], [1.0; 8], [1.0; 8], [0.0; 8]].concat());

    let args = Args::new()
        .input("rows", &rows, [4])
        .input("x", &ones, [32, 4]);
    run(
        device,
        by_cp_async(ROW_MAJOR, [32, 4], |_| (0, -1).into()),
        args.output("y", &mut y, [32, 4]),
    );
    assert_eq!(y, [0.0, 1.0, 1.0, 1.0].repeat(32));
}

fn a_scheduler_reaches_every_mode(device: &Device) {
    for (walks_itself, is_persistent) in
        [(false, true), (true, true), (false, false), (true, false)]
    {
        let p = Plan::new(Target::Sm80);
        let y = p.output(F32, "y", &p.dims(["m", "n", "l", "k"]), ROW_MAJOR);
        let values = p.coalesced(F32, p.threads(32), [8, 16], 1);
        let tiles = match is_persistent {
            true => p.persistent(y, [8, 16]),
            false => p.grid(y, [8, 16]),
        };
        let kernel = p.body(move || {
            tiles.for_each(|tile| match walks_itself {
                false => y.atomic_add(tile, values.filled(1.0)),
                true => for_range(y.extent(3), |k| {
                    y.atomic_add((tile.m, tile.n, tile.batch, k), values.filled(1.0))
                }),
            });
        });
        let mut y = vec![0f32; 2400];
        run(
            device,
            kernel,
            Args::new().output("y", &mut y, [20, 20, 2, 3]),
        );
        assert_eq!(y, [1.0; 2400]);
    }
}

fn a_tma_store_leaves_padding_alone(device: &Device) {
    let p = Plan::new(Target::Sm90a);
    let y = p.output(F32, "y", &p.dims(["m", "n"]), ROW_MAJOR);
    let values = p.coalesced(F32, p.threads(128), [64, 8], 1);
    let store = p.store(values, y);
    let mut found = vec![7f32; 320];
    let args = Args::new().output("y", &mut found, View::strided([40, 5], [8, 1]));
    run(
        device,
        p.body(move || store.run(values.filled(1.0), (0, 0))),
        args,
    );
    assert_eq!(found, [1.0, 1.0, 1.0, 1.0, 1.0, 7.0, 7.0, 7.0].repeat(40));
}

/// One warp, whose first lane stores what `value` gives.
fn scalar(value: impl Fn(Global<f32>) -> Val<f32>) -> Kernel<impl Body> {
    let p = Plan::new(Target::Sm80);
    let (y, threads) = (
        p.output(F32, "y", &[Dim::fixed(2)], ROW_MAJOR),
        p.threads(32),
    );
    p.body(move || threads.elect(|| y.at((0,)).store(value(y))))
}

fn operators_keep_to_their_types(device: &Device) {
    type Value = fn(Global<f32>) -> Val<f32>;
    let values: [(Value, f32); 5] = [
        (|_| (U8.constant(240.0) << 4).cast(S32).cast(F32), 0.0),
        (|_| (S8.constant(127.0) << 1).cast(F32), -2.0),
        (
            |_| (TF32.constant(1.0) + TF32.constant(1e-4)).cast(F32),
            1.0,
        ),
        (
            |y| (y.at((1,)).fetch_max(-1.0), y.at((1,)).fetch_max(-9.0)).1,
            -1.0,
        ),
        (|y| y.at(Window::from((1,)).until_row(1)).load(), 0.0),
    ];
    for (value, expected) in values {
        let mut y = vec![-5f32; 2];
        run(device, scalar(value), Args::new().output("y", &mut y, [2]));
        assert_eq!(y[0], expected);
    }
    let yes = Val::from(true);
    refused(
        scalar(|_| !Val::from(1.0f32)),
        "f32 has no bitwise operations",
    );
    refused(scalar(|_| (yes + yes).cast(F32)), "bool has no arithmetic");
    refused(scalar(|_| yes.max(yes).cast(F32)), "bool has no arithmetic");
    refused(scalar(|_| (yes << 1).cast(F32)), "bool has no shifts");
    refused(scalar(|_| (thread_index() << -1).cast(F32)), "shifts by -1");
}

#[test]
fn a_recast_remembers_its_axis_or_is_refused() {
    let with = |values: layout::Layout, body: fn(Registers<f16>)| {
        let p = Plan::new(Target::Sm80);
        let values = p.registers(F16, p.threads(32), [16, 8], layout!((8,4):(4,1)), values);
        p.body(move || body(values))
    };
    for block in [layout!((2,2):(1,2)), layout!((2,2):(2,1))] {
        let there_and_back = |values: Registers<f16>| {
            assert_eq!(values.filled(1.0).recast(U32).recast(F16).shape(), [16, 8]);
        };
        with(block, there_and_back).build().unwrap();
    }
    refused(
        with(layout!((1,1):(0,0)), |values| {
            _ = values.filled(1.0).recast(U8)
        }),
        "either mode",
    );
}

fn replicated_values_have_one_writer(device: &Device) {
    let p = Plan::new(Target::Sm90a);
    let (a, d) = (
        p.input(F16, "a", &p.dims(["m", "k"]), K_MAJOR),
        p.output(F16, "d", &p.dims(["rows", "columns"]), ROW_MAJOR),
    );
    let threads = p.threads(256);
    let mma = p.warp_mma(
        Atom::sync([16, 8, 16], F16, F16, F32),
        threads,
        [4, 2],
        [64, 16, 32],
    );
    let tile = p.shared(F16, "tile", 1, layout!((64,32):(32,1)));
    let (write, read, store) = (
        p.copy(mma.a, tile),
        p.copy(tile, mma.a),
        p.store(mma.a, d).adding(),
    );
    let kernel = p.body(move || {
        write.run(a.load((0, 0), mma.a), 0);
        threads.sync();
        store.run(read.run(0), (0, 0));
    });
    let (x, mut y): (Vec<f16>, _) = (
        (0..2048).map(|i| f16::from_f32(i as f32)).collect(),
        vec![f16::ZERO; 2048],
    );
    run(
        device,
        kernel,
        Args::new()
            .input("a", &x, [64, 32])
            .output("d", &mut y, [64, 32]),
    );
    assert_eq!(y, x);
}

fn split_sums_have_scratch_of_their_own(device: &Device) {
    for has_two_schedulers in [false, true] {
        let p = Plan::new(Target::Sm80);
        let [depth, splits] = p.dims(["depth", "splits"]);
        let outputs = ["y", "z"].map(|name| p.output(F32, name, &[Dim::fixed(128)], ROW_MAJOR));
        let acc = p.coalesced(F32, p.threads(32), [128, 1], 0);
        let plan = || p.stream_k(p.persistent(outputs[0], acc.shape()), depth, 1, splits, acc);
        let first = plan();
        let schedulers = [first, if has_two_schedulers { plan() } else { first }];
        let kernel = p.body(move || {
            first.for_each(|work| {
                for (index, scheduler) in schedulers.into_iter().enumerate() {
                    let sum = Var::new(acc.filled(1.0 + index as f64) * work.steps.cast(F32));
                    scheduler.reduce(work, &sum, |sum| outputs[index].store(work.tile, sum));
                }
            });
        });
        let (mut y, mut z) = (vec![0f32; 128], vec![0f32; 128]);
        let args = Args::new()
            .output("y", &mut y, [128])
            .output("z", &mut z, [128]);
        run(device, kernel, args.dim("depth", 30).dim("splits", 3));
        assert_eq!((y, z), (vec![30.0; 128], vec![60.0; 128]));
    }
}

type Product<'a> = &'a dyn Fn(&Var<Fragment<f32>>, usize, bool);

/// Stores the four pieces that `body` makes of two accumulators. Its `Product` multiplies `a` by a
/// piece of `a`, accumulates if asked to, and waits.
fn with_products(
    body: impl Fn([Var<Fragment<f32>>; 2], Product<'_>) -> [Fragment<f32>; 4],
) -> Kernel<impl Body> {
    let p = Plan::new(Target::Sm90a);
    let a = p.input(F16, "a", &[Dim::fixed(64); 2], K_MAJOR);
    let d = p.output(F32, "d", &[Dim::fixed(64); 2], ROW_MAJOR);
    let (producer, ring, consumers) = pipelined(&p);
    let tile = p.staged(F16, "tile", ring, layout!(Sw<3,3,3> o (64,64):(64,1)));
    let atom = Atom::wgmma(16, F16, F16, F32);
    let (load, mma) = (
        p.copy(a, tile),
        p.mma_with(atom, consumers, [64, 16, 64], tile, tile),
    );
    p.body(move || {
        producer.run(|| ring.produce(|stage| load.run((0, 0), stage)));
        consumers.run(|| {
            let (stage, sums) = (ring.wait(), [0, 1].map(|_| Var::new(mma.acc.filled(0.0))));
            let pieces = body(sums, &|acc, piece, accumulates| {
                mma.issue(acc, stage, stage.piece([piece, 0]), accumulates);
                mma.wait(0);
            });
            d.store((0, 0), Fragment::concat(&pieces, 1));
        });
    })
}

/// `expected` gets the products of the four pieces at one place, and gives the results there.
fn assert_pieces(
    device: &Device,
    kernel: Kernel<impl Body>,
    fences: usize,
    expected: impl Fn([f32; 4]) -> [f32; 4],
) {
    // Only the assembler confuses the reads, so without a GPU it is the fences that tell.
    assert_eq!(
        kernel.build().unwrap().ptx().matches("nanosleep").count(),
        fences
    );
    let value = |row: usize, k: usize| ((row * 5 + k * k + row * k) % 7) as f32;
    let product = |m, n| (0..64).map(|k| value(m, k) * value(n, k)).sum::<f32>();
    let a: Vec<_> = (0..4096)
        .map(|at| f16::from_f32(value(at / 64, at % 64)))
        .collect();
    let mut d = vec![0f32; 4096];
    let args = Args::new()
        .input("a", &a, [64, 64])
        .output("d", &mut d, [64, 64]);
    run(device, kernel, args);
    for (at, result) in d.into_iter().enumerate() {
        let (m, n) = (at / 64, at % 64);
        let products = [0, 16, 32, 48].map(|first| product(m, first + n % 16));
        assert_eq!(result, expected(products)[n / 16], "({m}, {n})");
    }
}

fn each_read_of_an_accumulator_sees_its_own_value(device: &Device) {
    let halves = |accumulates| {
        with_products(move |[acc, _], product| {
            [0, 1, 2, 3].map(|piece| {
                product(&acc, piece, accumulates);
                acc.get() * 0.5
            })
        })
    };
    assert_pieces(device, halves(false), 3, |products| {
        products.map(|x| x / 2.0)
    });
    assert_pieces(device, halves(true), 3, |[a, b, c, d]| {
        [a, a + b, a + b + c, a + b + c + d].map(|x| x / 2.0)
    });
    let beside_another = with_products(|[acc, other], product| {
        product(&acc, 0, false);
        let first = acc.get() * 0.5;
        acc.update(|acc| acc + 3.0);
        product(&other, 1, false);
        [first, other.get(), acc.get() * 0.5, first]
    });
    assert_pieces(device, beside_another, 1, |[a, b, ..]| {
        [a / 2.0, b, (a + 3.0) / 2.0, a / 2.0]
    });
}

#[test]
fn ordinary_reads_are_fenced_before_tma_refills_their_stage() {
    let fences = |by_wgmma: bool| {
        let p = Plan::new(Target::Sm90a);
        let (a, ..) = operands::<bf16, bf16, bf16>(&p, (BF16, BF16, BF16));
        let (producer, ring, consumers) = pipelined(&p);
        let tile = p.staged(BF16, "tile", ring, layout!(Sw<3,3,3> o (64,64):(64,1)));
        let (load, mma) = (p.copy(a, tile), p.mma(consumers, tile, tile));
        let read = p.copy(tile, p.coalesced(BF16, consumers, [64, 64], 1));
        let kernel = p.body(move || {
            // The reads are traced after the release that they precede in the next round.
            consumers.run(|| match by_wgmma {
                true => _ = mma.over(ring, 4.into()),
                false => for_range(4, |step| {
                    when(step.gt(0), || ring.release());
                    read.run(ring.wait());
                }),
            });
            producer.run(|| for_range(4, |_| ring.produce(|stage| load.run((0, 0), stage))));
        });
        kernel
            .build()
            .unwrap()
            .ptx()
            .matches("fence.proxy.async")
            .count()
    };
    assert_eq!([fences(false), fences(true)], [1, 0]);
}

#[test]
fn what_cannot_be_honoured_is_refused() {
    type Mistake = fn(Global<i32>, Shared<i32>, Registers<i32>);
    let mistakes: [(Mistake, &str); 6] = [
        (
            |_, _, like| _ = like.filled(1.0).cast(F32) % 3.0,
            "f32 has no remainder",
        ),
        (
            |x, _, like| _ = x.load(Window::from((0, 0)).gather(x), like),
            "not a plain vector",
        ),
        (
            |_, tile, _| _ = tile.get(Stage::from(0).piece([0, 1]), 0, 0),
            "no piece [0, 1]",
        ),
        (
            |_, _, like| _ = Window::from((0, 0)).gather_rows(like.filled(0.0)),
            "one column",
        ),
        (
            |_, _, like| {
                _ = Window::from((0, 0))
                    .gather_rows(like.per_row().filled(0.0))
                    .offset(lane_index(), 0)
            },
            "by a constant",
        ),
        (
            |x, _, like| x.at((0, 0)).save(like.filled(0.0)),
            "writes to an input",
        ),
    ];
    for (mistake, words) in mistakes {
        let p = Plan::new(Target::Sm80);
        let x = p.input(S32, "x", &p.dims(["m", "n"]), ROW_MAJOR);
        let tile = p.shared(S32, "tile", 1, layout!((8,16):(16,1)));
        let like = p.coalesced(S32, p.threads(32), [8, 16], 1);
        refused(p.body(move || mistake(x, tile, like)), words);
    }

    let p = Plan::new(Target::Sm80);
    let [m, n, groups] = p.dims(["m", "n", "groups"]);
    let (sizes, _) = (p.input(S32, "sizes", &[groups], STRIDED), p.threads(32));
    let tiles = p.grid(p.input(S32, "x", &[m, n], ROW_MAJOR), [8, 16]);
    let kernel = p.body(move || tiles.for_each_in_groups(sizes, |_, _| ()));
    refused(kernel, "take the tiles from `persistent`");

    let p = Plan::new(Target::Sm90a);
    let (producer, ring, consumers) = pipelined(&p);
    let tile = p.staged(BF16, "tile", ring, layout!(Sw<3,3,3> o (64,64):(64,1)));
    let mma = p.mma_with(
        Atom::wgmma(64, BF16, BF16, F32),
        consumers,
        [64, 64, 16],
        tile,
        tile,
    );
    let kernel = p.body(move || {
        producer.run(|| ring.produce(|_| ()));
        consumers.run(|| _ = mma.over(ring, 1.into()));
    });
    refused(kernel, "1 of the 4 pieces");
}

fn a_planned_store_takes_a_tile_of_few_rows(device: &Device) {
    for (rows, strides) in [(1, ROW_MAJOR), (12, ROW_MAJOR), (4, COLUMN_MAJOR)] {
        let p = Plan::new(Target::Sm90a);
        let (extents, mode) = (p.dims(["m", "n"]), usize::from(rows != 4));
        let x = p.input(S32, "x", &extents, strides);
        let y = p.output(S32, "y", &extents, strides);
        let shape = [[512, rows], [rows, 512]][mode];
        let tile = p.coalesced(S32, p.threads(128), shape, mode);
        let (store, tiles) = (p.store(tile, y), p.grid(y, shape));
        let kernel = p.body(|| tiles.for_each(|at| store.run(x.load(at, tile), at)));
        let (x, mut y): (Vec<i32>, _) = ((0..400).collect(), vec![0i32; 400]);
        let view = View::strided([20, 20], [[1, 20], [20, 1]][mode]);
        let args = Args::new().input("x", &x, view).output("y", &mut y, view);
        run(device, kernel, args);
        assert_eq!(y, x, "{shape:?}");
    }
}

fn one_thread_writes_only_what_it_holds(device: &Device) {
    let kernel = |way: usize| {
        let p = Plan::new(Target::Sm80);
        let y = p.output(F32, "y", &[Dim::fixed(1), Dim::fixed(128)], ROW_MAJOR);
        let (threads, tile) = (
            p.threads(32),
            p.shared(F32, "tile", 1, layout!((1,128):(0,1))),
        );
        let row = p.coalesced(F32, threads, [1, 128], 1);
        let (write, load) = (p.copy(row, tile), p.copy(y, tile));
        p.body(move || {
            let ones = row.filled(1.0);
            let sum = ones.reduce(1, |a, b| a + b);
            threads.elect(|| match way {
                0 => y.store((0, 0), ones),
                1 => y.atomic_add((0, 0), ones),
                2 => write.run(ones, 0),
                3 => write.add(ones, 0),
                4 => load.run((0, 0), 0),
                _ => y.store((0, 0), sum),
            })
        })
    };
    (0..5).for_each(|way| refused(kernel(way), "only one writes its part"));
    let mut y = [0f32; 128];
    run(device, kernel(5), Args::new().output("y", &mut y, [1, 128]));
    assert_eq!(y[..2], [128.0, 0.0]);
}

crate::on_both_devices! {
    a_planned_store_takes_a_tile_of_few_rows
    one_thread_writes_only_what_it_holds
    tma_loads_into_the_piece_that_it_is_given
    cp_async_clips_as_a_load_does
    a_scheduler_reaches_every_mode
    a_tma_store_leaves_padding_alone
    operators_keep_to_their_types
    replicated_values_have_one_writer
    split_sums_have_scratch_of_their_own
    each_read_of_an_accumulator_sees_its_own_value
}

#[test]
fn the_cost_report_notes_a_copy_in_narrow_accesses() {
    let report = |strides| {
        let p = Plan::new(Target::Sm80);
        let extents = [Dim::fixed(1), Dim::fixed(1024)];
        let x = p.input(F16, "x", &extents, strides);
        let y = p.output(F16, "y", &extents, ROW_MAJOR);
        let row = p.coalesced(F16, p.threads(128), [1, 1024], 1);
        let kernel = p.body(move || {
            let values = x.load((0, 0), row);
            y.store((0, 0), values);
        });
        let (x, mut y) = (
            vec![element::f16::ONE; 1024],
            vec![element::f16::ZERO; 1024],
        );
        let args = Args::new()
            .input("x", &x, [1, 1024])
            .output("y", &mut y, [1, 1024]);
        kernel
            .build()
            .unwrap()
            .simulate(args)
            .unwrap()
            .costs
            .to_string()
    };
    assert!(!report(ROW_MAJOR).contains("note"));
    assert!(report(STRIDED).contains("takes 8 accesses of 2 bytes a thread"));
}

/// ptxas 13 gave such a copy a descriptor that it never set, which trapped on the GPU.
#[test]
fn cp_async_has_no_l2_policy() {
    let p = Plan::new(Target::Sm90a);
    let x = p.input(F32, "x", &p.dims(["m", "n"]), ROW_MAJOR);
    p.threads(32);
    let load = p.copy(
        x.streamed(),
        p.shared(F32, "tile", 1, layout!((8,32):(32,1))),
    );
    let kernel = p.body(move || load.run((0, 0), 0)).build().unwrap();
    assert!(kernel.ptx().contains("cp.async.cg") && !kernel.ptx().contains("cache_hint"));
}

#[test]
fn complex_numbers_are_refused_wherever_they_are_named() {
    type Naming = fn(&Plan, Role, Type<Dyn>);
    let namings: [Naming; 4] = [
        |p, _, ty| _ = p.input(ty, "x", &p.dims(["n"]), ROW_MAJOR),
        |p, _, ty| _ = p.shared(ty, "tile", 1, layout!(32:1)),
        |p, _, ty| _ = p.scalar(ty, "alpha"),
        |p, threads, ty| _ = p.coalesced(ty, threads, [32, 1], 0),
    ];
    for ty in [element::Element::C64, element::Element::GC64].map(Type::dynamic) {
        for naming in namings {
            let p = Plan::new(Target::Sm80);
            naming(&p, p.threads(32), ty);
            refused(p.body(|| ()), "has no values of");
        }
        refused(scalar(|_| ty.constant(1.0).cast(F32)), "has no values of");
        refused(
            scalar(|_| thread_index().cast(ty).cast(F32)),
            "cannot convert",
        );
    }
}
