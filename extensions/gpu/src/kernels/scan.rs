//! Running sums and products. An element adds those before it in its block to the running sum of the earlier blocks' totals.

use super::{prelude::*, reduce::listed};

const BLOCK: usize = 16;

pub fn cumsum(on: On, x: Tensor, axis: i64, out: Tensor) -> Result<()> {
    let x = with_axis(x);
    scan(Stream::of(on)?, &x, resolve_axis("axis", axis, x.shape.len())?, false, &with_axis(out))
}

pub fn reverse_cumsum(on: On, x: Tensor, axis: i64, out: Tensor) -> Result<()> {
    let x = with_axis(x);
    scan(Stream::of(on)?, &x, resolve_axis("axis", axis, x.shape.len())?, true, &with_axis(out))
}

/// The sum of the elements of `x` along `axis`, from `start` to below `end`.
fn sum_between<'f>(f: &'f Formula, x: &View, axis: usize, [start, end]: [Term<'f>; 2], dtype: DType) -> Term<'f> {
    let add = |index, [sum]: [Term<'f>; 1]| [sum + f.read(x, &f.along(x.shape.len(), axis, index)).cast(dtype)];
    f.repeat([start, end.min(x.shape[axis]), f.int(1)], [f.constant(0, dtype)], add)[0]
}

fn scan(stream: &'static Stream, x: &View, axis: usize, is_reversed: bool, out: &View) -> Result<()> {
    let (dtype, mut shape) = (out.dtype.wide(), x.shape.clone());
    shape[axis] = shape[axis].div_ceil(BLOCK);
    let mut carries = None;
    if shape[axis] > 1 && !shape.contains(&0) {
        let (totals, running) = (stream.temporary(dtype, &shape)?, stream.temporary(dtype, &shape)?);
        stream.map(&shape, &|f| {
            let start = f.coordinate(axis) * BLOCK;
            f.store(&totals, sum_between(f, x, axis, [start, start + BLOCK], dtype));
        })?;
        scan(stream, &totals, axis, is_reversed, &running)?;
        carries = Some(running);
    }
    stream.map(&x.shape, &|f| {
        let own = f.coordinate(axis);
        let block = own.floor_divide(BLOCK);
        let (range, other) =
            if is_reversed { ([own, (block + 1) * BLOCK], block + 1) } else { ([block * BLOCK, own + 1], block - 1) };
        let sum = sum_between(f, x, axis, range, dtype);
        let carry =
            |carries| other.is_within(shape[axis]).select(f.read(carries, &f.along(shape.len(), axis, other)), 0);
        f.store(out, carries.as_ref().map_or(sum, |carries| sum + carry(carries)));
    })
}

pub fn linear_recurrence(
    on: On,
    x: Tensor,
    addend: Option<Tensor>,
    first: f64,
    axis: &[i64],
    reverse: bool,
    out: Tensor,
) -> Result<()> {
    if x.is_empty() {
        return Ok(());
    }
    // The steps are laid out as rows, in the order that they are taken.
    let (stream, steps) = (Stream::of(on)?, listed(x, axis)?);
    let order: Extents =
        (0..x.shape().len()).filter(|axis| !steps.axes().contains(axis)).chain(steps.axes().iter().copied()).collect();
    let in_order = |tensor: Tensor| {
        steps
            .axes()
            .iter()
            .filter(|_| reverse)
            .fold(View::from(tensor), |view, &axis| view.reversed(axis))
            .permuted(&order)
    };
    let (shape, rows) = (in_order(x).shape, [x.len() / steps.count(), steps.count()]);
    let [factors, addends] = [stream.temporary(DType::Float32, &shape)?, stream.temporary(DType::Float32, &shape)?];
    stream.map(&shape, &|f| {
        f.store(&factors, f.load(in_order(x)));
        f.store(&addends, addend.map_or_else(|| f.float(0.0), |addend| f.load(in_order(addend))));
    })?;
    let states = recur(stream, &factors.reshaped(&rows), &addends.reshaped(&rows), first)?;
    stream.copy(&states.reshaped(&shape), &in_order(out))
}

/// The state before each step of a row, where a step multiplies and then adds. A block of steps is such a step too.
fn recur(stream: &'static Stream, factors: &View, addends: &View, first: f64) -> Result<View> {
    fn take_steps<'f>(
        f: &'f Formula,
        [factors, addends]: [&View; 2],
        [start, end]: [Term<'f>; 2],
        state: Term<'f>,
    ) -> [Term<'f>; 2] {
        f.repeat([start, end.min(factors.shape[1]), f.int(1)], [f.float(1.0), state], |index, [product, state]| {
            let [factor, addend] = [factors, addends].map(|steps| f.read(steps, &f.along(2, 1, index)));
            [product * factor, state * factor + addend]
        })
    }
    let (blocks, mut starts) = ([factors.shape[0], factors.shape[1].div_ceil(BLOCK)], None);
    if blocks[1] > 1 {
        let joined = [stream.temporary(DType::Float32, &blocks)?, stream.temporary(DType::Float32, &blocks)?];
        stream.map(&blocks, &|f| {
            let start = f.coordinate(1) * BLOCK;
            let step = take_steps(f, [factors, addends], [start, start + BLOCK], f.float(0.0));
            joined.iter().zip(step).for_each(|(out, value)| f.store(out, value));
        })?;
        starts = Some(recur(stream, &joined[0], &joined[1], first)?);
    }
    let states = stream.temporary(DType::Float32, &factors.shape)?;
    stream.map(&states.shape, &|f| {
        let block = f.coordinate(1).floor_divide(BLOCK);
        let start = starts.as_ref().map_or_else(|| f.float(first), |starts| f.read(starts, &f.along(2, 1, block)));
        f.store(&states, take_steps(f, [factors, addends], [block * BLOCK, f.coordinate(1)], start)[1]);
    })?;
    Ok(states)
}
