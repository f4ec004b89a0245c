//! The registers and warpgroups that a kernel takes. The generator declares these numbers, and the
//! planner and the catalogue reason with them.

use warpweave_layout::Element;

use super::{Activation, Description, Grouping, Order, Schedule, Split, Store};

/// The most registers that an accumulator and the finished tile before it may take together.
const OVERLAP_REGISTERS: usize = 192;

/// The K after which fp8 sums leave the tensor cores, which keep only about 14 bits.
const PROMOTION_DEPTH: usize = 128;
/// The most registers that a sum and its partial sum may take together.
const PROMOTION_REGISTERS: usize = 200;

/// The most rows of a box of an operand that is not K-major.
pub(super) const BOX_ACROSS_K: usize = 64;

/// The rows of an operand (0 for A) that a stage holds.
pub(super) const fn staged_rows(description: &Description, operand: usize) -> usize {
    let rows = description.tile[operand];
    match description.padded && operand == !description.swapped as usize {
        true => rows.div_ceil(BOX_ACROSS_K).saturating_mul(BOX_ACROSS_K),
        false => rows,
    }
}

/// The bytes of a dense kernel's stage.
pub(super) const fn stage_bytes(description: &Description) -> usize {
    let a = staged_rows(description, 0).saturating_mul(description.a.element.bits() as usize);
    let b = staged_rows(description, 1).saturating_mul(description.b.element.bits() as usize);
    a.saturating_add(b).saturating_mul(description.tile[2]) / 8
}

/// The shared memory through which a warpgroup stores: usually, and in a lean kernel at most and at least.
pub(super) const STAGING_BYTES: [usize; 3] = [16 << 10, 8 << 10, 4 << 10];

/// The stages that fit if each warpgroup stores through `staging` bytes.
pub(super) const fn stages_beside(description: &Description, staging: usize) -> usize {
    const BARRIERS: usize = 1024;
    let teams = 1 + matches!(description.schedule, Schedule::Pingpong) as usize;
    let others = BARRIERS + teams * consumer_warpgroups(description) * staging;
    let room = (description.target.shared_limit() as usize - others)
        .saturating_sub(received_bytes(description));
    match room.checked_div(stage_bytes(description)) {
        Some(stages) => stages,
        None => 0,
    }
}

/// The one of [`STAGING_BYTES`] that a kernel has.
pub(super) const fn staging_bytes(description: &Description) -> usize {
    let [usual, most, least] = STAGING_BYTES;
    match description.lean {
        false => usual,
        true if description.stages <= stages_beside(description, most) => most,
        true => least,
    }
}

/// What a warpgroup waits for before it adds a partial fp8 sum to its f32 sum.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lag {
    /// Nothing else. Other warpgroups may keep the tensor cores busy meanwhile.
    None,
    /// The next stage, so that only the additions lie between two wgmmas.
    Stage,
    /// That, and it starts the next wgmma in a second partial sum, which hides the additions.
    Mma,
}

/// The M, N and K, in wgmma's terms, of each partial sum of a dense Hopper GEMM.
pub(super) const fn promoted_part(description: &Description) -> [usize; 3] {
    let (n, k) = (
        description.tile[!description.swapped as usize],
        description.tile[2],
    );
    let is_tight = sum_registers(description) + n / 2 > PROMOTION_REGISTERS;
    [
        64 * consumer_warpgroups(description),
        n / (1 + (is_tight && n.is_multiple_of(16)) as usize),
        match k.is_multiple_of(PROMOTION_DEPTH) {
            true => PROMOTION_DEPTH,
            false => k,
        },
    ]
}

const fn sum_registers(description: &Description) -> usize {
    let [m, n, _] = description.tile;
    m.saturating_mul(n) / 128 / consumer_warpgroups(description)
}

pub(super) const fn promotion_lag(description: &Description) -> Lag {
    let (sum, [_, columns, depth]) = (sum_registers(description), promoted_part(description));
    let warpgroups = consumer_warpgroups(description);
    let most = match (warpgroups, description.loads_with_threads()) {
        (..=2, false) => 204,
        (..=2, true) => 168,
        (_, false) => 132,
        (_, true) => 0,
    };
    let is_dense_on_hopper = description.quantization.is_none()
        && description.target.is(warpweave_ptx::Target::Sm90a)
        && !matches!(description.schedule, Schedule::Multistage { .. });
    // A lag holds one more stage, which a few deep ones cannot spare.
    let can_hold = description.stages > 1 && (warpgroups == 1 || description.tile[2] == depth);
    // Block scales take registers, and only one part's are held.
    let has_room = !description.block_scales || sum == columns / 2 && columns <= 64;
    if !(description.promotes() && is_dense_on_hopper && can_hold && has_room) {
        Lag::None
    } else if sum + columns <= most {
        Lag::Mma
    } else if warpgroups == 1 || sum > columns / 2 {
        Lag::Stage
    } else {
        // Warpgroups with one part each take turns by themselves, and lose a tenth with a lag.
        Lag::None
    }
}

/// Whether a tile's store should run during the next tile's mainloop, if each of `threads` holds
/// `sum` registers of the tile. Pingpong overlaps them anyway.
pub(super) const fn store_can_overlap(
    description: &Description,
    sum: usize,
    threads: usize,
) -> bool {
    let weights = 48 * description.quantization.is_some() as usize;
    let sum_of_d = sum / (1 + description.fusion.gated as usize);
    let held = (sum_of_d * description.d.bits() as usize)
        .div_ceil(description.accumulator.bits() as usize);
    // Unpacking an f16 accumulator, or packing bytes, takes registers too.
    let repacks = description.accumulator.bits() < 32 || description.d.bits() < 16;
    // A second partial sum may also take a few of the registers that are otherwise left spare.
    let second = match promotion_lag(description) {
        Lag::Mma => (promoted_part(description)[1] / 2).saturating_sub(8),
        Lag::None | Lag::Stage => 0,
    };
    let registers = weights
        + second
        + 32 * description.c.is_some() as usize
        + sum * (1 + description.promotes() as usize)
        + held;
    // Three warpgroups have 160 registers each, not 232, and loading threads take some too.
    let most = OVERLAP_REGISTERS
        - 72 * (threads > 256) as usize
        - 40 * description.loads_with_threads() as usize;
    matches!(
        (description.schedule, description.split, description.store),
        (Schedule::Cooperative, Split::Tiles, Store::Tma)
    ) && registers <= most
        && !repacks
        && !description.a.element.is(Element::F64)
        && description.target.is(warpweave_ptx::Target::Sm90a)
}

/// Whether the last tile of a group is stored from registers, since it ends along D's contiguous mode.
pub(super) const fn ends_directly(description: &Description) -> bool {
    matches!(
        (description.grouping, description.d_order),
        (Some(Grouping::M), Order::ColumnMajor)
    )
}

/// The steps that a CTA prefetches into L2 before its first load. Even with no earlier kernel to
/// overlap, one step gets memory going while the roles start. More than these delay the loads.
pub(super) const fn prefetched_steps(description: &Description) -> usize {
    match description.dependent_launch {
        true => description.stages.div_ceil(2),
        false => 1,
    }
}

pub(super) const fn is_smooth(activation: Activation) -> bool {
    matches!(activation, Activation::Gelu | Activation::Silu)
}

/// The registers that an epilogue takes beside the accumulator, with room for the assembler's addresses.
pub(super) const fn working_registers(description: &Description) -> usize {
    let fusion = description.fusion;
    let vectors = fusion.scale_a as usize + fusion.scale_b as usize + fusion.bias as usize;
    let is_direct = matches!(description.store, Store::Direct) || ends_directly(description);
    let is_split = !matches!(description.split, Split::Tiles);
    24 + 32 * is_direct as usize
        + 32 * description.c.is_some() as usize
        + 10 * vectors * (1 + 2 * fusion.gated as usize)
        + 10 * matches!(fusion.bias_element, Some(Element::F64)) as usize
        + 16 * (fusion.gated && description.grouping.is_some() && !is_direct) as usize
        + 12 * is_smooth(fusion.activation) as usize
        + 16 * (is_split || description.loads_with_threads()) as usize
        + 12 * (description.d.bits() == 8) as usize
}

/// The warpgroups that share a tile.
pub(super) const fn consumer_warpgroups(description: &Description) -> usize {
    let rows = description.tile[description.swapped as usize];
    match description.schedule {
        Schedule::Pingpong => 1,
        _ if description.a.element.is(Element::F64) => 2,
        _ if rows.is_multiple_of(128) => 2,
        _ if rows.is_multiple_of(192) => 3,
        Schedule::Cooperative | Schedule::Multistage { .. } => 1,
    }
}

/// The CTAs that each finish a share of one tile. They divide wgmma's N, in steps of 8.
pub(super) const fn shares(description: &Description) -> usize {
    let (atoms, mut shares) = match description.split {
        Split::Cluster => (
            description.tile[!description.swapped as usize] / 8,
            description.cluster[0],
        ),
        Split::Tiles | Split::StreamK => (1, 1),
    };
    while shares > 1 && !atoms.is_multiple_of(shares) {
        shares -= 1;
    }
    if shares > 1 { shares } else { 1 }
}

/// The bytes of partial sums that a CTA gets from the others of its cluster.
pub(super) const fn received_bytes(description: &Description) -> usize {
    let [m, n, _] = description.tile;
    let others = match description.split {
        Split::Cluster => description.cluster[0].saturating_sub(1),
        Split::Tiles | Split::StreamK => 0,
    };
    let share = m.saturating_mul(n) / shares(description);
    share
        .saturating_mul(others)
        .saturating_mul(description.accumulator.bits() as usize / 8)
}

/// The consumer warpgroups of a CTA, and the CTAs on an SM.
pub(super) const fn packed_occupancy(description: &Description) -> [usize; 2] {
    let [m, n, k] = description.tile;
    let warpgroups = match n / 64 {
        count @ 1..=3 => count,
        4 if m <= 64 => 4,
        _ => 2,
    };
    let bits = m
        .saturating_mul(description.a.element.bits() as usize)
        .saturating_add(n.saturating_mul(description.b.element.bits() as usize + 1));
    let bytes = bits.saturating_mul(k).saturating_mul(description.stages) / 8;
    let bytes = bytes.saturating_add(received_bytes(description));
    // The fewer a CTA's tiles, the more it needs others to fill its prologue and its reduction.
    let mut ctas = match (description.split, warpgroups, m) {
        (Split::Cluster, 1, ..=32) => 4,
        (Split::Cluster, 1, ..=64) => 3,
        (Split::Cluster, 1, ..=128) | (Split::Cluster, 2, ..=48) if n <= 128 => 2,
        _ if m <= 32 && n <= 128 => 2,
        _ => 1,
    };
    let spare = match description.store {
        Store::Direct if ctas > 2 => 2048,
        Store::Direct | Store::Tma => 8192,
    };
    while ctas > 1 && bytes > description.target.shared_limit() as usize / ctas - spare {
        ctas -= 1;
    }
    [warpgroups, ctas]
}
