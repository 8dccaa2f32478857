//! The real functions of [`math`] as functors.

use super::interleave;
use crate::prelude::*;

functors! {
    /// `e^x`
    Exp { <T: Real>, cost 3, |x: T| -> T { math::exp(x) } }
    /// `e^x - 1`
    Expm1 { <T: Real>, cost 3, |x: T| -> T { math::expm1(x) } }
    /// The natural logarithm.
    Log { <T: Real>, cost 4, |x: T| -> T { math::ln(x) } }
    /// `ln(1 + x)`
    Log1p { <T: Real>, cost 4, |x: T| -> T { math::ln_1p(x) } }
    /// The logarithm to base 2.
    Log2 { <T: Real>, cost 4, |x: T| -> T { math::log2(x) } }
    /// The square root.
    Sqrt { <T: Real>, cost 3, |x: T| -> T { x.sqrt() } }
    /// `1 / sqrt(x)`
    Rsqrt { <T: Real>, cost 4, |x: T| -> T { T::ONE / x.sqrt() } }
    /// The sine.
    Sin { <T: Real>, cost 4, |x: T| -> T { math::sin(x) }, special if math::is_huge_angle(x) => Ok(x.sin()) }
    /// The cosine.
    Cos { <T: Real>, cost 4, |x: T| -> T { math::cos(x) }, special if math::is_huge_angle(x) => Ok(x.cos()) }
    /// The tangent.
    Tan { <T: Real>, cost 4, |x: T| -> T { math::tan(x) }, special if math::is_huge_angle(x) => Ok(x.tan()) }
    /// The inverse sine.
    Asin { <T: Real>, cost 4, |x: T| -> T { math::asin(x) } }
    /// The inverse cosine.
    Acos { <T: Real>, cost 4, |x: T| -> T { math::acos(x) } }
    /// The inverse tangent.
    Atan { <T: Real>, cost 4, |x: T| -> T { math::atan(x) } }
    /// `atan(x / y)` in the right quadrant.
    Atan2 { <T: Real>, cost 5, |(x, y): (T, T)| -> T { math::atan2(x, y) } }
    /// The hyperbolic sine.
    Sinh { <T: Real>, cost 4, |x: T| -> T { math::sinh(x) }, special if interleave(x) => Ok(x) }
    /// The hyperbolic cosine.
    Cosh { <T: Real>, cost 4, |x: T| -> T { math::cosh(x) }, special if interleave(x) => Ok(x) }
    /// The hyperbolic tangent.
    Tanh { <T: Real>, cost 3, |x: T| -> T { math::tanh(x) }, special if interleave(x) => Ok(x) }
    /// The error function.
    Erf { <T: Real>, cost 5, |x: T| -> T { math::erf(x) }, special if interleave(x) => Ok(x) }
}
