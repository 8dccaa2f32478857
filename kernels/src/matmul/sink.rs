//! Where finished blocks of a product go: upright or transposed, rounded to the output's dtype, and then on to an
//! epilogue.

use std::ops::Range;

use super::{
    Epilogue,
    matrix::*,
    pack::{pack, repacked},
};
use crate::prelude::*;

/// The results, one below another.
pub(crate) struct Sink<'a, T> {
    out: Results<'a, T>,
    then: Option<&'a Epilogue<'a>>,
}

enum Results<'a, T> {
    Wide(MatrixMut<'a, T>),
    Float16(MatrixMut<'a, f16>),
    BFloat16(MatrixMut<'a, bf16>),
}

impl<'a, T: Real> Sink<'a, T> {
    /// `out` in rows of `cols`.
    pub(crate) fn new(out: AnyOut<'a>, cols: usize, then: Option<&'a Epilogue<'a>>) -> Result<Self> {
        fn matrix<E: Element>(out: AnyOut<'_>, cols: usize) -> Result<MatrixMut<'_, E>> {
            let rows = out.len() / cols;
            Ok(MatrixMut::new(out.typed()?.into_slice(), rows, cols, cols))
        }
        let out = match out.dtype() {
            DType::Float16 => Results::Float16(matrix(out, cols)?),
            DType::BFloat16 => Results::BFloat16(matrix(out, cols)?),
            _ => Results::Wide(matrix(out, cols)?),
        };
        Ok(Self { out, then })
    }

    /// The results, if they can be summed where they lie.
    #[inline]
    pub(super) fn wide(&self) -> Option<&MatrixMut<'a, T>> {
        if let Results::Wide(out) = &self.out { Some(out) } else { None }
    }

    /// Writes the block in `held`, or its transpose, to these rows and columns. Only a half type may be upright.
    ///
    /// # Safety
    /// No other thread may use them.
    pub(crate) unsafe fn write(
        &self,
        cpu: &Cpu,
        held: &[T],
        pitch: usize,
        transposed: bool,
        (rows, cols): (Range<usize>, Range<usize>),
    ) -> Result<()> {
        let turned = || Matrix::of_rows(held, cols.len(), rows.len(), pitch).transposed();
        // SAFETY: the caller's promise carries over.
        unsafe {
            match &self.out {
                Results::Wide(out) => {
                    pack(cpu, turned(), out.shared_block(rows.clone(), cols.clone()));
                    Epilogue::finish(self.then, cpu, out.shared_block(rows, cols))
                }
                _ if transposed => {
                    let mut upright = cpu.scratch(rows.len() * cols.len())?;
                    repacked(cpu, turned(), &mut upright, cols.len());
                    self.write(cpu, &upright, cols.len(), false, (rows, cols))
                }
                Results::Float16(out) => self.narrow(cpu, held, pitch, out.shared_block(rows, cols)),
                Results::BFloat16(out) => self.narrow(cpu, held, pitch, out.shared_block(rows, cols)),
            }
        }
    }

    fn narrow<E: Element>(&self, cpu: &Cpu, from: &[T], pitch: usize, mut to: MatrixMut<E>) -> Result<()> {
        if to.cols == pitch && to.pitch == pitch {
            // SAFETY: the rows of `to` have no gaps between them.
            let all = unsafe { std::slice::from_raw_parts_mut(to.first, to.rows * pitch) };
            convert(cpu, &from[..all.len()], all);
        } else {
            (0..to.rows).for_each(|row| convert(cpu, &from[row * pitch..][..to.cols], to.row(row)));
        }
        Epilogue::finish(self.then, cpu, to)
    }
}
