//! The GEMM kernels: a mainloop, a scheduler and an epilogue, written on the public authoring API.

mod domain;
mod epilogue;
mod load;
mod loads;
mod mainloop;
mod multistage;
mod permute;
mod promotion;
mod quantize;
mod quantized;
mod repack;
mod ring;
mod scheduler;
mod sparse;
mod specialized;
mod tensor_memory;
mod warps;

pub(super) use domain::GATE_WIDTH;
use domain::{Domain, Windows, gated_view};
use epilogue::Epilogue;
use load::Load;
pub(super) use loads::SCALE_ROWS;
use loads::Scales;
pub use mainloop::Mainloop;
pub(crate) use permute::{permute, permute_groups};
pub(super) use quantize::{quantize, quantize_on_host};
pub(crate) use repack::repack;
use ring::Ring;
use scheduler::Scheduler;

use super::{Description, Grouping, Major, Operand, Split};
use crate::launch::Built;
use crate::layout::Layout;
use crate::{
    Body, BuildError, Dim, Dyn, Global, K_MAJOR, Kernel, MN_MAJOR, Plan, Type, Via, format_message,
    layout,
};

const fn operand(p: &Plan, name: &'static str, operand: Operand, extents: [Dim; 3]) -> Global<Dyn> {
    let strides = if matches!(operand.major, Major::K) {
        K_MAJOR
    } else {
        MN_MAJOR
    };
    p.input(Type::dynamic(operand.element), name, &extents, strides)
}

/// A tensor of B, with the cache policy of `description`.
const fn with_policy<T>(description: &Description, b: Global<T>) -> Global<T> {
    if description.evict_b { b.streamed() } else { b }
}

/// How TMA loads a tile that all CTAs along `mode` of the cluster need, unless they split K.
const fn shared_along(description: &Description, mode: usize) -> Via {
    match description.split {
        Split::Tiles | Split::StreamK => Via::Multicast(mode),
        Split::Cluster => Via::Tma,
    }
}

/// An operand's tile of `[rows, depth]`, under the widest swizzle that its contiguous mode fills.
const fn swizzled_tile(p: &Plan, operand: Operand, [rows, depth]: [usize; 2]) -> Layout {
    let (major, line) = match operand.major {
        Major::K => (layout::Major::K, depth),
        Major::MN => (layout::Major::MN, rows),
    };
    let bytes = line.saturating_mul(operand.element.bits() as usize) / 8;
    let atom = p.check(layout::smem_atom(
        major,
        1 << (bytes | 128).trailing_zeros(),
        operand.element,
    ));
    tiled(p, atom, operand.major, [rows, depth])
}

/// `atom` repeated first along its strided mode, so that one TMA box takes them all.
const fn tiled(p: &Plan, atom: Layout, major: Major, [rows, depth]: [usize; 2]) -> Layout {
    match major {
        Major::K => layout!(p, tile_to_shape(atom, (rows, depth))),
        Major::MN => layout!(p, tile_to_shape(atom, (rows, depth), (1, 0))),
    }
}

/// A dense B. In a gated kernel, its two halves are interleaved as they are loaded.
const fn dense_b(p: &Plan, description: &Description, [n, k, batches]: [Dim; 3]) -> Global<Dyn> {
    if !description.fusion.gated {
        return operand(p, "b", description.b, [n, k, batches]);
    }
    let [_, columns, step] = description.tile;
    if !matches!(description.b.major, Major::K) || !columns.is_multiple_of(2 * GATE_WIDTH) {
        p.refuse(format_message!(
            "a gated kernel has a column-major B, and a tile whose N is a multiple of {2 * GATE_WIDTH}"
        ));
    }
    let [pairs] = p.dims(["pairs"]);
    let extents = [Dim::fixed(GATE_WIDTH), k, Dim::fixed(2), pairs, batches];
    let b = p.input(Type::dynamic(description.b.element), "b", &extents, K_MAJOR);
    gated_view(p, b, [columns, step])
}

const fn gemm(p: Plan, description: Description) -> Kernel<impl Body> {
    let [m, n, k, batches] = p.dims(["m", "n", "k", "l"]);
    let rows = if description.gathered {
        p.dims(["rows"])[0]
    } else {
        m
    };
    let a = operand(&p, "a", description.a, [rows, k, batches]);
    let is_across = matches!(description.grouping, Some(Grouping::K));
    if description.needs_rows_of_a() && !matches!(description.a.major, Major::K) {
        p.refuse(format_message!(
            "a kernel that gathers or has groups along M has a row-major A"
        ));
    }
    if is_across && (description.block_scales || description.fusion.gated || description.gathered) {
        p.refuse(format_message!(
            "a kernel with groups along K has no block scales, no gate and no gather"
        ));
    }
    let scales = Scales::plan(&p, &description, batches);
    let domain = Domain::plan(&p, &description, [m, n, batches], k);
    let mainloop = match description.quantization {
        Some(_) => Mainloop::plan_quantized(&p, description, &domain, a),
        None => {
            let b = dense_b(&p, &description, [n, k, batches]);
            Mainloop::plan_dense(&p, description, &domain, [a, b], scales)
        }
    };
    let epilogue = Epilogue::plan(&p, &description, &domain, rows, mainloop.acc());
    p.body(move || {
        scales.inspect(|scales| scales.require_sizes([m, n, k]));
        mainloop.run_with(
            || epilogue.store.advance(),
            |sum, tile| epilogue.run(sum, tile),
        )
    })
}

pub(crate) fn check(description: &Description) -> Result<(), String> {
    gemm(Plan::new(description.target), *description)
        .check()
        .map_err(words)
}

pub(crate) fn build(description: &Description) -> Result<Built, String> {
    gemm(Plan::new(description.target), *description)
        .build_named(&description.to_string())
        .map_err(words)
}

/// The source line is the library's, which tells a caller nothing.
fn words(error: BuildError) -> String {
    error.message().into()
}
