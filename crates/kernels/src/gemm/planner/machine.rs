//! What the planner knows of a device.

use warpweave_ptx::Target;

use crate::launch::Device;

/// The SMs that can share a cluster on an H100 SXM, by `cuOccupancyMaxActiveClusters` for sizes 1 to 8:
/// eight GPCs, and four lone TPCs.
const GPCS: [usize; 12] = [18, 18, 16, 16, 16, 16, 16, 8, 2, 2, 2, 2];

/// What a GPU reports of itself, and the planner's estimates depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Machine {
    /// The target of its kernels.
    pub target: Target,
    /// How many SMs it has.
    pub sm_count: usize,
    /// The bytes of its L2 cache.
    pub l2_bytes: usize,
    /// The peak bandwidth of its memory, in bytes a second.
    pub memory_bandwidth: u64,
}

impl Machine {
    /// An H100 SXM, or an A100 for a target before sm_90.
    pub const fn typical(target: Target) -> Machine {
        let (sm_count, l2_bytes, memory_bandwidth) = match target.has(Target::Sm90) {
            true => (132, 50 << 20, 3_352_000_000_000),
            false => (108, 40 << 20, 2_039_000_000_000),
        };
        Machine {
            target,
            sm_count,
            l2_bytes,
            memory_bandwidth,
        }
    }

    /// How many clusters of `size` CTAs run at once, if an SM holds `per_sm`.
    pub(super) fn resident_clusters(self, size: usize, per_sm: usize) -> usize {
        let usable = GPCS.iter().filter(|&&sms| sms >= size);
        let typical: usize = usable.map(|sms| sms * per_sm / size).sum();
        (typical * self.sm_count / GPCS.iter().sum::<usize>()).max(1)
    }

    /// That of `device`. The simulator's is the typical one, so that it runs the kernels that GPUs do.
    pub fn of(device: &Device) -> Machine {
        let typical = Machine::typical(device.target());
        match device {
            // A GPU that shares the host's memory may report no bandwidth.
            Device::Gpu { gpu, .. } if gpu.memory_bandwidth == 0 => Machine {
                sm_count: gpu.sm_count,
                ..typical
            },
            Device::Gpu { gpu, .. } => Machine {
                sm_count: gpu.sm_count,
                l2_bytes: gpu.l2_bytes,
                memory_bandwidth: gpu.memory_bandwidth,
                ..typical
            },
            Device::Simulator(_) => typical,
        }
    }
}
