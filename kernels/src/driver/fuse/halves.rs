//! Moves the casts from and to half types into the steps beside them, where those can convert in registers.

use opsmith_core::{
    DType,
    program::{MAX_ARITY, Node},
};
use smallvec::{SmallVec, smallvec};

/// `nodes`, with the same value at each position. The nodes that are no longer read stay, and the plan skips them.
pub(super) fn absorb_casts(nodes: &[(Node, DType)], kept: &[usize]) -> SmallVec<[(Node, DType); 8]> {
    let mut uses: SmallVec<[u32; 16]> = smallvec![0; nodes.len()];
    let read = nodes.iter().flat_map(|(node, _)| node.operands()).map(|reg| reg.index());
    read.chain(kept.iter().copied()).for_each(|position| uses[position] += 1);

    let mut absorbed = SmallVec::from_slice(nodes);
    for (&(node, dtype), (replacement, _)) in nodes.iter().zip(&mut absorbed) {
        // A step whose only use is to be rounded takes the place of that cast.
        let source = match node {
            Node::Convert(from) if dtype.is_half() && uses[from.index()] == 1 => nodes[from.index()].0,
            _ => node,
        };
        let Node::Apply(step, mut operands) = source else { continue };
        let (arity, mut stored) = (step.inputs().len(), [dtype; MAX_ARITY]);
        for (operand, stored) in operands[..arity].iter_mut().zip(&mut stored) {
            if let (Node::Convert(from), DType::Float32) = nodes[operand.index()]
                && nodes[from.index()].1.is_half()
            {
                *operand = from;
            }
            *stored = nodes[operand.index()].1;
        }
        if (dtype.is_half() || stored[..arity].iter().any(|stored| stored.is_half()))
            && let Some(step) = step.on_stored(&stored[..arity], dtype)
        {
            *replacement = Node::Apply(step, operands);
        }
    }
    absorbed
}
