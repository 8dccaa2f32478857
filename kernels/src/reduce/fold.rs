//! The vector loops that reduce a tile with an associative and commutative operation.

use bytemuck::cast_slice_mut;
use opsmith_core::match_dtype;

use super::{
    lanes::{LINE, Lane, Load, first_lanes, load_some, store_some},
    operand::Memory,
    stage::Tile,
    unsupported,
};
use crate::{
    driver::prefetch::{CACHED_BYTES, Cache, prefetch},
    prelude::*,
    simd::*,
};

/// A reduction, with its types erased. Reducing the results of its tiles must give the result of the whole.
#[derive(Clone, Copy)]
pub struct Reducer {
    /// Reduces a tile to results of the dtype that `lane` gives.
    pub tile: fn(&Cpu, Memory, Tile, &mut [u8]) -> Result<()>,
    pub lane: fn(DType) -> DType,
    /// The result over no elements.
    pub empty: f64,
    /// Whether the final results are divided by the number of elements.
    pub averages: bool,
    pub cost: usize,
    pub max_tile: usize,
}

pub const SUM: Reducer = Reducer {
    tile: |cpu, x, tile, out| {
        match_dtype!(x.dtype, [UInt8, Int8, Int16, Int32, Int64, Float16, BFloat16, Float32, Float64],
            T => fold::<Sum, <<T as Element>::Sum as Element>::Wide, T>(cpu, x, tile, out), else unsupported(x.dtype))
    },
    lane: |dtype| dtype.sum().wide(),
    empty: 0.0,
    averages: false,
    cost: 1,
    max_tile: 128 << 10,
};

pub const PRODUCT: Reducer = Reducer {
    tile: |cpu, x, tile, out| {
        match_dtype!(x.dtype, [Float16, BFloat16, Float32, Float64],
            T => fold::<Product, <T as Element>::Wide, T>(cpu, x, tile, out), else unsupported(x.dtype))
    },
    empty: 1.0,
    ..SUM
};

pub const MAX: Reducer = Reducer { tile: extremum::<true>, lane: DType::wide, empty: f64::NEG_INFINITY, ..SUM };
pub const MIN: Reducer = Reducer { tile: extremum::<false>, lane: DType::wide, empty: f64::INFINITY, ..SUM };

fn extremum<const GREATEST: bool>(cpu: &Cpu, x: Memory, tile: Tile, out: &mut [u8]) -> Result<()> {
    match_dtype!(x.dtype, [UInt8, Int8, Int16, Int32, Int64, Float16, BFloat16, Float32, Float64],
        T => fold::<Extremum<GREATEST>, <T as Element>::Wide, T>(cpu, x, tile, out), else unsupported(x.dtype))
}

trait Operation<A: Lane> {
    const IDENTITY: A;
    fn combine<S: Simd>(a: A::Vector<S>, b: A::Vector<S>) -> A::Vector<S>;
    fn across<S: Simd>(vector: A::Vector<S>) -> A;
}

/// How far ahead a long row is fetched.
const FETCHED_BYTES: usize = 2048;

struct Sum;

impl<A: Lane + Number> Operation<A> for Sum {
    const IDENTITY: A = A::ZERO;

    #[inline(always)]
    fn combine<S: Simd>(a: A::Vector<S>, b: A::Vector<S>) -> A::Vector<S> {
        a + b
    }

    #[inline(always)]
    fn across<S: Simd>(vector: A::Vector<S>) -> A {
        vector.reduce_sum()
    }
}

struct Product;

impl<A: Lane + Number> Operation<A> for Product {
    const IDENTITY: A = A::ONE;

    #[inline(always)]
    fn combine<S: Simd>(a: A::Vector<S>, b: A::Vector<S>) -> A::Vector<S> {
        a * b
    }

    #[inline(always)]
    fn across<S: Simd>(vector: A::Vector<S>) -> A {
        vector.reduce_product()
    }
}

struct Extremum<const GREATEST: bool>;

impl<A: Lane + Ordered, const GREATEST: bool> Operation<A> for Extremum<GREATEST> {
    const IDENTITY: A = if GREATEST { A::LOWEST } else { A::HIGHEST };

    #[inline(always)]
    fn combine<S: Simd>(a: A::Vector<S>, b: A::Vector<S>) -> A::Vector<S> {
        // Where either is NaN, x86 gives the second operand and NEON gives NaN.
        let chosen = if GREATEST { b.max(a) } else { b.min(a) };
        if A::DTYPE.is_int() {
            chosen
        } else if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            b.simd_eq(b).select(chosen, b)
        } else {
            (a.simd_eq(a) & b.simd_eq(b)).select(chosen, a + b)
        }
    }

    #[inline(always)]
    fn across<S: Simd>(vector: A::Vector<S>) -> A {
        if A::DTYPE.is_float() && vector.simd_eq(vector).any_false() {
            f32::NAN.cast()
        } else if GREATEST {
            vector.reduce_max()
        } else {
            vector.reduce_min()
        }
    }
}

fn fold<O: Operation<A>, A: Lane, T: Load<A>>(cpu: &Cpu, x: Memory, tile: Tile, out: &mut [u8]) -> Result<()> {
    let (x, out): (&[T], &mut [A]) = (x.elements(), cast_slice_mut(out));
    // The parts of complex numbers are such pairs.
    let has_pairs = tile.width == 2 && tile.stride == 2 && tile.height >= 8;
    if tile.is_along() || has_pairs {
        vectorize!(cpu, simd => along::<_, O, A, T>(simd, x, tile, out));
        return Ok(());
    }
    let Tile { step, height, stride, width, .. } = tile;
    let lanes = LINE / size_of::<A>();
    if !(stride == width && width < 2 * lanes && width % lanes != 0 && height >= 4 * lanes) {
        columns::<O, A, T>(cpu, x, tile, out);
        return Ok(());
    }
    // Narrow rows waste lanes, but `lanes` of them side by side make one row of whole vectors.
    let (joined, left_over) = (lanes * width, height % lanes);
    let mut partial = cpu.plain_scratch::<A>(2 * joined + lanes)?;
    for (matrix, out) in out.chunks_exact_mut(width).enumerate() {
        let (x, (front, back)) = (&x[matrix * step..], partial.split_at_mut(joined));
        columns::<O, A, T>(cpu, x, Tile::dense(height / lanes, joined), front);
        if left_over != 0 {
            columns::<O, A, T>(cpu, &x[(height - left_over) * width..], Tile::dense(1, left_over * width), back);
        }
        columns::<O, A, A>(cpu, &partial, Tile::dense(lanes + left_over, width), out);
    }
    Ok(())
}

/// Combines the 8 vectors that start `stride` apart as a balanced tree.
#[inline(always)]
fn eight<S: Simd, O: Operation<A>, A: Lane, T: Load<A>>(simd: S, x: &[T], stride: usize) -> A::Vector<S> {
    let lanes = A::Vector::<S>::LEN;
    assert!(stride < isize::MAX as usize / 8 && 7 * stride + lanes <= x.len());
    macro_rules! tree {
        ($row:literal) => {
            // SAFETY: the last row was just checked.
            T::load(simd, unsafe { x.get_unchecked($row * stride..$row * stride + lanes) })
        };
        (($left:tt $right:tt)) => {
            O::combine::<S>(tree!($left), tree!($right))
        };
    }
    tree!((((0 1) (2 3)) ((4 5) (6 7))))
}

/// Reduces dense matrices of one or two columns.
#[inline(always)]
fn along<S: Simd, O: Operation<A>, A: Lane, T: Load<A>>(simd: S, x: &[T], tile: Tile, out: &mut [A]) {
    let (lanes, len) = (A::Vector::<S>::LEN, tile.height * tile.width);
    let (identity, tail) =
        (A::Vector::<S>::splat(simd, O::IDENTITY), first_lanes::<S, A::Vector<S>>(simd, len % lanes));
    let even = <A::Vector<S> as SimdBase<S>>::Mask::from_bitmask(simd, u64::MAX / 3);
    let is_far = size_of_val(x) > CACHED_BYTES;
    let group_of = {
        #[inline(always)]
        |group: &[T]| {
            if is_far {
                prefetch(group.as_ptr().wrapping_byte_add(FETCHED_BYTES), 8 * lanes, Cache::First);
            }
            eight::<S, O, A, T>(simd, group, lanes)
        }
    };
    for (row, out) in out.chunks_exact_mut(tile.width).enumerate() {
        let x = &x[row * tile.step..];
        let mut total = identity;
        let blocks = x[..len].chunks_exact(256 * lanes);
        let groups = blocks.remainder().chunks_exact(8 * lanes);
        let singles = groups.remainder().chunks_exact(lanes);
        for block in blocks {
            let mut partial = identity;
            for group in block.chunks_exact(8 * lanes) {
                partial = O::combine::<S>(partial, group_of(group));
            }
            total = O::combine::<S>(total, partial);
        }
        for group in groups {
            total = O::combine::<S>(total, group_of(group));
        }
        for single in singles {
            total = O::combine::<S>(total, T::load(simd, single));
        }
        if len % lanes != 0 {
            total = O::combine::<S>(total, tail.select(load_some(simd, &x[len - len % lanes..]), identity));
        }
        if let [first, second] = out {
            (*first, *second) =
                (O::across::<S>(even.select(total, identity)), O::across::<S>(even.select(identity, total)));
        } else {
            out[0] = O::across::<S>(total);
        }
    }
}

/// Reduces each column. It may write anything to the part of `out` that lies past the results.
#[inline(never)]
fn columns<O: Operation<A>, A: Lane, T: Load<A>>(cpu: &Cpu, x: &[T], tile: Tile, out: &mut [A]) {
    vectorize!(cpu, simd => across::<_, O, A, T>(simd, x, tile, out));
}

#[inline(always)]
fn across<S: Simd, O: Operation<A>, A: Lane, T: Load<A>>(simd: S, x: &[T], tile: Tile, out: &mut [A]) {
    let Tile { count, step, height, stride, width } = tile;
    let (lanes, identity) = (A::Vector::<S>::LEN, A::Vector::<S>::splat(simd, O::IDENTITY));
    // Wide rows are read 8 at a time from end to end, which the prefetcher can follow.
    let swept = if width * size_of::<T>() >= 4 * LINE { width - width % lanes } else { 0 };
    for matrix in 0..count {
        let (x, out) = (&x[matrix * step..], &mut out[matrix * width..]);
        let mut row = 0;
        while swept != 0 && row < height {
            let (x, out) = (&x[row * stride..], out[..swept].chunks_exact_mut(lanes));
            if row + 8 <= height {
                for (i, out) in out.enumerate() {
                    let total = if row == 0 { identity } else { A::load(simd, out) };
                    O::combine::<S>(total, eight::<S, O, A, T>(simd, &x[i * lanes..], stride)).store_slice(out);
                }
                row += 8;
            } else if row + 2 <= height {
                for (out, (first, second)) in out.zip(x.chunks_exact(lanes).zip(x[stride..].chunks_exact(lanes))) {
                    let total = if row == 0 { identity } else { A::load(simd, out) };
                    let total = O::combine::<S>(total, T::load(simd, first));
                    O::combine::<S>(total, T::load(simd, second)).store_slice(out);
                }
                row += 2;
            } else {
                for (out, x) in out.zip(x.chunks_exact(lanes)) {
                    let total = if row == 0 { identity } else { A::load(simd, out) };
                    O::combine::<S>(total, T::load(simd, x)).store_slice(out);
                }
                row += 1;
            }
        }
        // The rest is read downwards, in the same order. The last vector spills into results that come later.
        for column in (swept..width).step_by(lanes) {
            let (mut row, mut total) = (0, identity);
            while row + 8 <= height && column + (row + 7) * stride + lanes <= x.len() {
                total = O::combine::<S>(total, eight::<S, O, A, T>(simd, &x[column + row * stride..], stride));
                row += 8;
            }
            for row in row..height {
                total = O::combine::<S>(total, load_some(simd, &x[column + row * stride..]));
            }
            store_some::<S, A, A>(simd, total, &mut out[column..]);
        }
    }
}
