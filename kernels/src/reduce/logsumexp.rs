//! `log(sum(exp(x)))` of a tile, as `m + log(sum(exp(x - m)))` for its greatest element `m`.

use bytemuck::{cast_slice, cast_slice_mut};
use opsmith_core::match_dtype;

use super::{
    fold::{MAX, Reducer, SUM},
    lanes::{LINE, Lane, Load, load_some},
    operand::Memory,
    stage::{SMALL_TILE, Tile},
    unsupported,
};
use crate::{prelude::*, simd::*};

pub const LOG_SUM_EXP: Reducer = Reducer {
    tile: |cpu, x, tile, out| {
        match_dtype!(x.dtype, [Float16, BFloat16, Float32, Float64],
            T => log_sum_exp(cpu, x, tile, out, subtract::<<T as Element>::Wide, T>), else unsupported(x.dtype))
    },
    cost: 8,
    max_tile: SMALL_TILE,
    ..MAX
};

type Subtract<A> = fn(&Cpu, Memory, Tile, &[A], &mut [A]);

fn log_sum_exp<A: Real>(cpu: &Cpu, x: Memory, tile: Tile, out: &mut [u8], subtract: Subtract<A>) -> Result<()> {
    (MAX.tile)(cpu, x, tile, out)?;
    let shifts: &mut [A] = cast_slice_mut(out);
    vectorize!(cpu, shifts.iter_mut().for_each(|shift| *shift = if shift.is_finite() { *shift } else { A::ZERO }));

    // A single column keeps a gap, so that it is summed in the same order as it would be beside others.
    let stride = if tile.is_along() { 1 } else { tile.width.max(2) };
    let dense = Tile { step: tile.height * stride, stride, ..tile };
    let len = tile.count * dense.step;
    let mut scratch = cpu.scratch::<A>(len + LINE + tile.results())?;
    let (terms, sums) = scratch.split_at_mut(len + LINE);
    subtract(cpu, x, tile, shifts, terms);
    vectorize!(
        cpu,
        for term in &mut terms[..len] {
            *term = math::exp(*term);
        }
    );

    (SUM.tile)(cpu, Memory { bytes: cast_slice(terms), dtype: A::DTYPE }, dense, cast_slice_mut(sums))?;
    vectorize!(
        cpu,
        for (shift, &sum) in shifts.iter_mut().zip(&*sums) {
            *shift += math::ln(sum);
        }
    );
    Ok(())
}

/// Writes the tile less each column's shift to `out`, row after row. `out` must have a vector to spare.
fn subtract<A: Lane, T: Load<A>>(cpu: &Cpu, x: Memory, tile: Tile, shifts: &[A], out: &mut [A]) {
    vectorize!(cpu, simd => subtract_vectors::<_, A, T>(simd, x.elements(), tile, shifts, out));
}

#[inline(always)]
fn subtract_vectors<S: Simd, A: Lane, T: Load<A>>(simd: S, x: &[T], tile: Tile, shifts: &[A], out: &mut [A]) {
    let (rows, len) = if tile.is_along() { (1, tile.height) } else { (tile.height, tile.width.max(2)) };
    for matrix in 0..tile.count {
        let shifts = &shifts[matrix * tile.width..];
        for row in 0..rows {
            let (x, out) = (&x[matrix * tile.step + row * tile.stride..], &mut out[(matrix * rows + row) * len..]);
            for i in (0..len).step_by(A::Vector::<S>::LEN) {
                let shift = match tile.is_along() {
                    true => A::Vector::<S>::splat(simd, shifts[0]),
                    false => load_some::<S, A, A>(simd, &shifts[i..]),
                };
                (load_some(simd, &x[i..]) - shift).store_slice(&mut out[i..i + A::Vector::<S>::LEN]);
            }
        }
    }
}
