//! What a backend's kernel is given.

use std::{
    any::{Any, type_name},
    marker::PhantomData,
    ops::Deref,
};

use opsmith_core::{Backend, DType, Element, Meta, Result, error};

use crate::{Args, DeviceTensor, Op};

/// Where a kernel runs: the first parameter of each kernel of the backend `B`.
pub struct Launch<'a, B> {
    /// The backend.
    pub backend: &'a B,
    /// The number of the device.
    pub device: usize,
}

impl<B> Clone for Launch<'_, B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B> Copy for Launch<'_, B> {}

pub(super) fn launch<B: Backend>(backend: &dyn Backend, device: usize) -> Result<Launch<'_, B>> {
    let mismatch = || error!(Device, "a kernel for `{}` is bound to {}", type_name::<B>(), backend.name());
    Ok(Launch { backend: (backend as &dyn Any).downcast_ref().ok_or_else(mismatch)?, device })
}

macro_rules! typed_tensor {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name<'a, T>(&'a DeviceTensor, PhantomData<T>);

        impl<'a, T: Element> $name<'a, T> {
            /// `tensor`, whose dtype dispatch has checked to be that of `T`.
            pub fn new(tensor: &'a DeviceTensor) -> Self {
                debug_assert_eq!(tensor.dtype(), T::DTYPE);
                Self(tensor, PhantomData)
            }
        }

        impl<T> Deref for $name<'_, T> {
            type Target = DeviceTensor;

            fn deref(&self) -> &DeviceTensor {
                self.0
            }
        }
    };
}

typed_tensor! {
    /// A kernel's input of `T`, with any strides. It dereferences to its [`DeviceTensor`].
    DeviceView
}

typed_tensor! {
    /// A kernel's output of `T`: allocated, row-major and not yet written. It dereferences to its [`DeviceTensor`].
    DeviceOut
}

/// One call to a backend's kernel, which generated code turns into the kernel's typed parameters.
#[derive(Clone, Copy)]
pub struct DeviceCall<'a> {
    /// The backend.
    pub backend: &'a dyn Backend,
    /// The number of the device.
    pub device: usize,
    /// The op with its attributes.
    pub op: &'a dyn Op,
    /// The dtype that the call dispatched on.
    pub dtype: DType,
    /// The dtype and shape of every input.
    pub metas: Args<'a, &'a Meta>,
    /// The inputs. One that is `shape_only` is absent.
    pub inputs: Args<'a, &'a DeviceTensor>,
    /// The outputs, allocated and row-major. Empty while a kernel's condition is asked.
    pub outputs: &'a [DeviceTensor],
}

impl<'a> DeviceCall<'a> {
    /// The backend as its own type, and the device.
    pub fn launch<B: Backend>(&self) -> Result<Launch<'a, B>> {
        launch(self.backend, self.device)
    }

    /// The op as its own struct.
    pub fn op_as<O: Op>(&self) -> Result<&'a O> {
        let mismatch = || error!(Argument, "a kernel for `{}` is bound to `{}`", type_name::<O>(), self.op.def());
        (self.op as &dyn Any).downcast_ref().ok_or_else(mismatch)
    }

    /// Whether each tensor of the declared input at this position is contiguous.
    pub fn is_contiguous(&self, input: usize) -> bool {
        self.inputs.list(input).iter().all(|tensor| tensor.is_contiguous())
    }

    /// The output at this position, unless it is empty, as is a gradient that nobody asked for.
    pub fn optional_output(&self, output: usize) -> Option<&'a DeviceTensor> {
        self.outputs.get(output).filter(|tensor| !tensor.is_empty())
    }
}
