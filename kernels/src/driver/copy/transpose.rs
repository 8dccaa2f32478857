//! Transposes in registers, for blocks whose source is dense down the rows and whose target is dense along them.

use std::{ptr, slice};

use opsmith_core::{Cpu, Isa};

use super::block::Block;
use crate::{
    simd::{Token, fearless_simd::Simd, *},
    vectorize,
};

/// The most vectors that a tile keeps in registers.
const MAX_TILE: usize = 16;
/// Weaving takes a shuffle for each channel of each vector, so it pays only for a few.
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
    // SSE2 has no byte shuffle.
    let shuffles = !cfg!(target_arch = "x86_64") || Token::best(cpu).isa() != Isa::Portable;
    let weaves = |channels: usize, pixels: usize, pixel_stride: isize| {
        shuffles && channels <= MAX_CHANNELS && pixels * size >= 256 && pixel_stride == (channels * size) as isize
    };
    // SAFETY: the caller's promise, and each loop's condition is checked before it runs.
    unsafe {
        let packs = weaves(columns.extent, rows.extent, rows.to);
        if packs || weaves(rows.extent, columns.extent, columns.from) {
            vectorize!(cpu, simd => weave(simd, *block, packs));
            return true;
        }
        vectorize!(cpu, simd => by_size(simd, *block))
    }
}

#[inline(always)]
unsafe fn by_size<S: Simd>(simd: S, block: Block) -> bool {
    #[inline(always)]
    unsafe fn widest<S: Simd, V: SimdBase<S>>(simd: S, block: Block) -> bool {
        // SAFETY: the caller's promise.
        unsafe { tiles::<S, V>(simd, block) || (V::LEN > V::Block::LEN && tiles::<S, V::Block>(simd, block)) }
    }
    // SAFETY: the caller's promise, with lanes of the elements' size.
    unsafe {
        match block.size {
            1 => widest::<S, S::u8s>(simd, block),
            2 => widest::<S, S::u16s>(simd, block),
            4 => widest::<S, S::u32s>(simd, block),
            _ => widest::<S, S::u64s>(simd, block),
        }
    }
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

/// Moves between a few planar channels and packed pixels: into pixels if `packs`. Each vector of the target is put
/// together from a byte shuffle of each vector of the source.
#[inline(always)]
unsafe fn weave<S: Simd>(simd: S, block: Block, packs: bool) {
    let (size, bytes) = (block.size, S::u8s::LEN);
    let (channels, pixels) = if packs { (block.columns, block.rows) } else { (block.rows, block.columns) };
    let (from_step, to_step) = if packs { (channels.from, bytes as isize) } else { (bytes as isize, channels.to) };
    let mut picks = [[S::u8s::splat(simd, u8::MAX); MAX_CHANNELS]; MAX_CHANNELS];
    for (channel, byte) in (0..channels.extent * bytes).map(|i| (i / bytes, i % bytes)) {
        let within = byte & (size - 1);
        let packed = (byte - within) * channels.extent + channel * size + within;
        match packs {
            true => picks[packed / bytes][channel][packed % bytes] = byte as u8,
            false => picks[channel][packed / bytes][byte] = (packed % bytes) as u8,
        }
    }
    for plane in 0..block.planes.extent {
        for pixel in overlapping(bytes / size, pixels.extent) {
            let (from, to) = if packs { block.at(plane, pixel, 0) } else { block.at(plane, 0, pixel) };
            for (target, picks) in picks[..channels.extent].iter().enumerate() {
                let mut woven = S::u8s::splat(simd, 0);
                // SAFETY: these vectors hold the channels of `bytes / size` pixels of the block.
                unsafe {
                    for (source, &pick) in picks[..channels.extent].iter().enumerate() {
                        let source: S::u8s = load(simd, from.offset(source as isize * from_step));
                        woven |= source.swizzle_dyn_precise(pick);
                    }
                    ptr::copy_nonoverlapping(woven.as_slice().as_ptr(), to.offset(target as isize * to_step), bytes);
                }
            }
        }
    }
}
