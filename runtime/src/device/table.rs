//! Which kernels a backend has.

use std::sync::atomic::Ordering::Relaxed;

use opsmith_core::{DTypeSet, Result, bail, ensure};

use crate::{Body, DeviceCall, FusedCall, OpDef};

/// A backend's kernel for one op. The generator makes these from `kernels.yaml`.
#[derive(Clone, Copy, Debug)]
pub struct DeviceKernel {
    /// The op.
    pub op: &'static OpDef,
    /// The dtypes that it takes.
    pub dtypes: DTypeSet,
    /// Whether it takes a call. `None` takes every one.
    pub condition: Option<fn(DeviceCall) -> Result<bool>>,
    /// Launches it.
    pub launch: fn(DeviceCall) -> Result<()>,
}

/// The kernels of one backend, indexed by op.
#[derive(Clone, Debug, Default)]
pub struct KernelTable {
    rows: Vec<Vec<DeviceKernel>>,
    pub(super) fusion: Option<fn(FusedCall) -> Result<()>>,
}

impl KernelTable {
    /// A table with no kernels.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `kernels`, such as a crate's generated `KERNELS`. An op's kernels are tried in the order that they were
    /// added, and one that could never be reached is an error.
    pub fn with(mut self, kernels: &[DeviceKernel]) -> Result<Self> {
        for kernel in kernels {
            let op = kernel.op;
            ensure!(op.body != Body::View, Unsupported, "`{op}` is a view, which needs no kernel");
            let is_late = op.outputs.iter().any(|output| output.late);
            ensure!(!is_late, Unsupported, "`{op}` has an output of a size that is not known in advance");
            let hides = |earlier: &&DeviceKernel| match (earlier.condition, kernel.condition) {
                (Some(first), Some(second)) => std::ptr::fn_addr_eq(first, second),
                (first, _) => first.is_none(),
            };
            let shared = |earlier: &DeviceKernel| kernel.dtypes.iter().find(|&dtype| earlier.dtypes.contains(dtype));
            if let Some(dtype) = self.kernels(op).iter().filter(hides).find_map(shared) {
                bail!(Argument, "`{op}` has a kernel for {dtype} registered twice");
            }
            let row = op.claim_row();
            self.rows.resize(self.rows.len().max(row + 1), Vec::new());
            self.rows[row].push(*kernel);
        }
        Ok(self)
    }

    /// Has `fusion` run the elementwise composites, gradient rules and parts of graphs, each in one pass. It may
    /// [decline](opsmith_core::ErrorKind::Declined) any of them.
    pub fn with_fusion(self, fusion: fn(FusedCall) -> Result<()>) -> Self {
        Self { fusion: Some(fusion), ..self }
    }

    /// The kernels bound to `op`.
    pub fn kernels(&self, op: &OpDef) -> &[DeviceKernel] {
        self.rows.get(op.row.load(Relaxed)).map_or(&[], Vec::as_slice)
    }

    /// The dtypes for which `op` has a kernel, under a condition or not.
    pub fn dtypes(&self, op: &OpDef) -> DTypeSet {
        self.kernels(op).iter().fold(DTypeSet::default(), |all, kernel| all.union(kernel.dtypes))
    }
}
