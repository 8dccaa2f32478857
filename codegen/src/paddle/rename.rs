//! Names that the spec accepts, and that stay distinct in Rust.

use std::collections::HashSet;

use heck::ToSnakeCase;

use super::spec::{Op, SpecFile};
use crate::names;

pub(super) fn snake_case(name: &str) -> String {
    let name = if names::is_snake_case(name) { name.to_owned() } else { name.to_snake_case() };
    if names::is_snake_case(&name) { name } else { format!("n{name}") }
}

/// The first of `name`, `name_suffix`, `name_suffix2`, ... that `claim` accepts.
pub(super) fn first_free(name: &str, suffix: &str, mut claim: impl FnMut(&str) -> bool) -> String {
    let longer = format!("{}_{suffix}", name.trim_end_matches('_'));
    let mut candidates = [name.to_owned(), longer.clone()].into_iter().chain((2..).map(|n| format!("{longer}{n}")));
    candidates.find(|candidate| claim(candidate)).expect("the candidates never end")
}

/// The name of each op's entry.
pub(super) fn ops(ops: &[(&SpecFile, &Op)]) -> Vec<String> {
    let wanted = |&(file, op): &(&SpecFile, &Op)| match file.tensor_kind() {
        Some(kind) => format!("{kind}_{}", snake_case(&op.name)),
        None => snake_case(&op.name),
    };
    let mut chosen: Vec<_> = ops.iter().map(wanted).collect();
    // Ops that can keep their names choose first, and `full` before `full_`: both are `Full` in Rust.
    let mut order: Vec<_> = (0..ops.len()).collect();
    order.sort_by_key(|&at| (chosen[at] != ops[at].1.name, chosen[at].ends_with('_')));
    let mut taken: HashSet<_> = names::TAKEN_TYPES.iter().map(|&name| name.to_owned()).collect();
    order.retain(|&at| !taken.insert(names::type_name(&chosen[at])));
    for at in order {
        let suffix = match ops[at].0.topic.as_str() {
            _ if chosen[at].ends_with('_') => "inplace".to_owned(),
            "" => "op".to_owned(),
            topic => snake_case(topic),
        };
        chosen[at] = first_free(&chosen[at], &suffix, |name| taken.insert(names::type_name(name)));
    }
    chosen
}
