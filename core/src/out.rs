//! Borrowed outputs of kernels. An output is row-major, and holds arbitrary values until the kernel fills it.

use std::{
    marker::PhantomData,
    ops::{Deref, DerefMut},
    slice,
};

use crate::{AnyView, DType, Element, Meta, Result, View, ensure, layout};

/// An output of any dtype.
#[derive(Debug)]
pub struct AnyOut<'a> {
    first: *mut u8,
    shape: &'a [usize],
    dtype: DType,
    memory: PhantomData<&'a mut [u8]>,
}

// SAFETY: an output is an exclusive borrow of plain numbers.
unsafe impl Send for AnyOut<'_> {}
// SAFETY: nothing is written through a shared reference without `unsafe`.
unsafe impl Sync for AnyOut<'_> {}

impl<'a> AnyOut<'a> {
    /// An output in raw memory.
    ///
    /// # Safety
    /// `shape` must pass [`layout::checked_count`], and `first` must point to that many valid, aligned elements that
    /// nothing else touches during `'a`.
    #[inline]
    pub unsafe fn from_raw(dtype: DType, first: *mut u8, shape: &'a [usize]) -> Self {
        Self { first, shape, dtype, memory: PhantomData }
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

    /// The dtype and shape.
    pub fn meta(&self) -> Meta {
        Meta::new(self.dtype, self.shape)
    }

    /// The address of the first element. Only valid elements may be written through it.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.first
    }

    /// The same output for a shorter time.
    #[inline]
    pub fn reborrow(&mut self) -> AnyOut<'_> {
        AnyOut { memory: PhantomData, ..*self }
    }

    /// What has been written so far, as an input.
    #[inline]
    pub fn as_view(&self) -> AnyView<'_> {
        // SAFETY: the elements are valid, and the shared borrow keeps them from being written.
        unsafe { AnyView::from_raw_row_major(self.dtype, self.first, self.shape) }
    }

    /// The same output with its element type named.
    #[inline]
    pub fn typed<T: Element>(self) -> Result<Out<'a, T>> {
        ensure!(self.dtype == T::DTYPE, DType, "the output is {}; expected {}", self.dtype, T::DTYPE);
        // SAFETY: the memory holds valid elements of this dtype, and is exclusively borrowed.
        let data = unsafe { slice::from_raw_parts_mut(self.first.cast::<T>(), self.len()) };
        Ok(Out { data, shape: self.shape })
    }
}

/// An output of `T`. It dereferences to the slice of its elements.
#[derive(Debug)]
pub struct Out<'a, T> {
    data: &'a mut [T],
    shape: &'a [usize],
}

impl<'a, T: Element> Out<'a, T> {
    /// An output that covers all of `data`.
    #[inline]
    pub fn new(data: &'a mut [T], shape: &'a [usize]) -> Result<Self> {
        View::new(data, shape)?;
        Ok(Self { data, shape })
    }

    /// The extent of each axis.
    #[inline]
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The elements, for as long as the output lives.
    #[inline]
    pub fn into_slice(self) -> &'a mut [T] {
        self.data
    }

    /// The same output for a shorter time.
    #[inline]
    pub fn reborrow(&mut self) -> Out<'_, T> {
        Out { data: self.data, shape: self.shape }
    }

    /// The same output with its dtype as a value.
    #[inline]
    pub fn erase(self) -> AnyOut<'a> {
        // SAFETY: the shape covers the borrowed slice exactly.
        unsafe { AnyOut::from_raw(T::DTYPE, self.data.as_mut_ptr().cast(), self.shape) }
    }
}

impl<T> Deref for Out<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        self.data
    }
}

impl<T> DerefMut for Out<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        self.data
    }
}

impl<'a, T: Element> From<Out<'a, T>> for AnyOut<'a> {
    #[inline]
    fn from(out: Out<'a, T>) -> Self {
        out.erase()
    }
}

/// An input and the output that may take over its buffer (the spec's `inplace`).
#[derive(Debug)]
pub struct InOut<'a, T> {
    /// The input, or `None` if `out` is its buffer and holds its values already.
    pub source: Option<View<'a, T>>,
    /// The output, which has the input's shape.
    pub out: Out<'a, T>,
}

/// Provides the memory of an output whose shape only the kernel knows.
pub trait Allocate {
    /// Memory for an output of this dtype and shape.
    fn allocate(&mut self, dtype: DType, shape: &[usize]) -> Result<AnyOut<'_>>;
}

/// An output with an extent that the kernel sets (the spec's `by_kernel()`).
pub struct LateOut<'a, T>(&'a mut dyn Allocate, PhantomData<T>);

impl<'a, T: Element> LateOut<'a, T> {
    /// An output that will take its memory from `allocator`.
    pub fn new(allocator: &'a mut dyn Allocate) -> Self {
        Self(allocator, PhantomData)
    }

    /// Fixes the shape and gets the memory. A kernel must call this even if the output is empty.
    pub fn allocate(self, shape: &[usize]) -> Result<Out<'a, T>> {
        layout::checked_count(shape, T::DTYPE)?;
        let out = self.0.allocate(T::DTYPE, shape)?;
        ensure!(out.shape() == shape, Shape, "the allocator gave shape {:?}; expected {shape:?}", out.shape());
        out.typed()
    }
}
