//! Sums that end a program. Each block adds into partial sums that depend on the shape alone, and those are summed last.

use std::slice;

use opsmith_core::{
    AnyOut, Cpu, DType, Dense, Result,
    layout::{Extents, Placement},
};

use super::walk::{Block, Walk};
use crate::{number::Real, reduce::sum_into, vectorize};

/// Rows narrower than this are summed faster by the reduction kernel, from a copy of the whole value.
const MIN_WIDTH: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Partials {
    /// One for each row of each block.
    OfRows,
    /// One for each column of each stripe of rows.
    OfColumns,
    /// The value itself, stored whole.
    None,
}

pub(super) struct Sum {
    pub node: usize,
    pub sink: usize,
    pub partials: Partials,
    dtype: DType,
    /// The shape of the partial sums.
    shape: Extents,
    /// The sink's shape, along the same axes.
    target: Extents,
}

impl Sum {
    /// `strides` are those of the sink along the walk's axes, so that they are zero where it is summed.
    pub fn new(node: usize, sink: usize, dtype: DType, walk: &mut Walk, strides: &[isize]) -> Self {
        let mut shape = Extents::from_slice(walk.shape());
        let target = shape.iter().zip(strides).map(|(&extent, &stride)| if stride == 0 { 1 } else { extent }).collect();
        let last = shape.len() - 1;
        let partials = match strides {
            _ if !matches!(dtype, DType::Float32 | DType::Float64) || shape[last] < MIN_WIDTH => Partials::None,
            [.., 0] => {
                shape[last] = walk.units_per_row();
                Partials::OfRows
            }
            [0, _] => {
                shape[0] = walk.cut_stripes();
                Partials::OfColumns
            }
            _ => Partials::None,
        };
        Self { node, sink, partials, dtype, shape, target }
    }

    /// Memory for one run's partial sums.
    pub fn allocate(&self) -> Result<Dense> {
        Dense::allocate(self.dtype, self.shape.as_slice().into())
    }

    /// Adds a block of the value into the partial sums.
    ///
    /// # Safety
    /// `values` must hold the block and `first` the partial sums. A stripe's blocks must come in order, on one thread.
    #[inline]
    pub unsafe fn add(&self, cpu: &Cpu, walk: &Walk, block: Block, values: *const u8, first: *mut u8) {
        // SAFETY: the caller's promise, for the dtype that the partial sums have.
        unsafe {
            match (self.partials, self.dtype) {
                (Partials::None, _) => {}
                (_, DType::Float32) => self.add_as::<f32>(cpu, walk, block, values, first.cast()),
                _ => self.add_as::<f64>(cpu, walk, block, values, first.cast()),
            }
        }
    }

    unsafe fn add_as<T: Real>(&self, cpu: &Cpu, walk: &Walk, block: Block, values: *const u8, first: *mut T) {
        let columns = block.len / block.rows;
        // SAFETY: the caller's promise.
        let rows = unsafe { slice::from_raw_parts(values.cast::<T>(), block.len) }.chunks_exact(columns);
        if self.partials == Partials::OfRows {
            let (per_row, piece) = (walk.units_per_row(), block.column / walk.unit_width());
            // SAFETY: each row of each block has a partial sum of its own.
            let store = |row: usize, sum: T| unsafe { first.add(row * per_row + piece).write(sum) };
            return vectorize!(
                cpu,
                for (row, values) in (block.row..).zip(rows) {
                    store(row, total(values));
                }
            );
        }
        let (stripe, starts_stripe) = walk.stripe_of(block.row);
        // SAFETY: the stripe's partial sums are this thread's alone.
        let sums = unsafe { slice::from_raw_parts_mut(first.add(stripe * walk.shape()[1] + block.column), columns) };
        if starts_stripe {
            sums.fill(T::ZERO);
        }
        vectorize!(
            cpu,
            for row in rows {
                sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += value);
            }
        );
    }

    /// Sums the partial sums into the sink.
    pub fn finish(&self, cpu: &Cpu, partials: &Dense, out: &mut AnyOut) -> Result<()> {
        // SAFETY: the same memory, under a shape with the same elements.
        sum_into(cpu, partials.view(), unsafe { AnyOut::from_raw(out.dtype(), out.as_mut_ptr(), &self.target) })
    }
}

/// Fills the sinks of a program over no elements with zeros.
pub(super) fn of_nothing(cpu: &Cpu, shape: &[usize], out: AnyOut) -> Result<()> {
    let nothing = Dense::allocate(out.dtype(), [0].into())?;
    sum_into(cpu, nothing.view().place(shape, &Placement::new(shape.iter().map(|_| 0).collect()))?, out)
}

/// The same lanes on every instruction set, so that the result is too.
#[inline(always)]
fn total<T: Real>(values: &[T]) -> T {
    const LANES: usize = 32;
    let (mut lanes, (chunks, rest)) = ([T::ZERO; LANES], values.as_chunks::<LANES>());
    for chunk in chunks {
        (0..LANES).for_each(|i| lanes[i] += chunk[i]);
    }
    // Seen through, the halving below would make the compiler run the loop above two lanes at a time.
    let mut lanes = std::hint::black_box(lanes);
    for half in [16, 8, 4, 2, 1] {
        (0..half).for_each(|i| lanes[i] += lanes[i + half]);
    }
    rest.iter().fold(lanes[0], |sum, &value| sum + value)
}
