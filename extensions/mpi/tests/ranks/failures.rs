//! Ranks that disagree, fail or leave.

use std::{
    env,
    process::{self, Command},
    thread,
    time::Duration,
};

use opsmith::{
    graph::{Executor, Graph, Port},
    prelude::*,
    runtime::{bail, error},
};
use opsmith_mpi::{Reduce::*, World, ops as mpi, prelude::*, share_error};

use crate::{
    assert_all_fail,
    mpirun::{self, on_ranks},
    small_numbers,
};

/// The last rank calls `odd` and the others `usual`. All must get an error with `words`, and then be in step.
#[track_caller]
fn check<T>(world: &World, usual: impl Fn() -> Result<T>, odd: impl Fn() -> Result<T>, words: &[&str]) {
    assert_all_fail(if world.rank() == 2 { odd() } else { usual() }, words);
    assert_eq!(Tensor::scalar(world.rank() as i64).all_reduce(Sum).unwrap().item::<i64>(), Ok(3));
}

#[test]
fn every_rank_gets_the_error_and_carries_on() {
    on_ranks(3, |world| {
        let (x, large) = (small_numbers(&[3, 2], DType::Float32, 0)?, small_numbers(&[90_000], DType::Float32, 0)?);
        let sum = || x.all_reduce(Sum);
        check(world, sum, || x.all_gather(0), &["the op", "rank 0 has `all_reduce`", "rank 2 has `all_gather`"]);
        check(world, sum, || x.all_reduce(Max), &["attributes", "reduce = sum", "reduce = max"]);
        check(world, || x.broadcast(0), || x.broadcast(2), &["attributes", "root = 0", "root = 2"]);
        check(world, sum, || x.cast(DType::Int32)?.all_reduce(Sum), &["dtype", "float32", "int32"]);
        check(world, sum, || x.reshape([2, 3])?.all_reduce(Sum), &["shape", "[3, 2]", "[2, 3]"]);
        check(world, sum, || large.all_reduce(Sum), &["shape", "[90000]"]);
        let empty = small_numbers(&[0], DType::Float32, 0)?;
        let scatter = |x: &Tensor| x.reduce_scatter(Sum, 0);
        check(world, || scatter(&large), || scatter(&empty), &["shape", "[0]"]);
        check(world, || sum().map(drop), || world.barrier(), &["barrier"]);

        check(world, || x.all_gather_uneven(), || large.all_gather_uneven(), &["shape", "[2]"]);

        let failed = "rank 2 failed";
        check(world, sum, || x.cast(DType::Int32)?.all_reduce(Mean), &[failed, "mean"]);
        check(world, sum, || x.broadcast(3), &[failed, "`root` is 3"]);
        check(world, sum, || x.all_gather(2), &[failed, "axis"]);
        check(world, sum, || x.alltoall(1, 0), &[failed, "multiple of the 3 ranks"]);
        check(world, sum, || mpi::sum_to_root(x.cast(DType::Bool)?, 0), &[failed, "bool"]);
        check(world, sum, || mpi::all_reduce(x.reshape([7]), Sum), &[failed, "reshape"]);
        check(world, sum, || Tensor::scalar(0f32).expand([1i64 << 60])?.all_reduce(Sum), &[failed]);
        check(world, sum, || Err(share_error(error!(File, "no batch {}", "é".repeat(999)))), &[failed, "no batch"]);
        let chain = |axis| mpi::all_reduce(x.all_gather(axis), Sum);
        check(world, || chain(0), || chain(5), &[failed, "axis"]);

        let registry = opsmith::registry().with(opsmith_mpi::OPS)?;
        let by_name = |name, value: &str| {
            registry.call::<Tensor>("opsmith_mpi::all_reduce", [("x", x.clone().into()), (name, value.into())])
        };
        check(world, || by_name("reduce", "sum"), || by_name("reduce", "total"), &[failed, "total"]);
        check(world, || by_name("reduce", "sum"), || by_name("how", "sum"), &[failed, "how"]);

        let port = Port::new("x", DType::Float32, [-1, 2]);
        let executor = Executor::new(&Graph::trace([port], |inputs| Ok([("y", scatter(&inputs[0])?)]))?)?;
        let run = |rows| executor.run(&[small_numbers(&[rows, 2], DType::Float32, 0)?]);
        check(world, || run(3), || run(6), &["shape", "[6, 2]"]);
        check(world, || run(3), || run(4), &[failed, "multiple"]);
        check(world, || run(3), || executor.run(&[&large]), &[failed, "90000"]);

        // A program that a rank starts has its environment, but is no rank.
        assert!(Command::new(env::current_exe().unwrap()).arg("--list").output().unwrap().status.success());

        // Tracing and inferring call nothing, so their errors stay with one rank.
        if world.rank() == 2 {
            assert!(Graph::trace([Port::like("x", &x)], |inputs| Ok([("y", inputs[0].broadcast(3)?)])).is_err());
            assert!(mpi::Broadcast::new().root(3).infer(x.meta()).is_err());
        }
        world.barrier()
    });
}

/// Rank 1 goes in the way that `scenario` names, while rank 0 waits for it or, after a failure, does not even look.
fn desert(scenario: &str) -> Result<()> {
    if scenario == "never join" {
        if env::var("OMPI_COMM_WORLD_RANK").unwrap() == "1" {
            return Ok(());
        }
        // The launcher notices an exit by itself only after another rank has started MPI.
        thread::sleep(Duration::from_millis(200));
    }
    let world = opsmith_mpi::world()?;
    world.barrier()?;
    match (world.rank(), scenario) {
        (1, "return") => Ok(()),
        (1, "error") => bail!(File, "the data has run out"),
        (1, "panic") => panic!("a bug on one rank"),
        (1, _) => process::abort(),
        (_, "error") => loop {
            thread::park();
        },
        _ => loop {
            assert!(Tensor::scalar(1f32).all_reduce(Sum).is_err());
        },
    }
}

#[test]
fn a_rank_that_leaves_ends_the_job() -> Result<()> {
    if let Some(scenario) = mpirun::scenario() {
        return desert(&scenario);
    }
    for (scenario, words) in [
        ("return", "rank 1 has exited, but rank 0 called `all_reduce`"),
        ("never join", "rank 1 has exited, but rank 0 called `barrier`"),
        ("error", "the data has run out"),
        ("panic", "a bug on one rank"),
        ("abort", "signal 6"),
    ] {
        let job = mpirun::launch(2, scenario);
        assert!(!job.succeeded && job.output.contains(words), "{scenario}:\n{}", job.output);
    }
    Ok(())
}
