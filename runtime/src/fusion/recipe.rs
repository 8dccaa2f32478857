//! Turns the program of a composite or a rule into a recipe for a backend's device.

use std::{cell::RefCell, sync::Arc};

use opsmith_core::{
    Result, Shape, error,
    program::{Node, Program, Reg},
};
use smallvec::SmallVec;

use super::{build, dtypes, execute::shapes};
use crate::{Device, Op, OpDef, Operand, Outputs, Recipe, RecipeStep, Value};

type Ops = Vec<(Reg, Arc<dyn Op>)>;

thread_local! {
    /// The op of each step, while a program is built for a device. A step itself is only a loop for the CPU.
    static OPS: RefCell<Option<Ops>> = const { RefCell::new(None) };
}

#[inline]
pub(super) fn note(reg: Reg, op: &dyn Op) {
    OPS.with_borrow_mut(|ops| ops.iter_mut().for_each(|ops| ops.push((reg, op.boxed().into()))));
}

/// [`run`](super::run), on a device that [fuses](Device::fuses).
pub(crate) fn run_on_device(
    def: &OpDef,
    device: &Device,
    operands: &[Operand],
    body: impl FnOnce(SmallVec<[Value; 4]>) -> Result<Outputs>,
) -> Result<Outputs> {
    let (values, mut ops) = (Vec::from_iter(operands.iter().filter_map(Operand::value)), Ops::new());
    let noting = |lanes| {
        OPS.set(Some(Ops::new()));
        let results = body(lanes);
        ops = OPS.take().unwrap_or_default();
        results
    };
    let (program, regs) = build(dtypes(operands), noting, |program, regs| Ok((program.clone(), regs)))?;
    let shapes = shapes(&program, &regs, |number| values[number].shape())?;
    let unchanged =
        |reg: &Reg| if let Node::Input(number) = program.nodes()[reg.index()].0 { Some(number) } else { None };
    let mut outputs: SmallVec<[Option<Value>; 4]> =
        regs.iter().map(|reg| unchanged(reg).map(|at| values[at].data().clone().into())).collect();
    // One pass for each shape among the other results.
    while let Some(first) = outputs.iter().position(Option::is_none) {
        let shape: &Shape = &shapes[first];
        let pass = Vec::from_iter((first..regs.len()).filter(|&at| outputs[at].is_none() && shapes[at] == *shape));
        let (recipe, read) = recipe(&program, &ops, pass.iter().map(|&at| regs[at]))?;
        let inputs = Vec::from_iter(read.into_iter().map(|number| values[number].clone()));
        let results = device.run_recipe(&recipe, &inputs, shape, def.support)?;
        pass.into_iter().zip(results).for_each(|(at, result)| outputs[at] = Some(result));
    }
    Ok(outputs.into_iter().flatten().collect())
}

/// The steps that `results` need, and the number in the program of each input that those read.
fn recipe(program: &Program, ops: &Ops, results: impl Iterator<Item = Reg> + Clone) -> Result<(Recipe, Vec<usize>)> {
    let needed = super::execute::needed(program, results.clone());
    let (mut recipe, mut read, mut steps) = (Recipe::default(), Vec::new(), vec![0; needed.len()]);
    for (position, (node, dtype)) in program.nodes().iter().enumerate().filter(|&(position, _)| needed[position]) {
        let step = match node {
            Node::Input(number) => {
                read.push(*number);
                RecipeStep::Input(read.len() - 1)
            }
            Node::Constant(number) => RecipeStep::Constant(*number),
            Node::Convert(from) => RecipeStep::Cast(steps[from.index()]),
            Node::Apply(..) => {
                let noted = ops.iter().find(|(reg, _)| reg.index() == position);
                let (_, op) = noted.ok_or_else(|| error!(Argument, "a step of a fused expression has no op"))?;
                RecipeStep::Apply(op.clone(), node.operands().iter().map(|operand| steps[operand.index()]).collect())
            }
        };
        steps[position] = recipe.steps.len();
        recipe.steps.push((step, *dtype));
    }
    recipe.results = results.map(|reg| steps[reg.index()]).collect();
    Ok((recipe, read))
}
