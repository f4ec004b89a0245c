//! Widens packed 4- and 8-bit integers and floats into an MMA's A operand, in registers.

mod floats;
mod integers;

use warpweave_layout::{Element, Layout};

use self::floats::{E2M1_BITS, exponent_bits, missing_exponent};
use crate::message::{Planned, algebra, ensure, tri};
use crate::plan::Plan;
use crate::tensor::tv_layout::{joined, signed, step};
use crate::tensor::{Copies, Fragment, Registers, TvLayout};
use crate::trace::builder::{fail, mark};
use crate::trace::raw::Kind;
use crate::trace::{Dyn, Type, U32, Val};

const LANES: usize = 32;
/// The rows of A that a warp holds, in mma.sync and in wgmma.
const PANEL_ROWS: usize = 16;
/// One 16-byte load.
const WORDS_IN_A_LANE: usize = 4;

/// A planned conversion of packed integers or floats to an A operand of `T`s. It is exact for every
/// finite input, and needs no conversion instruction.
///
/// The values come in panels of [`Widening::panel`] rows and columns. A panel is 128 words, of
/// which each lane of a warp loads four at once, in the order that [`Widening::coordinate`] gives.
/// [`Widening::bit`] tells where the bits of each value go.
#[non_exhaustive]
pub struct Widening<T> {
    /// The panels that hold the operand's rows, one to a row. Copy into these registers.
    pub words: Registers<u32>,
    from: Element,
    to: Type<T>,
    /// The operand, with all the values of one panel before those of the next.
    tv: TvLayout,
}

crate::handle!(Widening<T>);

const fn panel_depth(from: Element) -> usize {
    LANES * WORDS_IN_A_LANE * 32 / PANEL_ROWS / from.bits() as usize
}

fn in_both_halves(half: u32) -> u32 {
    half * 0x0001_0001
}

/// How the words lie in registers, and the values that come of them.
const fn layouts(from: Element, to: Element, a: &TvLayout) -> Planned<[TvLayout; 2]> {
    use Element::*;
    ensure!(
        matches!(
            (from, to),
            (S4 | U4 | S8 | U8 | E2M1 | E4M3 | E5M2, F16 | BF16) | (S4 | U4, S8)
        ),
        "no converter widens {from} to {to}\n\
         help: s4 and u4 widen to s8, f16 and bf16, and s8, u8, e2m1, e4m3 and e5m2 to f16 and bf16"
    );
    let ([rows, depth], whole) = (a.shape, panel_depth(from));
    ensure!(
        whole.is_multiple_of(depth),
        "a panel of {from} has {whole} columns, which is no multiple of the operand's {depth}\n\
         help: plan the MMA over a slice of K, and run it for each slice"
    );
    let (warp, warps) = tri!(a.by_team(a.role.warps()));
    let shape = [PANEL_ROWS, depth];
    ensure!(
        matches!(warp.piece(shape), Some(piece) if piece.values() * LANES == PANEL_ROWS * depth)
            && (PANEL_ROWS * depth * from.bits() as usize).is_multiple_of(32 * LANES),
        "each warp must hold whole words of 16 whole rows, and here its lanes are at \
         {warp.threads}\n\
         help: give it the `a` of a `warp_mma`, or `operand_a`"
    );
    let [within, panels] = algebra!(a.values.split_axes(&signed(shape)));
    let (to_panels, vector) = ([PANEL_ROWS as i64, 1], WORDS_IN_A_LANE as i64);
    let lanes = algebra!(Layout::from_leaves(&[step(LANES as i64, vector, 1)]));
    let in_a_lane = algebra!(Layout::from_leaves(&[step(vector, 1, 1)]));
    let words = TvLayout {
        shape: [rows / PANEL_ROWS, LANES * WORDS_IN_A_LANE],
        threads: tri!(joined(lanes, algebra!(warps.divide_axes(&to_panels)))),
        values: tri!(joined(in_a_lane, algebra!(panels.divide_axes(&to_panels)))),
        ..*a
    };
    Ok([
        words,
        TvLayout {
            values: tri!(joined(within, panels)),
            ..*a
        },
    ])
}

impl Plan {
    /// Plans the widening of `from` into `a`, the A operand of an mma.sync or a wgmma, whose K
    /// divides that of a panel.
    #[track_caller]
    pub const fn widening<S, T>(&self, from: Type<S>, a: Registers<T>) -> Widening<T> {
        let planned = layouts(from.element(), a.ty().element(), &a.tv_layout());
        let [words, tv] = self.or_placeholder(planned, [TvLayout::PLACEHOLDER; 2]);
        Widening {
            words: self.held(U32, Ok(words)),
            from: from.element(),
            to: a.ty(),
            tv,
        }
    }
}

impl<T> Widening<T> {
    /// The rows and columns of a panel: 16 by 64 for 4-bit values, and 16 by 32 for 8-bit ones.
    pub const fn panel(&self) -> [usize; 2] {
        [PANEL_ROWS, panel_depth(self.from)]
    }

    /// How many operands one panel's columns make.
    pub const fn slices(&self) -> usize {
        panel_depth(self.from) / self.tv.shape[1]
    }

    /// The row and column in a panel of its value number `index`, counted from the low bits of
    /// its first word. It depends only on the two types, so one packing serves every MMA.
    pub const fn coordinate(&self, index: usize) -> [usize; 2] {
        let (fields, lanes) = (
            32 / self.from.bits() as usize,
            32 / self.to.element().bits() as usize,
        );
        let (word, field) = (index / fields, index % fields);
        // One mask lifts a field out of each part of a word, so neighbours lie a part apart.
        let (part, result) = (field / (fields / lanes), field % (fields / lanes));
        let value = word % WORDS_IN_A_LANE * fields + result * lanes + part;
        let in_a_slice = WORDS_IN_A_LANE * fields / self.slices();
        let [row, column] = self
            .tv
            .coordinate(word / WORDS_IN_A_LANE, value % in_a_slice);
        [row, column + value / in_a_slice * self.tv.shape[1]]
    }

    /// Where bit number `bit` of value number `index` lies in a panel. A value's bits are side by
    /// side, unless e2m1 becomes bf16.
    pub const fn bit(&self, index: usize, bit: usize) -> usize {
        match self.is_scattered() {
            true => index / 4 * 16 + E2M1_BITS[index % 4][bit],
            false => index * self.from.bits() as usize + bit,
        }
    }

    const fn is_scattered(&self) -> bool {
        self.from.is(Element::E2M1) && self.to.element().is(Element::BF16)
    }

    /// The operand that is number `slice` along K in the panels `words`, less the zero point of
    /// each row if there are any. Those are integers from the narrow type's least to one past its
    /// greatest. Floats have none.
    #[track_caller]
    pub fn run(
        &self,
        words: Fragment<u32>,
        slice: usize,
        zeros: Option<Fragment<T>>,
    ) -> Fragment<T> {
        mark();
        let (from, to) = (self.from, self.to.element());
        let zeros = self.zero_points(zeros);
        self.by_fields(words, slice, |index, word, lowest| match self.is_float() {
            true => self.doubled(self.moved(word, lowest), missing_exponent(from, to)),
            false => self.widen(word >> lowest, zeros.as_ref().map(|zeros| zeros[index])),
        })
    }

    /// What [`Widening::run_scaled_down`] divides by.
    pub const HEADROOM: f32 = 128.0;

    /// As [`Widening::run`] and [`Widening::scaled`], in fewer instructions. The
    /// operand's columns fall into equal groups, one for each of `scales`.
    ///
    /// The scales of integers lie within ±2^126. Those of floats lie between -2 and 2.
    #[track_caller]
    pub fn run_scaled<S>(
        &self,
        words: Fragment<u32>,
        slice: usize,
        zeros: Option<Fragment<T>>,
        scales: &[Fragment<S>],
    ) -> Fragment<T> {
        mark();
        let (from, to) = (self.from, self.to.element());
        let Some(of_scales) = self.element_of_groups(scales) else {
            return Fragment::fresh(self.tv, to);
        };
        if to == Element::S8 || of_scales == Element::E4M3 {
            let help = match self.scales_down(of_scales) {
                true => "use `run_scaled_down`",
                false => "scale the accumulator",
            };
            fail(format!(
                "{from} cannot be scaled by {of_scales} as it is widened to {to}\nhelp: {help}"
            ));
            return Fragment::fresh(self.tv, to);
        }
        let zeros = self.zero_points(zeros);
        if self.is_float() {
            return self.scaled_floats(words, slice, scales);
        }
        let scales: Vec<_> = scales.iter().map(|scales| scales.cast(self.to)).collect();
        let scales = self.repeated(&scales);
        self.by_fields(words, slice, |index, word, lowest| {
            let zero = zeros.as_ref().map(|zeros| zeros[index]);
            self.scaled_integers(word, lowest, zero, scales[index])
        })
    }

    /// Whether [`Widening::run_scaled_down`] takes `scales` of this type: e4m3 for e2m1, and bf16
    /// for integers that become bf16.
    pub const fn scales_down(&self, scales: Element) -> bool {
        use Element::*;
        matches!(
            (self.from, scales, self.to.element()),
            (E2M1, E4M3, _) | (S4 | U4 | S8 | U8, BF16, BF16)
        )
    }

    /// As [`Widening::run_scaled`] with no zero points, divided by [`Widening::HEADROOM`]. Then no
    /// scale of e4m3 overflows, and integers take one instruction fewer while their scales lie
    /// between -2 and 2. A product under 2^-126 may be off by 2^-133.
    #[track_caller]
    pub fn run_scaled_down<S>(
        &self,
        words: Fragment<u32>,
        slice: usize,
        scales: &[Fragment<S>],
    ) -> Fragment<T> {
        mark();
        let (from, to) = (self.from, self.to.element());
        let Some(of_scales) = self.element_of_groups(scales) else {
            return Fragment::fresh(self.tv, to);
        };
        if !self.scales_down(of_scales) {
            fail(format!(
                "{from} cannot be scaled down by {of_scales} as it is widened to {to}\nhelp: use `run_scaled`"
            ));
            return Fragment::fresh(self.tv, to);
        }
        match self.is_float() {
            true => self.scaled_floats(words, slice, scales),
            false => self.scaled_down_integers(words, slice, scales),
        }
    }

    /// The one type of `scales`, unless the columns do not fall into that many groups.
    #[track_caller]
    fn element_of_groups<S>(&self, scales: &[Fragment<S>]) -> Option<Element> {
        let (groups, depth) = (scales.len(), self.tv.shape[1]);
        if groups == 0 || !depth.is_multiple_of(16 * groups) && groups > 1 {
            fail(format!(
                "{depth} columns do not fall into {groups} groups of a multiple of 16\nhelp: pass fewer scales"
            ));
            return None;
        }
        let mut elements = scales.iter().map(|scales| scales.ty().element());
        let first = elements.next()?;
        if let Some(other) = elements.find(|&other| other != first) {
            fail(format!(
                "the scales hold both {first} and {other}\nhelp: cast them to one type"
            ));
            return None;
        }
        Some(first)
    }

    /// `scales`, one for each row, times a power of two.
    fn raised<S>(&self, scales: &Fragment<S>, power: f64) -> Fragment<T> {
        let rows = self.tv.collapsed(1);
        let pairs = &scales.cast(self.to).like(rows).data().words;
        let pairs = pairs.iter().map(|&pair| {
            self.product(Val::new(pair), self.pairs().constant(power))
                .raw
        });
        Fragment::from_words(rows, self.to.element(), pairs.collect())
    }

    fn is_float(&self) -> bool {
        exponent_bits(self.from).is_some()
    }

    #[track_caller]
    fn zero_points(&self, zeros: Option<Fragment<T>>) -> Option<Vec<Val<u32>>> {
        if self.is_float() && zeros.is_some() {
            let from = self.from;
            fail(format!("{from} has no zero points\nhelp: pass `None`"));
        }
        zeros.map(|zeros| self.repeated(&[zeros]))
    }

    /// The operand number `slice`. `widened` gets the number of one of its words, the packed word
    /// that this comes of, and the first bit of its fields there.
    #[track_caller]
    fn by_fields(
        &self,
        words: Fragment<u32>,
        slice: usize,
        widened: impl Fn(usize, Val<u32>, usize) -> Val<u32>,
    ) -> Fragment<T> {
        let (to, slices) = (self.to.element(), self.slices());
        if slice >= slices {
            fail(format!(
                "a panel has {slices} slices here, and no slice {slice}\nhelp: count slices from 0"
            ));
            return Fragment::fresh(self.tv, to);
        }
        let (words, count) = (words.like(self.words).values(), WORDS_IN_A_LANE / slices);
        let fields = (0..to.bits() as usize).step_by(self.from.bits() as usize);
        let wide = words
            .chunks(WORDS_IN_A_LANE)
            .flat_map(|panel| &panel[slice * count..][..count])
            .flat_map(|&word| fields.clone().map(move |lowest| (word, lowest)))
            .enumerate()
            .map(|(index, (word, lowest))| widened(index, word, lowest).raw);
        Fragment::from_words(self.tv, to, wide.collect()).holding(Copies::Equal)
    }

    /// `operand`, from [`Widening::run`], with each row times its scale, two floats at a time.
    #[track_caller]
    pub fn scaled(&self, operand: Fragment<T>, scales: Fragment<T>) -> Fragment<T> {
        mark();
        if self.to.element() == Element::S8 {
            fail("s8 has no packed multiplication\nhelp: scale the accumulator");
            return operand;
        }
        let words = &operand.like(self.tv).data().words;
        let product = |(&word, scale): (&_, Val<u32>)| {
            self.product(Val::new(word), scale.bitcast(self.pairs()))
                .raw
        };
        let products = words.iter().zip(self.repeated(&[scales])).map(product);
        Fragment::from_words(self.tv, self.to.element(), products.collect()).held_as(operand)
    }

    /// For each word of the operand, its row's element of its group's column, in every part.
    fn repeated(&self, columns: &[Fragment<T>]) -> Vec<Val<u32>> {
        let (rows, group) = (self.tv.collapsed(1), self.tv.shape[1] / columns.len());
        let in_registers = |column: &Fragment<T>| column.cast(self.to).like(rows).data();
        let columns: Vec<_> = columns.iter().map(in_registers).collect();
        let word = |value: usize| {
            let [row, k] = self.tv.coordinate(0, value);
            let held = (0..rows.values())
                .position(|held| rows.coordinate(0, held)[0] == row)
                .unwrap_or(0);
            let column = &columns[k / group];
            let bytes = column.element.bits() as usize / 8;
            let word = Val::<u32>::new(column.words[held * bytes / 4]);
            if bytes == 2 {
                // In this form, ptxas has the instruction that uses it pick the half.
                let half = word.raw.halves(Kind::One(column.element))[held % 2];
                return Val::new(half.joined(half));
            }
            word.permute_bytes(0u32, 0x1111 * (held as u32 % 4))
        };
        let parts = 32 / self.to.element().bits() as usize;
        (0..self.tv.values()).step_by(parts).map(word).collect()
    }

    /// Both floats of `pair` times 2 to the `exponent`.
    fn doubled(&self, pair: Val<u32>, exponent: i32) -> Val<u32> {
        match exponent {
            0 => pair,
            _ => self.product(pair, self.pairs().constant(2f64.powi(exponent))),
        }
    }

    fn product(&self, pair: Val<u32>, factors: Val<Dyn>) -> Val<u32> {
        let nothing = self.pairs().constant(-0.0);
        (pair.bitcast(self.pairs()).mul_add(factors, nothing)).bitcast(U32)
    }

    fn pairs(&self) -> Type<Dyn> {
        Type::new(Kind::Two(self.to.element()))
    }
}
