//! The elementwise ops, alone and fused.

use std::any::Any;

use opsmith::{
    Attr, ErrorKind, ops,
    runtime::{FusedCall, Op, RecipeStep, bail},
};
use smallvec::SmallVec;

use super::prelude::*;
use crate::{Check, shader::math::Function};

pub fn unary(on: On, op: &impl Op, x: Tensor, out: Tensor) -> Result<()> {
    launch(on, op, &[x], out)
}

pub fn binary(on: On, op: &impl Op, x: Tensor, y: Tensor, out: Tensor) -> Result<()> {
    launch(on, op, &[x, y], out)
}

pub fn ternary(on: On, op: &impl Op, condition: Tensor, x: Tensor, y: Tensor, out: Tensor) -> Result<()> {
    launch(on, op, &[condition, x, y], out)
}

fn launch(on: On, op: &dyn Op, inputs: &[Tensor], out: Tensor) -> Result<()> {
    let dtype = inputs[inputs.len() - 1].dtype();
    Stream::of(on)?.map(out.shape(), &|f| {
        let operands: SmallVec<[_; 3]> = inputs.iter().map(|&input| f.load(input)).collect();
        apply(f, op, dtype, &operands).map_or_else(|error| f.fail(error), |result| f.store(out, result));
    })
}

/// Runs a composite, a rule or a part of a graph in one pass.
pub fn fuse(call: FusedCall) -> Result<()> {
    let (steps, Some(first)) = (&call.recipe.steps, call.outputs.first()) else { return Ok(()) };
    Stream::of(call.launch()?)?.map(first.shape(), &|f| {
        let mut terms: Vec<Term> = Vec::with_capacity(steps.len());
        for (step, dtype) in steps {
            let term = match step {
                RecipeStep::Input(number) => Ok(f.load(call.inputs[*number])),
                RecipeStep::Constant(number) => Ok(f.constant(*number, *dtype)),
                RecipeStep::Cast(from) => Ok(terms[*from].cast(*dtype)),
                RecipeStep::Apply(op, operands) => {
                    let dispatched = steps[operands[operands.len() - 1]].1;
                    let operands: SmallVec<[_; 4]> = operands.iter().map(|&at| terms[at]).collect();
                    apply(f, &**op, dispatched, &operands).map(|result| result.cast(*dtype))
                }
            };
            match term {
                Ok(term) => terms.push(term),
                Err(error) => return f.fail(error),
            }
        }
        call.outputs.iter().zip(&call.recipe.results).for_each(|(out, &result)| f.store(out, terms[result]));
    })
}

/// The elementwise `op`, dispatched on `dtype`. The result is not yet rounded or wrapped to that.
fn apply<'f>(f: &'f Formula, op: &dyn Op, dtype: DType, operands: &[Term<'f>]) -> Result<Term<'f>> {
    let (x, y) = (operands[0], operands[operands.len() - 1]);
    let number = |value: Scalar| value.to_dtype(dtype.wide()).map(|value| f.constant(value, dtype));
    let require = |holds: Term<'f>, expected: &str| {
        let check = Check { kind: ErrorKind::Arithmetic, op: op.def().name, argument: "y", expected: expected.into() };
        f.require(holds, y, check);
    };
    let divisor = || {
        if dtype.is_int() {
            require(!y.equals(0), "divisors other than zero for an integer division");
        }
        y
    };
    macro_rules! formulas {
        ($($($Op:ident)|+ $({ $($field:ident),* })? => $formula:expr,)*) => {$(
            formulas!(@each [$($Op)+] { $($($field),*)? } $formula);
        )*};
        (@each [$($Op:ident)+] $fields:tt $formula:expr) => {$(formulas!(@one $Op $fields $formula);)+};
        (@one $Op:ident { $($field:ident),* } $formula:expr) => {
            if let Some(ops::$Op { $($field,)* .. }) = (op as &dyn Any).downcast_ref() {
                return Ok($formula);
            }
        };
    }
    formulas! {
        Add => x + y,
        Subtract => x - y,
        Multiply => x * y,
        Divide => x / y,
        Where => x.select(operands[1], y),
        Cast { dtype } => x.cast(*dtype),
        Conj => x,
        Negative => -x,
        Square => x * x,
        Abs => x.abs(),
        Sign => x.above(0).select(f.constant(1, dtype), x.below(0).select(f.constant(-1, dtype), x.abs())),
        Reciprocal => 1.0 / x,
        Sqrt => x.sqrt(),
        Rsqrt => x.rsqrt(),
        Exp => x.exp(),
        Expm1 => x.expm1(),
        Log => x.log(),
        Log1p => x.log1p(),
        Log2 => x.log2(),
        Sin => x.sin(),
        Cos => x.cos(),
        Tan => x.tan(),
        Asin => x.asin(),
        Acos => x.acos(),
        Atan => x.atan(),
        Atan2 => x.atan2(y),
        Sinh => x.sinh(),
        Cosh => x.cosh(),
        Tanh => x.tanh(),
        Erf => x.erf(),
        Floor => x.floor(),
        Ceil => x.ceil(),
        Round => x.round(),
        Trunc => x.trunc(),
        Relu => x.max(0),
        LeakyRelu { negative_slope } => x.above(0).select(x, x * *negative_slope),
        Elu { alpha } => x.above(0).select(x, x.expm1() * *alpha),
        Gelu { approximate } => x.real(if *approximate { Function::GeluTanh } else { Function::Gelu }),
        GeluSlope { approximate } => x.real(if *approximate { Function::GeluTanhSlope } else { Function::GeluSlope }),
        Sigmoid => x.sigmoid(),
        Silu => x.silu(),
        Softplus => x.softplus(),
        Hardswish => x.max(-3) * ((x + 3) * (1.0 / 6.0)).clamp(0, 1),
        Maximum => x.max(y),
        Minimum => x.min(y),
        FloorDivide => x.floor_divide(divisor()),
        Remainder => x % divisor(),
        ElementwisePow => {
            if dtype.is_int() {
                require(y.at_least(0), "no negative exponent for an integer power");
            }
            x.pow(y)
        },
        Pow { y } => power_derivative(f, x, y, 0)?,
        PowDerivative { y, order } => power_derivative(f, x, y, *order)?,
        Scale { scale, bias } => {
            let product = x * number(*scale.known()?)?;
            if bias.is_nonzero() { product + number(*bias)? } else { product }
        },
        AddScaled { alpha } => x + y * *alpha,
        Clip { min, max } => {
            let [min, max] = [min.known()?.map(number).transpose()?, max.known()?.map(number).transpose()?];
            let raised = min.map_or(x, |min| x.max(min));
            max.map_or(raised, |max| raised.min(max))
        },
        Equal => x.equals(y),
        NotEqual => !x.equals(y),
        LessThan => x.below(y),
        LessEqual => x.at_most(y),
        GreaterThan => x.above(y),
        GreaterEqual => x.at_least(y),
        Isnan => x.is_nan(),
        Isinf => x.abs().equals(f64::INFINITY),
        Isfinite => x.is_finite(),
        LogicalNot | BitwiseNot => !x,
        LogicalAnd | BitwiseAnd => x & y,
        LogicalOr | BitwiseOr => x | y,
        LogicalXor | BitwiseXor => x ^ y,
    }
    bail!(Declined, "the GPU has no formula for `{}`", op.def())
}

/// `y (y - 1) .. (y - order + 1) x^(y - order)`. A zero coefficient gives 0 everywhere.
fn power_derivative<'f>(f: &'f Formula, x: Term<'f>, y: &Attr<Scalar>, order: i64) -> Result<Term<'f>> {
    let (mut factor, mut exponent) = (1.0, y.known()?.to::<f64>()?);
    for _ in 0..order {
        if factor == 0.0 || !f64::is_finite(factor) {
            break;
        }
        (factor, exponent) = (factor * exponent, exponent - 1.0);
    }
    let power = match exponent {
        _ if factor == 0.0 => return Ok(f.float(0.0)),
        0.5 => x.sqrt(),
        -0.5 => x.rsqrt(),
        1.0 => x,
        2.0 => x * x,
        3.0 => x * x * x,
        -1.0 => 1.0 / x,
        // A float32 exponent is even from `2^24` on.
        _ if exponent.abs() % 2.0 == 1.0 => x.pow(exponent).with_sign(x),
        _ => x.pow(exponent),
    };
    Ok(if factor == 1.0 { power } else { power * factor })
}

pub fn add_n(on: On, inputs: &[Tensor], out: Tensor) -> Result<()> {
    /// With the sum so far and the output, this many fit every device's bindings.
    const AT_ONCE: usize = 5;
    let (stream, mut so_far) = (Stream::of(on)?, None);
    for (number, some) in inputs.chunks(AT_ONCE).enumerate() {
        let is_last = (number + 1) * AT_ONCE >= inputs.len();
        let sum = if is_last { out.into() } else { stream.temporary(out.dtype().wide(), out.shape())? };
        stream.map(out.shape(), &|f| {
            let terms = so_far.iter().map(|sum| f.load(sum)).chain(some.iter().map(|&input| f.load(input)));
            terms.reduce(|sum, term| sum + term).into_iter().for_each(|total| f.store(&sum, total));
        })?;
        so_far = Some(sum);
    }
    Ok(())
}

pub fn label_smooth(on: On, label: Tensor, prior: Option<Tensor>, epsilon: f64, out: Tensor) -> Result<()> {
    let uniform = 1.0 / label.shape().last().map_or(1.0, |&classes| classes as f64);
    Stream::of(on)?.map(out.shape(), &|f| {
        let share = prior.map_or_else(|| f.float(epsilon * uniform), |prior| f.load(prior) * epsilon);
        f.store(out, f.load(label) * (1.0 - epsilon) + share);
    })
}

pub fn complex(on: On, real: Tensor, imag: Tensor, out: Tensor) -> Result<()> {
    let parts = View::from(out).parts();
    Stream::of(on)?
        .map(out.shape(), &|f| parts.iter().zip([real, imag]).for_each(|(out, part)| f.store(out, f.load(part))))
}

pub fn real(on: On, x: Tensor, out: Tensor) -> Result<()> {
    Stream::of(on)?.copy(&View::from(x).parts()[0], &out.into())
}

pub fn imag(on: On, x: Tensor, out: Tensor) -> Result<()> {
    Stream::of(on)?.copy(&View::from(x).parts()[1], &out.into())
}

/// In units of the greater part, so that no square overflows or vanishes.
pub fn complex_abs(on: On, x: Tensor, out: Tensor) -> Result<()> {
    Stream::of(on)?.map(out.shape(), &|f| {
        let [a, b] = View::from(x).parts().map(|part| f.load(part).abs());
        let (unit, ratio) = (a.max(b), (!a.equals(b)).select(a.min(b) / a.max(b), 1));
        let is_infinite = a.equals(f64::INFINITY) | b.equals(f64::INFINITY);
        f.store(out, (!is_infinite).select(unit * (ratio * ratio + 1).sqrt(), f64::INFINITY));
    })
}
