//! Builds programs for the fusion engine, and runs them.
//!
//! An elementwise composite or gradient rule is ordinary op code. To fuse it, it runs once on [`Lane`]s, which stand
//! for values of the program that this thread is building; each op that meets one adds a step and returns another.

mod execute;
mod recipe;

use std::cell::RefCell;

use opsmith_core::{
    AnyOut, AnyView, Cpu, DType, Dense, Kind, Meta, Result, Scalar, Shape, bail,
    program::{MAX_ARITY, Program, Reg, Sink, Source},
};
use smallvec::SmallVec;

use self::execute::{execute, shapes};
pub(crate) use self::recipe::run_on_device;
use crate::{
    Args, Body, Data, InputType, Metas, Op, OpDef, Operand, Outputs, Taken, Value,
    call::{infer_elementwise, known, metas, writable},
};

/// A value of a program. A half type is held as `float32` between steps, so that it rounds once, when it is stored.
#[derive(Clone, Copy, Debug)]
pub struct Lane {
    reg: Reg,
    dtype: DType,
}

impl Lane {
    /// Reads input `number` of `program`.
    #[inline]
    pub fn input(program: &mut Program, number: usize, dtype: DType) -> Self {
        Self { reg: program.input(number, dtype), dtype }
    }

    /// The result of the elementwise `op` on `operands`, which it dispatches on as `dtype`.
    #[inline]
    pub fn apply(program: &mut Program, cpu: &Cpu, op: &dyn Op, dtype: DType, operands: &[Self]) -> Result<Self> {
        let result = op.output_dtype(dtype);
        if op.def().body == Body::Convert {
            let rounded = operands[0].stored(program);
            return Ok(Self { reg: program.convert(rounded, result), dtype: result });
        }
        let mut regs = [Reg::default(); MAX_ARITY];
        for ((reg, lane), input) in regs.iter_mut().zip(operands).zip(op.def().inputs) {
            // An int that is promoted to a half type rounds to it first.
            let rounds = input.dtype == InputType::Data && dtype.is_half() && lane.dtype != dtype;
            *reg = if rounds { program.convert(lane.reg, dtype) } else { lane.reg };
        }
        Ok(Self { reg: program.apply(op.step(cpu, dtype)?, &regs[..operands.len().min(MAX_ARITY)])?, dtype: result })
    }

    /// The value in its own dtype, as a sink takes it.
    #[inline]
    pub fn stored(self, program: &mut Program) -> Reg {
        program.convert(self.reg, self.dtype)
    }

    /// A lane has a dtype and no shape.
    pub(crate) fn meta(self) -> &'static Meta {
        static METAS: [Meta; 12] = {
            let mut metas = [const { Meta { dtype: DType::Bool, shape: Shape::unknown(), kind: Kind::Dense } }; 12];
            let mut i = 0;
            while i < 12 {
                metas[i].dtype = DType::ALL[i];
                i += 1;
            }
            metas
        };
        &METAS[self.dtype as usize]
    }

    fn of(value: &Value) -> Result<Self> {
        let Data::Lane(lane) = value.data else { bail!(Argument, "a fused expression met a tensor from outside it") };
        Ok(lane)
    }
}

thread_local! {
    /// Kept between calls for its memory.
    static PROGRAM: RefCell<Option<Box<Program>>> = const { RefCell::new(None) };
}

fn with_program<R>(f: impl FnOnce(&mut Program) -> R) -> R {
    PROGRAM.with_borrow_mut(|program| f(program.get_or_insert_default()))
}

/// A number in a fused expression. Beside a half type it keeps the precision of `float32`.
pub(crate) fn constant(number: Scalar, dtype: DType) -> Result<Value> {
    let value = number.to_dtype(dtype.wide())?;
    Ok(Data::Lane(Lane { reg: with_program(|program| program.constant(value, dtype.wide())), dtype }).into())
}

/// Adds a call on lanes to the thread's program.
pub(crate) fn record(
    op: &dyn Op,
    dtype: DType,
    operands: &mut [Operand],
    counts: &[usize],
    outputs: &mut Outputs,
) -> Result<()> {
    if !op.def().body.is_elementwise() {
        return op.composite(Taken::from_operands(operands, counts)?).map(|results| *outputs = results);
    }
    let mut lanes = [Lane { reg: Reg::default(), dtype }; MAX_ARITY];
    for (lane, operand) in lanes.iter_mut().zip(operands.iter()) {
        *lane = Lane::of(operand.tensor()?)?;
    }
    let lane = with_program(|program| Lane::apply(program, &Cpu::current(), op, dtype, &lanes[..operands.len()]))?;
    if op.def().body == Body::Functor {
        recipe::note(lane.reg, op);
    }
    outputs.push(Data::Lane(lane).into());
    Ok(())
}

type Regs = SmallVec<[Reg; 4]>;

/// Runs `body` on a lane for each of `dtypes`, and hands `finish` the program with the register of each result.
fn build<R>(
    dtypes: impl Iterator<Item = DType>,
    body: impl FnOnce(SmallVec<[Value; 4]>) -> Result<Outputs>,
    finish: impl FnOnce(&Program, Regs) -> Result<R>,
) -> Result<R> {
    let inputs = with_program(|program| {
        program.clear();
        dtypes.enumerate().map(|(number, dtype)| Data::Lane(Lane::input(program, number, dtype)).into()).collect()
    });
    let results = body(inputs)?;
    // Out of the cell while it runs, since a host's threads may run other ops on this one meanwhile.
    let mut program = PROGRAM.take().unwrap_or_default();
    let regs = results.iter().map(|result| Ok(Lane::of(result)?.stored(&mut program))).collect::<Result<_>>();
    let outcome = regs.and_then(|regs| finish(&program, regs));
    PROGRAM.set(Some(program));
    outcome
}

/// The outputs of an elementwise composite, or `None` if an attribute is not known yet.
pub(crate) fn infer(op: &dyn Op, inputs: Args<&Meta>) -> Result<Option<Metas>> {
    let dtypes = inputs.items.iter().map(|meta| meta.dtype);
    let finish = |program: &Program, regs: Regs| {
        let shapes = shapes(program, &regs, |number| &inputs.items[number].shape)?;
        Ok(regs.iter().zip(shapes).map(|(reg, shape)| Meta::new(program.nodes()[reg.index()].1, shape)).collect())
    };
    (!op.has_tensor_attrs())
        .then(|| build(dtypes, |lanes| op.composite(Taken::new(lanes, inputs.counts)), finish))
        .transpose()
}

/// The program of one elementwise op.
fn single(
    op: &dyn Op,
    cpu: &Cpu,
    dtype: DType,
    inputs: impl Iterator<Item = DType>,
    program: &mut Program,
) -> Result<Reg> {
    let lanes: SmallVec<[Lane; MAX_ARITY]> =
        inputs.enumerate().map(|(number, dtype)| Lane::input(program, number, dtype)).collect();
    Ok(Lane::apply(program, cpu, op, dtype, &lanes)?.stored(program))
}

fn dtypes<'a>(operands: &'a [Operand]) -> impl Iterator<Item = DType> + 'a {
    operands.iter().filter_map(Operand::value).map(Value::dtype)
}

/// Runs one elementwise op on the CPU.
pub(crate) fn run_single(
    op: &dyn Op,
    cpu: &Cpu,
    dtype: DType,
    operands: &mut [Operand],
    outputs: &mut Outputs,
) -> Result<()> {
    let mut program = Program::default();
    let reg = single(op, cpu, dtype, dtypes(operands), &mut program)?;
    let is_plain = |operand: &Operand| matches!(operand, Operand::Borrowed(Value { data: Data::Dense(dense), .. }) if dense.is_contiguous());
    if !operands.iter().all(is_plain) {
        return execute(op.def(), cpu, &program, &[reg], &[], operands).map(|results| *outputs = results);
    }
    // With no buffer to take over and no layout to follow, little is left to decide.
    let (mut inferred, mut sources) = (Metas::new(), SmallVec::<[Source; MAX_ARITY]>::new());
    infer_elementwise(op.output_dtype(dtype), Args::new(&metas(operands), &[]), &mut inferred)?;
    for operand in operands.iter() {
        sources.push(Source::View(operand.tensor()?.dense()?.view()));
    }
    let mut out = Dense::allocate_shared(inferred[0].dtype, &inferred[0].shape)?;
    (op.def().support.drivers.fuse)(
        cpu,
        &program,
        known(&inferred[0].shape)?,
        &sources,
        &mut [(reg, writable(&mut out)?)],
    )?;
    outputs.push(Data::Dense(out).into());
    Ok(())
}

/// Runs `body`, which calls only elementwise ops, in one pass over `operands`.
pub(crate) fn run(
    def: &OpDef,
    cpu: &Cpu,
    operands: &mut [Operand],
    body: impl FnOnce(SmallVec<[Value; 4]>) -> Result<Outputs>,
) -> Result<Outputs> {
    run_summing(def, cpu, operands, &RefCell::default(), body)
}

/// [`run`], with each result summed down to the shape that `body` has put in `sums` for it.
pub(crate) fn run_summing(
    def: &OpDef,
    cpu: &Cpu,
    operands: &mut [Operand],
    sums: &RefCell<SmallVec<[Shape; 3]>>,
    body: impl FnOnce(SmallVec<[Value; 4]>) -> Result<Outputs>,
) -> Result<Outputs> {
    let inputs: SmallVec<[DType; 8]> = dtypes(operands).collect();
    build(inputs.into_iter(), body, |program, regs| execute(def, cpu, program, &regs, &sums.borrow(), operands))
}

/// Runs an elementwise op or composite on borrowed memory.
pub(crate) fn run_into(
    op: &dyn Op,
    cpu: &Cpu,
    dtype: DType,
    inputs: Args<AnyView>,
    outputs: &mut [AnyOut],
) -> Result<()> {
    let (dtypes, sources) = (inputs.items.iter().map(AnyView::dtype), inputs.items.iter().copied().map(Source::View));
    let sources: SmallVec<[Source; 8]> = sources.collect();
    let mut finish = |program: &Program, regs: Regs| {
        let mut sinks: SmallVec<[Sink; 4]> = regs.into_iter().zip(outputs.iter_mut().map(AnyOut::reborrow)).collect();
        for pass in sinks.chunk_by_mut(|a, b| a.1.shape() == b.1.shape()) {
            (op.def().support.drivers.fuse)(cpu, program, pass[0].1.shape(), &sources, pass)?;
        }
        Ok(())
    };
    if op.def().body.is_elementwise() {
        let mut program = Program::default();
        let reg = single(op, cpu, dtype, dtypes, &mut program)?;
        return finish(&program, Regs::from_slice(&[reg]));
    }
    cpu.scope(|| build(dtypes, |lanes| op.composite(Taken::new(lanes, inputs.counts)), finish))
}
