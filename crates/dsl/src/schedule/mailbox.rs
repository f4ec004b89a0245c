//! A ring of short messages, by which one thread tells every role of its cluster the next tile.

use warpweave_layout::{Element, layout};

use crate::plan::{Plan, Role};
use crate::sync::cursor::Cursor;
use crate::sync::tmem::is_in_leader;
use crate::sync::{Mbarrier, Mbarriers};
use crate::tensor::Shared;
use crate::trace::grid::{cluster_blocks, shared_base};
use crate::trace::memory::Access;
use crate::trace::raw::Raw;
use crate::trace::warp::WARP;
use crate::trace::{U32, Val, cluster_rank, for_range, lane_index, sync_warp, when};

/// How many messages the sender can be ahead of the last role.
const STAGES: usize = 4;
const MESSAGE_BYTES: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Mailbox {
    pub(super) sender: Role,
    messages: Shared<u32>,
    full: Mbarriers,
    /// Only the first CTA's count.
    empty: Mbarriers,
}

/// One role's place in a mailbox.
pub(super) struct Reader {
    mailbox: Mailbox,
    role: Role,
    cursor: Cursor,
}

/// Where one message goes.
pub(super) struct Slot<'a> {
    reader: &'a Reader,
    stage: Val<i32>,
    phase: Val<i32>,
}

impl Mailbox {
    #[track_caller]
    pub(super) const fn plan(p: &Plan, sender: Role) -> Mailbox {
        if sender.teams() > 1 {
            p.refuse(crate::format_message!(
                "one thread asks for the next tile, and this role has {sender.teams()} teams\nhelp: give it the whole role"
            ));
        }
        Mailbox {
            sender,
            messages: p.shared(U32, "next tile", 1, layout!((4, STAGES):(1,4))),
            full: p.mbarriers("next tile full", STAGES, 1),
            empty: p.counted_mbarriers("next tile empty", STAGES),
        }
    }

    /// Runs `body` in `role`, which must receive every message. The sender is such a role.
    pub(super) fn read(self, role: Role, body: impl Fn(&Reader)) {
        let each = if role.is_one_thread() {
            1
        } else {
            role.threads() / WARP
        };
        let blocks = if is_in_leader() { 1 } else { cluster_blocks() };
        self.empty.count_arrivals(each * role.teams() * blocks);
        let reader = Reader {
            mailbox: self,
            role,
            cursor: Cursor::new(0),
        };
        body(&reader);
        // The first CTA outlives its peers' last arrivals.
        let drain = |_| reader.next().wait_until_empty();
        if self.sender.is_running() && cluster_blocks() > 1 {
            (self.sender).elect(|| when(cluster_rank().eq(0), || for_range(STAGES, drain)));
        }
    }
}

impl Reader {
    pub(super) fn next(&self) -> Slot<'_> {
        let (stage, phase) = self.cursor.step(STAGES);
        Slot {
            reader: self,
            stage,
            phase,
        }
    }
}

impl Slot<'_> {
    fn address(&self) -> Raw {
        let first = self.reader.mailbox.messages.part().offset;
        (shared_base() + self.stage * MESSAGE_BYTES + first).raw
    }

    fn wait_until_empty(&self) {
        (self.reader.mailbox.empty.at(self.stage)).wait(self.phase ^ 1);
    }

    /// In the sender, every CTA expects the message. Once all have read the one before it, the first
    /// runs `send`, which has it written to this address in each, and counted by this mbarrier.
    pub(super) fn send_async(&self, send: impl Fn(Raw, Mbarrier)) {
        let Mailbox { sender, full, .. } = self.reader.mailbox;
        if !sender.is_running() {
            return;
        }
        sender.elect(|| {
            full.at(self.stage).arrive_if(true.into(), MESSAGE_BYTES);
            when(cluster_rank().eq(0), || {
                self.wait_until_empty();
                send(self.address(), full.at(self.stage));
            });
        });
    }

    /// In the sender's first CTA, sends what `message` gives.
    pub(super) fn send(&self, message: impl Fn() -> [Val<i32>; 4]) {
        let (Mailbox { sender, full, .. }, blocks) = (self.reader.mailbox, cluster_blocks());
        let words = || message().map(|word| word.raw.copied());
        if blocks > 1 {
            return self.send_async(|address, full| {
                let words = words();
                (0..blocks).for_each(|rank| full.send(address, &words, rank.into()));
            });
        }
        if sender.is_running() {
            sender.elect(|| {
                self.wait_until_empty();
                Access::SHARED.store(self.address(), MESSAGE_BYTES, &words(), true.into());
                full.at(self.stage).arrive();
            });
        }
    }

    /// Waits for the message, and gives what `read` makes of its words.
    pub(super) fn receive<R>(&self, words: Element, read: impl Fn(&[Raw]) -> R) -> R {
        let (mailbox, role) = (self.reader.mailbox, self.reader.role);
        mailbox.full.at(self.stage).wait(self.phase);
        let result = read(&Access::SHARED.load(self.address(), MESSAGE_BYTES, words, true.into()));
        let is_first = if role.is_one_thread() {
            true.into()
        } else {
            sync_warp();
            lane_index().eq(0)
        };
        let empty = mailbox.empty.at(self.stage);
        match cluster_blocks() {
            1 => empty.arrive_if(is_first, 0),
            _ => empty.signal_if(|| is_first, 0.into()),
        }
        result
    }
}
