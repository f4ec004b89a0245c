//! The constants of the cost model.

/// The clock in whose cycles the rates are given.
pub(super) const CYCLES_PER_MICROSECOND: f64 = 1650.0;

macro_rules! rates {
    ($($(#[$doc:meta])* $name:ident = $prior:literal,)*) => {
        /// The constants of the cost model, in cycles at 1650 MHz and in bytes a cycle.
        ///
        /// Each names one cause, but they are fitted together, to rank a problem's kernels. They are
        /// not measurements of the hardware, and their set may change in any release.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct Rates {
            $($(#[$doc])* pub(super) $name: f64,)*
        }

        impl Rates {
            /// Round values, from which a fit starts and which it keeps where the timings say nothing.
            pub const PRIOR: Rates = Rates { $($name: $prior,)* };

            /// Each rate with its name. All are positive.
            pub fn iter_mut(&mut self) -> impl Iterator<Item = (&'static str, &mut f64)> {
                [$((stringify!($name), &mut self.$name),)*].into_iter()
            }
        }
    };
}

rates! {
    /// Cycles from a launch to the first load, and from the last store to the end.
    launch = 1700.0,
    /// The further cycles if a launch has no room beside the one before it.
    late_start = 400.0,
    /// Those if CTAs start in clusters.
    cluster_launch = 300.0,
    /// Those if over two of them share loads.
    large_cluster_launch = 150.0,
    /// Those if warpgroups take turns.
    pingpong_launch = 100.0,
    /// Those for each CTA that an SM gets beside its first.
    further_cta = 200.0,

    /// The share of its peak bandwidth that memory delivers.
    memory_efficiency = 0.95,
    /// The bytes a cycle that one SM can read from memory.
    memory_to_one_sm = 52.0,
    /// The surcharge on memory as the share of idle SMs goes to 1.
    few_readers = 0.5,
    /// The same for clusters of 4, which spread over all GPCs, and for CTAs that start early.
    few_spread_readers = 0.25,
    /// The surcharge on memory for reading only 128 bytes of each row at a time.
    short_reads = 0.02,
    /// The surcharge on memory for unswapped operands, divided by the number of tiles along M.
    unswapped_reads = 0.03,
    /// The share of the last step that shows if memory is the bound.
    last_step = 0.5,
    /// What memory gains on the steps that a CTA which starts early has prefetched.
    early_prefetch = 0.3,
    /// The bytes a cycle that cross between L2's halves: results, and tiles that several CTAs read.
    between_l2_halves = 4400.0,

    /// The bytes a cycle that each MiB of L2 serves.
    l2 = 105.0,
    /// The bytes a cycle that one SM takes in.
    into_one_sm = 110.0,
    /// What L2 gains on a tile that many CTAs read, since neighbours' requests are merged.
    merged = 0.75,
    /// The same if tiles are split along K.
    merged_parts = 0.5,
    /// The same for rows that do not start at cache lines.
    merged_misaligned = 0.3,
    /// The same within clusters, for a tile that is not multicast.
    merged_in_clusters = 0.35,
    /// Once epilogues have put CTAs out of step, the gains from merging are divided by 1 plus this.
    drift = 0.1,
    /// The further drift if each cache line of D is written in two parts. Four parts give 9 times it.
    drift_of_short_writes = 0.1,
    /// The surcharge on L2 when stream-K puts CTAs out of step along K.
    out_of_step = 0.4,
    /// The share of their repeated loads that then wait for memory, if the operands far exceed L2.
    out_of_step_misses = 0.2,
    /// The surcharge on L2 for rows that start within a sector.
    split_sectors = 0.5,
    /// That for rows that start at a sector within a cache line.
    split_cache_lines = 0.25,

    /// The bytes a cycle that one SM's TMA requests.
    tma = 200.0,
    /// How many times the surcharge on a misaligned row counts for TMA.
    tma_misaligned = 5.0,
    /// The surcharge on TMA for each further request for a cache line.
    tma_narrow = 2.0,
    /// The cycles that TMA spends on a box.
    tma_box = 30.0,
    /// The bytes a cycle of zeros that it writes past an edge.
    tma_zeros = 30.0,
    /// The share of that time which shows at B's edge.
    tma_edge_of_b = 0.5,
    /// The bytes a cycle that it prefetches, which delays the first loads.
    tma_prefetch = 30.0,
    /// The cycles from the release of a stage to its refill.
    load_latency = 650.0,
    /// The further cycles if it is the first to read its tile of B.
    memory_latency = 450.0,
    /// The stages that consumers hold, and that are not being loaded.
    held_stages = 1.8,
    /// The surcharge on that in a cluster.
    cluster_latency = 0.5,

    /// An SM's multiply-adds a cycle, times the bytes of an element, before power lowers the clock.
    wgmma = 4900.0,
    /// The share of tensor-core and shared-memory time that a lower clock adds on a full GPU.
    power = 0.12,
    /// The same share of L2's time.
    power_of_l2 = 0.03,
    /// The surcharge on the tensor cores if three warpgroups share a dense tile.
    three_warpgroups = 0.03,
    /// That if two take turns, so that only one issues at a time.
    taking_turns = 0.03,
    /// The bytes a cycle that wgmma reads from shared memory.
    shared_memory = 220.0,
    /// This over the stages squared is the share of shared memory's time that stalls a step.
    few_stages = 2.0,
    /// The fewest cycles of a step.
    shortest_step = 150.0,
    /// The cycles that each warpgroup adds to a step.
    step_barrier = 8.0,
    /// The cycles that a lone warpgroup waits to promote an fp8 accumulator.
    promotion = 50.0,
    /// Those that it then spends on each column.
    promotion_of_column = 0.9,
    /// Those that block scales add.
    block_scales = 30.0,
    /// Those that they add beyond that with swapped operands.
    swapped_block_scales = 100.0,

    /// The cycles to dequantize 128 weights to 8 bits.
    dequantize_to_8 = 1.4,
    /// Those to 16 bits.
    dequantize_to_16 = 2.8,
    /// The cycles that a step's scales and barriers add.
    dequantize_step = 90.0,
    /// The further cycles if three warpgroups share the tile.
    dequantize_in_threes = 100.0,
    /// Those if releases go to other CTAs.
    dequantize_multicast = 50.0,
    /// The surcharge if one warpgroup has the SM to itself.
    dequantize_alone = 0.3,
    /// The share of the tensor cores' time during which nothing is dequantized.
    dequantize_mma = 0.5,

    /// As `wgmma`, for mma.sync.
    mma_sync = 2700.0,
    /// The same in f64.
    mma_sync_f64 = 1600.0,
    /// The same if no warp of the eight loads.
    tma_fed_f64 = 1400.0,
    /// The cycles for which the tensor cores then wait for a stage's first operands.
    step_of_f64 = 100.0,
    /// The bytes a cycle for which an SM issues cp.async.
    cp_async = 150.0,
    /// The bytes a cycle that a multistage mainloop moves through shared memory.
    ldmatrix = 200.0,
    /// The surcharge if each of an SM's four schedulers has one warp.
    lone_warp = 0.15,
    /// How often an SM gets one CTA more than an even spread would give it.
    uneven_placement = 0.2,
    /// With clusters that split K, this times the root of their size is the share of its spare places
    /// that the busiest SM gets filled.
    uneven_clusters = 0.18,

    /// The cycles of an epilogue through TMA, whatever its size.
    tma_store = 400.0,
    /// The bytes a cycle that one warpgroup stages for it.
    tma_store_bytes = 200.0,
    /// The cycles of each piece that it stages.
    tma_store_piece = 12.0,
    /// The bytes a cycle that one warpgroup stores from registers.
    direct_store = 10.0,
    /// The surcharge on that if D is unaligned and the operands are not swapped.
    unaligned_store = 1.4,
    /// The bytes a cycle that L2 takes from all epilogues.
    writes = 9000.0,
    /// The surcharge on that for each further part in which a cache line is written.
    short_writes = 0.3,
    /// The share of the last epilogue that shows when warpgroups have taken turns.
    last_pingpong_epilogue = 0.7,
    /// The share of an epilogue that shows though its store overlaps the next mainloop.
    overlapped_store = 0.8,

    /// The cycles of one level of a split's reduction tree.
    reduction = 1500.0,
    /// The bytes a cycle that one of its nodes adds.
    reduction_of_one_sm = 55.0,
    /// The bytes a cycle at which all CTAs save partial tiles.
    partial_tiles = 4200.0,
    /// The cycles of a reduction in a cluster's shared memory.
    cluster_reduction = 150.0,
    /// The bytes a cycle that one SM receives for it.
    between_sms = 25.0,
    /// The cycles that a cooperative CTA loses if its stream-K chunk spans two tiles.
    straddle = 1500.0,
}
