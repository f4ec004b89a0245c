//! Loads of a tile that overhangs its tensor. TMA fills a row with zeros far more slowly than it
//! copies one, so a stage that has its zeros, or needs none, gets only the other rows.

use super::Tma;
use crate::launch::{EdgeMap, Expr, Parameter};
use crate::plan::state::shape_of;
use crate::sync::Stage;
use crate::sync::pipeline::{promise, signals_leader};
use crate::tensor::Window;
use crate::trace::grid::{launch_value, parameter};
use crate::trace::raw::{Kind, Raw};
use crate::trace::{Val, when};

impl Tma {
    /// Whether rows can be left out. If they are contiguous, that takes several boxes side by side.
    fn can_clip(&self) -> bool {
        self.global.view.is_none()
            && self.barriers.is_none()
            && !self.shared.ring.is_some_and(signals_leader)
            && (self.inner == 1 || self.shape[0] < self.shared.shape()[0])
    }

    /// The rows that one instruction loads.
    fn box_rows(&self) -> usize {
        self.shape[0] / if self.inner == 1 { self.slices } else { 1 }
    }

    /// The rows that the tensor has after its last whole piece of `rows`.
    fn rest(&self, rows: usize) -> Expr {
        Expr::from(self.global.extents[0]) % rows
    }

    /// How many of the tile's rows are loaded.
    fn rows_loaded(&self, window: Window) -> Val<i32> {
        let [all, _] = self.shared.shape();
        let inside = (self.global.extents[0].get() - window.origin[0]).max(0);
        if self.inner == 0 {
            let rows = self.box_rows();
            return (inside.min(all) + (rows - 1)).natural() / rows * rows;
        }
        // The edge map fits only a tile that starts at a multiple of its rows.
        let fits = inside.eq(0) | inside.eq(launch_value(self.rest(all)));
        fits.select(inside, all)
    }

    fn edge_map(&self) -> Raw {
        let map = EdgeMap {
            map: self.tensor_map(),
            rows: self.rest(self.box_rows()).max(1),
        };
        let name = format!("{}_edge", self.global.name);
        parameter(&name, Parameter::EdgeMap(map), Kind::U64)
    }

    /// Whether [`Tma::start_reload`] leaves out any rows.
    pub(in crate::copy) fn overhangs(&self, window: Window) -> Val<bool> {
        match self.can_clip() {
            true => self.rows_loaded(window).lt(self.shared.shape()[0]),
            false => false.into(),
        }
    }

    /// Skips the boxes past the tensor's end, and loads the one across it through the edge map.
    pub(in crate::copy) fn start_reload(&self, window: Window, stage: Stage) {
        if !self.can_clip() {
            return self.start_load(window, stage);
        }
        self.check_start(window);
        let (loaded, rows) = (self.rows_loaded(window), self.box_rows());
        let bytes = loaded * self.shared.bytes_of(self.shared.shape()[1]);
        let full = promise(self.shared.ring.unwrap_or(0), stage, bytes);
        let own = match rows < self.shape[0] {
            true => self.sharers().0 * rows,
            false => 0.into(),
        };
        self.in_turn(stage, || {
            let (boxes, [down, _]) = (self.boxes(window, stage), shape_of(&self.boxes));
            for first in 0..down {
                let left = loaded - own - first * self.shape[0];
                let map = match self.inner {
                    0 => self.map(),
                    _ => left.lt(rows).raw.select(self.edge_map(), self.map()),
                };
                let across = &boxes.iter().skip(first).step_by(down);
                when(left.gt(0), || self.issue(map, across.clone(), full));
            }
        });
    }
}
