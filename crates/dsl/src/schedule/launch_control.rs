//! Cluster launch control: the grid has a cluster for each tile, and those that run take over the
//! tiles of those that have not started.

use warpweave_layout::Element;
use warpweave_ptx::{Axis, Feature, Op};

use super::mailbox::Mailbox;
use super::{Tile, Tiles};
use crate::plan::{Plan, Role};
use crate::sync::fence_async_proxy;
use crate::sync::tmem::is_in_leader;
use crate::trace::builder::{emit, fail, mark};
use crate::trace::control::repeat;
use crate::trace::grid::cluster_blocks;
use crate::trace::raw::{Kind, Raw};
use crate::trace::{Val, Var, cluster_index, when};

/// Tiles that the hardware deals out as clusters become free, from [`Plan::launch_control`].
#[derive(Clone, Copy)]
#[doc(alias = "CLC")]
pub struct LaunchControl {
    tiles: Tiles,
    mailbox: Mailbox,
}

impl Plan {
    /// Schedules `tiles` by Blackwell's cluster launch control, which suits a GPU that is shared or
    /// tiles that take unequal times. `asker`, usually the producer, asks for each next tile.
    #[track_caller]
    pub const fn launch_control(&self, tiles: Tiles, asker: Role) -> LaunchControl {
        if !self.target().supports(Feature::LaunchControl) {
            self.refuse(crate::format_message!(
                "cluster launch control does not exist on {self.target()}\nhelp: plan for sm_100f or sm_120f, or use the tiles' own `for_each`"
            ));
        }
        LaunchControl {
            tiles,
            mailbox: Mailbox::plan(self, asker),
        }
    }
}

/// Whether the answer in `halves` names a cluster, whose number it puts in `index`.
fn read_answer(halves: &[Raw], index: &Var<Val<i32>>) -> Val<bool> {
    let response = [halves[0].operand(), halves[1].operand()];
    let query = |kind, axis| {
        Raw::effect(kind, |dst| Op::QueryCancel {
            axis,
            dst,
            response,
        })
    };
    let found = Val::new(query(Kind::Bool, None));
    when(found, || {
        index.set(Val::<i32>::new(query(Kind::S32, Some(Axis::X))).natural() / cluster_blocks())
    });
    fence_async_proxy();
    found
}

impl LaunchControl {
    /// Runs `body` for each of this CTA's tiles, in `role`. Every role that calls it sees the same
    /// ones, in the same order; the asker must be one, and each calls it once.
    #[track_caller]
    pub fn for_each(&self, role: Role, body: impl Fn(Tile)) {
        mark();
        role.check_running();
        if self.mailbox.sender.is_running() && is_in_leader() {
            fail(
                "each CTA expects the next tile, and this role runs only in the first\nhelp: let the producer ask",
            );
        }
        self.tiles.launch_each();
        let index = Var::new(cluster_index());
        self.mailbox.read(role, |reader| {
            repeat(|| {
                let slot = reader.next();
                slot.send_async(|response, full| {
                    emit(Op::TryCancel {
                        response: response.address(),
                        barrier: full.0.raw.address(),
                        multicast: cluster_blocks() > 1,
                    });
                });
                let tile = self.tiles.locate(index.get().natural());
                Tiles::visit(tile, || body(tile));
                slot.receive(Element::U64, |halves| read_answer(halves, &index))
            });
        });
    }
}
