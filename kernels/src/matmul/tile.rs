//! The inner loop of a product of blocks that fit in the cache.
//!
//! [`multiply`] holds a tile of the result in registers. It broadcasts elements of the left operand, so that may lie at
//! any strides, and loads vectors along the rows of the right one.

use std::{marker::PhantomData, ptr};

use super::{Bias, lanes::*, matrix::*};
use crate::{prelude::*, simd::*};

/// The rows of a whole tile.
pub(crate) const TILE_ROWS: usize = 6;

/// The vectors across a whole tile: as many as leave registers for the operands.
pub(super) const fn tile_vectors(vector_bytes: usize) -> usize {
    if vector_bytes == 64 || cfg!(target_arch = "aarch64") { 4 } else { 2 }
}

/// The columns of a whole tile, and so of a panel.
#[inline]
pub(crate) fn panel_width<T>(cpu: &Cpu) -> usize {
    let lanes = lanes::<T>(cpu);
    lanes * tile_vectors(lanes * size_of::<T>())
}

/// What a product is added to.
#[derive(Clone, Copy)]
pub(crate) enum Start<'a, T> {
    /// Nothing: the output is overwritten.
    Zero,
    /// What the output holds.
    Output,
    /// A bias.
    Bias(Bias<&'a [T]>),
}

impl<T> Start<'_, T> {
    /// Zero for the first of several products that are summed, and then the output.
    #[inline]
    pub(crate) fn zero_if(first: bool) -> Self {
        if first { Self::Zero } else { Self::Output }
    }
}

/// A left operand: an element lies at the address of its row plus the offset of its column.
///
/// # Safety
/// Every element within the shape must be readable there, as the dtype.
pub(crate) unsafe trait Left: Copy {
    /// The dtype, and the numbers of rows and columns.
    fn layout(&self) -> (DType, [usize; 2]);

    /// # Safety
    /// The row must be within the shape.
    unsafe fn row(&self, row: usize) -> *const u8;

    /// In bytes.
    ///
    /// # Safety
    /// The column must be within the shape.
    unsafe fn col(&self, col: usize) -> isize;
}

// SAFETY: a matrix checked its bounds when it was made.
unsafe impl Left for Matrix<'_> {
    #[inline(always)]
    fn layout(&self) -> (DType, [usize; 2]) {
        (self.dtype, self.shape())
    }

    #[inline(always)]
    unsafe fn row(&self, row: usize) -> *const u8 {
        self.address(row, 0)
    }

    #[inline(always)]
    unsafe fn col(&self, col: usize) -> isize {
        self.col_step.wrapping_mul(col as isize)
    }
}

/// The matrix whose element `(i, j)` is `data[rows[i] + cols[j]]`, as are the patches of an image.
#[derive(Clone, Copy)]
pub(crate) struct Indexed<'a, T> {
    data: &'a [T],
    rows: &'a [usize],
    cols: &'a [usize],
}

impl<'a, T> Indexed<'a, T> {
    /// # Panics
    /// Unless the offsets ascend, and every element is in `data`.
    #[inline(always)]
    pub(crate) fn new(data: &'a [T], rows: &'a [usize], cols: &'a [usize]) -> Self {
        let last = |offsets: &[usize]| offsets.last().copied().filter(|_| offsets.is_sorted());
        let farthest = last(rows).zip(last(cols)).and_then(|(row, col)| row.checked_add(col));
        assert!(farthest.is_some_and(|at| at < data.len()), "the offsets do not ascend within their slice");
        Self { data, rows, cols }
    }
}

// SAFETY: `new` checked the farthest element.
unsafe impl<T: Element> Left for Indexed<'_, T> {
    #[inline(always)]
    fn layout(&self) -> (DType, [usize; 2]) {
        (T::DTYPE, [self.rows.len(), self.cols.len()])
    }

    #[inline(always)]
    unsafe fn row(&self, row: usize) -> *const u8 {
        // SAFETY: the caller's promise.
        unsafe { self.data.as_ptr().add(*self.rows.get_unchecked(row)).cast() }
    }

    #[inline(always)]
    unsafe fn col(&self, col: usize) -> isize {
        // SAFETY: the caller's promise.
        (unsafe { *self.cols.get_unchecked(col) } * size_of::<T>()) as isize
    }
}

/// A right operand that is cut into panels of [`panel_width`] dense columns.
#[derive(Clone, Copy)]
pub(crate) struct Panels<'a, T> {
    first: *const T,
    rows: usize,
    cols: usize,
    /// In bytes, from row to row.
    pitch: isize,
    /// In elements, from panel to panel.
    step: usize,
    /// Whether the elements are pairs of bfloat16.
    pairs: bool,
    /// In elements, from a panel to one that is needed soon and should be fetched meanwhile; or 0.
    ahead: usize,
    memory: PhantomData<&'a [T]>,
}

impl<'a, T: Real> Panels<'a, T> {
    /// `from` where it lies, if its dtype and layout allow. Only AVX-512 reads part of a vector at no cost.
    #[inline]
    pub(crate) fn in_place(cpu: &Cpu, from: Matrix<'a>) -> Option<Self> {
        let (Matrix { rows, cols, row_step: pitch, .. }, lanes) = (from, lanes::<T>(cpu));
        let readable = lanes * size_of::<T>() == 64 || cols & (lanes - 1) == 0;
        (readable && from.dtype == T::DTYPE && from.has_dense_rows()).then(|| {
            let step = panel_width::<T>(cpu);
            Self { first: from.first.cast(), rows, cols, pitch, step, pairs: false, ahead: 0, memory: PhantomData }
        })
    }

    /// Panels that start `step` apart in `data`, with rows that are `pitch` apart and padded to whole vectors.
    #[inline]
    pub(crate) fn new(cpu: &Cpu, data: &'a [T], [rows, cols]: [usize; 2], pitch: usize, step: usize) -> Self {
        let (width, lanes) = (panel_width::<T>(cpu), lanes::<T>(cpu));
        let last = cols.saturating_sub(1) >> width.ilog2();
        let end = last * step + rows.saturating_sub(1) * pitch + ((cols - last * width + lanes - 1) & !(lanes - 1));
        assert!(rows == 0 || (end <= data.len() && (last == 0 || step >= width)), "the panels leave their slice");
        let pitch = (pitch * size_of::<T>()) as isize;
        Self { first: data.as_ptr(), rows, cols, pitch, step, pairs: false, ahead: 0, memory: PhantomData }
    }

    /// A row-major matrix in `data`, with rows that are `pitch` apart and padded to whole vectors.
    #[inline]
    pub(crate) fn of_rows(cpu: &Cpu, data: &'a [T], rows: usize, cols: usize, pitch: usize) -> Self {
        Self::new(cpu, data, [rows, cols], pitch, panel_width::<T>(cpu))
    }

    /// Says whether the elements are pairs of bfloat16. The processor must then multiply those.
    #[inline]
    pub(crate) fn of_pairs(self, pairs: bool) -> Self {
        Self { pairs, ..self }
    }

    /// Has each panel fetch what lies `ahead` elements on into the cache, for weights that stream in from memory.
    #[inline]
    pub(crate) fn fetching(self, ahead: usize) -> Self {
        Self { ahead, ..self }
    }
}

/// The rows of a result that one panel gives, or those that are left of them.
#[derive(Clone, Copy)]
struct Strip<A, T> {
    a: A,
    b: *const T,
    b_pitch: isize,
    ahead: usize,
    out: *mut T,
    out_pitch: usize,
    /// The lanes of the last vector that are columns.
    last: usize,
    /// A value for each row to start from, or null.
    seeds: *const T,
    /// Rows to add at the end, or null.
    addend: *const T,
    addend_pitch: usize,
}

/// `out = start + a * b`. `b` must have been made with the same `cpu`.
pub(crate) fn multiply<T: Real>(cpu: &Cpu, a: impl Left, b: Panels<T>, start: Start<T>, out: MatrixMut<T>) {
    assert!(a.layout() == (T::DTYPE, [out.rows, b.rows]) && b.cols == out.cols, "the blocks differ");
    let (seeds, addend, addend_pitch) = match start {
        Start::Zero => (ptr::null(), ptr::null(), 0),
        Start::Output => (ptr::null(), out.first.cast_const(), out.pitch),
        Start::Bias(Bias::Rows(bias)) => (bias[..out.rows].as_ptr(), ptr::null(), 0),
        Start::Bias(Bias::Columns(bias)) => (ptr::null(), bias[..out.cols].as_ptr(), 0),
    };
    let strip = Strip {
        a,
        b: b.first,
        b_pitch: b.pitch,
        // Fewer tiles than this are bound by memory, and would fetch only some lines of each row.
        ahead: if out.rows >= 4 * TILE_ROWS { b.ahead } else { 0 },
        out: out.first,
        out_pitch: out.pitch,
        last: 0,
        seeds,
        addend,
        addend_pitch,
    };
    // SAFETY: each operand checked its bounds when it was made, and their extents agree. Pairs are only packed where
    // the processor multiplies them.
    unsafe {
        match Token::best(cpu) {
            Token::Portable(simd) => each_panel::<T, _, false>(simd, strip, &b),
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(simd) => each_panel::<T, _, false>(simd, strip, &b),
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(simd) => {
                if const { size_of::<T>() == 4 } && b.pairs {
                    return each_panel::<T, _, true>(simd, strip, &b);
                }
                each_panel::<T, _, false>(simd, strip, &b);
            }
        }
    }
}

#[inline(always)]
unsafe fn each_panel<T: Real, S: Simd, const PAIRS: bool>(simd: S, mut strip: Strip<impl Left, T>, b: &Panels<T>) {
    let lanes = lanes_of::<T, S>(simd);
    let width = lanes * tile_vectors(size_of::<Vector<T, S>>());
    for cols in pieces(0..b.cols, width) {
        let vectors = cols.len().div_ceil(lanes);
        strip.last = cols.len() - (vectors - 1) * lanes;
        // SAFETY: the strip is this panel's, and has this many vectors.
        unsafe {
            match vectors {
                1 => each_tile::<T, S, 1, PAIRS>(simd, &strip),
                2 => each_tile::<T, S, 2, PAIRS>(simd, &strip),
                _ => {
                    if const { tile_vectors(size_of::<Vector<T, S>>()) == 4 } {
                        match vectors {
                            3 => each_tile::<T, S, 3, PAIRS>(simd, &strip),
                            _ => each_tile::<T, S, 4, PAIRS>(simd, &strip),
                        }
                    }
                }
            }
        }
        (strip.b, strip.out) = (strip.b.wrapping_add(b.step), strip.out.wrapping_add(width));
        if !strip.addend.is_null() {
            strip.addend = strip.addend.wrapping_add(width);
        }
    }
}

#[inline(always)]
unsafe fn each_tile<T: Real, S: Simd, const V: usize, const PAIRS: bool>(simd: S, strip: &Strip<impl Left, T>) {
    simd.vectorize(
        #[inline(always)]
        || {
            let (strip, rows, mut row) = (*strip, strip.a.layout().1[0], 0);
            while row < rows {
                // SAFETY: each tile has no more rows than are left.
                row += unsafe {
                    match rows - row {
                        // Fewer sums than this would wait for each other.
                        8.. if const { V == 1 } => tile::<T, S, 8, 1, PAIRS>(simd, &strip, row),
                        1 => tile::<T, S, 1, V, PAIRS>(simd, &strip, row),
                        2 | 3 => tile::<T, S, 2, V, PAIRS>(simd, &strip, row),
                        4 | 5 | 8 => tile::<T, S, 4, V, PAIRS>(simd, &strip, row),
                        _ => tile::<T, S, TILE_ROWS, V, PAIRS>(simd, &strip, row),
                    }
                };
            }
        },
    );
}

/// Computes `R` rows of `V` vectors from `row` on, and returns `R`.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "counted loops over registers unroll most reliably")]
unsafe fn tile<T: Real, S: Simd, const R: usize, const V: usize, const PAIRS: bool>(
    simd: S,
    strip: &Strip<impl Left, T>,
    row: usize,
) -> usize {
    let (lanes, zero) = (lanes_of::<T, S>(simd), splat(simd, T::ZERO));
    let count = |v: usize| if v + 1 == V { strip.last } else { lanes };
    let (mut sums, depth) = ([[zero; V]; R], strip.a.layout().1[1]);
    // The first tiles of a panel each fetch one cache line of every row of the panel ahead.
    let line = row / TILE_ROWS * (64 / size_of::<T>());
    let ahead = if strip.ahead > 0 && line < V * lanes { strip.ahead + line } else { 0 };
    // SAFETY: the rows and vectors are within the strip. The last vector of `b` is masked or else padded.
    unsafe {
        let out = strip.out.add(row * strip.out_pitch);
        if !strip.seeds.is_null() {
            for r in 0..R {
                sums[r] = [splat(simd, *strip.seeds.add(row + r)); V];
            }
        }
        if depth >= 64 {
            for r in 0..R {
                for v in 0..V {
                    prefetch(out.add(r * strip.out_pitch + v * lanes));
                }
            }
        }
        let (mut a, mut b) = ([ptr::null(); R], strip.b);
        for r in 0..R {
            a[r] = strip.a.row(row + r);
        }
        for col in 0..depth {
            if R >= 4 && V > 1 {
                prefetch(b.wrapping_add(ahead));
            }
            let col = strip.a.col(col);
            let mut right = [zero; V];
            for v in 0..V {
                let masked = v + 1 == V && size_of::<Vector<T, S>>() == 64;
                right[v] = load_first(simd, b.add(v * lanes), if masked { strip.last } else { lanes });
            }
            for r in 0..R {
                let left = splat(simd, a[r].offset(col).cast::<T>().read_unaligned());
                for v in 0..V {
                    sums[r][v] = multiply_add::<T, S, PAIRS>(left, right[v], sums[r][v]);
                }
            }
            b = b.wrapping_byte_offset(strip.b_pitch);
        }
        if !strip.addend.is_null() {
            for r in 0..R {
                for v in 0..V {
                    sums[r][v] +=
                        load_first(simd, strip.addend.add((row + r) * strip.addend_pitch + v * lanes), count(v));
                }
            }
        }
        for r in 0..R {
            for v in 0..V {
                store_first(simd, out.add(r * strip.out_pitch + v * lanes), count(v), sums[r][v]);
            }
        }
    }
    R
}

#[inline(always)]
unsafe fn multiply_add<T: Real, S: Simd, const PAIRS: bool>(
    a: Vector<T, S>,
    b: Vector<T, S>,
    sum: Vector<T, S>,
) -> Vector<T, S> {
    #[cfg(target_arch = "x86_64")]
    if PAIRS {
        use std::mem::transmute_copy as cast;
        // SAFETY: pairs come in AVX-512 vectors, on a processor that multiplies them.
        return unsafe { cast(&super::pairs::dot_add(cast(&a), cast(&b), cast(&sum))) };
    }
    a.mul_add(b, sum)
}
