// Split-K in a kernel that has no cluster.
// Fix: `let x =` -> `p.cluster([2, 1]); let x =`

use warpweave_kernels::*;
use warpweave_tests::scaffold::*;

const fn kernel(p: Plan) -> Kernel<impl Body> {
    let x = source(&p, F32);
    let sum = p.coalesced(F32, p.threads(128), [32, 64], 1);
    let y = p.output(F32, "y", &[x.extent(0), x.extent(1)], ROW_MAJOR);
    let split = p.split_k(p.grid(y, [32, 64]), Dim::fixed(1), 1, sum);
    p.body(move || {
        split.run(|work| {
            let part = Var::new(sum.filled(0.0));
            for_range(work.steps, |_| part.set(x.load(work.tile, sum)));
            split.reduce(work, &part, |sum, tile| y.store(tile, sum));
        })
    })
}

const KERNEL: &Kernel = &kernel(Plan::fixed(Target::Sm90));

fn main() {}
