//! Matrix products, from `cubek`.

use cubecl::{
    ir::{ElemType, FloatKind},
    prelude::*,
    server::Handle,
};
use cubek::{
    matmul::{
        definition::{MatmulElems, MatmulGlobalElems},
        launch::launch_tiling,
        routines::{BlueprintStrategy, Routine, simple_unit::SimpleUnitAlgorithm},
    },
    std::InputBinding,
};
use opsmith::{
    DType, Result,
    runtime::{ensure, error},
};

/// A batch of matrices that fills a buffer from its start.
pub struct Matrices {
    pub buffer: Handle,
    pub dtype: DType,
    /// The batch, the rows and the columns.
    pub shape: [usize; 3],
    /// Whether each matrix lies column by column.
    pub is_transposed: bool,
}

impl Matrices {
    fn element(&self) -> StorageType {
        let kind = match self.dtype {
            DType::Float16 => FloatKind::F16,
            DType::BFloat16 => FloatKind::BF16,
            _ => FloatKind::F32,
        };
        ElemType::Float(kind).into()
    }

    fn binding<R: Runtime>(self) -> TensorBinding<R> {
        let [_, rows, columns] = self.shape;
        let strides = if self.is_transposed { [rows * columns, 1, rows] } else { [rows * columns, columns, 1] };
        // SAFETY: these strides have no gaps, and the matrices fill the buffer.
        unsafe { TensorBinding::from_raw_parts(self.buffer, strides.into(), self.shape.into()) }
    }
}

/// A runtime's choice among `cubek`'s routines. Naming them keeps the dozens of others out of the build.
pub trait Multiply: Runtime {
    /// Multiplies the first two into the third, or declines their dtypes or shapes.
    fn multiply(client: &ComputeClient<Self>, matrices: [Matrices; 3]) -> Result<()> {
        in_registers(client, matrices)
    }
}

/// The product of float32 matrices. Tensor cores would round them to 11 bits.
pub fn in_registers<R: Runtime>(client: &ComputeClient<R>, matrices: [Matrices; 3]) -> Result<()> {
    let is_single = matrices.iter().all(|matrices| matrices.dtype == DType::Float32);
    ensure!(is_single, Declined, "the device multiplies only float32 matrices");
    launch::<R, SimpleUnitAlgorithm>(client, matrices)
}

pub fn launch<R: Runtime, A: Routine<()>>(client: &ComputeClient<R>, [x, y, out]: [Matrices; 3]) -> Result<()> {
    let elements = MatmulGlobalElems { lhs: x.element(), rhs: y.element(), out: out.element() };
    let (x, y) = (InputBinding::new(x.binding(), elements.lhs), InputBinding::new(y.binding(), elements.rhs));
    let (strategy, mut elements) =
        (BlueprintStrategy::Inferred(Default::default()), MatmulElems::from_globals(&elements));
    launch_tiling::launch_ref::<R, A>(client, x, y, out.binding(), &strategy, &mut elements)
        .map_err(|error| error!(Declined, "{error}"))
}
