//! Reductions over any set of axes, and the positions of extremes.

use opsmith::runtime::resolve_axes;

use super::prelude::*;

/// Over the axes that `axis` lists, or all of them if it is empty.
pub fn listed(x: Tensor, axis: &[i64]) -> Result<Reduction> {
    let axes = if axis.is_empty() { u64::MAX } else { resolve_axes("axis", axis, x.shape().len())? };
    Ok(Reduction::of(x, |axis| axes >> axis & 1 == 1))
}

/// Folds `x` with `reducer`, and stores what `finish` makes of each result.
fn fold(
    on: On,
    x: Tensor,
    reduction: &Reduction,
    reducer: Reducer<1>,
    finish: &dyn Fn(Term) -> Term,
    out: Tensor,
) -> Result<()> {
    let (dtype, out) = (reducer.empty[0].1, View::from(out).reshaped(&reduction.kept_shape()));
    Stream::of(on)?.reduce(reduction, reducer, &|f| [f.load(x).cast(dtype)], &|f, [state]| f.store(&out, finish(state)))
}

pub fn sum(on: On, x: Tensor, axis: &[i64], _keepdim: bool, out: Tensor) -> Result<()> {
    fold(on, x, &listed(x, axis)?, Reducer::sums(out.dtype().wide()), &|sum| sum, out)
}

pub fn sum_to(on: On, x: Tensor, out: Tensor) -> Result<()> {
    let kept = View::from(out).raised(x.shape().len()).shape;
    let reduction = Reduction::of(x, |axis| kept[axis] != x.shape()[axis]);
    fold(on, x, &reduction, Reducer::sums(x.dtype().sum().wide()), &|sum| sum, out)
}

pub fn mean(on: On, x: Tensor, axis: &[i64], _keepdim: bool, out: Tensor) -> Result<()> {
    let reduction = listed(x, axis)?;
    fold(on, x, &reduction, Reducer::sums(DType::Float32), &|sum| sum / reduction.count() as f64, out)
}

pub fn divide_by_count(on: On, x: Tensor, _axis: &[i64], out: Tensor, count: Tensor) -> Result<()> {
    Stream::of(on)?.map(out.shape(), &|f| f.store(out, f.load(x) / count.shape()[0] as f64))
}

pub fn prod(on: On, x: Tensor, axis: &[i64], _keepdim: bool, out: Tensor) -> Result<()> {
    let reducer = Reducer { empty: [(Scalar::Int(1), DType::Float32)], merge: |[a], [b]| [a * b] };
    fold(on, x, &listed(x, axis)?, reducer, &|product| product, out)
}

/// The least or the greatest value that a term of `dtype` can be, and the dtype that it is held as.
fn bound(dtype: DType, is_greatest: bool) -> (Scalar, DType) {
    let pick = |least: Scalar, greatest: Scalar| if is_greatest { greatest } else { least };
    match dtype {
        DType::Bool => (is_greatest.into(), dtype),
        DType::Int64 => (pick(i64::MIN.into(), i64::MAX.into()), dtype),
        _ if dtype.is_int() => (pick(i32::MIN.into(), i32::MAX.into()), DType::Int32),
        _ => (pick(f64::NEG_INFINITY.into(), f64::INFINITY.into()), DType::Float32),
    }
}

pub fn max(on: On, x: Tensor, axis: &[i64], _keepdim: bool, out: Tensor) -> Result<()> {
    let reducer = Reducer { empty: [bound(x.dtype(), false)], merge: |[a], [b]| [a.max(b)] };
    fold(on, x, &listed(x, axis)?, reducer, &|greatest| greatest, out)
}

pub fn min(on: On, x: Tensor, axis: &[i64], _keepdim: bool, out: Tensor) -> Result<()> {
    let reducer = Reducer { empty: [bound(x.dtype(), true)], merge: |[a], [b]| [a.min(b)] };
    fold(on, x, &listed(x, axis)?, reducer, &|least| least, out)
}

/// The state is the greatest element, and the sum of the exponentials of the differences from it. An element `x` is
/// `[x, 1]`.
pub const EXPONENTIAL_SUM: Reducer<2> = Reducer {
    empty: [(Scalar::Float(f64::NEG_INFINITY), DType::Float32), (Scalar::Int(0), DType::Float32)],
    merge: |[a, a_sum], [b, b_sum]| {
        // Equal infinities have no difference.
        let (is_first, ratio) = (a.at_least(b), (!a.equals(b)).select((-(a - b).abs()).exp(), 1));
        [a.max(b), is_first.select(a_sum + b_sum * ratio, a_sum * ratio + b_sum)]
    },
};

pub fn logsumexp(on: On, x: Tensor, axis: &[i64], _keepdim: bool, out: Tensor) -> Result<()> {
    let reduction = listed(x, axis)?;
    let out = View::from(out).reshaped(&reduction.kept_shape());
    Stream::of(on)?.reduce(&reduction, EXPONENTIAL_SUM, &|f| [f.load(x), f.float(1.0)], &|f, [peak, sum]| {
        f.store(&out, peak + sum.log());
    })
}

/// The state is the greatest int key, and the least position that has it.
pub fn first_greatest(dtype: DType) -> Reducer<2> {
    Reducer {
        empty: [bound(if dtype == DType::Int64 { dtype } else { DType::Int32 }, false), bound(DType::Int32, true)],
        merge: |[a, a_at], [b, b_at]| [a.max(b), (b.above(a) | b.equals(a) & b_at.below(a_at)).select(b_at, a_at)],
    }
}

pub fn argmax(on: On, x: Tensor, axis: Option<i64>, _keepdim: bool, out: Tensor) -> Result<()> {
    locate(on, x, axis, |x| x.sort_key(), out)
}

pub fn argmin(on: On, x: Tensor, axis: Option<i64>, _keepdim: bool, out: Tensor) -> Result<()> {
    // Negating a float leaves NaN the greatest.
    locate(on, x, axis, |x| if x.dtype().is_float() { (-x).sort_key() } else { !x }, out)
}

fn locate(on: On, x: Tensor, axis: Option<i64>, key: fn(Term) -> Term, out: Tensor) -> Result<()> {
    let reduction = listed(x, axis.as_slice())?;
    let out = View::from(out).reshaped(&reduction.kept_shape());
    Stream::of(on)?.reduce(
        &reduction,
        first_greatest(x.dtype()),
        &|f| [key(f.load(x)), f.flat_coordinate(reduction.axes())],
        &|f, [_, position]| f.store(&out, position),
    )
}
