//! Loops and branches that run on the GPU.
//!
//! Their bodies are `Fn`: a closure that assigned to a captured value would record a wrong program.

use warpweave_ptx::{Op, Operand};

use super::builder::{call_back, emit, fail, mark, nested, slot, with};
use super::grid::parameter;
use super::pending::Pending;
use super::raw::{Kind, Raw};
use super::{IntoIndex, Traced, Val, Var};
use crate::launch::Parameter;

/// Runs `then` in the threads where `condition` holds.
#[track_caller]
pub fn when(condition: Val<bool>, then: impl Fn()) {
    branch(condition, then, || ());
}

/// Runs `then` in the threads where `condition` holds, and `otherwise` in the rest.
#[track_caller]
pub fn branch(condition: Val<bool>, then: impl Fn(), otherwise: impl Fn()) {
    mark();
    match condition.raw.known() {
        Some(0) => call_back(otherwise),
        Some(_) => call_back(then),
        None => {
            let condition = condition.raw.guard();
            let before = slot(|pending: &mut Pending| pending.clone());
            let then = nested(then);
            let after_then = slot(|pending: &mut Pending| std::mem::replace(pending, before));
            let otherwise = nested(otherwise);
            slot(|pending: &mut Pending| pending.keep_common(&after_then));
            if then.is_empty() && otherwise.is_empty() {
                return;
            }
            emit(Op::If {
                condition,
                then,
                otherwise,
            });
        }
    }
}

/// Runs `body` until it returns false, at least once.
pub(crate) fn repeat(body: impl Fn() -> Val<bool>) {
    let body = nested(|| (!call_back(&body)).raw.emit_if(Op::Break));
    emit(Op::Loop { body });
}

/// Runs `body` as long as `condition` returns true.
#[track_caller]
pub fn while_loop(condition: impl Fn() -> Val<bool>, body: impl Fn()) {
    mark();
    repeat(|| {
        (!call_back(&condition)).raw.emit_if(Op::Break);
        call_back(&body);
        true.into()
    });
}

/// Runs `body` for each of `0..count`.
#[track_caller]
pub fn for_range(count: impl IntoIndex, body: impl Fn(Val<i32>)) {
    mark();
    let count = count.into();
    when(count.gt(0), || count_up(count, &body));
}

/// Runs `body` for each of `0..count`, where `count` is at least 1.
pub(crate) fn count_up(count: Val<i32>, body: impl Fn(Val<i32>)) {
    let counter = Var::new(Val::from(0));
    repeat(|| {
        let index = counter.get().natural();
        call_back(|| body(index));
        counter.set(index + 1);
        (index + 1).lt(count)
    });
}

/// Passes a state through `step` for each of `0..count`, and returns the last.
#[track_caller]
pub fn fold<S: Traced>(count: impl IntoIndex, initial: S, step: impl Fn(S, Val<i32>) -> S) -> S {
    let state = Var::new(initial);
    for_range(count, |index| state.update(|state| step(state, index)));
    state.get()
}

/// Keeps the assembler from moving what follows above what precedes, at the cost of one branch.
///
/// Left to itself, it lifts an MMA's `wait` above the arithmetic that was meant to overlap the MMA.
#[track_caller]
pub fn scheduling_fence() {
    mark();
    loop_while_nonzero(parameter("zero", Parameter::S32(0.into()), Kind::S32));
}

/// A [`scheduling_fence`] that shares no value with the body, so that it can go anywhere in it.
pub(super) fn late_scheduling_fence() {
    let index = with(|builder| builder.parameter("zero", Parameter::S32(0.into())));
    loop_while_nonzero(Raw::effect(Kind::S32, |dst| Op::Param { dst, index }));
}

/// The assembler schedules within straight-line code, and cannot know that this loop never runs.
fn loop_while_nonzero(zero: Raw) {
    while_loop(|| Val::<i32>::new(zero).ne(0), || emit(NO_SLEEP));
}

const NO_SLEEP: Op = Op::Sleep(Operand::Imm(0));

pub(super) fn is_scheduling_fence(op: &Op) -> bool {
    matches!(op, Op::Loop { body } if body.iter().any(|it| it.op == NO_SLEEP))
}

/// Makes `build` fail with `message` and the caller's line.
#[track_caller]
pub fn refuse(message: impl Into<String>) {
    mark();
    fail(message);
}
