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

/// The axes of a convolution's contraction. Those of a pixel are the output's, or for the input's gradient the input's.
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

    /// The contraction's shape, with the pixels of `images`.
    fn shape(&self, images: &View) -> Extents {
        let mut shape = self.weight.shape.clone();
        (shape[IMAGE], shape[PIXEL[0]], shape[PIXEL[1]]) = (images.shape[0], images.shape[3], images.shape[4]);
        shape
    }

    fn spread(images: &View, channel: usize) -> View {
        images.spread(&[IMAGE, GROUP, channel, PIXEL[0], PIXEL[1]], RANK)
    }

    /// The element of `images` at the pixel that `index` gives along each axis, or 0 where that says there is none.
    fn pixel<'f>(
        f: &'f Formula,
        images: &View,
        channel: usize,
        index: impl Fn(usize) -> (Term<'f>, Term<'f>),
    ) -> Term<'f> {
        let [(row, has_row), (column, has_column)] = [0, 1].map(index);
        let place = [At::Axis(IMAGE), At::Axis(GROUP), At::Axis(channel), At::Index(row), At::Index(column)];
        (has_row & has_column).select(f.read(images, &place), 0)
    }

    /// How far a tap is from the start of its window's unpadded position.
    fn reach<'f>(&self, f: &'f Formula, i: usize) -> Term<'f> {
        f.coordinate(TAP[i]) * self.dilations[i] - self.paddings[i]
    }

    /// The element of `x` that a tap meets for a pixel of the output.
    fn patch<'f>(&self, f: &'f Formula) -> Term<'f> {
        Self::pixel(f, &self.x, CHANNEL, |i| {
            let index = f.coordinate(PIXEL[i]) * self.strides[i] + self.reach(f, i);
            (index, index.is_within(self.x.shape[3 + i]))
        })
    }

    /// The element of the output for which a tap meets a pixel of `x`.
    fn reverse_patch<'f>(&self, f: &'f Formula) -> Term<'f> {
        Self::pixel(f, &self.out, FILTER, |i| {
            let start = f.coordinate(PIXEL[i]) - self.reach(f, i);
            let index = if self.strides[i] == 1 { start } else { start.floor_divide(self.strides[i]) };
            (index, index.is_within(self.out.shape[3 + i]) & start.equals(index * self.strides[i]))
        })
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
        shape: &conv.shape(&conv.out),
        roles: &[Column, Batch, Row, Depth, Column, Column, Depth, Depth],
        factors: [Factor::View(conv.weight.clone()), Factor::Computed(&|f| conv.patch(f))],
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
    let conv = Convolution::new([out, weight, grad], [strides, paddings, dilations], groups)?;
    Contraction {
        shape: &conv.shape(&conv.x),
        roles: &[Column, Batch, Depth, Row, Column, Column, Depth, Depth],
        factors: [Factor::View(conv.weight.clone()), Factor::Computed(&|f| conv.reverse_patch(f))],
        epilogue: None,
        out: Convolution::spread(&conv.x, CHANNEL),
    }
    .run(Stream::of(on)?)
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
        shape: &conv.shape(&conv.out),
        roles: &[Depth, Batch, Row, Column, Depth, Depth, Column, Column],
        factors: [Factor::View(Convolution::spread(&conv.out, FILTER)), Factor::Computed(&|f| conv.patch(f))],
        epilogue: None,
        out: conv.weight.clone(),
    }
    .run(Stream::of(on)?)
}
