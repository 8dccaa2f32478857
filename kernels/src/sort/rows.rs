//! Sorts rows by way of words that hold, from the top: where the row starts, the key, and the position.
//!
//! Short rows are sorted several at once, so that they fill a network. The first field keeps them apart.

use super::{
    Job,
    key::{Bits, Order},
    splits_rows, words,
};
use crate::{prelude::*, reduce::lanes::LINE};

/// The work of sorting, for each element.
const COST: usize = 40;

pub fn run<B: Bits>(cpu: &Cpu, job: Job, x: &[B], out: &mut [B], indices: &mut [i64]) -> Result<()> {
    let Job { order, len, k } = job;
    let rows = x.len() / len;
    if splits_rows(cpu, rows, len) {
        let mut rows = x.chunks(len).zip(out.chunks_mut(k).zip(indices.chunks_mut(k)));
        return rows.try_for_each(|(x, (out, indices))| sort_shared(cpu, order, x, out, indices));
    }
    let batch = (words::REGISTERS * LINE / size_of::<B::Word>() / len).clamp(1, rows);
    let mut starts = [0; words::REGISTERS * LINE / 4];
    let starts = &mut starts[..if batch == 1 { 0 } else { batch * len }];
    starts.chunks_mut(len).enumerate().for_each(|(row, starts)| starts.fill((row * len) as u8));

    cpu.for_rows(rows, COST * len, (out, indices), |rows, (out, indices)| {
        let mut scratch = cpu.plain_scratch::<B::Word>(2 * (batch * len).next_multiple_of(16))?;
        let outputs = out.chunks_mut(batch * k).zip(indices.chunks_mut(batch * k));
        for (x, (out, indices)) in x[rows.start * len..rows.end * len].chunks(batch * len).zip(outputs) {
            if x.len() == len {
                sort_one(cpu, order, x, &mut scratch, out, indices);
            } else {
                sort_batch(cpu, job, x, &starts[..x.len()], &mut scratch, out, indices);
            }
        }
        Ok(())
    })
}

/// Fills `out` and `indices` with the first elements of the row `x`. `scratch` must be twice as long as the row.
pub fn sort_one<B: Bits>(
    cpu: &Cpu,
    order: Order,
    x: &[B],
    scratch: &mut [B::Word],
    out: &mut [B],
    indices: &mut [i64],
) {
    let (words, spare) = halves(scratch, x.len());
    let format = Format::new(cpu, order, x, 0);
    format.pack(cpu, x, 0, words);
    words::sort(cpu, words, spare, out.len());
    format.refine(cpu, x, words, spare, out.len());
    format.unpack(cpu, x, words, out, indices);
}

/// [`sort_one`], on all threads.
fn sort_shared<B: Bits>(cpu: &Cpu, order: Order, x: &[B], out: &mut [B], indices: &mut [i64]) -> Result<()> {
    let mut scratch = cpu.plain_scratch::<B::Word>(2 * x.len().next_multiple_of(16))?;
    let (words, spare) = halves(&mut scratch, x.len());
    let format = Format::new(cpu, order, x, 0);
    cpu.for_rows(x.len(), 2, &mut *words, |part, words| {
        format.pack(cpu, &x[part.clone()], part.start, words);
        Ok(())
    })?;
    words::sort_shared(cpu, words, spare, out.len())?;
    format.refine(cpu, x, words, spare, out.len());
    cpu.for_rows(out.len(), 8, (out, indices), |part, (out, indices)| {
        format.unpack(cpu, x, &words[part], out, indices);
        Ok(())
    })
}

/// Sorts short rows together. `starts` has, for each element, the position where its row starts.
fn sort_batch<B: Bits>(
    cpu: &Cpu,
    Job { order, len, k }: Job,
    x: &[B],
    starts: &[u8],
    scratch: &mut [B::Word],
    out: &mut [B],
    indices: &mut [i64],
) {
    let (words, spare) = halves(scratch, x.len());
    let format = Format::new(cpu, order, x, 8);
    format.pack(cpu, x, 0, words);
    let top = 8 * size_of::<B::Word>() - 8;
    vectorize!(
        cpu,
        for (word, &start) in words.iter_mut().zip(starts) {
            *word = *word | B::Word::low(start.into()) << top;
        }
    );
    words::sort(cpu, words, spare, x.len());
    format.refine(cpu, x, words, spare, x.len());
    let mut kept = &*words;
    if k < len {
        let mut count = 0;
        for (position, (&word, &start)) in words.iter().zip(starts).enumerate() {
            spare[count] = word;
            count += usize::from(position < usize::from(start) + k);
        }
        kept = &spare[..out.len()];
    }
    format.unpack(cpu, x, kept, out, indices);
    vectorize!(
        cpu,
        for (index, &word) in indices.iter_mut().zip(kept) {
            *index -= (word >> top).index() as i64;
        }
    );
}

fn halves<W>(scratch: &mut [W], len: usize) -> (&mut [W], &mut [W]) {
    let (words, spare) = scratch.split_at_mut(scratch.len() / 2);
    (&mut words[..len], &mut spare[..len])
}

/// Where keys and positions lie in a word.
#[derive(Clone, Copy)]
struct Format {
    order: Order,
    position_bits: usize,
    /// What is taken from every key.
    least: u64,
    /// The number of low bits of a key that do not fit.
    dropped: usize,
}

impl Format {
    /// A format for the elements of `x` that leaves `reserved` bits free at the top.
    #[inline]
    fn new<B: Bits>(cpu: &Cpu, order: Order, x: &[B], reserved: usize) -> Self {
        let position_bits = bit_length(x.len() as u64 - 1);
        let room = 8 * size_of::<B::Word>() - reserved - position_bits;
        if B::BITS <= room {
            return Self { order, position_bits, least: 0, dropped: 0 };
        }
        let (least, greatest) = key_range(cpu, order, x);
        Self { order, position_bits, least, dropped: bit_length(greatest - least).saturating_sub(room) }
    }

    #[inline(always)]
    fn word<B: Bits>(self, element: B, position: usize) -> B::Word {
        let key = (self.order.key(element) - B::low(self.least)) >> self.dropped;
        key.widen() << self.position_bits | B::Word::low(position as u64)
    }

    #[inline(always)]
    fn position<W: Bits>(self, word: W) -> usize {
        (word & W::low((1 << self.position_bits) - 1)).index()
    }

    /// Packs elements whose positions start at `first`.
    #[inline(never)]
    fn pack<B: Bits>(self, cpu: &Cpu, x: &[B], first: usize, words: &mut [B::Word]) {
        vectorize!(cpu, {
            let format = self;
            for (i, (word, &element)) in words.iter_mut().zip(x).enumerate() {
                *word = format.word(element, first + i);
            }
        });
    }

    #[inline(never)]
    fn unpack<B: Bits>(self, cpu: &Cpu, x: &[B], words: &[B::Word], out: &mut [B], indices: &mut [i64]) {
        vectorize!(cpu, {
            let format = self;
            for (index, &word) in indices.iter_mut().zip(words) {
                *index = format.position(word) as i64;
            }
        });
        for (out, &index) in out.iter_mut().zip(&*indices) {
            *out = x[index as usize];
        }
    }

    /// Finishes sorting the first `limit` words, among which those that tie may differ in the dropped bits.
    #[inline]
    fn refine<B: Bits>(self, cpu: &Cpu, x: &[B], words: &mut [B::Word], spare: &mut [B::Word], limit: usize) {
        if const { B::BITS < 32 } || self.dropped == 0 {
            return;
        }
        let tie = move |a: &B::Word, b: &B::Word| (*a ^ *b) >> self.position_bits == B::Word::low(0);
        let mut end = limit;
        for i in limit..words.len() {
            if tie(&words[i], &words[limit - 1]) {
                words.swap(i, end);
                end += 1;
            }
        }
        let pairs = words[..end].iter().zip(&words[1..end]);
        if !vectorize!(cpu, pairs.fold(false, move |any, (a, b)| any | tie(a, b))) {
            return;
        }
        let room = 8 * size_of::<B::Word>() - self.position_bits;
        let finer = Self { dropped: self.dropped.saturating_sub(room), ..self };
        // The bits that the ties share stay as they are, and so does the row's start.
        let shared = !B::Word::low(u64::MAX.unbounded_shr((64 - self.position_bits - self.dropped.min(room)) as u32));
        let mut start = 0;
        while let Some(skipped) = words[start..end].windows(2).position(|pair| tie(&pair[0], &pair[1])) {
            start += skipped;
            let len = words[start..end].iter().take_while(|word| tie(word, &words[start])).count();
            let (ties, spare) = (&mut words[start..start + len], &mut spare[..len]);
            for word in &mut *ties {
                let position = self.position(*word);
                *word = *word & shared | finer.word(x[position], position) & !shared;
            }
            if !ties.is_sorted() {
                words::sort(cpu, ties, spare, len);
            }
            finer.refine(cpu, x, ties, spare, len);
            start += len;
        }
    }
}

#[inline(never)]
fn key_range<B: Bits>(cpu: &Cpu, order: Order, x: &[B]) -> (u64, u64) {
    let (mut least, mut greatest) = (B::max_value(), B::zero());
    vectorize!(
        cpu,
        for &element in x {
            (least, greatest) = (least.min(order.key(element)), greatest.max(order.key(element)));
        }
    );
    (least.into(), greatest.into())
}

fn bit_length(value: u64) -> usize {
    (u64::BITS - value.leading_zeros()) as usize
}
