//! Convolutions with too few channels in a group to fill a tile, depthwise ones above all.

use super::{Layer, depthwise, sweep::*};
use crate::{
    matmul::{Epilogue, lanes::*, matrix::*},
    prelude::*,
    simd::*,
};

/// Whether this is the method for `layer`.
pub(super) fn suits(layer: &Layer) -> bool {
    let Layer { inputs, outputs, window, .. } = layer;
    // A single tap leaves nothing to share among rows, and is a plain product.
    (if window.taps() > 1 { *outputs } else { inputs * outputs }) <= 4 && window.cols.stride <= 2
}

/// Convolves an input that has `spread - 1` zeros between its elements along each axis; `spread` is 1 or 2.
pub(super) fn forward<T: Real>(
    cpu: &Cpu,
    layer: &Layer,
    spread: usize,
    [x, weight]: [&[T]; 2],
    bias: Option<&[T]>,
    out: &mut [T],
    then: Option<&Epilogue>,
) -> Result<()> {
    if let Some(padded) = depthwise::suits(layer).filter(|_| spread == 1) {
        return depthwise::forward(cpu, (layer, &padded), [x, weight], bias, out, then);
    }
    let Layer { batch, groups, inputs, outputs, window } = *layer;
    let (height, width, len) = (window.rows.out, window.cols.out, inputs * window.input_len());
    let (sweep, filter_len) = (Sweep::new(cpu, layer, spread)?, inputs * window.taps());
    let (band, bands, out) = (sweep.band, height.div_ceil(sweep.band), SharedSlice::new(out));
    let cost = (band * width + 64).saturating_mul(filter_len / 4 + 1);
    cpu.for_each(batch * groups * outputs * bands, cost, |tasks| {
        let mut lines = sweep.line_buffer(cpu)?;
        for task in tasks {
            let (channel, top) = (task / bands, task % bands * band);
            let (filter, rows) = (channel % (groups * outputs), top..height.min(top + band));
            // SAFETY: each row of each channel belongs to one task.
            let out =
                unsafe { out.part((channel * height + rows.start) * width..(channel * height + rows.end) * width) };
            let (weight, bias) =
                (&weight[filter * filter_len..][..filter_len], bias.map_or(T::ZERO, |bias| bias[filter]));
            let count = out.len();
            sweep.run(cpu, &x[channel / outputs * len..][..len], rows, &mut lines, &mut Filter { weight, bias, out });
            Epilogue::finish(then, cpu, MatrixMut::new(out, 1, count, count))?;
        }
        Ok(())
    })
}

/// An infinity in `x` may also meet the zeros that fill up a block, and so turn other taps to NaN.
pub(super) fn weight_grad<T: Real>(cpu: &Cpu, layer: &Layer, x: &[T], grad: &[T], out: &mut [T]) -> Result<()> {
    let Layer { batch, groups, inputs, outputs, window } = *layer;
    let (len, positions, filter_len) = (inputs * window.input_len(), window.output_len(), inputs * window.taps());
    let (cost, width) = ((batch * positions).saturating_mul(filter_len / 4 + 1), window.cols.out);
    let sweep = Sweep::new(cpu, layer, 1)?;
    cpu.for_rows(groups * outputs, cost, out, |filters, out| {
        let mut lines = sweep.line_buffer(cpu)?;
        let mut sums = cpu.scratch::<T>(2 * filter_len * MAX_LANES)?;
        let (totals, sums) = sums.split_at_mut(filter_len * MAX_LANES);
        for (filter, out) in filters.zip(out.chunks_exact_mut(filter_len)) {
            totals.fill(T::ZERO);
            for image in 0..batch {
                let input = &x[(image * groups + filter / outputs) * len..][..len];
                let grad = &grad[(image * groups * outputs + filter) * positions..][..positions];
                for rows in pieces(0..window.rows.out, sweep.band) {
                    sums.fill(T::ZERO);
                    let mut task = FilterGrad { grad: &grad[rows.start * width..], sums };
                    sweep.run(cpu, input, rows, &mut lines, &mut task);
                    totals.iter_mut().zip(&*sums).for_each(|(total, sum)| *total += *sum);
                }
            }
            out.iter_mut().zip(totals.chunks_exact(MAX_LANES)).for_each(|(out, lanes)| *out = lanes.iter().sum());
        }
        Ok(())
    })
}

/// Sums over taps, for each row.
struct Filter<'a, T> {
    weight: &'a [T],
    bias: T,
    out: &'a mut [T],
}

impl<T: Real> Task<T> for Filter<'_, T> {
    #[inline(always)]
    fn start_block<S: Simd>(&self, simd: S, _: Place) -> [Vector<T, S>; ROWS] {
        [splat(simd, self.bias); ROWS]
    }

    #[inline(always)]
    fn start_tap<S: Simd>(&self, simd: S, tap: usize) -> Vector<T, S> {
        splat(simd, self.weight[tap])
    }

    #[inline(always)]
    fn meet<S: Simd>(input: Vector<T, S>, row: &mut Vector<T, S>, tap: &mut Vector<T, S>) {
        *row = input.mul_add(*tap, *row);
    }

    #[inline(always)]
    fn finish_block<S: Simd>(&mut self, simd: S, place: Place, block: [Vector<T, S>; ROWS]) {
        let mut rows = MatrixMut::new(&mut self.out[place.start..], place.rows, place.cols, place.pitch).into_rows();
        for sums in block {
            if let Some(row) = rows.next() {
                set_part(simd, row, sums);
            }
        }
    }
}

/// Sums over rows, for each tap.
struct FilterGrad<'a, T> {
    grad: &'a [T],
    sums: &'a mut [T],
}

impl<T: Real> Task<T> for FilterGrad<'_, T> {
    #[inline(always)]
    fn start_block<S: Simd>(&self, simd: S, place: Place) -> [Vector<T, S>; ROWS] {
        let mut rows = runs(&self.grad[place.start..], place.rows, place.cols, place.pitch);
        let mut block = [splat(simd, T::ZERO); ROWS];
        for vector in &mut block {
            if let Some(row) = rows.next() {
                *vector = get_part(simd, row);
            }
        }
        block
    }

    #[inline(always)]
    fn start_tap<S: Simd>(&self, simd: S, tap: usize) -> Vector<T, S> {
        get(simd, self.sums, tap * MAX_LANES)
    }

    #[inline(always)]
    fn meet<S: Simd>(input: Vector<T, S>, row: &mut Vector<T, S>, tap: &mut Vector<T, S>) {
        *tap = input.mul_add(*row, *tap);
    }

    #[inline(always)]
    fn finish_tap<S: Simd>(&mut self, simd: S, tap: usize, sums: Vector<T, S>) {
        set(simd, self.sums, tap * MAX_LANES, sums);
    }
}
