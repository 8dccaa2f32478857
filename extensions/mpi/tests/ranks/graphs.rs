//! Rank 0 runs a program eagerly while the others run its graph, so a pass that dropped, merged, folded or reordered a
//! collective would make them disagree.

use std::{env, process};

use opsmith::{
    graph::{Executor, Graph, Port, cond, passes, while_loop},
    prelude::*,
    testing::assert_allclose,
};
use opsmith_mpi::{Reduce::*, World, ops as mpi, prelude::*};

use crate::{mpirun::on_ranks, plain_device, small_numbers, vector};

fn unused_equal_and_constant(x: &Tensor) -> Result<Tensor> {
    let needed_last = x.all_gather(0)?;
    x.broadcast(1)?;
    let twice = (x.all_reduce(Sum)? + x.all_reduce(Sum)?)?;
    let constant = vector(&[1.0, 2.0, 3.0]).to(x.device())?.reduce_scatter(Sum, 0)?;
    let swapped = mpi::alltoall(x.exp()?, 0, 0)?;
    let only_its_shape = x.all_reduce(Min)?.ones_like()?;
    ((twice * constant)? + swapped + only_its_shape)? * needed_last.sum([], false)?
}

fn with_gradients(x: &Tensor) -> Result<Tensor> {
    let x = x.clone().requires_grad();
    let y = (x.all_reduce(Prod)? * x.alltoall(0, 0)? * x.broadcast(2)?)?;
    let [slope] = grad(&y.sum([], false)?, [&x])?;
    grad(&x.all_gather(0)?.sum([], false)?, [&x])?;
    backward(slope.square()?.sum([], false)?, [&x]).map(|[curvature]| curvature)
}

fn in_branches(x: &Tensor) -> Result<Tensor> {
    let yes = x.detach().all_reduce(Sum)?.sum([], false)?.greater_than(0.0)?;
    let inner = || cond(&yes, || x.square()?.all_reduce(Sum)?.square(), || x.broadcast(0));
    let y = cond(&yes, || x.all_gather(0).and_then(|_| inner()? * x.alltoall(0, 0)?), || x.all_reduce(Max))?;
    cond(&yes, || x.broadcast(1), || x.broadcast(2))?;
    cond(&Tensor::scalar(true), || x.all_reduce(Min), || x.broadcast(2))?;
    Ok(y)
}

fn with_gradients_in_branches(x: &Tensor) -> Result<Tensor> {
    let x = x.clone().requires_grad();
    let [slope] = grad(&in_branches(&x)?.sum([], false)?, [&x])?;
    grad(&slope.square()?.sum([], false)?, [&x]).map(|[curvature]| curvature)
}

fn in_loops(x: &Tensor) -> Result<Tensor> {
    let is_small = |x: &Tensor| x.sum([], false)?.all_reduce(Max)?.less_than(500.0);
    while_loop(x.clone(), is_small, |x| x.all_reduce(Sum))?;
    while_loop(x.clone(), is_small, |x| x.all_gather(0).and_then(|_| x.alltoall(0, 0)? * 2.0))
}

/// Unless `is_like_eager`, rank 0 calls the ops of the graph as it was traced.
fn check(world: &World, program: fn(&Tensor) -> Result<Tensor>, is_like_eager: bool) -> Result<()> {
    let x = (small_numbers(&[6], DType::Float64, world.rank())? + 0.5)?;
    let expected = program(&x)?;
    let graph = Graph::trace([Port::new("x", DType::Float64, [-1])], |inputs| Ok([("y", program(&inputs[0])?)]))?;

    let path = env::temp_dir().join(format!("graph-{}.safetensors", process::id()));
    graph.optimized()?.save(&path)?;
    let loaded = Graph::load(&path, &opsmith::registry().with(opsmith_mpi::OPS)?)?;
    let lowered = graph.after(&[passes::for_inference, passes::lower_to_primitives])?.after(passes::FOR_CPU)?;
    for changed in [&graph, &loaded, &lowered] {
        let executor = Executor::new(changed)?;
        for device in [Device::CPU, Device::CPU, plain_device::attach("plain")] {
            let y = match world.rank() {
                0 if is_like_eager => program(&x)?,
                0 => graph.call(&[&x])?.remove(0),
                _ => executor.run_donating(vec![(&x * 1.0)?.to(&device)?])?[0].to(&Device::CPU)?,
            };
            assert_allclose(&y, &expected, 1e-12, 0.0);
            world.barrier()?;
        }
    }
    Ok(())
}

#[test]
fn passes_keep_every_collective_in_its_place() {
    on_ranks(3, |world| {
        [unused_equal_and_constant, with_gradients, in_branches, in_loops]
            .into_iter()
            .try_for_each(|program| check(world, program, true))?;
        // The gradient of a traced branch passes through all of its collectives, used or not.
        check(world, with_gradients_in_branches, false)?;

        let x = small_numbers(&[6], DType::Float64, world.rank())?;
        let graph = Graph::trace([Port::like("x", &x)], |inputs| Ok([("y", inputs[0].alltoall(0, 0)?)]))?;
        let address = x.view()?.as_ptr();
        assert_ne!(Executor::new(&graph)?.run_donating(vec![x])?[0].view()?.as_ptr(), address);

        let x = vector(&[world.rank() as f64]);
        let loss = |inputs: &[Tensor]| Ok([("y", inputs[0].all_reduce(Sum)?.square()?.sum([], false)?)]);
        let graph = Graph::trace([Port::like("x", &x)], loss)?.with_gradients("y", &["x"])?;
        assert_eq!(Executor::new(&graph)?.run(&[x])?[1].item::<f64>()?, 18.0);
        Ok(())
    });
}
