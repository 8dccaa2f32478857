//! The values of a formula, and what can be computed from them.

use std::ops;

use opsmith::{DType, Scalar, runtime::error};

use super::Formula;
use crate::shader::{Binary, Id, Kind, Node, Unary, math::Function};

/// A value at each point of a [`Formula`]: a bool, an int32, an int64 or a float32. Smaller dtypes are held as those.
///
/// The two sides of an operator are of one kind, which a number takes from the other side. Ints wrap, and NaN
/// propagates.
#[derive(Clone, Copy)]
pub struct Term<'f> {
    pub(super) formula: &'f Formula,
    pub(super) id: Id,
    pub(super) kind: Kind,
}

/// A [`Term`] or a number.
pub trait Operand<'f> {
    /// This as a term: a number is of the kind of `other`.
    fn beside(self, other: Term<'f>) -> Term<'f>;
}

impl<'f> Operand<'f> for Term<'f> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

macro_rules! numbers {
    ($($T:ty: $scalar:expr),*) => {$(
        impl<'f> Operand<'f> for $T {
            fn beside(self, other: Term<'f>) -> Term<'f> {
                other.formula.constant($scalar(self), other.kind.dtype())
            }
        }
    )*};
}

numbers!(
    f64: Scalar::Float,
    i64: Scalar::Int,
    i32: |value: i32| Scalar::Int(value.into()),
    usize: |value: usize| Scalar::Int(value.try_into().unwrap_or(i64::MAX))
);

const FLOATS: &[Kind] = &[Kind::Float];
const NUMBERS: &[Kind] = &[Kind::Int, Kind::Long, Kind::Float];
const BITS: &[Kind] = &[Kind::Bool, Kind::Int, Kind::Long];
const ALL: &[Kind] = &[Kind::Bool, Kind::Int, Kind::Long, Kind::Float];

macro_rules! real_functions {
    ($($name:ident: $Function:ident),*) => {$(
        #[doc = concat!("The op `", stringify!($name), "`.")]
        pub fn $name(self) -> Self {
            self.real(Function::$Function)
        }
    )*};
}

macro_rules! binary_functions {
    ($($(#[$doc:meta])+ $name:ident: $Binary:ident, $kinds:ident;)*) => {$(
        $(#[$doc])+
        pub fn $name(self, other: impl Operand<'f>) -> Self {
            self.binary(Binary::$Binary, other.beside(self), $kinds)
        }
    )*};
}

impl<'f> Term<'f> {
    /// What the term is held as.
    pub fn dtype(self) -> DType {
        self.kind.dtype()
    }

    fn expect(self, kinds: &[Kind], what: &dyn std::fmt::Debug) {
        if !kinds.contains(&self.kind) {
            self.formula.fail(error!(DType, "a formula's `{what:?}` does not take {}", self.dtype()));
        }
    }

    /// `other`, which must be of the same formula and kind.
    pub(super) fn fitted(self, other: Self) -> Self {
        if self.kind != other.kind || !std::ptr::eq(self.formula, other.formula) {
            self.formula.fail(error!(DType, "a formula mixes {} with {}; cast one", self.dtype(), other.dtype()));
        }
        other
    }

    fn unary(self, function: Unary, kinds: &[Kind], result: Kind) -> Self {
        self.expect(kinds, &function);
        self.formula.term(Node::Unary(function, self.id), result)
    }

    pub(crate) fn real(self, function: Function) -> Self {
        self.unary(Unary::Real(function), FLOATS, Kind::Float)
    }

    fn binary(self, function: Binary, other: Self, kinds: &[Kind]) -> Self {
        self.expect(kinds, &function);
        let compares = matches!(function, Binary::Equal | Binary::Less | Binary::LessEqual);
        self.formula
            .term(Node::Binary(function, self.id, self.fitted(other).id), if compares { Kind::Bool } else { self.kind })
    }

    real_functions!(
        floor: Floor, ceil: Ceil, round: Round, trunc: Trunc, sqrt: Sqrt, exp: Exp, expm1: Expm1, sinh: Sinh, cosh: Cosh,
        tanh: Tanh, log: Log, log1p: Log1p, log2: Log2, sin: Sin, cos: Cos, tan: Tan, asin: Asin, acos: Acos, atan: Atan,
        erf: Erf, sigmoid: Sigmoid, silu: Silu, softplus: Softplus
    );

    binary_functions! {
        /// The quotient, rounded toward minus infinity. An int divisor of 0 counts as 1.
        floor_divide: FloorDivide, NUMBERS;
        /// The power. An int exponent must not be negative.
        pow: Pow, NUMBERS;
        /// The greater of the two.
        max: Maximum, ALL;
        /// The lesser of the two.
        min: Minimum, ALL;
        /// `atan(self / other)` in the right quadrant.
        atan2: Atan2, FLOATS;
        /// This magnitude, with the sign of `other`.
        with_sign: CopySign, FLOATS;
        /// `self == other`
        equals: Equal, ALL;
        /// `self < other`
        below: Less, NUMBERS;
        /// `self <= other`
        at_most: LessEqual, NUMBERS;
    }

    /// The high half of the product of two int32s, taken as unsigned.
    pub(crate) fn multiply_high(self, other: impl Operand<'f>) -> Self {
        self.binary(Binary::MultiplyHigh, other.beside(self), &[Kind::Int])
    }

    /// A fraction and a whole exponent, whose [product](Self::times_power_of_two) is this float.
    pub(crate) fn split(self) -> [Self; 2] {
        [Function::Fraction, Function::Exponent].map(|part| self.real(part))
    }

    pub(crate) fn times_power_of_two(self, exponent: Self) -> Self {
        self.binary(Binary::TimesPowerOfTwo, exponent, FLOATS)
    }

    /// Whether a float is neither an infinity nor NaN.
    pub fn is_finite(self) -> Self {
        self.abs().below(f64::INFINITY)
    }

    /// `self > other`
    pub fn above(self, other: impl Operand<'f>) -> Self {
        other.beside(self).below(self)
    }

    /// `self >= other`
    pub fn at_least(self, other: impl Operand<'f>) -> Self {
        other.beside(self).at_most(self)
    }

    /// The nearest value from `lowest` to `highest`.
    pub fn clamp(self, lowest: impl Operand<'f>, highest: impl Operand<'f>) -> Self {
        self.max(lowest).min(highest)
    }

    /// Whether this is from 0 to below `extent`.
    pub fn is_within(self, extent: usize) -> Self {
        self.at_least(0) & self.below(extent)
    }

    /// The magnitude.
    pub fn abs(self) -> Self {
        self.unary(Unary::Abs, NUMBERS, self.kind)
    }

    /// `1 / sqrt(self)`
    pub fn rsqrt(self) -> Self {
        1.0 / self.sqrt()
    }

    /// Whether a float is NaN.
    pub fn is_nan(self) -> Self {
        self.unary(Unary::IsNan, FLOATS, Kind::Bool)
    }

    /// An int that is in the order of a sort: NaN is the greatest, and the two zeros are equal.
    pub(crate) fn sort_key(self) -> Self {
        if self.kind == Kind::Float { self.unary(Unary::SortKey, FLOATS, Kind::Int) } else { self }
    }

    /// `then` where this bool is true, and `otherwise` elsewhere.
    pub fn select(self, then: Self, otherwise: impl Operand<'f>) -> Self {
        self.expect(&[Kind::Bool], &format_args!("select"));
        self.formula.term(Node::Select(self.id, then.id, then.fitted(otherwise.beside(then)).id), then.kind)
    }

    /// The op `cast`: the result has only the values that `dtype` does.
    pub fn cast(self, dtype: DType) -> Self {
        if dtype == self.dtype() {
            self
        } else {
            self.formula.term(Node::Convert(self.id, dtype), self.formula.kind(dtype))
        }
    }

    /// Storing rounds or wraps, so only another kind needs a cast first.
    pub(super) fn for_storing(self, dtype: DType) -> Self {
        if self.formula.kind(dtype) == self.kind { self } else { self.cast(dtype) }
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident: $Binary:ident, $kinds:ident;)*) => {$(
        impl<'f, T: Operand<'f>> ops::$Trait<T> for Term<'f> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$Binary, other.beside(self), $kinds)
            }
        }

        impl<'f> ops::$Trait<Term<'f>> for f64 {
            type Output = Term<'f>;

            fn $method(self, other: Term<'f>) -> Term<'f> {
                ops::$Trait::$method(self.beside(other), other)
            }
        }
    )*};
}

operators! {
    Add add: Add, NUMBERS;
    Sub sub: Subtract, NUMBERS;
    Mul mul: Multiply, NUMBERS;
    Div div: Divide, FLOATS;
    Rem rem: Remainder, NUMBERS;
    BitAnd bitand: And, BITS;
    BitOr bitor: Or, BITS;
    BitXor bitxor: Xor, BITS;
}

impl ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Negative, NUMBERS, self.kind)
    }
}

impl ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Unary::Not, BITS, self.kind)
    }
}
