//! Reductions over any set of axes, their positions, and running sums and products.
//!
//! A reduction runs in memory order, as a series of stages that each shrink one axis. A stage cuts its input into
//! tiles by the shape alone, and the results of a long axis's tiles are the next stage's input. So sums are blocked
//! along every axis, and no result depends on the thread count.

mod arg;
mod fold;
pub(crate) mod lanes;
mod logsumexp;
mod operand;
mod recurrence;
mod scan;
#[cfg(target_arch = "x86_64")]
mod short;
mod stage;
#[cfg(test)]
pub(crate) mod tests;

use opsmith_core::{layout, match_dtype};

pub use self::recurrence::linear_recurrence;
use self::{
    fold::{MAX, MIN, PRODUCT, Reducer, SUM},
    logsumexp::LOG_SUM_EXP,
    operand::{Axes, Memory, Operand},
    stage::Stage,
};
use crate::prelude::*;

/// The axes that `axis` lists, as a bit for each. An empty list stands for all of them.
#[inline]
fn listed(axis: &[i64], rank: usize) -> Result<u64> {
    if axis.is_empty() { Ok(u64::MAX) } else { resolve_axes("axis", axis, rank) }
}

#[inline]
fn has(axes: u64, axis: usize) -> bool {
    axes >> axis & 1 == 1
}

/// The shape of a reduction of `x`.
pub fn shape(x: &Meta, axis: &[i64], keepdim: bool) -> Result<Shape> {
    if axis.is_empty() && !keepdim {
        return Ok(Shape::from([]));
    }
    let dims = x.dims()?;
    let axes = listed(axis, dims.len())?;
    let reduced = keepdim.then_some(Dim::new(1));
    Ok(dims.iter().enumerate().filter_map(|(i, &dim)| if has(axes, i) { reduced } else { Some(dim) }).collect())
}

/// [`shape`], for a reduction that has no value over no elements.
pub fn extremum_shape(x: &Meta, axis: &[i64], keepdim: bool) -> Result<Shape> {
    if let Ok(dims) = x.dims() {
        let axes = listed(axis, dims.len())?;
        if let Some(empty) = (0..dims.len()).find(|&i| has(axes, i) && dims[i] == Dim::new(0)) {
            bail!(Shape, "`x` has shape {}, which is empty along axis {empty}; expected an element or more", x.shape);
        }
    }
    shape(x, axis, keepdim)
}

/// The shape of [`argmax`] and [`argmin`].
pub fn position_shape(x: &Meta, axis: Option<i64>, keepdim: bool) -> Result<Shape> {
    extremum_shape(x, axis.as_slice(), keepdim)
}

/// `[count, 0]`, where `count` is the number of elements of `like` along `axis`. See [`divide_by_count`].
pub fn count_shape(_x: &Meta, like: &Meta, axis: &[i64]) -> Result<Shape> {
    let dims = like.dims()?;
    let axes = listed(axis, dims.len())?;
    let count: Dim = (0..dims.len()).filter(|&i| has(axes, i)).map(|i| dims[i]).product();
    Ok([count, Dim::new(0)].into_iter().collect())
}

/// Sums over `axis`.
pub fn sum<T: Element>(cpu: &Cpu, x: View<T>, axis: &[i64], _keepdim: bool, out: Out<T::Sum>) -> Result<()> {
    reduce(cpu, &SUM, x.erase(), listed(axis, x.rank())?, out.erase())
}

/// Averages over `axis`.
pub fn mean<T: Element>(cpu: &Cpu, x: View<T>, axis: &[i64], _keepdim: bool, out: Out<T>) -> Result<()> {
    const MEAN: Reducer = Reducer { empty: f64::NAN, averages: true, ..SUM };
    reduce(cpu, &MEAN, x.erase(), listed(axis, x.rank())?, out.erase())
}

/// Multiplies over `axis`.
pub fn prod<T: Float>(cpu: &Cpu, x: View<T>, axis: &[i64], _keepdim: bool, out: Out<T>) -> Result<()> {
    reduce(cpu, &PRODUCT, x.erase(), listed(axis, x.rank())?, out.erase())
}

/// The greatest element over `axis`, or NaN if there is one.
pub fn max<T: Ordered>(cpu: &Cpu, x: View<T>, axis: &[i64], _keepdim: bool, out: Out<T>) -> Result<()> {
    reduce(cpu, &MAX, x.erase(), listed(axis, x.rank())?, out.erase())
}

/// The least element over `axis`, or NaN if there is one.
pub fn min<T: Ordered>(cpu: &Cpu, x: View<T>, axis: &[i64], _keepdim: bool, out: Out<T>) -> Result<()> {
    reduce(cpu, &MIN, x.erase(), listed(axis, x.rank())?, out.erase())
}

/// Whether every element over `axis` is true. `T` is `bool`.
pub fn all<T: Element>(cpu: &Cpu, x: View<T>, axis: &[i64], _keepdim: bool, out: Out<T>) -> Result<()> {
    reduce(cpu, &Reducer { empty: 1.0, ..MIN }, x.erase(), listed(axis, x.rank())?, out.erase())
}

/// Whether some element over `axis` is true. `T` is `bool`.
pub fn any<T: Element>(cpu: &Cpu, x: View<T>, axis: &[i64], _keepdim: bool, out: Out<T>) -> Result<()> {
    reduce(cpu, &Reducer { empty: 0.0, ..MAX }, x.erase(), listed(axis, x.rank())?, out.erase())
}

/// `log(sum(exp(x)))` over `axis`, without overflow.
pub fn logsumexp<T: Float>(cpu: &Cpu, x: View<T>, axis: &[i64], _keepdim: bool, out: Out<T>) -> Result<()> {
    reduce(cpu, &LOG_SUM_EXP, x.erase(), listed(axis, x.rank())?, out.erase())
}

/// The position of the first NaN along `axis`, or else of the first of the greatest elements.
pub fn argmax<T: Ordered>(cpu: &Cpu, x: View<T>, axis: Option<i64>, _keepdim: bool, out: Out<i64>) -> Result<()> {
    arg::locate(cpu, &MAX, x.erase(), axis, out)
}

/// The position of the first NaN along `axis`, or else of the first of the least elements.
pub fn argmin<T: Ordered>(cpu: &Cpu, x: View<T>, axis: Option<i64>, _keepdim: bool, out: Out<i64>) -> Result<()> {
    arg::locate(cpu, &MIN, x.erase(), axis, out)
}

/// The sum of each element and those before it along `axis`.
pub fn cumsum<T: Ordered>(cpu: &Cpu, x: View<T>, axis: i64, out: Out<T::Sum>) -> Result<()> {
    scan::forward(cpu, x.erase(), resolve_axis("axis", axis, x.rank())?, out.erase())
}

/// The sum of each element and those after it along `axis`: the adjoint of [`cumsum`].
pub fn reverse_cumsum<T: Ordered>(cpu: &Cpu, x: View<T>, axis: i64, out: Out<T::Sum>) -> Result<()> {
    scan::backward(cpu, x.erase(), resolve_axis("axis", axis, x.rank())?, out.erase())
}

/// Sums `x` down to the shape of `out`: the adjoint of broadcasting.
pub fn sum_to<T: Element>(cpu: &Cpu, x: View<T>, out: Out<T>) -> Result<()> {
    sum_into(cpu, x.erase(), out.erase())
}

/// Sums `x` down to the shape of `out`, which must broadcast to that of `x`, and casts to the dtype of `out`.
pub fn sum_into(cpu: &Cpu, x: AnyView, out: AnyOut) -> Result<()> {
    let mut targets = out.shape().iter().rev();
    let mut fits = out.shape().len() <= x.rank();
    let mut axes = 0;
    for (axis, &extent) in x.shape().iter().enumerate().rev() {
        let target = targets.next().map_or(1, |&target| target);
        fits &= target == extent || target == 1;
        axes |= u64::from(target != extent) << axis;
    }
    ensure!(fits, Shape, "cannot sum shape {:?} to {:?}, which does not broadcast to it", x.shape(), out.shape());
    reduce(cpu, &SUM, x, axes, out)
}

/// Divides `x` by a number of elements. The kernel does not get the tensor that is counted, so the number arrives as
/// the first extent of the empty output `count`: see [`count_shape`].
pub fn divide_by_count<T: Element>(cpu: &Cpu, x: View<T>, _axis: &[i64], out: Out<T>, count: Out<T>) -> Result<()> {
    with_wide_output(cpu, out, |wide| {
        let mut wide = wide.erase();
        copy(cpu, x.erase(), wide.reborrow())?;
        divide(cpu, T::DTYPE.wide().real(), operand::bytes_of(wide), count.shape().iter().take(1).product())
    })
}

/// Divides `values`, which are `f32` or `f64`, in place.
fn divide(cpu: &Cpu, dtype: DType, values: &mut [u8], count: usize) -> Result<()> {
    match_dtype!(dtype, [Float32, Float64], T => {
        let (values, count) = (bytemuck::cast_slice_mut::<u8, T>(values), count as T);
        cpu.for_rows(values.len(), 1, values, |_, values| {
            vectorize!(cpu, values.iter_mut().for_each(|value| *value /= count));
            Ok(())
        })
    }, else unsupported(dtype))
}

fn unsupported<T>(dtype: DType) -> Result<T> {
    Err(error!(DType, "`x` is {dtype}, which this reduction does not take"))
}

/// Reduces `x` over the axes whose bits are set in `axes`.
fn reduce(cpu: &Cpu, reducer: &Reducer, x: AnyView, axes: u64, out: AnyOut) -> Result<()> {
    if x.is_empty() {
        let empty = C128::new(reducer.empty, reducer.empty * 0.0);
        return match_dtype!(out.dtype(), T => out.typed::<T>().map(|mut out| out.fill(empty.cast())));
    }
    let mut packed = None;
    let operand = Operand::new(cpu, x, axes, &mut packed)?;
    let (lane, count) = ((reducer.lane)(operand.memory.dtype), x.len() / out.len());
    let dtype = match x.dtype() {
        DType::Bool if lane == DType::UInt8 => DType::Bool,
        dtype if dtype.is_complex() => dtype,
        _ => lane,
    };
    operand.deliver(cpu, dtype, out, &mut |results| {
        run_stages(cpu, reducer, operand.memory, &operand.axes, results)?;
        if reducer.averages { divide(cpu, lane, results, count) } else { Ok(()) }
    })
}

/// Reduces the most promising axis, and then whatever is left.
fn run_stages(cpu: &Cpu, reducer: &Reducer, x: Memory, axes: &Axes, out: &mut [u8]) -> Result<()> {
    let stage = Stage::new(axes, reducer.max_tile, stage::MAX_HEIGHT);
    let lane = (reducer.lane)(x.dtype);
    if stage.results() * lane.size() == out.len() {
        return stage.reduce(cpu, reducer, x, out);
    }
    let mut partial = cpu.plain_scratch::<u8>(stage.results().saturating_mul(lane.size()))?;
    stage.reduce(cpu, reducer, x, &mut partial)?;
    run_stages(cpu, reducer, Memory { bytes: &partial, dtype: lane }, &stage.result_axes(), out)
}

/// The extents and strides that show `x` with its axes in the order given.
pub(crate) fn permuted(shape: &[usize], strides: &[isize], order: &[usize]) -> (Extents, Placement) {
    let (shape, strides) = order.iter().map(|&axis| (shape[axis], strides[axis])).unzip();
    (shape, Placement::new(strides))
}

/// Copies row-major `from`, whose axes are those of `to` in the order given, to `to`.
pub(crate) fn copy_unpermuted(cpu: &Cpu, from: AnyView, order: &[usize], to: AnyOut) -> Result<()> {
    let mut placement = Placement::new(layout::row_major(to.shape()));
    for (&axis, stride) in order.iter().zip(from.strides()) {
        placement.strides[axis] = stride;
    }
    copy(cpu, from.place(to.shape(), &placement)?, to)
}
