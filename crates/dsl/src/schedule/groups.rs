//! Tiles of groups of rows whose sizes only the GPU knows.

use super::{Tile, Tiles};
use crate::launch::Expr;
use crate::plan::Dim;
use crate::tensor::Global;
use crate::trace::builder::{call_back, fail, mark};
use crate::trace::control::repeat;
use crate::trace::{Divisor, S32, U32, Val, Var, cluster_index, launch_value, require, when};

/// The groups that a thread looks through at once for its next tile. Their loads and arithmetic
/// overlap, which is several times as fast as one group after another.
const LOOKAHEAD: usize = 8;

/// What a vector tells of each group.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Given {
    Size,
    /// The rows after the last end are one more group.
    End,
}

/// A thread's place among the groups, whose tiles are numbered in one sequence.
pub(super) struct Walk {
    tiles: Tiles,
    vector: Global<i32>,
    given: Given,
    /// How many the grid has.
    pub(super) clusters: Val<i32>,
    group: Var<Val<i32>>,
    /// That group's first row, and the number of its first tile.
    first_row: Var<Val<i32>>,
    first_tile: Var<Val<i32>>,
}

impl Tiles {
    /// As [`Tiles::for_each`], for a matrix whose rows fall into consecutive groups of `sizes`.
    ///
    /// A tile never spans two groups. Its `batch` is its group, and `body` also
    /// gets the row at which that group ends, for [`Window::until_row`](crate::Window::until_row).
    /// A negative size counts as 0, and the groups end with the matrix's last row at the latest.
    #[track_caller]
    pub fn for_each_in_groups(&self, sizes: Global<i32>, body: impl Fn(Tile, Val<i32>)) {
        mark();
        Walk::start(self, sizes, Given::Size).in_turn(body);
    }

    /// As [`Tiles::for_each_in_groups`], for groups that are given by the row at which each ends.
    ///
    /// A tile's [`Window`](crate::Window) stops at its group's end, so TMA takes its coordinates
    /// instead. An end before the previous one makes an empty group. The rows after the last end
    /// are one more group, whose number is the count of `ends`.
    #[track_caller]
    pub fn for_each_between(&self, ends: Global<i32>, body: impl Fn(Tile)) {
        mark();
        Walk::start(self, ends, Given::End).in_turn(|tile, end| {
            body(Tile {
                end: Some(end),
                ..tile
            })
        });
    }
}

impl Walk {
    /// Sizes the grid too.
    #[track_caller]
    pub(super) fn start(tiles: &Tiles, vector: Global<i32>, given: Given) -> Walk {
        let (extents, groups) = (tiles.extents, vector.extent(0));
        let is_one = |extent: &Dim| *extent == Dim::fixed(1);
        let batches_are_groups = is_one(&extents[2]) || extents[2] == groups;
        if !batches_are_groups
            || !extents[3..].iter().all(is_one)
            || !vector.part().extents[1..].iter().all(is_one)
        {
            fail(
                "groups divide the rows of one matrix by one vector of sizes, and this has further modes\n\
                 help: schedule with `persistent_over`, and walk those modes in the body",
            );
        }
        require(
            (Expr::from(extents[0]) + tiles.shape[0] * tiles.cluster[0]).at_most(i32::MAX),
            "the last tile must end before coordinate 2^31",
        );
        let zero = || Var::new(Val::from(0));
        Walk {
            tiles: *tiles,
            vector,
            given,
            clusters: tiles.launch((tiles.along(0) + groups) * tiles.along(1)),
            group: zero(),
            first_row: zero(),
            first_tile: zero(),
        }
    }

    /// The clusters take the tiles in turn.
    fn in_turn(&self, body: impl Fn(Tile, Val<i32>)) {
        let number = Var::new(cluster_index());
        repeat(|| {
            let ((tile, end), exists) = (self.find(number.get()), !self.has_ended());
            when(exists, || call_back(|| body(tile, end)));
            number.update(|number| number + self.clusters);
            exists
        });
    }

    /// Whether the last [`Walk::find`] was for a number past all tiles.
    pub(super) fn has_ended(&self) -> Val<bool> {
        let last = self.vector.extent(0).get() - usize::from(self.given == Given::Size);
        self.group.get().gt(last)
    }

    /// How many clusters' worth of tiles these rows have from top to bottom.
    fn height(&self, rows: Val<i32>) -> Val<i32> {
        let step = self.tiles.shape[0] * self.tiles.cluster[0];
        (rows + (step - 1)).natural() / step
    }

    /// Where the group that is `ahead` of the present one ends, if it starts at the row `first`.
    fn end(&self, (group, ahead): (Val<i32>, usize), first: Val<i32>) -> Val<i32> {
        let exists = (self.vector.extent(0).get() - group).gt(ahead);
        let told = self.vector.at(group).offset(ahead).only_if(exists).load();
        let rows = self.tiles.extents[0].get();
        match self.given {
            Given::Size => first + told.min(rows - first).max(0),
            Given::End => exists.select(told.min(rows), rows).max(first),
        }
    }

    /// Passes the next groups, up to the one that has tile `number`. Returns whether it passed all
    /// that it looked at, and else the row at which that one ends.
    fn advance(&self, number: Val<i32>) -> (Val<bool>, Val<i32>) {
        let (group, columns) = (
            self.group.get().natural(),
            launch_value(self.tiles.along(1)),
        );
        let (mut row, mut tile) = (self.first_row.get(), self.first_tile.get());
        let (mut passes, mut own_end) = (Val::from(true), row);
        for ahead in 0..LOOKAHEAD {
            let end = self.end((group, ahead), row);
            (row, tile) = (end, tile + self.height(end - row) * columns);
            (own_end, passes) = (passes.select(end, own_end), number.ge(tile));
            self.first_row.update(|first| passes.select(row, first));
            self.first_tile.update(|first| passes.select(tile, first));
            (self.group).update(|own| passes.select(group + (ahead + 1), own));
        }
        (passes, own_end)
    }

    /// This CTA's tile in the cluster's worth of this `number`, and the row at which its group ends.
    /// Numbers must not decrease.
    pub(super) fn find(&self, number: Val<i32>) -> (Tile, Val<i32>) {
        let end = Var::new(Val::from(0));
        repeat(|| {
            let (passed_all, own_end) = self.advance(number);
            end.set(own_end);
            passed_all & !self.has_ended()
        });
        let (first, end, most) = (self.first_row.get(), end.get(), self.tiles.band_height());
        let in_band = Divisor::new(self.tiles.along(1) * most);
        let (band, within) = in_band.div_rem(number - self.first_tile.get());
        let height = (self.height(end - first) - band * most).min(most).max(1);
        let column = (within.cast(U32) / height.cast(U32)).cast(S32);
        let place = [band, band * most + within - column * height, column];
        let tile = self.tiles.place(place, self.group.get().natural());
        let m = (first + tile.m).natural();
        (Tile { m, ..tile }, end)
    }
}
