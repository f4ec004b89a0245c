//! Y = relu(conv(X, filters) + bias) on NHWC tensors, as an implicit GEMM on the library's mainloop.

use warpweave_kernels::element::Element;
use warpweave_kernels::gemm::{Description, Mainloop, Schedule, Split};
use warpweave_kernels::*;

/// The tiling for Hopper that takes the least time for Y's `[pixels, filters]` on `sms` SMs.
pub(crate) fn tiling([pixels, filters]: [usize; 2], sms: usize) -> Description {
    use Schedule::{Cooperative, Pingpong};
    // The tile, the cluster, the stages, whether M is wgmma's N, and the schedule.
    let tilings = [
        ([256, 64], [1, 1], 4, true, Pingpong),
        ([128, 256], [2, 1], 4, false, Cooperative),
        ([256, 128], [2, 1], 4, true, Cooperative),
        ([192, 128], [1, 2], 4, true, Cooperative),
        ([256, 160], [1, 2], 3, false, Cooperative),
    ];
    let described = tilings.map(|([m, n], cluster, stages, swapped, schedule)| {
        let mut description = Description::new(Target::Sm90a, Element::BF16, Element::BF16);
        (description.tile, description.cluster) = ([m, n, 64], cluster);
        (description.stages, description.swapped) = (stages, swapped);
        (description.schedule, description.dependent_launch) = (schedule, true);
        description
    });
    let time = |description: &Description| {
        let ([m, n, _], [down, across]) = (description.tile, description.cluster);
        let clusters = pixels.div_ceil(m * down) * filters.div_ceil(n * across);
        let waves = (clusters * down * across).div_ceil(sms);
        // TMA takes as long to gather a pixel as tensor cores take to multiply it by 128 filters.
        waves * m * n.max(128)
    };
    let fastest = described.into_iter().min_by_key(time);
    fastest.expect("there are tilings")
}

const fn sliding(p: &Plan, taps: Dim, names: [&'static str; 4]) -> ConvMode {
    let [before, after, stride, dilation] = p.dims(names);
    ConvMode::new(taps)
        .padding(before, after)
        .stride(stride)
        .dilation(dilation)
}

pub(crate) const fn convolution(p: Plan, description: Description) -> Kernel<impl Body> {
    let [n, h, w, c, k, r, s] = p.dims(["n", "h", "w", "c", "k", "r", "s"]);
    let x = p.input(BF16, "x", &[n, h, w, c], C_ORDER);
    let filters = p.input(BF16, "filters", &[k, r, s, c], C_ORDER);
    let bias = p.input(F32, "bias", &[k], ROW_MAJOR);
    let down = sliding(&p, r, ["pad_top", "pad_bottom", "stride_h", "dilation_h"]);
    let across = sliding(&p, s, ["pad_left", "pad_right", "stride_w", "dilation_w"]);

    // M runs over images and pixels together, and K over taps and channels.
    let block = description.tile[2];
    let a = p.im2col(x, &[down, across], block);
    let b = p.im2col(filters, &[ConvMode::new(r), ConvMode::new(s)], block);
    let y = p.output(BF16, "y", &[a.extent(0), k], ROW_MAJOR);

    let mainloop = Mainloop::plan(&p, description, a, b);
    let acc = mainloop.acc();
    let mut store = p.store(acc, y);
    // Where registers have room for it, a tile is stored during the next one's MMAs.
    if let (Target::Sm90a, Schedule::Cooperative, Split::Tiles, ..=128) = (
        p.target(),
        description.schedule,
        description.split,
        acc.registers(),
    ) {
        store = store.overlapped();
    }

    p.body(move || {
        let epilogue = |sum: Fragment<f32>, at: Window| {
            // `max` would turn a NaN into 0.
            let relu = |x: Val<f32>| x.lt(0.0).select::<f32>(0.0, x);
            (sum + bias.per_column(at, sum)).map(relu).cast(BF16)
        };
        mainloop.run_with(
            || store.advance(),
            |sum, tile| store.run_with(sum.cast(F32), tile, epilogue),
        );
    })
}
