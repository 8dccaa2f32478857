//! Dropout, whose mask is the one that the CPU draws from the same seed.

use opsmith::kernels::random::{
    BLOCK, Dropout,
    philox::{KEY_STEPS, MULTIPLIERS, ROUNDS},
};

use super::prelude::*;

/// The word of the generator for the element at `position`.
fn draw<'f>(f: &'f Formula, dropout: &Dropout, position: Term<'f>) -> Term<'f> {
    let (own, block) = (position & (BLOCK - 1), position.floor_divide(BLOCK));
    let mut words = [own.floor_divide(4), f.int(dropout.purpose as usize), block, f.int(0)];
    let (mut key, [first, second]) =
        ([dropout.seed as i32, (dropout.seed >> 32) as i32], MULTIPLIERS.map(|factor| factor as i32));
    for _ in 0..ROUNDS {
        let [a, b, c, d] = words;
        words = [c.multiply_high(second) ^ b ^ key[0], c * second, a.multiply_high(first) ^ d ^ key[1], a * first];
        key = [0, 1].map(|half| key[half].wrapping_add_unsigned(KEY_STEPS[half]));
    }
    let is_even = (own & 1).equals(0);
    (own & 2).equals(0).select(is_even.select(words[0], words[1]), is_even.select(words[2], words[3]))
}

/// Dropped elements are multiplied by zero, so NaN propagates.
fn masked<'f>(f: &'f Formula, x: Tensor, is_kept: Term<'f>, p: f64, training: bool) -> Term<'f> {
    let scale = if p < 1.0 { 1.0 / (1.0 - p) } else { 0.0 };
    if training { f.load(x) * is_kept.select(f.float(scale), 0) } else { f.load(x) }
}

pub fn dropout(on: On, x: Tensor, p: f64, training: bool, seed: Option<i64>, out: Tensor, mask: Tensor) -> Result<()> {
    let dropout = training.then(|| Dropout::new(p, seed));
    Stream::of(on)?.map(x.shape(), &|f| {
        let position = f.flat_coordinate(&Extents::from_iter(0..x.shape().len()));
        let is_kept = match &dropout {
            // Flipping the top bits compares the words as unsigned.
            Some(dropout @ Dropout { threshold: Some(least), .. }) => {
                (draw(f, dropout, position) ^ i32::MIN).at_least(*least as i32 ^ i32::MIN)
            }
            _ => f.constant(!training, DType::Bool),
        };
        f.store(mask, is_kept);
        f.store(out, masked(f, x, is_kept, p, training));
    })
}

pub fn apply_mask(on: On, x: Tensor, mask: Tensor, p: f64, training: bool, out: Tensor) -> Result<()> {
    Stream::of(on)?.map(x.shape(), &|f| f.store(out, masked(f, x, f.load(mask), p, training)))
}
