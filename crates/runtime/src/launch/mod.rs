//! Runs a built kernel, on a GPU or on the simulator.
//!
//! A [`Built`] kernel is its instructions and a [`Recipe`]. [`Args`] binds tensors, scalars and sizes
//! by name, and the same arguments serve three calls:
//!
//! | Call | Memory | For |
//! |---|---|---|
//! | [`Built::simulate`] | host slices | finding races, hangs and stray accesses, without a GPU |
//! | [`Built::load`], then [`Loaded::launch`] | cudarc buffers | programs: nothing waits or allocates |
//! | [`Device::run`] | host slices | examples and tests, on either |
//!
//! An [`Executor`] makes library calls of kernels: it caches them, owns their workspace and replays
//! a repeated [`Sequence`] of launches.

mod args;
mod bind;
mod buffer;
mod built;
mod capture;
mod device;
mod driver;
mod error;
mod executor;
mod expr;
mod gpu;
mod loaded;
mod recipe;
mod resolve;
mod simulator;
pub mod timing;
mod tuning;
mod view;

pub use args::Args;
pub use buffer::{Buffer, BufferMut, Slot};
pub use built::Built;
pub use device::Device;
pub use driver::Resources;
pub use error::Error;
pub use executor::{Buffers, CachedKernel, Executor, Lent, Sequence};
pub use expr::{Expr, Operator};
pub use gpu::Gpu;
pub use loaded::Loaded;
pub use recipe::{
    EdgeMap, Im2colMap, Parameter, Recipe, Requirement, ScalarArgument, TensorArgument, TensorMap,
    WORKSPACE_ALIGNMENT,
};
pub use simulator::Simulator;
pub use tuning::{Tuned, TuningTable};
pub use view::{MAX_EXTENT, MAX_RANK, View};
