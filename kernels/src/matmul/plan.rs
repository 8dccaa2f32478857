//! Chooses the inner loop, the block sizes and the tasks of a product.
//!
//! The order in which an element's terms are summed is set by `dots`, `row_sums`, `pairs`, `depth` and `depth_parts`,
//! and these depend on the operands alone. The thread count only decides which task an element falls to.

use super::{
    lanes::{MAX_LANES, lanes},
    matrix::Matrix,
    pairs,
    product::{Operand, Product},
    tile::{Panels, TILE_ROWS, panel_width},
};
use crate::prelude::*;

/// The most terms that are summed in registers. Longer sums are blocked, which also bounds their rounding error.
pub(super) const MAX_DEPTH: usize = 512;
/// The size of a packed block of the right operand: a quarter of a second-level cache.
const RIGHT_BYTES: usize = 256 << 10;
/// A block up to this size stays in the first-level cache, whatever its strides.
pub(super) const NEAR_BYTES: usize = 32 << 10;
/// Up to this many rows, the right operand is used too little to repay packing it.
const FEW_ROWS: usize = 36;
/// The most of a result that one task computes from a packed weight, so that an epilogue finds it in the cache.
const KEPT_ROWS: usize = 32 * TILE_ROWS;
const KEPT_ROW_BYTES: usize = 2048;

/// How to run a product. Everything but `swapped` describes it after the swap.
pub(super) struct Plan {
    /// Whether the transpose of the result is computed, from the transposed operands in the other order.
    pub swapped: bool,
    /// Whether vectors run along the inner axis.
    pub dots: bool,
    /// Whether the rows of a large right operand are added in turn to the few of the result.
    pub row_sums: bool,
    /// Whether bfloat16 is multiplied in pairs.
    pub pairs: bool,
    /// Whether each operand is read where it lies.
    pub in_place: [bool; 2],
    /// Whether the right operand is a weight that is worth keeping packed.
    pub keeps: bool,
    /// The extents of a block.
    pub rows: usize,
    pub depth: usize,
    pub cols: usize,
    /// How many tasks share each axis.
    pub row_parts: usize,
    pub depth_parts: usize,
    pub col_parts: usize,
    /// Tasks get multiples of this many columns: whole panels, unless that would leave threads unequally busy.
    pub col_unit: usize,
}

/// The work of a product in the units of [`Cpu::for_each`].
#[inline]
pub(super) fn work<T>(m: usize, k: usize, n: usize) -> usize {
    let per_step = m.saturating_mul(n.max(4)).saturating_add(4 * (m + n));
    // A thin product is shared among threads whenever the elementwise ops around it are, so that each thread finds its
    // rows in its own cache.
    (per_step.saturating_mul(k) / 16 + m * n / 2).max(m.saturating_mul(k.max(n))).saturating_mul(size_of::<T>() / 4)
}

/// Whether `short` dot products of length `k` for each row beat a tile that leaves most of its lanes idle.
#[inline]
pub(super) fn favours_dots(short: usize, k: usize, lanes: usize) -> bool {
    short <= lanes * 5 / 8 && 12 * short <= k
}

impl Plan {
    pub(super) fn new<T: Real>(cpu: &Cpu, product: &Product<T>) -> Self {
        let (lanes, width, size) = (lanes::<T>(cpu), panel_width::<T>(cpu), size_of::<T>());
        let ([mut m, k, mut n], mut a, mut b) = (product.extents, product.a.sample(), product.b.sample());
        let dense_columns = |matrix: Matrix| matrix.transposed().has_dense_rows();
        let swapped = a.zip(b).is_some_and(|(a, b)| match m < n {
            true => m <= 4 && favours_dots(2 * m - 1, k, lanes) && dense_columns(b) && !b.has_dense_rows(),
            false => 2 * n <= lanes && 2 * n <= m && dense_columns(a) && (k == 1 || !a.has_dense_rows()),
        });
        if swapped {
            (m, n, a, b) = (n, m, b.map(Matrix::transposed), a.map(Matrix::transposed));
        }
        let dots = favours_dots(n, k, lanes) && a.is_none_or(|a| a.has_dense_rows());
        let scattered =
            |b: Matrix| b.row_step.unsigned_abs() > 256 && b.row_step.unsigned_abs().saturating_mul(k) > RIGHT_BYTES;
        // With very few rows the time goes into reading the weight, which packing cannot make smaller.
        let keeps = matches!(product.b, Operand::Weight(..)) && !swapped && !dots && m > 4 && 2 * n > lanes;
        let streamed = !dots && !keeps && m <= FEW_ROWS && b.is_some_and(|b| b.has_dense_rows() && scattered(b));
        // For so few rows, reading in order and packing nothing is worth more than keeping the sums in registers.
        let row_sums = streamed && m <= if b.is_some_and(|b| b.dtype.is_half()) { 4 } else { 2 };
        let brain = |operand: Option<Matrix>| operand.is_some_and(|matrix| matrix.dtype == DType::BFloat16);
        let pairs = !dots && !row_sums && m > 2 && brain(a) && brain(b) && pairs::available(cpu);

        let a_in_place = a.is_some_and(|a| match (dots, pairs) {
            (true, _) => true,
            (_, true) => pairs::in_place(a).is_some(),
            _ => a.dtype == T::DTYPE && (a.col_step.unsigned_abs() <= 256 || m <= TILE_ROWS || n <= width),
        });
        let b_in_place = b.is_some_and(|b| match dots {
            true => b.dtype == T::DTYPE && dense_columns(b),
            false => row_sums || (streamed || !scattered(b)) && Panels::<T>::in_place(cpu, b).is_some(),
        });
        let in_place = [a_in_place, b_in_place];

        // A small result of a long sum has no other axis for threads to share.
        let long = product.batches * m * n <= 4096 && !cpu.is_small(work::<T>(m, k, n));
        let depth_parts = if long { 1 << (k / MAX_DEPTH).clamp(1, 16).ilog2() } else { 1 };
        let per_word = if pairs { 2 } else { 1 };
        let most = match (dots, streamed) {
            (true, _) if m * n == 1 && in_place == [true; 2] => 32 * MAX_DEPTH,
            (true, _) => 4 * MAX_DEPTH,
            // A few rows at a time, each from end to end, is the order that hardware prefetches.
            (_, true) if b_in_place => 64,
            (_, true) => 16 * per_word,
            _ => MAX_DEPTH * per_word,
        };
        let span = if depth_parts == 1 { k } else { k.div_ceil(depth_parts).next_multiple_of(16) };
        let depth = if span <= most { span } else { span.div_ceil(span.div_ceil(most)).next_multiple_of(16) };
        let cols = match streamed {
            true => (NEAR_BYTES / size / if b_in_place { m.min(8) } else { 16 }).next_multiple_of(width),
            false => {
                (RIGHT_BYTES * if a_in_place { 1 } else { 2 } / size / depth.div_ceil(per_word).max(64) / width).max(1)
                    * width
            }
        };
        let rows = match (dots, a_in_place) {
            (true, true) => 1024,
            (true, false) => MAX_LANES,
            (false, true) => 32 * TILE_ROWS,
            (false, false) => 8 * TILE_ROWS,
        };

        let col_parts = n.div_ceil(cols);
        let (rows, cols) = (rows.min(m), cols.min(n));
        let mut plan = Self {
            swapped,
            dots,
            row_sums,
            pairs,
            in_place,
            keeps,
            rows,
            depth,
            cols,
            row_parts: 1,
            depth_parts,
            col_parts,
            col_unit: width,
        };
        let tasks = product.batches * depth_parts;
        if !cpu.is_small(work::<T>(m, k, n).saturating_mul(product.batches)) {
            plan.share(cpu.threads(), tasks, m, n, lanes);
        }
        plan
    }

    /// Cuts a single product anew, for a right operand that is packed already. Tasks then share it at no cost, so each
    /// takes one block of rows, which its thread is likely to have written and to read next.
    pub(super) fn cut_for_kept<T: Real>(&mut self, cpu: &Cpu, [m, k, n]: [usize; 3]) {
        let threads = if cpu.is_small(work::<T>(m, k, n)) { 1 } else { cpu.threads() };
        let (width, by_rows) = (panel_width::<T>(cpu), m >= threads * KEPT_ROWS / 2);
        let panels = n.div_ceil(width);
        self.row_parts = m.div_ceil(KEPT_ROWS).next_multiple_of(if by_rows { threads } else { 1 });
        self.col_parts = (n * size_of::<T>()).div_ceil(KEPT_ROW_BYTES);
        if !by_rows {
            self.col_parts = self.col_parts.next_multiple_of(threads).min(panels);
            if panels < threads {
                self.row_parts = self.row_parts.max((threads / panels).min(m.div_ceil(TILE_ROWS)));
            }
        }
        self.rows = m.div_ceil(self.row_parts) + 2;
        (self.cols, self.col_unit) = (n.min(panels.div_ceil(self.col_parts) * width), width);
    }

    /// Cuts each of `products` into enough tasks to keep `threads` equally busy.
    fn share(&mut self, threads: usize, products: usize, m: usize, n: usize, lanes: usize) {
        let tasks = products * self.col_parts;
        if tasks >= 8 * threads || products.is_multiple_of(threads) {
            return;
        }
        let width = std::mem::replace(&mut self.col_unit, lanes);
        if tasks.is_multiple_of(threads) {
            return;
        }
        // Tasks that share columns each pack them, so rows are cut only where there are many, or few columns.
        let panels = n / width;
        if m <= 2 * n && panels > self.col_parts {
            self.col_parts = self.col_parts.next_multiple_of(threads).min(panels);
        }
        let tasks = products * self.col_parts;
        let even = (1..threads).find(|parts| (tasks * parts).is_multiple_of(threads)).unwrap_or(threads);
        self.row_parts = even.min(m.div_ceil(TILE_ROWS));
    }
}
