//! Transposes in registers, for blocks whose source is dense down the rows and whose target is dense along them.

use std::{ptr, slice};

use opsmith_core::{Cpu, Isa};

use super::block::{Axis, Block};
use crate::{
    simd::{Token, fearless_simd::Simd, *},
    vectorize,
};

/// The most vectors that a tile keeps in registers.
const MAX_TILE: usize = 16;
/// Up to this many channels move as [`Pixels`].
const MAX_CHANNELS: usize = 7;

/// Copies the block and returns true, unless it is too small for vectors.
///
/// # Safety
/// As for [`Block::run`].
pub(super) unsafe fn run(cpu: &Cpu, block: &Block) -> bool {
    let Block { size, rows, columns, .. } = *block;
    if size > 8 || block.planes.extent * rows.extent * columns.extent < 32 {
        return false;
    }
    let has_pixels = |channels: Axis, pixels: Axis, pixel_stride: isize| {
        channels.extent <= MAX_CHANNELS
            && pixels.extent * size >= 64
            && pixel_stride == (channels.extent * size) as isize
    };
    let packs = has_pixels(columns, rows, rows.to);
    let pixels = (packs || has_pixels(rows, columns, columns.from)).then(|| Pixels::new(*block, packs));
    // SSE2 has no byte shuffle.
    let shuffles = !cfg!(target_arch = "x86_64") || Token::best(cpu).isa() != Isa::Portable;
    // Weaving starts by making a table, which a short run does not repay.
    let weaves = shuffles && block.planes.extent * rows.extent * columns.extent * size >= 1024;
    // SAFETY: the caller's promise, and each loop's condition is checked before it runs.
    unsafe {
        match pixels.map(|pixels| (pixels, pixels.channels)) {
            Some((pixels, 2 | 4)) => vectorize!(cpu, simd => zip_by_size(simd, pixels)),
            // A constant number of channels keeps the shuffles in registers.
            Some((pixels, 3)) if weaves => vectorize!(cpu, simd => weave(simd, pixels, 3)),
            Some((pixels, channels)) if weaves => vectorize!(cpu, simd => weave(simd, pixels, channels)),
            _ => return vectorize!(cpu, simd => tiles_by_size(simd, *block)),
        }
    }
    true
}

/// Calls a function with the widest vector of `$S` whose lanes have `$size` bytes.
macro_rules! match_lanes {
    ($size:expr, $function:ident::<$S:ident>($($argument:expr),*)) => {
        match $size {
            1 => $function::<$S, $S::u8s>($($argument),*),
            2 => $function::<$S, $S::u16s>($($argument),*),
            4 => $function::<$S, $S::u32s>($($argument),*),
            _ => $function::<$S, $S::u64s>($($argument),*),
        }
    };
}

#[inline(always)]
unsafe fn tiles_by_size<S: Simd>(simd: S, block: Block) -> bool {
    #[inline(always)]
    unsafe fn widest<S: Simd, V: SimdBase<S>>(simd: S, block: Block) -> bool {
        // SAFETY: the caller's promise.
        unsafe { tiles::<S, V>(simd, block) || (V::LEN > V::Block::LEN && tiles::<S, V::Block>(simd, block)) }
    }
    // SAFETY: the caller's promise, with lanes of the elements' size.
    unsafe { match_lanes!(block.size, widest::<S>(simd, block)) }
}

/// Where the piece of `len` that would begin at `start` does, moved back if that is needed to end within `extent`.
#[inline(always)]
fn overlapping(len: usize, extent: usize) -> impl Iterator<Item = usize> {
    (0..extent.div_ceil(len)).map(move |piece| (piece * len).min(extent - len))
}

#[inline(always)]
unsafe fn load<S: Simd, V: SimdBase<S>>(simd: S, from: *const u8) -> V {
    // SAFETY: the caller has a vector's bytes there.
    V::from_bytes(V::ByteVector::from_slice(simd, unsafe { slice::from_raw_parts(from, V::ByteVector::LEN) }))
}

/// Covers the block with tiles, if one fits. Each column of a tile is one vector; `log2(width)` perfect shuffles
/// leave its rows one after another.
#[inline(always)]
unsafe fn tiles<S: Simd, V: SimdBase<S>>(simd: S, block: Block) -> bool {
    let (height, width) = (V::LEN, V::LEN.min(MAX_TILE));
    if block.rows.extent < height || block.columns.extent < width {
        return false;
    }
    let row_bytes = width * size_of::<V::Element>();
    for plane in 0..block.planes.extent {
        for row in overlapping(height, block.rows.extent) {
            for column in overlapping(width, block.columns.extent) {
                let (mut from, mut to) = block.at(plane, row, column);
                let mut tile = [V::splat(simd, Default::default()); MAX_TILE];
                for vector in &mut tile[..width] {
                    // SAFETY: a column of the tile, which lies within the block.
                    *vector = unsafe { load(simd, from) };
                    from = from.wrapping_offset(block.columns.from);
                }
                // Written out, since the compiler would keep the tile of a loop in memory.
                let tile = shuffle(shuffle(shuffle(shuffle(tile, width, 2), width, 4), width, 8), width, 16);
                for vector in &tile[..width] {
                    for row in vector.to_bytes().as_slice().chunks_exact(row_bytes) {
                        // SAFETY: a row of the tile.
                        unsafe { ptr::copy_nonoverlapping(row.as_ptr(), to, row_bytes) };
                        to = to.wrapping_offset(block.rows.to);
                    }
                }
            }
        }
    }
    true
}

/// Interleaves the halves of the first `width` vectors, if there are at least `least`.
#[inline(always)]
fn shuffle<S: Simd, V: SimdBase<S>>(tile: [V; MAX_TILE], width: usize, least: usize) -> [V; MAX_TILE] {
    let mut shuffled = tile;
    if width >= least {
        for i in 0..width / 2 {
            (shuffled[2 * i], shuffled[2 * i + 1]) = tile[i].interleave(tile[i + width / 2]);
        }
    }
    shuffled
}

/// A block that moves between a few planar channels and packed pixels, at least a vector of them.
#[derive(Clone, Copy)]
struct Pixels {
    /// Its rows are the pixels, and its columns the channels.
    block: Block,
    channels: usize,
    /// Whether the target has the pixels.
    packs: bool,
}

impl Pixels {
    fn new(mut block: Block, packs: bool) -> Self {
        if !packs {
            (block.rows, block.columns) = (block.columns, block.rows);
        }
        Self { block, channels: block.columns.extent, packs }
    }

    /// The distances between the vectors of the source and between those of the target, which have `bytes`.
    #[inline(always)]
    fn steps(self, bytes: usize) -> (isize, isize) {
        let channels = self.block.columns;
        if self.packs { (channels.from, bytes as isize) } else { (bytes as isize, channels.to) }
    }
}

#[inline(always)]
unsafe fn store<S: Simd, V: SimdBase<S>>(vector: V, to: *mut u8) {
    // SAFETY: the caller has room for a vector's bytes there.
    unsafe { ptr::copy_nonoverlapping(vector.to_bytes().as_slice().as_ptr(), to, V::ByteVector::LEN) }
}

#[inline(always)]
unsafe fn zip_by_size<S: Simd>(simd: S, pixels: Pixels) {
    // SAFETY: the caller's promise, with lanes of the elements' size.
    unsafe { match_lanes!(pixels.block.size, zip::<S>(simd, pixels)) }
}

/// Two or four channels take one or two perfect shuffles.
#[inline(always)]
unsafe fn zip<S: Simd, V: SimdBase<S>>(simd: S, pixels: Pixels) {
    let (block, (from_step, to_step)) = (pixels.block, pixels.steps(V::ByteVector::LEN));
    for plane in 0..block.planes.extent {
        for pixel in overlapping(V::LEN, block.rows.extent) {
            let (from, to) = block.at(plane, pixel, 0);
            // SAFETY: these vectors hold the channels of `V::LEN` pixels of the block.
            unsafe {
                let (a, b): (V, V) = (load(simd, from), load(simd, from.offset(from_step)));
                let (a, b) = if pixels.channels == 2 {
                    if pixels.packs { a.interleave(b) } else { a.deinterleave(b) }
                } else {
                    let (c, d): (V, V) =
                        (load(simd, from.offset(2 * from_step)), load(simd, from.offset(3 * from_step)));
                    let ((a, b), (c, d)) = if pixels.packs {
                        let (even, odd) = (a.interleave(c), b.interleave(d));
                        (even.0.interleave(odd.0), even.1.interleave(odd.1))
                    } else {
                        let (front, back) = (a.deinterleave(b), c.deinterleave(d));
                        let (even, odd) = (front.0.deinterleave(back.0), front.1.deinterleave(back.1));
                        ((even.0, odd.0), (even.1, odd.1))
                    };
                    store(c, to.offset(2 * to_step));
                    store(d, to.offset(3 * to_step));
                    (a, b)
                };
                store(a, to);
                store(b, to.offset(to_step));
            }
        }
    }
}

/// Puts each vector of the target together from a byte shuffle of each of the `channels` vectors of the source.
#[inline(always)]
unsafe fn weave<S: Simd>(simd: S, pixels: Pixels, channels: usize) {
    let (block, bytes) = (pixels.block, S::u8s::LEN);
    let (from_step, to_step) = pixels.steps(bytes);
    let mut picks = [[S::u8s::splat(simd, u8::MAX); MAX_CHANNELS]; MAX_CHANNELS];
    for (channel, byte) in (0..channels * bytes).map(|i| (i / bytes, i % bytes)) {
        let within = byte & (block.size - 1);
        let packed = (byte - within) * channels + channel * block.size + within;
        match pixels.packs {
            true => picks[packed / bytes][channel][packed % bytes] = byte as u8,
            false => picks[channel][packed / bytes][byte] = (packed % bytes) as u8,
        }
    }
    for plane in 0..block.planes.extent {
        for pixel in overlapping(bytes / block.size, block.rows.extent) {
            let (from, to) = block.at(plane, pixel, 0);
            for (target, picks) in picks[..channels].iter().enumerate() {
                let mut woven = S::u8s::splat(simd, 0);
                // SAFETY: these vectors hold the channels of `bytes / size` pixels of the block.
                unsafe {
                    for (source, &pick) in picks[..channels].iter().enumerate() {
                        let source: S::u8s = load(simd, from.offset(source as isize * from_step));
                        woven |= source.swizzle_dyn_precise(pick);
                    }
                    store(woven, to.offset(target as isize * to_step));
                }
            }
        }
    }
}
