//! Runs a role's threads, and tells each where it is in its role.

use warpweave_ptx::Op;

use crate::plan::roles::Part;
use crate::plan::{Role, State, planned};
use crate::trace::builder::{call_back, emit, fail, mark, run_exit_actions, slot, with};
use crate::trace::warp::{WARP, warp_index};
use crate::trace::{Val, elect_lane, thread_index, when};

/// Which roles a trace is in, and has been in.
#[derive(Default)]
struct Progress {
    current: Option<Part>,
    finished: Vec<Part>,
    /// The teams of which one thread each is running.
    elected: Option<Role>,
}

fn running() -> Part {
    slot(|roles: &mut Progress| roles.current).unwrap_or(Part::Cta)
}

/// The next kernel waits only for this one, which must wait for those before it even if it had no work.
fn outlast_earlier_kernels() {
    if planned(|state| state.dependent_launch) {
        emit(Op::GridDependencyWait);
    }
}

/// At the end of a body: refuses a role that was declared and never ran.
pub(crate) fn finish(state: &State) {
    let finished = slot(|roles: &mut Progress| roles.finished.clone());
    // A body with no role at all works on single instructions.
    if finished.is_empty() {
        run_exit_actions();
        outlast_earlier_kernels();
        return super::tmem::free(true);
    }
    for (part, _) in state.parts() {
        if !finished.contains(&part) {
            fail(format!(
                "the body never runs {0}, so the other role would wait for ever\n\
                 help: call the `run` of {0}",
                part.name()
            ));
        }
    }
}

impl Role {
    /// The thread's index in its team.
    #[track_caller]
    pub fn thread(self) -> Val<i32> {
        self.within(thread_index(), 1) % self.threads
    }

    /// The index of the thread's warp in its team.
    #[track_caller]
    pub fn warp(self) -> Val<i32> {
        self.within(warp_index(), WARP) % self.threads.div_ceil(WARP)
    }

    /// The index of the thread's team.
    #[track_caller]
    pub fn team(self) -> Val<i32> {
        self.check_running();
        match self.teams {
            1 => 0.into(),
            _ => self.within(warp_index(), WARP) / (self.threads / WARP),
        }
    }

    /// `index`, which counts groups of `unit` threads in the CTA, counted in the role.
    #[track_caller]
    fn within(self, index: Val<i32>, unit: usize) -> Val<i32> {
        self.check_running();
        let count = (self.threads * self.teams).div_ceil(unit);
        if count == 1 {
            return 0.into();
        }
        let first = self
            .warps_in_block()
            .map_or(0, |warps| warps.start * WARP / unit);
        Val::new(
            (index - first)
                .raw
                .summed()
                .with_ones(count.next_power_of_two() as u64 - 1),
        )
    }

    fn warps_in_block(self) -> Option<std::ops::Range<usize>> {
        let mut parts = planned(State::parts).into_iter();
        parts.find_map(|(part, warps)| (part == self.part).then_some(warps))
    }

    /// Runs `body` in one thread of each team, the same one each time.
    #[track_caller]
    pub fn elect(self, body: impl Fn()) {
        self.check_running();
        if self.is_one_thread() {
            return call_back(body);
        }
        let outer = slot(|roles: &mut Progress| roles.elected.replace(self));
        when(self.warp().eq(0), || when(elect_lane(), &body));
        slot(|roles: &mut Progress| roles.elected = outer);
    }

    /// Whether only one thread of each team gets here.
    pub(crate) fn is_one_thread(self) -> bool {
        let elected = slot(|roles: &mut Progress| roles.elected);
        self.threads == 1 || elected.is_some_and(|teams| teams.threads >= self.threads)
    }

    /// Whether this is inside an `elect`, or in a role of one thread.
    pub(crate) fn is_elected(self) -> bool {
        self.threads == 1 || slot(|roles: &mut Progress| roles.elected.is_some())
    }

    /// Runs `body` in this role's threads. Unless they are the whole CTA, they then exit.
    #[track_caller]
    pub fn run(self, body: impl Fn()) {
        mark();
        if self.part == Part::Cta {
            return call_back(body);
        }
        let Some(warps) = self.warps_in_block() else {
            return fail(
                "this role belongs to another kernel's plan\nhelp: declare one in this plan",
            );
        };
        let (misplaced, inherited) = with(|builder| {
            let is_nested = builder.scope() != builder.root();
            let inherited = builder.exit_actions.clone();
            let roles = builder.slot::<Progress>();
            let again =
                roles.current.replace(self.part).is_some() || roles.finished.contains(&self.part);
            roles.finished.push(self.part);
            (is_nested || again, inherited)
        });
        if misplaced {
            fail(
                "a role runs once, at the top of the body\nhelp: put all of its work in one `run`",
            );
        }
        let (all, registers) =
            planned(|state| (state.threads() / WARP, state.traded_registers(self.part)));
        let before = |end: usize| {
            if end < all {
                warp_index().lt(end)
            } else {
                true.into()
            }
        };
        let working = || {
            call_back(&body);
            run_exit_actions();
        };
        when(warp_index().ge(warps.start) & before(warps.end), || {
            if let Some([entry, count]) = registers.filter(|[entry, count]| entry != count) {
                emit(Op::SetMaxRegisters {
                    increase: count > entry,
                    count: count as u32,
                });
            }
            match warps.start + self.threads * self.teams / WARP {
                _ if self.threads == 1 => {
                    when(warp_index().eq(warps.start), || when(elect_lane(), working))
                }
                end if end < warps.end => when(warp_index().lt(end), working),
                _ => working(),
            }
            if warps.start == 0 {
                outlast_earlier_kernels();
            }
            super::tmem::free(warps.start == 0);
            emit(Op::Exit);
        });
        with(|builder| {
            builder.slot::<Progress>().current = None;
            builder.exit_actions = inherited;
        });
    }

    pub(crate) fn is_running(self) -> bool {
        running() == self.part
    }

    /// Refuses work that was planned for this role, anywhere else.
    #[track_caller]
    pub(crate) fn check_running(self) {
        mark();
        if !self.is_running() {
            fail(format!(
                "this is planned for {}, and run by {}\nhelp: move it into the `run` of {0}",
                self.part.name(),
                running().name()
            ));
        }
    }
}
