//! A program of ops in single-assignment form.

use std::{fmt, sync::Arc};

use opsmith_core::{DType, Meta};
use smallvec::SmallVec;

use crate::{Arg, Data, Op, Value};

/// A value of one graph: its position in [`Graph::values`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(pub usize);

impl fmt::Display for ValueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

/// One call.
#[derive(Clone, Debug)]
pub struct Node {
    /// The op. Tensors in its attributes are traced values of the same graph.
    pub op: Arc<dyn Op>,
    /// The dtype that it dispatches on.
    pub dtype: DType,
    /// The tensor arguments, with lists flattened.
    pub inputs: SmallVec<[ValueId; 3]>,
    /// How many of those each declared input has.
    pub counts: SmallVec<[usize; 3]>,
    /// The results, intermediates included.
    pub outputs: SmallVec<[ValueId; 2]>,
    /// The positions of the inputs that no gradient flows to, because of `detach` or `no_grad`.
    pub detached: Vec<usize>,
}

impl Node {
    /// The attributes, with each traced tensor as its id.
    pub fn attrs(&self) -> Vec<Arg<Option<ValueId>>> {
        let mut id = |tensor: Value| Ok(if let Data::Traced(traced) = tensor.data() { Some(traced.id) } else { None });
        self.op.attrs().into_iter().map(|attr| attr.try_map(&mut id).unwrap_or(Arg::None)).collect()
    }

    /// Every value that the call needs: its inputs, and then those in its attributes.
    pub fn uses(&self) -> SmallVec<[ValueId; 3]> {
        let mut uses = self.inputs.clone();
        if self.op.has_tensor_attrs() {
            uses.extend(self.attrs().iter().flat_map(Arg::tensors).flatten().copied());
        }
        uses
    }
}

/// Calls in the order that they run, from named inputs and constants to named outputs.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// What is known of each value.
    pub values: Vec<Meta>,
    /// The values that a caller provides.
    pub inputs: Vec<(String, ValueId)>,
    /// The values that the graph holds, such as weights.
    pub constants: Vec<(ValueId, Value)>,
    /// The calls.
    pub nodes: Vec<Node>,
    /// The values that a caller gets.
    pub outputs: Vec<(String, ValueId)>,
    /// The positions of the outputs that no gradient flows from.
    pub detached: Vec<usize>,
}
