//! Positions of extrema. Each tile is reduced, and then searched for its results while it is still in the cache.

use bytemuck::cast_slice_mut;
use opsmith_core::match_dtype;

use super::{
    fold::Reducer,
    lanes::{Lane, Load, load_some, store_some},
    listed,
    operand::{Axes, Memory, Operand, pack},
    stage::{MAX_HEIGHT, SMALL_TILE, Stage, Tile},
    unsupported,
};
use crate::{
    driver::prefetch::{CACHED_BYTES, Cache, prefetch},
    prelude::*,
    simd::*,
};

/// Finds where along `axis` the results of `reducer` first occur. Without an axis, `x` counts as flattened.
pub fn locate(cpu: &Cpu, reducer: &Reducer, x: AnyView, axis: Option<i64>, out: Out<i64>) -> Result<()> {
    let axes = listed(axis.as_slice(), x.rank())?;
    if x.is_empty() {
        ensure!(out.is_empty(), Shape, "`x` has shape {:?}; expected an element or more", x.shape());
        return Ok(());
    }
    // Memory order must be the order of the positions.
    let ascends = || axis.is_some() && x.strides().get(axes.trailing_zeros() as usize).is_none_or(|&stride| stride > 0);
    if !x.is_contiguous() && !ascends() {
        let bytes = pack(cpu, x)?;
        // SAFETY: this is a row-major copy of `x`.
        let x = unsafe { AnyView::from_raw_row_major(x.dtype(), bytes.as_ptr(), x.shape()) };
        return locate(cpu, reducer, x, axis, out);
    }
    let mut packed = None;
    let operand = Operand::new(cpu, x, axes, &mut packed)?;
    operand.deliver(cpu, DType::Int64, out.erase(), &mut |positions| {
        run_stages(cpu, reducer, operand.memory, &operand.axes, cast_slice_mut(positions))
    })
}

/// Finds the winner of each block of the one reduced axis, and then the winner among those.
fn run_stages(cpu: &Cpu, reducer: &Reducer, x: Memory, axes: &Axes, out: &mut [i64]) -> Result<()> {
    let lane = x.dtype.wide();
    // A search across columns counts rows in lanes of the values' own type.
    let stage = Stage::new(axes, SMALL_TILE, if lane.size() == 1 { 56 } else { MAX_HEIGHT });
    let mut values = cpu.plain_scratch::<u8>(stage.results().saturating_mul(lane.size()))?;
    let Stage { blocks, height, width, .. } = stage;
    if blocks >= 2 * width {
        // With so few columns, only the blocks that win are worth searching.
        stage.reduce(cpu, reducer, x, &mut values)?;
        let values = Memory { bytes: &values, dtype: lane };
        run_stages(cpu, reducer, values, &stage.result_axes(), out)?;
        return cpu.for_rows(out.len(), height, out, |results, out| {
            for (result, position) in results.zip(out) {
                let (matrix, block, column) = (result / width, *position as usize, result % width);
                let (x, tile) = stage.piece(x, matrix, block, column..column + 1);
                let target = values.skip((matrix * blocks + block) * width + column);
                search_any(cpu, x, tile, target, std::slice::from_mut(position))?;
                *position += (block * height) as i64;
            }
            Ok(())
        });
    }
    let mut run = |positions: &mut [i64]| {
        let (values, positions) = (SharedSlice::new(&mut values), SharedSlice::new(positions));
        stage.run(cpu, x, 2, &|x, tile, at| {
            let end = at + tile.results();
            // SAFETY: each tile has results of its own.
            let (values, positions) =
                unsafe { (values.part(at * lane.size()..end * lane.size()), positions.part(at..end)) };
            (reducer.tile)(cpu, x, tile, values)?;
            search_any(cpu, x, tile, Memory { bytes: values, dtype: lane }, positions)
        })
    };
    if blocks == 1 {
        return run(out);
    }
    let mut within_block = cpu.scratch::<i64>(stage.results())?;
    run(&mut within_block)?;
    run_stages(cpu, reducer, Memory { bytes: &values, dtype: lane }, &stage.result_axes(), out)?;
    for (out, within_block) in out.chunks_mut(width).zip(within_block.chunks(blocks * width)) {
        for (column, block) in out.iter_mut().enumerate() {
            *block = *block * height as i64 + within_block[*block as usize * width + column];
        }
    }
    Ok(())
}

fn search_any(cpu: &Cpu, x: Memory, tile: Tile, targets: Memory, out: &mut [i64]) -> Result<()> {
    match_dtype!(x.dtype, [UInt8, Int8, Int16, Int32, Int64, Float16, BFloat16, Float32, Float64],
        T => search::<<T as Element>::Wide, T>(cpu, x.elements(), tile, targets.elements(), out),
        else unsupported(x.dtype))
}

/// Finds the first element of each column that is NaN or equals that column's target.
fn search<A: Lane + Number, T: Load<A>>(cpu: &Cpu, x: &[T], tile: Tile, targets: &[A], out: &mut [i64]) -> Result<()> {
    if tile.is_along() {
        vectorize!(cpu, simd => search_along(simd, x, tile, targets, out));
    } else {
        let mut rows = cpu.scratch::<A>(out.len())?;
        vectorize!(cpu, simd => search_across(simd, x, tile, targets, &mut rows));
        convert(cpu, &rows, out);
    }
    Ok(())
}

#[inline(always)]
fn hits<S: Simd, V: SimdBase<S>>(values: V, target: V) -> V::Mask {
    values.simd_eq(target) | !values.simd_eq(values)
}

#[inline(always)]
fn search_along<S: Simd, A: Lane, T: Load<A>>(simd: S, x: &[T], tile: Tile, targets: &[A], out: &mut [i64]) {
    let (lanes, is_far) = (A::Vector::<S>::LEN, size_of_val(x) > CACHED_BYTES);
    let next_tile = tile.count * tile.step.max(tile.height);
    for (row, (out, &target)) in out.iter_mut().zip(targets).enumerate() {
        // The row has a hit, so whatever is read past its end does not matter.
        let is_number = target.partial_cmp(&target).is_some();
        let (x, target) = (&x[row * tile.step..], A::Vector::<S>::splat(simd, target));
        let (mut start, mut found) = (0, 0);
        while found == 0 {
            match x.get(start..start + 64) {
                Some(group) if is_number && tile.height > lanes => {
                    // Memory would idle otherwise. Half a row is searched on average, so this covers the next tile.
                    if is_far {
                        prefetch(x.as_ptr().wrapping_add(next_tile + 2 * start), 128, Cache::Second);
                    }
                    for i in 0..64 / lanes {
                        found |= T::load(simd, &group[i * lanes..]).simd_eq(target).to_bitmask() << (i * lanes);
                    }
                    *out = (start + found.trailing_zeros() as usize) as i64;
                    start += 64;
                }
                _ => {
                    found = hits(load_some(simd, &x[start..]), target).to_bitmask();
                    *out = (start + found.trailing_zeros() as usize) as i64;
                    start += lanes;
                }
            }
        }
    }
}

#[inline(always)]
fn search_across<S: Simd, A: Lane + Number, T: Load<A>>(simd: S, x: &[T], tile: Tile, targets: &[A], out: &mut [A]) {
    let last = A::Vector::<S>::splat(simd, (tile.height as i64 - 1).cast());
    for matrix in 0..tile.count {
        for column in (0..tile.width).step_by(A::Vector::<S>::LEN) {
            let (x, at) = (&x[matrix * tile.step + column..], matrix * tile.width + column);
            let (target, mut position, mut first) = (load_some::<S, A, A>(simd, &targets[at..]), last, last);
            for row in (0..tile.height - 1).rev() {
                position -= A::ONE;
                first = hits(load_some(simd, &x[row * tile.stride..]), target).select(position, first);
            }
            store_some::<S, A, A>(simd, first, &mut out[at..]);
        }
    }
}
