//! The operations on values of each kind, with the CPU's rules: ints wrap, and NaN propagates.

use cubecl::{ir::ManagedVariable, prelude::*};
use opsmith::DType;

use super::{
    Binary, Kind, Unary,
    math::{self, bits, is_nan},
    storage::{self, Word},
};

/// A value in a kernel, whose kind is known only once there is a program.
#[derive(Clone)]
pub struct Value {
    pub kind: Kind,
    variable: ManagedVariable,
}

macro_rules! values {
    ($($T:ty: $kind:ident),*) => {$(
        impl From<NativeExpand<$T>> for Value {
            fn from(value: NativeExpand<$T>) -> Self {
                Self { kind: Kind::$kind, variable: value.into() }
            }
        }

        impl From<Value> for NativeExpand<$T> {
            fn from(value: Value) -> Self {
                value.variable.into()
            }
        }
    )*};
}

values!(bool: Bool, i32: Int, i64: Long, f32: Float);

/// Evaluates `$body` with `$T` as the type of a kind.
macro_rules! by_kind {
    ($kind:expr, $T:ident => $body:expr) => {
        by_kind!($kind, $T => $body, Bool: bool, Int: i32, Long: i64, Float: f32)
    };
    ($kind:expr, $T:ident => $body:expr, $($name:ident: $type:ty),*) => {
        match $kind {
            $(Kind::$name => {
                type $T = $type;
                $body
            })*
        }
    };
}

impl Value {
    pub fn position(scope: &mut Scope, word: Word) -> Self {
        i32::__expand_cast_from(scope, word).into()
    }

    /// An int's bits, which are a huge number if it is negative.
    pub fn word(self, scope: &mut Scope) -> Word {
        u32::__expand_cast_from::<i32>(scope, self.into())
    }

    pub fn into_variable(self, scope: &mut Scope) -> Self {
        by_kind!(self.kind, T => NativeExpand::<T>::from(self).into_mut(scope).into())
    }

    pub fn assign(self, scope: &mut Scope, value: Self) {
        by_kind!(self.kind, T => NativeExpand::<T>::from(self).expand_assign(scope, value.into()));
    }
}

pub fn choose(scope: &mut Scope, condition: Value, x: Value, y: Value) -> Value {
    by_kind!(x.kind, T => select::expand::<T>(scope, condition.into(), x.into(), y.into()).into())
}

pub fn unary(scope: &mut Scope, function: Unary, x: Value) -> Value {
    match (function, x.kind) {
        (Unary::Real(function), _) => function.expand(scope, x.into()).into(),
        (Unary::IsNan, _) => is_nan::expand(scope, x.into()).into(),
        (Unary::SortKey, _) => sort_key::expand(scope, x.into()).into(),
        (Unary::Abs, Kind::Float) => math::magnitude::expand(scope, x.into()).into(),
        (_, Kind::Float) => math::negated::expand(scope, x.into()).into(),
        (_, Kind::Bool) => not::expand::<bool>(scope, x.into()).into(),
        (_, Kind::Int) => int_unary::expand::<i32, u32>(scope, function, x.into()).into(),
        (_, Kind::Long) => int_unary::expand::<i64, u64>(scope, function, x.into()).into(),
    }
}

pub fn binary(scope: &mut Scope, function: Binary, x: Value, y: Value) -> Value {
    match (function, x.kind) {
        (_, Kind::Bool) => bool_binary::expand(scope, function, x.into(), y.into()).into(),
        (Binary::Equal | Binary::Less | Binary::LessEqual, kind) => match kind {
            Kind::Int => compare::expand::<i32>(scope, function, x.into(), y.into()).into(),
            Kind::Long => compare::expand::<i64>(scope, function, x.into(), y.into()).into(),
            _ => compare_floats::expand(scope, function, x.into(), y.into()).into(),
        },
        (Binary::MultiplyHigh, _) => multiply_high::expand(scope, x.into(), y.into()).into(),
        (_, Kind::Int) => int_binary::expand::<i32, u32>(scope, function, x.into(), y.into()).into(),
        (_, Kind::Long) => int_binary::expand::<i64, u64>(scope, function, x.into(), y.into()).into(),
        (_, Kind::Float) => float_binary::expand(scope, function, x.into(), y.into()).into(),
    }
}

/// `x` as the nearest value of `dtype`, rounded once. A float saturates on its way to an int, and an int wraps.
pub fn convert(scope: &mut Scope, x: Value, dtype: DType) -> Value {
    let to = Kind::of(dtype).expect("a formula has only dtypes that have a kind");
    let held: Value = match (x.kind, to) {
        (from, to) if from == to => x,
        (Kind::Float, Kind::Bool) => is_nonzero::expand(scope, x.into()).into(),
        (Kind::Float, Kind::Long) => saturate::expand::<i64>(scope, x.into(), i64::MIN, i64::MAX).into(),
        (Kind::Float, Kind::Int) => {
            let bits = 8 * dtype.size() - usize::from(dtype != DType::UInt8);
            let lowest = if dtype == DType::UInt8 { 0 } else { -1 << bits };
            return saturate::expand::<i32>(scope, x.into(), lowest, (1 << bits) - 1).into();
        }
        (Kind::Int, Kind::Bool) => ne::expand::<i32>(scope, x.into(), 0.into()).into(),
        (Kind::Long, Kind::Bool) => ne::expand::<i64>(scope, x.into(), 0i64.into()).into(),
        (Kind::Int, Kind::Float) if dtype.is_half() => round_to_odd::expand::<i32>(scope, x.into()).into(),
        (Kind::Long, Kind::Float) if dtype.is_half() => round_to_odd::expand::<i64>(scope, x.into()).into(),
        (from, to) => by_kind!(from, F => by_kind!(to, T => T::__expand_cast_from::<F>(scope, x.into()).into())),
    };
    if dtype == to.dtype() {
        return held;
    }
    let stored = storage::encode(scope, dtype, held);
    storage::decode(scope, dtype, stored)
}

#[cube]
fn is_nonzero(x: f32) -> bool {
    (bits(x) & 0x7fff_ffff) != 0
}

#[cube]
fn saturate<I: Int>(x: f32, #[comptime] lowest: i64, #[comptime] highest: i64) -> I {
    let above = select(x >= comptime!(highest as f32), I::new(highest), I::cast_from(x));
    select(is_nan(x), I::new(0), select(x <= comptime!(lowest as f32), I::new(lowest), above))
}

/// A float that a half type rounds as it would `x`: the bits that do not fit leave a trace in the last one that does.
#[cube]
fn round_to_odd<I: Int>(x: I) -> f32 {
    let shift = I::cast_from(max((bits(f32::cast_from(x)) >> 23) & 0xff, 149) - 149);
    let kept = (x >> shift) << shift;
    f32::cast_from(select(kept == x, x, kept | (I::new(1) << shift)))
}

/// NaN is the greatest, and the two zeros are equal.
#[cube]
fn sort_key(x: f32) -> i32 {
    let size = i32::cast_from(bits(x) & 0x7fff_ffff);
    select(is_nan(x), 0x7fff_ffff, select(bits(x) >= 0x8000_0000u32, -size, size))
}

#[cube]
fn compare<I: Int>(#[comptime] function: Binary, x: I, y: I) -> bool {
    match function {
        Binary::Less => x < y,
        Binary::LessEqual => x <= y,
        _ => x == y,
    }
}

/// By their bits, since a shader compiler may assume that there is no NaN, and a device may take a subnormal for 0.
#[cube]
fn compare_floats(#[comptime] function: Binary, x: f32, y: f32) -> bool {
    compare::<i32>(function, sort_key(x), sort_key(y)) && !is_nan(x) && !is_nan(y)
}

#[cube]
fn bool_binary(#[comptime] function: Binary, x: bool, y: bool) -> bool {
    match function {
        Binary::And | Binary::Minimum => x && y,
        Binary::Or | Binary::Maximum => x || y,
        Binary::Equal => x == y,
        _ => x != y,
    }
}

#[cube]
fn int_unary<I: Int, U: Int>(#[comptime] function: Unary, x: I) -> I {
    let negated = I::cast_from(U::new(0) - U::cast_from(x));
    match function {
        Unary::Negative => negated,
        Unary::Abs => select(x < I::new(0), negated, x),
        _ => x ^ I::new(-1),
    }
}

/// `U` is the unsigned type of the same size, in which overflow is defined on every device.
#[cube]
fn int_binary<I: Int, U: Int>(#[comptime] function: Binary, x: I, y: I) -> I {
    match function {
        Binary::Add => I::cast_from(U::cast_from(x) + U::cast_from(y)),
        Binary::Subtract => I::cast_from(U::cast_from(x) - U::cast_from(y)),
        Binary::Multiply => I::cast_from(U::cast_from(x) * U::cast_from(y)),
        Binary::FloorDivide => I::cast_from(floor_divide::<I, U>(x, y)),
        Binary::Remainder => I::cast_from(U::cast_from(x) - floor_divide::<I, U>(x, y) * U::cast_from(y)),
        Binary::Pow => I::cast_from(int_pow::<U>(U::cast_from(x), U::cast_from(y))),
        Binary::Maximum => max(x, y),
        Binary::Minimum => min(x, y),
        Binary::And => x & y,
        Binary::Or => x | y,
        _ => x ^ y,
    }
}

#[cube]
fn multiply_high(x: i32, y: i32) -> i32 {
    i32::cast_from(u32::mul_hi(u32::cast_from(x), u32::cast_from(y)))
}

/// On magnitudes, since Vulkan leaves some signed divisions undefined. A divisor of 0 counts as 1.
#[cube]
fn floor_divide<I: Int, U: Int>(x: I, y: I) -> U {
    let above = U::cast_from(int_unary::<I, U>(Unary::Abs, x));
    let below = max(U::cast_from(int_unary::<I, U>(Unary::Abs, y)), U::new(1));
    let quotient = above / below;
    select((x < I::new(0)) == (y < I::new(0)), quotient, U::new(0) - quotient - U::cast_from(quotient * below != above))
}

#[cube]
fn int_pow<U: Int>(x: U, y: U) -> U {
    let mut power = U::new(1);
    let mut square = x;
    let mut rest = y;
    while rest != U::new(0) {
        power = select((rest & U::new(1)) == U::new(1), power * square, power);
        square = square * square;
        rest = rest >> U::new(1);
    }
    power
}

#[cube]
fn float_binary(#[comptime] function: Binary, x: f32, y: f32) -> f32 {
    match function {
        Binary::Add => x + y,
        Binary::Subtract => x - y,
        Binary::Multiply => x * y,
        Binary::Divide => x / y,
        Binary::FloorDivide => math::floor_divide(x, y),
        Binary::Remainder => math::remainder(x, y),
        Binary::Pow => math::pow(x, y),
        Binary::Atan2 => math::atan2(x, y),
        Binary::TimesPowerOfTwo => math::times_power_of_two(x, y),
        Binary::CopySign => math::with_sign(x, y),
        // NaN has the greatest key.
        Binary::Maximum => select(sort_key(y) > sort_key(x), y, x),
        _ => select(sort_key(math::negated(y)) > sort_key(math::negated(x)), y, x),
    }
}
