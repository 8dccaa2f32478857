//! A matrix product or a convolution with the elementwise ops that follow it, as one step.
//!
//! This is part of a plan for the CPU, not an op, so graphs, gradients and other backends never meet it.

use smallvec::SmallVec;

use crate::{
    Cpu, Meta, Result,
    graph::replay::downcast,
    kernels::{
        conv::conv2d_then,
        matmul::{Epilogue, matmul_then},
    },
    ops,
    runtime::{
        AnyOut, AnyView, Op,
        program::{Program, Reg, Source},
    },
};

/// A smaller result is still in the cache when it is finished, so a pass of its own costs no more.
const LEAST_BYTES: usize = 4 << 20;
/// An epilogue calls its loops for each row, where the fusion engine would join short ones.
const SHORTEST_ROW: usize = 256;

/// A kernel that takes an [`Epilogue`].
pub enum Kernel {
    Matmul,
    Conv2d(ops::Conv2d),
}

impl Kernel {
    pub fn of(op: &dyn Op) -> Option<Self> {
        let matmul = || downcast::<ops::Matmul>(op).map(|_| Self::Matmul);
        downcast(op).cloned().map(Self::Conv2d).or_else(matmul)
    }

    /// Whether an epilogue on this result is faster than a separate pass.
    pub fn repays_epilogue(&self, result: &Meta) -> bool {
        let row_axes = if matches!(self, Self::Matmul) { 1 } else { 2 };
        let count = |axes: usize| {
            let extents = result.shape.known().unwrap_or_default().iter().rev().take(axes);
            extents.fold(1usize, |count, &extent| count.saturating_mul(extent))
        };
        count(row_axes) >= SHORTEST_ROW && count(usize::MAX) >= LEAST_BYTES / result.dtype.size()
    }
}

/// Its step reads the kernel's operands, and then the program's other inputs.
pub struct Product {
    pub kernel: Kernel,
    pub operands: usize,
    pub program: Program,
    /// The program's input that is the kernel's result, and the value that takes its place.
    pub input: usize,
    pub result: Reg,
    /// The kernel's op, and then the others.
    pub ops: Vec<&'static str>,
}

impl Product {
    pub fn run(&self, cpu: &Cpu, reads: &[AnyView], out: AnyOut) -> Result<()> {
        let (operands, others) = reads.split_at(self.operands);
        let mut sources: SmallVec<[Source; 8]> = others.iter().copied().map(Source::View).collect();
        sources.insert(self.input, Source::Output(0));
        let then = Epilogue::new(cpu, &self.program, self.result, &sources, &out)?;
        let (x, y, bias) = (operands[0], operands[1], operands.get(2).copied());
        match &self.kernel {
            Kernel::Matmul => matmul_then(cpu, x, y, out, Some(&then)),
            Kernel::Conv2d(ops::Conv2d { strides, paddings, dilations, groups }) => {
                conv2d_then(cpu, x, y, bias, strides, paddings, dilations, *groups, out, Some(&then))
            }
        }
    }
}
