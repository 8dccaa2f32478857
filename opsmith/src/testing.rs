//! Tests that write themselves: what the generated test of each op runs, for built-in and downstream ops alike.
//!
//! For every sample and every dtype, [`check_op`] compares
//!
//! - the inferred dtypes and shapes with the actual ones, with known and unknown extents;
//! - the result with the sample's expected values, with the widest dtype's, and with the op's composite;
//! - the result with that on strided inputs, on each instruction set, with tensor attributes, in place, and through
//!   `run_into`;
//! - the result with that of a graph, with known and unknown extents, saved and loaded;
//! - first and second derivatives with finite differences, `jvp` with `vjp`, and `backward` with `grad`, which sets a
//!   backward kernel against its rule.

mod backend;
mod case;
mod compare;
mod derivatives;
mod forward;
mod graph;

use self::case::Case;
pub use self::{
    backend::{Coverage, check_backend, check_backend_in},
    compare::{allclose, assert_allclose},
};
use crate::{
    Result,
    runtime::{ensure, sample::Samples},
};

/// Runs every check of an op. The error shows the check, the dtype, the inputs and the worst element.
pub fn check_op(op: &Samples) -> Result<()> {
    for_each_case(op, |case| {
        let outputs = case.step("the call", || case.call(&case.inputs))?;
        forward::check(case, &outputs)?;
        graph::check(case, &outputs)?;
        derivatives::check(case, &outputs)
    })
}

/// [`check_op`], as a test.
#[track_caller]
pub fn assert_op(op: &Samples) {
    if let Err(failure) = check_op(op) {
        panic!("{failure}");
    }
}

/// Calls `check` on each sample in each dtype that can hold its numbers, of which every dtype needs one.
fn for_each_case(op: &Samples, mut check: impl FnMut(&Case) -> Result<()>) -> Result<()> {
    for dtype in op.op.dtypes.iter() {
        let mut tested = false;
        for sample in op.samples {
            if let Some(case) = Case::new(op.op, sample, dtype)? {
                check(&case)?;
                tested = true;
            }
        }
        ensure!(tested, Argument, "no sample of `{}` has numbers that {dtype} can hold; add one", op.op.name);
    }
    Ok(())
}

/// SplitMix64's mixing of a counter into 64 well-spread bits, for seeded test data.
pub fn split_mix(counter: u64) -> u64 {
    let z = counter.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ z >> 31
}
