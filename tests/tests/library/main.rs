//! The GEMM library and launching, as a crate that depends on them sees them.
//!
//! Each module's `gpu` tests run the same cases as its simulated ones, at full size.

mod assembly;
mod bad_input;
mod catalogue;
mod descriptions;
mod dgemm;
mod edges;
mod epilogues;
mod known_pitfalls;
mod launching;
mod names;
mod no_c_operand;
mod numerics;
mod placement;
mod planner;
mod promotion;
mod random;
mod recipes;
mod released;
mod sample;
mod split_k;
mod stages;
mod streams;
mod tuning;
