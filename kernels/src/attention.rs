//! Scaled dot-product attention in blocks, with memory that is linear in the lengths.
//!
//! Scores are held transposed, with a row for each key and a lane for each query. The softmax then needs no sum across
//! lanes, and keys and values are left operands, which are read where they lie.

mod backward;
mod forward;
#[cfg(test)]
mod tests;

use std::ops::Range;

use crate::{
    matmul::{
        lanes::*,
        matrix::*,
        pack::{pack, repacked},
        tile::{Panels, Start, multiply},
    },
    prelude::*,
    simd::*,
};

/// The keys of a block, whose scores then stay in the first-level cache.
const KEYS: usize = 96;

/// The shape rule of `attention`'s result.
pub fn shape(query: &Meta, key: &Meta, value: &Meta, mask: Option<&Meta>, _causal: bool) -> Result<Shape> {
    let fit = |name: &str, meta: &Meta, expected: [Dim; 4]| {
        let expected = Shape::from_iter(expected);
        match meta.shape.unify(&expected) {
            Some(both) => Meta::new(meta.dtype, both).dims_of_rank::<4>(name),
            None => Err(error!(Shape, "`{name}` has shape {}; expected {expected}", meta.shape)),
        }
    };
    let [batch, heads, queries, depth] = query.dims_of_rank("query")?;
    let [batch, heads, keys, _] = fit("key", key, [batch, heads, Dim::UNKNOWN, depth])?;
    let [batch, heads, keys, width] = fit("value", value, [batch, heads, keys, Dim::UNKNOWN])?;
    if let Some(mask) = mask
        && let Ok(dims) = mask.dims()
    {
        let scores = [batch, heads, queries, keys];
        let fits = |(&own, &full): (&Dim, &Dim)| own == Dim::new(1) || own.unify(full).is_some();
        ensure!(
            dims.len() <= 4 && dims.iter().rev().zip(scores.iter().rev()).all(fits),
            Shape,
            "`mask` has shape {}; expected one that broadcasts to {scores:?}",
            mask.shape
        );
    }
    Ok([batch, heads, queries, width].into_iter().collect())
}

/// The shape rule of `attention`'s `log_sum`.
pub fn log_sum_shape(query: &Meta, key: &Meta, value: &Meta, mask: Option<&Meta>, causal: bool) -> Result<Shape> {
    Ok(shape(query, key, value, mask, causal)?.with(3, Dim::new(2)))
}

/// `softmax(query * transpose(key) / sqrt(D) + mask) * value`. A query that sees no key gives zeros.
///
/// `log_sum` gets the log-sum-exp of each query's scores as two terms: their maximum and the rest. Added up, a large
/// mask would round the second away.
#[inline]
pub fn attention<T: Float>(
    cpu: &Cpu,
    query: View<T>,
    key: View<T>,
    value: View<T>,
    mask: Option<View<T>>,
    causal: bool,
    out: Out<T>,
    log_sum: Out<T::Wide>,
) -> Result<()> {
    let heads = Heads::new([query, key, value].map(View::erase), mask.map(View::erase), causal)?;
    with_wide_output(cpu, out, |out| forward::run(cpu, &heads, out.erase(), log_sum.erase()))
}

/// The gradients of [`attention`], from scores that are computed again block by block.
#[inline]
pub fn attention_grad<T: Float>(
    cpu: &Cpu,
    query: View<T>,
    key: View<T>,
    value: View<T>,
    mask: Option<View<T>>,
    out: View<T>,
    log_sum: View<T::Wide>,
    out_grad: View<T>,
    causal: bool,
    query_grad: Option<Out<T>>,
    key_grad: Option<Out<T>>,
    value_grad: Option<Out<T>>,
    mask_grad: Option<Out<T>>,
) -> Result<()> {
    let heads = Heads::new([query, key, value].map(View::erase), mask.map(View::erase), causal)?;
    let grads = [query_grad, key_grad, value_grad, mask_grad].map(|grad| grad.map(Out::erase));
    if !T::DTYPE.is_half() {
        return backward::run(cpu, &heads, [out.erase(), log_sum.erase(), out_grad.erase()], grads);
    }
    // The gradient of a score is a difference from `out`, which would leave little but a half type's rounding.
    let (mut wide, mut terms) = (cpu.scratch::<T::Wide>(out.len())?, cpu.scratch::<T::Wide>(log_sum.len())?);
    let to = Out::<T::Wide>::new(&mut wide, out.shape())?;
    let terms_to = Out::<T::Wide>::new(&mut terms, log_sum.shape())?;
    forward::run(cpu, &heads, to.erase(), terms_to.erase())?;
    let out = View::<T::Wide>::new(&wide, out.shape())?;
    backward::run(cpu, &heads, [out.erase(), log_sum.erase(), out_grad.erase()], grads)
}

/// The inputs, as a matrix for each head of each batch.
struct Heads<'a> {
    query: Matrices<'a>,
    key: Matrices<'a>,
    value: Matrices<'a>,
    mask: Option<Matrices<'a>>,
    causal: bool,
    /// `[B, H]`
    counts: [usize; 2],
    queries: usize,
    keys: usize,
    /// The widths of a key and of a value.
    depth: usize,
    width: usize,
}

impl<'a> Heads<'a> {
    fn new([query, key, value]: [AnyView<'a>; 3], mask: Option<AnyView<'a>>, causal: bool) -> Result<Self> {
        let (&[batch, heads, queries, depth], &[_, _, keys, width]) = (query.shape(), value.shape()) else {
            bail!(Shape, "`query` is {} and `value` is {}; expected 4 axes each", query.meta(), value.meta());
        };
        let matrices = |view, rows, cols| Matrices::broadcast(view, &[batch, heads, rows, cols]);
        let (query, key, value) =
            (matrices(query, queries, depth)?, matrices(key, keys, depth)?, matrices(value, keys, width)?);
        let mask = mask.map(|mask| matrices(mask, queries, keys)).transpose()?;
        Ok(Self { query, key, value, mask, causal, counts: [batch, heads], queries, keys, depth, width })
    }

    fn count(&self) -> usize {
        self.counts[0] * self.counts[1]
    }

    fn scale<T: Real>(&self) -> T {
        T::of((self.depth.max(1) as f64).sqrt().recip())
    }

    /// The keys that any of `queries` sees.
    fn visible(&self, queries: &Range<usize>) -> Range<usize> {
        0..if self.causal { self.keys.min(queries.end) } else { self.keys }
    }

    /// The work of the two products of `queries` queries, in the units of [`Cpu::for_each`].
    fn work(&self, queries: usize) -> usize {
        (self.keys + 4).saturating_mul(self.depth + self.width + 16).saturating_mul(queries.div_ceil(16))
    }

    /// Fills `scores`, in rows of `pitch`, from some keys and the scaled, transposed `queries`.
    fn scores<T: Real>(
        &self,
        cpu: &Cpu,
        head: usize,
        (keys, key): (Range<usize>, Matrix),
        (queries, query): (Range<usize>, &[T]),
        scores: &mut [T],
        pitch: usize,
    ) {
        let mut block = MatrixMut::new(scores, keys.len(), pitch, pitch);
        if let Some(mask) = &self.mask {
            pack(cpu, mask.at(head).block(queries.clone(), keys.clone()).transposed(), block.rows(0..keys.len()));
        }
        multiply(
            cpu,
            key,
            Panels::of_rows(cpu, query, self.depth, pitch, pitch),
            Start::zero_if(self.mask.is_none()),
            block,
        );
        if self.causal && keys.end > queries.start + 1 {
            vectorize!(cpu, simd => for key in keys.start.max(queries.start + 1)..keys.end {
                let hidden = &mut scores[(key - keys.start) * pitch..][..key - queries.start];
                for part in pieces(0..hidden.len(), lanes_of::<T, _>(simd)) {
                    set_part(simd, &mut hidden[part], splat(simd, T::LOWEST));
                }
            });
        }
    }
}

/// Rows of keys or values as a left operand: where they lie if they are wide and close together, or else in `buffer`.
fn nearby<'a, T: Real>(cpu: &Cpu, rows: Matrix<'a>, buffer: &'a mut [T]) -> Matrix<'a> {
    if rows.is_compact::<T>() { rows } else { repacked(cpu, rows, buffer, rows.shape()[1]) }
}

/// Writes `factor * from` to `buffer` in rows of `pitch`, and gives that part of it.
fn scaled<'a, T: Real>(cpu: &Cpu, from: Matrix, factor: T, buffer: &'a mut [T], pitch: usize) -> &'a [T] {
    let buffer = &mut buffer[..from.shape()[0] * pitch];
    repacked(cpu, from, buffer, pitch);
    vectorize!(cpu, buffer.iter_mut().for_each(|value| *value *= factor));
    buffer
}

/// `e^x` in each lane, for `x` up to 0.
#[inline(always)]
fn exp<T: Real, S: Simd>(_simd: S, mut x: Vector<T, S>) -> Vector<T, S> {
    for lane in x.as_mut_slice() {
        *lane = math::exp_nonpositive(*lane);
    }
    x
}

/// Cuts slices of these lengths from one allocation, each starting on a cache line.
fn carve<T, const N: usize>(mut memory: &mut [T], lens: [usize; N]) -> [&mut [T]; N] {
    lens.map(|len| {
        let (part, rest) = std::mem::take(&mut memory).split_at_mut(len.next_multiple_of(MAX_LANES));
        memory = rest;
        part
    })
}

/// The memory for [`carve`].
fn memory_for<T: Real>(cpu: &Cpu, lens: &[usize]) -> Result<Scratch<T>> {
    cpu.scratch(lens.iter().fold(0, |total, len| len.saturating_add(MAX_LANES).saturating_add(total)))
}
