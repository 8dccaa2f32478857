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

pub fn scan(stream: &'static Stream, x: &View, axis: usize, is_reversed: bool, out: &View) -> Result<()> {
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
    let laid_out = Steps::new(stream, &shape, &|f| {
        let [fraction, exponent] = f.load(in_order(x)).split();
        [fraction, exponent, addend.map_or_else(|| f.float(0.0), |addend| f.load(in_order(addend)))]
    })?;
    let states = Steps(laid_out.0.map(|part| part.reshaped(&rows))).states(stream, first)?;
    stream.copy(&states.reshaped(&shape), &in_order(out))
}

/// Rows of steps that multiply a state and then add to it: the factors' fractions, their exponents, and the addends. A
/// block of steps is such a step too, whose factor may be beyond a float's range though no state is.
struct Steps([View; 3]);

impl Steps {
    fn new(
        stream: &'static Stream,
        shape: &[usize],
        step: &dyn for<'f> Fn(&'f Formula) -> [Term<'f>; 3],
    ) -> Result<Self> {
        let part = || stream.temporary(DType::Float32, shape);
        let parts = [part()?, part()?, part()?];
        stream.map(shape, &|f| parts.iter().zip(step(f)).for_each(|(part, value)| f.store(part, value)))?;
        Ok(Self(parts))
    }

    /// The steps from `start` to below `end` as one, whose addend is what they make of `state`.
    fn joined<'f>(&self, f: &'f Formula, [start, end]: [Term<'f>; 2], state: Term<'f>) -> [Term<'f>; 3] {
        let range = [start, end.min(self.0[0].shape[1]), f.int(1)];
        f.repeat(range, [f.float(1.0), f.float(0.0), state], |index, [product, power, state]| {
            let [fraction, exponent, addend] = self.0.each_ref().map(|part| f.read(part, &f.along(2, 1, index)));
            let [product, carry] = (product * fraction).split();
            [product, power + exponent + carry, (state * fraction).times_power_of_two(exponent) + addend]
        })
    }

    /// The state before each step.
    fn states(&self, stream: &'static Stream, first: f64) -> Result<View> {
        let (shape, mut starts) = (&self.0[0].shape, None);
        if shape[1] > BLOCK {
            let blocks = Self::new(stream, &[shape[0], shape[1].div_ceil(BLOCK)], &|f| {
                let start = f.coordinate(1) * BLOCK;
                self.joined(f, [start, start + BLOCK], f.float(0.0))
            })?;
            starts = Some(blocks.states(stream, first)?);
        }
        let states = stream.temporary(DType::Float32, shape)?;
        stream.map(shape, &|f| {
            let block = f.coordinate(1).floor_divide(BLOCK);
            let start = starts.as_ref().map_or_else(|| f.float(first), |starts| f.read(starts, &f.along(2, 1, block)));
            f.store(&states, self.joined(f, [block * BLOCK, f.coordinate(1)], start)[2]);
        })?;
        Ok(states)
    }
}
