//! Borrowed matrices. Each constructor checks its bounds once, so that inner loops need not.

use std::{marker::PhantomData, ops::Range};

use opsmith_core::layout;

use crate::prelude::*;

/// A borrowed matrix of any dtype, at any strides.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    pub(super) first: *const u8,
    pub(super) dtype: DType,
    pub(super) rows: usize,
    pub(super) cols: usize,
    /// In bytes, as is `col_step`.
    pub(super) row_step: isize,
    pub(super) col_step: isize,
    memory: PhantomData<&'a [u8]>,
}

// SAFETY: a matrix is a shared borrow of plain numbers.
unsafe impl Sync for Matrix<'_> {}
// SAFETY: as above.
unsafe impl Send for Matrix<'_> {}

impl<'a> Matrix<'a> {
    /// The matrix that a 2-D view shows.
    #[inline]
    pub fn new(view: impl Into<AnyView<'a>>) -> Result<Self> {
        let view = view.into();
        let &[rows, cols] = view.shape() else {
            bail!(Shape, "the matrix has shape {:?}; expected 2 axes", view.shape())
        };
        let strides = if view.is_contiguous() { [cols as isize, 1] } else { [view.strides()[0], view.strides()[1]] };
        Ok(Self::at(view.as_ptr(), view.dtype(), [rows, cols], strides))
    }

    /// `rows` runs of `cols` elements that start `pitch` apart in `data`.
    ///
    /// # Panics
    /// If they do not fit in `data`.
    #[inline]
    pub fn of_rows<T: Element>(data: &'a [T], rows: usize, cols: usize, pitch: usize) -> Self {
        assert_fits(data.len(), rows, cols, pitch);
        Self::at(data.as_ptr().cast(), T::DTYPE, [rows, cols], [pitch as isize, 1])
    }

    /// The elements of a contiguous view, in rows of `cols`.
    ///
    /// # Panics
    /// If the view is not contiguous, or `cols` is 0.
    #[inline]
    pub(crate) fn flat(view: AnyView<'a>, cols: usize) -> Self {
        assert!(view.is_contiguous(), "the view has gaps");
        Self::at(view.as_ptr(), view.dtype(), [view.len() / cols, cols], [cols as isize, 1])
    }

    /// An axis of extent 1 is given the unit stride, so that it never rules out a fast path.
    #[inline]
    fn at(first: *const u8, dtype: DType, [rows, cols]: [usize; 2], strides: [isize; 2]) -> Self {
        let step = |extent, stride: isize| (dtype.size() as isize).wrapping_mul(if extent > 1 { stride } else { 1 });
        let (row_step, col_step) = (step(rows, strides[0]), step(cols, strides[1]));
        Self { first, dtype, rows, cols, row_step, col_step, memory: PhantomData }
    }

    /// The numbers of rows and columns.
    #[inline]
    pub fn shape(&self) -> [usize; 2] {
        [self.rows, self.cols]
    }

    /// The transpose.
    #[inline]
    pub fn transposed(self) -> Self {
        Self { rows: self.cols, cols: self.rows, row_step: self.col_step, col_step: self.row_step, ..self }
    }

    /// Some rows and columns.
    ///
    /// # Panics
    /// If they are out of range.
    #[inline]
    pub fn block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        assert!(rows.end <= self.rows && cols.end <= self.cols, "the block leaves its matrix");
        Self { first: self.address(rows.start, cols.start), rows: rows.len(), cols: cols.len(), ..self }
    }

    /// Some rows, whole.
    #[inline]
    pub(crate) fn rows(self, rows: Range<usize>) -> Self {
        self.block(rows, 0..self.cols)
    }

    /// Whether the elements of a row are neighbours in memory.
    #[inline]
    pub(crate) fn has_dense_rows(&self) -> bool {
        self.col_step == self.dtype.size() as isize
    }

    /// What tells this matrix from others in the same memory.
    pub(crate) fn key(&self) -> [usize; 5] {
        [self.first.addr(), self.rows, self.cols, self.row_step as usize, self.col_step as usize]
    }

    /// Whether this holds `T`, in dense rows that are close enough not to crowd a few sets of the cache.
    #[inline]
    pub(crate) fn is_compact<T: Element>(&self) -> bool {
        self.dtype == T::DTYPE
            && self.has_dense_rows()
            && self.row_step.unsigned_abs() <= 2 * self.cols * size_of::<T>()
    }

    #[inline(always)]
    pub(super) fn address(&self, row: usize, col: usize) -> *const u8 {
        let down = self.row_step.wrapping_mul(row as isize);
        self.first.wrapping_offset(down).wrapping_offset(self.col_step.wrapping_mul(col as isize))
    }
}

#[inline]
fn assert_fits(len: usize, rows: usize, cols: usize, pitch: usize) {
    let fits = rows == 0 || cols == 0 || (rows - 1).saturating_mul(pitch).saturating_add(cols) <= len;
    assert!(fits, "the matrix leaves its slice");
}

/// Matrices of one shape and strides, at strided offsets: the last two axes of a tensor.
#[derive(Clone)]
pub(crate) struct Matrices<'a> {
    pub(super) first: Matrix<'a>,
    shape: Extents,
    strides: Strides,
}

impl<'a> Matrices<'a> {
    /// The matrices of `view`, broadcast to `shape`, which has two axes or more.
    pub(crate) fn broadcast(view: AnyView<'a>, shape: &[usize]) -> Result<Self> {
        let strides = layout::broadcast_strides(view.shape(), &view.strides(), shape)?;
        // SAFETY: a broadcast reaches no element that the view does not.
        Ok(unsafe { Self::from_raw(view.as_ptr(), view.dtype(), shape, &strides) })
    }

    /// The matrices of a contiguous `view` that is read as `shape`, whose first axis is broadcast to `count`.
    pub(crate) fn reshaped(view: AnyView<'a>, shape: [usize; 4], count: usize) -> Result<Self> {
        ensure!(view.is_contiguous() && view.len() == shape.iter().product(), Shape, "{} is no {shape:?}", view.meta());
        let full = [count, shape[1], shape[2], shape[3]];
        let strides = layout::broadcast_strides(&shape, &layout::row_major(&shape), &full)?;
        // SAFETY: a broadcast reaches no element that the view does not.
        Ok(unsafe { Self::from_raw(view.as_ptr(), view.dtype(), &full, &strides) })
    }

    /// The matrices of a tensor in `data` with two leading axes.
    pub(crate) fn strided<T: Element>(data: &'a [T], shape: [usize; 4], strides: [usize; 4]) -> Result<Self> {
        let placement = Placement::new(strides.into_iter().map(|stride| stride as isize).collect());
        placement.check(&shape, 0..data.len() as isize)?;
        // SAFETY: the tensor was just checked to stay within the slice.
        Ok(unsafe { Self::from_raw(data.as_ptr().cast(), T::DTYPE, &shape, &placement.strides) })
    }

    /// # Safety
    /// Every element that `shape` and `strides` reach from `first` must be readable during `'a`.
    #[inline]
    pub(super) unsafe fn from_raw(first: *const u8, dtype: DType, shape: &[usize], strides: &[isize]) -> Self {
        let leading = shape.len() - 2;
        Self {
            first: Matrix::at(
                first,
                dtype,
                [shape[leading], shape[leading + 1]],
                [strides[leading], strides[leading + 1]],
            ),
            shape: shape[..leading].iter().copied().collect(),
            strides: strides[..leading].iter().copied().collect(),
        }
    }

    /// The matrix that comes at `index` in row-major order.
    #[inline]
    pub(crate) fn at(&self, index: usize) -> Matrix<'a> {
        assert!(index < self.shape.iter().product(), "the index leaves its batch");
        let offset =
            layout::offset_of(&self.shape, &self.strides, index).wrapping_mul(self.first.dtype.size() as isize);
        Matrix { first: self.first.first.wrapping_offset(offset), ..self.first }
    }

    /// The matrices that come at `indices`, without a division for each.
    #[inline(always)]
    pub(crate) fn each(&self, indices: Range<usize>) -> impl Iterator<Item = Matrix<'a>> {
        assert!(indices.end <= self.shape.iter().product(), "the indices leave their batch");
        let (first, size) = (self.first, self.first.dtype.size() as isize);
        layout::Offsets::new(&self.shape, &self.strides, indices)
            .map(move |offset| Matrix { first: first.first.wrapping_offset(offset.wrapping_mul(size)), ..first })
    }
}

impl<'a> From<Matrix<'a>> for Matrices<'a> {
    #[inline]
    fn from(first: Matrix<'a>) -> Self {
        Self { first, shape: Extents::new(), strides: Strides::new() }
    }
}

/// A matrix to write, whose rows are dense.
pub(crate) struct MatrixMut<'a, T> {
    pub(super) first: *mut T,
    pub(super) rows: usize,
    pub(super) cols: usize,
    /// In elements.
    pub(super) pitch: usize,
    memory: PhantomData<&'a mut [T]>,
}

// SAFETY: nothing is written through a shared reference without `unsafe`.
unsafe impl<T: Send> Sync for MatrixMut<'_, T> {}

impl<'a, T: Element> MatrixMut<'a, T> {
    /// `rows` runs of `cols` elements that start `pitch` apart in `data`.
    #[inline]
    pub(crate) fn new(data: &'a mut [T], rows: usize, cols: usize, pitch: usize) -> Self {
        assert_fits(data.len(), rows, cols, pitch);
        Self { first: data.as_mut_ptr(), rows, cols, pitch, memory: PhantomData }
    }

    /// [`new`](Self::new) from `start` on in a slice that threads share.
    ///
    /// # Safety
    /// Nothing else may use these elements while the matrix lives.
    #[inline]
    pub(crate) unsafe fn shared(
        data: &SharedSlice<'a, T>,
        start: usize,
        rows: usize,
        cols: usize,
        pitch: usize,
    ) -> Self {
        let end = start + rows.saturating_sub(1) * pitch + cols;
        // SAFETY: an empty part overlaps nothing, and taking it checks the bound.
        unsafe { data.part(end..end) };
        Self { first: data.as_mut_ptr().wrapping_add(start), rows, cols, pitch, memory: PhantomData }
    }

    /// The numbers of rows and columns.
    #[inline]
    pub(crate) fn shape(&self) -> [usize; 2] {
        [self.rows, self.cols]
    }

    /// Some rows, whole.
    #[inline]
    pub(crate) fn rows(&mut self, rows: Range<usize>) -> MatrixMut<'_, T> {
        self.block(rows, 0..self.cols)
    }

    /// The elements of each row.
    #[inline(always)]
    pub(crate) fn into_rows(self) -> impl Iterator<Item = &'a mut [T]> {
        assert!(self.cols > 0 && self.cols <= self.pitch, "the rows overlap");
        // SAFETY: the rows are in bounds and disjoint, and each is handed out once.
        (0..self.rows)
            .map(move |row| unsafe { std::slice::from_raw_parts_mut(self.first.add(row * self.pitch), self.cols) })
    }

    /// Some rows and columns.
    #[inline]
    pub(crate) fn block(&mut self, rows: Range<usize>, cols: Range<usize>) -> MatrixMut<'_, T> {
        // SAFETY: the whole is borrowed exclusively for as long as the block lives.
        unsafe { self.shared_block(rows, cols) }
    }

    /// A block for one of the threads that share this matrix.
    ///
    /// # Safety
    /// Blocks that are alive at the same time must not overlap.
    #[inline]
    pub(crate) unsafe fn shared_block(&self, rows: Range<usize>, cols: Range<usize>) -> MatrixMut<'_, T> {
        assert!(rows.end <= self.rows && cols.end <= self.cols, "the block leaves its matrix");
        let first = self.first.wrapping_add(rows.start * self.pitch + cols.start);
        MatrixMut { first, rows: rows.len(), cols: cols.len(), pitch: self.pitch, memory: PhantomData }
    }

    /// The elements of one row.
    #[inline(always)]
    pub(crate) fn row(&mut self, row: usize) -> &mut [T] {
        assert!(row < self.rows && self.cols > 0, "the row leaves its matrix");
        // SAFETY: the row is in bounds, and borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.first.add(row * self.pitch), self.cols) }
    }
}

/// `range` in consecutive pieces of `size`, and what is left.
#[inline(always)]
pub(crate) fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    // `step_by` would divide, which shows in the cost of a small product.
    let mut start = range.start;
    std::iter::from_fn(
        #[inline(always)]
        move || {
            let piece = start..range.end.min(start.saturating_add(size));
            start = piece.end;
            (!piece.is_empty()).then_some(piece)
        },
    )
}

/// `count` runs of `len` elements that start `pitch` apart in `data`.
#[inline(always)]
pub(crate) fn runs<T>(data: &[T], count: usize, len: usize, pitch: usize) -> impl Iterator<Item = &[T]> {
    assert_fits(data.len(), count, len.max(1), pitch);
    // SAFETY: every run was just checked to be in bounds.
    (0..count).map(move |run| unsafe { data.get_unchecked(run * pitch..run * pitch + len) })
}

/// Piece `index` of `0..len`, cut at multiples of `unit` into `parts` that are as even as can be.
#[inline]
pub(crate) fn share(len: usize, unit: usize, parts: usize, index: usize) -> Range<usize> {
    if parts == 1 {
        return 0..len;
    }
    let units = len.div_ceil(unit);
    let boundary = |index: usize| ((units / parts * index + (units % parts * index).div_ceil(parts)) * unit).min(len);
    boundary(index)..boundary(index + 1)
}
