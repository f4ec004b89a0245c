//! Copies between global memory, shared memory, tensor memory and registers.

mod add;
mod asynchronous;
mod broadcast;
mod bulk;
mod global;
mod matrix;
mod scratch;
mod shared;
mod tiled;
mod tma;
mod tma_store;
mod tmem;
mod vectors;

use std::marker::PhantomData;

use asynchronous::CpAsync;
pub use asynchronous::{commit_loads, wait_loads};
use global::GlobalAccess;
use shared::SharedAccess;
pub(crate) use tma::Tma;
pub use tma_store::{commit_stores, wait_stores};
use tmem::{TmemAccess, TmemFill};
use warpweave_layout::is_injective;
use warpweave_ptx::Needs;

use crate::format_message;
use crate::message::{Planned, ensure, tri};
use crate::plan::{Compact, Plan, Role, SharedPart, State};
use crate::sync::{Mbarriers, Stage};
use crate::tensor::tv_layout::scaled;
use crate::tensor::{Fragment, Place, Tensor, TvLayout, Window, space};
use crate::trace::Val;
use crate::trace::builder::{mark, refused};

/// The instruction that a copy must use.
#[derive(Clone, Copy)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "a const fn cannot box")]
pub enum Via {
    /// TMA, between global and shared memory.
    Tma,
    /// A TMA load into a tile of no pipeline. It has the mbarrier whose number is the stage's expect
    /// its bytes, and leaves the arrivals to the body.
    TmaOn(Mbarriers),
    /// A TMA load of a tile that all CTAs along this mode of the cluster need. Each loads a
    /// slice and sends it to the others; if the tile has no such slices, they take turns by stage.
    Multicast(usize),
    /// cp.async of this many bytes, by the threads and values of the layout.
    CpAsync(usize, TvLayout),
    /// Loads or stores of this many bytes, to or from registers.
    Vectors(usize),
    /// ldmatrix or stmatrix of 1, 2 or 4 matrices.
    Matrices(usize),
    /// The transposing form of ldmatrix or stmatrix.
    TransposedMatrices(usize),
}

/// The pairs of [`space`]s between which there are copies.
#[diagnostic::on_unimplemented(
    message = "no instruction copies from `{Self}` to `{D}`",
    label = "these two spaces",
    note = "help: copy through another space: global memory, shared memory or registers"
)]
pub trait CopiesTo<D> {}

/// Holds for `T` alone: a copy keeps the type of its elements.
#[diagnostic::on_unimplemented(
    message = "this copies `{T}` to `{Self}`, and a copy keeps the type",
    label = "a tensor of `{Self}`",
    note = "help: give both the same type, and `cast` the fragment in registers"
)]
pub trait CopiedFrom<T> {}

#[diagnostic::do_not_recommend]
impl<T> CopiedFrom<T> for T {}

#[diagnostic::do_not_recommend]
impl CopiesTo<space::Shared> for space::Global {}
#[diagnostic::do_not_recommend]
impl CopiesTo<space::Registers> for space::Global {}
#[diagnostic::do_not_recommend]
impl CopiesTo<space::Global> for space::Shared {}
#[diagnostic::do_not_recommend]
impl CopiesTo<space::Registers> for space::Shared {}
#[diagnostic::do_not_recommend]
impl CopiesTo<space::Global> for space::Registers {}
#[diagnostic::do_not_recommend]
impl CopiesTo<space::Shared> for space::Registers {}
#[diagnostic::do_not_recommend]
impl CopiesTo<space::Tmem> for space::Shared {}
#[diagnostic::do_not_recommend]
impl CopiesTo<space::Tmem> for space::Registers {}
#[diagnostic::do_not_recommend]
impl CopiesTo<space::Registers> for space::Tmem {}

#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "a const fn cannot box")]
enum Route {
    /// A placeholder, whose body never runs.
    Refused,
    Tma(Tma),
    CpAsync(CpAsync),
    Shared(SharedAccess),
    Global(GlobalAccess),
    Tmem(TmemAccess),
    TmemFill(TmemFill),
}

/// A planned copy of one tile of `T`s from the space `S` to the space `D`.
pub struct Transfer<T, S, D> {
    route: Route,
    /// Whether it fills registers.
    is_load: bool,
    /// The values of those registers, if it loads them in another order.
    retiling: Option<Compact>,
    marker: PhantomData<fn(T, S) -> D>,
}

crate::handle!(Transfer<T, S, D>);

impl<T, S, D> Transfer<T, S, D> {
    const fn new(route: Route, destination: &Place) -> Self {
        let is_load = matches!(destination, Place::Registers(..));
        Transfer {
            route,
            is_load,
            retiling: None,
            marker: PhantomData,
        }
    }

    /// What a load gave, in the order of the registers that it was planned for.
    fn retiled(&self, loaded: Fragment<T>) -> Fragment<T> {
        let Some(values) = Compact::expand(&self.retiling) else {
            return loaded;
        };
        loaded.like(TvLayout {
            values: scaled(&values, [1; 2]),
            ..loaded.into()
        })
    }
}

impl State {
    /// The threads that copy into `tile` if the author names none.
    const fn filling_role(&self, tile: &SharedPart) -> Planned<Role> {
        if let Some(index) = tile.ring
            && let Some(ring) = self.rings.get(index)
        {
            return Ok(ring.producer);
        }
        self.worker_role()
    }

    const fn route(
        &mut self,
        via: Option<Via>,
        source: &Place,
        destination: &Place,
    ) -> Planned<Route> {
        let (from, to) = (source.element(), destination.element());
        ensure!(
            from.is(to),
            "this copies {from} to {to}\n\
             help: a copy keeps the type; `cast` the fragment in registers"
        );
        if let Place::Global(part) = destination {
            tri!(part.check_writable());
        }
        if let Place::Shared(part) = destination {
            ensure!(
                !matches!(is_injective(part.layout.unswizzled()), Ok(false)),
                "`{part.name}`, {part.layout}, puts two elements at one address, so a copy into \
                 it would lose one\n\
                 help: make each stride at least the span of the modes inside it"
            );
        }
        let store = matches!(source, Place::Registers(..));
        Ok(match (source, destination, via) {
            (Place::Global(global), Place::Shared(shared), Some(Via::CpAsync(bytes, tv))) => {
                Route::CpAsync(tri!(CpAsync::named(
                    self.target,
                    global,
                    shared,
                    bytes,
                    &tv
                )))
            }
            (Place::Global(global), Place::Shared(shared), None)
                if shared.ring.is_none() || !Needs::TMA.met_by(self.target) =>
            {
                let role = tri!(self.filling_role(shared));
                Route::CpAsync(tri!(CpAsync::widest(self.target, global, shared, role)))
            }
            (Place::Global(global), Place::Shared(shared), None | Some(Via::Tma)) => {
                Route::Tma(tri!(Tma::load(self, global, shared, None)))
            }
            (Place::Global(global), Place::Shared(shared), Some(Via::Multicast(mode))) => {
                Route::Tma(tri!(Tma::load(self, global, shared, Some(mode))))
            }
            (Place::Global(global), Place::Shared(shared), Some(Via::TmaOn(barriers))) => {
                Route::Tma(tri!(Tma::signalling(self.target, global, shared, barriers)))
            }
            (Place::Shared(shared), Place::Global(global), None | Some(Via::Tma)) => {
                Route::Tma(tri!(Tma::store(self.target, global, shared)))
            }
            (Place::Shared(shared), Place::Registers(_, tv), _)
            | (Place::Registers(_, tv), Place::Shared(shared), _) => Route::Shared(tri!(
                SharedAccess::planned(self.target, shared, tv, store, via)
            )),
            (Place::Global(global), Place::Registers(_, tv), _)
            | (Place::Registers(_, tv), Place::Global(global), _) => {
                Route::Global(tri!(GlobalAccess::planned(global, tv, via)))
            }
            (Place::Tmem(part), Place::Registers(_, tv), None)
            | (Place::Registers(_, tv), Place::Tmem(part), None) => {
                Route::Tmem(tri!(TmemAccess::planned(part, tv, store)))
            }
            (Place::Shared(shared), Place::Tmem(part), None) => {
                Route::TmemFill(tri!(TmemFill::planned(self, shared, part)))
            }
            _ => return Err(wrong_spaces()),
        })
    }
}

const fn wrong_spaces() -> warpweave_layout::Text {
    format_message!(
        "this instruction does not copy between these spaces\n\
         help: TMA joins global and shared memory, cp.async and multicast only load, vectors \
         reach registers, and matrices join registers and shared memory"
    )
}

impl Plan {
    /// Plans a copy with the widest instruction that the two layouts and the declared alignment
    /// allow. A load into a pipeline's tile uses TMA; one into any other shared tile, cp.async by
    /// all of the CTA's workers.
    #[track_caller]
    pub const fn copy<T, S: CopiesTo<D>, D>(
        &self,
        source: Tensor<T, S>,
        destination: Tensor<impl CopiedFrom<T>, D>,
    ) -> Transfer<T, S, D> {
        self.transfer(None, source, destination)
    }

    /// Makes a TMA load of tf32 round each f32 to the nearest tf32, ties to even. Otherwise a copy
    /// keeps all 32 bits, and tensor cores drop the low 13.
    #[track_caller]
    pub const fn round_to_tf32<T>(
        &self,
        load: Transfer<T, space::Global, space::Shared>,
    ) -> Transfer<T, space::Global, space::Shared> {
        let planned = match load.route {
            Route::Tma(tma) => match tma.rounding() {
                Ok(tma) => Ok(Route::Tma(tma)),
                Err(why) => Err(why),
            },
            Route::Refused
            | Route::Tmem(_)
            | Route::TmemFill(_)
            | Route::CpAsync(_)
            | Route::Shared(_)
            | Route::Global(_) => Err(format_message!(
                "only TMA rounds as it loads\nhelp: `cast` the fragment to f32 and back to tf32"
            )),
        };
        Transfer {
            route: self.commit(self.state(), planned, Route::Refused),
            ..load
        }
    }

    /// Plans a copy with a named instruction, or refuses with the reason.
    #[track_caller]
    pub const fn copy_via<T, S: CopiesTo<D>, D>(
        &self,
        via: Via,
        source: Tensor<T, S>,
        destination: Tensor<impl CopiedFrom<T>, D>,
    ) -> Transfer<T, S, D> {
        self.transfer(Some(via), source, destination)
    }

    #[track_caller]
    const fn transfer<T, U, S, D>(
        &self,
        via: Option<Via>,
        source: Tensor<T, S>,
        destination: Tensor<U, D>,
    ) -> Transfer<T, S, D> {
        let mut state = self.state();
        let planned = state.route(via, &source.place, &destination.place);
        Transfer::new(
            self.commit(state, planned, Route::Refused),
            &destination.place,
        )
    }
}

impl<T> Transfer<T, space::Global, space::Shared> {
    /// Starts the copy. One thread starts TMA, and every thread cp.async. In a pipeline they do so
    /// between `acquire` and `commit`; else cp.async needs [`commit_loads`] and [`wait_loads`].
    ///
    /// Both need the window to start at a whole vector. cp.async falls back to ordinary loads and
    /// stores where it does not; TMA traps.
    #[track_caller]
    pub fn run(&self, from: impl Into<Window>, to: impl Into<Stage>) {
        mark();
        match &self.route {
            Route::Tma(tma) => tma.start_load(from.into(), to.into()),
            Route::CpAsync(copy) => copy.start(from.into(), to.into()),
            Route::Refused
            | Route::Tmem(_)
            | Route::TmemFill(_)
            | Route::Shared(_)
            | Route::Global(_) => refused(),
        }
    }

    /// Whether [`Transfer::reload`] would skip any rows of the tile at `from`.
    #[track_caller]
    pub fn overhangs(&self, from: impl Into<Window>) -> Val<bool> {
        mark();
        match &self.route {
            Route::Tma(tma) => tma.overhangs(from.into()),
            Route::Refused
            | Route::Tmem(_)
            | Route::TmemFill(_)
            | Route::CpAsync(_)
            | Route::Shared(_)
            | Route::Global(_) => false.into(),
        }
    }

    /// As [`Transfer::run`], but rows past the tensor's end may keep what the stage held, since TMA
    /// writes zeros several times more slowly than it copies. After a `run` of the same rows, those
    /// are zeros. It skips them in a tile that starts at a multiple of its rows, and may take a
    /// second tensor map.
    #[track_caller]
    pub fn reload(&self, from: impl Into<Window>, to: impl Into<Stage>) {
        mark();
        match &self.route {
            Route::Tma(tma) => tma.start_reload(from.into(), to.into()),
            Route::Refused
            | Route::Tmem(_)
            | Route::TmemFill(_)
            | Route::CpAsync(_)
            | Route::Shared(_)
            | Route::Global(_) => self.run(from, to),
        }
    }

    /// Asks L2 to fetch what a TMA copy would read; one thread calls it. With cp.async it does
    /// nothing. At the start of a body it runs while a [dependent launch](Plan::dependent_launch)
    /// still waits, which is safe: L2 sees later writes.
    #[track_caller]
    pub fn prefetch(&self, from: impl Into<Window>) {
        mark();
        if let Route::Tma(tma) = &self.route {
            tma.prefetch(from.into());
        }
    }
}

impl<T> Transfer<T, space::Shared, space::Global> {
    pub(crate) const fn tma(&self) -> Option<Tma> {
        match self.route {
            Route::Tma(tma) => Some(tma),
            Route::Refused
            | Route::Tmem(_)
            | Route::TmemFill(_)
            | Route::CpAsync(_)
            | Route::Shared(_)
            | Route::Global(_) => None,
        }
    }

    /// Starts the copy. One thread calls it, after the writers' [`fence_async_proxy`] and a
    /// barrier, and later [`commit_stores`] and [`wait_stores`].
    ///
    /// TMA cannot clip inside 16 bytes, nor start at a negative or a misaligned coordinate, so the
    /// thread stores such elements itself, slowly. A [`Store`](crate::Store) shares that work.
    ///
    /// [`fence_async_proxy`]: crate::fence_async_proxy
    #[track_caller]
    pub fn run(&self, from: impl Into<Stage>, to: impl Into<Window>) {
        self.start(from.into(), to.into(), false);
    }

    /// As `run`, but adds each element to what is there, atomically: TMA's reduce-add.
    #[track_caller]
    pub fn add(&self, from: impl Into<Stage>, to: impl Into<Window>) {
        self.start(from.into(), to.into(), true);
    }

    #[track_caller]
    fn start(&self, stage: Stage, window: Window, add: bool) {
        mark();
        let Some(tma) = self.tma() else {
            return refused();
        };
        let starts = tma.can_start(&window);
        tma.start_store(stage, window, starts, add);
        tma.store_rest(stage, window, starts, None, add);
    }
}

impl<T> Transfer<T, space::Shared, space::Registers> {
    /// Loads the stage, or its [`piece`](Stage::piece) if it is larger than the registers' tile.
    #[track_caller]
    pub fn run(&self, from: impl Into<Stage>) -> Fragment<T> {
        mark();
        match &self.route {
            Route::Shared(access) => self.retiled(access.load(from.into())),
            Route::Refused
            | Route::Tmem(_)
            | Route::TmemFill(_)
            | Route::Tma(_)
            | Route::CpAsync(_)
            | Route::Global(_) => refused_fragment(),
        }
    }
}

impl<T> Transfer<T, space::Registers, space::Shared> {
    /// As `run`, but adds each element to what is there, atomically.
    #[track_caller]
    pub fn add(&self, values: Fragment<T>, to: impl Into<Stage>) {
        mark();
        let Route::Shared(access) = &self.route else {
            return refused();
        };
        access.add(values, to.into());
    }

    /// Stores to the stage, or to its [`piece`](Stage::piece) if it is larger than the fragment.
    #[track_caller]
    pub fn run(&self, values: Fragment<T>, to: impl Into<Stage>) {
        mark();
        match &self.route {
            Route::Shared(access) => access.store(values, to.into()),
            Route::Refused
            | Route::Tmem(_)
            | Route::TmemFill(_)
            | Route::Tma(_)
            | Route::CpAsync(_)
            | Route::Global(_) => refused(),
        }
    }
}

impl<T> Transfer<T, space::Global, space::Registers> {
    /// Loads the tile.
    #[track_caller]
    pub fn run(&self, from: impl Into<Window>) -> Fragment<T> {
        mark();
        match &self.route {
            Route::Global(access) => self.retiled(access.load(from.into())),
            Route::Refused
            | Route::Tmem(_)
            | Route::TmemFill(_)
            | Route::Tma(_)
            | Route::CpAsync(_)
            | Route::Shared(_) => refused_fragment(),
        }
    }
}

impl<T> Transfer<T, space::Registers, space::Global> {
    /// Stores the tile.
    #[track_caller]
    pub fn run(&self, values: Fragment<T>, to: impl Into<Window>) {
        mark();
        match &self.route {
            Route::Global(access) => access.store(values, to.into()),
            Route::Refused
            | Route::Tmem(_)
            | Route::TmemFill(_)
            | Route::Tma(_)
            | Route::CpAsync(_)
            | Route::Shared(_) => refused(),
        }
    }
}

fn refused_fragment<T>() -> Fragment<T> {
    refused();
    Fragment::fresh(TvLayout::PLACEHOLDER, crate::element::Element::U32)
}
