//! Functions of one thread's values.

use std::f32::consts::{LN_2, LOG2_E};

use warpweave_ptx::{Binary, Ternary, Unary};

use super::builder::mark;
use super::{IntoVal, Val};

impl<T> Val<T> {
    /// The magnitude.
    #[track_caller]
    pub fn abs(self) -> Val<T> {
        mark();
        Val::new(self.raw.unary(Unary::Abs))
    }

    /// `self * factor + term`, with one rounding.
    #[track_caller]
    pub fn mul_add(self, factor: impl IntoVal<T>, term: impl IntoVal<T>) -> Val<T> {
        mark();
        Val::new(self.raw.mul_add(factor.into().raw, term.into().raw))
    }
}

macro_rules! approximations {
    ($($(#[$doc:meta])* $name:ident $kind:ident),*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(self) -> Val<f32> {
            mark();
            Val::new(self.raw.unary(Unary::$kind))
        }
    )*};
}

/// These use the GPU's fast approximations: about 22 bits, or 11 for those built on `tanh`.
impl Val<f32> {
    approximations! {
        /// 2 to this power.
        exp2 Ex2,
        /// The base-2 logarithm.
        log2 Lg2,
        /// The reciprocal.
        recip Rcp,
        /// The square root.
        sqrt Sqrt,
        /// The reciprocal of the square root.
        rsqrt Rsqrt,
        /// The sine.
        sin Sin,
        /// The cosine.
        cos Cos,
        /// The hyperbolic tangent.
        tanh Tanh
    }

    /// e to this power.
    #[track_caller]
    pub fn exp(self) -> Val<f32> {
        (self * LOG2_E).exp2()
    }

    /// The natural logarithm.
    #[doc(alias = "log")]
    #[track_caller]
    pub fn ln(self) -> Val<f32> {
        self.log2() * LN_2
    }

    /// GELU in its tanh form.
    #[track_caller]
    pub fn gelu(self) -> Val<f32> {
        const ROOT_OF_2_OVER_PI: f32 = 0.797_884_6;
        let slope = (self * self).mul_add(0.044_715 * ROOT_OF_2_OVER_PI, ROOT_OF_2_OVER_PI);
        let half = self * 0.5;
        (self * slope).tanh().mul_add(half, half)
    }

    /// `x / (1 + exp(-x))`.
    #[track_caller]
    pub fn silu(self) -> Val<f32> {
        self * ((self * -LOG2_E).exp2() + 1.0).recip()
    }
}

impl Val<u32> {
    /// How many of its bits are set.
    #[doc(alias = "popc")]
    #[track_caller]
    pub fn count_ones(self) -> Val<u32> {
        mark();
        Val::new(self.raw.unary(Unary::Popc))
    }

    /// The high 32 bits of the product.
    #[track_caller]
    pub fn mul_high(self, other: impl IntoVal<u32>) -> Val<u32> {
        self.binary(Binary::MulHi, other.into().raw)
    }

    /// Four of the bytes of `self` (0 to 3) and `other` (4 to 7), chosen by the low nibbles of
    /// `selector`. A nibble's top bit fills the byte with its sign.
    #[track_caller]
    pub fn permute_bytes(self, other: impl IntoVal<u32>, selector: impl IntoVal<u32>) -> Val<u32> {
        mark();
        Val::new(
            self.raw
                .ternary(Ternary::Prmt, other.into().raw, selector.into().raw),
        )
    }

    /// The bitwise function `f` of `self`, `b` and `c`, in one instruction.
    #[doc(alias = "lop3")]
    #[track_caller]
    pub fn bitwise(
        self,
        b: impl IntoVal<u32>,
        c: impl IntoVal<u32>,
        f: impl Fn(u8, u8, u8) -> u8,
    ) -> Val<u32> {
        mark();
        Val::new(self.raw.ternary(
            Ternary::Lop3(f(0xf0, 0xcc, 0xaa)),
            b.into().raw,
            c.into().raw,
        ))
    }
}
