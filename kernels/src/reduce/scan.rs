//! Running sums. A long axis is cut into blocks, and each starts from the running sum of the blocks' totals.

use bytemuck::cast_slice_mut;
use opsmith_core::match_dtype;

use super::{
    fold::SUM,
    lanes::{Lane, Load, Store, load_some, store_some},
    operand::{Axes, Memory, bytes_of, pack},
    stage::{MAX_HEIGHT, SMALL_TILE, Stage, Tile},
    unsupported,
};
use crate::{prelude::*, simd::*};

/// The number of successive vectors that share one carry.
const RUN: usize = 32;

/// Sums from the start of `axis`. `out` has the dtype that `x` sums to.
pub fn forward(cpu: &Cpu, x: AnyView, axis: usize, out: AnyOut) -> Result<()> {
    let (outer, len, inner) = around_axis(x.shape(), axis);
    if len == 1 || x.is_empty() {
        return copy(cpu, x, out);
    }
    let packed;
    let bytes = match x.as_bytes() {
        Some(bytes) => bytes,
        None => {
            packed = pack(cpu, x)?;
            &packed
        }
    };
    let axes = Axes::dense([(outer, false), (len, true), (inner, false)].into_iter());
    run(cpu, Memory { bytes, dtype: x.dtype() }, &axes, bytes_of(out))
}

/// Sums from the end of `axis`.
pub fn backward(cpu: &Cpu, x: AnyView, axis: usize, mut out: AnyOut) -> Result<()> {
    let flipped = |x: AnyView| {
        let mut placement = Placement::new(x.strides());
        if let Some(stride) = placement.strides.get_mut(axis).filter(|_| !x.is_empty() && x.shape()[axis] > 1) {
            (placement.offset, *stride) = ((x.shape()[axis] as isize - 1) * *stride, -*stride);
        }
        placement
    };
    forward(cpu, x.place(x.shape(), &flipped(x))?, axis, out.reborrow())?;
    let sums = pack(cpu, out.as_view().place(x.shape(), &flipped(out.as_view()))?)?;
    bytes_of(out).copy_from_slice(&sums);
    Ok(())
}

/// Scans the reduced axis of row-major `x`.
fn run(cpu: &Cpu, x: Memory, axes: &Axes, out: &mut [u8]) -> Result<()> {
    let (stage, lane) = (Stage::new(axes, SMALL_TILE, MAX_HEIGHT), (SUM.lane)(x.dtype));
    let mut ends = None;
    if stage.blocks > 1 {
        let mut totals = cpu.plain_scratch::<u8>(stage.results() * lane.size())?;
        stage.reduce(cpu, &SUM, x, &mut totals)?;
        let ends = ends.insert(cpu.plain_scratch::<u8>(totals.len())?);
        run(cpu, Memory { bytes: &totals, dtype: lane }, &stage.result_axes(), ends)?;
    }
    let out = SharedSlice::new(out);
    stage.run_in_place(cpu, x, 3, &|rest, tile, at| {
        let bytes = match &ends {
            Some(ends) if at / stage.width % stage.blocks != 0 => &ends[(at - stage.width) * lane.size()..],
            _ => &[],
        };
        let start = (x.bytes.len() - rest.bytes.len()) >> x.dtype.size().trailing_zeros();
        let job = Job { x: rest, tile, bases: Memory { bytes, dtype: lane }, out: &out, start };
        match_dtype!(x.dtype, [UInt8, Int8, Int16, Int32, Int64, Float16, BFloat16, Float32, Float64],
            T => scan::<<<T as Element>::Sum as Element>::Wide, T, <T as Element>::Sum>(cpu, &job),
            else unsupported(x.dtype))
    })
}

struct Job<'a, 'b> {
    x: Memory<'a>,
    tile: Tile,
    /// The sum of all earlier blocks for each column, or nothing for a first block.
    bases: Memory<'a>,
    out: &'a SharedSlice<'b, u8>,
    /// The position of the tile in the input and the output.
    start: usize,
}

impl<'b> Job<'_, 'b> {
    /// `len` elements of the output, from `at` elements into the tile.
    ///
    /// # Safety
    /// They must belong to the tile, and to no other slice that is in use.
    #[inline(always)]
    unsafe fn out<U: bytemuck::Pod>(&self, at: usize, len: usize) -> &'b mut [U] {
        let first = (self.start + at) * size_of::<U>();
        // SAFETY: tiles do not overlap.
        cast_slice_mut(unsafe { self.out.part(first..first + len * size_of::<U>()) })
    }

    #[inline(always)]
    fn bases<A: Lane>(&self) -> &[A] {
        if self.bases.bytes.is_empty() { &[] } else { self.bases.elements() }
    }
}

fn scan<A: Lane, T: Load<A>, U: Store<A>>(cpu: &Cpu, job: &Job) -> Result<()> {
    if job.tile.is_along() {
        vectorize!(cpu, simd => along::<_, A, T, U>(simd, job));
    } else {
        let mut carries = cpu.plain_scratch::<A>(job.tile.width.next_multiple_of(16))?;
        vectorize!(cpu, simd => across::<_, A, T, U>(simd, job, &mut carries));
    }
    Ok(())
}

/// Takes running sums within a vector of at most 16 lanes, starting again every `period` lanes.
struct Prefix<S: Simd, V: SimdBase<S>> {
    /// The lanes that have a partner 1, 2, 4 and 8 lanes earlier.
    steps: [V::Mask; 4],
}

impl<S: Simd, V: SimdBase<S>> Prefix<S, V> {
    #[inline(always)]
    fn new(simd: S, period: usize) -> Self {
        let starts = (0..V::LEN).step_by(period).fold(0, |starts, lane| starts | 1 << lane);
        let (mut steps, mut too_early) = ([V::Mask::splat(simd, false); 4], starts);
        for (i, step) in steps.iter_mut().enumerate() {
            *step = V::Mask::from_bitmask(simd, !too_early);
            too_early |= too_early << (1 << i);
        }
        Self { steps }
    }

    #[inline(always)]
    fn of(&self, mut sums: V) -> V {
        sums = self.steps[0].select(sums + sums.rotate_elements_right::<1>(), sums);
        if V::LEN > 2 {
            sums = self.steps[1].select(sums + sums.rotate_elements_right::<2>(), sums);
        }
        if V::LEN > 4 {
            sums = self.steps[2].select(sums + sums.rotate_elements_right::<4>(), sums);
        }
        if V::LEN > 8 {
            sums = self.steps[3].select(sums + sums.rotate_elements_right::<8>(), sums);
        }
        sums
    }
}

#[inline(always)]
fn along<S: Simd, A: Lane, T: Load<A>, U: Store<A>>(simd: S, job: &Job) {
    let (lanes, x, Tile { count, height: len, .. }) = (A::Vector::<S>::LEN, job.x.elements::<T>(), job.tile);
    // SAFETY: the tile has no gaps.
    let out = unsafe { job.out::<U>(0, count * len) };
    let zero = A::Vector::<S>::splat(simd, A::default());
    let base = A::Vector::<S>::splat(simd, job.bases().first().copied().unwrap_or_default());
    let prefix = Prefix::<S, A::Vector<S>>::new(simd, len);
    if len <= lanes {
        // A vector takes as many rows as fit. Its other lanes spill into rows that come later.
        for at in (0..count * len).step_by(lanes - lanes % len) {
            store_some::<S, A, U>(simd, prefix.of(load_some(simd, &x[at..])) + base, &mut out[at..]);
        }
        return;
    }
    for row in 0..count {
        let (x, out) = (&x[row * len..], &mut out[row * len..]);
        // Sums are gathered within a run, then over runs, and the base comes last, so that small terms are not lost.
        let mut earlier = zero;
        for (x, out) in x[..len].chunks(RUN * lanes).zip(out.chunks_mut(RUN * lanes)) {
            let (mut carry, before) = (zero, earlier + base);
            for (x, out) in x.chunks_exact(lanes).zip(out.chunks_exact_mut(lanes)) {
                let sums = prefix.of(T::load(simd, x));
                U::store::<S>(sums + carry + before, out);
                carry += sums[lanes - 1];
            }
            earlier += carry;
        }
        if len % lanes != 0 {
            // This spills into the next row, which comes later.
            let at = len - len % lanes;
            store_some::<S, A, U>(simd, prefix.of(load_some(simd, &x[at..])) + earlier + base, &mut out[at..]);
        }
    }
}

#[inline(always)]
fn across<S: Simd, A: Lane, T: Load<A>, U: Store<A>>(simd: S, job: &Job, carries: &mut [A]) {
    /// Rows that are summed among themselves before the carry is added.
    const GROUP: usize = 4;
    let (lanes, x, Tile { count, step, height, stride, width }) =
        (A::Vector::<S>::LEN, job.x.elements::<T>(), job.tile);
    let (zero, bases) = (A::Vector::<S>::splat(simd, A::default()), job.bases::<A>());
    if width <= lanes && stride == width {
        // SAFETY: the tile has no gaps.
        let out = unsafe { job.out::<U>(0, count * height * width) };
        let base = load_some::<S, A, A>(simd, bases);
        for matrix in 0..count {
            let (mut before, mut sums, mut at) = (zero, zero, matrix * step);
            for row in 1..height + 1 {
                // Each vector spills into rows that come later.
                sums += load_some(simd, &x[at..]);
                store_some::<S, A, U>(simd, sums + before + base, &mut out[at..]);
                at += width;
                if row % RUN == 0 {
                    (before, sums) = (before + sums, zero);
                }
            }
        }
        return;
    }
    for matrix in 0..count {
        for top in (0..height).step_by(GROUP) {
            for (column, carry) in (0..width).step_by(lanes).zip(carries.chunks_exact_mut(lanes)) {
                let base = if bases.is_empty() { zero } else { load_some::<S, A, A>(simd, &bases[column..]) };
                let before = if top == 0 { zero } else { A::load(simd, carry) };
                let mut sums = zero;
                for row in top..height.min(top + GROUP) {
                    let at = matrix * step + row * stride + column;
                    sums += load_some(simd, &x[at..]);
                    // SAFETY: these elements are in one row of the tile.
                    store_some::<S, A, U>(simd, sums + before + base, unsafe {
                        job.out(at, lanes.min(width - column))
                    });
                }
                (sums + before).store_slice(carry);
            }
        }
    }
}
