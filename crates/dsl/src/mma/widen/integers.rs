//! Widens integers with masks that make floats of them, and a subtraction.

use warpweave_layout::Element;

use super::{Widening, in_both_halves};
use crate::trace::{Dyn, U32, Val};

impl<T> Widening<T> {
    /// The lowest field in each part of `fields`, less `zero`.
    pub(super) fn widen(&self, fields: Val<u32>, zero: Option<Val<u32>>) -> Val<u32> {
        let bits = self.from.bits();
        // Flipping the sign bit adds this, and leaves an unsigned field.
        let excess: u32 = if matches!(self.from, Element::S4 | Element::S8) {
            1 << (bits - 1)
        } else {
            0
        };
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
        // Subnormals and the least normals have one step, so the high 4 bits of a byte need no shift
        // of their own: they count in units of 2^-129.
        let excess = 8 * u32::from(self.from == Element::S4);
        let [mask, flip] = [0xf0, excess << 4].map(in_both_halves);
        let field = (word >> (lowest - 4)).bitwise(mask, flip, |x, mask, flip| x & mask ^ flip);
        let offset = pairs.constant(-f64::from(excess) / 4.0);
        let offset = zero.map_or(offset, |zero| {
            zero.bitcast(pairs).mul_add(pairs.constant(-0.25), offset)
        });
        let quarter = (field.bitcast(pairs)).mul_add(pairs.constant(2f64.powi(127)), offset);
        self.product(quarter.bitcast(U32), self.doubled(scale, 2).bitcast(pairs))
    }
}
