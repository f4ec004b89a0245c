//! A grid, persistent or not, that walks the tiles of an output in bands.

use super::persistent::{for_each_from, persistent_grid};
use warpweave_ptx::{Axis, Op, Special, Type, Unary};

use crate::launch::{Expr, MAX_RANK};
use crate::message::{Planned, each, ensure, tri};
use crate::plan::{Dim, GlobalPart, Plan};
use crate::tensor::tv_layout::{distinct, tile_layout};
use crate::tensor::view::spans;
use crate::tensor::{Global, Window};
use crate::trace::builder::{call_back, emit, fail, mark, slot};
use crate::trace::deferred::defer;
use crate::trace::grid::{cluster_blocks, special};
use crate::trace::raw::{Kind, Raw};
use crate::trace::{
    Divisor, Val, block_in_cluster, cluster_index, launch_value, require, set_grid, when,
};

/// A wave of a large GPU covers about this many rows and columns, which keeps both operands in L2.
const BAND_ROWS: usize = 2048;
/// With no more columns, a wave covers whole bands and a part of the next.
const NARROW_COLUMNS: usize = 1536;

/// The GPCs of an H100. Its L2 serves a line once for requests that meet within one.
const GPCS: usize = 8;
/// With fewer rows in a tile, one or two usually cover M, and hardly any clusters share a tile of B.
const FEWEST_SHARING_ROWS: usize = 48;
/// L2 does not bound tiles whose M times N is this or more.
const LARGE_TILE: usize = 192 * 128;

/// The tiles of an output's first two modes, for each coordinate of its others.
#[derive(Clone, Copy, PartialEq)]
pub struct Tiles {
    pub(super) extents: [Dim; MAX_RANK],
    /// How far a tile reaches along each mode.
    pub(super) shape: [usize; MAX_RANK],
    pub(super) cluster: [usize; 2],
    /// Whether a CTA takes tile after tile, or only one.
    pub(super) is_persistent: bool,
}

/// Whether the body has made a window of a tile, and so sees its coordinates past the third.
#[derive(Default)]
struct SeesAllModes(bool);

/// Where a CTA's tile starts. In a cluster it may lie wholly past the edge.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Tile {
    /// Its first row.
    pub m: Val<i32>,
    /// Its first column.
    pub n: Val<i32>,
    /// Its coordinate in the third mode.
    pub batch: Val<i32>,
    /// Those in further modes, which only its [`Window`] has.
    pub(super) further: [Val<i32>; MAX_RANK - 3],
    /// From [`Tiles::for_each_between`]: the row at which its group ends, and so its [`Window`].
    pub end: Option<Val<i32>>,
}

impl From<Tile> for Window {
    fn from(tile: Tile) -> Window {
        slot(|SeesAllModes(sees)| *sees = true);
        let mut window = Window::from((tile.m, tile.n, tile.batch));
        window.origin[3..].copy_from_slice(&tile.further);
        window.ends[0] = tile.end;
        window
    }
}

/// How far a tile of `shape` reaches along each mode of `tensor`.
const fn steps(tensor: &GlobalPart, shape: [usize; 2]) -> Planned<[usize; MAX_RANK]> {
    tri!(tile_layout(shape));
    let mut steps = [1; MAX_RANK];
    let Some(view) = &tensor.view() else {
        (steps[0], steps[1]) = (shape[0], shape[1]);
        return Ok(steps);
    };
    let (tile, mut volume) = (tri!(tensor.tile(shape)), 1usize);
    steps = spans(&tile);
    each!(mode in MAX_RANK => { volume = volume.saturating_mul(steps[mode]) });
    ensure!(
        volume == distinct(&tile) as usize,
        "tiles of this view of `{tensor.name}`, {*view}, would leave gaps or overlap\n\
         help: schedule a view that covers a whole box, and use its tiles' windows with this one"
    );
    Ok(steps)
}

impl Plan {
    /// Cuts `tensor` into tiles of `shape`, for as many CTAs as the GPU holds at once. The tiles of
    /// a [view](Plan::view) are the boxes that it covers. Call it after [`Plan::cluster`].
    ///
    /// Past mode 2, only a tile's [`Window`] has its coordinates: `Window::from(tile).origin(3)`. A
    /// body that makes no such window gets the first tile of those modes, and walks them itself.
    #[track_caller]
    pub const fn persistent<T>(&self, tensor: Global<T>, shape: [usize; 2]) -> Tiles {
        Tiles {
            extents: tensor.part().extents,
            shape: self.or_placeholder(steps(tensor.part(), shape), [1; MAX_RANK]),
            cluster: self.settled_cluster(),
            is_persistent: true,
        }
    }

    /// As [`Plan::persistent`], with a CTA for each tile. That is usually faster for a kernel that
    /// memory bounds and that keeps nothing from one tile to the next.
    #[track_caller]
    pub const fn grid<T>(&self, tensor: Global<T>, shape: [usize; 2]) -> Tiles {
        Tiles {
            is_persistent: false,
            ..self.persistent(tensor, shape)
        }
    }

    /// As [`Plan::persistent`], for rows, columns and batches that are no tensor's.
    #[track_caller]
    pub const fn persistent_over(&self, extents: [Dim; 3], shape: [usize; 2]) -> Tiles {
        self.or_placeholder(tile_layout(shape), warpweave_layout::Layout::UNIT);
        let mut tiles = Tiles {
            extents: [Dim::fixed(1); MAX_RANK],
            shape: [1; MAX_RANK],
            cluster: self.settled_cluster(),
            is_persistent: true,
        };
        tiles.extents.split_at_mut(3).0.copy_from_slice(&extents);
        tiles.shape.split_at_mut(2).0.copy_from_slice(&shape);
        tiles
    }
}

impl Tiles {
    /// How many clusters' worth of tiles there are along `axis`.
    pub(super) fn along(&self, axis: usize) -> Expr {
        match self.shape[axis] * self.cluster.get(axis).unwrap_or(&1) {
            1 => self.extents[axis].into(),
            step => Expr::from(self.extents[axis]).div_ceil(step),
        }
    }

    /// How many clusters' worth of tiles there are.
    pub(super) fn count(&self) -> Expr {
        (1..MAX_RANK).fold(self.along(0), |count, mode| count * self.along(mode))
    }

    fn require_coordinates_to_fit(&self) {
        for axis in 0..2 {
            let end = self.along(axis) * (self.shape[axis] * self.cluster[axis]);
            require(
                end.at_most(i32::MAX),
                "the last tile must end before coordinate 2^31",
            );
        }
    }

    /// Gives the grid a cluster for each cluster's worth of tiles.
    pub(super) fn launch_each(&self) {
        self.require_coordinates_to_fit();
        let blocks = self.count() * cluster_blocks();
        require(
            blocks.clone().at_most(i32::MAX),
            "a grid has fewer than 2^31 CTAs",
        );
        set_grid([blocks, 1.into(), 1.into()]);
    }

    /// Sizes a persistent grid for `items`, and returns how many clusters it has.
    pub(super) fn launch(&self, items: Expr) -> Val<i32> {
        if !self.is_persistent {
            fail(
                "groups and stream-K deal out their work as they go, and `grid` gives each CTA one tile\n\
                 help: take the tiles from `persistent`",
            );
        }
        self.require_coordinates_to_fit();
        persistent_grid(items)
    }

    /// How many clusters' worth of tiles a band of a group has from top to bottom.
    pub(super) fn band_height(&self) -> usize {
        (BAND_ROWS / (self.shape[0] * self.cluster[0])).max(1)
    }

    /// The same without groups. The bands are even, since a low one would read all of B for a few
    /// rows. A narrow output goes row by row, since a band that two waves share is read twice.
    fn even_band_height(&self) -> Expr {
        let bands = ((Expr::from(self.extents[0]) + BAND_ROWS / 2) / BAND_ROWS).max(1);
        let is_narrow = Expr::from(self.extents[1]).at_most(NARROW_COLUMNS);
        let by_rows = is_narrow * Expr::from(2).at_most(bands.clone());
        by_rows.select(1, self.along(0).div_ceil(bands).max(1))
    }

    /// The number of this cluster's first item. Consecutive ones read the same tile of B, so they
    /// should share a GPC unless they multicast it. An idle GPU deals clusters out to its GPCs in
    /// turn, and a busy one gives a GPC that falls free a run of them. Pairs of clusters, from every
    /// round of such a deal, lie together in both cases.
    pub(super) fn first_item(&self) -> Val<i32> {
        let (index, [rows, columns, ..]) = (cluster_index(), self.shape);
        let shares_b = cluster_blocks() > 1 && self.cluster[0] == 1 && rows >= FEWEST_SHARING_ROWS;
        if !(self.is_persistent && shares_b && rows.saturating_mul(columns) < LARGE_TILE) {
            return index;
        }
        let clusters = special(Special::Clusters(Axis::X), 1 << 31);
        let earlier_gpcs = index % GPCS / 2 * 2;
        let earlier = earlier_gpcs * (clusters / GPCS) + earlier_gpcs.min(clusters % GPCS);
        (earlier + index / GPCS * 2 + index % 2).natural()
    }

    /// This CTA's tile in the cluster's worth at `row`, and at `column` of `band`'s walk.
    pub(super) fn place(&self, [band, row, column]: [Val<i32>; 3], batch: Val<i32>) -> Tile {
        // Every other band runs backwards, and so starts on columns that L2 still holds.
        let column = (band & 1)
            .eq(0)
            .select::<i32>(column, launch_value(self.along(1)) - 1 - column);
        let ([cluster_m, cluster_n], [block_m, block_n]) = match self.cluster {
            // Under split-K, a whole cluster has one tile.
            [1, 1] => ([1, 1], [0.into(); 2]),
            cluster => (cluster, block_in_cluster()),
        };
        let tile = Tile {
            m: ((row * cluster_m + block_m) * self.shape[0]).natural(),
            n: ((column * cluster_n + block_n) * self.shape[1]).natural(),
            batch,
            further: [0.into(); MAX_RANK - 3],
            end: None,
        };
        crate::tensor::coverage::note_tile(
            [tile.m, tile.n],
            [self.extents[0], self.extents[1]],
            [self.shape[0], self.shape[1]],
        );
        tile
    }

    /// This CTA's tile in the cluster's worth numbered `index`.
    pub(super) fn locate(&self, index: Val<i32>) -> Tile {
        let (rows, columns) = (self.along(0), self.along(1));
        let height = self.even_band_height();
        let (mut index, mut outer) = (index, [Val::from(0); MAX_RANK]);
        for mode in (2..MAX_RANK)
            .rev()
            .filter(|&mode| self.along(mode).constant() != Some(1))
        {
            let faster = (2..mode).fold(&rows * &columns, |count, mode| count * self.along(mode));
            let tile;
            (tile, index) = Divisor::new(faster).div_rem(index);
            outer[mode] = (tile * self.shape[mode]).natural();
        }
        let [_, _, batch, further @ ..] = outer;
        let tile_at = |place| Tile {
            further,
            ..self.place(place, batch)
        };
        if columns.constant() == Some(1) {
            return tile_at([0.into(), index, 0.into()]);
        }
        let (band, within) = Divisor::new(&columns * &height).div_rem(index);
        let is_short = band.eq(launch_value(&rows / &height));
        let (full, short) = (
            Divisor::new(&height).div_rem(within),
            Divisor::new((rows % &height).max(1)).div_rem(within),
        );
        let (column, row) = (
            is_short.select::<i32>(short.0, full.0),
            is_short.select::<i32>(short.1, full.1),
        );
        tile_at([band, band * launch_value(height) + row, column])
    }

    /// Runs `body` for `tile`. A body that never makes a window of a tile cannot tell tiles apart
    /// past the third mode, and walks those modes itself: it gets only their first tile.
    pub(super) fn visit(tile: Tile, body: impl Fn()) {
        let is_first = tile
            .further
            .iter()
            .fold(Val::from(true), |all, at| all & at.eq(0));
        if is_first.raw.known().is_some() {
            return call_back(body);
        }
        let sees_all = Raw::fresh(Kind::Bool);
        let dst = sees_all.reg();
        defer(move || {
            let src = slot(|SeesAllModes(sees)| *sees).into();
            emit(Op::Unary {
                kind: Unary::Mov,
                ty: Type::Pred,
                dst,
                src,
            });
        });
        when(Val::new(sees_all) | is_first, body);
    }

    /// The first tile that [`Tiles::for_each`] gives this CTA, to prefetch. It sets no grid.
    #[track_caller]
    pub fn first(&self) -> Tile {
        mark();
        self.locate(self.first_item())
    }

    /// Runs `body` for each of this CTA's tiles. Every role sees the same ones, in the same order.
    #[track_caller]
    pub fn for_each(&self, body: impl Fn(Tile)) {
        mark();
        let visit = |index| {
            let tile = self.locate(index);
            Tiles::visit(tile, || body(tile));
        };
        if self.is_persistent {
            self.launch(self.count());
            return for_each_from(self.first_item(), self.count(), visit);
        }
        self.launch_each();
        visit(cluster_index());
    }
}
