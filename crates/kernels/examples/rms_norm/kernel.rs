//! Each row of X, divided by its root mean square and multiplied by a weight for each column.

use warpweave_kernels::*;

const THREADS: usize = 256;

pub(crate) const fn rms_norm(p: Plan, width: usize) -> Kernel<impl Body> {
    let ([m], n) = (p.dims(["m"]), Dim::fixed(width));
    let x = p.input(BF16, "x", &[m, n], ROW_MAJOR);
    let weight = p.input(BF16, "weight", &[n], ROW_MAJOR);
    let y = p.output(BF16, "y", &[m, n], ROW_MAJOR);
    let epsilon = p.scalar(F32, "epsilon");

    // What lies past the end of a row reads as zero, and adds nothing to its sum.
    let shape = [1, width.next_multiple_of(8 * THREADS)];
    let row = p.coalesced(BF16, p.threads(THREADS), shape, 1);
    let sum = p.reduction(row.of(F32), 1);
    let tiles = p.grid(y, shape);

    p.body(move || {
        let weights = weight.per_column((0, 0), row);
        tiles.for_each(|tile| {
            let values = x.load(tile, row).cast(F32);
            let mean = sum.run(values * values, |a, b| a + b) * (1.0 / width as f32);
            let scaled = values * (mean + epsilon.get()).map(Val::rsqrt);
            y.store(tile, (scaled * weights.cast(F32)).cast(BF16));
        });
    })
}
