//! Ops that exercise the spec language, and ops with planted faults that the test harness must catch.

// The generated unit tests of the faulty ops fail, as they should; `tests/spec.rs` runs them and checks how.
#![cfg(not(test))]

mod kernels;

include!(concat!(env!("OUT_DIR"), "/ops.rs"));

/// The Rust blocks of the manual, as doctests.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal),* $(,)?) => { $(#[doc = include_str!(concat!("../../", $path))] mod $name {})* };
    }

    pages! {
        readme: "README.md",
        graphs: "docs/graphs.md",
        extending: "docs/extending.md",
        backends: "docs/backends.md",
        adding_an_op: "docs/adding-an-op.md",
        architecture: "docs/architecture.md",
        gradients: "docs/gradients.md",
        interop: "docs/interop.md",
        layers: "docs/layers.md",
        models: "docs/models.md",
        paddle: "docs/paddle.md",
        performance: "docs/performance.md",
        spec: "docs/spec.md",
        tensors: "docs/tensors.md",
    }
}
