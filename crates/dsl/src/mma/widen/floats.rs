//! Widens floats by moving their bits, and then restoring the exponent with a multiplication.

use warpweave_layout::Element;

use super::{Widening, in_both_halves};
use crate::tensor::Fragment;
use crate::trace::Val;

/// For each of the four e2m1 in a half word that become bf16, where its bits lie, the lowest first.
/// A shift and a mask then place each of the first three.
pub(super) const E2M1_BITS: [[usize; 4]; 4] =
    [[6, 7, 8, 15], [3, 4, 5, 12], [0, 1, 2, 9], [13, 14, 10, 11]];

/// None for an integer.
pub(super) fn exponent_bits(element: Element) -> Option<usize> {
    use Element::*;
    let all = [(E2M1, 2), (E4M3, 4), (E5M2, 5), (F16, 5), (BF16, 8)];
    let found = all.into_iter().find(|known| known.0 == element);
    found.map(|known| known.1)
}

/// The power of two that a float lacks when its bits are only moved into a wider one.
pub(super) fn missing_exponent(from: Element, to: Element) -> i32 {
    let bias = |ty| 1 << (exponent_bits(ty).unwrap_or(1) - 1);
    bias(to) - bias(from)
}

/// Where the magnitude of a float starts in a wider one, if its exponent is the low bits of the wide one.
fn magnitude_place(from: Element, to: Element) -> usize {
    let [narrow, wide] = [from, to].map(|ty| exponent_bits(ty).unwrap_or(1));
    16 - from.bits() as usize - (wide - narrow)
}

impl<T> Widening<T> {
    /// The floats that come after `lowest` bits of others in each half of `word`. With its exponent
    /// in the low bits of the wide one, even a subnormal only lacks [`missing_exponent`].
    pub(super) fn moved(&self, word: Val<u32>, lowest: usize) -> Val<u32> {
        let (from, bits, halves) = (self.from, self.from.bits() as usize, in_both_halves);
        let (place, top) = (magnitude_place(from, self.to.element()), 16 - bits);
        let magnitudes = ((1 << (bits - 1)) - 1) << place;
        if self.is_scattered() {
            let placed = match lowest / bits {
                field @ ..3 => word << (3 * field),
                // These three shifts of its four bits overlap nowhere, so their sum has no carry.
                _ => ((word >> 10) & halves(0b11011)) * (1u32 << 3 | 1 << 8 | 1 << 14),
            };
            return placed & halves(0x8000 | magnitudes);
        }
        let magnitude = match place.checked_sub(lowest) {
            Some(up) => word << up,
            None => word >> (lowest - place),
        } & halves(magnitudes);
        (word << (top - lowest)).bitwise(halves(0x8000), magnitude, |x, sign, rest| x & sign | rest)
    }

    /// The scales take the missing exponent, so one multiplication does for both.
    #[track_caller]
    pub(super) fn scaled_floats<S>(
        &self,
        words: Fragment<u32>,
        slice: usize,
        scales: &[Fragment<S>],
    ) -> Fragment<T> {
        let (from, to) = (self.from, self.to.element());
        let (rows, missing) = (self.tv.collapsed(1), missing_exponent(from, to));
        let raised = |scales: &Fragment<S>| {
            if scales.ty().element() != Element::E4M3 {
                return self.raised(scales, 2f64.powi(missing));
            }
            let bytes = &scales.like(rows).data().words;
            let pairs = (0..rows.values().div_ceil(2)).map(|pair| {
                // Each byte, with its sign, fills a half, so one shift places both sign and magnitude.
                let selector = [0x9180u32, 0xb3a2][pair % 2];
                let pair = Val::<u32>::new(bytes[pair / 2]).permute_bytes(0u32, selector);
                let place = magnitude_place(Element::E4M3, to);
                let small = (pair << place) & in_both_halves(0x8000 | 0x7f << place);
                let exact = self.doubled(small, missing_exponent(Element::E4M3, to));
                (self.doubled(exact, missing - Self::HEADROOM.log2() as i32)).raw
            });
            Fragment::from_words(rows, to, pairs.collect())
        };
        let scales = self.repeated(&scales.iter().map(raised).collect::<Vec<_>>());
        self.by_fields(words, slice, |index, word, lowest| {
            self.product(
                self.moved(word, lowest),
                scales[index].bitcast(self.pairs()),
            )
        })
    }
}
