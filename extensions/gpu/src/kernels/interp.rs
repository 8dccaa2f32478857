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
    } else if !adjoint {
        return stream.map(out.shape(), &|f| {
            f.store(out, stencil(f, filter, align_corners, x.shape(), out.shape()).sample(f, x))
        });
    }
    stream.accumulate(None, &out.into(), |sums| {
        stream.map(x.shape(), &|f| stencil(f, filter, align_corners, out.shape(), x.shape()).spread(f, f.load(x), sums))
    })
}

/// The elements of a tensor of the shape `from` that make one of the shape `to`, which is the formula's.
fn stencil<'f>(f: &'f Formula, filter: Filter, align_corners: bool, from: &[usize], to: &[usize]) -> Stencil<'f> {
    let mut stencil = Stencil::at(&[At::Axis(0), At::Axis(1)]);
    for (axis, (&from, &to)) in from.iter().zip(to).enumerate().skip(2) {
        if from == to {
            stencil.follow(At::Axis(axis));
            continue;
        }
        let fits = from.checked_mul(to).is_some_and(|product| product < 1 << 30);
        let own = f.coordinate(axis).cast(if fits { DType::Int32 } else { DType::Int64 });
        let (above, below) = match (filter, align_corners) {
            (Filter::Nearest, _) => (own * from, to),
            (_, true) => (own * (from - 1), (to - 1).max(1)),
            (_, false) => ((own * 2 + 1) * from - to, 2 * to),
        };
        let above = if filter == Filter::Linear { above.clamp(0, (from - 1) * below) } else { above };
        let whole = above.floor_divide(below);
        let (t, whole) = ((above - whole * below).cast(DType::Float32) / below, whole.cast(DType::Int32));
        let tap = |step: i32, weight| Tap { index: (whole + step).clamp(0, from - 1), weight, is_read: None };
        let near = |t: Term<'f>| (t * (A + 2.0) - (A + 3.0)) * t * t + 1;
        let far = |t: Term<'f>| t * (1.0 - t) * (1.0 - t) * A;
        match filter {
            Filter::Nearest => stencil.follow(At::Index(whole)),
            Filter::Linear => stencil.widen(&[tap(0, 1.0 - t), Tap { is_read: Some(t.above(0)), ..tap(1, t) }]),
            Filter::Cubic => {
                stencil.widen(&[tap(-1, far(t)), tap(0, near(t)), tap(1, near(1.0 - t)), tap(2, far(1.0 - t))])
            }
        }
    }
    stencil
}
