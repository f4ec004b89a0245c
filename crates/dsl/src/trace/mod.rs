//! Values, control flow and single instructions: the lowest layer of a kernel's body.
//!
//! A body runs once, on the host, and records what each thread will do. Rust's own `for` and `if`
//! therefore unroll and select, while [`for_range`], [`while_loop`] and [`when`] record control
//! flow.

pub(crate) mod builder;
pub(crate) mod control;
pub(crate) mod convert;
pub(crate) mod deferred;
mod error;
pub(crate) mod grid;
mod inline;
mod integer;
mod math;
pub(crate) mod memory;
mod narrow;
mod operators;
pub(crate) mod pending;
pub(crate) mod pointer;
mod print;
pub(crate) mod raw;
pub(crate) mod rereads;
pub mod space;
mod types;
mod uniform;
mod value;
pub(crate) mod var;
pub(crate) mod warp;
mod workspace;

pub use control::{branch, fold, for_range, refuse, scheduling_fence, when, while_loop};
pub use error::BuildError;
pub use grid::{
    Divisor, block_in_cluster, block_index, cluster_index, cluster_rank, launch_value, require,
    set_grid, thread_index,
};
pub use inline::{InlineOperands, InlinePtx};
pub use memory::fence_device;
pub use pointer::Pointer;
pub use print::print;
pub use types::{
    BF16, BF16X2, Dyn, E2M1, E2M3, E3M2, E4M3, E5M2, F16, F16X2, F32, F64, S4, S8, S32, S64, TF32,
    Type, U4, U8, U32, U64, UE4M3, UE8M0,
};
pub use value::{IntoIndex, IntoVal, Val};
pub use var::{Traced, Var};
pub use warp::{elect_lane, lane_index, sync_warp};
pub use workspace::workspace;
