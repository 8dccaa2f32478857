//! The value inside a `Tensor`.

use std::{fmt, sync::Arc};

use opsmith_core::{
    AnyView, DType, Dense, Element, Kind, Meta, Result, Scalar, SelectedRows, Shape, bail, ensure, error,
};

use crate::{
    Device, DeviceTensor,
    fusion::Lane,
    tape::{self, Edge},
    trace::Traced,
};

/// A tensor of which only the description is kept, since nothing reads its data.
#[derive(Clone, Debug)]
pub struct Hollow {
    /// The dtype and shape.
    pub meta: Meta,
    /// Where the tensor was.
    pub device: Device,
}

/// What a [`Value`] holds.
#[derive(Clone)]
pub enum Data {
    /// Elements in CPU memory.
    Dense(Arc<Dense>),
    /// Some rows, in CPU memory.
    Rows(Arc<SelectedRows>),
    /// Elements in a device's memory.
    Device(Arc<DeviceTensor>),
    /// A value of a graph that is being traced.
    Traced(Arc<Traced>),
    /// A value of a program that is being fused.
    Lane(Lane),
    /// No elements at all.
    Hollow(Arc<Hollow>),
}

impl Data {
    /// The dtype and shape.
    #[inline]
    pub fn meta(&self) -> &Meta {
        match self {
            Self::Dense(dense) => dense.meta(),
            Self::Rows(rows) => rows.meta(),
            Self::Device(tensor) => tensor.meta(),
            Self::Traced(traced) => &traced.meta,
            Self::Lane(lane) => lane.meta(),
            Self::Hollow(hollow) => &hollow.meta,
        }
    }

    /// Where the elements are.
    #[inline]
    pub fn device(&self) -> &Device {
        match self {
            Self::Device(tensor) => tensor.device(),
            Self::Hollow(hollow) => &hollow.device,
            _ => const { &Device::CPU },
        }
    }
}

/// A tensor's data, and its place on the tape if it is tracked. Cloning it copies no element.
#[derive(Clone)]
pub struct Value {
    pub(crate) data: Data,
    pub(crate) edge: Option<Edge>,
}

impl From<Data> for Value {
    #[inline]
    fn from(data: Data) -> Self {
        Self { data, edge: None }
    }
}

impl From<Dense> for Value {
    #[inline]
    fn from(dense: Dense) -> Self {
        Data::Dense(Arc::new(dense)).into()
    }
}

impl Value {
    /// A value with this description and no data, for arguments that are `shape_only`.
    pub fn hollow(meta: Meta, device: Device) -> Self {
        Data::Hollow(Arc::new(Hollow { meta, device })).into()
    }

    /// What the value holds.
    #[inline]
    pub fn data(&self) -> &Data {
        &self.data
    }

    /// What the value holds, without its place on the tape.
    #[inline]
    pub fn into_data(self) -> Data {
        self.data
    }

    /// The same value off the tape, which if it is dense and on the CPU is now a [weight](Dense::into_weight).
    pub fn into_weight(self) -> Self {
        match self.into_data() {
            Data::Dense(dense) => Data::Dense(dense.into_weight()).into(),
            other => other.into(),
        }
    }

    /// The dtype, shape and kind.
    #[inline]
    pub fn meta(&self) -> &Meta {
        self.data.meta()
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.meta().dtype
    }

    /// The shape, which may have unknown parts while a graph is traced.
    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.meta().shape
    }

    /// The extent of each axis. An unknown one is an error.
    pub fn dims(&self) -> Result<&[usize]> {
        self.shape().known().ok_or_else(|| error!(Undecided, "the shape {} is not known yet", self.shape()))
    }

    /// Where the elements are.
    #[inline]
    pub fn device(&self) -> &Device {
        self.data.device()
    }

    /// Whether this is a SelectedRows.
    #[inline]
    pub fn is_sparse(&self) -> bool {
        self.meta().kind == Kind::SelectedRows
    }

    /// Whether this is a value of a graph that is being traced, and so has no data.
    #[inline]
    pub fn is_traced(&self) -> bool {
        matches!(self.data, Data::Traced(_))
    }

    /// Whether gradients can flow to or through this tensor.
    #[inline]
    pub fn is_tracked(&self) -> bool {
        self.edge.is_some()
    }

    /// The tensor's place on the tape.
    #[inline]
    pub fn edge(&self) -> Option<&Edge> {
        self.edge.as_ref()
    }

    /// The storage of a dense tensor on the CPU.
    #[inline]
    pub fn dense(&self) -> Result<&Arc<Dense>> {
        match &self.data {
            Data::Dense(dense) => Ok(dense),
            Data::Rows(_) => bail!(Unsupported, "the tensor is a SelectedRows; call `to_dense` first"),
            Data::Device(tensor) => bail!(Device, "the tensor is on {}; move it to the CPU first", tensor.device()),
            Data::Traced(_) => {
                bail!(Undecided, "a traced tensor has no data until the graph runs; to branch on its value, use `cond`")
            }
            Data::Lane(_) | Data::Hollow(_) => bail!(Argument, "only the shape of this tensor was kept"),
        }
    }

    /// A borrowed view of a dense tensor on the CPU.
    #[inline]
    pub fn view(&self) -> Result<AnyView<'_>> {
        Ok(self.dense()?.view())
    }

    /// The storage, fetched from its device if it is on one.
    fn fetched(&self) -> Result<Arc<Dense>> {
        if let Data::Device(tensor) = &self.data { tensor.download() } else { self.dense().cloned() }
    }

    /// The elements in row-major order. `T` must be the tensor's element type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.fetched()?.view().typed()?.to_vec()
    }

    /// The elements of a contiguous tensor on the CPU, without a copy.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let elements = self.view()?.typed()?.as_slice();
        elements.ok_or_else(|| error!(Shape, "the tensor is strided; call `contiguous` or `to_vec`"))
    }

    /// The elements in row-major order, whatever their dtype.
    pub fn to_scalars(&self) -> Result<Vec<Scalar>> {
        opsmith_core::match_dtype!(self.dtype(), T => Ok(self.to_vec::<T>()?.into_iter().map(T::to_scalar).collect()))
    }

    /// The only element, as a `T`. A value that `T` cannot hold, rounding apart, is an error.
    pub fn item<T: Element>(&self) -> Result<T> {
        let dense = self.fetched()?;
        match dense.view().scalar_at(0) {
            Some(value) if dense.len() == 1 => value.to(),
            _ => bail!(Shape, "the tensor is {}; expected one element", self.meta()),
        }
    }

    /// The same elements on `device`. Gradients flow back through the move.
    pub fn moved_to(&self, device: &Device) -> Result<Self> {
        if self.device() == device {
            return Ok(self.clone());
        }
        ensure!(!self.is_traced(), Device, "a traced tensor cannot be moved; a graph runs where its inputs are");
        Ok(tape::follow(self, device.place(self.fetched()?)?))
    }
}

/// The elements, as NumPy prints them. A precision such as `{:.2}` is honoured.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.data, self.fetched()) {
            (_, Ok(dense)) => fmt::Display::fmt(&dense.view(), f),
            (Data::Rows(rows), _) => {
                write!(f, "rows {} of {}:\n{}", rows.rows().view(), self.shape(), rows.values().view())
            }
            (Data::Device(_), Err(error)) => write!(f, "<{error}>"),
            (Data::Traced(traced), _) => write!(f, "<traced {}>", traced.id),
            _ => f.write_str("<no data>"),
        }
    }
}

/// The dtype, shape and device, and then the elements.
impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.meta())?;
        if !self.device().is_cpu() {
            write!(f, " on {}", self.device())?;
        }
        f.write_str(if self.shape().rank() > Some(1) { "\n" } else { " " })?;
        fmt::Display::fmt(self, f)
    }
}
