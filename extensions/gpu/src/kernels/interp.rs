//! Resizes the axes after the first two. Positions are exact fractions of ints, so a long axis loses no accuracy.

use opsmith::ops::InterpLikeFilter as Filter;

use super::{
    prelude::*,
    stencil::{Stencil, Tap},
};

/// The parameter of Keys' cubic.
const A: f64 = -0.75;

pub fn nearest(on: On, x: Tensor, _size: &[i64], out: Tensor) -> Result<()> {
    interp_like(on, x, Filter::Nearest, false, false, out)
}

pub fn linear(on: On, x: Tensor, _size: &[i64], align_corners: bool, out: Tensor) -> Result<()> {
    interp_like(on, x, Filter::Linear, align_corners, false, out)
}

pub fn cubic(on: On, x: Tensor, _size: &[i64], align_corners: bool, out: Tensor) -> Result<()> {
    interp_like(on, x, Filter::Cubic, align_corners, false, out)
}

pub fn interp_like(on: On, x: Tensor, filter: Filter, align_corners: bool, adjoint: bool, out: Tensor) -> Result<()> {
    let stream = Stream::of(on)?;
    if x.is_empty() || out.is_empty() {
        return stream.fill(&out.into(), 0);
    }
    let (from, to) = if adjoint { (out.shape(), x.shape()) } else { (x.shape(), out.shape()) };
    let resize =
        |axis: usize| (from[axis] != to[axis]).then(|| Resize::new(filter, align_corners, from[axis], to[axis]));
    if !adjoint {
        return stream.map(to, &|f| {
            let mut stencil = Stencil::at(&[]);
            for axis in 0..to.len() {
                match resize(axis) {
                    Some(resize) => stencil.widen(&resize.taps(f, f.coordinate(axis))),
                    None => stencil.follow(At::Axis(axis)),
                }
            }
            f.store(out, stencil.sample(f, x));
        });
    }
    let mut resized = (0..to.len()).filter_map(|axis| Some((axis, resize(axis)?)));
    let sums = resized.try_fold(View::from(x), |x, (axis, resize)| resize.adjoint(stream, &x, axis))?;
    stream.convert(&sums, &out.into())
}

/// Along one axis, element `j` of `to` is at the position `(slope * j + start) / unit` among those of `from`.
struct Resize {
    filter: Filter,
    from: usize,
    to: usize,
    slope: usize,
    start: i64,
    unit: usize,
}

impl Resize {
    fn new(filter: Filter, align_corners: bool, from: usize, to: usize) -> Self {
        let (slope, start, unit) = match (filter, align_corners) {
            (Filter::Nearest, _) => (from, 0, to),
            (_, true) => (from - 1, 0, (to - 1).max(1)),
            (_, false) => (2 * from, from as i64 - to as i64, 2 * to),
        };
        Self { filter, from, to, slope, start, unit }
    }

    /// An index, as an int that holds its product with either extent.
    fn widened<'f>(&self, index: Term<'f>) -> Term<'f> {
        index.cast(if (self.from + 4).saturating_mul(self.to + 4) < 1 << 29 { DType::Int32 } else { DType::Int64 })
    }

    fn taps<'f>(&self, f: &'f Formula, j: Term<'f>) -> Vec<Tap<'f>> {
        let above = self.widened(j) * self.slope + self.start;
        let above = if self.filter == Filter::Linear {
            above.clamp(0, (self.from - 1).saturating_mul(self.unit))
        } else {
            above
        };
        let whole = above.floor_divide(self.unit);
        let (t, whole) = ((above - whole * self.unit).cast(DType::Float32) / self.unit, whole.cast(DType::Int32));
        let tap = |step: i32, weight| Tap { index: (whole + step).clamp(0, self.from - 1), weight, is_read: None };
        let near = |t: Term<'f>| (t * (A + 2.0) - (A + 3.0)) * t * t + 1;
        let far = |t: Term<'f>| t * (1.0 - t) * (1.0 - t) * A;
        match self.filter {
            Filter::Nearest => vec![tap(0, f.float(1.0))],
            Filter::Linear => vec![tap(0, 1.0 - t), Tap { is_read: Some(t.above(0)), ..tap(1, t) }],
            Filter::Cubic => vec![tap(-1, far(t)), tap(0, near(t)), tap(1, near(1.0 - t)), tap(2, far(1.0 - t))],
        }
    }

    /// Each element of `from` sums its share of those of `x`, along `axis`, whose taps are near enough to reach it.
    fn adjoint(&self, stream: &'static Stream, x: &View, axis: usize) -> Result<View> {
        let (reach, rank) = (if self.filter == Filter::Cubic { 2 } else { 1 }, x.shape.len());
        let mut shape = x.shape.clone();
        shape[axis] = self.from;
        shape.push((2 * reach * self.unit).checked_div(self.slope).map_or(self.to, |count| self.to.min(count + 3)));
        let nearby = Reduction::over(&shape, |axis| axis == rank);
        let sums = stream.temporary(DType::Float32, &nearby.kept_shape())?;
        let x = x.spread(&Extents::from_iter(0..rank), rank + 1);
        let share: &dyn for<'f> Fn(&'f Formula) -> [Term<'f>; 1] = &|f| {
            let own = f.coordinate(axis);
            let first = ((self.widened(own) - reach) * self.unit - self.start).floor_divide(self.slope);
            let j = first.max(0).cast(DType::Int32) + f.coordinate(rank);
            let value = f.read(&x, &f.along(rank + 1, axis, j));
            [self.taps(f, j).into_iter().fold(f.float(0.0), |sum, tap| {
                let is_own = tap.index.equals(own) & j.below(self.to);
                sum + tap.is_read.map_or(is_own, |is_read| is_own & is_read).select(value * tap.weight, 0)
            })]
        };
        stream.reduce(&nearby, Reducer::sums(DType::Float32), share, &|f, [sum]| f.store(&sums, sum))?;
        Ok(sums.reshaped(&shape[..rank]))
    }
}
