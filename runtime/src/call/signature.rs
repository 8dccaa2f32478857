//! What follows from a call's dtypes and shapes alone.

use opsmith_core::{DType, DTypeSet, ErrorKind, Kind, Meta, Result, Shape, bail, ensure, error};

use crate::{Args, Arity, InputDef, InputType, Metas, Op, Taken, rebind, trace::Trace};

/// The dtype that a plain number takes as `input`.
pub(crate) fn expected_dtype(input: &InputDef, dispatched: DType) -> DType {
    match input.dtype {
        InputType::Data => dispatched,
        InputType::Wide => dispatched.wide(),
        InputType::OneOf(DTypeSet::ALL) => dispatched,
        InputType::OneOf(dtypes) => dtypes.iter().last().unwrap_or(dispatched),
    }
}

/// Checks the number, kinds and dtypes of a call's tensors, and picks the dtype of its kernel. `None` is a number.
#[inline(always)]
pub(crate) fn dispatch_dtype<'a>(
    op: &dyn Op,
    inputs: impl ExactSizeIterator<Item = Option<&'a Meta>> + Clone,
    counts: &[usize],
) -> Result<DType> {
    let def = op.def();
    let fits = |(input, &count): (&InputDef, &usize)| {
        count == 1 || input.arity == Arity::List || count == 0 && input.arity == Arity::Optional
    };
    ensure!(
        counts.len() == def.inputs.len()
            && def.inputs.iter().zip(counts).all(fits)
            && counts.iter().sum::<usize>() == inputs.len(),
        Argument,
        "{} tensors in groups of {counts:?} do not match the op's inputs",
        inputs.len()
    );
    let tensors = || def.each_input(counts).zip(inputs.clone()).filter_map(|((_, input), meta)| Some((input, meta?)));
    // An input whose buffer an output may take over is dense, even where others need not be.
    let is_updated =
        |name| def.outputs.iter().filter_map(|output| output.inplace).any(|input| def.inputs[input].name == name);
    let (mut data, mut has_wide): (Option<(&str, DType)>, _) = (None, false);
    for (&InputDef { name, dtype: rule, sparse, shape_only, .. }, &Meta { dtype, kind, .. }) in tensors() {
        match kind {
            Kind::Dense => ensure!(!sparse, Unsupported, "`{name}` is a dense tensor; expected a SelectedRows"),
            Kind::SelectedRows => ensure!(
                sparse || shape_only || def.has_sparse && !is_updated(name),
                Unsupported,
                "`{name}` is a SelectedRows, and the op takes dense tensors; call `to_dense` first"
            ),
        }
        match (rule, data) {
            (InputType::Data, None) => data = Some((name, dtype)),
            (InputType::Data, Some((first, so_far))) if so_far != dtype => {
                ensure!(
                    def.promotes,
                    DType,
                    "`{first}` is {so_far} but `{name}` is {dtype}; expected one dtype, so cast one"
                );
                data = Some((first, so_far.promote(dtype)));
            }
            (InputType::Data, Some(_)) => {}
            (InputType::Wide, _) => has_wide = true,
            (InputType::OneOf(dtypes), _) => {
                ensure!(dtypes.contains(dtype), DType, "`{name}` is {dtype}; expected one of {dtypes}");
            }
        }
    }
    let (name, dtype) = match (data, def.inputs.iter().find(|input| input.dtype == InputType::Data)) {
        (Some(data), _) => data,
        (None, _) if let Some(dtype) = op.dtype_attr() => ("dtype", dtype),
        (None, Some(input)) => {
            bail!(Argument, "`{}` holds no tensor; expected at least one, to give the dtype", input.name)
        }
        (None, None) => ("dtype", def.dtypes.iter().next().unwrap_or(DType::Float32)),
    };
    ensure!(def.dtypes.contains(dtype), DType, "`{name}` is {dtype}; expected one of {}", def.dtypes);
    if has_wide
        && let Some((input, meta)) =
            tensors().find(|(input, meta)| input.dtype == InputType::Wide && meta.dtype != dtype.wide())
    {
        bail!(DType, "`{}` is {}; expected {} beside {dtype} data", input.name, meta.dtype, dtype.wide());
    }
    Ok(dtype)
}

/// Checks a call without data, and gives the dtype that it dispatches on and all its outputs, intermediates included.
pub fn infer_op(op: &dyn Op, inputs: Args<&Meta>) -> Result<(DType, Metas)> {
    if op.has_tensor_attrs() {
        let resolved = rebind(op, Ok)?;
        return infer_resolved(&*resolved, inputs);
    }
    infer_resolved(op, inputs)
}

fn infer_resolved(op: &dyn Op, inputs: Args<&Meta>) -> Result<(DType, Metas)> {
    let infer = || {
        let dtype = dispatch_dtype(op, inputs.items.iter().copied().map(Some), inputs.counts)?;
        op.check(inputs)?;
        let mut outputs = Metas::new();
        let is_sparse = |((_, input), meta): ((_, &InputDef), &&Meta)| {
            meta.kind != Kind::Dense && !input.sparse && !input.shape_only
        };
        if op.def().has_sparse && op.def().each_input(inputs.counts).zip(inputs.items).any(is_sparse) {
            outputs = trace_metas(inputs, |taken| op.sparse(taken))?;
        } else {
            op.infer_meta(dtype, inputs, &mut outputs)?;
        }
        Ok((dtype, outputs))
    };
    infer().map_err(|error: opsmith_core::Error| error.in_op(op.def().name))
}

/// Checks a call without data, and gives the dtypes and shapes of the outputs that a caller sees.
pub fn infer(op: &dyn Op, inputs: &[&Meta], counts: &[usize]) -> Result<Metas> {
    let (_, mut outputs) = infer_op(op, Args::new(inputs, counts))?;
    outputs.truncate(outputs.len().saturating_sub(op.def().intermediates()));
    Ok(outputs)
}

/// The inferred outputs of an op that has `N`.
pub fn infer_array<const N: usize>(outputs: Metas) -> Result<[Meta; N]> {
    into_array(outputs.into_iter())
}

/// The inferred outputs of an op that returns a list.
pub fn infer_list(outputs: Metas) -> Vec<Meta> {
    outputs.into_vec()
}

pub(super) fn into_array<T, const N: usize>(items: impl Iterator<Item = T>) -> Result<[T; N]> {
    let items: smallvec::SmallVec<[T; N]> = items.collect();
    items.into_inner().map_err(|items| error!(Argument, "the op gave {} outputs; expected {N}", items.len()))
}

/// The shape rule of an elementwise op.
pub fn infer_elementwise(dtype: DType, inputs: Args<&Meta>, outputs: &mut Metas) -> Result<()> {
    let mut shape = inputs.items[0].shape.clone();
    for meta in &inputs.items[1..] {
        if meta.shape != shape {
            shape = shape.broadcast(&meta.shape)?;
        }
    }
    outputs.push(Meta::new(dtype, shape));
    Ok(())
}

fn trace_metas(inputs: Args<&Meta>, body: impl FnOnce(Taken) -> Result<crate::Outputs>) -> Result<Metas> {
    let trace = Trace::start();
    let outputs = body(Taken::new(inputs.items.iter().map(|&meta| trace.input("", meta.clone())), inputs.counts))?;
    Ok(outputs.iter().map(|output| output.meta().clone()).collect())
}

/// The shape rule of a composite that has none of its own: that of the ops in it. `dtypes` are those of its outputs.
pub fn infer_composite(op: &dyn Op, dtypes: &[DType], inputs: Args<&Meta>, outputs: &mut Metas) -> Result<()> {
    if op.def().composite == crate::Composite::Elementwise
        && let Some(metas) = crate::fusion::infer(op, inputs)?
    {
        outputs.extend(metas);
        return Ok(());
    }
    match trace_metas(inputs, |taken| op.composite(taken)) {
        Ok(metas) => outputs.extend(metas),
        Err(error) if error.kind() == ErrorKind::Undecided && !op.def().output(0).list => {
            outputs.extend(dtypes.iter().map(|&dtype| Meta::new(dtype, Shape::unknown())));
        }
        Err(error) => return Err(error),
    }
    Ok(())
}
