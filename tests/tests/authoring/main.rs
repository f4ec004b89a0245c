//! The authoring API against host oracles: a kernel that builds computes what it says.
//!
//! The seeded tests run a few hundred cases. `WARPWEAVE_CASES` sets their number, and
//! `WARPWEAVE_SEED` the first seed.

mod copies;
mod faults;
mod fragments;
mod im2col;
mod instructions;
mod layouts;
mod partials;
mod random;
mod roles;
mod scalars;
mod schedulers;

use warpweave_kernels::launch::{Args, Built, Device};
use warpweave_kernels::{Body, Kernel, Target};

fn simulator() -> Device {
    Device::simulator(Target::Sm90a)
}

#[expect(unsafe_code, reason = "a GPU cannot check an author's own kernel")]
fn launch(device: &Device, kernel: &Built, args: Args<'_>) -> Result<(), String> {
    // SAFETY: each of these kernels also runs on the simulator, which checks its accesses.
    unsafe { device.run(kernel, args) }.map_err(|error| error.to_string())
}

/// Builds and runs `kernel`, which must do neither in vain.
#[track_caller]
fn run(device: &Device, kernel: Kernel<impl Body>, args: Args<'_>) {
    let built = kernel.build().unwrap_or_else(|error| panic!("{error}"));
    launch(device, &built, args).unwrap_or_else(|error| panic!("{error}"));
}

/// Asserts that `kernel` is refused with `words`, and with a way out.
#[track_caller]
fn refused(kernel: Kernel<impl Body>, words: &str) {
    let error = kernel.build().expect_err("the kernel is refused");
    assert!(
        error.message().contains(words) && error.message().contains("\nhelp: "),
        "{error}"
    );
}

/// Runs each function on the simulator, and on a GPU in a test that is ignored by default.
macro_rules! on_both_devices {
    ($($name:ident)*) => {
        mod simulator {
            $(#[test]
            fn $name() {
                super::$name(&crate::simulator());
            })*
        }

        mod gpu {
            $(#[test]
            #[ignore = "needs a GPU"]
            fn $name() {
                super::$name(&warpweave_kernels::launch::Device::gpu().unwrap());
            })*
        }
    };
}

use on_both_devices;
