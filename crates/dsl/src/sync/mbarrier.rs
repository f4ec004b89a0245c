//! mbarriers: barriers in shared memory that count arrivals and bytes, phase by phase.

use warpweave_ptx::{MbarrierAction, Needs, Op, Order, Scope, Semantics, Space};

use crate::message::{Planned, ensure, tri};
use crate::plan::state::MbarrierArray;
use crate::plan::{Plan, State, available, planned};
use crate::trace::builder::{emit, mark, slot};
use crate::trace::deferred::defer;
use crate::trace::grid::{cluster_blocks, in_block, shared_base};
use crate::trace::memory::check_index;
use crate::trace::raw::{Kind, Raw};
use crate::trace::{IntoIndex, U32, Val};

/// The most arrivals, and bytes, that a phase can count.
const MOST_ARRIVALS: usize = (1 << 20) - 1;

/// An array of mbarriers, from [`Plan::mbarriers`].
#[derive(Clone, Copy)]
pub struct Mbarriers(MbarrierArray);

/// One mbarrier. A phase ends when its arrivals and its expected bytes have all come.
#[derive(Clone, Copy)]
pub struct Mbarrier(pub(crate) Val<i32>);

/// The arrivals that the body has counted, by an array's first mbarrier.
#[derive(Default)]
struct Counted(std::collections::HashMap<usize, usize>);

impl State {
    const fn add_mbarriers(&mut self, array: MbarrierArray) -> Planned<MbarrierArray> {
        let MbarrierArray {
            name,
            count,
            arrivals,
            ..
        } = array;
        tri!(available(
            self.target,
            Needs::CP_ASYNC,
            "an mbarrier",
            "use a role's `sync`"
        ));
        ensure!(
            matches!(count, 1..=1024),
            "`{name}` has {count} mbarriers, and can have 1 to 1024\nhelp: declare one for each stage"
        );
        ensure!(
            matches!(arrivals, 1..=MOST_ARRIVALS),
            "a phase of `{name}` has {arrivals} arrivals, and can have 1 to {MOST_ARRIVALS}\n\
             help: count the threads that call `arrive`; one that only expects bytes arrives too"
        );
        self.barriers += count;
        tri!(self.mbarriers.push(array, "arrays of mbarriers"));
        Ok(array)
    }
}

impl Plan {
    /// Declares `count` mbarriers whose phases each need `arrivals`. They are initialized, in the
    /// whole cluster, before the body starts.
    #[track_caller]
    pub const fn mbarriers(&self, name: &'static str, count: usize, arrivals: usize) -> Mbarriers {
        let mut state = self.state();
        let array = MbarrierArray {
            name,
            first: state.barriers,
            count,
            arrivals,
        };
        let planned = state.add_mbarriers(array);
        Mbarriers(self.commit(state, planned, array))
    }

    /// As [`Plan::mbarriers`], for arrivals that the body adds up with `count_arrivals`.
    #[track_caller]
    pub(crate) const fn counted_mbarriers(&self, name: &'static str, count: usize) -> Mbarriers {
        let (barriers, mut state) = (self.mbarriers(name, count, 1), self.state());
        if let Some(array) = state
            .mbarriers
            .get_mut(state.mbarriers.len().saturating_sub(1))
        {
            array.arrivals = 0;
        }
        self.commit(state, Ok(barriers), barriers)
    }
}

pub(crate) fn initialize(array: &MbarrierArray) {
    for index in 0..array.count {
        let (array, barrier) = (
            *array,
            Mbarrier::numbered((array.first + index).into())
                .0
                .raw
                .address(),
        );
        defer(move || {
            let counted = slot(|Counted(all)| all.get(&array.first).copied());
            let count = (counted.unwrap_or(array.arrivals).max(1) as u32).into();
            emit(Op::MbarrierInit { barrier, count });
        });
    }
}

impl Mbarriers {
    pub(crate) fn count_arrivals(self, more: usize) {
        slot(|Counted(all)| *all.entry(self.0.first).or_default() += more);
    }

    /// The mbarrier numbered `index`.
    #[track_caller]
    pub fn at(self, index: impl IntoIndex) -> Mbarrier {
        mark();
        let (index, array) = (index.into(), self.0);
        check_index(array.name, index, array.count, "mbarrier");
        Mbarrier::numbered(index + array.first)
    }
}

impl Mbarrier {
    /// By its number among all of the kernel's.
    pub(super) fn numbered(index: Val<i32>) -> Mbarrier {
        Mbarrier(shared_base() + index * 8 + planned(State::barrier_offset))
    }

    /// Its address in shared memory, for inline PTX.
    #[track_caller]
    pub fn address(self) -> Val<u32> {
        self.0.cast(U32)
    }

    /// Arrives once for each thread that calls it, and publishes that thread's accesses so far.
    #[track_caller]
    pub fn arrive(self) {
        mark();
        self.arrive_if(true.into(), 0);
    }

    /// Starts a store of `words` of 32 or 64 bits, 16 bytes at most, to `address` in CTA `rank`,
    /// whose mbarrier counts them.
    pub(crate) fn send(self, address: Raw, words: &[Raw], rank: Val<i32>) {
        let narrow = |&word: &Raw| match word.kind.class().bits() {
            64 => word.halves(Kind::U32).to_vec(),
            _ => vec![word],
        };
        let words: Vec<Raw> = words.iter().flat_map(narrow).collect();
        emit(Op::StoreAsync {
            address: in_block(address, rank).address(),
            src: words.iter().map(|word| word.reg().into()).collect(),
            barrier: in_block(self.0.raw, rank).address(),
        });
    }

    /// Arrives where `condition` holds, and has the phase wait for `bytes` more.
    pub(crate) fn arrive_if(self, condition: Val<bool>, bytes: impl IntoIndex) {
        let bytes = bytes.into();
        condition.raw.emit_if(Op::MbarrierArrive {
            space: Space::Shared,
            barrier: self.0.raw.address(),
            expect_bytes: (bytes.constant() != Some(0)).then(|| bytes.raw.operand()),
        });
    }

    /// Its address in the first CTA of a pair.
    pub(crate) fn in_leader(self) -> warpweave_ptx::Address {
        in_block(self.0.raw, 0.into()).address()
    }

    /// Arrives at CTA `rank`'s, where `condition` holds. It publishes nothing beyond this CTA.
    pub(crate) fn signal_if(self, condition: impl FnOnce() -> Val<bool>, rank: Val<i32>) {
        let barrier = in_block(self.0.raw, rank).address();
        condition().raw.emit_if(Op::MbarrierArrive {
            space: Space::Cluster,
            barrier,
            expect_bytes: None,
        });
    }

    /// Arrives at the same mbarrier of the cluster's CTA `rank`, and publishes the thread's accesses
    /// so far to that CTA, which must not have exited.
    #[track_caller]
    pub fn arrive_in(self, rank: impl IntoIndex) {
        mark();
        emit(Op::Mbarrier {
            action: MbarrierAction::Arrive {
                state: None,
                count: None,
                expect_bytes: None,
                drop: false,
            },
            space: Space::Cluster,
            barrier: in_block(self.0.raw, rank.into()).address(),
            order: Order::Scoped(Semantics::Release, Scope::Cluster),
        });
    }

    /// Arrives once this thread's cp.async copies so far have landed.
    #[doc(alias = "cp.async.mbarrier.arrive.noinc")]
    #[track_caller]
    pub fn arrive_after_loads(self) {
        mark();
        emit(Op::CpAsyncArrive {
            barrier: self.0.raw.address(),
        });
    }

    /// Has the phase wait for `bytes` more. The copies of this library call it themselves.
    #[doc(alias = "expect_tx")]
    #[track_caller]
    pub fn expect_bytes(self, bytes: impl IntoIndex) {
        mark();
        emit(Op::MbarrierExpect {
            barrier: self.0.raw.address(),
            bytes: bytes.into().raw.operand(),
        });
    }

    /// Waits until the phase of this `parity`, 0 or 1, has ended. The first phase has parity 0.
    #[track_caller]
    pub fn wait(self, parity: impl IntoIndex) {
        mark();
        let parity = parity.into() & 1;
        if cluster_blocks() == 1 {
            return self.wait_in_block(parity);
        }
        emit(Op::Mbarrier {
            action: MbarrierAction::Wait {
                parity: parity.raw.operand(),
            },
            space: Space::Shared,
            barrier: self.0.raw.address(),
            order: Order::Scoped(Semantics::Acquire, Scope::Cluster),
        });
    }

    pub(super) fn wait_in_block(self, parity: Val<i32>) {
        emit(Op::MbarrierWait {
            barrier: self.0.raw.address(),
            parity: parity.raw.operand(),
        });
    }
}
