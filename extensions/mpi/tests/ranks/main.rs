//! The crate under `mpirun`. Starting a job takes a while, so each test makes many checks.

mod collectives;
mod data_parallel;
mod failures;
mod gradients;
mod graphs;
#[path = "../../../../opsmith/tests/support/plain_device.rs"]
mod plain_device;
mod training;

use opsmith::{ErrorKind, prelude::*};

use self::training::mpirun;

fn vector(values: &[f64]) -> Tensor {
    Tensor::from_slice(values, [values.len()]).unwrap()
}

/// Seeded whole numbers from 0 to 3, whose sums and products over three ranks every dtype holds exactly.
fn small_numbers(shape: &[i64], dtype: DType, rank: usize) -> Result<Tensor> {
    ops::uniform(shape, 0.0, 3.9, DType::Float32, rank as i64 + 1)?.cast(DType::Int32)?.cast(dtype)
}

#[track_caller]
fn assert_same(actual: &Tensor, expected: &Tensor) {
    assert_eq!(actual.meta(), expected.meta());
    let bytes = |x: &Tensor| x.contiguous().unwrap().view().unwrap().as_bytes().unwrap_or_default().to_vec();
    assert!(bytes(actual) == bytes(expected), "got {actual:?}\nexpected {expected:?}");
}

/// Expects an error that every rank has, with these words.
#[track_caller]
fn assert_all_fail<T>(result: Result<T>, words: &[&str]) {
    let Err(error) = result else { panic!("expected an error with {words:?}") };
    assert!(words.iter().all(|word| error.to_string().contains(word)), "`{error}` lacks one of {words:?}");
    assert_eq!(error.kind(), ErrorKind::Collective, "{error}");
}

#[test]
fn a_plain_run_is_a_world_of_one() -> Result<()> {
    let world = opsmith_mpi::world()?;
    assert_eq!((world.rank(), world.size()), (0, 1));
    world.barrier()?;
    collectives::check_small(world)?;
    gradients::check(world)?;
    data_parallel::trains_alone()
}
