//! The gradient of the filters: transformed inputs times transformed output gradients, summed over tiles.

use super::*;
use crate::matmul::product::sum_copies;

/// Where there are fewer pieces of filters than this, the tiles are dealt among copies that are summed at the end.
const MIN_TASKS: usize = 4;

/// Whether this is the method for the gradient of `layer`'s filters.
pub(in crate::conv) fn suits_weight_grad(layer: &Layer) -> bool {
    let is_plain = |axis: Axis| (axis.taps, axis.dilation) == (3, 1);
    is_plain(layer.window.rows)
        && is_plain(layer.window.cols)
        && suits(layer, false)
        && layer.inputs.min(layer.outputs) >= 16
}

/// Returns whether the result is finite, as [`forward`] does.
pub(in crate::conv) fn weight_grad<T: Real>(
    cpu: &Cpu,
    layer: &Layer,
    x: &[T],
    grad: &[T],
    out: &mut [T],
) -> Result<bool> {
    let Layer { batch, groups, inputs, outputs, window } = *layer;
    let tiling @ Tiling { width, chunk, down, across, .. } = Tiling::<T>::new(cpu, layer);
    let (panels, chunks, strips, len) = (outputs.div_ceil(width), inputs.div_ceil(chunk), batch * down, out.len());
    let (most, count) = ((TILES / across).max(1), groups * panels * chunks);
    let copies = MIN_TASKS.div_ceil(count).min(strips.div_ceil(most));
    let mut partial = (copies > 1).then(|| cpu.scratch::<T>(copies * len)).transpose()?;
    let (shared, finite) = (SharedSlice::new(partial.as_deref_mut().unwrap_or(out)), AtomicBool::new(true));
    cpu.for_each(copies * count, (strips / copies * across).saturating_mul(3 * chunk * width), |tasks| {
        let (tile_step, grad_step, sum_step) =
            (most * across * chunk + GAP, most * across * width + GAP, tiling.filter_step());
        let (mut tiles, mut grads) = (cpu.scratch::<T>(POINTS * tile_step)?, cpu.scratch::<T>(POINTS * grad_step)?);
        let (mut sums, mut pixels) = (cpu.scratch::<T>(POINTS * sum_step)?, tiling.pixels(most)?);
        for task in tasks {
            let (copy, group) = (task / count, task % count / (panels * chunks));
            let (filter, input) = (task / chunks % panels * width, task % chunks * chunk);
            let (filters, depth, own) =
                (width.min(outputs - filter), chunk.min(inputs - input), share(strips, 1, copies, copy));
            let (filter, cols) = (group * outputs + filter, filters.next_multiple_of(lanes::<T>(cpu)));
            for block in pieces(own.clone(), most) {
                for (image, strips, first) in tiling.images(&block) {
                    let x = &x[((image * groups + group) * inputs + input) * window.input_len()..];
                    tiling.transform_inputs(
                        x,
                        depth,
                        strips.clone(),
                        &mut pixels,
                        &mut tiles[first * chunk..],
                        tile_step,
                    );
                    let grad = &grad[(image * groups * outputs + filter) * window.output_len()..];
                    tiling.transform_grads(grad, filters, strips, &mut pixels, &mut grads[first * width..], grad_step);
                }
                for point in 0..POINTS {
                    let a =
                        Matrix::of_rows(&tiles[point * tile_step..], block.len() * across, depth, chunk).transposed();
                    let b = Panels::of_rows(cpu, &grads[point * grad_step..], block.len() * across, cols, width);
                    let to = MatrixMut::new(&mut sums[point * sum_step..], depth, cols, width);
                    multiply(cpu, a, b, Start::zero_if(block.start == own.start), to);
                }
            }
            // SAFETY: each piece of each copy belongs to one task.
            let out = unsafe {
                MatrixMut::shared(&shared, copy * len + (filter * inputs + input) * 9, filters, 9 * depth, 9 * inputs)
            };
            if !tiling.interpolate_filters(&sums, out)? {
                finite.store(false, Relaxed);
            }
        }
        Ok(())
    })?;
    if let Some(partial) = &partial {
        sum_copies(cpu, partial, Out::new(out, &[len])?.erase())?;
    }
    Ok(finite.into_inner())
}

impl<T: Real> Tiling<'_, T> {
    /// Writes `[point][tile][output]` for some strips of `outputs` channels of `grad`, with points `step` apart.
    fn transform_grads(
        &self,
        grad: &[T],
        outputs: usize,
        strips: Range<usize>,
        pixels: &mut [T],
        tiles: &mut [T],
        step: usize,
    ) {
        let (cpu, lanes, window) = (self.cpu, lanes::<T>(self.cpu), self.layer.window);
        let (len, width, height) =
            (window.output_len(), window.cols.out, window.rows.out.min(4 * strips.end) - 4 * strips.start);
        for channels in pieces(0..outputs, lanes) {
            let from = Matrix::of_rows(
                &grad[channels.start * len + 4 * strips.start * width..],
                channels.len(),
                height * width,
                len,
            );
            pack(cpu, from.transposed(), MatrixMut::new(pixels, height * width, lanes, lanes));
            vectorize!(cpu, simd => for (strip, rows) in pieces(0..height, 4).enumerate() {
                for (tile, cols) in pieces(0..width, 4).enumerate() {
                    let (lanes, zero) = (lanes_of::<T, _>(simd), splat(simd, T::ZERO));
                    let mut to = Spaced::new(simd, &mut tiles[(strip * self.across + tile) * self.width + channels.start..], step);
                    both_axes(
                        zero,
                        #[inline(always)] |i, j| match i < rows.len() && j < cols.len() {
                            true => get(simd, pixels, ((rows.start + i) * width + cols.start + j) * lanes),
                            false => zero,
                        },
                        #[inline(always)] |values| evaluate_output::<T, _>(simd, values),
                        #[inline(always)] |i, j, value| to.set(6 * i + j, value),
                    );
                }
            });
        }
    }

    /// Turns `[point][input][output]` into `out`, which has a row for each filter. Returns whether that is finite.
    fn interpolate_filters(&self, sums: &[T], mut out: MatrixMut<T>) -> Result<bool> {
        let (cpu, lanes, step, [filters, len]) = (self.cpu, lanes::<T>(self.cpu), self.filter_step(), out.shape());
        let (mut taps, mut finite) = (cpu.scratch::<T>(len * lanes)?, true);
        for filters in pieces(0..filters, lanes) {
            finite &= vectorize!(cpu, simd => {
                let (lanes, zero) = (lanes_of::<T, _>(simd), splat(simd, T::ZERO));
                let mut poison = zero;
                for (input, taps) in taps.chunks_exact_mut(9 * lanes).enumerate() {
                    let (from, mut total) = (&sums[input * self.width + filters.start..], zero);
                    both_axes(
                        zero,
                        #[inline(always)] |i, j| get(simd, from, (6 * i + j) * step),
                        #[inline(always)] |sums| interpolate_filter::<T, _>(simd, sums),
                        #[inline(always)] |i, j, value| {
                            total += value;
                            set(simd, taps, (3 * i + j) * lanes, value);
                        },
                    );
                    poison = total.mul_add(zero, poison);
                }
                poison.reduce_sum() == T::ZERO
            });
            pack(cpu, Matrix::of_rows(&taps, len, filters.len(), lanes).transposed(), out.rows(filters));
        }
        Ok(finite)
    }
}
