//! A weight that is packed once, as the right operand of every product that it meets.

use std::ops::Range;

use super::{
    lanes::lanes,
    matrix::*,
    pack::pack,
    pairs::pack_pairs,
    tile::{Panels, panel_width},
};
use crate::prelude::*;

/// A whole matrix as panels, one after another.
pub(super) struct Kept<'a, T> {
    data: &'a [T],
    /// From row to row of a panel, and from panel to panel.
    pitch: usize,
    step: usize,
    pairs: bool,
}

impl<'a, T: Real> Kept<'a, T> {
    /// The panels of `b`, which is part of the weight that has `forms`, unless there is no room for them.
    pub(super) fn new(cpu: &Cpu, b: Matrix, forms: &'a Forms, pairs: bool) -> Result<Option<Self>> {
        let (width, words) = (panel_width::<T>(cpu), b.rows.div_ceil(1 + usize::from(pairs)));
        let (pitch, panels) = (width.min(b.cols.next_multiple_of(lanes::<T>(cpu))), b.cols.div_ceil(width));
        let (step, key) = (words.saturating_mul(pitch), [b.key(), [pitch, words, 0, 0, 0]]);
        let data = forms.get(("panels", key.as_flattened()), step.saturating_mul(panels), |all| {
            cpu.for_rows(panels, step, all, |panels, all| {
                for (panel, to) in panels.zip(all.chunks_exact_mut(step)) {
                    let from = b.block(0..b.rows, panel * width..b.cols.min((panel + 1) * width));
                    let to = MatrixMut::new(to, words, pitch, pitch);
                    if pairs { pack_pairs(cpu, from, to) } else { pack(cpu, from, to) }
                }
                Ok(())
            })
        })?;
        Ok(data.map(|data| Self { data, pitch, step, pairs }))
    }

    /// Some rows, from an even one on, and some columns, from the start of a panel on.
    #[inline]
    pub(super) fn block(&self, cpu: &Cpu, rows: Range<usize>, cols: Range<usize>) -> Panels<'a, T> {
        let words = if self.pairs { rows.start / 2..rows.end.div_ceil(2) } else { rows };
        let data = &self.data[cols.start / panel_width::<T>(cpu) * self.step + words.start * self.pitch..];
        Panels::new(cpu, data, [words.len(), cols.len()], self.pitch, self.step)
            .of_pairs(self.pairs)
            .fetching(self.step)
    }
}
