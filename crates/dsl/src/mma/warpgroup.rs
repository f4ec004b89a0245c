//! wgmma: warpgroups multiply tiles in shared memory, asynchronously.

use std::marker::PhantomData;

use warpweave_layout::{MmaAtom, MmaKind, Operand, TiledMma};
use warpweave_ptx::{self as ptx, Fence, Group, Op, Sparsity, Target, WgmmaA};

use super::atom::{form, is_register_form, usual_accumulator};
use super::descriptor::SharedOperand;
use super::{Atom, Multiplies, Tiling};
use crate::element::{Element, is_float};
use crate::message::{Planned, algebra, ensure, tri};
use crate::plan::{Plan, Role, State};
use crate::sync::{Pipeline, Stage};
use crate::tensor::{Fragment, Place, Registers, Tensor, TvLayout, space};
use crate::trace::builder::{call_back, emit, mark, slot};
use crate::trace::control::count_up;
use crate::trace::pending::Pending;
use crate::trace::raw::Kind;
use crate::trace::warp::WARPGROUP;
use crate::trace::{Type, Val, Var, when};

/// With fewer registers than this beside the accumulator, the assembler serializes the wgmmas.
const SPARE_REGISTERS: usize = 26;
const WIDEST_N: usize = 256;

/// The [`space`]s from which wgmma reads A.
#[diagnostic::on_unimplemented(
    message = "wgmma cannot read A from global memory",
    label = "this A",
    note = "help: `copy` it to a shared tile, or load it into the registers of `operand_a`"
)]
pub trait HoldsA {}

/// The [`space`] from which wgmma reads B.
#[diagnostic::on_unimplemented(
    message = "wgmma reads B only from shared memory, not from `{Self}`",
    label = "this B",
    note = "help: `copy` it to a shared tile, or multiply registers with `warp_mma`"
)]
pub trait HoldsB {}

#[diagnostic::do_not_recommend]
impl HoldsA for space::Shared {}
#[diagnostic::do_not_recommend]
impl HoldsA for space::Registers {}
#[diagnostic::do_not_recommend]
impl HoldsB for space::Shared {}

#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "a const fn cannot box")]
enum Source {
    Shared(SharedOperand),
    Registers(TvLayout),
}

#[derive(Clone, Copy)]
struct Operands {
    tiling: Tiling,
    a: Source,
    b: SharedOperand,
}

/// A planned wgmma over a tile, whose A of type `A` lies in the space `S`.
#[non_exhaustive]
pub struct GroupMma<A, C, S = space::Shared> {
    /// How the accumulator, shaped (M, N), lies in registers.
    pub acc: Registers<C>,
    operands: Option<Operands>,
    marker: PhantomData<fn(A, S)>,
}

crate::handle!(GroupMma<A, C, S>);

/// The widest instruction that divides `n` columns, or `n` if none does.
const fn widest_n(n: usize, element: Element) -> usize {
    let mut width = WIDEST_N;
    while width > 0 && !n.is_multiple_of(width) {
        // Past 32, integers have only every other width.
        width -= if width > 32 && !is_float(element) {
            16
        } else {
            8
        };
    }
    if width == 0 { n } else { width }
}

pub(super) const fn along_m(atom: MmaAtom, role: Role, tile: [usize; 3]) -> Planned<Tiling> {
    Tiling::new(atom, role, [role.threads() / WARPGROUP, 1], tile)
}

impl State {
    const fn group_mma(
        &mut self,
        tiling: Planned<Tiling>,
        a: &Place,
        b: &Place,
    ) -> Planned<(Option<Operands>, TvLayout)> {
        let tiling = tri!(tiling);
        let atom = tiling.mma.atom();
        let Place::Shared(b) = b else {
            return Err(crate::format_message!(
                "wgmma reads B only from shared memory"
            ));
        };
        ensure!(
            atom.element(Operand::A).is(a.element()) && atom.element(Operand::B).is(b.element),
            "the atom multiplies {} by {}, and is given {a.element()} and {b.element}\n\
             help: give the atom the types of its operands",
            atom.element(Operand::A),
            atom.element(Operand::B)
        );
        let a = match a {
            Place::Shared(part) => {
                Source::Shared(tri!(SharedOperand::planned(&tiling, Operand::A, part)))
            }
            Place::Registers(_, given) => {
                let tv = tri!(tiling.tv_layout(Operand::A));
                ensure!(
                    tv.same_threads(given),
                    "wgmma needs A's threads at {tv.threads}, and they are at {given.threads}\n\
                     help: use the registers that `operand_a` returns, or another wgmma's \
                     accumulator"
                );
                Source::Registers(tv)
            }
            Place::Tmem(_) => {
                return Err(crate::format_message!(
                    "wgmma cannot read tensor memory\nhelp: use `tcgen05_mma`"
                ));
            }
            Place::Global(part) => {
                return Err(crate::format_message!(
                    "wgmma cannot read `{part.name}` from global memory\n\
                     help: copy it to shared memory"
                ));
            }
        };
        let b = tri!(SharedOperand::planned(&tiling, Operand::B, b));
        Ok((
            Some(Operands { tiling, a, b }),
            tri!(tiling.accumulator(self, SPARE_REGISTERS)),
        ))
    }
}

impl Plan {
    /// Plans the widest wgmma that multiplies all of `a`, in shared memory or registers, by all of
    /// `b`. The role's warpgroups lie along M.
    #[track_caller]
    pub const fn mma<A: Multiplies<B>, B, S: HoldsA>(
        &self,
        role: Role,
        a: Tensor<A, S>,
        b: Tensor<B, impl HoldsB>,
    ) -> GroupMma<A, A::Accumulator, S> {
        let ([m, k], [n, b_depth]) = (a.place.shape(), b.place.shape());
        if k != b_depth {
            self.refuse(crate::format_message!(
                "A is {} and B is {}, so K is {k} in A but {b_depth} in B\n\
                 help: give both the same number of columns",
                [m, k],
                [n, b_depth]
            ));
        }
        let accumulator = Type::new(Kind::One(usual_accumulator(a.ty().element())));

        self.mma_with(
            Atom::wgmma(widest_n(n, a.ty().element()), a.ty(), b.ty(), accumulator),
            role,
            [m, n, k],
            a,
            b,
        )
    }

    /// Plans `atom` over a tile of `[m, n, k]`. Where a shared operand is larger, each `issue` names
    /// its [`piece`](Stage::piece). If `n` is one dense wgmma's, an MN-major `b` may instead be padded
    /// to a whole swizzle atom, and its first `n` rows are read.
    #[track_caller]
    pub const fn mma_with<A, B, C, S: HoldsA>(
        &self,
        atom: Atom<A, B, C>,
        role: Role,
        tile: [usize; 3],
        a: Tensor<A, S>,
        b: Tensor<B, impl HoldsB>,
    ) -> GroupMma<A, C, S> {
        let tiling =
            match atom.checked(self.target(), true, matches!(a.place, Place::Registers(..))) {
                Ok(atom) => along_m(atom, role, tile),
                Err(why) => Err(why),
            };
        self.group_tiling(atom.c, tiling, &a.place, &b.place)
    }

    /// As [`Plan::mma_with`], for an author's own tiled wgmma, which sums in `acc`. Its warpgroups
    /// may lie along M, N and K; see [`Plan::tiled_mma`] for K.
    #[track_caller]
    pub const fn tiled_wgmma<A, B, C, S: HoldsA>(
        &self,
        acc: Type<C>,
        role: Role,
        mma: TiledMma,
        tile: [usize; 3],
        a: Tensor<A, S>,
        b: Tensor<B, impl HoldsB>,
    ) -> GroupMma<A, C, S> {
        const fn check<A, B, C>(
            target: Target,
            atom: MmaAtom,
            types: (Type<A>, Type<B>, Type<C>),
            a: &Place,
        ) -> Planned<()> {
            let MmaKind::Wgmma { a_in_registers } = atom.kind() else {
                return Err(crate::format_message!(
                    "this tiled MMA is an mma.sync, which a warp issues\nhelp: plan it with `tiled_mma`"
                ));
            };
            ensure!(
                a_in_registers == matches!(a, Place::Registers(..)),
                "the atom reads A from {}\nhelp: use the atom whose name has {}",
                if a_in_registers {
                    "registers, and A is in shared memory"
                } else {
                    "shared memory, and A is in registers"
                },
                if a_in_registers { "_SS" } else { "_RS" }
            );
            tri!(tri!(Atom::of(atom, types)).checked(target, true, a_in_registers));
            Ok(())
        }
        let tiling = match check(self.target(), mma.atom(), (a.ty(), b.ty(), acc), &a.place) {
            Ok(()) => Tiling::of(mma, role, tile),
            Err(why) => Err(why),
        };
        self.group_tiling(acc, tiling, &a.place, &b.place)
    }

    #[track_caller]
    pub(super) const fn group_tiling<A, C, S>(
        &self,
        sum: Type<C>,
        tiling: Planned<Tiling>,
        a: &Place,
        b: &Place,
    ) -> GroupMma<A, C, S> {
        let mut state = self.state();
        let planned = state.group_mma(tiling, a, b);
        let (operands, acc) = self.commit(state, planned, (None, TvLayout::PLACEHOLDER));
        GroupMma {
            acc: Registers::new(Place::Registers(sum.element(), acc)),
            operands,
            marker: PhantomData,
        }
    }

    /// The registers from which wgmma takes an A of `[m, k]`.
    #[track_caller]
    pub const fn operand_a<A>(&self, ty: Type<A>, role: Role, [m, k]: [usize; 2]) -> Registers<A> {
        const fn layout(element: Element, role: Role, m: usize, k: usize) -> Planned<TvLayout> {
            let atom = algebra!(MmaAtom::wgmma(
                8,
                element,
                element,
                usual_accumulator(element),
                true
            ));
            tri!(along_m(atom, role, [m, 8, k])).tv_layout(Operand::A)
        }
        self.held(ty, layout(ty.element(), role, m, k))
    }
}

impl<A, C, S> GroupMma<A, C, S> {
    /// Issues one group. `a` gives A's operand for each instruction, along M and then K, and so
    /// does `sparsity` unless the MMA is dense.
    fn issue_group(
        &self,
        operands: &Operands,
        acc: &Var<Fragment<C>>,
        (a, sparsity): (impl Fn(usize) -> WgmmaA, &[Sparsity]),
        b: Stage,
        accumulate: Val<bool>,
    ) {
        let Operands {
            tiling,
            b: descriptors,
            ..
        } = operands;
        let atom = tiling.mma.atom();
        let (form, [rows, columns, depth]) = (form(&atom), tiling.repeats());
        let acc: Vec<ptx::Reg> = tiling
            .accumulator_words(self.acc.tv_layout(), acc, accumulate.raw.known() != Some(0))
            .into_iter()
            .map(|word| word.reg())
            .collect();
        let (b, first, in_acc) = (
            descriptors.of(tiling, b),
            accumulate.raw.operand(),
            form.registers()[2],
        );
        let transpose_a = !is_register_form(&atom)
            && matches!(operands.a, Source::Shared(a) if a.is_transposed());
        emit(Op::Fence(Fence::Wgmma));
        for k in 0..depth {
            for (index, d) in acc.chunks(in_acc).enumerate() {
                let (at, d, b) = (
                    index % rows + rows * k,
                    d.to_vec(),
                    b(index / rows + columns * k),
                );
                let accumulate = if k == 0 { first } else { true.into() };
                let (a, transpose_b) = (a(at), descriptors.is_transposed());
                emit(match sparsity.get(at) {
                    None => Op::Wgmma {
                        form,
                        d,
                        a,
                        b,
                        accumulate,
                        transpose_a,
                        transpose_b,
                    },
                    Some(&sparsity) => Op::SparseWgmma {
                        form,
                        d,
                        a,
                        b,
                        sparsity,
                        accumulate,
                        transpose_a,
                        transpose_b,
                    },
                });
            }
        }
        emit(Op::Commit(Group::Wgmma));
        slot(|groups: &mut Pending| groups.push(acc));
    }

    /// The atom and the warpgroups that it runs, to print or draw. A refused plan has none.
    pub const fn tiled_mma(&self) -> Option<TiledMma> {
        match &self.operands {
            Some(operands) => Some(operands.tiling.mma),
            None => None,
        }
    }

    /// Waits until at most the newest `pending` of the warpgroup's `issue`s, of any MMA, are
    /// unfinished.
    #[track_caller]
    pub fn wait(&self, pending: usize) {
        mark();
        emit(Op::WaitGroup {
            group: Group::Wgmma,
            pending: pending as u32,
        });
        slot(|groups: &mut Pending| groups.keep_newest(pending));
    }
}

impl<A, C> GroupMma<A, C, space::Registers> {
    /// Starts `acc = A Bᵀ`, plus `acc` if `accumulate`. Whatever made `a` must not run again, as
    /// in a loop's next round, until this has finished.
    #[track_caller]
    pub fn issue(
        &self,
        acc: &Var<Fragment<C>>,
        a: Fragment<A>,
        b: impl Into<Stage>,
        accumulate: impl Into<Val<bool>>,
    ) {
        self.start(acc, (a, &[]), b.into(), accumulate.into());
    }

    #[track_caller]
    pub(super) fn start(
        &self,
        acc: &Var<Fragment<C>>,
        (a, sparsity): (Fragment<A>, &[Sparsity]),
        b: Stage,
        accumulate: Val<bool>,
    ) {
        let Some(
            operands @ Operands {
                tiling,
                a: Source::Registers(tv),
                ..
            },
        ) = &self.operands
        else {
            return crate::trace::builder::refused();
        };
        tiling.role.check_running();
        let words = tiling.words(Operand::A, *tv, a);
        let a: Vec<WgmmaA> = words
            .chunks(4)
            .map(|words| WgmmaA::Registers([0, 1, 2, 3].map(|i| words[i].reg())))
            .collect();
        self.issue_group(operands, acc, (|at| a[at], sparsity), b, accumulate);
    }
}

impl<A, C> GroupMma<A, C> {
    /// Starts `acc = A Bᵀ`, plus `acc` if `accumulate`.
    #[track_caller]
    pub fn issue(
        &self,
        acc: &Var<Fragment<C>>,
        a: impl Into<Stage>,
        b: impl Into<Stage>,
        accumulate: impl Into<Val<bool>>,
    ) {
        self.start(acc, (a.into(), &[]), b.into(), accumulate.into());
    }

    #[track_caller]
    pub(super) fn start(
        &self,
        acc: &Var<Fragment<C>>,
        (a, sparsity): (Stage, &[Sparsity]),
        b: Stage,
        accumulate: Val<bool>,
    ) {
        let Some(
            operands @ Operands {
                tiling,
                a: Source::Shared(descriptors),
                ..
            },
        ) = &self.operands
        else {
            return crate::trace::builder::refused();
        };
        tiling.role.check_running();
        let descriptor = descriptors.of(tiling, a);
        let a = |at| WgmmaA::Descriptor(descriptor(at));
        self.issue_group(operands, acc, (a, sparsity), b, accumulate);
    }

    /// Consumes `count` stages of `ring`, and returns the sum of their products.
    #[track_caller]
    pub fn over(&self, ring: Pipeline, count: Val<i32>) -> Var<Fragment<C>> {
        self.over_with(ring, count, |_| ())
    }

    /// As [`GroupMma::over`], and calls `meanwhile` with each step's number while its product runs.
    #[track_caller]
    pub fn over_with(
        &self,
        ring: Pipeline,
        count: Val<i32>,
        meanwhile: impl Fn(Val<i32>),
    ) -> Var<Fragment<C>> {
        let acc = self.acc.uninitialized();
        if let Some(Operands {
            a: Source::Shared(a),
            b,
            ..
        }) = &self.operands
        {
            a.descriptors.check_whole();
            b.descriptors.check_whole();
        }
        let multiply = || {
            count_up(count, |index| {
                let stage = ring.wait();
                self.issue(&acc, stage, stage, index.gt(0));
                if ring.stages() == 1 {
                    // The next stage is this one, and is filled only once it is released.
                    call_back(|| meanwhile(index));
                    self.wait(0);
                    return ring.release();
                }
                // One group stays in flight, so the tensor cores never wait for the next stage.
                self.wait(1);
                when(index.gt(0), || ring.release());
                call_back(|| meanwhile(index));
            });
            if ring.stages() > 1 {
                self.wait(0);
                ring.release();
            }
        };
        // ptxas before 12.9 serializes every wgmma (C7515) if the zeros follow the loop.
        when(count.le(0), || acc.set(self.acc.filled(0.0)));
        when(count.gt(0), multiply);
        acc
    }
}
