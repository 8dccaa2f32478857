//! The generator Philox4x32-10, from "Parallel random numbers: as easy as 1, 2, 3" by Salmon, Moraes, Dror and Shaw.

use crate::prelude::*;

/// The rounds of one draw.
pub const ROUNDS: usize = 10;
/// What a round multiplies the first and the third word by.
pub const MULTIPLIERS: [u64; 2] = [0xd251_1f53, 0xcd9e_8d57];
/// What a round adds to the halves of the key.
pub const KEY_STEPS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];
const LOW: u64 = u32::MAX as u64;

/// A sequence of random bits. The seed is the key, and the counter is the position, the purpose and the block.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    seed: u64,
    purpose: u32,
    block: u64,
    position: u32,
}

impl Stream {
    #[inline]
    pub fn new(seed: u64, purpose: u32, block: u64) -> Self {
        Self { seed, purpose, block, position: 0 }
    }

    /// The 128 bits at `position`.
    #[inline(always)]
    pub fn draw(self, position: u64) -> [u64; 2] {
        // A word is the low half of a `u64`, and the high half is ignored: the form that vector multiplies take.
        let mut words = [position, self.purpose.into(), self.block, self.block >> 32];
        let mut key = [self.seed as u32, (self.seed >> 32) as u32];
        for _ in 0..ROUNDS {
            let (first, second) = ((words[0] & LOW) * MULTIPLIERS[0], (words[2] & LOW) * MULTIPLIERS[1]);
            words = [
                second >> 32 ^ words[1] ^ u64::from(key[0]),
                second,
                first >> 32 ^ words[3] ^ u64::from(key[1]),
                first,
            ];
            key = [key[0].wrapping_add(KEY_STEPS[0]), key[1].wrapping_add(KEY_STEPS[1])];
        }
        [words[0] & LOW | words[1] << 32, words[2] & LOW | words[3] << 32]
    }

    /// Writes the next words, which must be a multiple of 128 bits that is aligned for `u64`.
    pub fn fill(&mut self, cpu: &Cpu, words: &mut [u32]) {
        let (stream, draws) = (*self, bytemuck::cast_slice_mut::<_, [u64; 2]>(words));
        vectorize!(cpu, stream.write(draws));
        self.position = self.position.wrapping_add(draws.len() as u32);
    }

    #[inline(always)]
    fn write(self, draws: &mut [[u64; 2]]) {
        for (i, draw) in draws.iter_mut().enumerate() {
            *draw = self.draw(u64::from(self.position) + i as u64);
        }
    }
}
