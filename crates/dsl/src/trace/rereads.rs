//! Keeps the assembler from taking two values of a wgmma's accumulator for one.
//!
//! Within straight-line code, ptxas 12.4 and 13.0 overlook that a wgmma changes its registers. If the
//! same arithmetic reads them before it and after it, they reuse the first result and drop the wgmma.
//! They do so too if another instruction changes them, and any wgmma comes before the second read.
//! A scheduling fence before the second read ends the straight line.

use std::collections::{BTreeMap, BTreeSet};

use warpweave_ptx::{Group, Instruction, Op, Operand, Reg, Unary, Use};

use super::builder::{nested, with};
use super::control::{is_scheduling_fence, late_scheduling_fence};

/// The accumulators' registers that some straight line to here has used.
#[derive(Clone, Default)]
struct History {
    read: BTreeSet<Reg>,
    /// Those that any instruction has written since.
    written: BTreeSet<Reg>,
    /// Those of them that a wgmma has written or followed.
    changed: BTreeSet<Reg>,
}

impl History {
    fn merge(&mut self, other: &History) {
        self.read.extend(&other.read);
        self.written.extend(&other.written);
        self.changed.extend(&other.changed);
    }
}

/// The accumulators' registers for which a register stands: itself, or those that it copies, since
/// the assembler reads the original in a copy's place.
#[derive(Default)]
struct Originals(BTreeMap<Reg, BTreeSet<Reg>>);

fn accumulator(op: &Op) -> &[Reg] {
    if let Op::Wgmma { d, .. } | Op::SparseWgmma { d, .. } = op {
        return d;
    }
    &[]
}

fn has_wgmma(instruction: &Instruction) -> bool {
    let op = &instruction.op;
    !accumulator(op).is_empty() || op.bodies().into_iter().flatten().any(has_wgmma)
}

/// Where a fence follows every wgmma of `block` and costs least: before the wait, if there is one.
fn idle_place(block: &[Instruction]) -> usize {
    let after = block.iter().rposition(has_wgmma).map_or(0, |at| at + 1);
    let is_wait = |it: &Instruction| {
        matches!(
            it.op,
            Op::WaitGroup {
                group: Group::Wgmma,
                ..
            }
        )
    };
    (block[after..].iter().position(is_wait)).map_or(block.len(), |at| after + at)
}

impl Originals {
    fn find(&mut self, block: &[Instruction]) {
        for Instruction { op, .. } in block {
            op.bodies().into_iter().for_each(|body| self.find(body));
            for &register in accumulator(op) {
                self.0.entry(register).or_default().insert(register);
            }
        }
    }

    /// Fences `block`, which follows `history`. `exits` gathers the history at each `Break`.
    #[expect(clippy::wildcard_enum_match_arm, reason = "no other has a branch")]
    fn fence(&mut self, block: &mut Vec<Instruction>, history: &mut History, exits: &mut History) {
        for mut instruction in std::mem::take(block) {
            match &mut instruction.op {
                op if is_scheduling_fence(op) => *history = History::default(),
                Op::MbarrierWait { .. } if instruction.guard.is_none() => {
                    *history = History::default();
                }
                // The assembler may fold any other branch or loop away.
                Op::If {
                    then, otherwise, ..
                } => {
                    let mut other = history.clone();
                    self.fence(then, history, exits);
                    self.fence(otherwise, &mut other, exits);
                    history.merge(&other);
                }
                Op::Loop { body } => {
                    let mut exits = History::default();
                    // It may also move a loop's start to its end.
                    (0..2).for_each(|_| self.fence(body, history, &mut exits));
                    *history = exits;
                }
                Op::Break => exits.merge(history),
                op => {
                    if self.rereads(op, history) {
                        with(|builder| builder.line = instruction.location);
                        let at = idle_place(block);
                        block.splice(at..at, nested(late_scheduling_fence));
                    }
                }
            }
            block.push(instruction);
        }
    }

    /// Adds `op` to `history`, and tells whether it must follow a fence.
    fn rereads(&mut self, op: &Op, history: &mut History) -> bool {
        let (accumulator, mut reads, mut writes) = (accumulator(op), Vec::new(), Vec::new());
        op.visit(|register, usage| match usage {
            Use::Read if accumulator.contains(&register) => {}
            Use::Read => reads.push(register),
            Use::Write => writes.push(register),
        });
        let rereads = reads.iter().any(|read| history.changed.contains(read));
        if rereads {
            history.changed.clear();
        }
        let originals = reads.iter().filter_map(|read| self.0.get(read));
        history.read.extend(originals.flatten());
        let written = writes.iter().filter_map(|write| history.read.get(write));
        history.written.extend(written);
        if !accumulator.is_empty() {
            history.changed.append(&mut history.written);
        }
        if let Op::Unary {
            kind: Unary::Mov,
            dst,
            src: Operand::Reg(src),
            ..
        } = op
            && let Some(originals) = self.0.get(src).cloned()
        {
            self.0.entry(*dst).or_default().extend(originals);
        }
        rereads
    }
}

/// Puts the fences into the traced body.
pub(crate) fn fence_rereads() {
    let (mut originals, [mut history, mut exits]) = <(Originals, [History; 2])>::default();
    let mut body = with(|builder| std::mem::take(builder.outermost()));
    originals.find(&body);
    if !originals.0.is_empty() {
        originals.fence(&mut body, &mut history, &mut exits);
    }
    with(|builder| *builder.outermost() = body);
}
