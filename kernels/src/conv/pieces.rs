//! Filters in the form that a method multiplies by: kept with their weight, made once for a call, or made by each task.

use crate::{driver::copy::Packed, prelude::*};

/// Writes the piece with this number.
pub(super) type Make<'a, T> = &'a (dyn Fn(usize, &mut [T]) -> Result<()> + Sync);

/// Pieces of one length, in the order that a task needs them.
pub(super) struct Pieces<'a, T> {
    all: Option<Packed<'a, T>>,
    len: usize,
    make: Make<'a, T>,
}

impl<'a, T: Real> Pieces<'a, T> {
    /// `count` pieces of `len`, which are kept in `forms` under `key` if there is room. Otherwise, `shared` says whether
    /// to make them all now.
    pub(super) fn new(
        cpu: &Cpu,
        forms: Option<&'a Forms>,
        key: (&'static str, &[usize]),
        [count, len]: [usize; 2],
        shared: bool,
        make: Make<'a, T>,
    ) -> Result<Self> {
        let total = count.saturating_mul(len);
        let fill = |all: &mut [T]| {
            cpu.for_rows(count, len, all, |indices, all| {
                indices.zip(all.chunks_exact_mut(len)).try_for_each(|(index, piece)| make(index, piece))
            })
        };
        let mut all = forms.map(|forms| forms.get(key, total, fill)).transpose()?.flatten().map(Packed::Borrowed);
        if all.is_none() && shared {
            let mut made = cpu.scratch(total)?;
            fill(&mut made)?;
            all = Some(Packed::Copied(made));
        }
        Ok(Self { all, len, make })
    }

    /// The memory that a task lends to [`get`](Self::get).
    pub(super) fn spare(&self, cpu: &Cpu) -> Result<Scratch<T>> {
        cpu.scratch(if self.all.is_some() { 0 } else { self.len })
    }

    /// Whether the pieces lie one after another, and so are likely to come from beyond the cache.
    pub(super) fn are_stored(&self) -> bool {
        self.all.is_some()
    }

    /// The piece with this number.
    pub(super) fn get<'b>(&'b self, index: usize, spare: &'b mut [T]) -> Result<&'b [T]> {
        match &self.all {
            Some(all) => Ok(&all[index * self.len..][..self.len]),
            None => (self.make)(index, spare).map(|()| &*spare),
        }
    }
}
