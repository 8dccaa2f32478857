//! Runs a checked call on the CPU, into tensors that it allocates or takes over.

use std::sync::Arc;

use opsmith_core::{
    Allocate, AnyOut, AnyView, Cpu, DType, Dense, Meta, Result, SelectedRows, Shape, bail, error, layout::Placement,
};
use smallvec::SmallVec;

use super::{metas, run_composite, small};
use crate::{
    Args, Body, Composite, Data, KernelCall, Metas, Op, Operand, Outputs, Slot, SparsePart, Taken, Value, fusion,
};

pub(super) fn run(
    op: &dyn Op,
    cpu: &Cpu,
    dtype: DType,
    operands: &mut [Operand],
    counts: &[usize],
    outputs: &mut Outputs,
) -> Result<()> {
    let def = op.def();
    let mut inferred = Metas::new();
    if !def.body.is_elementwise() && (def.body != Body::Composite || def.has_shape_rule) {
        op.infer_meta(dtype, Args::new(&metas(operands), counts), &mut inferred)?;
    }
    match def.body {
        Body::Functor if let Some(out) = small::run(op, cpu, dtype, operands) => outputs.push(Data::Dense(out).into()),
        Body::Functor | Body::Convert => fusion::run_single(op, cpu, dtype, operands, outputs)?,
        Body::Composite if def.composite == Composite::Elementwise => {
            *outputs = fusion::run(def, cpu, operands, |lanes| op.composite(Taken::new(lanes, counts)))?;
        }
        Body::Composite => *outputs = run_composite(op, operands, counts)?,
        Body::View => view(op, cpu, operands[0].tensor()?.dense()?, &inferred, outputs)?,
        Body::Sparse(part) => outputs.push(sparse_part(part, operands, &inferred[0])?.into()),
        Body::Kernel | Body::Unimplemented => kernel(op, cpu, dtype, operands, counts, &inferred, outputs)?,
    }
    Ok(())
}

/// The operand's storage, if the caller gave it up and nothing else holds it.
#[inline]
pub(crate) fn spare<'a>(operand: &'a mut Operand) -> Option<&'a mut Dense> {
    let Operand::Owned(Value { data: Data::Dense(dense), .. }) = operand else { return None };
    Arc::get_mut(dense).and_then(|dense| dense.is_writable().then_some(dense))
}

/// A result that nothing else holds yet, as a kernel's output.
#[inline]
pub(crate) fn writable(dense: &mut Arc<Dense>) -> Result<AnyOut<'_>> {
    Arc::get_mut(dense).ok_or_else(|| error!(Argument, "an output is shared"))?.out()
}

fn view(op: &dyn Op, cpu: &Cpu, x: &Arc<Dense>, inferred: &[Meta], outputs: &mut Outputs) -> Result<()> {
    for (piece, Meta { shape, .. }) in inferred.iter().enumerate() {
        match placed(op, x, piece, shape)? {
            Some(view) => outputs.push(Data::Dense(view).into()),
            None if x.is_contiguous() => return Err(no_view()),
            None => {
                let mut packed = Dense::allocate(x.dtype(), x.meta().shape.clone())?;
                (op.def().support.drivers.copy)(cpu, x.view(), packed.out()?)?;
                outputs.clear();
                return view(op, cpu, &Arc::new(packed), inferred, outputs);
            }
        }
    }
    Ok(())
}

/// Output number `piece` of a view, or `None` if `x` must be packed first.
#[inline(always)]
pub(super) fn placed(op: &dyn Op, x: &Arc<Dense>, piece: usize, shape: &Shape) -> Result<Option<Arc<Dense>>> {
    let extents = known(shape)?;
    // Matched by reference, since moving a value that was just written stalls the processor.
    match &op.place(x.geometry(), piece, extents) {
        Ok(Some(Placement { offset: 0, strides }))
            if extents.iter().eq(x.shape()) && strides.iter().eq(x.geometry().strides) =>
        {
            Ok(Some(x.clone()))
        }
        Ok(Some(placement)) => Dense::place_shared(x, shape, placement).map(Some),
        Ok(None) => Ok(None),
        Err(error) => Err(error.clone()),
    }
}

pub(crate) fn known(shape: &Shape) -> Result<&[usize]> {
    shape.known().ok_or_else(|| error!(Shape, "the shape rule gave {shape}, though every input is known"))
}

pub(crate) fn no_view() -> opsmith_core::Error {
    error!(Unsupported, "the view kernel refused a row-major input")
}

fn sparse_part(part: SparsePart, operands: &[Operand], out: &Meta) -> Result<Data> {
    Ok(match (part, &operands[0].tensor()?.data) {
        (SparsePart::Rows, Data::Rows(sparse)) => Data::Dense(sparse.rows().clone()),
        (SparsePart::Values, Data::Rows(sparse)) => Data::Dense(sparse.values().clone()),
        (SparsePart::Join, Data::Dense(rows)) => {
            let (values, height) = (operands[1].tensor()?.dense()?, out.axis("axis", 0)?.1.known()?);
            Data::Rows(Arc::new(SelectedRows::new(rows.clone(), values.clone(), height)?))
        }
        _ => bail!(Unsupported, "a SelectedRows must be on the CPU"),
    })
}

/// An output, before or after it has memory. Nothing else holds that memory.
struct Pending<'a> {
    meta: &'a Meta,
    dense: Option<Arc<Dense>>,
}

impl Pending<'_> {
    #[inline]
    fn slot(&mut self) -> Slot<'_> {
        match self {
            Self { dense: Some(dense), .. } => {
                // SAFETY: the tensor is new, or was found to be spare, and the borrow keeps it ours alone.
                Slot::Ready(unsafe { AnyOut::from_raw(dense.dtype(), dense.as_ptr().cast_mut(), dense.shape()) })
            }
            late => Slot::Late(late),
        }
    }
}

impl Allocate for Pending<'_> {
    fn allocate(&mut self, dtype: DType, shape: &[usize]) -> Result<AnyOut<'_>> {
        let given = Meta::new(dtype, shape);
        if dtype != self.meta.dtype || given.shape.unify(&self.meta.shape).is_none() {
            bail!(Shape, "the kernel made {given}, but the shape rule gave {}", self.meta);
        }
        writable(self.dense.insert(Dense::allocate_shared(dtype, &given.shape)?))
    }
}

fn kernel(
    op: &dyn Op,
    cpu: &Cpu,
    dtype: DType,
    operands: &mut [Operand],
    counts: &[usize],
    inferred: &[Meta],
    outputs: &mut Outputs,
) -> Result<()> {
    let def = op.def();
    let mut present: SmallVec<[usize; 8]> = SmallVec::new();
    def.inputs.iter().zip(counts).for_each(|(input, &count)| present.push(if input.shape_only { 0 } else { count }));
    let mut pending: SmallVec<[Pending; 4]> = SmallVec::new();
    for (position, meta) in inferred.iter().enumerate() {
        let output = def.output(position);
        let donor = output.inplace.map(|input| (input, crate::args::span(counts, input).start));
        let dense = match donor {
            Some((input, at)) if spare(&mut operands[at]).is_some_and(|dense| dense.meta() == meta) => {
                present[input] = 0;
                Some(operands[at].take()?.dense()?.clone())
            }
            _ if output.late => None,
            _ => Some(Dense::allocate_shared(meta.dtype, &meta.shape)?),
        };
        pending.push(Pending { meta, dense });
    }
    let mut views: SmallVec<[AnyView; 6]> = SmallVec::new();
    for ((input, _), operand) in def.each_input(counts).zip(operands.iter()) {
        if present[input] != 0 {
            views.push(operand.tensor()?.dense()?.view());
        }
    }
    {
        let mut slots: SmallVec<[Slot; 4]> = SmallVec::new();
        pending.iter_mut().for_each(|output| slots.push(output.slot()));
        op.kernel(dtype, KernelCall::new(cpu, Args::new(&views, &present), &mut slots))?;
    }
    for output in &mut pending {
        let dense = output.dense.take().ok_or_else(|| error!(Shape, "the kernel did not allocate its output"))?;
        outputs.push(Data::Dense(dense).into());
    }
    Ok(())
}
