//! Loads a head's tokens into shared memory, from a contiguous tensor or from pages.
//!
//! Rows past a sequence's end become zeros. They may hold anything, and a weight of 0 times NaN is NaN.

use super::batch::{Pages, Span};
use super::common_power;
use crate::{
    Dyn, Global, Plan, Role, Shared, Stage, Transfer, TvLayout, Val, Via, Window, branch,
    for_range, lane_index, layout, space, when,
};

type Load = Transfer<Dyn, space::Global, space::Shared>;

const VECTOR_BITS: usize = 128;
/// TMA is worth its instruction for pages of this many tokens.
pub(in crate::attention) const SHORTEST_TMA_RUN: usize = 16;

/// A head of one sequence, from a token on.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub(super) span: Span,
    pub(super) head: Val<i32>,
    pub(super) token: Val<i32>,
}

impl Source {
    pub(super) fn after(self, tokens: Val<i32>) -> Source {
        Source {
            token: self.token + tokens,
            ..self
        }
    }

    /// The window of a tile that lies in one page, and that ends with the sequence.
    fn window(self, pages: Option<Pages>) -> Window {
        self.window_at_row(pages, 0.into())
    }

    /// The window that puts the tile's `row` in its own page. Each thread may name another row.
    pub(super) fn window_at_row(self, pages: Option<Pages>, row: Val<i32>) -> Window {
        let Source { span, head, token } = self;
        let Some(pages) = pages else {
            return span.clip(span.tile(token, head));
        };
        let [page, slot] = pages.locate(span, token + row, pages.entry(span, token + row));
        Window::from((slot - row, 0, head, page)).until_row(slot - row + (span.len - token))
    }
}

/// `tile` in pieces of `rows`.
fn in_pieces(p: &Plan, tile: Shared<Dyn>, rows: usize) -> Shared<Dyn> {
    let (whole, columns) = (tile.layout(), tile.shape()[1]);
    p.view(tile, layout!(p, flat_divide(whole, (rows, columns))))
}

/// The rows that `role` covers if each thread takes vectors of one row.
pub(super) fn rows_in_a_pass(role: Role, tile: Global<Dyn>, columns: usize) -> usize {
    let vectors = columns * tile.ty().element().bits() as usize / VECTOR_BITS;
    role.threads() / common_power(role.threads(), vectors)
}

/// A load by cp.async.
pub(super) struct ThreadLoad {
    load: Load,
    /// Of one piece.
    threads: TvLayout,
    pieces: usize,
    pages: Option<Pages>,
    /// Whether the pieces are a loop, for threads with few registers.
    is_rolled: bool,
}

impl ThreadLoad {
    pub(super) fn new(
        p: &Plan,
        role: Role,
        (from, pages): (Global<Dyn>, Option<Pages>),
        to: Shared<Dyn>,
        is_rolled: bool,
    ) -> ThreadLoad {
        let [rows, columns] = to.shape();
        let most = pages.map_or(64, |pages| pages.run.min(64));
        let pass = rows_in_a_pass(role, from, columns);
        let piece = if is_rolled {
            pass
        } else {
            common_power(rows, most).max(pass)
        };
        let threads = p.coalesced(to.ty(), role, [piece, columns], 1).tv_layout();
        let via = Via::CpAsync(VECTOR_BITS / 8, threads);
        ThreadLoad {
            load: p.copy_via(via, from, in_pieces(p, to, piece)),
            threads,
            pieces: rows / piece,
            pages,
            is_rolled,
        }
    }

    fn window(&self, from: Source, piece: Val<i32>) -> Window {
        let rows = self.threads.shape()[0];
        match self.pages {
            Some(pages) if pages.run < rows => {
                let row = self.threads.positions(0).values()[0];
                from.after(piece * rows).window_at_row(self.pages, row)
            }
            _ => from.after(piece * rows).window(self.pages),
        }
    }

    /// Loads `count` rows from `first` on, in a loop. Both are whole pieces.
    fn run_rows(&self, from: Source, stage: Stage, first: Val<i32>, count: usize) {
        let rows = self.threads.shape()[0];
        for_range(count / rows, |piece| {
            let piece = first.natural() / rows + piece;
            self.load.run(self.window(from, piece), stage.at(piece, 0));
        });
    }

    pub(super) fn run(&self, from: Source, stage: Stage) {
        if self.is_rolled {
            return self.run_rows(from, stage, 0.into(), self.pieces * self.threads.shape()[0]);
        }
        let window = |piece| self.window(from, piece);
        // All page numbers are on their way before the first is needed.
        let windows: Vec<_> = (0..self.pieces).map(|piece| window(piece.into())).collect();
        for (piece, window) in windows.into_iter().enumerate() {
            self.load.run(window, stage.at(piece, 0));
        }
    }
}

/// A producer's load: by TMA, but by cp.async where TMA cannot clip, or pages are small.
pub(super) struct Feed {
    role: Role,
    rows: usize,
    pages: Option<Pages>,
    /// With the rows of each copy.
    tma: Option<(Load, usize)>,
    threads: Option<ThreadLoad>,
}

impl Feed {
    /// Unless it `clips`, rows past a sequence's end are whatever follows in the tensor.
    pub(super) fn new(
        p: &Plan,
        role: Role,
        (from, pages): (Global<Dyn>, Option<Pages>),
        to: Shared<Dyn>,
        clips: bool,
    ) -> Feed {
        let rows = to.shape()[0];
        let tma = match pages.map(|pages| common_power(pages.run, rows)) {
            None => Some((p.copy(from, to), rows)),
            Some(..SHORTEST_TMA_RUN) => None,
            Some(run) => Some((p.copy(from, in_pieces(p, to, run)), run)),
        };
        let threads = || ThreadLoad::new(p, role, (from, pages), to, true);
        Feed {
            role,
            rows,
            pages,
            threads: (clips || tma.is_none()).then(threads),
            tma,
        }
    }

    /// If TMA loads pages: those, and the first token of the piece that this lane looks up.
    fn in_lane(&self, from: Source) -> Option<(Pages, Val<i32>)> {
        let (pages, run) = (self.pages?, self.tma.as_ref()?.1);
        Some((
            pages,
            from.token + (lane_index() * run).min(self.rows - run),
        ))
    }

    /// Starts to read the page numbers that [`Feed::filler`] needs.
    pub(super) fn look_up(&self, from: Source) -> Val<i32> {
        (self.in_lane(from)).map_or(0.into(), |(pages, token)| pages.entry(from.span, token))
    }

    pub(super) fn run(&self, from: Source, stage: Stage) {
        self.filler(from, self.look_up(from))(stage);
    }

    /// What fills a stage from the pages of `entries`.
    pub(super) fn filler(&self, from: Source, entries: Val<i32>) -> impl Fn(Stage) {
        let Source { span, head, token } = from;
        let places = (self.in_lane(from)).map(|(pages, token)| pages.locate(span, token, entries));
        let window = |piece: usize| match places.map(|both| both.map(|own| own.shuffle(piece))) {
            Some([page, slot]) => (slot, 0, head, page).into(),
            None => span.tile(token, head),
        };
        let pieces = self.tma.as_ref().map_or(0, |(_, run)| self.rows / run);
        let windows: Vec<Window> = (0..pieces).map(window).collect();
        move |stage| {
            let Some((load, run)) = &self.tma else {
                return self.threads.iter().for_each(|load| load.run(from, stage));
            };
            let by_tma = |skipped: Option<Val<i32>>| {
                self.role.elect(|| {
                    for (piece, &window) in windows.iter().enumerate() {
                        let is_wanted = skipped.map_or(true.into(), |row| row.ne(piece * run));
                        when(is_wanted, || load.run(window, stage.at(piece, 0)));
                    }
                });
            };
            let Some(threads) = &self.threads else {
                return by_tma(None);
            };
            // The threads take the piece in which the sequence ends. Later ones have no page.
            let left = span.len - token;
            let with_end = || match windows.len() {
                1 => threads.run(from, stage),
                _ => {
                    let row = left.max(0).natural() / *run * *run;
                    by_tma(Some(row));
                    threads.run_rows(from, stage, row, *run);
                }
            };
            branch(left.ge(self.rows), || by_tma(None), with_end);
        }
    }
}
