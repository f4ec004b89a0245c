//! Applies a call's rules to tiles of scores, and finds the blocks that they hide.

use std::collections::HashMap;
use std::f32::consts::LOG2_E;

use super::batch::Batch;
use super::{Side, Spec};
use crate::attention::{Rules, Segment, Site};
use crate::{Dim, F32, Fragment, Plan, TvLayout, Uniform, Val, Var, when};

/// Past every token. A bound that is this constant, or a start of 0, needs no test.
const NO_END: i32 = 1 << 30;

/// A query sees the keys from `left` before its diagonal to `right` after it.
fn window(p: &Plan, [has_left, has_right]: [bool; 2]) -> Rules {
    let left = has_left.then(|| p.dims(["window_left"])[0]);
    let right = has_right.then(|| p.dims(["window_right"])[0]);
    let around = |centre: Val<i32>, [before, after]: [Option<Dim>; 2]| {
        [
            before.map_or(0.into(), |reach| centre - reach.get()),
            after.map_or(NO_END.into(), |reach| centre + reach.get() + 1),
        ]
    };
    Rules::new().band(
        move |of, query| around(of.diagonal(query), [left, right]),
        move |of, key| around(key + (of.queries - of.keys), [right, left]),
    )
}

fn soft_cap(p: &Plan) -> Rules {
    let [cap, inverse] = ["soft_cap", "inverse_cap"].map(|name| p.scalar(F32, name));
    Rules::new().score(move |score, _| {
        let tanh = (score * inverse.get()).tanh();
        [tanh * cap.get(), 1.0 - tanh * tanh]
    })
}

pub(super) struct Scoring {
    rules: Rules,
    pub(super) scale: Uniform<f32>,
    /// Whether scores are scaled before the softmax, and not in its exponent.
    scales_first: bool,
}

/// The rows of a tile of scores. They are tokens of `side`, and the columns those of the other.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub(super) side: Side,
    pub(super) sequence: Segment,
    pub(super) first: Val<i32>,
    pub(super) tokens: usize,
    /// How many neighbouring rows are heads of one token.
    pub(super) pack: usize,
}

impl Rows {
    /// How many tokens the sequence has along the rows, and along the columns.
    fn lens(self) -> [Val<i32>; 2] {
        match self.side {
            Side::Queries => [self.sequence.queries, self.sequence.keys],
            Side::Keys => [self.sequence.keys, self.sequence.queries],
        }
    }

    fn token(self, row: Val<i32>) -> Val<i32> {
        self.first + row.natural() / self.pack
    }
}

/// What the bands leave of the columns, for a tile's rows.
#[derive(Clone, Copy)]
pub(super) struct Visible {
    rows: Rows,
    /// The columns that some row sees.
    some: [Val<i32>; 2],
    /// The columns that every row sees.
    all: [Val<i32>; 2],
}

impl Visible {
    /// The first block of `width` columns that has a visible one, and the end of those.
    pub(super) fn blocks(self, width: usize) -> [Val<i32>; 2] {
        blocks(self.some, width)
    }

    /// Whether some row does not see all of the block of `width` at `column`.
    pub(super) fn is_edge(self, column: Val<i32>, width: usize) -> Val<bool> {
        column.lt(self.all[0]) | (column + width).gt(self.all[1])
    }
}

pub(super) fn blocks([first, end]: [Val<i32>; 2], width: usize) -> [Val<i32>; 2] {
    let block = first.natural() / width;
    let after = (end + (width - 1)).natural() / width;
    [block, first.lt(end).select(after, block)]
}

impl Scoring {
    pub(super) fn new(p: &Plan, spec: &Spec, batch: &Batch) -> Scoring {
        let mut rules = window(p, spec.window);
        if spec.soft_cap {
            rules = rules.then(soft_cap(p));
        }
        let scale = p.scalar(F32, "scale");
        if let Some(variant) = &spec.variant {
            rules = rules.then(variant.0(p, batch.extents()));
        }
        Scoring {
            scales_first: spec.scales_first || !rules.scores.is_empty(),
            scale,
            rules,
        }
    }

    /// What turns a result of [`Scoring::scores`] into a power of 2.
    pub(super) fn factor(&self) -> Val<f32> {
        match self.scales_first {
            true => LOG2_E.into(),
            false => self.scale.get() * LOG2_E,
        }
    }

    /// The first column that `token` sees, and the end, as the mask tests them.
    fn bounds(&self, rows: Rows, token: Val<i32>) -> [Val<i32>; 2] {
        let [len, columns] = rows.lens();
        let token = token.min(len - 1).max(0);
        // A query past the end has an infinite log-sum-exp, which hides any score that is a number.
        let is_hidden = rows.side == Side::Keys && self.rules.scores.is_empty();
        let whole = [0.into(), if is_hidden { NO_END.into() } else { columns }];
        let bands = self.rules.bands.iter();
        bands.fold(whole, |[first, end]: [Val<i32>; 2], band| {
            let [from, to] = band[rows.side as usize](rows.sequence, token);
            [first.max(from).min(NO_END), end.min(to).max(0)]
        })
    }

    /// The columns that some token from `first` to `last` sees.
    pub(super) fn reach(&self, rows: Rows, [first, last]: [Val<i32>; 2]) -> [Val<i32>; 2] {
        let [_, columns] = rows.lens();
        let [first, end] = [self.bounds(rows, first)[0], self.bounds(rows, last)[1]];
        match first.constant() {
            Some(0) => [first, end.min(columns)],
            _ => [first.min(columns), end.min(columns)],
        }
    }

    /// As `bounds`. A key past the end would reach dQ, so no query sees it.
    fn row_bounds(&self, rows: Rows, token: Val<i32>) -> [Val<i32>; 2] {
        let [first, end] = self.bounds(rows, token);
        match rows.side {
            Side::Queries => [first, end],
            Side::Keys => [token.lt(rows.sequence.keys).select(first, NO_END), end],
        }
    }

    pub(super) fn visible(&self, rows: Rows) -> Visible {
        let last = rows.first + (rows.tokens - 1);
        Visible {
            rows,
            some: self.reach(rows, [rows.first, last]),
            all: [
                self.row_bounds(rows, last)[0],
                self.row_bounds(rows, rows.first)[1],
            ],
        }
    }

    /// `values`, with `hidden` outside the bands.
    pub(super) fn mask(
        &self,
        values: Fragment<f32>,
        visible: Visible,
        column: Val<i32>,
        hidden: f32,
    ) -> Fragment<f32> {
        let (is_edge, values) = (visible.is_edge(column, values.shape()[1]), Var::new(values));
        when(is_edge, || {
            values.update(|values| self.mask_edge(values, visible, column, hidden));
        });
        values.get()
    }

    /// The scores of the block at `column` by all rules but the bands, and their derivatives if a rule
    /// changes them. `head` is that of the first row.
    pub(super) fn scores(
        &self,
        products: Fragment<f32>,
        visible: Visible,
        head: Val<i32>,
        column: Val<i32>,
    ) -> (Fragment<f32>, Option<Fragment<f32>>) {
        let (rows, like) = (visible.rows, TvLayout::from(products));
        let [down, across] = [0, 1].map(|mode| like.positions(mode).values());
        let site = |value: usize| {
            let tokens = [rows.token(down[value]), column + across[value]];
            Site {
                sequence: rows.sequence,
                head: head + down[value].natural() % rows.pack,
                query: tokens[rows.side as usize],
                key: tokens[1 - rows.side as usize],
            }
        };
        let (mut scores, mut slopes) = (products.values(), Vec::new());
        for (value, score) in scores.iter_mut().enumerate() {
            if self.scales_first {
                *score = *score * self.scale.get();
            }
            let mut slope: Option<Val<f32>> = None;
            for rule in &self.rules.scores {
                let (changed, by) = rule(*score, site(value));
                (*score, slope) = (changed, slope.into_iter().chain(by).reduce(|a, b| a * b));
            }
            for mask in &self.rules.masks {
                *score = mask(site(value)).select(*score, f32::NEG_INFINITY);
            }
            slopes.extend(slope);
        }
        let fragment = |values: &[Val<f32>]| Fragment::from_fn(like, |value| values[value]);

        (
            fragment(&scores),
            (!slopes.is_empty()).then(|| fragment(&slopes)),
        )
    }

    /// What [`Scoring::mask`] does to a block at an [edge](Visible::is_edge).
    pub(super) fn mask_edge(
        &self,
        scores: Fragment<f32>,
        visible: Visible,
        column: Val<i32>,
        hidden: f32,
    ) -> Fragment<f32> {
        let (rows, like) = (visible.rows, TvLayout::from(scores));
        let [down, across] = [0, 1].map(|mode| like.positions(mode).values());
        // Counted from the thread's first column, each test compares with a constant.
        let origin = column + across[0];
        let relative = |row: Val<i32>| {
            let [first, end] = self.row_bounds(rows, rows.token(row));
            [(first, 0), (end, NO_END)]
                .map(|(bound, none)| (bound.constant() != Some(none)).then(|| bound - origin))
        };
        // A band may load its bounds, so each row's are traced once.
        let (mut known, scores) = (HashMap::new(), scores.values());
        Fragment::from_fn(like, |value| {
            let [row, step] = like.coordinate(0, value);
            let [first, end] = *known.entry(row).or_insert_with(|| relative(down[value]));
            let tests = [
                first.map(|first| first.le(step)),
                end.map(|end| end.gt(step)),
            ];
            let is_seen = tests
                .into_iter()
                .flatten()
                .fold(Val::from(true), |all, test| all & test);
            is_seen.select(scores[value], hidden)
        })
    }
}
