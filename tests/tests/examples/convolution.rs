//! The convolution example on each schedule of the library, and what it refuses.

use warpweave_kernels::Target::{Sm80, Sm90a, Sm100f, Sm120f};
use warpweave_kernels::element::{Element, bf16};
use warpweave_kernels::gemm::{Description, Schedule, Split};
use warpweave_kernels::launch::{Args, Built, Device};
use warpweave_kernels::{Plan, Target};

use crate::harness::Outcome;
use crate::programs::convolution::{Mode, check_one, kernel::convolution, kernel::tiling};

fn build(target: Target, change: impl Fn(&mut Description)) -> Built {
    let mut description = Description::new(target, Element::BF16, Element::BF16);
    change(&mut description);
    let kernel = convolution(Plan::new(target), description);
    kernel.build().unwrap_or_else(|error| panic!("{error}"))
}

const fn mode(
    pixels: usize,
    taps: usize,
    padding: [usize; 2],
    [stride, dilation]: [usize; 2],
) -> Mode {
    Mode {
        pixels,
        taps,
        padding,
        stride,
        dilation,
    }
}

const SAME: Mode = mode(7, 3, [1, 1], [1, 1]);

fn geometries(device: &Device) -> Outcome {
    let dilated = mode(8, 3, [0, 0], [1, 2]);
    assert_eq!(dilated.positions(), 4);
    for built in [Sm80, Sm90a].map(|target| build(target, |_| ())) {
        for (sizes, modes) in [
            ([3, 90, 45], [dilated, SAME]),
            (
                [1, 45, 90],
                [mode(9, 2, [0, 3], [3, 1]), mode(5, 1, [2, 0], [1, 1])],
            ),
            (
                [2, 3, 8],
                [mode(16, 7, [3, 3], [2, 1]), mode(1, 2, [4, 4], [8, 5])],
            ),
            ([130, 8, 8], [mode(2, 2, [0, 0], [1, 1]); 2]),
            ([0, 8, 8], [SAME; 2]),
        ] {
            check_one(device, &built, sizes, modes, Args::new())?;
        }
    }
    Ok(())
}

fn schedules(device: &Device) -> Outcome {
    let changes: [fn(&mut Description); 4] = [
        |d| (d.cluster, d.dependent_launch) = ([2, 2], true),
        |d| (d.schedule, d.tile) = (Schedule::Pingpong, [64, 64, 128]),
        |d| (d.swapped, d.tile, d.cluster) = (true, [48, 64, 32], [1, 2]),
        |d| d.split = Split::StreamK,
    ];
    for change in changes {
        let built = build(Sm90a, change);
        let is_split = built.recipe().dims.iter().any(|dim| dim == "splits");
        let args = if is_split {
            Args::new().dim("splits", 2)
        } else {
            Args::new()
        };
        check_one(device, &built, [3, 72, 136], [SAME; 2], args)?;
    }
    Ok(())
}

fn tilings(device: &Device) -> Outcome {
    for (output, tile) in [
        ([400_000, 64], [256, 64]),
        ([16384, 512], [128, 256]),
        ([100_000, 128], [256, 128]),
        ([6272, 512], [192, 128]),
        ([32768, 320], [256, 160]),
    ] {
        let description = tiling(output, 132);
        assert_eq!(description.tile[..2], tile);
        let built = build(Sm90a, |d| *d = description);
        check_one(device, &built, [6, 8, 72], [SAME; 2], Args::new())?;
    }
    Ok(())
}

crate::on_both_devices! {
    convolves_with_each_tiling_of_its_rule: tilings;
    convolves_with_any_geometry: geometries;
    convolves_on_each_schedule: schedules;
}

#[test]
fn convolves_on_blackwell() {
    for (target, cluster) in [(Sm100f, [1, 1]), (Sm100f, [2, 1]), (Sm120f, [1, 1])] {
        let built = build(target, |d| d.cluster = cluster);
        check_one(
            &Device::simulator(target),
            &built,
            [3, 72, 16],
            [SAME; 2],
            Args::new(),
        )
        .unwrap();
    }
}

#[test]
fn what_tma_cannot_walk_is_refused_and_cp_async_can() {
    let (device, by_tma, by_threads) = (
        crate::simulator(),
        build(Sm90a, |_| ()),
        build(Sm80, |_| ()),
    );
    for (across, words) in [
        (mode(20, 1, [0, 0], [9, 1]), "strides of 1 to 8, not 9"),
        (
            mode(2, 1, [129, 0], [8, 1]),
            "corners of -128 to 127 in 2 spatial modes, not -129 and 0",
        ),
        (
            mode(4, 2, [128, 128], [1, 256]),
            "a dilated filter of at most 256 pixels",
        ),
    ] {
        let check = |built| check_one(&device, built, [1, 8, 8], [SAME, across], Args::new());
        let error = check(&by_tma).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
        check(&by_threads).unwrap();
    }
}

#[test]
fn sizes_that_are_no_convolution_are_refused() {
    let built = build(Sm90a, |_| ());
    let refusal = |[c, rows, stride, dilation]: [usize; 4]| {
        let (x, bias, mut y) = (
            vec![bf16::ONE; 64 * c],
            [0f32; 8],
            vec![bf16::ONE; rows * 8],
        );
        let mut args = Args::new()
            .input("x", &x, [1, 8, 8, c])
            .input("filters", &x, [8, 3, 1, c])
            .input("bias", &bias, [8])
            .output("y", &mut y, [rows, 8])
            .dim("stride_h", stride)
            .dim("dilation_h", dilation)
            .dim("stride_w", 1)
            .dim("dilation_w", 1);
        for side in ["pad_top", "pad_bottom", "pad_left", "pad_right"] {
            args = args.dim(side, 0);
        }
        built.simulate(args).unwrap_err().to_string()
    };
    for (sizes, words) in [
        (
            [8, 48, 1, 2],
            "mode 0 of `y` has the extent 48, but must have 32",
        ),
        ([8, 48, 0, 1], "stride and dilation must be at least 1"),
        (
            [8, 0, 1, 4],
            "the dilated filter is larger than the padded image",
        ),
        ([90, 48, 1, 1], "180 bytes, not a multiple of 16"),
    ] {
        let error = refusal(sizes);
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn an_im2col_map_gives_an_export_a_newer_version() {
    for (target, version) in [(Sm80, 1), (Sm90a, 2)] {
        let export = build(target, |_| ()).export();
        assert!(
            export.contains(&format!("\"version\": {version},")),
            "{target}"
        );
        let imported = Built::import(&export).unwrap();
        check_one(
            &crate::simulator(),
            &imported,
            [1, 8, 8],
            [SAME; 2],
            Args::new(),
        )
        .unwrap();
    }
}

#[test]
#[ignore = "needs ptxas"]
fn the_convolution_assembles_for_other_targets_with_no_spill() {
    for (target, cluster) in [(Sm80, [1, 1]), (Sm100f, [2, 1]), (Sm120f, [1, 1])] {
        let built = build(target, |d| d.cluster = cluster);
        warpweave_tests::ptxas::assemble_cleanly(&built).unwrap();
    }
}
