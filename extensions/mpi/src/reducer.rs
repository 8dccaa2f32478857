//! Collects one piece from every rank and combines them. The order is that of the ranks, so a result depends on
//! neither the timing nor the size of the pieces.

use std::fmt;

use opsmith::kernels::prelude::*;

use crate::channel::Session;

/// How the ranks' elements are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduce {
    Sum,
    Mean,
    Max,
    Min,
    Prod,
}

impl fmt::Display for Reduce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["sum", "mean", "max", "min", "prod"][*self as usize])
    }
}

/// A type that results accumulate in. The ops' checks refuse a [`Reduce`] that it has no use for.
pub trait Total: Element {
    /// Combines each of `totals` with its element of `row`.
    fn fold(reduce: Reduce, totals: &mut [Self], row: &[Self]);

    /// Turns the sums of `count` rows into means.
    fn divide(_totals: &mut [Self], _count: usize) {}
}

#[inline(always)]
fn fold_with<T: Copy>(totals: &mut [T], row: &[T], combine: impl Fn(T, T) -> T) {
    for (total, &x) in totals.iter_mut().zip(row) {
        *total = combine(*total, x);
    }
}

/// A NaN wins `max` and `min`, as it does in the built-in ops.
#[inline(always)]
fn fold_ordered<T: Number + Ordered>(reduce: Reduce, totals: &mut [T], row: &[T]) {
    let is_nan = |x: T| x.partial_cmp(&x).is_none();
    match reduce {
        Reduce::Sum | Reduce::Mean => fold_with(totals, row, T::plus),
        Reduce::Prod => fold_with(totals, row, T::times),
        Reduce::Max => fold_with(totals, row, |total, x| if x > total || is_nan(x) { x } else { total }),
        Reduce::Min => fold_with(totals, row, |total, x| if x < total || is_nan(x) { x } else { total }),
    }
}

macro_rules! totals {
    ($($T:ty: $fold:expr $(, mean in $Real:ty)?;)*) => {$(
        impl Total for $T {
            #[inline(always)]
            fn fold(reduce: Reduce, totals: &mut [Self], row: &[Self]) {
                $fold(reduce, totals, row)
            }

            $(#[inline(always)]
            fn divide(totals: &mut [Self], count: usize) {
                for total in totals {
                    *total /= count as $Real;
                }
            })?
        }
    )*};
}

#[inline(always)]
fn fold_complex<T: Number>(_: Reduce, totals: &mut [T], row: &[T]) {
    fold_with(totals, row, T::plus);
}

#[inline(always)]
fn fold_bool(reduce: Reduce, totals: &mut [bool], row: &[bool]) {
    match reduce {
        Reduce::Min | Reduce::Prod => fold_with(totals, row, |total, x| total & x),
        _ => fold_with(totals, row, |total, x| total | x),
    }
}

totals! {
    bool: fold_bool;
    u8: fold_ordered;
    i8: fold_ordered;
    i16: fold_ordered;
    i32: fold_ordered;
    i64: fold_ordered;
    f32: fold_ordered, mean in f32;
    f64: fold_ordered, mean in f64;
    C64: fold_complex, mean in f32;
    C128: fold_complex, mean in f64;
}

/// An element type that can be reduced.
pub trait Reducible: Element<Wide: Total> {}

impl<T: Element<Wide: Total>> Reducible for T {}

/// The elements whose totals stay in the L1 cache while each rank's are added.
const BLOCK: usize = 512;

/// Reduces pieces of up to `capacity` elements.
pub struct Reducer<'a, T> {
    cpu: &'a Cpu,
    reduce: Reduce,
    rank: usize,
    size: usize,
    capacity: usize,
    /// Room for a piece from each other rank.
    inbox: Scratch<T>,
}

impl<'a, T: Reducible> Reducer<'a, T> {
    pub fn new(cpu: &'a Cpu, session: &Session, reduce: Reduce, capacity: usize) -> Result<Self> {
        let (rank, size, capacity) = (session.rank(), session.size(), capacity.max(1));
        Ok(Self { cpu, reduce, rank, size, capacity, inbox: cpu.scratch(capacity * (size - 1))? })
    }

    /// Sends each rank the piece that it reduces, and receives the others' share of this rank's.
    pub fn collect<'b>(&mut self, session: &mut Session, piece: impl Fn(usize) -> &'b [T]) -> Result<()> {
        let (len, others) = (piece(self.rank).len(), (0..self.size).filter(|&rank| rank != self.rank));
        session.exchange(piece, others.zip(self.inbox.chunks_mut(self.capacity).map(|room| &mut room[..len])))
    }

    /// Combines what was collected with this rank's share, which is `own` or else in `out` already.
    pub fn combine(&self, own: Option<&[T]>, out: &mut [T]) {
        let (cpu, mut totals, mut wide) = (self.cpu, [T::Wide::default(); BLOCK], [T::Wide::default(); BLOCK]);
        vectorize!(
            cpu,
            for (start, out) in (0..).step_by(BLOCK).zip(out.chunks_mut(BLOCK)) {
                let totals = &mut totals[..out.len()];
                let row = |rank: usize| match own {
                    Some(own) if rank == self.rank => &own[start..][..out.len()],
                    None if rank == self.rank => &*out,
                    _ => &self.inbox[(rank - usize::from(rank > self.rank)) * self.capacity + start..][..out.len()],
                };
                convert(cpu, row(0), totals);
                for rank in 1..self.size {
                    T::Wide::fold(self.reduce, totals, widened(cpu, row(rank), &mut wide));
                }
                if self.reduce == Reduce::Mean {
                    T::Wide::divide(totals, self.size);
                }
                convert(cpu, totals, out);
            }
        );
    }
}
