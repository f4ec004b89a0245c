//! Chooses a problem's kernels.

use super::kernel::{Forward, Pass, SHORTEST_TMA_RUN, Side, Spec};
use super::problem::Problem;
use crate::Target;
use crate::element::Element;
use crate::launch::Error;

/// A split kernel counts the blocks of all its tiles in 32 bits.
const MOST_BLOCKS: usize = 1 << 30;

/// The tensor-core instructions of a mainloop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Instructions {
    /// wgmma and TMA, on sm_90a.
    Wgmma,
    /// mma.sync and cp.async, from sm_80 on.
    MmaSync,
}

/// The shape of a forward kernel. The library chooses one; a benchmark may name its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Tiling {
    /// What it multiplies with.
    pub instructions: Instructions,
    /// The rows of a tile: tokens, times the heads that are packed with each.
    pub queries: usize,
    /// The keys of a block.
    pub keys: usize,
    /// The warps that multiply.
    pub warps: usize,
    /// The blocks of K, and of V, in shared memory.
    pub stages: usize,
    /// Whether all CTAs get equal shares of the keys, whose parts are then joined.
    pub split: bool,
}

impl Tiling {
    /// A warpgroup for each 64 queries, and two stages.
    pub const fn wgmma(queries: usize, keys: usize) -> Tiling {
        Tiling {
            instructions: Instructions::Wgmma,
            stages: 2,
            ..Tiling::mma_sync(queries, keys)
        }
    }

    /// A warp for each 16 queries, and one stage.
    pub const fn mma_sync(queries: usize, keys: usize) -> Tiling {
        Tiling {
            instructions: Instructions::MmaSync,
            queries,
            keys,
            warps: queries / 16,
            stages: 1,
            split: false,
        }
    }

    /// With another number of warps. Only mma.sync has a choice.
    pub const fn with_warps(self, warps: usize) -> Tiling {
        Tiling { warps, ..self }
    }

    /// With another number of stages.
    pub const fn with_stages(self, stages: usize) -> Tiling {
        Tiling { stages, ..self }
    }

    /// With the keys split.
    pub const fn split(self) -> Tiling {
        Tiling {
            split: true,
            ..self
        }
    }

    fn check(&self, problem: &Problem, spec: &Spec) -> Result<(), Error> {
        let Tiling {
            queries,
            keys,
            warps,
            stages,
            ..
        } = *self;
        let is_wgmma = self.instructions == Instructions::Wgmma;
        let why = if !matches!((queries, keys, stages), (16..=256, 16..=256, 1..=8))
            || keys % 16 != 0
        {
            "a tile has 16 to 256 queries and keys, in multiples of 16, and 1 to 8 stages"
        } else if is_wgmma && (queries % 64 != 0 || warps != queries / 16) {
            "wgmma takes a warpgroup for each 64 queries"
        } else if is_wgmma && spec.cache == Element::E4M3 {
            "only mma.sync reads e4m3"
        } else if !is_wgmma && (!matches!(warps, 1 | 2 | 4 | 8) || queries % (16 * warps) != 0) {
            "mma.sync takes 1, 2, 4 or 8 warps, each with a multiple of 16 queries"
        } else if self.split && !can_split(problem, self) {
            "it has too many blocks to split"
        } else {
            return Ok(());
        };
        Err(Error::Kernel(format!(
            "this problem cannot have {self:?}: {why}"
        )))
    }
}

/// The tiles of `rows` of one sequence and KV head, if `pack` heads share a tile.
fn tiles(problem: &Problem, rows: usize, pack: usize) -> usize {
    problem.group().div_ceil(pack) * problem.longest(Side::Queries).div_ceil(rows / pack)
}

/// The fewest heads to a tile that leave about the fewest tiles.
fn pack(problem: &Problem, rows: usize) -> usize {
    let packs = || (0..=rows.trailing_zeros().min(6)).map(|bits| 1 << bits);
    let fewest = packs()
        .map(|pack| tiles(problem, rows, pack))
        .min()
        .unwrap_or(0);
    packs()
        .find(|&pack| tiles(problem, rows, pack) <= fewest + fewest / 16)
        .unwrap_or(1)
}

fn can_split(problem: &Problem, tiling: &Tiling) -> bool {
    let rows = problem.query_tiles(1).saturating_mul(problem.q.heads.heads);
    rows.saturating_mul(problem.capacity(Side::Keys) / tiling.keys + 1) < MOST_BLOCKS
}

fn has_wgmma(problem: &Problem, target: Target) -> bool {
    // TMA has no map of an empty tensor.
    target == Target::Sm90a
        && !problem.avoids_wgmma
        && problem.k.element != Element::E4M3
        && !problem.k.heads.is_empty()
}

/// `bandwidth` is that of memory for each SM, in bytes a second.
fn decode(problem: &Problem, spec: &Spec, target: Target, bandwidth: u64) -> Tiling {
    let [width, _] = spec.widths();
    let has_small_pages = spec.page_run.is_some_and(|run| run < SHORTEST_TMA_RUN);
    if has_wgmma(problem, target) && !has_small_pages {
        // Decode from pages is slower with too many bytes in flight, as well as with too few.
        let is_fast = bandwidth > 30_000_000_000;
        let (keys, stages) = match (width, is_fast) {
            (..=64, true) => (128, 3),
            (..=64, false) if spec.page_run.is_some_and(|run| run <= 32) => (96, 3),
            (..=64, false) => (128, 2),
            (..=128, true) => (64, 3),
            _ => (64, 2),
        };
        return Tiling::wgmma(64, keys).with_stages(stages).split();
    }
    let fits = |&rows: &usize| tiles(problem, rows, pack(problem, rows)) <= 1;
    let rows = [16, 32].into_iter().find(fits).unwrap_or(64);
    let stages = if target.has(Target::Sm90) && width <= 128 {
        3
    } else {
        2
    };
    let keys = if width <= 64 { 64 } else { 32 };
    Tiling::mma_sync(rows, keys).with_stages(stages).split()
}

fn mma_sync(spec: &Spec, target: Target) -> Tiling {
    // Blocks of 64 keys take every register. They fit only if uniform registers hold the rest.
    let is_roomy = target.has(Target::Sm90)
        && spec.variant.is_none()
        && !spec.soft_cap
        && !spec.is_bounded(Side::Keys);
    match spec.widths()[0] {
        97..=128 if !is_roomy => Tiling::mma_sync(128, 32).with_warps(4),
        ..=128 => Tiling::mma_sync(128, 64).with_warps(4),
        _ => Tiling::mma_sync(64, 32),
    }
}

/// `is_large` says whether each SM has many tiles.
fn wgmma(problem: &Problem, spec: &Spec, is_large: bool) -> Tiling {
    // Square tiles waste least at a band's edge, and rules need registers.
    let has_no_rules = spec.window == [false; 2] && spec.variant.is_none() && !spec.soft_cap;
    let is_dense = has_no_rules && !spec.is_bounded(Side::Keys);
    // The block that a sequence ends in is slow, unless TMA loads its other pages.
    let is_plain = is_dense || (has_no_rules && spec.page_run >= Some(SHORTEST_TMA_RUN));
    let padded = |keys: usize| problem.longest(Side::Keys).next_multiple_of(keys);
    match spec.widths() {
        // Narrow heads are bound by the softmax, which a third warpgroup hides better.
        [0..=64, _] if is_plain && is_large && problem.longest(Side::Queries) >= 2048 => {
            Tiling::wgmma(192, 128)
        }
        [0..=64, _] if is_plain && (161..=208).contains(&problem.longest(Side::Keys)) => {
            Tiling::wgmma(128, 208)
        }
        [0..=128, _] if is_dense && padded(160) <= padded(128) + padded(128) / 32 => {
            Tiling::wgmma(128, 160)
        }
        [65..=128, _] if spec.variant.is_some() => Tiling::wgmma(128, 96),
        [0..=128, _] => Tiling::wgmma(128, 128),
        [0..=192, _] => Tiling::wgmma(128, 96),
        _ => Tiling::wgmma(128, 64),
    }
}

/// Whether a CTA should take causal tiles in pairs: only if that leaves none idle.
pub(super) fn pairs(problem: &Problem, tiles: usize, sms: usize) -> bool {
    let is_even = problem.longest(Side::Keys) <= 2 * problem.longest(Side::Queries);
    matches!(problem.window, [None, Some(_)]) && (tiles >= 4 * sms || (is_even && tiles > sms))
}

/// The forward kernel, and whether it takes its tiles in pairs. `bandwidth` is that of memory.
pub(super) fn forward(
    problem: &Problem,
    (target, sms): (Target, usize),
    bandwidth: u64,
    lse: bool,
) -> Result<(Forward, bool), Error> {
    let spec = problem.spec();
    let count = |rows| {
        let each = tiles(problem, rows, pack(problem, rows));
        each.saturating_mul(problem.k.heads.heads)
            .saturating_mul(problem.sequences())
    };
    let [queries, keys] = [Side::Queries, Side::Keys].map(|side| problem.longest(side));
    let is_decode = queries.saturating_mul(problem.group()) <= 64 && keys > 4 * queries;
    let leaves_idle = count(128) <= sms / 3 && keys >= 1024;
    let split = decode(problem, &spec, target, bandwidth / sms as u64);
    let tiling = match problem.tiling {
        Some(tiling) => tiling.check(problem, &spec).map(|()| tiling)?,
        None if (is_decode || leaves_idle) && can_split(problem, &split) => split,
        None if has_wgmma(problem, target) => wgmma(problem, &spec, count(192) >= 8 * sms),
        None => mma_sync(&spec, target),
    };
    let tiling = match tiling.instructions {
        Instructions::Wgmma if problem.k.heads.is_empty() => mma_sync(&spec, target),
        Instructions::Wgmma | Instructions::MmaSync => tiling,
    };
    let pack = pack(problem, tiling.queries);
    // One CTA can join a tile of few rows and few parts in about the time that a launch takes.
    let is_small =
        queries.saturating_mul(pack) <= 16 && sms <= count(tiling.queries).saturating_mul(17);
    let forward = Forward {
        tiling,
        pack,
        lse,
        joins: tiling.split && tiling.instructions == Instructions::Wgmma && is_small,
    };
    Ok((
        forward,
        !tiling.split && pairs(problem, count(tiling.queries), sms),
    ))
}

/// The sweeps of the backward pass.
pub(super) fn backward(problem: &Problem, target: Target) -> Vec<Pass> {
    let instructions = match problem.tiling {
        Some(tiling) => tiling.instructions,
        None if has_wgmma(problem, target) => Instructions::Wgmma,
        None => Instructions::MmaSync,
    };
    let spec = problem.spec();
    let is_plain = !spec.soft_cap && spec.variant.is_none();
    let pass_by = |instructions, side, makes: [bool; 2]| Pass {
        instructions,
        side,
        makes,
        // As many as the registers and the shared memory hold; with mma.sync, that is 99 KiB.
        columns: match (instructions, spec.widths()[0]) {
            (Instructions::Wgmma, ..=64) if is_plain => 128,
            (Instructions::Wgmma, 193..) if makes[0] => 48,
            (Instructions::Wgmma, _) | (Instructions::MmaSync, ..=64) => 64,
            (Instructions::MmaSync, ..=192) => 32,
            (Instructions::MmaSync, _) => 16,
        },
        adds_dq: false,
    };
    let pass = |side, makes| pass_by(instructions, side, makes);
    let (dq, dkv) = (
        pass(Side::Queries, [true, false]),
        pass(Side::Keys, [true; 2]),
    );
    let mut passes = match spec.widths() {
        // The registers hold only one of dK and dV.
        [129..=256, _] => vec![
            pass(Side::Keys, [true, false]),
            pass(Side::Keys, [false, true]),
            dq,
        ],
        _ if instructions == Instructions::Wgmma && !problem.deterministic => vec![Pass {
            adds_dq: true,
            ..dkv
        }],
        _ => vec![dkv, dq],
    };
    // With so few terms, the rounding of O would be most of the error of dQ and dK.
    if spec.sizes[1] <= 16 || problem.longest(Side::Keys) <= 32 {
        passes.insert(0, pass_by(Instructions::MmaSync, Side::Queries, [false; 2]));
    }
    passes
}
