//! Writes the examples that have peers into a folder, for `python/benchmarks/examples.py` to time.

#[path = "ampere_gemm/kernel.rs"]
mod ampere_gemm;
#[path = "attention/kernel.rs"]
mod attention;
#[path = "convolution/kernel.rs"]
mod convolution;
#[path = "cute_gemm/kernel.rs"]
mod cute_gemm;
#[path = "gathered_gemm/kernel.rs"]
mod gathered_gemm;
#[path = "grouped_gemm/kernel.rs"]
mod grouped_gemm;
#[path = "hopper_gemm/kernel.rs"]
mod hopper_gemm;
#[path = "rms_norm/kernel.rs"]
mod rms_norm;
#[path = "rope/kernel.rs"]
mod rope;
#[path = "scan/kernel.rs"]
mod scan;
#[path = "softmax/kernel.rs"]
mod softmax;
#[path = "sparse_gemm/kernel.rs"]
mod sparse_gemm;
#[path = "top_k/kernel.rs"]
mod top_k;
#[path = "transpose/kernel.rs"]
mod transpose;

use std::{env, error::Error, fs, path::PathBuf};

use attention::attention;
use gathered_gemm::gathered_gemm;
use warpweave_kernels::element::Element;
use warpweave_kernels::gemm::planner::Machine;
use warpweave_kernels::launch::Built;
use warpweave_kernels::{BuildError, Kernel, Plan, Target};

const fn plan() -> Plan {
    Plan::fixed(Target::Sm90a)
}

const TILE: [usize; 3] = [128, 256, 64];

pub(crate) const KERNELS: &[(&str, &Kernel)] = &[
    ("hopper_gemm", &hopper_gemm::gemm(plan(), TILE, 4)),
    ("ampere_gemm", &ampere_gemm::gemm(plan(), [128, 128, 64], 3)),
    ("grouped_gemm", &grouped_gemm::grouped_gemm(plan(), TILE, 4)),
    ("attention_128", &attention(plan(), 128, false)),
    ("attention_128_causal", &attention(plan(), 128, true)),
    ("attention_64", &attention(plan(), 64, false)),
    ("attention_64_causal", &attention(plan(), 64, true)),
    ("transpose", &transpose::transpose(plan())),
    ("rms_norm", &rms_norm::rms_norm(plan(), 4096)),
    ("cute_gemm", &cute_gemm::gemm(plan())),
    ("gathered_gemm", &gathered_gemm(plan(), TILE, 4)),
    ("softmax", &softmax::softmax(plan(), 128_256)),
    ("top_k", &top_k::top_k(plan())),
    ("rope_neighbours", &rope::rope(plan(), 4, 1)),
    ("rope_halves", &rope::rope(plan(), 4, rope::HEAD / 2)),
    ("scan", &scan::scan(plan(), 4096)),
];

/// Images, channels in and out, height and width, and stride. The filters are 3x3, with a padding of 1.
const CONVOLUTIONS: [[usize; 4]; 8] = [
    [128, 64, 56, 1],
    [128, 128, 28, 1],
    [128, 256, 14, 1],
    [128, 512, 7, 1],
    [128, 256, 28, 2],
    [1, 512, 128, 1],
    [1, 128, 1024, 1],
    [8, 320, 64, 1],
];

/// The examples that choose their own tiling, for each problem that is timed.
pub(crate) fn tiled() -> Result<Vec<(String, Built)>, BuildError> {
    let plan = || Plan::new(Target::Sm90a);
    let convolutions = CONVOLUTIONS.map(|[images, channels, size, stride]| {
        let pixels = images * size.div_ceil(stride).pow(2);
        let sms = Machine::typical(Target::Sm90a).sm_count;
        let name = format!("convolution_{images}x{channels}x{size}x{stride}");
        let kernel = convolution::convolution(plan(), convolution::tiling([pixels, channels], sms));
        kernel.build_named(&name).map(|built| (name, built))
    });
    let sparse = [Element::BF16, Element::E4M3].map(|input| {
        let name = format!("sparse_{input}");
        let kernel = sparse_gemm::sparse_gemm(plan(), sparse_gemm::tiling(input));
        kernel.build_named(&name).map(|built| (name, built))
    });
    convolutions.into_iter().chain(sparse).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(env::args_os().nth(1).unwrap_or("target/exports".into()));
    let failed = |error| format!("cannot write into {}: {error}", folder.display());
    fs::create_dir_all(&folder).map_err(failed)?;
    let mut kernels = tiled()?;
    for &(name, kernel) in KERNELS {
        kernels.push((name.into(), kernel.build_named(name)?));
    }
    for (name, built) in kernels {
        let file = folder.join(name).with_extension("json");
        fs::write(&file, built.export()).map_err(failed)?;
        println!("{}", file.display());
    }
    Ok(())
}
