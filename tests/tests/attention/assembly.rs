//! The kernels that the library chooses assemble with no spill and no serialized wgmma.

use std::collections::HashSet;
use std::sync::Mutex;

use warpweave_kernels::Target;
use warpweave_kernels::launch::{CachedKernel, Device, Executor, Simulator};
use warpweave_tests::parallel::check_all;
use warpweave_tests::ptxas::assemble_cleanly;

use crate::case::{Case, Keys};
use crate::run::run;

/// Training, prefill and decode as models have them, on so small a GPU that tiles go in pairs.
fn uses(sizes: [usize; 2]) -> [Case; 9] {
    let full = Case {
        sizes,
        backward: true,
        ..Case::new(0, &[[130, 160]])
    };
    let causal = Case {
        window: [None, Some(0)],
        ..full.clone()
    };
    let ragged = Case {
        ragged_queries: true,
        keys: Keys::Ragged,
        ..causal.clone()
    };
    let paged = Case {
        keys: Keys::Pages(16),
        backward: false,
        ..ragged.clone()
    };
    let full_paged = Case {
        window: [None; 2],
        sequences: vec![[130, 197]],
        ..paged.clone()
    };
    let decode = Case {
        sequences: vec![[1, 70]],
        group: 4,
        ragged_queries: false,
        appends: true,
        ..paged.clone()
    };
    let local = Case {
        window: [Some(50), Some(0)],
        soft_cap: Some(30.0),
        sinks: true,
        ..causal.clone()
    };
    let variant = Case {
        variant: true,
        ..causal.clone()
    };
    let deterministic = Case {
        deterministic: true,
        ..causal.clone()
    };
    [
        full,
        causal,
        ragged,
        paged,
        decode,
        local,
        variant,
        deterministic,
        full_paged,
    ]
}

/// A few, or with `WARPWEAVE_ALL_SIZES` set, each use at each width of tile.
fn cases() -> Vec<(Target, Case)> {
    if std::env::var_os("WARPWEAVE_ALL_SIZES").is_none() {
        let [full, causal, ragged, paged, decode, ..] = uses([128; 2]);
        let [narrow, narrow_causal, .., narrow_paged] = uses([64; 2]);
        let on_ampere = (Target::Sm80, causal.clone());
        let mma_sync = [full, causal.clone()].map(|case| Case {
            without_wgmma: true,
            backward: false,
            sequences: vec![[256, 256]],
            ..case
        });
        let wgmma = [
            narrow,
            narrow_causal,
            narrow_paged,
            causal,
            ragged,
            paged,
            decode,
        ];
        let on_hopper = wgmma
            .into_iter()
            .chain(mma_sync)
            .map(|case| (Target::Sm90a, case));
        return on_hopper.chain([on_ampere]).collect();
    }
    let sizes = [[128; 2], [64; 2], [256; 2], [96; 2], [192; 2], [192, 128]];
    let on_both = |case: Case| [(Target::Sm90a, case.clone()), (Target::Sm86, case)];
    sizes.into_iter().flat_map(uses).flat_map(on_both).collect()
}

#[test]
#[ignore = "needs ptxas"]
fn the_chosen_kernels_assemble_cleanly() {
    let seen = Mutex::new(HashSet::new());
    check_all(
        cases(),
        || (),
        |(), (target, case)| {
            let mut simulator = Simulator::new(target);
            (simulator.resident_clusters, simulator.options.checks) = (1, false);
            let mut executor = Executor::new(&Device::Simulator(simulator));
            run(&mut executor, &case, &case.inputs())
                .map_err(|error| format!("{error}\n{case:?}"))?;
            let kernels = executor.kernels();
            assert!(!kernels.is_empty());
            let complaints: Vec<_> = (kernels.iter().map(CachedKernel::built))
                .filter(|kernel| seen.lock().unwrap().insert(kernel.ptx().to_owned()))
                .filter_map(|kernel| assemble_cleanly(kernel).err())
                .collect();
            match complaints.is_empty() {
                true => Ok(()),
                false => Err(format!("{}\n{target} {case:?}", complaints.join("\n"))),
            }
        },
    );
}
