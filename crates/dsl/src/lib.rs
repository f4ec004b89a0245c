//! The authoring API of warpweave: plans, tensors, copies, MMAs, pipelines and traced values.
//!
//! Depend on `warpweave-kernels`, which re-exports all of it and introduces it.

#![forbid(unsafe_code)]
#![warn(clippy::wildcard_enum_match_arm)]
#![expect(
    clippy::result_large_err,
    reason = "a refusal holds its text, and a const fn cannot box it"
)]

mod copy;
mod epilogue;
mod kernel;
mod message;
mod misplaced;
mod mma;
mod plan;
mod schedule;
mod sync;
mod tensor;
mod trace;

pub use copy::{
    CopiedFrom, CopiesTo, Transfer, Via, commit_loads, commit_stores, wait_loads, wait_stores,
};
pub use epilogue::Store;
pub use kernel::{Body, Kernel};
pub use mma::{
    Atom, GroupMma, HasMmaSync, HasWgmma, HoldsA, HoldsB, MmaSync, Multiplicand, Multiplies,
    ScaledWarpMma, SparseGroupMma, SparseWarpMma, SumsIn, Tcgen05Mma, WarpMma, Wgmma, Widening,
};
pub use plan::{
    C_ORDER, COLUMN_MAJOR, ConvMode, Dim, K_MAJOR, MN_MAJOR, Plan, ROW_MAJOR, Role, STRIDED,
    Strides, Uniform,
};
pub use schedule::{
    Dealer, LaunchControl, SplitK, StreamK, Tile, Tiles, Work, for_each_persistent,
};
pub use sync::{
    Mbarrier, Mbarriers, Pipeline, Stage, Turns, cluster_arrive, cluster_wait, fence_async_proxy,
    sync_cluster,
};
pub use tensor::{
    Elementwise, Fragment, FragmentTuple, Global, Reduction, Registers, RowIndex, Scan, Shared,
    Tensor, Tmem, TvLayout, Window, coordinate_at, offset_at,
};
pub use trace::*;
pub use warpweave_layout::{self as layout, layout, tiled};
pub use warpweave_ptx::{self as ptx, Target};
#[doc(hidden)]
pub use {message::Part as __Part, warpweave_layout_macros::format_parts as __format_parts};

use warpweave_runtime::{element, launch};

/// Makes a handle `Copy` whatever its type parameters are, which a derive would not.
macro_rules! handle {
    ($name:ident<$($parameter:ident),*>) => {
        impl<$($parameter),*> Clone for $name<$($parameter),*> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<$($parameter),*> Copy for $name<$($parameter),*> {}
    };
}

use handle;
