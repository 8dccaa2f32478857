//! Borrowed, strided inputs of kernels.

use std::{marker::PhantomData, ops::Deref, slice};

use crate::{
    DType, Element, Forms, Meta, Result, Scalar, ensure,
    layout::{self, Geometry, Offsets, Placement},
    match_dtype,
};

/// A borrowed tensor of any dtype, at any strides. Every offset that its shape and strides reach is readable.
#[derive(Clone, Copy, Debug)]
pub struct AnyView<'a> {
    first: *const u8,
    shape: &'a [usize],
    /// `None` stands for row-major strides, so that a plain slice needs none stored.
    strides: Option<&'a [isize]>,
    pub(crate) forms: Option<&'a Forms>,
    dtype: DType,
    contiguous: bool,
}

// SAFETY: a view is a shared borrow of plain numbers.
unsafe impl Send for AnyView<'_> {}
// SAFETY: as above.
unsafe impl Sync for AnyView<'_> {}

impl<'a> AnyView<'a> {
    /// A view of raw memory.
    ///
    /// # Safety
    /// `shape` must pass [`layout::checked_count`] and have a stride for each axis. All memory between the lowest and
    /// highest offsets that they reach from `first` must hold valid, aligned elements that nothing writes during `'a`.
    /// `first` must be aligned and not null even if the view is empty.
    #[inline]
    pub unsafe fn from_raw(dtype: DType, first: *const u8, shape: &'a [usize], strides: &'a [isize]) -> Self {
        Self {
            first,
            shape,
            strides: Some(strides),
            forms: None,
            dtype,
            contiguous: layout::is_row_major(shape, strides),
        }
    }

    /// [`from_raw`](Self::from_raw) for row-major memory.
    ///
    /// # Safety
    /// As for `from_raw`.
    #[inline]
    pub unsafe fn from_raw_row_major(dtype: DType, first: *const u8, shape: &'a [usize]) -> Self {
        Self { first, shape, strides: None, forms: None, dtype, contiguous: true }
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extent of each axis.
    #[inline]
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The step along each axis, in elements. Any of them may be zero or negative.
    #[inline]
    pub fn strides(&self) -> layout::Strides {
        self.strides.map_or_else(|| layout::row_major(self.shape), |strides| layout::copy_small(strides, 0))
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Whether the elements lie in row-major order with no gaps.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.contiguous
    }

    /// The address of the element whose indices are all zero.
    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.first
    }

    /// Where a kernel may keep what it derives from this view, if it is one of a [weight](crate::Dense::into_weight).
    #[inline]
    pub fn forms(&self) -> Option<&'a Forms> {
        self.forms
    }

    /// The dtype and shape.
    pub fn meta(&self) -> Meta {
        Meta::new(self.dtype, self.shape)
    }

    /// The bytes of a contiguous view.
    #[inline]
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        // SAFETY: a contiguous view reaches exactly `len` elements from `first`, and no element type has padding.
        self.contiguous.then(|| unsafe { slice::from_raw_parts(self.first, self.len() * self.dtype.size()) })
    }

    /// The same view with its element type named.
    #[inline]
    pub fn typed<T: Element>(self) -> Result<View<'a, T>> {
        ensure!(self.dtype == T::DTYPE, DType, "the tensor is {}; expected {}", self.dtype, T::DTYPE);
        Ok(View(self, PhantomData))
    }

    /// [`typed`](Self::typed) for a list.
    pub fn all_typed<'s, T: Element>(views: &'s [Self]) -> Result<&'s [View<'a, T>]> {
        views.iter().try_for_each(|view| view.typed::<T>().map(drop))?;
        // SAFETY: `View` is `repr(transparent)` over `AnyView`, and each dtype was just checked.
        Ok(unsafe { slice::from_raw_parts(views.as_ptr().cast(), views.len()) })
    }

    /// Another view of the same memory: a part, a permutation or a broadcast. Leaving that memory is an error.
    #[inline]
    pub fn place<'b>(&self, shape: &'b [usize], placement: &'b Placement) -> Result<AnyView<'b>>
    where
        'a: 'b,
    {
        let count = layout::checked_count(shape, self.dtype)?;
        placement.check(shape, self.reach())?;
        let offset = if count == 0 { 0 } else { placement.offset * self.dtype.size() as isize };
        // SAFETY: the new view was just checked to stay within this one's reach.
        let view = unsafe { AnyView::from_raw(self.dtype, self.first.offset(offset), shape, &placement.strides) };
        Ok(AnyView { forms: self.forms, ..view })
    }

    /// Calls `f` with the shape and strides.
    pub fn with_geometry<R>(&self, f: impl FnOnce(Geometry) -> R) -> R {
        f(Geometry { shape: self.shape, strides: &self.strides() })
    }

    /// The element at `position` in row-major order, if there is one. Slow; for single values and tests.
    pub fn scalar_at(&self, position: usize) -> Option<Scalar> {
        match_dtype!(self.dtype, T => Some(View::<T>(*self, PhantomData).get(position)?.to_scalar()))
    }

    #[inline]
    fn reach(&self) -> std::ops::Range<isize> {
        match self.strides {
            Some(strides) => layout::reach(self.shape, strides).unwrap_or(0..0),
            None => 0..self.len() as isize,
        }
    }
}

/// A borrowed tensor of `T`, at any strides. It dereferences to [`AnyView`] for its shape and strides.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct View<'a, T>(AnyView<'a>, PhantomData<&'a [T]>);

impl<'a, T: Element> View<'a, T> {
    /// A row-major view of all of `data`.
    #[inline]
    pub fn new(data: &'a [T], shape: &'a [usize]) -> Result<Self> {
        let count = layout::checked_count(shape, T::DTYPE)?;
        ensure!(count == data.len(), Shape, "shape {shape:?} has {count} elements, but the data has {}", data.len());
        // SAFETY: the shape covers the borrowed slice exactly.
        Ok(Self(unsafe { AnyView::from_raw_row_major(T::DTYPE, data.as_ptr().cast(), shape) }, PhantomData))
    }

    /// A strided view of `data`, with the placement's offset counted from the start of the slice.
    pub fn strided(data: &'a [T], shape: &'a [usize], placement: &'a Placement) -> Result<Self> {
        let count = layout::checked_count(shape, T::DTYPE)?;
        placement.check(shape, 0..data.len() as isize)?;
        let first = data.as_ptr().wrapping_offset(if count == 0 { 0 } else { placement.offset });
        // SAFETY: the view was just checked to stay within the borrowed slice.
        Ok(Self(unsafe { AnyView::from_raw(T::DTYPE, first.cast(), shape, &placement.strides) }, PhantomData))
    }

    /// The same view with its dtype as a value.
    #[inline]
    pub fn erase(self) -> AnyView<'a> {
        self.0
    }

    /// The elements of a contiguous view.
    #[inline]
    pub fn as_slice(&self) -> Option<&'a [T]> {
        self.0.contiguous.then(|| self.memory().0)
    }

    /// All the memory that the view spans, and where in it the first element is: safe access at any strides.
    #[inline]
    pub fn memory(&self) -> (&'a [T], usize) {
        let reach = self.0.reach();
        // SAFETY: a view's whole reach is valid and unwritten during `'a`.
        let all = unsafe { slice::from_raw_parts(self.0.first.cast::<T>().offset(reach.start), reach.len()) };
        (all, reach.start.unsigned_abs())
    }

    /// The element at `position` in row-major order, if there is one. Slow; for single values and tests.
    pub fn get(&self, position: usize) -> Option<T> {
        let (memory, first) = self.memory();
        let offset = || layout::offset_of(self.shape(), &self.strides(), position);
        (position < self.len()).then(|| memory[first.wrapping_add_signed(offset())])
    }

    /// The elements in row-major order.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut elements = Vec::new();
        let reserved = elements.try_reserve_exact(self.len());
        ensure!(reserved.is_ok(), Memory, "cannot allocate a copy of a {} tensor", self.meta());
        let (memory, first) = self.memory();
        match self.as_slice() {
            Some(all) => elements.extend_from_slice(all),
            None => elements.extend(
                Offsets::new(self.shape(), &self.strides(), 0..self.len())
                    .map(|offset| memory[first.wrapping_add_signed(offset)]),
            ),
        }
        Ok(elements)
    }
}

impl<'a, T> Deref for View<'a, T> {
    type Target = AnyView<'a>;

    #[inline]
    fn deref(&self) -> &AnyView<'a> {
        &self.0
    }
}

impl<'a, T> From<View<'a, T>> for AnyView<'a> {
    #[inline]
    fn from(view: View<'a, T>) -> Self {
        view.0
    }
}
