//! Tensors that own their memory on the CPU.

use std::{any::Any, sync::Arc};

use crate::{
    AnyOut, AnyView, DType, Dim, Element, Forms, Kind, Meta, Result, Scalar, Shape, View,
    buffer::Buffer,
    ensure, error,
    layout::{self, Geometry, Placement, Strides},
    match_dtype,
    program::Part,
};

/// What keeps a tensor's memory alive.
enum Owner {
    Buffer(#[expect(dead_code, reason = "held for its drop")] Buffer),
    /// A user's `Vec`.
    Vec(Box<dyn Any + Send + Sync>),
    /// Another library's memory. That library may still read it, so it is never written.
    Foreign(#[expect(dead_code, reason = "held for its drop")] Box<dyn Send + Sync>),
    /// The tensor that this one views, which is never a view itself.
    Base(Arc<Dense>),
    /// What a weight shares with its views.
    Weight(Arc<Weight>),
}

struct Weight {
    /// Held here, its memory is never any other tensor's alone, so nothing writes to it.
    _tensor: Arc<Dense>,
    forms: Forms,
}

impl Owner {
    #[inline]
    fn of_view(base: &Arc<Dense>) -> Self {
        match &base.owner {
            Self::Base(root) => Self::Base(root.clone()),
            Self::Weight(weight) => Self::Weight(weight.clone()),
            _ => Self::Base(base.clone()),
        }
    }
}

/// A strided tensor in CPU memory. Views share the memory of their base, and nothing writes to shared memory.
pub struct Dense {
    meta: Meta,
    strides: Strides,
    first: *mut u8,
    len: usize,
    contiguous: bool,
    owner: Owner,
}

// SAFETY: the memory is owned, and written only through `&mut self` while nothing else shares it.
unsafe impl Send for Dense {}
// SAFETY: as above.
unsafe impl Sync for Dense {}

fn known(shape: &Shape) -> Result<&[usize]> {
    shape.known().ok_or_else(|| error!(Shape, "a tensor with data cannot have the shape {shape}"))
}

/// Builds a tensor field by field, straight in its `Arc`. Moving a value that was just written stalls the processor,
/// and those stalls would be most of a small op's time. With no `strides`, it is row-major.
#[inline(always)]
fn share(
    dtype: DType,
    shape: &Shape,
    strides: Option<&Strides>,
    (first, len, contiguous): (*mut u8, usize, bool),
    owner: Owner,
) -> Arc<Dense> {
    let shared = Arc::<Dense>::new_uninit();
    let dense = Arc::as_ptr(&shared).cast_mut().cast::<Dense>();
    // SAFETY: nothing else has the `Arc` yet, and every field is written before it is assumed to be.
    unsafe {
        (&raw mut (*dense).meta.dtype).write(dtype);
        (&raw mut (*dense).meta.kind).write(Kind::Dense);
        shape.clone_to(&raw mut (*dense).meta.shape);
        match strides {
            Some(strides) => layout::clone_small_to(strides, &raw mut (*dense).strides),
            None => layout::row_major_to(shape.extents(), &raw mut (*dense).strides),
        }
        (&raw mut (*dense).first).write(first);
        (&raw mut (*dense).len).write(len);
        (&raw mut (*dense).contiguous).write(contiguous);
        (&raw mut (*dense).owner).write(owner);
        shared.assume_init()
    }
}

impl Dense {
    /// A row-major tensor with arbitrary values, for a kernel to fill.
    #[inline]
    pub fn allocate(dtype: DType, shape: Shape) -> Result<Self> {
        let len = layout::checked_count(known(&shape)?, dtype)?;
        let buffer = Buffer::new(dtype, len)?;
        Ok(Self::row_major(Meta::new(dtype, shape), buffer.as_ptr(), len, Owner::Buffer(buffer)))
    }

    /// [`allocate`](Self::allocate) into an `Arc`.
    pub fn allocate_shared(dtype: DType, shape: &Shape) -> Result<Arc<Self>> {
        let len = layout::checked_count(known(shape)?, dtype)?;
        let buffer = Buffer::new(dtype, len)?;
        Ok(share(dtype, shape, None, (buffer.as_ptr(), len, true), Owner::Buffer(buffer)))
    }

    /// [`allocate_shared`](Self::allocate_shared) with the shape of `like`, which needs few checks.
    #[inline(always)]
    pub fn allocate_like(dtype: DType, like: &Self) -> Result<Arc<Self>> {
        if !like.contiguous || dtype != like.dtype() {
            return Self::allocate_shared(dtype, &like.meta.shape);
        }
        let buffer = Buffer::new(dtype, like.len)?;
        let memory = (buffer.as_ptr(), like.len, true);
        Ok(share(dtype, &like.meta.shape, Some(&like.strides), memory, Owner::Buffer(buffer)))
    }

    #[inline]
    fn row_major(meta: Meta, first: *mut u8, len: usize, owner: Owner) -> Self {
        Self { strides: layout::row_major(meta.shape.extents()), meta, first, len, contiguous: true, owner }
    }

    /// Takes over `data`, without a copy.
    pub fn from_vec<T: Element>(mut data: Vec<T>, shape: &[usize]) -> Result<Self> {
        View::new(&data, shape)?;
        Ok(Self::row_major(
            Meta::new(T::DTYPE, shape),
            data.as_mut_ptr().cast(),
            data.len(),
            Owner::Vec(Box::new(data)),
        ))
    }

    /// A 1-D tensor on another library's memory, which `owner` keeps alive. It is never written.
    ///
    /// # Safety
    /// `first` must be aligned and not null, and point to `len` valid elements in one allocation, which nothing frees
    /// or writes until `owner` is dropped.
    pub unsafe fn from_foreign(dtype: DType, first: *const u8, len: usize, owner: Box<dyn Send + Sync>) -> Self {
        Self::row_major(Meta::new(dtype, &[len][..]), first.cast_mut(), len, Owner::Foreign(owner))
    }

    /// Gives back the `Vec` of [`from_vec`](Self::from_vec), in the order of memory, if the tensor alone holds it and
    /// has as many elements. Otherwise the tensor is returned.
    pub fn into_vec<T: Element>(mut self: Arc<Self>) -> Result<Vec<T>, Arc<Self>> {
        let (len, dtype) = (self.len, self.dtype());
        let data = match Arc::get_mut(&mut self).and_then(Self::sole_owner) {
            Some((Owner::Vec(data), held)) if held == len && dtype == T::DTYPE => {
                data.downcast_mut().map(std::mem::take)
            }
            _ => None,
        };
        data.ok_or(self)
    }

    /// Copies `data`.
    pub fn from_slice<T: Element>(data: &[T], shape: &[usize]) -> Result<Self> {
        View::new(data, shape)?;
        let mut dense = Self::allocate(T::DTYPE, shape.into())?;
        dense.out()?.typed()?.copy_from_slice(data);
        Ok(dense)
    }

    /// Copies row-major elements from their bytes, in the machine's byte order. Any nonzero byte is a true `bool`.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        let expected = layout::checked_count(shape, dtype)? * dtype.size();
        ensure!(bytes.len() == expected, Shape, "{dtype}{shape:?} takes {expected} bytes, but got {}", bytes.len());
        let dense = Self::allocate(dtype, shape.into())?;
        // SAFETY: the buffer is new and this long, and bools are made valid before anything reads them.
        let target = unsafe { std::slice::from_raw_parts_mut(dense.first, expected) };
        target.copy_from_slice(bytes);
        if dtype == DType::Bool {
            target.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(dense)
    }

    /// A 0-d tensor.
    pub fn scalar<T: Element>(value: T) -> Self {
        // As with a `Box`, running out of memory for one number ends the program.
        Self::from_slice(&[value], &[])
            .unwrap_or_else(|_| std::alloc::handle_alloc_error(std::alloc::Layout::new::<T>()))
    }

    /// A 0-d tensor. A number that `dtype` cannot hold is an error.
    pub fn from_scalar(value: Scalar, dtype: DType) -> Result<Self> {
        match_dtype!(dtype, T => Self::from_slice(&[value.to::<T>()?], &[]))
    }

    /// Another view of `base`'s memory. Leaving that memory is an error.
    pub fn place(base: &Arc<Self>, shape: Shape, placement: Placement) -> Result<Self> {
        Ok(Arc::into_inner(Self::place_shared(base, &shape, &placement)?).expect("the view is new"))
    }

    /// [`place`](Self::place) into an `Arc`.
    pub fn place_shared(base: &Arc<Self>, shape: &Shape, placement: &Placement) -> Result<Arc<Self>> {
        let view = base.view().place(known(shape)?, placement)?;
        let memory = (view.as_ptr().cast_mut(), view.len(), view.is_contiguous());
        Ok(share(base.dtype(), shape, Some(&placement.strides), memory, Owner::of_view(base)))
    }

    /// A view of one part of each complex number in `base`.
    pub fn part(base: &Arc<Self>, part: Part) -> Result<Arc<Self>> {
        ensure!(base.dtype().is_complex(), DType, "the tensor is {}; expected a complex dtype", base.dtype());
        let dtype = base.dtype().real();
        // The strides of an empty tensor and of an axis of extent 1 are arbitrary.
        let strides: Strides = base.strides.iter().map(|stride| stride.wrapping_mul(2)).collect();
        let first = base.first.wrapping_add(if base.is_empty() { 0 } else { part as usize * dtype.size() });
        let memory = (first, base.len, layout::is_row_major(base.shape(), &strides));
        Ok(share(dtype, &base.meta.shape, Some(&strides), memory, Owner::of_view(base)))
    }

    /// The same tensor as a weight, with no copy: its memory is never written again, so kernels may keep [`Forms`] of
    /// it, which are freed with the last of its views. Another library's memory is given back as it is, since only
    /// that library's word keeps it unchanged.
    pub fn into_weight(self: Arc<Self>) -> Arc<Self> {
        let root = if let Owner::Base(root) = &self.owner { root } else { &self };
        if matches!(root.owner, Owner::Foreign(_) | Owner::Weight(_)) {
            return self;
        }
        let owner = Owner::Weight(Arc::new(Weight { _tensor: self.clone(), forms: Forms::default() }));
        share(self.dtype(), &self.meta.shape, Some(&self.strides), (self.first, self.len, self.contiguous), owner)
    }

    /// The dtype and shape.
    #[inline]
    pub fn meta(&self) -> &Meta {
        &self.meta
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.meta.dtype
    }

    /// The extent of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.meta.shape.extents()
    }

    /// The shape and strides.
    #[inline]
    pub fn geometry(&self) -> Geometry<'_> {
        Geometry { shape: self.shape(), strides: &self.strides }
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether the elements lie in row-major order with no gaps.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.contiguous
    }

    /// The tensor as a kernel's input.
    #[inline]
    pub fn view(&self) -> AnyView<'_> {
        // SAFETY: the layout was checked when the tensor was made, and the borrow keeps the memory alive and unwritten.
        let mut view = unsafe {
            if self.contiguous {
                AnyView::from_raw_row_major(self.dtype(), self.first, self.shape())
            } else {
                AnyView::from_raw(self.dtype(), self.first, self.shape(), &self.strides)
            }
        };
        if let Owner::Weight(weight) = &self.owner {
            view.forms = Some(&weight.forms);
        }
        view
    }

    /// The address of the first element.
    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.first
    }

    /// What owns the memory and how many elements that has, unless another tensor or library can reach it.
    #[inline]
    fn sole_owner(&mut self) -> Option<(&mut Owner, usize)> {
        let (owner, len) = match &mut self.owner {
            Owner::Base(base) => Arc::get_mut(base).map(|base| (&mut base.owner, base.len))?,
            owner => (owner, self.len),
        };
        (!matches!(owner, Owner::Foreign(_) | Owner::Weight(_))).then_some((owner, len))
    }

    /// Whether no other tensor or library can reach this tensor's memory.
    pub fn is_unshared(&mut self) -> bool {
        self.sole_owner().is_some()
    }

    /// Whether the tensor can be a kernel's output: it is contiguous, and alone in holding all of its memory.
    #[inline]
    pub fn is_writable(&mut self) -> bool {
        let len = self.len;
        self.contiguous && self.sole_owner().is_some_and(|(_, held)| held == len)
    }

    /// The tensor as a kernel's output, if it [is writable](Self::is_writable).
    #[inline]
    pub fn out(&mut self) -> Result<AnyOut<'_>> {
        ensure!(self.is_writable(), Argument, "a tensor that is strided or shares its memory cannot be written");
        // SAFETY: the memory is row-major and ours alone, and the borrow keeps it so.
        Ok(unsafe { AnyOut::from_raw(self.dtype(), self.first, self.shape()) })
    }
}

/// Some rows of a tensor that is zero elsewhere. A row may be listed more than once, and then stands for the sum.
pub struct SelectedRows {
    meta: Meta,
    rows: Arc<Dense>,
    values: Arc<Dense>,
}

impl SelectedRows {
    /// Row `i` of `values` is row `rows[i]` of a tensor with `height` rows. `rows` is 1-D `int64`.
    pub fn new(rows: Arc<Dense>, values: Arc<Dense>, height: usize) -> Result<Self> {
        let listed = rows.view().typed::<i64>().map_err(|error| error.context("`rows`"))?;
        ensure!(
            listed.rank() == 1 && values.shape().first() == Some(&listed.len()),
            Shape,
            "`rows` is {} and `values` is {}; expected one index for each row of values",
            rows.meta,
            values.meta
        );
        if let Some(row) = listed.to_vec()?.into_iter().find(|&row| !usize::try_from(row).is_ok_and(|row| row < height))
        {
            return Err(error!(Index, "`rows` holds {row}; expected at least 0 and less than {height}"));
        }
        let shape = values.meta.shape.with(0, Dim::new(height));
        layout::checked_count(shape.extents(), values.dtype())?;
        Ok(Self { meta: Meta { dtype: values.dtype(), shape, kind: Kind::SelectedRows }, rows, values })
    }

    /// The dtype, and the shape at full height.
    pub fn meta(&self) -> &Meta {
        &self.meta
    }

    /// The index of each stored row.
    pub fn rows(&self) -> &Arc<Dense> {
        &self.rows
    }

    /// The stored rows.
    pub fn values(&self) -> &Arc<Dense> {
        &self.values
    }
}
