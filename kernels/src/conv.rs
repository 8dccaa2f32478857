//! 2-D convolution of NCHW images with OIHW filters, and its gradients in each.

mod depthwise;
mod direct;
mod patches;
mod pieces;
mod planes;
mod sweep;
#[cfg(test)]
mod tests;
mod window;
mod winograd;

use opsmith_core::Dense;

use self::window::{Axis, Window};
use crate::{matmul::Epilogue, prelude::*};

/// The shape rule of `conv2d`.
pub fn shape(
    x: &Meta,
    weight: &Meta,
    bias: Option<&Meta>,
    strides: &[i64],
    paddings: &[i64],
    dilations: &[i64],
    groups: i64,
) -> Result<Shape> {
    let [strides, paddings, dilations] = pairs(strides, paddings, dilations)?;
    ensure!(groups >= 1, Argument, "`groups` is {groups}; expected at least 1");
    let [batch, channels, height, width] = x.dims_of_rank("x")?;
    let [mut filters, inputs, rows, cols] = weight.dims_of_rank("weight")?;
    let needed = inputs * Dim::new(groups as usize);
    ensure!(
        needed.unify(channels).is_some(),
        Shape,
        "`x` has {channels} channels; expected {needed}, as `weight` has shape {} and `groups` is {groups}",
        weight.shape
    );
    ensure!(
        filters.get().is_none_or(|filters| filters.is_multiple_of(groups as usize)),
        Shape,
        "`weight` has {filters} filters; expected a multiple of `groups`, which is {groups}"
    );
    if let Some(bias) = bias {
        let [len] = bias.dims_of_rank("bias")?;
        filters = len.unify(filters).ok_or_else(|| error!(Shape, "`bias` has shape [{len}]; expected [{filters}]"))?;
    }
    let extent = |axis: usize, size: Dim, taps: Dim| {
        let Some((size, taps)) = size.get().zip(taps.get()) else { return Ok(Dim::UNKNOWN) };
        ensure!(taps > 0, Shape, "`weight` has shape {}; expected a window of at least 1 by 1", weight.shape);
        let padded = size as u128 + 2 * paddings[axis] as u128;
        ensure!(
            padded <= isize::MAX as u128,
            Memory,
            "`paddings` is {paddings:?}; expected a padded size that fits int64"
        );
        let span = (taps as u128 - 1) * dilations[axis] as u128 + 1;
        ensure!(
            span <= padded,
            Shape,
            "`weight` has shape {} and with `dilations` spans {span} on axis {}; expected at most {padded}, the extent of `x` with `paddings`",
            weight.shape,
            axis + 2
        );
        Ok(Dim::new((padded - span) as usize / strides[axis] + 1))
    };
    Ok([batch, filters, extent(0, height, rows)?, extent(1, width, cols)?].into_iter().collect())
}

/// The shape rule of `conv2d_input_grad`.
pub fn input_grad_shape(
    grad: &Meta,
    weight: &Meta,
    like: &Meta,
    strides: &[i64],
    paddings: &[i64],
    dilations: &[i64],
    groups: i64,
) -> Result<Shape> {
    check_grad(grad, &shape(like, weight, None, strides, paddings, dilations, groups)?).map(|()| like.shape.clone())
}

/// The shape rule of `conv2d_weight_grad`.
pub fn weight_grad_shape(
    x: &Meta,
    grad: &Meta,
    like: &Meta,
    strides: &[i64],
    paddings: &[i64],
    dilations: &[i64],
    groups: i64,
) -> Result<Shape> {
    check_grad(grad, &shape(x, like, None, strides, paddings, dilations, groups)?).map(|()| like.shape.clone())
}

fn check_grad(grad: &Meta, expected: &Shape) -> Result<()> {
    ensure!(grad.shape.unify(expected).is_some(), Shape, "`grad` has shape {}; expected {expected}", grad.shape);
    Ok(())
}

fn pairs(strides: &[i64], paddings: &[i64], dilations: &[i64]) -> Result<[[usize; 2]; 3]> {
    let pair = |name: &str, values: &[i64], least: i64| match *values {
        [rows, cols] if rows.min(cols) >= least => Ok([rows as usize, cols as usize]),
        _ => Err(error!(Argument, "`{name}` is {values:?}; expected 2 values of at least {least}")),
    };
    Ok([pair("strides", strides, 1)?, pair("paddings", paddings, 0)?, pair("dilations", dilations, 1)?])
}

/// The cross-correlation of `x` with each filter of `weight`, plus `bias`.
#[inline]
pub fn conv2d<T: Float>(
    cpu: &Cpu,
    x: View<T>,
    weight: View<T>,
    bias: Option<View<T>>,
    strides: &[i64],
    paddings: &[i64],
    dilations: &[i64],
    groups: i64,
    out: Out<T>,
) -> Result<()> {
    let (x, weight, bias) = (x.erase(), weight.erase(), bias.map(View::erase));
    conv2d_then(cpu, x, weight, bias, strides, paddings, dilations, groups, out.erase(), None)
}

/// [`conv2d`] of any float dtype, which hands each block of `out` to `then` as it is finished.
pub fn conv2d_then(
    cpu: &Cpu,
    x: AnyView,
    weight: AnyView,
    bias: Option<AnyView>,
    strides: &[i64],
    paddings: &[i64],
    dilations: &[i64],
    groups: i64,
    out: AnyOut,
    then: Option<&Epilogue>,
) -> Result<()> {
    let dtypes = [x.dtype(), weight.dtype(), out.dtype()];
    let agree = out.dtype().is_float() && dtypes == [out.dtype(); 3];
    ensure!(agree, DType, "`x`, `weight` and `out` are {dtypes:?}; expected one float dtype");
    Call { unknown: Unknown::Output(bias, then), strides, paddings, dilations, groups }.run(cpu, x, weight, out)
}

/// The gradient of [`conv2d`] in `x`, given that of its output: a transposed convolution.
#[inline]
pub fn conv2d_input_grad<T: Float>(
    cpu: &Cpu,
    grad: View<T>,
    weight: View<T>,
    strides: &[i64],
    paddings: &[i64],
    dilations: &[i64],
    groups: i64,
    out: Out<T>,
) -> Result<()> {
    Call { unknown: Unknown::Input, strides, paddings, dilations, groups }.run(
        cpu,
        grad.erase(),
        weight.erase(),
        out.erase(),
    )
}

/// The gradient of [`conv2d`] in `weight`, given that of its output.
#[inline]
pub fn conv2d_weight_grad<T: Float>(
    cpu: &Cpu,
    x: View<T>,
    grad: View<T>,
    strides: &[i64],
    paddings: &[i64],
    dilations: &[i64],
    groups: i64,
    out: Out<T>,
) -> Result<()> {
    Call { unknown: Unknown::Weight, strides, paddings, dilations, groups }.run(
        cpu,
        x.erase(),
        grad.erase(),
        out.erase(),
    )
}

/// Which of a convolution's three tensors a kernel computes from the other two.
#[derive(Clone, Copy)]
enum Unknown<'a> {
    /// With the bias, and what follows.
    Output(Option<AnyView<'a>>, Option<&'a Epilogue<'a>>),
    Input,
    Weight,
}

struct Call<'a> {
    unknown: Unknown<'a>,
    strides: &'a [i64],
    paddings: &'a [i64],
    dilations: &'a [i64],
    groups: i64,
}

/// The extents of a convolution none of whose tensors is empty.
#[derive(Clone, Copy, Debug)]
struct Layer {
    batch: usize,
    groups: usize,
    /// The channels of one group.
    inputs: usize,
    outputs: usize,
    window: Window,
}

impl Call<'_> {
    fn run(&self, cpu: &Cpu, first: AnyView, second: AnyView, out: AnyOut) -> Result<()> {
        match out.dtype().wide() {
            _ if out.is_empty() => Ok(()),
            DType::Float32 => self.run_in::<f32>(cpu, first, second, out),
            _ => self.run_in::<f64>(cpu, first, second, out),
        }
    }

    fn run_in<T: Real>(&self, cpu: &Cpu, first: AnyView, second: AnyView, out: AnyOut) -> Result<()> {
        let (shapes, bias, then) = match self.unknown {
            Unknown::Output(bias, then) => ([first.shape(), second.shape(), out.shape()], bias, then),
            Unknown::Input => ([out.shape(), second.shape(), first.shape()], None, None),
            Unknown::Weight => ([first.shape(), out.shape(), second.shape()], None, None),
        };
        let [&[batch, _, height, width], &[filters, inputs, rows, cols], &[_, _, out_rows, out_cols]] = shapes else {
            bail!(Shape, "the input, weight and output have shapes {shapes:?}; expected 4 axes each");
        };
        let bias = bias.map(|bias| packed::<T>(cpu, bias)).transpose()?;
        if first.is_empty() || second.is_empty() {
            let fill = |out: &mut [T], _: Option<&Epilogue>| {
                out.fill(T::ZERO);
                let values = bias.as_deref().unwrap_or_default().iter().cycle();
                out.chunks_mut(out_rows * out_cols).zip(values).for_each(|(out, &value)| out.fill(value));
                Ok(())
            };
            return Epilogue::after(then, cpu, out, |out| in_wide(cpu, out, None, fill));
        }
        let [strides, paddings, dilations] = pairs(self.strides, self.paddings, self.dilations)?;
        let axis =
            |i: usize, size, taps, out| Axis::new(size, taps, strides[i], dilations[i], paddings[i] as isize, out);
        let window = Window { rows: axis(0, height, rows, out_rows), cols: axis(1, width, cols, out_cols) };
        let layer =
            Layer { batch, groups: self.groups as usize, inputs, outputs: filters / self.groups as usize, window };
        let copies = [row_major_copy(cpu, first)?, row_major_copy(cpu, second)?];
        let [first, second] =
            [(first, &copies[0]), (second, &copies[1])].map(|(x, copy)| copy.as_ref().map_or(x, Dense::view));
        match self.unknown {
            Unknown::Output(..) => forward(cpu, &layer, [first, second], bias.as_deref(), out, then),
            Unknown::Input => input_grad::<T>(cpu, &layer, first, second, out),
            Unknown::Weight => in_wide(cpu, out, None, |out, _| {
                weight_grad(cpu, &layer, &packed::<T>(cpu, first)?, &packed(cpu, second)?, out)
            }),
        }
    }
}

/// A contiguous copy of `x`, if it needs one.
fn row_major_copy(cpu: &Cpu, x: AnyView) -> Result<Option<Dense>> {
    if x.is_contiguous() {
        return Ok(None);
    }
    let mut dense = Dense::allocate(x.dtype(), x.shape().into())?;
    copy(cpu, x, dense.out()?)?;
    Ok(Some(dense))
}

/// Has `fill` write all of `out` as `T`. It is handed `then`, unless a half type must be rounded first.
fn in_wide<T: Real>(
    cpu: &Cpu,
    out: AnyOut,
    then: Option<&Epilogue>,
    fill: impl FnOnce(&mut [T], Option<&Epilogue>) -> Result<()>,
) -> Result<()> {
    if out.dtype() == T::DTYPE {
        return fill(&mut out.typed()?, then);
    }
    let mut wide = cpu.scratch::<T>(out.len())?;
    fill(&mut wide, None)?;
    Epilogue::after(then, cpu, out, |out| copy(cpu, View::new(&wide, out.shape())?.erase(), out))
}

/// `x` and `weight` are contiguous.
fn forward<T: Real>(
    cpu: &Cpu,
    layer: &Layer,
    operands @ [x, weight]: [AnyView; 2],
    bias: Option<&[T]>,
    out: AnyOut,
    then: Option<&Epilogue>,
) -> Result<()> {
    let (by_planes, by_tiles) =
        (planes::suits(layer), winograd::suits(layer, direct::has_pairs(cpu, layer, x.dtype())));
    if !by_planes && !by_tiles {
        if patches::is_pointwise(layer) {
            return patches::pointwise(cpu, layer, operands, bias, out, then);
        }
        if let Some(padded) = direct::suits(cpu, layer, x.dtype()) {
            return direct::forward(cpu, (layer, &padded), operands, bias, out, then);
        }
    }
    in_wide(cpu, out, then, |out, then| {
        let x = packed::<T>(cpu, x)?;
        if by_planes {
            planes::forward(cpu, layer, 1, [&x, &packed(cpu, weight)?], bias, out, then)
        } else if by_tiles && winograd::forward(cpu, layer, &x, (weight, false), bias, out, then)? {
            Ok(())
        } else {
            patches::forward(cpu, layer, [&x, &packed(cpu, weight)?], bias, out, then)
        }
    })
}

fn weight_grad<T: Real>(cpu: &Cpu, layer: &Layer, x: &[T], grad: &[T], out: &mut [T]) -> Result<()> {
    let done = if planes::suits(layer) {
        planes::weight_grad(cpu, layer, x, grad, out)?;
        out.iter().all(|sum| sum.is_finite())
    } else {
        winograd::suits_weight_grad(layer) && winograd::weight_grad(cpu, layer, x, grad, out)?
    };
    if done { Ok(()) } else { patches::weight_grad(cpu, layer, x, grad, out) }
}

/// This is a convolution too, by the reversed filters with their inputs and outputs swapped, of the gradient spread out
/// with zeros by the strides.
fn input_grad<T: Real>(cpu: &Cpu, layer: &Layer, grad: AnyView, weight: AnyView, out: AnyOut) -> Result<()> {
    let Layer { groups, inputs, outputs, window: Window { rows, cols }, .. } = *layer;
    let (window, spread) = (Window { rows: rows.reversed(), cols: cols.reversed() }, cols.stride);
    let (reverse, taps) = (Layer { inputs: outputs, outputs: inputs, window, ..*layer }, window.taps());
    let reversed = |weight: &[T]| {
        let mut reversed = cpu.scratch(weight.len())?;
        for (index, filter) in reversed.chunks_exact_mut(taps).enumerate() {
            let (group, input, output) = (index / (inputs * outputs), index / outputs % inputs, index % outputs);
            filter.copy_from_slice(&weight[((group * outputs + output) * inputs + input) * taps..][..taps]);
            filter.reverse();
        }
        Result::<_>::Ok(reversed)
    };
    in_wide(cpu, out, None, |out: &mut [T], _| {
        let (grad, is_dense) = (packed::<T>(cpu, grad)?, (rows.stride, cols.stride) == (1, 1));
        if is_dense
            && winograd::suits(&reverse, false)
            && winograd::forward(cpu, &reverse, &grad, (weight, true), None, out, None)?
        {
            return Ok(());
        }
        let weight = packed::<T>(cpu, weight)?;
        // The zeros that are spread in are wasted work, and must not meet an infinity.
        let spreads = rows.stride == spread && (spread == 1 || spread == 2 && inputs * outputs <= 4);
        if spreads && planes::suits(&reverse) && weight.iter().all(|weight| weight.is_finite()) {
            return planes::forward(cpu, &reverse, spread, [&grad, &reversed(&weight)?], None, out, None);
        }
        // The copy of the filters must be repaid by many positions.
        if is_dense && taps > 1 && inputs >= 8 && layer.batch * window.output_len() >= 1024 {
            let (weight, lens) = (reversed(&weight)?, [[grad.len()], [groups * inputs * outputs * taps], [out.len()]]);
            let operands = [View::new(&grad, &lens[0])?.erase(), View::new(&weight, &lens[1])?.erase()];
            return forward::<T>(cpu, &reverse, operands, None, Out::new(out, &lens[2])?.erase(), None);
        }
        patches::input_grad(cpu, layer, &grad, &weight, out)
    })
}
