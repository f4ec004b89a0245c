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
    launch = 1100.0,
    /// The further cycles without dependent launch.
    serialized_launch = 1900.0,
    /// Those if a launch has no room beside the one before it.
    late_start = 290.0,
    /// Those if loads are clipped.
    clipped_start = 40.0,
    /// Those if CTAs start in clusters.
    cluster_launch = 400.0,
    /// Those if over two of them share loads.
    large_cluster_launch = 400.0,
    /// Those if warpgroups take turns.
    pingpong_launch = 130.0,
    /// Those for each CTA that an SM gets beside its first.
    further_cta = 170.0,
    /// Those for each 100 KB of stages.
    launch_of_stages = 230.0,
    /// How much of an early start each CTA of a cluster loses as two launches come to fill the GPU.
    crowded_start = 0.05,
    /// The surcharge if clusters of over two fill every place that they can use, and share SMs.
    full_gpcs = 0.15,
    /// The share of a step that nothing overlaps.
    first_step = 0.46,

    /// The share of its peak bandwidth that memory delivers.
    memory_efficiency = 0.95,
    /// The bytes a cycle that one SM can read from memory.
    memory_to_one_sm = 40.0,
    /// How many times that it reads in a cluster of over two.
    memory_to_cluster = 1.4,
    /// The surcharge on memory as the share of idle SMs goes to 1.
    few_readers = 0.4,
    /// The same for clusters of 4, which spread over all GPCs, and for CTAs that start early.
    few_spread_readers = 0.3,
    /// The same for clusters of 8.
    few_large_clusters = 0.5,
    /// The surcharge on memory for reading only 128 bytes of each row at a time.
    short_reads = 0.04,
    /// How many times the surcharge on a misaligned row of B adds to that.
    misaligned_reads = 0.45,
    /// The surcharge on memory for packed weights in 200 KB of stages. It goes with their square.
    deep_rings = 0.06,
    /// The surcharge on memory for unswapped operands, divided by the number of tiles along M.
    unswapped_reads = 0.029,
    /// What memory gains on the steps that a CTA which starts early has prefetched.
    early_prefetch = 0.4,
    /// The bytes a cycle that cross between L2's halves: results, and tiles that several CTAs read.
    between_l2_halves = 7000.0,
    /// Neighbours along M share a half of L2, so only this power of their number cause crossings.
    readers_of_b = 0.24,
    /// That power for clusters that lie along N.
    clusters_reading_b = 0.7,
    /// The surcharge on crossings as a cluster cuts K into ever more parts.
    crossings_of_parts = 3.1,

    /// The bytes a cycle that each MiB of L2 serves.
    l2 = 105.0,
    /// The bytes a cycle that one SM takes in.
    into_one_sm = 110.0,
    /// What L2 gains on a tile that many CTAs read, since neighbours' requests are merged.
    merged = 2.5,
    /// The same if tiles are split along K.
    merged_parts = 2.2,
    /// The same for rows that do not start at cache lines.
    merged_misaligned = 1.6,
    /// The same within clusters, for a tile that is not multicast.
    merged_in_clusters = 2.5,
    /// The chance that a request for A meets that of a given other CTA, times the tiles along a band.
    meeting_a = 0.14,
    /// That for B, if a dependent launch scatters the CTAs. Any other puts them side by side.
    meeting_b = 0.072,
    /// What multicast multiplies those chances by.
    meeting_in_clusters = 0.53,
    /// The chance for B in clusters without dependent launch, which are dealt out to the GPCs in turn.
    meeting_when_dealt = 0.1,
    /// The gains from merging are divided by 1 plus the CTAs' drift, which is this for each 100 cache
    /// lines along K.
    drift = 0.15,
    /// The further drift for each further part into which a cluster cuts K.
    drift_of_parts = 0.4,
    /// That from epilogues that write each cache line of D in two parts. Four parts give 9 times it.
    drift_of_short_writes = 0.13,
    /// That if D's pitch is no multiple of 64 bytes.
    drift_of_split_writes = 0.5,
    /// The share of repeated loads that wait for memory if stream-K puts CTAs out of step, and the
    /// operands far exceed L2.
    out_of_step_misses = 0.08,
    /// The surcharge on L2 for rows that start within a sector.
    split_sectors = 0.4,
    /// That for rows that start at a sector within a cache line.
    split_cache_lines = 0.15,
    /// That for boxes whose rows are shorter than a cache line.
    narrow_boxes = 0.2,
    /// How many loaded bytes a byte of zeros past an edge counts as in L2.
    zeros_in_l2 = 1.5,

    /// The bytes a cycle that one SM's TMA requests.
    tma = 160.0,
    /// How many times the surcharge on a misaligned row counts for TMA.
    tma_misaligned = 8.0,
    /// The surcharge on TMA for each further request for a cache line.
    tma_narrow = 2.4,
    /// The cycles that TMA spends on a box.
    tma_box = 19.0,
    /// The bytes a cycle of zeros that it writes past an edge.
    tma_zeros = 70.0,
    /// The bytes a cycle that it prefetches, which delays the first loads.
    tma_prefetch = 70.0,
    /// The cycles from the release of a stage to its refill.
    load_latency = 650.0,
    /// The further cycles if it is the first to read its tile of B.
    memory_latency = 450.0,
    /// The stages that consumers hold, and that are not being loaded.
    held_stages = 1.8,
    /// The surcharge on that in a cluster.
    cluster_latency = 0.23,

    /// An SM's multiply-adds a cycle, times the bytes of an element, before power lowers the clock.
    wgmma = 4900.0,
    /// The share of tensor-core and shared-memory time that a lower clock adds on a full GPU.
    power = 0.03,
    /// The same share of L2's time.
    power_of_l2 = 0.08,
    /// The further share of the time of L2 and of the path into an SM, in a long kernel.
    sustained_power = 0.07,
    /// The surcharge on the tensor cores if two warpgroups take turns, so that one issues at a time.
    taking_turns = 0.03,
    /// The bytes a cycle that wgmma reads from shared memory.
    shared_memory = 160.0,
    /// This over the stages squared is the share of shared memory's time that stalls a step.
    few_stages = 1.8,
    /// At the power limit, a higher clock makes up for such stalls: they are divided by one more than this.
    recovered_stalls = 1.3,
    /// Like `few_stages`, for memory's time in a dense kernel that is the only reader of its tiles of B.
    few_stages_for_memory = 0.8,
    /// The fewest cycles of a step.
    shortest_step = 150.0,
    /// The cycles that barriers add to a step.
    step_barriers = 30.0,
    /// Those of each further warpgroup of a dense tile.
    step_of_warpgroup = 8.4,
    /// The further cycles if there are three.
    step_of_three = 36.0,
    /// Those in a cluster that shares both operands.
    step_of_square = 9.9,
    /// Those if the accumulator is promoted.
    step_of_promotion = 35.0,
    /// Those instead if promotion lags.
    step_of_lag = 20.0,
    /// The cycles that a lone warpgroup waits to promote an fp8 accumulator.
    promotion = 90.0,
    /// Those that it then spends on each column.
    promotion_of_column = 0.3,
    /// The share of both that shows if it first waits for the next stage.
    promotion_after_stage = 0.7,
    /// The share if the next wgmma runs meanwhile.
    promotion_behind_mma = 0.3,
    /// The cycles that block scales add.
    block_scales = 30.0,
    /// Those that they add beyond that with swapped operands.
    swapped_block_scales = 100.0,

    /// The cycles to dequantize 128 weights to 8 bits.
    dequantize_to_8 = 1.4,
    /// Those to 16 bits.
    dequantize_to_16 = 2.1,
    /// The cycles that a step's scales and barriers add.
    dequantize_step = 30.0,
    /// The further cycles if three warpgroups share the tile.
    dequantize_in_threes = 140.0,
    /// Those if releases go to other CTAs.
    dequantize_multicast = 30.0,
    /// The surcharge if one warpgroup has the SM to itself.
    dequantize_alone = 0.6,
    /// The share of the tensor cores' time during which nothing is dequantized.
    dequantize_mma = 0.6,
    /// The further share in a step of 128 bytes, which waits for its last MMA.
    dequantize_last_mma = 0.22,
    /// With one CTA on an SM and steps of 256 bytes, the share of the lesser of its own time and
    /// memory's that adds to the other.
    dequantize_waits = 0.04,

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
    uneven_placement = 0.4,
    /// With clusters that split K, the further CTAs on the busiest SM, over the root of their size
    /// times its spare places.
    uneven_clusters = 0.3,
    /// What that is multiplied by if half of all places are free.
    uneven_when_half_empty = 0.6,
    /// The surcharge on it for clusters of an odd size.
    uneven_odd_clusters = 0.44,

    /// The cycles of an epilogue through TMA, whatever its size.
    tma_store = 250.0,
    /// The bytes a cycle that one warpgroup stages for it.
    tma_store_bytes = 240.0,
    /// The cycles of each piece that it stages.
    tma_store_piece = 5.0,
    /// Those of each further buffer that a lean store sends.
    lean_round = 80.0,
    /// The bytes a cycle that one warpgroup stores from registers.
    direct_store = 16.0,
    /// The surcharge on that if D is unaligned and the operands are not swapped.
    unaligned_store = 1.4,
    /// The bytes a cycle that L2 takes from all epilogues.
    writes = 5000.0,
    /// The surcharge on that for each further part in which a cache line is written.
    short_writes = 0.3,
    /// The share of the last epilogue that shows when warpgroups have taken turns.
    last_pingpong_epilogue = 0.5,
    /// The share of an epilogue that shows though its store overlaps the next mainloop.
    overlapped_store = 0.8,
    /// The cycles to convert a register of a tile that is held while the next one starts.
    held_register = 5.7,

    /// The cycles of one level of a split's reduction tree.
    reduction = 1500.0,
    /// The cycles that each part of a tile adds to it.
    reduction_of_part = 50.0,
    /// The bytes a cycle that one of the tree's nodes adds.
    reduction_of_one_sm = 50.0,
    /// The bytes a cycle at which all CTAs save partial tiles.
    partial_tiles = 6000.0,
    /// The bytes a cycle that one SM receives for a reduction in its cluster.
    between_sms = 25.0,
    /// The cycles that each element of a tile adds to that reduction.
    reduction_in_cluster = 0.04,
    /// The cycles that a cooperative CTA loses if its stream-K chunk spans two tiles.
    straddle = 4000.0,
    /// The surcharge on a kernel that can share tiles through memory, whether or not it does.
    stream_k = 0.017,
}
