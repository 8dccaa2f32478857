//! Runs an op on memory that the caller owns, for runtimes with their own tensors, allocator and threads.

use opsmith_core::{
    AnyOut, AnyView, Cpu, DType, Dense, Meta, Result, bail, ensure,
    layout::{Geometry, row_major},
};
use smallvec::SmallVec;

use super::{
    cpu::{known, no_view},
    infer_op,
};
use crate::{Args, Body, Composite, InputType, KernelCall, Op, Slot, Taken, Value, fusion, rebind};

/// Checks the call and fills `outputs`, which must have the dtypes and shapes that [`infer`](super::infer) gives.
///
/// Once the buffer cache is warm it allocates nothing, unless the op is a composite that is not elementwise: that runs
/// on copies, and on opsmith's own threads.
pub fn run_into(op: &dyn Op, cpu: &Cpu, inputs: &[AnyView], counts: &[usize], outputs: &mut [Slot]) -> Result<()> {
    let resolved = if op.has_tensor_attrs() { Some(rebind(op, Ok)?) } else { None };
    run(resolved.as_deref().unwrap_or(op), cpu, Args::new(inputs, counts), outputs)
        .map_err(|error| error.in_op(op.def().name))
}

fn run(op: &dyn Op, cpu: &Cpu, inputs: Args<AnyView>, outputs: &mut [Slot]) -> Result<()> {
    let def = op.def();
    let metas: SmallVec<[Meta; 8]> = inputs.items.iter().map(AnyView::meta).collect();
    let (dtype, expected) = infer_op(op, Args::new(&metas.iter().collect::<SmallVec<[_; 8]>>(), inputs.counts))?;
    let visible = expected.len() - def.intermediates();
    ensure!(outputs.len() == visible, Argument, "got {} outputs; expected {visible}", outputs.len());
    for (position, (slot, meta)) in outputs.iter().zip(&expected).enumerate() {
        if let Slot::Ready(out) = slot {
            ensure!(out.meta() == *meta, Shape, "`{}` is {}; expected {meta}", def.output(position).name, out.meta());
        }
    }
    let mut hidden: SmallVec<[Dense; 2]> = expected[visible..]
        .iter()
        .map(|meta| Dense::allocate(meta.dtype, meta.shape.clone()))
        .collect::<Result<_>>()?;
    let mut slots: SmallVec<[Slot; 6]> = (outputs.iter_mut())
        .map(|slot| match slot {
            Slot::Ready(out) => Slot::Ready(out.reborrow()),
            Slot::Late(allocator) => Slot::Late(*allocator),
        })
        .collect();
    for dense in &mut hidden {
        slots.push(dense.out()?.into());
    }
    match def.body {
        Body::Functor | Body::Convert => fusion::run_into(op, cpu, dtype, inputs, &mut ready(&mut slots)?),
        Body::Composite if def.composite == Composite::Elementwise => {
            fusion::run_into(op, cpu, dtype, inputs, &mut ready(&mut slots)?)
        }
        Body::Composite => composite(op, cpu, inputs, &mut slots),
        Body::View => ready(&mut slots)?
            .into_iter()
            .enumerate()
            .try_for_each(|(piece, out)| view(op, cpu, inputs.one(0), piece, out)),
        Body::Kernel => kernel(op, cpu, dtype, inputs, &mut slots),
        Body::Sparse(_) | Body::Unimplemented => bail!(Unsupported, "the op has no kernel for borrowed memory"),
    }
}

fn ready<'a>(slots: &'a mut [Slot]) -> Result<SmallVec<[AnyOut<'a>; 4]>> {
    let out = |slot: &'a mut Slot| match slot {
        Slot::Ready(out) => Ok(out.reborrow()),
        Slot::Late(_) => bail!(Argument, "an output of known shape needs its memory up front"),
    };
    slots.iter_mut().map(out).collect()
}

fn copied(op: &dyn Op, cpu: &Cpu, x: AnyView, dtype: DType) -> Result<Dense> {
    let mut copy = Dense::allocate(dtype, x.shape().into())?;
    (op.def().support.drivers.copy)(cpu, x, copy.out()?)?;
    Ok(copy)
}

fn kernel(op: &dyn Op, cpu: &Cpu, dtype: DType, inputs: Args<AnyView>, slots: &mut [Slot]) -> Result<()> {
    let def = op.def();
    let passed = || def.each_input(inputs.counts).zip(inputs.items).filter(|((_, input), _)| !input.shape_only);
    let promoted: SmallVec<[Option<Dense>; 6]> = passed()
        .map(|((_, input), &x)| {
            (input.dtype == InputType::Data && x.dtype() != dtype).then(|| copied(op, cpu, x, dtype)).transpose()
        })
        .collect::<Result<_>>()?;
    let views: SmallVec<[AnyView; 8]> =
        passed().zip(&promoted).map(|((_, &x), copy)| copy.as_ref().map_or(x, Dense::view)).collect();
    let counts: SmallVec<[usize; 8]> =
        def.inputs.iter().zip(inputs.counts).map(|(input, &count)| if input.shape_only { 0 } else { count }).collect();
    op.kernel(dtype, KernelCall::new(cpu, Args::new(&views, &counts), slots))
}

fn view(op: &dyn Op, cpu: &Cpu, x: AnyView, piece: usize, out: AnyOut) -> Result<()> {
    let copy = op.def().support.drivers.copy;
    if let Some(placement) = x.with_geometry(|x| op.place(x, piece, out.shape()))? {
        return copy(cpu, x.place(out.shape(), &placement)?, out);
    }
    let packed = Geometry { shape: x.shape(), strides: &row_major(x.shape()) };
    let placement = op.place(packed, piece, out.shape())?.ok_or_else(no_view)?;
    if placement.offset == 0
        && out.len() == x.len()
        && opsmith_core::layout::is_row_major(out.shape(), &placement.strides)
    {
        return copy(cpu, x, out);
    }
    copy(cpu, copied(op, cpu, x, x.dtype())?.view().place(out.shape(), &placement)?, out)
}

fn composite(op: &dyn Op, cpu: &Cpu, inputs: Args<AnyView>, slots: &mut [Slot]) -> Result<()> {
    let values = inputs.items.iter().map(|&x| copied(op, cpu, x, x.dtype()).map(Value::from));
    let results = cpu.scope(|| op.composite(Taken::new(values.collect::<Result<Vec<_>>>()?, inputs.counts)))?;
    for (result, slot) in results.iter().zip(slots) {
        let out = match slot {
            Slot::Ready(out) => out.reborrow(),
            Slot::Late(allocator) => allocator.allocate(result.dtype(), known(result.shape())?)?,
        };
        (op.def().support.drivers.copy)(cpu, result.view()?, out)?;
    }
    Ok(())
}
