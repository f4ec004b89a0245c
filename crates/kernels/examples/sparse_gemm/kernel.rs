//! D = A Bᵀ for a 2:4 sparse A, on the library's mainloop.

use warpweave_kernels::element::Element;
use warpweave_kernels::gemm::{Description, Mainloop};
use warpweave_kernels::*;

/// The tiling for large matrices of 16-bit or 8-bit floats.
pub(crate) fn tiling(input: Element) -> Description {
    let mut description = Description::new(Target::Sm90a, input, Element::BF16);
    (description.tile, description.cluster, description.stages) = match input.bits() {
        // Promotion takes half of the registers.
        8 => ([128, 128, 256], [2, 1], 4),
        _ => ([256, 128, 128], [1, 2], 3),
    };
    description.dependent_launch = true;
    description
}

pub(crate) const fn sparse_gemm(p: Plan, description: Description) -> Kernel<impl Body> {
    let [m, n, k, stored, groups, words] = p.dims(["m", "n", "k", "stored", "groups", "words"]);
    let ty = Type::dynamic(description.a.element);
    let a = p.input(ty, "a", &[m, stored], K_MAJOR);
    let metadata = p.input(U32, "metadata", &[groups, words], ROW_MAJOR);
    let b = p.input(ty, "b", &[n, k], K_MAJOR);
    let d = p.output(BF16, "d", &[m, n], ROW_MAJOR);

    let mainloop = Mainloop::plan_sparse(&p, description, (a, metadata), b);
    // Half the usual buffers leave room for one more stage.
    let store = p.store_within(mainloop.acc(), d, 8192);

    p.body(move || mainloop.run(|sum, tile| store.run(sum, tile)))
}
