//! TMA: tensor maps and boxes, derived from a shared tile's layout.

mod edge;
mod im2col;

use warpweave_layout::{Element, Layout, coalesce};
use warpweave_ptx::{Needs, Op, Operand, Target};

use super::shared::common_stride;
use crate::launch::{Expr, MAX_RANK, Parameter, TensorMap};
use crate::message::{Planned, algebra, each, ensure, tri};
use crate::plan::state::shape_of;
use crate::plan::{Compact, GlobalPart, SharedPart, State, available};
use crate::sync::usage::Use;
use crate::sync::{Mbarrier, Mbarriers, Stage};
use crate::tensor::Window;
use crate::tensor::tv_layout::{axis_of, gcd};
use crate::tensor::view::spans;
use crate::trace::builder::{emit, fail};
use crate::trace::grid::parameter;
use crate::trace::raw::{Kind, Raw};
use crate::trace::{Val, block_in_cluster, when};

const LONGEST_BOX: usize = 256;
const MOST_MODES: usize = 5;
const MOST_BOXES: i64 = 64;

#[derive(Clone, Copy)]
pub(crate) struct Tma {
    pub(super) global: GlobalPart,
    pub(super) shared: SharedPart,
    /// The mode of the tile that is contiguous.
    pub(super) inner: usize,
    shape: [usize; 2],
    /// From a row of one CTA's slice of a box to its step in the tensor.
    rows: Compact,
    /// Whether the map ends at the last whole 16 bytes of the contiguous mode.
    pub(super) is_trimmed: bool,
    /// What a load signals, if not a pipeline.
    barriers: Option<Mbarriers>,
    /// From a box to its offset.
    boxes: Layout,
    /// The mode of the cluster along which CTAs share the tile, and the cluster's shape.
    multicast: Option<(usize, [usize; 2])>,
    /// The parts of a box that the CTAs of a multicast load. If 1, they take turns at whole boxes.
    slices: usize,
    /// Whether it rounds to tf32.
    rounds: bool,
}

/// Where a box starts, innermost first.
#[derive(Clone)]
pub(super) struct Corner {
    pub(super) coords: Vec<Operand>,
    /// Empty, but in im2col mode.
    offsets: Vec<Operand>,
}

/// The largest divisor of `extent` that a box can have and that is a multiple of `unit`, or 0.
const fn box_extent(extent: usize, unit: usize) -> usize {
    let mut candidate = if extent < LONGEST_BOX {
        extent
    } else {
        LONGEST_BOX
    } / unit
        * unit;
    while candidate > 0 && !extent.is_multiple_of(candidate) {
        candidate -= unit;
    }
    candidate
}

/// How many of a tile's first `rows` make a box: each step is to the next element of a new mode.
const fn boxable(rows: &Layout, global: &GlobalPart) -> usize {
    let (mut used, mut count) = ([false; MAX_RANK], 1);
    if let Some(unit) = global.unit_mode {
        used[unit] = true;
    }
    each!(i in rows.leaf_count() => {
        let leaf = rows.leaf(i);
        if leaf.stride != 1 || used[axis_of(leaf)] {
            break;
        }
        (used[axis_of(leaf)], count) = (true, count * leaf.extent as usize);
    });
    count
}

impl Tma {
    pub(super) const fn store(
        target: Target,
        global: &GlobalPart,
        shared: &SharedPart,
    ) -> Planned<Tma> {
        ensure!(
            global.im2col.is_none(),
            "TMA only loads through an im2col view, and this stores to `{global.name}`\n\
             help: store from registers, with `store_direct`"
        );
        let tma = tri!(Tma::sliced(target, global, shared, 1));
        let is_whole = match global.extents[tma.unit_mode()].constant() {
            Some(extent) => extent.is_multiple_of(global.count_in(16)),
            None => false,
        };
        Ok(Tma {
            is_trimmed: !is_whole && !global.whole_vectors,
            ..tma
        })
    }

    pub(super) const fn signalling(
        target: Target,
        global: &GlobalPart,
        shared: &SharedPart,
        barriers: Mbarriers,
    ) -> Planned<Tma> {
        tri!(global.check_unpadded("TMA"));
        Ok(Tma {
            barriers: Some(barriers),
            ..tri!(Tma::sliced(target, global, shared, 1))
        })
    }

    pub(super) const fn unit_mode(&self) -> usize {
        match self.global.unit_mode {
            Some(mode) => mode,
            None => 0,
        }
    }

    pub(super) const fn load(
        state: &mut State,
        global: &GlobalPart,
        shared: &SharedPart,
        multicast: Option<usize>,
    ) -> Planned<Tma> {
        tri!(global.check_unpadded("TMA"));
        state.cluster_is_used |= multicast.is_some();
        let slices = match multicast {
            Some(mode @ (0 | 1)) => state.cluster[mode],
            Some(mode) => {
                return Err(crate::format_message!(
                    "a cluster has modes 0 and 1, not {mode}\n\
                     help: multicast A along mode 1, and B along mode 0"
                ));
            }
            None => 1,
        };
        let mut tma = match Tma::sliced(state.target, global, shared, slices) {
            Ok(tma) => tma,
            Err(_) => tri!(Tma::sliced(state.target, global, shared, 1)),
        };
        let ring = match shared.ring {
            Some(index) => state.rings.get_mut(index),
            None => None,
        };
        let Some(ring) = ring else {
            return Err(crate::format_message!(
                "a TMA load signals a pipeline, and `{shared.name}` is in none\n\
                 help: declare it with `staged`, or name its mbarriers with `Via::TmaOn`"
            ));
        };
        if let (Some(mode), 2..) = (multicast, slices) {
            ring.clustered = true;
            tma.multicast = Some((mode, state.cluster));
        }
        Ok(tma)
    }

    /// The boxes of a tile, each cut into `slices` along its outer mode.
    const fn sliced(
        target: Target,
        global: &GlobalPart,
        shared: &SharedPart,
        slices: usize,
    ) -> Planned<Tma> {
        tri!(available(
            target,
            Needs::TMA,
            "TMA",
            "copy with cp.async or through registers"
        ));
        let (name, pair) = (global.name, global.per_address());
        let (inner, tile) = (
            tri!(global.check_contiguous("TMA")),
            tri!(global.tile(shared.shape())),
        );
        ensure!(
            global.rank <= MOST_MODES,
            "TMA takes tensors of up to {MOST_MODES} modes, and `{name}` has {global.rank}\n\
             help: merge modes that are contiguous, or copy with cp.async"
        );
        ensure!(
            global.alignment >= 16,
            "TMA needs `{name}` aligned to 16 bytes, and it is declared with {global.alignment}\n\
             help: declare it with `.aligned(16)`, or use the threads' own loads and stores"
        );
        let swizzle = tri!(shared.hardware_swizzle("TMA"));
        let row = algebra!(coalesce(shared.layout.mode(inner).unswizzled())).leaf(0);
        ensure!(
            row.stride == 1,
            "`{name}` is contiguous in mode {inner}, and `{shared.name}`, {shared.layout}, is \
             not; TMA does not transpose\n\
             help: make the shared tile contiguous in mode {inner}"
        );
        let length = gcd(
            row.extent as usize,
            algebra!(coalesce(tile.mode(inner))).leaf(0).extent as usize,
        );
        let line_bytes = global.bytes_of(length);
        ensure!(
            swizzle == 16 || line_bytes == swizzle,
            "a TMA box of `{shared.name}` would have {line_bytes} inner bytes, and its swizzle \
             spans {swizzle}\n\
             help: `tile_to_shape` an atom whose rows have {swizzle} bytes"
        );
        let mut shape = [1; 2];
        shape[inner] = box_extent(length / pair, 16 / global.bytes()) * pair;
        ensure!(
            shape[inner] > 0,
            "a TMA box of `{shared.name}` would have {line_bytes} inner bytes, and needs a \
             multiple of 16\n\
             help: use a wider tile"
        );
        tri!(im2col::check_box(global, shared, shape[inner]));
        let rows = algebra!(coalesce(shared.layout.mode(1 - inner).unswizzled())).leaf(0);
        let alignment = if swizzle == 16 { 128 } else { 8 * swizzle };
        if rows.stride as usize == shape[inner] {
            let together = alignment / gcd(alignment, global.bytes_of(shape[inner]));
            let whole = gcd(
                rows.extent as usize,
                boxable(&algebra!(coalesce(tile.mode(1 - inner))), global),
            );
            shape[1 - inner] = if slices == 1 && whole <= LONGEST_BOX {
                whole
            } else {
                box_extent(whole, together * slices)
            };
            ensure!(
                shape[1 - inner] > 0,
                "TMA moves the {whole} rows of `{shared.name}` in {slices} slices of at most \
                 256, each a multiple of {together}\n\
                 help: use a multiple of {} rows",
                together * slices
            );
        }
        let boxes = tri!(shared.divided(shape))[1];
        ensure!(
            boxes.size() <= MOST_BOXES
                && shape[1 - inner].is_multiple_of(slices)
                && common_stride(&boxes, global.count_in(alignment)) == global.count_in(alignment),
            "TMA writes dense boxes at multiples of {alignment} bytes, and `{shared.name}`, \
             {shared.layout}, falls into {boxes.size()} boxes of {shape} at {boxes}\n\
             help: leave out the padding, and use a swizzle from `smem_atom`"
        );
        ensure!(
            common_stride(&shared.whole_tiles(), global.count_in(alignment))
                == global.count_in(alignment),
            "TMA needs each tile at a multiple of {alignment} bytes, and those of `{shared.name}` start at {shared.whole_tiles()}\n\
             help: use larger tiles, or a narrower swizzle"
        );
        let mut slice = shape;
        slice[1 - inner] /= slices;
        Ok(Tma {
            rows: tri!(Compact::new(&algebra!(Layout::from_modes(&[tri!(
                global.tile(slice)
            )
            .mode(1 - inner)])))),
            is_trimmed: false,
            barriers: None,
            global: *global,
            shared: *shared,
            inner,
            shape,
            boxes,
            multicast: None,
            slices,
            rounds: false,
        })
    }

    pub(super) const fn rounding(self) -> Planned<Tma> {
        ensure!(
            self.global.element.is(Element::TF32),
            "TMA rounds only tf32, and `{self.global.name}` holds {self.global.element}\n\
             help: declare it as TF32"
        );
        Ok(Tma {
            rounds: true,
            ..self
        })
    }

    /// This CTA's place among those that share the tile, and their number.
    fn sharers(&self) -> (Val<i32>, usize) {
        (self.multicast).map_or((0.into(), 1), |(mode, cluster)| {
            (block_in_cluster()[mode], cluster[mode])
        })
    }

    /// The tensor's modes, innermost first: those of a box in its order, and then the others.
    fn modes(&self) -> impl Iterator<Item = usize> {
        let rows = self.rows.layout();
        let rows = (0..rows.leaf_count()).map(|i| rows.leaf(i));
        let mut modes = vec![self.unit_mode()];
        modes.extend(rows.filter(|leaf| leaf.extent > 1).map(axis_of));
        let others: Vec<usize> = (0..self.global.rank)
            .filter(|mode| !modes.contains(mode))
            .collect();
        modes.into_iter().chain(others)
    }

    /// The extent of `mode` in the map.
    pub(super) fn reach(&self, mode: usize) -> Expr {
        let (extent, vector) = (
            Expr::from(self.global.extents[mode]),
            self.global.count_in(16),
        );
        match self.is_trimmed && mode == self.unit_mode() {
            true => extent / vector * vector,
            false => extent,
        }
    }

    fn tensor_map(&self) -> TensorMap {
        let (global, swizzle) = (
            &self.global,
            self.shared.hardware_swizzle("TMA").unwrap_or(16),
        );
        let mut extents = spans(&self.rows.layout());
        extents[self.unit_mode()] = self.shape[self.inner] / global.per_address();
        // Hopper's TMA knows no elements of 4 bits, so the map is of their bytes.
        let is_packed = global.per_address() > 1;
        let reach = |mode| match is_packed && mode == self.unit_mode() {
            true => self.reach(mode) / global.per_address(),
            false => self.reach(mode),
        };
        TensorMap {
            tensor: global.name.into(),
            // As tf32 the map would round what it moves.
            element: if global.element == Element::TF32 && !self.rounds {
                Element::F32
            } else if is_packed {
                Element::U8
            } else {
                global.element
            },
            extents: self.modes().map(reach).collect(),
            byte_strides: self
                .modes()
                .skip(1)
                .map(|mode| global.byte_stride(mode))
                .collect(),
            box_extents: self.modes().map(|mode| extents[mode] as u32).collect(),
            swizzle_bytes: if swizzle == 16 { 0 } else { swizzle as u32 },
        }
    }

    pub(super) fn map(&self) -> Raw {
        let (global, map) = (&self.global, self.tensor_map());
        let map = match global.images() {
            Some(images) => im2col::map(&images, map),
            None => Parameter::TensorMap(map),
        };
        parameter(&format!("{}_map", global.name), map, Kind::U64)
    }

    /// The shared address and the coordinates of this CTA's slice of each box.
    pub(super) fn boxes(&self, window: Window, stage: Stage) -> Vec<(Raw, Corner)> {
        if !window.is_plain() {
            fail(
                "TMA clips only at a tensor's edge, and this window ends sooner or gathers rows\nhelp: copy it with cp.async or through registers",
            );
        }
        let (outer, [rows, _]) = (1 - self.inner, shape_of(&self.boxes));
        let slice = match self.slices {
            1 => 0.into(),
            _ => self.sharers().0 * (self.shape[outer] / self.slices),
        };
        let at = self
            .shared
            .locate(stage, &self.shared.whole_tiles(), 1)
            .local("TMA");
        let first = Val::<i32>::new(self.shared.address(&at, 0.into(), 0))
            + slice * self.shared.bytes_of(self.shape[self.inner]);
        let place = |index: usize| {
            let mut place =
                [index % rows * self.shape[0], index / rows * self.shape[1]].map(Val::from);
            place[outer] = place[outer] + slice;
            let at = self.global.moved(window, place).origin;
            self.global.check_whole_bytes(&[at[self.unit_mode()]]);
            let coordinate = |mode| self.global.addresses_along(mode, at[mode]).raw.operand();
            let address = first + self.shared.bytes_of(self.boxes.at(index as i64) as usize);
            let corner = match self.global.images() {
                Some(images) => self.corner_in(&images, [at[0], at[1]]),
                None => Corner {
                    coords: self.modes().map(coordinate).collect(),
                    offsets: Vec::new(),
                },
            };
            (address.raw, corner)
        };
        (0..self.boxes.size() as usize).map(place).collect()
    }

    /// The CTAs that share this CTA's tile, one bit each.
    fn receivers(&self) -> Option<Operand> {
        let (mode, cluster) = self.multicast?;
        let steps = [1, cluster[0]];
        let first: usize = (0..cluster[mode])
            .map(|block| 1 << (block * steps[mode]))
            .sum();
        let mask = Val::<i32>::from(first) << (block_in_cluster()[1 - mode] * steps[1 - mode]);
        Some(mask.raw.halves(Kind::One(Element::F16))[0].operand())
    }

    fn check_start(&self, window: Window) {
        if let Some(start) = window.origin[self.unit_mode()].constant()
            && start % self.global.count_in(16) as i32 != 0
        {
            fail(format!(
                "TMA loads from a multiple of 16 bytes, and this starts at element {start} of `{}`\n\
                 help: copy it with cp.async or through registers",
                self.global.name
            ));
        }
    }

    pub(super) fn start_load(&self, window: Window, stage: Stage) {
        self.check_start(window);
        let bytes = self.shared.bytes_of(self.shared.layout.size() as usize);
        let barrier = match self.barriers.map(|barriers| barriers.at(stage.index)) {
            Some(barrier) => {
                barrier.expect_bytes(bytes);
                barrier
            }
            None => {
                crate::sync::pipeline::promise(self.shared.ring.unwrap_or(0), stage, bytes.into())
            }
        };
        let start = || self.issue(self.map(), self.boxes(window, stage).iter(), barrier);
        self.in_turn(stage, start);
    }

    /// Runs `start` in each CTA that loads a part of this stage.
    fn in_turn(&self, stage: Stage, start: impl Fn()) {
        match self.sharers() {
            (own, count @ 2..) if self.slices == 1 => when((stage.index % count).eq(own), start),
            _ => start(),
        }
    }

    fn issue<'a>(
        &self,
        map: Raw,
        boxes: impl Iterator<Item = &'a (Raw, Corner)>,
        barrier: Mbarrier,
    ) {
        let in_pair = self.barriers.is_none()
            && self
                .shared
                .ring
                .is_some_and(crate::sync::pipeline::signals_leader);
        let barrier = if in_pair {
            barrier.in_leader()
        } else {
            barrier.0.raw.address()
        };
        self.shared.note(Use::AsyncWrite);
        let (map, multicast, cache) = (map.reg(), self.receivers(), self.global.cache);
        for (address, corner) in boxes {
            let Corner { coords, offsets } = corner.clone();
            let dst = address.address();
            emit(match in_pair {
                _ if !offsets.is_empty() => Op::Im2colLoad {
                    dst,
                    map,
                    coords,
                    offsets,
                    barrier,
                    multicast,
                    cache,
                    in_pair,
                },
                true => Op::TensorLoadInPair {
                    dst,
                    map,
                    coords,
                    barrier,
                    multicast,
                    cache,
                },
                false => Op::TensorLoad {
                    dst,
                    map,
                    coords,
                    barrier,
                    multicast,
                    cache,
                },
            });
        }
    }

    pub(super) fn prefetch(&self, window: Window) {
        let map = self.map().reg();
        for (_, Corner { coords, offsets }) in self.boxes(window, 0.into()) {
            emit(match offsets.is_empty() {
                true => Op::TensorPrefetch { map, coords },
                false => Op::Im2colPrefetch {
                    map,
                    coords,
                    offsets,
                },
            });
        }
    }
}
