//! Runs a checked call on the CPU, into tensors that it allocates or takes over.

use std::sync::Arc;

use opsmith_core::{Allocate, AnyOut, AnyView, Cpu, DType, Dense, Meta, Result, SelectedRows, Shape, bail, error};
use smallvec::SmallVec;

use super::{metas, run_composite, small};
use crate::{
    Args, Body, Composite, Data, KernelCall, Metas, Op, Operand, Outputs, Slot, SparsePart, Taken, Value, fusion,
};

pub(crate) fn run(op: &dyn Op, cpu: &Cpu, dtype: DType, operands: &mut [Operand], counts: &[usize]) -> Result<Outputs> {
    let def = op.def();
    if def.body == Body::Functor
        && let Some(result) = small::run(op, cpu, dtype, operands)
    {
        return Ok(Outputs::from_iter([result?]));
    }
    if def.body.is_elementwise() {
        return fusion::run_single(op, cpu, dtype, operands);
    }
    if def.body == Body::Composite {
        if def.has_shape_rule {
            op.infer_meta(dtype, Args::new(&metas(operands), counts), &mut Metas::new())?;
        }
        if def.composite != Composite::Elementwise {
            return run_composite(op, operands, counts);
        }
        return fusion::run(def, cpu, operands, |lanes| op.composite(Taken::new(lanes, counts)));
    }
    let mut outputs = Metas::new();
    op.infer_meta(dtype, Args::new(&metas(operands), counts), &mut outputs)?;
    match def.body {
        Body::View => view(op, cpu, operands[0].tensor()?.dense()?, outputs),
        Body::Sparse(part) => Ok(Outputs::from_iter([sparse_part(part, operands, &outputs[0])?.into()])),
        _ => kernel(op, cpu, dtype, operands, counts, outputs),
    }
}

/// The operand's storage, if the caller gave it up and nothing else holds it.
#[inline]
pub(crate) fn spare<'a>(operand: &'a mut Operand) -> Option<&'a mut Dense> {
    let Operand::Owned(Value { data: Data::Dense(dense), .. }) = operand else { return None };
    Arc::get_mut(dense).and_then(|dense| dense.is_writable().then_some(dense))
}

fn view(op: &dyn Op, cpu: &Cpu, x: &Arc<Dense>, outputs: Metas) -> Result<Outputs> {
    let mut packed: Option<Arc<Dense>> = None;
    let mut views = Outputs::new();
    for (piece, Meta { shape, .. }) in outputs.into_iter().enumerate() {
        let extents = known(&shape)?;
        let (base, placement) = match op.place(x.geometry(), piece, extents)? {
            Some(placement) => (x, placement),
            None => {
                let base = match &mut packed {
                    Some(base) => base,
                    none => {
                        let mut copy = Dense::allocate(x.dtype(), x.meta().shape.clone())?;
                        (op.def().support.drivers.copy)(cpu, x.view(), copy.out()?)?;
                        none.insert(Arc::new(copy))
                    }
                };
                (&*base, op.place(base.geometry(), piece, extents)?.ok_or_else(no_view)?)
            }
        };
        views.push(Dense::place(base, shape, placement)?.into());
    }
    Ok(views)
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

/// An output, before or after it has memory.
pub(super) struct Pending {
    meta: Meta,
    dense: Option<Arc<Dense>>,
}

impl Pending {
    fn out(&mut self) -> Result<AnyOut<'_>> {
        self.dense.as_mut().and_then(Arc::get_mut).ok_or_else(|| error!(Argument, "an output is shared"))?.out()
    }
}

impl Allocate for Pending {
    fn allocate(&mut self, dtype: DType, shape: &[usize]) -> Result<AnyOut<'_>> {
        let given = Meta::new(dtype, shape);
        if dtype != self.meta.dtype || given.shape.unify(&self.meta.shape).is_none() {
            bail!(Shape, "the kernel made {given}, but the shape rule gave {}", self.meta);
        }
        self.dense = Some(Arc::new(Dense::allocate(dtype, given.shape)?));
        self.out()
    }
}

fn kernel(
    op: &dyn Op,
    cpu: &Cpu,
    dtype: DType,
    operands: &mut [Operand],
    counts: &[usize],
    outputs: Metas,
) -> Result<Outputs> {
    let def = op.def();
    let mut present: SmallVec<[usize; 8]> = SmallVec::new();
    def.inputs.iter().zip(counts).for_each(|(input, &count)| present.push(if input.shape_only { 0 } else { count }));
    let mut pending: SmallVec<[Pending; 3]> = SmallVec::new();
    for (position, meta) in outputs.into_iter().enumerate() {
        let output = def.output(position);
        let donor = output.inplace.map(|input| (input, crate::args::span(counts, input).start));
        let dense = match donor {
            Some((input, at)) if spare(&mut operands[at]).is_some_and(|dense| *dense.meta() == meta) => {
                present[input] = 0;
                Some(operands[at].take()?.dense()?.clone())
            }
            _ if output.late => None,
            _ => Some(Arc::new(Dense::allocate(meta.dtype, meta.shape.clone())?)),
        };
        pending.push(Pending { meta, dense });
    }
    let mut views: SmallVec<[AnyView; 6]> = SmallVec::new();
    for ((input, _), operand) in def.each_input(counts).zip(operands.iter()) {
        if present[input] != 0 {
            views.push(operand.tensor()?.view()?);
        }
    }
    let mut slots: SmallVec<[Slot; 3]> = SmallVec::new();
    for output in &mut pending {
        slots.push(if output.dense.is_some() { Slot::Ready(output.out()?) } else { Slot::Late(output) });
    }
    op.kernel(dtype, KernelCall::new(cpu, Args::new(&views, &present), &mut slots))?;
    drop(slots);
    let mut results = Outputs::new();
    for output in pending {
        let dense = output.dense.ok_or_else(|| error!(Shape, "the kernel did not allocate its output"))?;
        results.push(Data::Dense(dense).into());
    }
    Ok(results)
}
