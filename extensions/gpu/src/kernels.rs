//! The kernels that `kernels.yaml` binds. Each is a [`Formula`](crate::Formula), or a few, and serves all its dtypes.

#![allow(clippy::too_many_arguments, reason = "a kernel takes its op's arguments")]

pub mod attention;
pub mod dropout;
pub mod elementwise;
pub mod grid;
pub mod index;
pub mod interp;
pub mod layout;
pub mod norm;
pub mod pool;
pub mod product;
pub mod reduce;
pub mod scan;
pub mod softmax;
pub mod sort;
mod stencil;

mod prelude {
    pub use opsmith::{
        DType, Result, Scalar,
        runtime::{layout::Extents, resolve_axis},
    };

    pub use crate::{At, Combine, Formula, Reducer, Reduction, Stream, Term, View};

    pub type On<'a> = opsmith::runtime::Launch<'a, crate::Gpu>;
    pub type Tensor<'a> = &'a opsmith::runtime::DeviceTensor;

    /// A tensor with at least one axis, since a 0-d one has the axes 0 and -1.
    pub fn with_axis(x: Tensor) -> View {
        View::from(x).raised(1)
    }

    impl Stream {
        pub(crate) fn fill(&'static self, out: &View, value: impl Into<Scalar> + Copy) -> Result<()> {
            self.map(&out.shape, &|f| f.store(out, f.constant(value, out.dtype)))
        }

        /// Makes `out` the sum of `start`, or zeros, and what `add` adds to the view that it is given: `out` itself, if
        /// its dtype can be [added to](Combine::Add), or else a wider temporary.
        pub(crate) fn accumulate(
            &'static self,
            start: Option<&View>,
            out: &View,
            add: impl FnOnce(&View) -> Result<()>,
        ) -> Result<()> {
            let is_narrow = out.dtype.size() < 4;
            let wide = if out.dtype.is_int() { DType::Int32 } else { DType::Float32 };
            let sums = if is_narrow { self.temporary(wide, &out.shape)? } else { out.clone() };
            start.map_or_else(|| self.fill(&sums, 0), |start| self.convert(start, &sums))?;
            add(&sums)?;
            if is_narrow { self.convert(&sums, out) } else { Ok(()) }
        }
    }
}
