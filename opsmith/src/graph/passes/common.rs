//! Common subexpressions.

use std::collections::HashMap;

use smallvec::SmallVec;

use crate::{
    Arg, Result, Scalar,
    graph::{
        Call, Graph,
        control::{Control, effect},
    },
    runtime::{Data, Effect, Outputs, Value, trace},
};

/// Constants with more elements are compared by address alone.
const MAX_COMPARED: usize = 64;

/// A call as numbers, which are equal only if the calls are. Floats go by their bits, so that `-0.0` is not `0.0`.
#[derive(Default, PartialEq, Eq, Hash)]
struct Key(SmallVec<[u64; 12]>);

impl Key {
    fn new(call: &Call) -> Self {
        let mut key = Self::default();
        key.0.push(std::ptr::from_ref(call.op.def()).addr() as u64);
        key.0.extend(call.node.counts.iter().map(|&count| count as u64));
        call.inputs.iter().for_each(|input| key.push_value(input));
        call.op.attrs().iter().for_each(|attr| key.push_attr(attr));
        key
    }

    fn push_value(&mut self, value: &Value) {
        if let Data::Traced(traced) = value.data() {
            self.0.push((traced.id.0 as u64) << 1 | u64::from(trace::is_detached(value)));
        }
    }

    fn push_attr(&mut self, attr: &Arg) {
        match attr {
            Arg::None => self.0.push(0),
            Arg::Scalar(Scalar::Bool(value)) => self.0.extend([1, u64::from(*value)]),
            Arg::Scalar(Scalar::Int(value)) => self.0.extend([2, value.cast_unsigned()]),
            Arg::Scalar(Scalar::Float(value)) => self.0.extend([3, value.to_bits()]),
            Arg::Scalar(Scalar::Complex(z)) => self.0.extend([4, z.re.to_bits(), z.im.to_bits()]),
            Arg::Str(text) => self.0.extend([5, text.len() as u64].into_iter().chain(text.bytes().map(u64::from))),
            Arg::List(items) => {
                self.0.extend([6, items.len() as u64]);
                items.iter().for_each(|item| self.push_attr(item));
            }
            Arg::Tensor(value) => {
                self.0.push(7);
                self.push_value(value);
            }
        }
    }
}

/// Makes equal calls one, and equal small constants too. Ops with an effect are left apart.
pub fn merge_common_subexpressions(graph: &Graph) -> Result<Graph> {
    let mut constants = HashMap::new();
    let constant = |value: &Value| {
        let bytes = match value.data() {
            Data::Hollow(_) => None,
            Data::Dense(dense) if dense.len() <= MAX_COMPARED && dense.is_contiguous() => {
                dense.view().as_bytes().map(<[u8]>::to_vec)
            }
            _ => return trace::admitted(value),
        };
        trace::admitted(constants.entry((value.meta().clone(), bytes)).or_insert_with(|| value.clone()))
    };
    let mut calls: HashMap<Key, Outputs> = HashMap::with_capacity(graph.nodes.len());
    graph.retrace(graph.inputs(), constant, |call| {
        if effect(&*call.op) != Effect::None || call.op_as::<Control>().is_some() {
            return call.run();
        }
        let key = Key::new(&call);
        if let Some(outputs) = calls.get(&key) {
            return Ok(outputs.clone());
        }
        let outputs = call.run()?;
        calls.insert(key, outputs.clone());
        Ok(outputs)
    })
}
