//! A ring of shared-memory stages between two roles.

use std::collections::BTreeMap;

use warpweave_ptx::tcgen05::Action;
use warpweave_ptx::{Fence, MbarrierAction, Needs, Op, Order, Space};

use super::cursor::Cursor;
use super::tmem::tcgen05;
use super::usage::{Use, crosses_proxies, note_all};
use super::{Mbarrier, Stage};
use crate::message::{Planned, ensure, tri};
use crate::plan::state::Ring;
use crate::plan::{Plan, Role, State, available, planned};
use crate::trace::builder::{Scope, at_exit, call_back, emit, fail, mark, slot, with};
use crate::trace::deferred::defer;
use crate::trace::grid::cluster_blocks;
use crate::trace::warp::WARP;
use crate::trace::{IntoIndex, Val, for_range, lane_index, sync_warp};

/// Hands stages of shared memory from one role to another and back, in order.
///
/// The producer calls `acquire`, fills the stage, and calls `commit`; consumers call `wait`, read,
/// and call `release`. Either a whole team makes these calls, or one [elected](Role::elect) thread
/// makes all of its side's. Each side's place in the ring persists across tiles.
///
/// The producer may fill a stage with TMA, cp.async, ordinary stores, or any mix. The mbarriers'
/// counts and the proxy fences follow from what the body does with the tiles. Where a
/// [`tcgen05_mma`](Plan::tcgen05_mma) fills or reads them, `commit` or `release` takes effect when
/// that has finished.
#[derive(Clone, Copy)]
pub struct Pipeline {
    pub(crate) index: usize,
    stages: usize,
    producer: Role,
    consumers: Role,
}

#[derive(Clone, Copy)]
struct Cursors {
    pipeline: Pipeline,
    acquired: Cursor,
    awaited: Cursor,
    released: Cursor,
    open: Option<Open>,
}

/// A stage between `acquire` and `commit`.
#[derive(Clone, Copy)]
struct Open {
    scope: Scope,
    index: Val<i32>,
    /// What the commit has the mbarrier expect.
    bytes: Val<i32>,
}

/// The running role's cursors, by pipeline.
#[derive(Default)]
struct InUse(BTreeMap<usize, Cursors>);

/// Who arrives at a ring's mbarriers.
#[derive(Clone, Copy, Default)]
struct Arrivers {
    /// For the producer and the consumers: whether one thread does, and not each warp.
    one_thread: [Option<bool>; 2],
    /// Whether each thread of the producer does too, when its cp.async copies have landed.
    after_loads: bool,
}

fn arrivers<R>(ring: usize, f: impl FnOnce(&mut Arrivers) -> R) -> R {
    slot(|all: &mut BTreeMap<usize, Arrivers>| f(all.entry(ring).or_default()))
}

impl State {
    const fn add_ring(&mut self, stages: usize, producer: Role, consumers: Role) -> Planned<usize> {
        tri!(available(
            self.target,
            Needs::CP_ASYNC,
            "a pipeline",
            "use a role's `sync`"
        ));
        ensure!(
            matches!(stages, 1..=1024),
            "a pipeline has 1 to 1024 stages, not {stages}\n\
             help: use 2 or more, so that loads overlap the work"
        );
        let ring = Ring {
            stages,
            first_barrier: self.barriers,
            producer,
            consumers,
            clustered: false,
            tensor_core: [false; 2],
            has_tmem: false,
        };
        self.barriers += 2 * stages;
        self.rings.push(ring, "pipelines")
    }
}

impl Plan {
    /// Declares a ring of `stages`. One team of `producer` fills each stage, and one team of
    /// `consumers` uses it. They may be the same role.
    #[track_caller]
    pub const fn pipeline(&self, stages: usize, producer: Role, consumers: Role) -> Pipeline {
        let mut state = self.state();
        let planned = state.add_ring(stages, producer, consumers);
        let stages = if planned.is_ok() { stages } else { 1 };
        Pipeline {
            index: self.commit(state, planned, 0),
            stages,
            producer,
            consumers,
        }
    }
}

impl Ring {
    fn full(&self, stage: Val<i32>) -> Mbarrier {
        Mbarrier::numbered(stage + self.first_barrier)
    }

    fn empty(&self, stage: Val<i32>) -> Mbarrier {
        self.full(stage + self.stages)
    }

    fn of(index: usize) -> Ring {
        planned(|state| state.rings.get(index).copied()).unwrap_or_else(|| {
            fail("this pipeline belongs to another kernel's plan\nhelp: declare one in this plan");
            let role = Role::PLACEHOLDER;
            Ring {
                stages: 1,
                first_barrier: 0,
                producer: role,
                consumers: role,
                clustered: false,
                tensor_core: [false; 2],
                has_tmem: false,
            }
        })
    }

    /// Whether its producer (`side` 0) or its consumers (1) run only in the first CTA of a pair, where
    /// the other side of both CTAs then arrives.
    fn is_led(&self, side: usize) -> bool {
        self.tensor_core[side] && planned(|state| state.pairs)
    }

    /// The CTAs that a release tells.
    fn sharers(&self) -> usize {
        if self.clustered || self.is_led(1) {
            cluster_blocks()
        } else {
            1
        }
    }

    /// Whether the proxy fence between the consumers' loads and TMA's next write is the producer's.
    /// A lone thread has time for it, but its fence covers only its own CTA's shared memory.
    fn producer_fences(&self) -> bool {
        self.producer.threads() == 1 && self.sharers() == 1
    }

    /// Where tensor memory changes hands, the tensor core must not pass the mbarrier.
    fn fence_tensor_core(&self, side: usize, fence: Action) {
        if self.has_tmem || self.tensor_core[side] {
            tcgen05(fence);
        }
    }

    /// The arrivals that make a stage full, and empty.
    fn counts(
        &self,
        Arrivers {
            one_thread,
            after_loads,
        }: Arrivers,
    ) -> [usize; 2] {
        let [filling, releasing] = [0, 1].map(|side| match one_thread[side] {
            Some(true) => 1,
            _ => [self.producer, self.consumers][side].threads(),
        });
        let blocks = match [self.is_led(0), self.is_led(1)] {
            [_, true] => 1,
            [true, _] => 2,
            _ => self.sharers(),
        };
        let fillers = 1 + usize::from(self.is_led(1) && !self.is_led(0));
        [
            filling.div_ceil(WARP) * fillers + filling * usize::from(after_loads),
            releasing.div_ceil(WARP) * blocks,
        ]
    }
}

pub(crate) fn initialize(index: usize) {
    let ring = Ring::of(index);
    for stage in (0..ring.stages).map(Val::from) {
        for (side, barrier) in [ring.full(stage), ring.empty(stage)]
            .into_iter()
            .enumerate()
        {
            let barrier = barrier.0.raw.address();
            defer(move || {
                let count = ring.counts(arrivers(index, |arrivers| *arrivers))[side] as u32;
                emit(Op::MbarrierInit {
                    barrier,
                    count: count.into(),
                });
            });
        }
    }
}

/// At the end of a role: keeps a producer's CTA alive until its peers' last releases have landed.
fn drain() {
    for Cursors {
        pipeline,
        acquired,
        open,
        ..
    } in slot(|InUse(all)| std::mem::take(all)).into_values()
    {
        if open.is_some() {
            fail("a stage is acquired and never committed\nhelp: call `commit` after its copies");
        }
        let ring = Ring::of(pipeline.index);
        let wait_for_all = || {
            for_range(ring.stages, |_| {
                let (stage, phase) = acquired.step(ring.stages);
                ring.empty(stage).wait_in_block(phase);
            });
        };
        match arrivers(pipeline.index, |arrivers| arrivers.one_thread[0]) {
            _ if ring.sharers() == 1 || !pipeline.producer.is_running() => {}
            Some(true) => pipeline.producer.elect(wait_for_all),
            _ => wait_for_all(),
        }
    }
}

/// Lends the open stage of `ring`, if that is `stage`.
fn if_open<R>(ring: usize, stage: Stage, f: impl FnOnce(&mut Open) -> R) -> Option<R> {
    slot(|InUse(all)| {
        let open = all.get_mut(&ring)?.open.as_mut()?;
        (stage.ring == Some(ring) && stage.block.is_none() && stage.index.raw == open.index.raw)
            .then(|| f(open))
    })
}

/// Notes that TMA will bring `bytes` to the open stage of a ring, and returns its barrier.
pub(crate) fn promise(index: usize, stage: Stage, bytes: Val<i32>) -> Mbarrier {
    let (ring, here) = (Ring::of(index), with(|builder| builder.scope()));
    if !ring.producer.is_elected() {
        fail(format!(
            "one thread starts a TMA load, and all {} of {} get here\n\
             help: put it inside the role's `elect`",
            ring.producer.threads(),
            ring.producer.part.name()
        ));
    }
    let counted = if_open(index, stage, |open| {
        (open.scope == here).then_some(open.bytes)
    });
    let full = ring.full(stage.index);
    match counted {
        Some(Some(before)) => {
            let all = before + bytes;
            if_open(index, stage, |open| open.bytes = all);
        }
        // Only the GPU knows how often a loop or a branch gets here.
        Some(None) if ring.is_led(1) => emit(Op::Mbarrier {
            action: MbarrierAction::Expect(bytes.raw.operand()),
            space: Space::Cluster,
            barrier: full.in_leader(),
            order: Order::Weak,
        }),
        Some(None) => full.expect_bytes(bytes),
        None => fail(
            "this copy is not between the `acquire` and `commit` of its tile's pipeline, so its bytes cannot be counted\n\
             help: pass it the stage from `acquire`",
        ),
    }
    full
}

/// Whether loads into `ring` signal the first CTA of a pair.
pub(crate) fn signals_leader(ring: usize) -> bool {
    Ring::of(ring).is_led(1)
}

/// Notes that cp.async fills `stage`, so that its commit waits for that.
pub(crate) fn note_cp_async(stage: Stage) {
    if let Some(ring) = stage
        .ring
        .filter(|&ring| if_open(ring, stage, |_| ()).is_some())
    {
        arrivers(ring, |arrivers| arrivers.after_loads = true);
    }
}

impl Pipeline {
    /// How many stages it has.
    pub const fn stages(self) -> usize {
        self.stages
    }

    fn cursors(self) -> Cursors {
        slot(|InUse(all)| all.get(&self.index).copied()).unwrap_or_else(|| {
            // A fresh barrier passes a wait for phase 1, so the producer finds every stage empty.
            let cursors = Cursors {
                pipeline: self,
                acquired: Cursor::new(1),
                awaited: Cursor::new(0),
                released: Cursor::new(0),
                open: None,
            };
            slot(|InUse(all)| all.insert(self.index, cursors));
            at_exit::<InUse>(drain);
            cursors
        })
    }

    fn replace_open(self, open: Option<Open>) -> Option<Open> {
        let cursors = self.cursors();
        slot(|InUse(all)| all.insert(self.index, Cursors { open, ..cursors }));
        cursors.open
    }

    fn stage(self, index: Val<i32>) -> Stage {
        Stage {
            ring: Some(self.index),
            ..index.into()
        }
    }

    /// Checks that the producer (`side` 0) or the consumers (1) are running, as they were at their
    /// other calls. Returns whether one thread is.
    #[track_caller]
    fn enter(self, side: usize) -> bool {
        let role = [self.producer, self.consumers][side];
        role.check_running();
        let one = role.is_one_thread();
        let before = arrivers(self.index, |arrivers| {
            arrivers.one_thread[side].replace(one)
        });
        if before == Some(!one) || one != role.is_elected() {
            fail(format!(
                "a part of {} makes this call of the pipeline, and all of it makes others\n\
                 help: make them all inside the `elect` of the pipeline's role, or all outside",
                role.part.name()
            ));
        }
        one
    }

    /// A proxy fence, if some tile turns out to have one of the uses `ordinary`, and `asynchronous`.
    fn fence_between(self, ordinary: &'static [Use], asynchronous: Use) {
        defer(move || {
            if crosses_proxies(self.index, ordinary, asynchronous) {
                emit(Op::Fence(Fence::ProxyAsync));
            }
        });
    }

    /// Waits until the next stage is empty.
    #[track_caller]
    pub fn acquire(self) -> Stage {
        self.enter(0);
        let (index, phase) = self.cursors().acquired.step(self.stages);
        let ring = Ring::of(self.index);
        ring.empty(index).wait_in_block(phase);
        ring.fence_tensor_core(0, Action::FenceAfter);
        if ring.producer_fences() {
            self.fence_between(&[Use::Load], Use::AsyncWrite);
        }
        let scope = with(|builder| builder.scope());
        if self
            .replace_open(Some(Open {
                scope,
                index,
                bytes: 0.into(),
            }))
            .is_some()
        {
            fail(
                "a stage is acquired before the previous one is committed\nhelp: call `commit` first",
            );
        }
        self.stage(index)
    }

    /// Hands `stage` to the consumers, as soon as the copies started since `acquire` have landed.
    #[track_caller]
    pub fn commit(self, stage: Stage) {
        let one_thread = self.enter(0);
        let Some(bytes) = if_open(self.index, stage, |open| open.bytes) else {
            return fail(
                "this stage was not acquired from this pipeline\nhelp: call `acquire` first",
            );
        };
        self.replace_open(None);
        let ring = Ring::of(self.index);
        let full = ring.full(stage.index);
        if ring.tensor_core[0] {
            return self
                .producer
                .commit_issued(full, 1 + usize::from(ring.is_led(0)));
        }
        ring.fence_tensor_core(0, Action::FenceBefore);
        if ring.is_led(1) {
            return self.commit_to_leader(full, one_thread, bytes);
        }
        let barrier = full.0.raw.address();
        defer(move || {
            if arrivers(self.index, |arrivers| arrivers.after_loads) {
                emit(Op::CpAsyncArrive { barrier });
            }
        });
        self.fence_between(&[Use::Store], Use::AsyncRead);
        if one_thread {
            return full.arrive_if(true.into(), bytes);
        }
        // Every warp arrives, so that none falls a phase behind in `acquire`.
        sync_warp();
        full.arrive_if(lane_index().eq(0), 0);
    }

    fn commit_to_leader(self, full: Mbarrier, one_thread: bool, bytes: Val<i32>) {
        defer(move || {
            if crosses_proxies(self.index, &[Use::Store, Use::CpAsync], Use::AsyncRead) {
                fail(
                    "only TMA fills the shared tiles of a pair's MMA\nhelp: load them with TMA, or use one CTA",
                );
            }
        });
        let is_first = if one_thread {
            true.into()
        } else {
            sync_warp();
            lane_index().eq(0)
        };
        is_first.raw.emit_if(Op::MbarrierArrive {
            space: Space::Cluster,
            barrier: full.in_leader(),
            expect_bytes: (bytes.constant() != Some(0)).then(|| bytes.raw.operand()),
        });
    }

    /// The mbarrier that tells when the acquired `stage` is full, for a bulk copy or inline PTX to
    /// signal. Only `commit` arrives at it.
    #[track_caller]
    pub fn barrier(self, stage: Stage) -> Mbarrier {
        self.producer.check_running();
        if if_open(self.index, stage, |_| ()).is_none() {
            fail(
                "this stage is not between its `acquire` and its `commit`\nhelp: pass the stage from `acquire`",
            );
        }
        if signals_leader(self.index) {
            fail(
                "this stage's mbarrier lies in the first CTA of the pair, which only a TMA load can signal\nhelp: fill the stage with a planned `copy`",
            );
        }
        note_all(self.index, Use::AsyncWrite);
        Ring::of(self.index).full(stage.index)
    }

    /// `acquire`, then `fill`, then `commit`.
    #[track_caller]
    pub fn produce(self, fill: impl FnOnce(Stage)) {
        let stage = self.acquire();
        call_back(|| fill(stage));
        self.commit(stage);
    }

    /// Waits until the next stage is full.
    #[track_caller]
    pub fn wait(self) -> Stage {
        self.enter(1);
        let (stage, phase) = self.cursors().awaited.step(self.stages);
        let ring = Ring::of(self.index);
        ring.full(stage).wait_in_block(phase);
        ring.fence_tensor_core(1, Action::FenceAfter);
        // The producer does not wait for its cp.async, and so cannot fence it.
        self.fence_between(&[Use::CpAsync], Use::AsyncRead);
        self.stage(stage)
    }

    /// Gives the oldest stage that this team holds back to the producer. Every wgmma and TMA store
    /// that reads it must have finished.
    #[track_caller]
    pub fn release(self) {
        let one_thread = self.enter(1);
        let (ring, blocks) = (Ring::of(self.index), cluster_blocks());
        let empty = ring.empty(self.cursors().released.step(self.stages).0);
        let ordinary: &[_] = match ring.producer_fences() {
            true => &[Use::Store],
            false => &[Use::Load, Use::Store],
        };
        self.fence_between(ordinary, Use::AsyncWrite);
        if !ring.tensor_core[1] {
            ring.fence_tensor_core(1, Action::FenceBefore);
        }
        if !one_thread {
            sync_warp();
        }
        match (ring.clustered, one_thread) {
            _ if ring.tensor_core[1] => self.consumers.commit_issued(empty, ring.sharers()),
            _ if ring.is_led(0) => empty.signal_if(|| lane_index().eq(0) | one_thread, 0.into()),
            (false, false) => empty.arrive_if(lane_index().eq(0), 0),
            (false, true) => empty.arrive_if(true.into(), 0),
            (true, false) => empty.signal_if(|| lane_index().lt(blocks), lane_index() % blocks),
            (true, true) => {
                (0..blocks).for_each(|rank| empty.signal_if(|| true.into(), rank.into()))
            }
        }
    }

    /// Passes over `count` stages that another team of this role handles. This team must hold none,
    /// and must not wait again until the other has waited for them all: see [`Role::take_turns`].
    #[track_caller]
    pub fn skip(self, count: impl IntoIndex) {
        mark();
        let (
            count,
            Cursors {
                acquired,
                awaited,
                released,
                ..
            },
        ) = (count.into(), self.cursors());
        if self.producer.is_running() {
            acquired.skip(self.stages, count);
            if !self.consumers.is_running() {
                return;
            }
        }
        self.consumers.check_running();
        awaited.skip(self.stages, count);
        released.stage.set(awaited.stage.get());
    }
}
