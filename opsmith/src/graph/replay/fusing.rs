//! Runs a graph on a device that fuses. Elementwise nodes are held back until something else needs one, and those of one
//! shape then run in one pass. Nothing is planned, so the shapes may change from run to run.

use smallvec::SmallVec;

use super::{Values, bound, call};
use crate::{
    Device, Meta, Result,
    graph::{
        Graph,
        ir::{Node, ValueId},
    },
    runtime::{Args, Body, Effect, Recipe, RecipeStep, Value, infer_op, profile},
};

/// The limits of a pass keep it within the buffers that a device gives a kernel, and quick to compile.
const MAX_STEPS: usize = 48;
const MAX_INPUTS: usize = 8;

/// The nodes that are held back.
#[derive(Default)]
struct Pass {
    recipe: Recipe,
    inputs: Vec<Value>,
    /// The step of each value that the pass reads or computes, and what that value is.
    steps: Vec<(ValueId, usize, Meta)>,
    /// The values that it computes, which have one shape.
    computed: Vec<ValueId>,
}

impl Pass {
    fn find(&self, id: ValueId) -> Option<&(ValueId, usize, Meta)> {
        self.steps.iter().find(|(known, ..)| *known == id)
    }

    fn push(&mut self, id: ValueId, step: RecipeStep, meta: Meta) -> usize {
        self.recipe.steps.push((step, meta.dtype));
        self.steps.push((id, self.recipe.steps.len() - 1, meta));
        self.recipe.steps.len() - 1
    }

    /// The result of `node`, if it is elementwise and its inputs are dense.
    fn infer(&self, node: &Node, values: &Values, device: &Device) -> Result<Option<Meta>> {
        let def = node.op.def();
        if !def.body.is_elementwise() || def.effect != Effect::None || node.op.has_tensor_attrs() {
            return Ok(None);
        }
        let held = |id: &ValueId| values.held[id.0].as_ref().filter(|value| value.device() == device).map(Value::meta);
        let metas = node.inputs.iter().map(|id| self.find(*id).map(|(.., meta)| meta).or_else(|| held(id)));
        let Some(metas) = metas.collect::<Option<SmallVec<[_; 4]>>>() else { return Ok(None) };
        Ok(infer_op(&*node.op, Args::new(&metas, &node.counts))?.1.pop())
    }

    fn has_room(&self, node: &Node, result: &Meta) -> bool {
        let fits = |id: &ValueId| self.find(*id).is_some_and(|(.., meta)| meta.shape == result.shape);
        self.computed.first().is_none_or(fits)
            && self.recipe.steps.len() < MAX_STEPS
            && self.inputs.len() + node.inputs.len() <= MAX_INPUTS
    }

    fn add(&mut self, node: &Node, result: Meta, values: &mut Values) -> Result<()> {
        let mut operands = SmallVec::new();
        for &id in &node.inputs {
            if self.computed.contains(&id) {
                values.uses_left[id.0] -= 1;
            } else {
                let input = values.take(id)?;
                if self.find(id).is_none() {
                    self.push(id, RecipeStep::Input(self.inputs.len()), input.meta().clone());
                    self.inputs.push(input);
                }
            }
            operands.extend(self.find(id).map(|&(_, step, _)| step));
        }
        let is_cast = node.op.def().body == Body::Convert;
        let step = if is_cast { RecipeStep::Cast(operands[0]) } else { RecipeStep::Apply(node.op.clone(), operands) };
        self.push(node.outputs[0], step, result);
        self.computed.push(node.outputs[0]);
        Ok(())
    }

    /// Computes the values that are still needed, and starts again.
    fn run(&mut self, values: &mut Values, device: &Device) -> Result<()> {
        let Self { mut recipe, inputs, mut steps, computed } = std::mem::take(self);
        steps.retain(|(id, ..)| computed.contains(id) && values.uses_left[id.0] > 0);
        let Some((.., Meta { shape, .. })) = steps.first() else { return Ok(()) };
        recipe.results = steps.iter().map(|&(_, step, _)| step).collect();
        let run = || device.run_recipe(&recipe, &inputs, shape, &crate::SUPPORT);
        let bytes = |_: &_| profile::bytes(inputs.iter().map(Value::meta).chain(steps.iter().map(|(.., meta)| meta)));
        let results = if profile::is_on() { profile::measure("fused", false, run, bytes) } else { run() }?;
        steps.iter().zip(results).for_each(|(&(id, ..), result)| values.set(id, result));
        Ok(())
    }
}

impl Graph {
    /// [`interpret`](Self::interpret), on a device that [fuses](Device::fuses).
    pub(in crate::graph) fn interpret_fusing(
        &self,
        inputs: Vec<Value>,
        constants: Vec<Value>,
        device: &Device,
    ) -> Result<Vec<Value>> {
        let (mut values, mut pass) = (Values::new(self, inputs, constants), Pass::default());
        for node in &self.nodes {
            if let Some(result) = pass.infer(node, &values, device)? {
                if !pass.has_room(node, &result) {
                    pass.run(&mut values, device)?;
                }
                pass.add(node, result, &mut values)?;
                continue;
            }
            if node.uses().iter().any(|id| pass.computed.contains(id)) {
                pass.run(&mut values, device)?;
            }
            let op = bound(node, |id| values.take(id))?;
            let inputs: SmallVec<[Value; 4]> = values.take_all(node.inputs.iter().copied(), &node.detached)?;
            node.outputs
                .iter()
                .zip(call(&*op, inputs, &node.counts, device)?)
                .for_each(|(&id, output)| values.set(id, output));
        }
        pass.run(&mut values, device)?;
        values.take_all(self.outputs.iter().map(|&(_, id)| id), &self.detached)
    }
}
