//! Matrix products: the `matmul` op, and [`gemm`] for other kernels.
//!
//! Half types are widened while they are packed and summed in `f32`. Where the processor has AVX-512 BF16, bfloat16
//! is multiplied by it, which treats subnormal numbers as zero.

mod complex;
mod dots;
mod epilogue;
mod kept;
pub(crate) mod lanes;
pub(crate) mod matrix;
pub(crate) mod pack;
pub(crate) mod pairs;
mod plan;
pub(crate) mod product;
mod rows;
pub(crate) mod sink;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod tile;
mod tiny;

use opsmith_core::layout;

pub use self::{epilogue::Epilogue, matrix::Matrix};
use self::{
    matrix::{Matrices, MatrixMut},
    product::{Operand, Product},
    tile::{Panels, Start},
};
use crate::prelude::*;

/// Values that are added to a product before it is rounded.
#[derive(Clone, Copy, Debug)]
pub enum Bias<V> {
    /// One for each row.
    Rows(V),
    /// One for each column.
    Columns(V),
}

/// The shape rule of `matmul`.
pub fn shape(x: &Meta, y: &Meta) -> Result<Shape> {
    let (left, right) = (x.dims()?, y.dims()?);
    ensure!(!left.is_empty(), Shape, "`x` has shape []; expected at least 1 axis");
    ensure!(!right.is_empty(), Shape, "`y` has shape []; expected at least 1 axis");
    let (x_batch, x_matrix) = left.split_at(left.len().saturating_sub(2));
    let (y_batch, y_matrix) = right.split_at(right.len().saturating_sub(2));
    let (rows, cols) = (&x_matrix[..x_matrix.len() - 1], &y_matrix[1..]);
    let (x_inner, y_inner) = (x_matrix[rows.len()], y_matrix[0]);
    ensure!(
        x_inner.unify(y_inner).is_some(),
        Shape,
        "`x` has shape {} and `y` has shape {}; expected equal inner extents, but they are {x_inner} and {y_inner}",
        x.shape,
        y.shape
    );
    if y_batch.is_empty() {
        return Ok(left[..left.len() - 1].iter().chain(cols).copied().collect());
    }
    let batch = Shape::from_iter(x_batch.iter().copied()).broadcast(&y_batch.iter().copied().collect());
    let batch =
        batch.map_err(|error| error.context(format_args!("the batch axes of `x` {} and `y` {}", x.shape, y.shape)))?;
    Ok(batch.dims()?.iter().chain(rows).chain(cols).copied().collect())
}

/// The product of `x` and `y` as in NumPy: batches broadcast, and a 1-D operand is a row or a column.
#[inline]
pub fn matmul<T: Element>(cpu: &Cpu, x: View<T>, y: View<T>, out: Out<T>) -> Result<()> {
    matmul_then(cpu, x.erase(), y.erase(), out.erase(), None)
}

/// Writes `a * b + bias` to `out`, in row-major order.
///
/// The matrices and `out` are all `float64`, or any mixture of the other real float dtypes, which is summed in `f32`.
/// The result does not depend on the number of threads.
///
/// ```
/// use opsmith_kernels::{matmul::{Bias, Matrix, gemm}, prelude::*};
///
/// let a = Matrix::of_rows(&[1.0f32, 2.0, 3.0, 4.0], 2, 2, 2);
/// let bias = Bias::Columns(View::new(&[0.5f32, 0.0], &[2])?.erase());
/// let mut out = [0.0f32; 4];
/// gemm(&Cpu::current(), a, a.transposed(), Some(bias), Out::new(&mut out, &[2, 2])?.erase())?;
/// assert_eq!(out, [5.5, 11.0, 11.5, 25.0]);
/// # Ok::<(), opsmith_core::Error>(())
/// ```
pub fn gemm(cpu: &Cpu, a: Matrix, b: Matrix, bias: Option<Bias<AnyView>>, out: AnyOut) -> Result<()> {
    gemm_with(cpu, a, b, Extras { bias, ..Extras::default() }, out)
}

/// What a single product may have beside its operands.
#[derive(Clone, Copy, Default)]
struct Extras<'a> {
    bias: Option<Bias<AnyView<'a>>>,
    /// Those of the right operand.
    forms: Option<&'a Forms>,
    then: Option<&'a Epilogue<'a>>,
}

fn gemm_with(cpu: &Cpu, a: Matrix, b: Matrix, extras: Extras, out: AnyOut) -> Result<()> {
    let ([m, k], [inner, n]) = (a.shape(), b.shape());
    ensure!(
        k == inner && m.checked_mul(n) == Some(out.len()),
        Shape,
        "`a` is {m} by {k}, `b` is {inner} by {n} and `out` is {}; expected m by k, k by n and m * n elements",
        out.meta()
    );
    match [a.dtype, b.dtype, out.dtype()].map(DType::wide) {
        [DType::Float32, DType::Float32, DType::Float32] => gemm_in::<f32>(cpu, a, b, extras, out),
        [DType::Float64, DType::Float64, DType::Float64] => gemm_in::<f64>(cpu, a, b, extras, out),
        _ => bail!(
            DType,
            "`a` is {}, `b` is {} and `out` is {}; expected all float64, or each float16, bfloat16 or float32",
            a.dtype,
            b.dtype,
            out.dtype()
        ),
    }
}

#[inline]
fn gemm_in<T: Real>(cpu: &Cpu, a: Matrix, b: Matrix, Extras { bias, forms, then }: Extras, out: AnyOut) -> Result<()> {
    let extents @ [m, k, n] = [a.rows, a.cols, b.cols];
    let values;
    let bias = match bias {
        None => None,
        Some(kind @ (Bias::Rows(view) | Bias::Columns(view))) => {
            let along_rows = matches!(kind, Bias::Rows(_));
            let len = if along_rows { m } else { n };
            ensure!(view.shape() == [len], Shape, "`bias` has shape {:?}; expected [{len}]", view.shape());
            values = packed::<T>(cpu, view)?;
            Some(if along_rows { Bias::Rows(&*values) } else { Bias::Columns(&*values) })
        }
    };
    // A product that is one block on one thread needs no plan.
    if [a.dtype, out.dtype()] == [T::DTYPE; 2]
        && !out.is_empty()
        && k <= plan::MAX_DEPTH
        && cpu.is_small(plan::work::<T>(m, k, n))
        && k * n * size_of::<T>() <= plan::NEAR_BYTES
        && (m * k <= 256 || 2 * n > lanes::lanes::<T>(cpu))
        && let Some(b) = Panels::in_place(cpu, b)
    {
        let mut out = MatrixMut::new(out.typed()?.into_slice(), m, n, n);
        tile::multiply(cpu, a, b, bias.map_or(Start::Zero, Start::Bias), out.rows(0..m));
        return Epilogue::finish(then, cpu, out);
    }
    let (a, stored) = (Operand::Stored(&a.into()), Operand::Stored(&b.into()));
    let b = forms.map_or(stored, |forms| Operand::Weight(&b, forms));
    Product { batches: 1, extents, a, b, bias }.run_then(cpu, out, then)
}

/// [`matmul`] of any dtype, which hands each block of `out` to `then` as it is finished.
pub fn matmul_then(cpu: &Cpu, x: AnyView, y: AnyView, out: AnyOut, then: Option<&Epilogue>) -> Result<()> {
    let dtypes = [x.dtype(), y.dtype(), out.dtype()];
    ensure!(dtypes == [out.dtype(); 3], DType, "`x`, `y` and `out` are {dtypes:?}; expected one dtype");
    if out.is_empty() {
        return Ok(());
    }
    if x.dtype().is_complex() {
        return Epilogue::after(then, cpu, out, |out| complex::matmul(cpu, x, y, out));
    }
    let extras = Extras { bias: None, forms: y.forms(), then };
    if x.rank() == 2 && y.rank() == 2 {
        return gemm_with(cpu, Matrix::new(x)?, Matrix::new(y)?, extras, out);
    }
    let batch = batch_shape(x, y, out.shape());
    batched(cpu, batch, &Factor::left(x, batch)?, &Factor::right(y, batch)?, extras, out)
}

/// The leading axes of the result `out` that are not those of a matrix.
fn batch_shape<'a>(x: AnyView, y: AnyView, out: &'a [usize]) -> &'a [usize] {
    &out[..out.len().saturating_sub(usize::from(x.rank() > 1) + usize::from(y.rank() > 1))]
}

/// An operand of `matmul` as matrices, with a stride for each batch axis of the result.
struct Factor<'a> {
    /// The tensor whose memory it reaches, and no more.
    view: AnyView<'a>,
    dtype: DType,
    batch_strides: Strides,
    shape: [usize; 2],
    strides: [isize; 2],
}

impl<'a> Factor<'a> {
    /// A vector is a row.
    fn left(view: AnyView<'a>, batch: &[usize]) -> Result<Self> {
        let (leading, all_strides) = (view.rank().saturating_sub(2), view.strides());
        let (shape, strides) = match (&view.shape()[leading..], &all_strides[leading..]) {
            (&[rows, cols], &[down, across]) => ([rows, cols], [down, across]),
            (&[len], &[step]) => ([1, len], [0, step]),
            _ => bail!(Shape, "an operand has shape []; expected at least 1 axis"),
        };
        let batch_strides = layout::broadcast_strides(&view.shape()[..leading], &all_strides[..leading], batch)?;
        Ok(Self { view, dtype: view.dtype(), batch_strides, shape, strides })
    }

    /// A vector is a column.
    fn right(view: AnyView<'a>, batch: &[usize]) -> Result<Self> {
        let mut factor = Self::left(view, batch)?;
        if view.rank() == 1 {
            factor.shape.reverse();
            factor.strides.reverse();
        }
        Ok(factor)
    }
}

/// The number of products, and the matrices of each side.
fn fold<'a>(batch: &[usize], x: &Factor<'a>, y: &Factor<'a>) -> (usize, Matrices<'a>, Matrices<'a>) {
    // The rows are one more axis that `y` is broadcast along, and batch axes that merge with it fold into one product.
    let with = |strides: &Strides, last| strides.iter().copied().chain([last]).collect::<Strides>();
    let mut shape: Extents = batch.iter().copied().chain([x.shape[0]]).collect();
    let mut strides = [with(&x.batch_strides, x.strides[0]), with(&y.batch_strides, 0)];
    layout::merge_axes(&mut shape, &mut strides);
    let [mut x_strides, mut y_strides] = strides;
    if y_strides.last() != Some(&0) {
        shape.push(1);
        x_strides.push(0);
        y_strides.push(0);
    }
    let (last, [k, n]) = (shape.len() - 1, y.shape);
    let batches = shape[..last].iter().product();
    shape.push(x.shape[1]);
    x_strides.push(x.strides[1]);
    // SAFETY: merging axes changes no offset that is reached.
    let a = unsafe { Matrices::from_raw(x.view.as_ptr(), x.dtype, &shape, &x_strides) };
    (shape[last], shape[last + 1], y_strides[last]) = (k, n, y.strides[0]);
    y_strides.push(y.strides[1]);
    // SAFETY: as above.
    let b = unsafe { Matrices::from_raw(y.view.as_ptr(), y.dtype, &shape, &y_strides) };
    (batches, a, b)
}

fn batched(cpu: &Cpu, batch: &[usize], x: &Factor, y: &Factor, extras: Extras, out: AnyOut) -> Result<()> {
    fn run<T: Real>(
        cpu: &Cpu,
        batches: usize,
        extents: [usize; 3],
        [a, b]: [&Matrices; 2],
        then: Option<&Epilogue>,
        out: AnyOut,
    ) -> Result<()> {
        if tiny::suits::<T>(cpu, a.first, b.first) {
            return Epilogue::after(then, cpu, out, |out| tiny::run::<T>(cpu, batches, a, b, &mut out.typed()?));
        }
        Product::<T> { batches, extents, a: Operand::Stored(a), b: Operand::Stored(b), bias: None }
            .run_then(cpu, out, then)
    }
    let ((batches, a, b), [k, n]) = (fold(batch, x, y), y.shape);
    let m = a.first.rows;
    ensure!(x.shape[1] == k, Shape, "the inner extents are {} and {k}; expected them equal", x.shape[1]);
    match x.dtype.wide() {
        _ if batches == 1 => gemm_with(cpu, a.first, b.first, extras, out),
        DType::Float32 => run::<f32>(cpu, batches, [m, k, n], [&a, &b], extras.then, out),
        DType::Float64 => run::<f64>(cpu, batches, [m, k, n], [&a, &b], extras.then, out),
        dtype => bail!(DType, "`x` is {dtype}; expected a float or complex dtype"),
    }
}
