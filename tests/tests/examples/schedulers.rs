//! The schedulers reach each element once, whatever sizes they find, in an order that suits L2.

use warpweave_kernels::launch::{Args, Device, Simulator};
use warpweave_kernels::*;

use crate::harness::{Outcome, run};

/// Adds to each element its group's number, counted from 1. A band has 4 tiles of 512 rows.
const fn numbered(p: Plan, cluster: [usize; 2]) -> Kernel<impl Body> {
    let [m, n, groups] = p.dims(["m", "n", "groups"]);
    let sizes = p.input(S32, "sizes", &[groups], STRIDED);
    let x = p.output(S32, "x", &[m, n], ROW_MAJOR);
    p.cluster(cluster);
    let values = p.coalesced(S32, p.threads(128), [512, 4], 1);
    let tiles = p.persistent(x, values.shape());
    p.body(move || {
        tiles.for_each_in_groups(sizes, |tile, end| {
            let at = Window::from(tile).until_row(end);
            x.store(at, x.load(at, values) + (tile.batch + 1));
        });
    })
}

fn any_sizes(device: &Device) -> Outcome {
    let mut few = [0; 40];
    (few[7], few[8], few[26], few[39]) = (520, 3, 1, 600);
    let cases: [(&[i32], usize); 6] = [
        (&few, 1200),
        (&[5000, 0, 1, 2048, 2049], 9098),
        (&[0, 0], 7),
        (&[], 7),
        (&[3, -5, 600, i32::MIN, 2], 700),
        (&[100, i32::MAX, i32::MAX, 4], 1500),
    ];
    for cluster in [[1, 1], [2, 1], [1, 2]] {
        let kernel = numbered(Plan::new(Target::Sm90a), cluster).build()?;
        for (sizes, m) in cases {
            let (sizes, mut x) = (sizes.to_vec(), vec![0; m * 12]);
            let args = Args::new().input("sizes", &sizes, [sizes.len()]);
            run(device, &kernel, args.output("x", &mut x, [m, 12]))?;
            let rows = (1..)
                .zip(&sizes)
                .flat_map(|(group, &size)| (0..size).map(move |_| group));
            let expected = rows
                .chain(std::iter::repeat(0))
                .flat_map(|group| [group; 12]);
            assert!(
                x.iter().copied().eq(expected.take(m * 12)),
                "{sizes:?} in clusters of {cluster:?}"
            );
        }
    }
    Ok(())
}

/// Numbers the tiles of 1024 by 512 in the order in which a CTA gets them.
const fn ordered(p: Plan) -> Kernel<impl Body> {
    let [m, n, down, across] = p.dims(["m", "n", "down", "across"]);
    let order = p.output(S32, "order", &[down, across], STRIDED);
    let tiles = p.persistent_over([m, n, Dim::fixed(1)], [1024, 512]);
    p.threads(32);
    p.body(move || {
        let count = Var::new(Val::from(0));
        tiles.for_each(|tile| {
            count.update(|count| count + 1);
            let place = order.at((tile.m / 1024, tile.n / 512));
            when(thread_index().eq(0), || place.store(count.get()));
        });
    })
}

#[test]
fn bands_are_even_and_a_narrow_output_goes_row_by_row() -> Outcome {
    let mut simulator = Simulator::new(Target::Sm90a);
    simulator.resident_clusters = 1;
    let kernel = ordered(Plan::new(Target::Sm90a)).build()?;
    let cases: [([usize; 2], &[i32]); 3] = [
        ([2100, 2048], &[1, 4, 7, 10, 2, 5, 8, 11, 3, 6, 9, 12]),
        (
            [4100, 2048],
            &[
                1, 4, 7, 10, 2, 5, 8, 11, 3, 6, 9, 12, 19, 17, 15, 13, 20, 18, 16, 14,
            ],
        ),
        ([4096, 1024], &[1, 2, 4, 3, 5, 6, 8, 7]),
    ];
    for ([m, n], expected) in cases {
        let mut order = vec![0; expected.len()];
        let args = Args::new().dim("m", m).dim("n", n);
        let args = args.output("order", &mut order, [m.div_ceil(1024), n / 512]);
        run(&Device::Simulator(simulator.clone()), &kernel, args)?;
        assert_eq!(order, expected, "{m} by {n}");
    }
    Ok(())
}

crate::on_both_devices! {
    groups_of_any_sizes_are_covered_once: any_sizes;
}
