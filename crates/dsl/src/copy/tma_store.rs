//! TMA stores, and the elements that they leave to the threads.
//!
//! TMA clips the contiguous mode only to whole 16 bytes, and cannot start at a negative or a
//! misaligned coordinate. So its map ends at the last whole 16 bytes, and threads store the rest.
//! They also store a box that its window cuts short, since TMA clips only at the tensor's edge.

use warpweave_ptx::{Group, Op};

use super::tma::Tma;
use crate::element::Element;
use crate::launch::Expr;
use crate::plan::Role;
use crate::sync::Stage;
use crate::sync::usage::Use;
use crate::tensor::view::spans;
use crate::tensor::{Window, coverage, within};
use crate::trace::builder::{at_exit, emit, fail, mark};
use crate::trace::pointer::check_adds_atomically;
use crate::trace::{Dyn, Pointer, Val, Var, launch_value, require, space, when, while_loop};

fn check_adds(element: Element) {
    check_adds_atomically(element);
    if element.bits() == 64 {
        fail(format!(
            "TMA cannot add {element}\nhelp: use `atomic_add`, or `store_direct`"
        ));
    }
}

impl Tma {
    fn vector(&self) -> usize {
        self.global.count_in(16)
    }

    /// Whether a store can start at `window`, and so at its later pieces.
    pub(crate) fn can_start(&self, window: &Window) -> Val<bool> {
        let aligned = (window.origin[self.unit_mode()] & (self.vector() - 1)).eq(0);
        (window.origin[..self.global.rank].iter()).fold(aligned, |all, start| all & start.ge(0))
    }

    /// Whether [`Tma::store_lines`] can stand in for TMA wherever `window` cuts a box short.
    pub(crate) fn can_store_lines(&self, window: &Window) -> bool {
        self.global.view.is_none() && window.rows.is_none() && window.ends[self.inner].is_none()
    }

    /// Whether TMA has a part in a store that `starts`. An empty map must not be used.
    fn takes_part(&self, starts: Val<bool>) -> Val<bool> {
        match self.is_trimmed {
            true => starts & launch_value(self.reach(self.unit_mode())).gt(0),
            false => starts,
        }
    }

    /// One thread calls it. `starts` is [`Tma::can_start`].
    pub(crate) fn start_store(&self, stage: Stage, window: Window, starts: Val<bool>, add: bool) {
        let (global, cache) = (&self.global, self.global.cache);
        if add {
            check_adds(global.element);
        }
        self.shared.note(Use::AsyncRead);
        // Shared memory must outlive the stores that read it.
        at_exit::<Tma>(|| wait_stores(0));
        coverage::note_store(global, &window, self.shared.shape());
        if global.whole_vectors {
            require(
                (Expr::from(global.extents[self.unit_mode()]) % self.vector()).equals(0),
                format!(
                    "the contiguous extent of `{}` must be a multiple of 16 bytes",
                    global.name
                ),
            );
        }
        let (map, boxes) = (self.map().reg(), self.boxes(window, stage));
        when(self.takes_part(starts), || {
            for (address, corner) in &boxes {
                emit(Op::TensorStore {
                    map,
                    coords: corner.coords.clone(),
                    src: address.address(),
                    add,
                    cache,
                });
            }
        });
    }

    /// Whether the element at `window` lies in the tensor, and before the window's ends.
    fn is_inside(&self, window: &Window, also: Val<bool>) -> Val<bool> {
        let (at, extents) = (window.origin, self.global.extents);
        let in_tensor = (0..self.global.rank).map(|mode| within(at[mode], extents[mode].get()));
        let in_window = (window.ends.iter().zip(at)).filter_map(|(end, at)| Some(at.lt((*end)?)));
        in_tensor.chain(in_window).fold(also, |all, one| all & one)
    }

    /// Stores by vectors what TMA would, but only the contiguous lines before the end of `window`,
    /// at which a store [can start](Tma::can_start). It is a loop, to take few registers.
    pub(crate) fn store_lines(&self, stage: Stage, window: Window, team: Role) {
        let (global, outer, shape) = (&self.global, 1 - self.inner, self.shared.shape());
        let (Some(end), first) = (window.ends[outer], window.origin[outer]) else {
            return;
        };
        self.shared.note(Use::Load);
        let (lines, vectors) = (
            (end.max(first) - first).min(shape[outer]),
            shape[self.inner] / self.vector(),
        );
        let (index, reach) = (
            Var::new(team.thread()),
            launch_value(self.reach(self.inner)),
        );
        let store_vector = || {
            let mut place = [index.get().natural() / vectors; 2];
            place[self.inner] = index.get().natural() % vectors * self.vector();
            let at = global.moved(window.unbounded(), place);
            let inside = self.is_inside(&at, at.origin[self.inner].lt(reach));
            let (address, access) = self.shared.address_of(stage, place);
            let words = access.load(address, 16, Element::U32, true.into());
            (global.access()).store(global.address(&at.origin).raw, 16, &words, inside);
            index.update(|index| index + team.threads());
        };
        while_loop(|| index.get().lt(lines * vectors), store_vector);
    }

    /// Stores what [`Tma::start_store`] leaves, by a `team` or else by the calling thread. It is a
    /// loop, to take few registers: most tiles never run it.
    pub(crate) fn store_rest(
        &self,
        stage: Stage,
        window: Window,
        starts: Val<bool>,
        team: Option<Role>,
        add: bool,
    ) {
        if !self.is_trimmed && starts.raw.known() == Some(1) {
            return;
        }
        let (global, unit, shape) = (&self.global, self.unit_mode(), self.shared.shape());
        let (length, rows) = (shape[self.inner], shape[1 - self.inner]);
        let by_tma = self.takes_part(starts);
        let (start, end) = (window.origin[unit], global.extents[unit].get());
        let done = by_tma.select::<i32>(launch_value(self.reach(unit)), 0);
        let tile = global.tile(shape).unwrap_or(warpweave_layout::Layout::UNIT);
        // Unless a row is one run of the contiguous mode, any of its elements may be left.
        let is_run = [spans(&tile)[unit], spans(&tile.mode(self.inner))[unit]] == [length; 2]
            && tile.mode(self.inner).leaf(0).extent as usize == length;
        let [first, last] = match is_run {
            true => [done, end].map(|edge| (edge - start).max(0).min(length)),
            false => [0.into(), length.into()],
        };
        let is_left = done.lt(end) & (start + spans(&tile)[unit]).gt(done);
        when(is_left, || {
            self.shared.note(Use::Load);
            // Two elements of 4 bits move as one byte.
            let pair = global.per_address();
            let element = if pair > 1 {
                Element::U8
            } else {
                global.element
            };
            let [first, last] = [first, last].map(|edge| global.addresses_along(unit, edge));
            let index = Var::new(first * rows + team.map_or(0.into(), Role::thread));
            let store_one = || {
                let mut place = [index.get().natural() % rows; 2];
                place[self.inner] = index.get().natural() / rows * pair;
                let moved @ Window { origin: at, .. } = global.moved(window, place);
                let inside = self.is_inside(&moved, at[unit].ge(done));
                let (address, access) = self.shared.address_of(stage, place);
                let value = Pointer::<Dyn, space::Shared>::new(address, element, access).load();
                let pointer =
                    Pointer::<Dyn>::new(global.address(&at).raw, element, global.access())
                        .only_if(inside);
                match add {
                    true => _ = pointer.fetch_add(value),
                    false => pointer.store(value),
                }
                index.update(|index| index + team.map_or(1, Role::threads));
            };
            while_loop(|| index.get().lt(last * rows), store_one);
        });
    }
}

/// Closes a group of the TMA stores that this thread has started.
#[track_caller]
pub fn commit_stores() {
    mark();
    emit(Op::Commit(Group::Bulk));
}

/// Waits until all but the newest `pending` of this thread's groups have read their shared memory.
#[track_caller]
pub fn wait_stores(pending: usize) {
    mark();
    emit(Op::WaitBulkRead {
        pending: pending as u32,
    });
}
