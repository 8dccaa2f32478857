//! The checks that need the whole library.

mod calls;
mod closure;
mod collisions;

use crate::{diagnostic::Diagnostics, model::Library};

pub(crate) fn library(library: &mut Library, errors: &mut Diagnostics) {
    collisions::check(library, errors);
    let order = calls::callees_first(library, errors);
    calls::mark_fusable(library, &order);
    closure::check(library, errors);
}
