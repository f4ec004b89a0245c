//! Widens integers with masks that make floats of them, and a subtraction.

use warpweave_layout::Element;

use super::{Widening, in_both_halves};
use crate::tensor::Fragment;
use crate::trace::{Dyn, U32, Val, Var, when};

/// The least bf16 is 2 to the minus this.
const SUBNORMAL_STEP: i32 = 133;

impl<T> Widening<T> {
    /// Flipping the sign bit adds this, and leaves an unsigned field.
    fn excess(&self) -> u32 {
        u32::from(matches!(self.from, Element::S4 | Element::S8)) << (self.from.bits() - 1)
    }

    /// The lowest field in each part of `fields`, less `zero`.
    pub(super) fn widen(&self, fields: Val<u32>, zero: Option<Val<u32>>) -> Val<u32> {
        let (bits, excess) = (self.from.bits(), self.excess());
        let masked =
            |mask: u32, flip: u32| fields.bitwise(mask, flip, |x, mask, flip| x & mask ^ flip);
        if self.to.element() == Element::S8 {
            let bytes = |byte: u32| byte * 0x0101_0101;
            let unsigned = masked(bytes(0xf), bytes(excess));
            let offset = match zero {
                None if excess == 0 => return unsigned,
                None => bytes(excess).into(),
                Some(zero) => ((zero & bytes(0x1f)) + bytes(excess)) & bytes(0x1f),
            };
            // With its top bit set, no byte borrows from the next.
            return (unsigned + (bytes(0x80) - offset)) ^ bytes(0x80);
        }
        let (pairs, halves) = (self.pairs(), in_both_halves);
        // sm_80 has no subtraction of bf16.
        let minus = |x: Val<Dyn>, y: Val<Dyn>| y.mul_add(pairs.constant(-1.0), x);
        let less = |x: Val<Dyn>, offset: u32| {
            let constant = pairs.constant(-f64::from(offset));
            let offset = zero.map_or(constant, |zero| minus(constant, zero.bitcast(pairs)));
            x.mul_add(pairs.constant(1.0), offset)
        };
        // In the low bits of this power of two, a field counts whole numbers.
        let (power, pattern) = if self.to.element() == Element::F16 {
            (1024, 0x6400)
        } else {
            (128, 0x4300)
        };
        let raised =
            |mask: u32, flip: u32| masked(halves(mask), halves(pattern | flip)).bitcast(pairs);
        if 1 << bits <= power {
            return less(raised((1 << bits) - 1, excess), power + excess).bitcast(U32);
        }
        // bf16 has room for seven bits. The eighth lands in the exponent, and makes 128 or 256.
        let signed = minus(raised(0x7f, 0), raised(0x80, 0x80 - excess));
        let centre = pairs.constant(f64::from(0x80 - excess));
        match zero {
            None if excess > 0 => signed,
            None => signed.mul_add(pairs.constant(1.0), centre),
            Some(zero) => signed.mul_add(pairs.constant(1.0), minus(centre, zero.bitcast(pairs))),
        }
        .bitcast(U32)
    }

    /// The unsigned field at bit `lowest` of each half of `word`, left where it lies in its byte.
    /// Subnormals and the least normals have one step, so as a bf16 a byte counts units of 2^-133.
    fn tiny(&self, word: Val<u32>, lowest: usize) -> Val<Dyn> {
        let in_place = |bits: u32| in_both_halves(bits << (lowest % 8));
        let [mask, flip] = [(1 << self.from.bits()) - 1, self.excess()].map(in_place);
        let field = (word >> (lowest / 8 * 8)).bitwise(mask, flip, |x, mask, flip| x & mask ^ flip);
        field.bitcast(self.pairs())
    }

    /// The field at bit `lowest` of each half of `word`, less `zero`, times `scale`.
    pub(super) fn scaled_integers(
        &self,
        word: Val<u32>,
        lowest: usize,
        zero: Option<Val<u32>>,
        scale: Val<u32>,
    ) -> Val<u32> {
        let pairs = self.pairs();
        if lowest.is_multiple_of(8) || self.to.element() != Element::BF16 {
            return self.product(self.widen(word >> lowest, zero), scale.bitcast(pairs));
        }
        let offset = pairs.constant(-f64::from(self.excess()) / 4.0);
        let offset = zero.map_or(offset, |zero| {
            zero.bitcast(pairs).mul_add(pairs.constant(-0.25), offset)
        });
        let quarter = (self.tiny(word, lowest)).mul_add(pairs.constant(2f64.powi(127)), offset);
        self.product(quarter.bitcast(U32), self.doubled(scale, 2).bitcast(pairs))
    }

    /// The excess is a power of two, so its product with a scale is exact, and one fused
    /// multiply-add both subtracts and scales. The headroom lets the scale undo [`Self::tiny`].
    #[track_caller]
    pub(super) fn scaled_down_integers<S>(
        &self,
        words: Fragment<u32>,
        slice: usize,
        scales: &[Fragment<S>],
    ) -> Fragment<T> {
        let raised = |power: f64| {
            let raise = |scales| self.raised(scales, power / f64::from(Self::HEADROOM));
            self.repeated(&scales.iter().map(raise).collect::<Vec<_>>())
        };
        let factors = [0, 4].map(|lowest| raised(2f64.powi(SUBNORMAL_STEP - lowest)));
        let offsets = raised(-f64::from(self.excess()));
        let fused = self.by_fields(words, slice, |index, word, lowest| {
            let [factor, offset] =
                [&factors[lowest % 8 / 4], &offsets].map(|all| all[index].bitcast(self.pairs()));
            (self.tiny(word, lowest).mul_add(factor, offset)).bitcast(U32)
        });

        // From 2 on, a scale has its exponent's top bit, and its factor may overflow.
        let rows = self.tv.collapsed(1);
        let held = (scales.iter()).flat_map(|scales| scales.like(rows).data().words.clone());
        let bits = held.fold(Val::from(0u32), |all, pair| all | Val::<u32>::new(pair));
        let operand = Var::new(fused);
        // A branch that the whole warp takes needs no reconvergence.
        let lanes = (bits & in_both_halves(0x4000)).ne(0u32).ballot();
        when(lanes.ne(0u32), || {
            let scales = raised(1.0);
            // Not by `tiny`, whose results would then hold registers until here.
            operand.set(self.by_fields(words, slice, |index, word, lowest| {
                let scale = scales[index].bitcast(self.pairs());
                self.product(self.widen(word >> lowest, None), scale)
            }));
        });
        operand.get().held_as(fused)
    }
}
