//! The first values of parameters.

use std::sync::Arc;

use opsmith_runtime::{Dense, Ints, Value, ensure, layout::checked_count};

use super::{Param, param::Role};
use crate::{Cpu, DType, Device, Meta, Result, Tensor, ops};

/// What a new parameter is filled with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fill {
    /// This number everywhere.
    Constant(f64),
    /// Even draws between this bound and its negative.
    Uniform(f64),
    /// Normal draws with a mean of 0 and this standard deviation.
    Normal(f64),
}

impl Fill {
    /// Goes below dispatch, which would put the op in any graph that is being traced and give no data.
    fn make(self, dtype: DType, shape: &[usize], seed: i64) -> Result<Tensor> {
        let extents: Ints = shape.iter().map(|&extent| extent as i64).collect();
        let (cpu, mut dense) = (Cpu::current(), Dense::allocate(dtype, shape.into())?);
        let out = dense.out()?;
        match self {
            Self::Constant(value) => ops::Full::new(extents, value, dtype).run_into(&cpu, out),
            Self::Uniform(max) => ops::Uniform::new(extents, dtype).min(-max).max(max).seed(seed).run_into(&cpu, out),
            Self::Normal(std) => ops::Gaussian::new(extents, dtype).std(std).seed(seed).run_into(&cpu, out),
        }?;
        Ok(Value::from(dense).into())
    }
}

/// Makes the parameters of one model, from one seed.
///
/// A parameter's first value depends on the seed and on how many were declared before it, and on nothing else: not on
/// when it is made, the thread count or the device.
#[derive(Debug)]
pub struct Init {
    next_seed: u64,
    lazy: bool,
    dtype: DType,
    device: Device,
}

impl Init {
    /// Makes `float32` parameters on the CPU, each as it is declared.
    pub fn new(seed: u64) -> Self {
        // Spread out, so that models with neighbouring seeds share no parameter's seed.
        let next_seed = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self { next_seed, lazy: false, dtype: DType::Float32, device: Device::CPU }
    }

    /// Allocates nothing. A parameter gets the value that [`new`](Self::new) would give it when it is first used, or
    /// never, if it is loaded before that.
    pub fn lazy(seed: u64) -> Self {
        Self { lazy: true, ..Self::new(seed) }
    }

    /// Makes parameters of this float dtype.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// Puts parameters on this device.
    pub fn device(self, device: &Device) -> Self {
        Self { device: device.clone(), ..self }
    }

    /// Declares a parameter.
    pub fn param(&mut self, shape: impl AsRef<[usize]>, fill: Fill) -> Result<Param> {
        ensure!(self.dtype.is_float(), DType, "parameters cannot be {}; expected a float dtype", self.dtype);
        self.declare(Role::Trainable, self.dtype, shape.as_ref(), fill)
    }

    /// Declares a buffer, which is saved and loaded but not trained.
    pub fn buffer(&mut self, shape: impl AsRef<[usize]>, fill: Fill) -> Result<Param> {
        self.declare(Role::Buffer, self.dtype, shape.as_ref(), fill)
    }

    /// Declares an `int64` buffer that starts at 0.
    pub(super) fn counter(&mut self) -> Result<Param> {
        self.declare(Role::Buffer, DType::Int64, &[], Fill::Constant(0.0))
    }

    fn declare(&mut self, role: Role, dtype: DType, shape: &[usize], fill: Fill) -> Result<Param> {
        checked_count(shape, dtype)?;
        if let Fill::Uniform(spread) | Fill::Normal(spread) = fill {
            ensure!(spread.is_finite() && spread >= 0.0, Argument, "got {fill:?}; expected a finite spread from 0 up");
        }
        let (extents, seed) = (shape.to_vec(), self.next_seed.cast_signed());
        self.next_seed = self.next_seed.wrapping_add(1);
        let recipe = Arc::new(move || fill.make(dtype, &extents, seed));
        let param = Param::lazy(Meta::new(dtype, shape), self.device.clone(), role, recipe);
        if !self.lazy {
            param.get()?;
        }
        Ok(param)
    }
}
