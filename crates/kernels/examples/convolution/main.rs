//! Convolves a batch of images, by TMA's im2col mode on Hopper and by cp.async on Ampere.

#[path = "../harness/mod.rs"]
mod harness;
pub(crate) mod kernel;

use harness::{Outcome, compare, dot, random, run};
use warpweave_kernels::element::{Element, bf16};
use warpweave_kernels::gemm::Description;
use warpweave_kernels::gemm::planner::Machine;
use warpweave_kernels::launch::{Args, Built, Device, View};
use warpweave_kernels::{Plan, Target};

/// One spatial mode of a problem.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mode {
    pub(crate) pixels: usize,
    pub(crate) taps: usize,
    pub(crate) padding: [usize; 2],
    pub(crate) stride: usize,
    pub(crate) dilation: usize,
}

impl Mode {
    pub(crate) fn positions(&self) -> usize {
        let padded = self.pixels + self.padding[0] + self.padding[1];
        (padded - (self.taps - 1) * self.dilation).div_ceil(self.stride)
    }

    /// The pixel that `tap` reads at `position`, unless it is padding.
    pub(crate) fn pixel(&self, position: usize, tap: usize) -> Option<usize> {
        let pixel = (position * self.stride + tap * self.dilation).checked_sub(self.padding[0])?;
        (pixel < self.pixels).then_some(pixel)
    }
}

pub(crate) fn main() -> Outcome {
    check(&harness::device(Target::Sm90a))
}

pub(crate) fn check(device: &Device) -> Outcome {
    let down = Mode {
        pixels: 8,
        taps: 3,
        padding: [1, 1],
        stride: 1,
        dilation: 2,
    };
    let across = Mode {
        pixels: 13,
        stride: 2,
        dilation: 1,
        ..down
    };
    let sizes @ [images, _, filters] = [4, 90, 45];
    let pixels = images * down.positions() * across.positions();
    let description = match device.target() {
        Target::Sm90a => kernel::tiling([pixels, filters], Machine::of(device).sm_count),
        target => Description::new(target, Element::BF16, Element::BF16),
    };
    let built = kernel::convolution(Plan::new(device.target()), description).build()?;
    check_one(device, &built, sizes, [down, across], Args::new())
}

/// Convolves `n` images of `c` channels with `k` filters. Pixels are padded with NaN to 16 bytes.
pub(crate) fn check_one(
    device: &Device,
    built: &Built,
    [n, c, k]: [usize; 3],
    [down, across]: [Mode; 2],
    args: Args<'static>,
) -> Outcome {
    let (pitch, y_pitch) = (c.next_multiple_of(8), k.next_multiple_of(8) + 8);
    let nhwc = |[count, h, w]: [usize; 3], seed| {
        let mut values = random::<bf16>(count * h * w * pitch, seed);
        values
            .chunks_mut(pitch)
            .for_each(|pixel| pixel[c..].fill(bf16::NAN));
        let strides = [h * w * pitch, w * pitch, pitch, 1];
        (values, View::strided([count, h, w, c], strides))
    };
    let (x, x_view) = nhwc([n, down.pixels, across.pixels], 1);
    let (filters, filters_view) = nhwc([k, down.taps, across.taps], 2);
    let (bias, p, q) = (random::<f32>(k, 3), down.positions(), across.positions());
    let mut y = vec![bf16::NEG_ONE; n * p * q * y_pitch];
    let args = args
        .input("x", &x, x_view)
        .input("filters", &filters, filters_view)
        .input("bias", &bias, [k])
        .output("y", &mut y, View::strided([n * p * q, k], [y_pitch, 1]))
        .dim("pad_top", down.padding[0])
        .dim("pad_bottom", down.padding[1])
        .dim("pad_left", across.padding[0])
        .dim("pad_right", across.padding[1])
        .dim("stride_h", down.stride)
        .dim("stride_w", across.stride)
        .dim("dilation_h", down.dilation)
        .dim("dilation_w", across.dilation);
    run(device, built, args)?;

    let taps = down.taps * across.taps;
    compare("convolution", &y, 4e-3, |i| {
        let (row, filter) = (i / y_pitch, i % y_pitch);
        let product = |tap| {
            let h = down.pixel(row / q % p, tap / across.taps)?;
            let w = across.pixel(row % q, tap % across.taps)?;
            let pixel = (row / (p * q) * down.pixels + h) * across.pixels + w;
            Some(dot(
                &x[pixel * pitch..][..c],
                &filters[(filter * taps + tap) * pitch..][..c],
            ))
        };
        match bias.get(filter) {
            Some(&bias) => ((0..taps).filter_map(product).sum::<f64>() + f64::from(bias)).max(0.0),
            // The padding of Y stays as it was.
            None => -1.0,
        }
    })
}
