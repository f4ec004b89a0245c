//! Schedulers that split a sum, on other accumulators than a GEMM's.

use warpweave_kernels::launch::{Args, Device};
use warpweave_kernels::*;

use crate::{refused, run};

/// Each row's sum, which a warp finishes for its own columns before the CTAs add theirs.
fn row_sums(is_stream_k: bool) -> Kernel<impl Body> {
    let p = Plan::new(Target::Sm90a);
    let [m, k] = p.dims(["m", "k"]);
    let x = p.input(F32, "x", &[m, k], ROW_MAJOR);
    let y = p.output(F32, "y", &[m], ROW_MAJOR);
    p.cluster([if is_stream_k { 1 } else { 3 }, 1]);
    let row = p.coalesced(F32, p.threads(32), [1, 32], 1);
    let (tiles, acc) = (p.persistent(y, [1, 1]), row.per_row());
    let stream = is_stream_k.then(|| p.stream_k(tiles, k, 32, Dim::fixed(3), acc));
    let split = (!is_stream_k).then(|| p.split_k(tiles, k, 32, acc));
    p.body(move || {
        let part = |work: Work| {
            Var::new(fold(work.steps, acc.filled(0.0), |sum, step| {
                let values = x.load((work.tile.m, (work.first + step) * 32), row);
                sum + values.reduce(1, |a, b| a + b)
            }))
        };
        // The sum is finished, so another reduction must leave it alone.
        let finish =
            |sum: Fragment<f32>, tile: Tile| y.store(tile, sum.reduce_like(row, 1, |a, b| a + b));
        if let Some(stream) = stream {
            stream.for_each(|work| stream.reduce(work, &part(work), |sum| finish(sum, work.tile)));
        }
        if let Some(split) = split {
            split.run(|work| split.reduce(work, &part(work), finish));
        }
    })
}

fn finished_sums_stay_finished(device: &Device) {
    for (is_stream_k, k) in [(false, 36), (false, 1000), (true, 1000)] {
        let (x, mut y) = (vec![1f32; 2 * k], [0f32; 2]);
        let args = Args::new().input("x", &x, [2, k]).output("y", &mut y, [2]);
        run(device, row_sums(is_stream_k), args);
        assert_eq!(y, [k as f32; 2], "stream-K: {is_stream_k}");
    }
}

crate::on_both_devices! {
    finished_sums_stay_finished
}

#[test]
fn split_k_says_what_to_change() {
    let kernel = |element, shape, by_warp: bool| {
        let p = Plan::new(Target::Sm90a);
        let [m, n, k] = p.dims(["m", "n", "k"]);
        p.cluster([8, 1]);
        let threads = p.threads(256);
        let role = if by_warp { threads.warps() } else { threads };
        let acc = p.coalesced(Type::dynamic(element), role, shape, 1);
        p.split_k(p.persistent_over([m, n, Dim::fixed(1)], shape), k, 1, acc);
        p.body(|| ())
    };
    let (f32, f16) = (F32.element(), F16.element());
    refused(kernel(f32, [13, 1024], false), "over fewer than 8 CTAs");
    refused(kernel(f16, [1, 256], false), "each thread has 1 of f16");
    refused(kernel(f32, [1, 256], true), "8 teams have one each");
}

#[test]
fn a_role_finds_its_tile_before_it_waits_for_earlier_kernels() {
    let name = "sm90a_bf16_bf16_f32_void_bf16_tnt_128x128x64_1x1_4_cooperative_tma_pdl";
    let kernel: warpweave_kernels::gemm::Description = name.parse().unwrap();
    let built = kernel.build().unwrap();
    let (start, roles) = built.ptx().split_once("setmaxnreg").unwrap();
    let (producer, consumers) = roles.split_once("setmaxnreg").unwrap();
    assert!(!start.contains("griddepcontrol"));
    for role in [producer, consumers] {
        let (before, _) = role.split_once("griddepcontrol.wait").unwrap();
        assert!(before.contains("mul.hi") && !before.contains("mbarrier"));
        // Later tiles skip it.
        assert!(before.lines().last().unwrap().contains('@'));
    }
    // A CTA with no tile waits too, or the next kernel could overtake the one before.
    let (_, end) = consumers.rsplit_once("griddepcontrol.wait").unwrap();
    assert!(!end.contains("bra"), "{end}");
}
