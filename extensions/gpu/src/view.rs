//! Strided views of a device's memory.

use std::sync::Arc;

use opsmith::{
    DType, Result,
    runtime::{
        DeviceTensor,
        layout::{self, Extents, Placement, Strides},
    },
};

use crate::{Stream, memory::Memory};

/// A tensor as a [`Formula`](crate::Formula) reads or writes it. Every element lies within its memory.
#[derive(Clone)]
pub struct View {
    pub(crate) memory: Arc<Memory>,
    pub(crate) dtype: DType,
    pub(crate) shape: Extents,
    pub(crate) strides: Strides,
    pub(crate) offset: isize,
}

impl From<&DeviceTensor> for View {
    fn from(tensor: &DeviceTensor) -> Self {
        Self::new(Memory::of(tensor.memory()), tensor.dtype(), tensor.shape(), tensor.placement())
    }
}

impl From<&View> for View {
    fn from(view: &View) -> Self {
        view.clone()
    }
}

impl View {
    pub(crate) fn new(memory: Arc<Memory>, dtype: DType, shape: &[usize], placement: &Placement) -> Self {
        Self { memory, dtype, shape: shape.into(), strides: placement.strides.clone(), offset: placement.offset }
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(crate) fn is_row_major(&self) -> bool {
        layout::is_row_major(&self.shape, &self.strides)
    }

    /// Whether the view fills its memory, with the axes in `order` from the slowest to the fastest.
    pub(crate) fn fills_in(&self, order: &[usize]) -> bool {
        let ordered = self.permuted(order);
        let bytes = ordered.shape.iter().fold(self.dtype.size(), |bytes, &extent| bytes.saturating_mul(extent));
        self.offset == 0 && bytes == self.memory.len && ordered.is_row_major()
    }

    /// The same bytes as ints, which no device changes on the way.
    pub(crate) fn bits(self) -> Self {
        let dtype = match self.dtype.size() {
            1 => DType::UInt8,
            2 => DType::Int16,
            4 => DType::Int32,
            8 => DType::Int64,
            _ => self.dtype,
        };
        Self { dtype, ..self }
    }

    /// Only the axes in `order`, at the first position along the others.
    pub(crate) fn permuted(&self, order: &[usize]) -> Self {
        let (shape, strides) = order.iter().map(|&axis| (self.shape[axis], self.strides[axis])).unzip();
        Self { shape, strides, ..self.clone() }
    }

    /// Each axis at its place in `places`, among `rank` of which the others have extent 1.
    pub(crate) fn spread(&self, places: &[usize], rank: usize) -> Self {
        let (mut shape, mut strides) = (Extents::from_elem(1, rank), Strides::from_elem(0, rank));
        for (own, &place) in places.iter().enumerate() {
            (shape[place], strides[place]) = (self.shape[own], self.strides[own]);
        }
        Self { shape, strides, ..self.clone() }
    }

    /// With axes of extent 1 in front, up to `rank`.
    pub(crate) fn raised(&self, rank: usize) -> Self {
        let own = self.shape.len();
        self.spread(&Extents::from_iter(rank.saturating_sub(own)..rank.max(own)), rank.max(own))
    }

    /// `axis` as two, of which the second has `extent`.
    pub(crate) fn split(mut self, axis: usize, [count, extent]: [usize; 2]) -> Self {
        let stride = self.strides[axis];
        (self.shape[axis], self.strides[axis]) = (count, stride.wrapping_mul(extent as isize));
        self.shape.insert(axis + 1, extent);
        self.strides.insert(axis + 1, stride);
        self
    }

    /// `len` positions along `axis`, from `start`.
    pub(crate) fn narrowed(&self, axis: usize, start: usize, len: usize) -> Self {
        let mut view = self.clone();
        view.shape[axis] = len;
        view.offset = view.offset.wrapping_add(self.strides[axis].wrapping_mul(start as isize));
        view
    }

    /// With `axis`, which is not empty, from its end to its start.
    pub(crate) fn reversed(mut self, axis: usize) -> Self {
        self.offset += self.strides[axis] * (self.shape[axis] as isize - 1);
        self.strides[axis] = -self.strides[axis];
        self
    }

    /// The real and the imaginary parts of a complex view.
    pub(crate) fn parts(&self) -> [Self; 2] {
        let strides: Strides = self.strides.iter().map(|stride| stride.wrapping_mul(2)).collect();
        [0, 1].map(|part| Self {
            dtype: self.dtype.real(),
            strides: strides.clone(),
            offset: 2 * self.offset + part,
            ..self.clone()
        })
    }

    /// A row-major view as another `shape` with as many elements.
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Self {
        debug_assert!(self.is_row_major());
        Self { shape: shape.into(), strides: layout::row_major(shape), ..self.clone() }
    }
}

impl Stream {
    /// New row-major memory, for a value between two of a kernel's launches.
    pub fn temporary(&'static self, dtype: DType, shape: &[usize]) -> Result<View> {
        let bytes = shape.iter().fold(dtype.size(), |bytes, &extent| bytes.saturating_mul(extent));
        Ok(View::new(Arc::new(Memory::allocate(self, bytes)?), dtype, shape, &Placement::new(layout::row_major(shape))))
    }

    /// A [`temporary`](Self::temporary) with the axes of `shape` that are in `order`, laid out in that order. The
    /// others have extent 1.
    pub(crate) fn temporary_in(&'static self, dtype: DType, shape: &[usize], order: &[usize]) -> Result<View> {
        let extents: Extents = order.iter().map(|&axis| shape[axis]).collect();
        Ok(self.temporary(dtype, &extents)?.spread(order, shape.len()))
    }
}
