//! Matrix products and convolutions, as contractions.

use opsmith::runtime::ensure;

use super::prelude::*;
use crate::formula::{
    Contraction, Factor,
    Role::{self, Batch, Column, Depth, Row},
};

pub fn matmul(on: On, x: Tensor, y: Tensor, out: Tensor) -> Result<()> {
    let (x, y) = (View::from(x).raised(2), View::from(y));
    let y = if y.shape.len() == 1 { y.spread(&[0], 2) } else { y };
    let batch = x.shape.len().max(y.shape.len()) - 2;
    let (rows, columns, depth) = (batch, batch + 1, batch + 2);
    let spread = |view: View, last: [usize; 2]| {
        view.raised(batch + 2).spread(&Extents::from_iter((0..batch).chain(last)), batch + 3)
    };
    let (x, y) = (spread(x, [rows, depth]), spread(y, [depth, columns]));
    // A batch that only one side has is more of its rows or columns.
    let axis = |axis: usize| match (x.shape[axis], y.shape[axis]) {
        (extent, _) if axis == depth => (extent, Depth),
        (extent, 1) => (extent, Row),
        (1, extent) => (extent, Column),
        (extent, _) => (extent, Batch),
    };
    let (shape, roles): (Extents, Vec<Role>) = (0..=depth).map(axis).unzip();
    let out = View::from(out).reshaped(&Extents::from_iter(shape[..depth].iter().copied().chain([1])));
    Contraction { shape: &shape, roles: &roles, factors: [Factor::View(x), Factor::View(y)], epilogue: None, out }
        .run(Stream::of(on)?)
}

/// The axes of a convolution's contraction.
const IMAGE: usize = 0;
const GROUP: usize = 1;
const FILTER: usize = 2;
const CHANNEL: usize = 3;
const PIXEL: [usize; 2] = [4, 5];
const TAP: [usize; 2] = [6, 7];
const RANK: usize = 8;

/// A convolution's tensors, with their channels split by group.
struct Convolution<'a> {
    x: View,
    weight: View,
    out: View,
    strides: &'a [i64],
    paddings: &'a [i64],
    dilations: &'a [i64],
}

impl<'a> Convolution<'a> {
    fn new([x, weight, out]: [Tensor; 3], [strides, paddings, dilations]: [&'a [i64]; 3], groups: i64) -> Result<Self> {
        let fits = (0..2).all(|i| x.shape()[2 + i] as u128 + 2 * paddings[i] as u128 <= i32::MAX as u128);
        ensure!(fits, Declined, "the padded input is too large for the GPU's 32-bit positions");
        let groups = groups as usize;
        let grouped =
            |tensor: Tensor, axis: usize| View::from(tensor).split(axis, [groups, tensor.shape()[axis] / groups]);
        let weight = grouped(weight, 0).spread(&[GROUP, FILTER, CHANNEL, TAP[0], TAP[1]], RANK);
        Ok(Self { x: grouped(x, 1), weight, out: grouped(out, 1), strides, paddings, dilations })
    }

    fn shape(&self) -> Extents {
        let mut shape = self.weight.shape.clone();
        (shape[IMAGE], shape[PIXEL[0]], shape[PIXEL[1]]) = (self.out.shape[0], self.out.shape[3], self.out.shape[4]);
        shape
    }

    fn spread(images: &View, channel: usize) -> View {
        images.spread(&[IMAGE, GROUP, channel, PIXEL[0], PIXEL[1]], RANK)
    }

    /// How far a tap is from the start of its window's unpadded position.
    fn reach<'f>(&self, f: &'f Formula, i: usize) -> Term<'f> {
        f.coordinate(TAP[i]) * self.dilations[i] - self.paddings[i]
    }

    /// The element of `x` that a tap meets for a pixel of the output, or 0 in the padding.
    fn patch<'f>(&self, f: &'f Formula) -> Term<'f> {
        let [row, column] = [0, 1].map(|i| f.coordinate(PIXEL[i]) * self.strides[i] + self.reach(f, i));
        let place = [At::Axis(IMAGE), At::Axis(GROUP), At::Axis(CHANNEL), At::Index(row), At::Index(column)];
        (row.is_within(self.x.shape[3]) & column.is_within(self.x.shape[4])).select(f.read(&self.x, &place), 0)
    }

    /// The element of `patches` that a tap took from a pixel of `x`, or 0 if it took none.
    fn taken<'f>(&self, f: &'f Formula, patches: &View) -> Term<'f> {
        let mut place = f.broadcasting(RANK);
        let [has_row, has_column] = [0, 1].map(|i| {
            let start = f.coordinate(PIXEL[i]) - self.reach(f, i);
            let index = if self.strides[i] == 1 { start } else { start.floor_divide(self.strides[i]) };
            place[PIXEL[i]] = At::Index(index);
            index.is_within(self.out.shape[3 + i]) & start.equals(index * self.strides[i])
        });
        (has_row & has_column).select(f.read(patches, &place), 0)
    }
}

pub fn conv2d(
    on: On,
    x: Tensor,
    weight: Tensor,
    bias: Option<Tensor>,
    strides: &[i64],
    paddings: &[i64],
    dilations: &[i64],
    groups: i64,
    out: Tensor,
) -> Result<()> {
    let conv = Convolution::new([x, weight, out], [strides, paddings, dilations], groups)?;
    let bias = bias
        .map(|bias| View::from(bias).split(0, [conv.out.shape[1], conv.out.shape[2]]).spread(&[GROUP, FILTER], RANK));
    Contraction {
        shape: &conv.shape(),
        roles: &[Column, Batch, Row, Depth, Column, Column, Depth, Depth],
        factors: [Factor::View(conv.weight.clone()), Factor::Computed(x.dtype(), &|f| conv.patch(f))],
        epilogue: Some(&|f, sum| bias.as_ref().map_or(sum, |bias| sum + f.load(bias))),
        out: Convolution::spread(&conv.out, FILTER),
    }
    .run(Stream::of(on)?)
}

pub fn conv2d_input_grad(
    on: On,
    grad: Tensor,
    weight: Tensor,
    strides: &[i64],
    paddings: &[i64],
    dilations: &[i64],
    groups: i64,
    out: Tensor,
) -> Result<()> {
    /// The patches of this many elements are made at a time, unless one image has more.
    const AT_ONCE: usize = 1 << 24;
    let (stream, conv) =
        (Stream::of(on)?, Convolution::new([out, weight, grad], [strides, paddings, dilations], groups)?);
    if out.is_empty() {
        return Ok(());
    }
    // The product gives the gradient of each patch, and each pixel then sums what was taken from it.
    let (mut shape, order) = (conv.shape(), [GROUP, CHANNEL, TAP[0], TAP[1], IMAGE, PIXEL[0], PIXEL[1]]);
    let per_image =
        order.iter().filter(|&&axis| axis != IMAGE).fold(1, |count: usize, &axis| count.saturating_mul(shape[axis]));
    let (images, at_once) = (shape[IMAGE], (AT_ONCE / per_image.max(1)).max(1));
    for first in (0..images).step_by(at_once) {
        shape[IMAGE] = at_once.min(images - first);
        let some = |images: &View, channel| Convolution::spread(&images.narrowed(0, first, shape[IMAGE]), channel);
        let (patches, out) = (stream.temporary_in(DType::Float32, &shape, &order)?, some(&conv.x, CHANNEL));
        Contraction {
            shape: &shape,
            roles: &[Column, Batch, Depth, Row, Column, Column, Row, Row],
            factors: [Factor::View(conv.weight.clone()), Factor::View(some(&conv.out, FILTER))],
            epilogue: None,
            out: patches.clone(),
        }
        .run(stream)?;
        let pixels: Extents = out.shape[..TAP[0]].iter().copied().chain(TAP.map(|axis| shape[axis])).collect();
        let taps = Reduction::over(&pixels, |axis| TAP.contains(&axis));
        stream.reduce(&taps, Reducer::sums(DType::Float32), &|f| [conv.taken(f, &patches)], &|f, [sum]| {
            f.store(&out, sum)
        })?;
    }
    Ok(())
}

pub fn conv2d_weight_grad(
    on: On,
    x: Tensor,
    grad: Tensor,
    strides: &[i64],
    paddings: &[i64],
    dilations: &[i64],
    groups: i64,
    out: Tensor,
) -> Result<()> {
    let conv = Convolution::new([x, out, grad], [strides, paddings, dilations], groups)?;
    Contraction {
        shape: &conv.shape(),
        roles: &[Depth, Batch, Row, Column, Depth, Depth, Column, Column],
        factors: [
            Factor::View(Convolution::spread(&conv.out, FILTER)),
            Factor::Computed(x.dtype(), &|f| conv.patch(f)),
        ],
        epilogue: None,
        out: conv.weight.clone(),
    }
    .run(Stream::of(on)?)
}
