//! Elementwise ops over the whole range of float32, and casts of every 16-bit value.

use opsmith::prelude::*;

use crate::{Dice, compare, strict_device};

const SPECIAL: [f32; 12] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 2.5, 88.5, 16_777_216.0, f32::MAX, f32::INFINITY, f32::NAN];

fn specials() -> impl Iterator<Item = f32> + Clone {
    SPECIAL.into_iter().flat_map(|value| [value, -value])
}

/// Normal numbers of every size, and more of the sizes that are met most.
fn everywhere(dice: &mut Dice) -> Vec<f32> {
    let mut draw = |i: usize| {
        let (low, high) = [(1, 255), (120, 135), (124, 129)][i % 3];
        f32::from_bits(dice.bits() as u32 & 0x807f_ffff | ((low + dice.below(high - low)) as u32) << 23)
    };
    (0..60_000).map(&mut draw).collect()
}

/// The greatest error in units of the last place. A device may flush what is below the least normal number.
fn worst_error(
    device: &Device,
    inputs: &[&Vec<f32>],
    op: impl Fn(&[Tensor]) -> Result<Tensor>,
) -> Result<(f64, Vec<f32>)> {
    let tensors = |device: &Device, dtype| -> Result<Vec<_>> {
        inputs.iter().map(|values| Tensor::from_vec(values.to_vec(), [values.len()])?.cast(dtype)?.to(device)).collect()
    };
    let actual = op(&tensors(device, DType::Float32)?)?.to_vec::<f32>()?;
    let expected = op(&tensors(&Device::CPU, DType::Float64)?)?.to_vec::<f64>()?;
    let error = |(&got, &want): (&f32, &f64)| match want as f32 {
        rounded if rounded.is_nan() && got.is_nan() => 0.0,
        rounded if want == 0.0 || rounded.is_infinite() => {
            if got.to_bits() == rounded.to_bits() {
                0.0
            } else {
                f64::INFINITY
            }
        }
        rounded if rounded.abs().max(got.abs()) <= f32::MIN_POSITIVE && !got.is_nan() => 0.0,
        rounded => {
            (f64::from(got) - want).abs()
                / f64::from(rounded.abs() - rounded.abs().next_down()).max(want.abs() / 16_777_216.0)
        }
    };
    let errors =
        actual.iter().zip(&expected).map(error).map(|error| if error.is_nan() { f64::INFINITY } else { error });
    let (at, worst) = errors.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
    Ok((worst, inputs.iter().map(|values| values[at]).chain([actual[at], expected[at] as f32]).collect()))
}

fn assert_within_4_ulp(errors: Vec<(&str, (f64, Vec<f32>))>) {
    let over: Vec<_> = errors.iter().filter(|(_, (error, _))| *error > 4.0).collect();
    assert!(over.is_empty(), "(op, (error, [inputs, result, expected])): {over:?}");
}

#[test]
fn functions_of_one_float_are_within_4_ulp() -> Result<()> {
    let (device, x) = (strict_device()?, Vec::from_iter(everywhere(&mut Dice(1)).into_iter().chain(specials())));
    macro_rules! errors {
        ($($op:ident $(($attr:expr))?),*) => {
            vec![$((stringify!($op $($attr)?), worst_error(&device, &[&x], |x| x[0].$op($($attr)?))?)),*]
        };
    }
    assert_within_4_ulp(errors!(
        exp,
        expm1,
        log,
        log1p,
        log2,
        sqrt,
        rsqrt,
        sin,
        cos,
        tan,
        asin,
        acos,
        atan,
        sinh,
        cosh,
        tanh,
        erf,
        sigmoid,
        silu,
        softplus,
        gelu(false),
        gelu(true),
        floor,
        ceil,
        round,
        trunc,
        pow(1.75),
        pow(-3),
        pow(16_777_217)
    ));
    Ok(())
}

#[test]
fn functions_of_two_floats_are_within_4_ulp() -> Result<()> {
    let (device, mut dice) = (strict_device()?, Dice(2));
    let (mut x, mut y) = (everywhere(&mut dice), everywhere(&mut dice));
    for (a, b) in specials().flat_map(|a| specials().map(move |b| (a, b))) {
        x.push(a);
        y.push(b);
    }
    macro_rules! errors {
        ($($op:ident),*) => {vec![$((stringify!($op), worst_error(&device, &[&x, &y], |x| x[0].$op(&x[1]))?)),*]};
    }
    assert_within_4_ulp(errors!(elementwise_pow, atan2, remainder, floor_divide));

    let inputs = [Tensor::from_vec(x.clone(), [x.len()])?, Tensor::from_vec(y.clone(), [y.len()])?];
    compare(&device, &inputs, 0.0, |inputs| {
        let [x, y] = inputs else { unreachable!() };
        let orders = [x.less_than(y)?, x.greater_equal(y)?, x.not_equal(y)?, x.equal(y)?, x.isinf()?, x.isfinite()?];
        Ok([&orders[..], &[x.maximum(y)?, x.minimum(y)?, x.relu()?, x.sign()?, x.clip(-1, 2)?]].concat())
    })
}

const HELD: [DType; 9] = {
    use DType::*;
    [Bool, UInt8, Int8, Int16, Int32, Int64, Float16, BFloat16, Float32]
};

#[test]
fn casts_give_the_values_that_the_cpu_does() -> Result<()> {
    let (device, mut dice) = (strict_device()?, Dice(3));
    let floats = Vec::from_iter(everywhere(&mut dice).into_iter().chain(specials()));
    // Few bits set, so that many lie halfway between two half values, or just beside that.
    let ints = Vec::from_iter((0..50_000).map(|_| (0..3).fold(0i64, |int, _| int ^ -1 << dice.below(64))));
    let inputs = [
        Tensor::from_vec((0..=u16::MAX).map(f16::from_bits).collect(), [1 << 16])?,
        Tensor::from_vec((0..=u16::MAX).map(bf16::from_bits).collect(), [1 << 16])?,
        Tensor::from_vec(floats.clone(), [floats.len()])?,
        Tensor::from_vec(ints.clone(), [ints.len()])?,
        Tensor::from_vec(ints.clone(), [ints.len()])?.cast(DType::Int32)?,
    ];
    compare(&device, &inputs, 0.0, |inputs| inputs.iter().flat_map(|x| HELD.map(|dtype| x.cast(dtype))).collect())
}

#[test]
fn ints_wrap_and_floor_as_on_the_cpu() -> Result<()> {
    let (device, mut dice) = (strict_device()?, Dice(4));
    for dtype in HELD.into_iter().filter(|dtype| dtype.is_int()) {
        let mut ints = || {
            let values = (0..3000).map(|_| match dice.below(3) {
                0 => -1 << dice.pick(&[0, 7, 15, 31, 63]),
                _ => dice.bits() as i64 >> dice.below(64),
            });
            Tensor::from_vec(values.collect(), [3000])?.cast(dtype)
        };
        compare(&device, &[ints()?, ints()?], 0.0, |inputs| {
            let (x, y) = (&inputs[0], &ops::r#where(inputs[1].equal(0)?, 1, &inputs[1])?);
            let power = x.elementwise_pow(y.maximum(0)?)?;
            Ok(vec![
                (x + y)?,
                (x * y)?,
                x.floor_divide(y)?,
                x.remainder(y)?,
                x.abs()?,
                x.negative()?,
                power,
                x.sum([], false)?,
            ])
        })?;
    }
    Ok(())
}
