//! Samples images and volumes at the points of a grid. A derivative in the grid changes only the weights of the corners.

use opsmith::ops::{GridSampleMode as Mode, GridSamplePaddingMode as Padding};

use super::{
    prelude::*,
    stencil::{Stencil, Tap},
};

/// A grid, and the shape that it samples. A formula's axes start with the batch, the channel and the point.
struct Sampler<'a> {
    grid: Tensor<'a>,
    shape: &'a [usize],
    orders: &'a [i64],
    mode: Mode,
    padding: Padding,
    align_corners: bool,
}

impl Sampler<'_> {
    /// With one more order of derivative along the coordinate `raised`.
    fn stencil<'f>(&self, f: &'f Formula, raised: Option<Term<'f>>) -> Stencil<'f> {
        let (rank, mut stencil) = (self.shape.len() - 2, Stencil::at(&[At::Axis(0), At::Axis(1)]));
        let point: Vec<_> = [0].into_iter().chain(2..2 + rank).map(At::Axis).chain([At::Axis(0)]).collect();
        // A derivative along a coordinate that the grid lacks is 0.
        let excess = if self.orders[rank..].iter().any(|&order| order > 0) { 2 } else { 0 };
        for (coordinate, &extent) in (0..rank).rev().zip(&self.shape[2..]) {
            let order = f.constant(self.orders[coordinate] + excess, DType::Int32);
            let order = raised.map_or(order, |raised| order + raised.equals(coordinate).cast(DType::Int32));
            let (whole, fraction, slope) =
                self.locate(f, f.read(View::from(self.grid).narrowed(rank + 1, coordinate, 1), &point), extent);
            let tap = |index: Term<'f>, weight| Tap { index, weight, is_read: Some(index.is_within(extent)) };
            // A NaN coordinate makes every weight NaN.
            let (nothing, is_plain) = ((!fraction.is_nan()).select(f.float(0.0), fraction), order.equals(0));
            let total = is_plain.cast(DType::Float32);
            if self.mode == Mode::Nearest {
                stencil
                    .widen(&[Tap { is_read: Some(is_plain & whole.is_within(extent)), ..tap(whole, total + nothing) }]);
            } else {
                let share = is_plain.select(fraction, order.equals(1).select(slope, 0) + nothing);
                stencil.widen(&[tap(whole, total - share), tap(whole + 1, share)]);
            }
        }
        stencil
    }

    /// The pixel below a coordinate, the fraction of a pixel beyond that, and the derivative of the fraction.
    fn locate<'f>(&self, f: &'f Formula, coordinate: Term<'f>, extent: usize) -> (Term<'f>, Term<'f>, Term<'f>) {
        let last = extent as f64 - 1.0;
        let (scale, shift) = if self.align_corners { (last / 2.0, 0.0) } else { ((last + 1.0) / 2.0, 0.5) };
        // With zeros around it, every position beyond these reads what they do.
        let (low, high) = if self.padding == Padding::Zeros { (-2.0, 2.0 * last + 2.0) } else { (0.0, last) };
        // The input spans 0 to 2 here, so reflections repeat every 4.
        let (mut unit, mut slope) = (coordinate + 1, f.float(scale));
        if self.padding == Padding::Reflection {
            unit = unit - (unit * 0.25).floor() * 4;
            let is_mirrored = unit.above(2);
            (unit, slope) = (is_mirrored.select(4.0 - unit, unit), is_mirrored.select(-slope, slope));
        }
        // An infinity must not meet the scale 0 of an axis of one pixel.
        let position = unit.clamp(-8, 8) * scale - shift;
        let (is_inside, position) = (position.above(low) & position.below(high), position.clamp(low, high));
        let whole = if self.mode == Mode::Nearest { position.round() } else { position.floor() };
        (whole.cast(DType::Int32), position - whole, is_inside.select(slope, 0))
    }
}

pub fn sample(
    on: On,
    x: Tensor,
    grid: Tensor,
    mode: Mode,
    padding: Padding,
    align_corners: bool,
    out: Tensor,
) -> Result<()> {
    partial(on, x, grid, &[0; 3], mode, padding, align_corners, out)
}

pub fn partial(
    on: On,
    x: Tensor,
    grid: Tensor,
    orders: &[i64],
    mode: Mode,
    padding: Padding,
    align_corners: bool,
    out: Tensor,
) -> Result<()> {
    let (stream, sampler) = (Stream::of(on)?, Sampler { grid, shape: x.shape(), orders, mode, padding, align_corners });
    if x.is_empty() {
        return stream.fill(&out.into(), 0);
    }
    stream.map(out.shape(), &|f| f.store(out, sampler.stencil(f, None).sample(f, x)))
}

pub fn adjoint(
    on: On,
    samples: Tensor,
    grid: Tensor,
    orders: &[i64],
    mode: Mode,
    padding: Padding,
    align_corners: bool,
    out: Tensor,
) -> Result<()> {
    let (stream, sampler) =
        (Stream::of(on)?, Sampler { grid, shape: out.shape(), orders, mode, padding, align_corners });
    stream.accumulate(None, &out.into(), |sums| {
        stream.map(samples.shape(), &|f| sampler.stencil(f, None).spread(f, f.load(samples), sums))
    })
}

pub fn coordinate_grad(
    on: On,
    x: Tensor,
    grid: Tensor,
    samples: Tensor,
    orders: &[i64],
    mode: Mode,
    padding: Padding,
    align_corners: bool,
    out: Tensor,
) -> Result<()> {
    let (stream, sampler) = (Stream::of(on)?, Sampler { grid, shape: x.shape(), orders, mode, padding, align_corners });
    if x.is_empty() {
        return stream.fill(&out.into(), 0);
    }
    // One more axis, after those of the samples, is for the coordinate.
    let axis = samples.shape().len();
    let shape: Extents = samples.shape().iter().copied().chain([axis - 2]).collect();
    let reduction = Reduction::over(&shape, |axis| axis == 1);
    let (samples, out) = (
        View::from(samples).spread(&Extents::from_iter(0..axis), axis + 1),
        View::from(out).reshaped(&reduction.kept_shape()),
    );
    stream.reduce(
        &reduction,
        Reducer::sums(DType::Float32),
        &|f| [f.load(&samples) * sampler.stencil(f, Some(f.coordinate(axis))).sample(f, x)],
        &|f, [sum]| f.store(&out, sum),
    )
}
