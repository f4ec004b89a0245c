//! Partial reductions and broadcasts: each is right, or refused.

use warpweave_kernels::launch::{Args, Device};
use warpweave_kernels::*;

use crate::{refused, run};

fn add(a: Val<f32>, b: Val<f32>) -> Val<f32> {
    a + b
}

/// A row of 128 ones over one warp, with its planned sum, and an output of one row.
struct Ones {
    ones: Fragment<f32>,
    row: Registers<f32>,
    sum: Reduction<f32>,
    y: Global<f32>,
}

impl Ones {
    fn zeros(&self) -> Fragment<f32> {
        self.row.per_row().filled(0.0)
    }

    fn whole(&self) -> Fragment<f32> {
        self.ones.reduce(1, add)
    }
}

fn with_ones(body: impl Fn(&Ones)) -> Kernel<impl Body> {
    let p = Plan::new(Target::Sm80);
    let y = p.output(F32, "y", &[Dim::fixed(1); 2], ROW_MAJOR);
    let row = p.coalesced(F32, p.threads(32), [1, 128], 1);
    let sum = p.reduction(row, 1);
    p.body(move || {
        body(&Ones {
            ones: row.filled(1.0),
            row,
            sum,
            y,
        })
    })
}

fn a_reduction_is_finished_once(device: &Device) {
    let sums: [fn(&Ones) -> Fragment<f32>; 11] = [
        |k| k.ones.reduce_in_thread(1, add).reduce(1, add),
        |k| k.sum.run(k.ones.reduce_in_thread(1, add), add),
        |k| k.ones.reduce(1, add).reduce_like(k.row, 1, add),
        |k| k.sum.run(k.ones.reduce(1, add), add),
        |k| k.ones.reduce_in_thread(1, add).transposed().reduce(0, add),
        |k| {
            let sum = Var::new(k.row.per_row().filled(0.0));
            let decay = k.ones.reduce(1, Val::max);
            for_range(2, |_| {
                sum.update(|sum| sum * decay + k.ones.reduce_in_thread(1, add) * 0.5)
            });
            sum.set(sum.get().reduce_like(k.row, 1, add));
            sum.get()
        },
        |k| {
            let total = fold(2, k.zeros(), |total, _| total * 0.5 + k.whole());
            k.sum.run(total - 64.0, add)
        },
        |k| {
            k.sum
                .run(fold(2, k.zeros(), |most, _| most.max(k.whole())), add)
        },
        |k| {
            let two = (k.zeros() + block_index()[0].cast(F32) + 1.0) * 2.0;
            k.sum.run(k.whole() * two - 128.0, add)
        },
        |k| {
            let both = Fragment::concat(&[k.whole(), k.zeros()], 0);
            k.sum.run(both.piece([1, 1], [0, 0]), add)
        },
        // Each lane's own number is a part: twice 0 to 31, less 27 for each lane.
        |k| {
            let own = fold(2, k.zeros(), |own, _| own + lane_index().cast(F32));
            k.sum.run(own - (k.whole() - 101.0), add)
        },
    ];
    for (index, sum) in sums.into_iter().enumerate() {
        let mut y = vec![0f32];
        let kernel = with_ones(|k| k.y.store((0, 0), sum(k)));
        run(device, kernel, Args::new().output("y", &mut y, [1, 1]));
        assert_eq!(y, [128.0], "sum {index}");
    }
}

#[test]
fn a_partial_reduction_is_not_taken_for_a_finished_one() {
    let uses: [fn(&Ones, Fragment<f32>); 7] = [
        |k, part| k.y.store((0, 0), part * 2.0),
        |k, part| k.y.atomic_add((0, 0), part),
        |k, part| k.y.update_amax(part),
        |k, part| _ = k.ones / part,
        |k, part| k.y.store((0, 0), Var::new(part).get()),
        |_, part| _ = Fragment::concat(&[part, part], 1),
        |k, part| {
            let sum = Var::new(k.row.per_row().filled(0.0));
            for_range(2, |_| {
                k.y.store((0, 0), sum.get());
                sum.update(|sum| sum + part);
            });
        },
    ];
    for used in uses {
        refused(
            with_ones(|k| used(k, k.ones.reduce_in_thread(1, add))),
            "takes a part for the whole",
        );
    }
    let part = |k: &Ones| k.ones.reduce_in_thread(1, add);
    refused(
        with_ones(|k| _ = part(k) + k.ones.reduce(1, add)),
        "once for each thread",
    );
    refused(with_ones(|k| _ = part(k) + 1e-6), "once for each thread");
    refused(
        with_ones(|k| _ = part(k) + block_index()[0].cast(F32).recip()),
        "once for each thread",
    );
    refused(
        with_ones(|k| _ = fold(2, k.zeros(), |total, _| total + k.whole()) + part(k)),
        "once for each thread",
    );
    let lagging = with_ones(|k| {
        fold(2, [k.zeros(); 2], |[_, last], _| {
            [last.max(k.whole()), part(k)]
        });
    });
    refused(lagging, "takes a part for the whole");
    refused(
        with_ones(|k| _ = part(k).reduce(1, Val::max)),
        "does not add them",
    );
}

#[test]
fn a_matrix_is_not_broadcast_as_a_vector() {
    let kernel = |is_fixed: bool| {
        let p = Plan::new(Target::Sm80);
        let size = [Dim::fixed(1), Dim::fixed(32)];
        let declared = if is_fixed { size } else { p.dims(["m", "n"]) };
        let x = p.input(F32, "x", &declared, STRIDED);
        let y = p.output(F32, "y", &size, ROW_MAJOR);
        let row = p.coalesced(F32, p.threads(32), [1, 32], 1);
        p.body(move || y.store((0, 0), x.per_column((0, 0), row).ln()))
    };
    refused(kernel(true), "mode 1 must have one element, not 32");

    let (built, x, mut y) = (kernel(false).build().unwrap(), [4f32; 32], [0f32; 32]);
    let mut launch = |extents: [usize; 2]| {
        built.simulate(
            Args::new()
                .input("x", &x, extents)
                .output("y", &mut y, [1, 32]),
        )
    };
    let error = launch([1, 32]).unwrap_err().to_string();
    assert!(error.contains("mode 1 must have one element"), "{error}");
    launch([32, 1]).unwrap();
    assert!(y.iter().all(|y| (y - 4f32.ln()).abs() < 1e-6), "{y:?}");
}

crate::on_both_devices! { a_reduction_is_finished_once }
