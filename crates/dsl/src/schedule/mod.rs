//! Schedulers: which tiles each CTA computes, and in what order.

mod dealer;
mod groups;
mod launch_control;
mod mailbox;
mod persistent;
mod split_k;
mod stream_k;
mod tiles;

pub use dealer::Dealer;
pub use launch_control::LaunchControl;
pub use persistent::for_each_persistent;
pub use split_k::SplitK;
pub use stream_k::{StreamK, Work};
pub use tiles::{Tile, Tiles};
