//! Kernels that follow a mask. They count its set elements in chunks first, so that threads know where to write.

use std::ops::Range;

use opsmith_core::layout::broadcast_strides;

use crate::{
    driver::copy::{bytes_mut, match_size},
    prelude::*,
    simd::{fearless_simd::u8x64, *},
};

/// The number of elements in a chunk.
const CHUNK: usize = 4096;

/// Each position within a chunk.
static POSITIONS: [u16; CHUNK] = {
    let (mut positions, mut i) = ([0; CHUNK], 0);
    while i < CHUNK {
        positions[i] = i as u16;
        i += 1;
    }
    positions
};

/// The elements of `x` where `mask` is set, after the two are broadcast.
pub fn masked_select<T: Element>(cpu: &Cpu, x: View<T>, mask: View<bool>, out: LateOut<T>) -> Result<()> {
    let shape = Shape::from(x.shape()).broadcast(&mask.shape().into())?;
    let shape = shape.known().unwrap_or_default();
    let (x_placement, mask_placement) = (stretched(x.erase(), shape)?, stretched(mask.erase(), shape)?);
    let mask = packed::<bool>(cpu, mask.place(shape, &mask_placement)?)?;
    let mask = Mask::new(cpu, &mask)?;
    let out = out.allocate(&[mask.count()])?;
    let x = packed::<T>(cpu, x.place(shape, &x_placement)?)?;
    mask.select(cpu, bytemuck::cast_slice(&x), size_of::<T>(), bytes_mut(out.erase()))
}

/// Zeros, with the elements of `x` in turn where the broadcast `mask` is set: the adjoint of [`masked_select`].
pub fn masked_scatter<T: Element>(cpu: &Cpu, x: View<T>, mask: View<bool>, out: Out<T>) -> Result<()> {
    let placement = stretched(mask.erase(), out.shape())?;
    let mask = packed::<bool>(cpu, mask.place(out.shape(), &placement)?)?;
    let mask = Mask::new(cpu, &mask)?;
    let count = mask.count();
    ensure!(x.len() == count, Shape, "`x` has shape {:?}; expected the {count} elements that `mask` sets", x.shape());
    mask.scatter(cpu, bytemuck::cast_slice(&packed::<T>(cpu, x)?), size_of::<T>(), bytes_mut(out.erase()))
}

/// The index of each element that is not zero, in row-major order.
pub fn nonzero<T: Element>(cpu: &Cpu, x: View<T>, out: LateOut<i64>) -> Result<()> {
    let mask = packed::<bool>(cpu, x)?;
    let mask = Mask::new(cpu, &mask)?;
    mask.locate(cpu, x.shape(), &mut out.allocate(&[mask.count(), x.rank()])?)
}

fn stretched(x: AnyView, shape: &[usize]) -> Result<Placement> {
    Ok(Placement::new(broadcast_strides(x.shape(), &x.strides(), shape)?))
}

struct Mask<'a> {
    bytes: &'a [u8],
    /// The number of set elements before each chunk, and in all.
    before: Scratch<usize>,
}

impl<'a> Mask<'a> {
    fn new(cpu: &Cpu, mask: &'a [bool]) -> Result<Self> {
        let (bytes, chunks): (&[u8], _) = (bytemuck::cast_slice(mask), mask.len().div_ceil(CHUNK));
        let mut before = cpu.plain_scratch::<usize>(chunks + 1)?;
        cpu.for_rows(chunks, CHUNK / 8, &mut before[..chunks], |chunks, counts| {
            vectorize!(cpu, simd => for (count, chunk) in counts.iter_mut().zip(bytes[chunks.start * CHUNK..].chunks(CHUNK)) {
                *count = 0;
                for word in chunk.chunks(64) {
                    *count += bits(simd, word).count_ones() as usize;
                }
            });
            Ok(())
        })?;
        before[chunks] = 0;
        before.iter_mut().fold(0, |sum, count| sum + std::mem::replace(count, sum));
        Ok(Self { bytes, before })
    }

    fn count(&self) -> usize {
        self.before[self.before.len() - 1]
    }

    /// Calls `task` with the positions in each chunk, and the numbers of the set elements among them.
    fn for_chunks(&self, cpu: &Cpu, task: &(dyn Fn(Range<usize>, Range<usize>) + Sync)) -> Result<()> {
        cpu.for_each(self.before.len() - 1, 2 * CHUNK, |chunks| {
            for i in chunks {
                task(i * CHUNK..self.bytes.len().min((i + 1) * CHUNK), self.before[i]..self.before[i + 1]);
            }
            Ok(())
        })
    }

    fn select(&self, cpu: &Cpu, x: &[u8], size: usize, out: &mut [u8]) -> Result<()> {
        let out = SharedSlice::new(out);
        self.for_chunks(cpu, &|chunk, set| {
            // SAFETY: each chunk has its own set elements.
            let out = unsafe { out.part(set.start * size..set.end * size) };
            compress(cpu, &x[chunk.start * size..chunk.end * size], size, &self.bytes[chunk], out);
        })
    }

    fn scatter(&self, cpu: &Cpu, x: &[u8], size: usize, out: &mut [u8]) -> Result<()> {
        let out = SharedSlice::new(out);
        self.for_chunks(cpu, &|chunk, set| {
            // SAFETY: chunks do not overlap.
            let out = unsafe { out.part(chunk.start * size..chunk.end * size) };
            out.fill(0);
            self.with_positions(cpu, chunk, set.len(), |positions| {
                match_size!(size, N => {
                    let (out, x) = (out.as_chunks_mut::<N>().0, &x.as_chunks::<N>().0[set]);
                    positions.iter().zip(x).for_each(|(&position, &value)| out[usize::from(position)] = value);
                });
            });
        })
    }

    fn locate(&self, cpu: &Cpu, shape: &[usize], out: &mut [i64]) -> Result<()> {
        let (rank, false) = (shape.len(), out.is_empty()) else { return Ok(()) };
        let out = SharedSlice::new(out);
        self.for_chunks(cpu, &|chunk, set| {
            // SAFETY: each chunk has its own set elements.
            let (out, first) = (unsafe { out.part(set.start * rank..set.end * rank) }, chunk.start);
            self.with_positions(cpu, chunk, set.len(), |positions| unravel(cpu, shape, first, positions, out));
        })
    }

    /// Calls `f` with the positions within `chunk` of its `count` set elements.
    fn with_positions(&self, cpu: &Cpu, chunk: Range<usize>, count: usize, f: impl FnOnce(&mut [u16])) {
        let positions = &mut [0u16; CHUNK][..count];
        compress(cpu, bytemuck::cast_slice(&POSITIONS), 2, &self.bytes[chunk], bytemuck::cast_slice_mut(positions));
        f(positions);
    }
}

/// Writes the index in `shape` of the element at each of `positions` after `first`, an axis at a time.
fn unravel(cpu: &Cpu, shape: &[usize], mut first: usize, positions: &mut [u16], out: &mut [i64]) {
    if shape.len() == 1 {
        let pairs = out.iter_mut().zip(&*positions);
        return vectorize!(cpu, pairs.for_each(|(out, &position)| *out = first as i64 + i64::from(position)));
    }
    for (axis, &extent) in shape.iter().enumerate().rev() {
        // A position is below `CHUNK`, so it passes a longer axis at most once, and with a shorter one the sum is
        // small enough for this reciprocal to be exact.
        let (own, reciprocal) = (first % extent, (1 << 32) / extent as u64 + 1);
        for (index, position) in out.chunks_exact_mut(shape.len()).zip(&mut *positions) {
            let sum = own + usize::from(*position);
            let carry =
                if extent > CHUNK { usize::from(sum >= extent) } else { ((sum as u64 * reciprocal) >> 32) as usize };
            (index[axis], *position) = ((sum - carry * extent) as i64, carry as u16);
        }
        first /= extent;
    }
}

/// A bit for each of up to 64 bools.
#[inline(always)]
fn bits<S: Simd>(simd: S, bools: &[u8]) -> u64 {
    match bools.len() {
        64 => u8x64::from_slice(simd, bools).simd_eq(1).to_bitmask(),
        _ => bools.iter().rev().fold(0, |bits, &set| bits << 1 | u64::from(set)),
    }
}

/// Fills `out` with those elements of `x`, of `size` bytes, where `mask` is set.
fn compress(cpu: &Cpu, x: &[u8], size: usize, mask: &[u8], out: &mut [u8]) {
    #[inline(always)]
    fn by_size<S: Simd>(simd: S, x: &[u8], size: usize, mask: &[u8], out: &mut [u8]) {
        match size {
            1 => compress_lanes::<S, S::u8s, 1>(simd, x, mask, out),
            2 => compress_lanes::<S, S::u16s, 2>(simd, x, mask, out),
            4 => compress_lanes::<S, S::u32s, 4>(simd, x, mask, out),
            8 => compress_lanes::<S, S::u64s, 8>(simd, x, mask, out),
            _ => compress_lanes::<S, S::u64s, 16>(simd, x, mask, out),
        }
    }
    vectorize!(cpu, simd => by_size(simd, x, size, mask, out));
}

#[inline(always)]
fn compress_lanes<S: Simd, V: SimdBase<S>, const N: usize>(simd: S, x: &[u8], mask: &[u8], out: &mut [u8]) {
    let (width, mut written) = (V::ByteVector::LEN, 0);
    let has_vectors = N == size_of::<V::Element>() && width > 16;
    for (x, mask) in x.chunks(64 * N).zip(mask.chunks(64)) {
        let mut bits = bits(simd, mask);
        // Whole vectors are stored, so they need room after the last element.
        if has_vectors && bits.count_ones() > 2 && written + 64 * N <= out.len() {
            for x in x.chunks_exact(width) {
                let own = bits & (u64::MAX >> (64 - V::LEN));
                let kept = V::from_bytes(V::ByteVector::from_slice(simd, x)).compress(V::Mask::from_bitmask(simd, own));
                kept.to_bytes().store_slice(&mut out[written..written + width]);
                (written, bits) = (written + N * own.count_ones() as usize, bits.unbounded_shr(V::LEN as u32));
            }
        }
        while bits != 0 {
            out[written..written + N].copy_from_slice(&x[bits.trailing_zeros() as usize * N..][..N]);
            (written, bits) = (written + N, bits & (bits - 1));
        }
    }
}
