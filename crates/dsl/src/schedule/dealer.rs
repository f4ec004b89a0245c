//! Deals tiles out from a counter in the workspace, to whichever cluster is free.

use warpweave_layout::Element;

use super::groups::{Given, Walk};
use super::mailbox::{Mailbox, Slot};
use super::{Tile, Tiles};
use crate::plan::{Plan, Role};
use crate::tensor::Global;
use crate::trace::builder::{call_back, mark};
use crate::trace::control::repeat;
use crate::trace::{
    S32, U32, Val, Var, block_in_cluster, cluster_index, cluster_rank, when, workspace,
};

/// Tiles that go to clusters as those become free, from [`Plan::dealer`].
#[derive(Clone, Copy)]
#[doc(alias = "dynamic_scheduler")]
pub struct Dealer {
    tiles: Tiles,
    consumers: Role,
    mailbox: Mailbox,
}

impl Plan {
    /// Schedules `tiles` by an atomic counter, from sm_90 on. Where tiles take unequal times, those
    /// that share an operand then still start together, and find it in L2.
    ///
    /// `producer` takes each next tile when it is done with the last. On a GPU, a launch needs a
    /// workspace.
    #[track_caller]
    pub const fn dealer(&self, tiles: Tiles, producer: Role, consumers: Role) -> Dealer {
        if !warpweave_ptx::Needs::CLUSTER.met_by(self.target()) {
            self.refuse(crate::format_message!(
                "a dealer needs sm_90, and this plan is for {self.target()}\nhelp: use the tiles' own `for_each_between`"
            ));
        }
        Dealer {
            tiles,
            consumers,
            mailbox: Mailbox::plan(self, producer),
        }
    }
}

impl Dealer {
    /// As [`Tiles::for_each_between`]. Both roles call it once, and see the same tiles in the same
    /// order. Only one thread of a cluster reads the `ends`.
    #[track_caller]
    pub fn for_each_between(&self, ends: Global<i32>, body: impl Fn(Tile)) {
        mark();
        let producer = self.mailbox.sender;
        if !producer.is_running() {
            self.consumers.check_running();
            return self.receive_each(self.consumers, |_| (), body);
        }
        let (walk, counters) = (
            Walk::start(&self.tiles, ends, Given::End),
            workspace(U32, 2.into(), true),
        );
        let is_first = Var::new(Val::from(true));
        let next = || {
            let number = Var::new(cluster_index());
            when(!is_first.get(), || {
                number.set(counters.fetch_add(1u32).cast(S32) + walk.clusters)
            });
            is_first.set(false);
            let (tile, end) = walk.find(number.get());
            [
                tile.m,
                tile.n,
                walk.has_ended().select::<i32>(-1, tile.batch),
                end,
            ]
        };
        self.receive_each(producer, |slot| slot.send(next), body);
        // The last cluster to finish leaves the workspace as it was.
        let reset = || {
            when(counters.offset(1).arrive(walk.clusters), || {
                counters.store(0u32)
            })
        };
        producer.elect(|| when(cluster_rank().eq(0), reset));
    }

    /// A message has the first CTA's row and column, its group or else -1, and that group's end.
    fn receive_each(&self, role: Role, send: impl Fn(&Slot), body: impl Fn(Tile)) {
        self.mailbox.read(role, |reader| {
            repeat(|| {
                let slot = reader.next();
                send(&slot);
                let [m, n, group, end] = slot.receive(Element::U32, |words| {
                    std::array::from_fn(|index| Val::<u32>::new(words[index]).cast(S32))
                });
                let ([down, across], shape) = (block_in_cluster(), self.tiles.shape);
                // Stores need not check that a column is aligned.
                let n = (n + across * shape[1])
                    .natural()
                    .raw
                    .with_ones(u64::MAX << shape[1].trailing_zeros());
                let tile = Tile {
                    m: (m + down * shape[0]).natural(),
                    n: Val::new(n),
                    batch: group.natural(),
                    further: std::array::from_fn(|_| 0.into()),
                    end: Some(end),
                };
                when(group.ge(0), || call_back(|| body(tile)));
                group.ge(0)
            });
        });
    }
}
