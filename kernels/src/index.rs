//! Kernels that read or write at indices, or where a mask is set. Every index is checked.

mod gather;
mod lanes;
mod mask;
mod scatter;

use opsmith_core::Error;

pub(crate) use self::lanes::{Lanes, Start};
pub use self::{
    gather::{embedding, index_select, one_hot, take_along_axis, unpadded_embedding},
    mask::{masked_scatter, masked_select, nonzero},
    scatter::{Reduce, embedding_grad, index_add, put_along_axis},
};
use crate::prelude::*;

/// The indices that an argument may hold.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    name: &'static str,
    extent: usize,
    /// Whether a negative index counts from the end.
    wraps: bool,
}

impl Bounds {
    /// From `-extent` up to `extent`.
    pub fn signed(name: &'static str, extent: usize) -> Self {
        Self { name, extent, wraps: true }
    }

    /// From 0 up to `extent`.
    pub fn unsigned(name: &'static str, extent: usize) -> Self {
        Self { name, extent, wraps: false }
    }

    /// The position that `index` stands for, which is `extent` or more if it is out of range.
    #[inline(always)]
    fn unchecked(self, index: i64) -> usize {
        let shift = if self.wraps { self.extent as i64 } else { 0 };
        unsigned(index + (index >> 63 & shift))
    }

    #[inline(always)]
    pub fn position(self, index: i64) -> Result<usize> {
        Some(self.unchecked(index)).filter(|&position| position < self.extent).ok_or_else(|| self.refuse(index))
    }

    #[cold]
    fn refuse(self, index: i64) -> Error {
        let Self { name, extent, wraps } = self;
        let lowest = if wraps { -(extent as i64) } else { 0 };
        error!(Index, "`{name}` holds the index {index}; expected at least {lowest} and less than {extent}")
    }

    /// The position of each of `indices`, in row-major order.
    pub fn positions(self, cpu: &Cpu, indices: AnyView) -> Result<Scratch<usize>> {
        let indices = packed::<i64>(cpu, indices)?;
        let mut positions = cpu.plain_scratch::<usize>(indices.len())?;
        cpu.for_rows(indices.len(), 1, &mut *positions, |range, positions| {
            let indices = &indices[range];
            let highest = vectorize!(cpu, {
                positions.iter_mut().zip(indices).fold(0, |highest, (position, &index)| {
                    *position = self.unchecked(index);
                    highest.max(*position)
                })
            });
            if highest < self.extent { Ok(()) } else { indices.iter().try_for_each(|&i| self.position(i).map(drop)) }
        })?;
        Ok(positions)
    }
}

/// A negative index becomes one that is out of every range.
#[inline(always)]
fn unsigned(index: i64) -> usize {
    usize::try_from(index as u64).unwrap_or(usize::MAX)
}

/// The row that the attribute `padding_idx` gives among `rows`. A negative one counts from the end.
pub(crate) fn padding_row(padding_idx: Option<i64>, rows: usize) -> Result<Option<usize>> {
    padding_idx.map(|index| Bounds::signed("padding_idx", rows.min(i64::MAX as usize)).position(index)).transpose()
}

#[cfg(test)]
mod tests;
