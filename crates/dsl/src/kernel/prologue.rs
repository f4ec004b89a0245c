//! What every kernel does before and after its body.

use warpweave_ptx::{Compare, Fence, Instruction, Needs, Op, ParamKind, Special, Type};

use crate::plan::planned;
use crate::sync::barrier::{sync_block, sync_cluster_relaxed};
use crate::sync::{mbarrier, pipeline, role, tmem};
use crate::trace::builder::{call_back, emit, nested, with};
use crate::trace::raw::{Kind, Raw};
use crate::trace::rereads::fence_rereads;
use crate::trace::warp::warp_index;
use crate::trace::{Val, elect_lane, when};

pub(super) fn around(body: impl Fn()) {
    let state = planned(|state| *state);
    if state.barriers > 0 {
        let has_peers = state.cluster != [1, 1] && state.mbarriers.len() > 0;
        let clustered = has_peers || state.rings.iter().any(|ring| ring.clustered);
        when(warp_index().eq(0), || {
            when(elect_lane(), || {
                (0..state.rings.len()).for_each(pipeline::initialize);
                state.mbarriers.iter().for_each(mbarrier::initialize);
                if Needs::CLUSTER.met_by(state.target) {
                    emit(Op::Fence(Fence::MbarrierInit));
                }
            });
        });
        if let Some(budget) = state.tmem {
            tmem::allocate(&state, budget.slot, clustered)
        } else if clustered {
            sync_cluster_relaxed()
        } else {
            sync_block()
        }
    }
    let wait = (state.dependent_launch).then(|| waiting(!state.parts().is_empty()));
    let start = with(|builder| builder.outermost().len());
    call_back(body);
    role::finish(&state);
    if let Some(wait) = wait {
        with(|builder| wait_for_earlier_kernels(builder.outermost(), start, false, &wait));
    }
    fence_rereads();
    prefetch_tensor_maps();
}

/// The instructions that wait for earlier kernels and let later ones start. A role runs them once,
/// not for every tile. A kernel without roles may have no register to spare for that.
fn waiting(has_roles: bool) -> Vec<Instruction> {
    let ops = [Op::GridDependencyWait, Op::LaunchDependents];
    if !has_roles {
        return nested(|| ops.into_iter().for_each(emit));
    }
    let is_pending = Raw::fresh(Kind::Bool);
    is_pending.assign(Val::from(true).raw);
    nested(|| {
        ops.into_iter().for_each(|op| is_pending.emit_if(op));
        is_pending.assign(Val::from(false).raw);
    })
}

/// Whether `instruction` may run before earlier kernels have finished.
fn is_independent(instruction: &Instruction) -> bool {
    let op = &instruction.op;
    if matches!(op, Op::If { .. } | Op::Loop { .. }) {
        return op.bodies().into_iter().flatten().all(is_independent);
    }
    op.is_pure()
        || matches!(
            op,
            Op::Prefetch { .. }
                | Op::TensorPrefetch { .. }
                | Op::Im2colPrefetch { .. }
                | Op::Break
                | Op::Exit
                | Op::Elect { .. }
                | Op::Shuffle { .. }
                | Op::SetMaxRegisters { .. }
        )
}

fn has_loop(block: &[Instruction]) -> bool {
    block.iter().any(|Instruction { op, .. }| {
        matches!(op, Op::Loop { .. }) || op.bodies().into_iter().any(has_loop)
    })
}

/// Puts the wait before the first statement from `start` on that needs it, and tells whether every
/// path then has one. It goes inside roles and their loops over tiles, so that a role has found its
/// first tile by the time the earlier kernel ends.
fn wait_for_earlier_kernels(
    block: &mut Vec<Instruction>,
    start: usize,
    is_in_loop: bool,
    wait: &[Instruction],
) -> bool {
    for at in start..block.len() {
        if is_independent(&block[at]) {
            continue;
        }
        let op = &mut block[at].op;
        let enters = op.bodies().into_iter().any(has_loop);
        if enters
            && let Op::If {
                then, otherwise, ..
            } = op
        {
            let waits =
                [then, otherwise].map(|arm| wait_for_earlier_kernels(arm, 0, is_in_loop, wait));
            if waits == [true; 2] {
                return true;
            }
        } else if enters
            && !is_in_loop
            && let Op::Loop { body } = op
        {
            // It may break before it waits.
            wait_for_earlier_kernels(body, 0, true, wait);
        } else {
            let replaced = usize::from(matches!(op, Op::GridDependencyWait));
            block.splice(at..at + replaced, wait.iter().cloned());
            return true;
        }
    }
    false
}

/// The maps are known only after the body, so this goes in front of it and shares no value with it.
fn prefetch_tensor_maps() {
    let maps: Vec<usize> = with(|builder| {
        let params = builder.program.params.iter().enumerate();
        params
            .filter(|(_, param)| param.kind == ParamKind::TensorMap)
            .map(|(index, _)| index)
            .collect()
    });
    if maps.is_empty() {
        return;
    }
    let instructions = nested(|| {
        let a = Raw::effect(Kind::U32, |dst| Op::Special {
            dst,
            which: Special::Thread,
        })
        .operand();
        let first = Raw::effect(Kind::Bool, |dst| Op::Compare {
            kind: Compare::Eq,
            ty: Type::U32,
            dst,
            a,
            b: 0u32.into(),
        });
        for index in maps {
            let map = Raw::effect(Kind::U64, |dst| Op::Param { dst, index }).reg();
            first.emit_if(Op::PrefetchMap { map });
        }
    });
    with(|builder| drop(builder.outermost().splice(0..0, instructions)));
}
