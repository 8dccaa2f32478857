//! Training on two ranks: its results, its overlap and its failures.

use opsmith::{
    graph::{Executor, Graph, Port},
    nn::{Embedding, Init, Linear, Module, Optimizer, Param, Sgd},
    prelude::*,
    testing::assert_allclose,
};
use opsmith_mpi::{DataParallel, World, ops as mpi, prelude::*};

use crate::{
    assert_all_fail, assert_same,
    mpirun::on_ranks,
    plain_device, small_numbers,
    training::{Run, matches_one_process},
    vector,
};

fn layers(seed: u64) -> Result<Vec<Linear>> {
    let init = &mut Init::lazy(seed);
    (0..3).map(|_| Linear::new(init, 4, 4)).collect()
}

/// With a bucket for each layer.
fn optimizer(layers: &[Linear]) -> Result<Optimizer> {
    Ok(Optimizer::new(layers, Sgd, 0.1)?.with_peers(DataParallel::new(layers)?.bucket_bytes(80)))
}

fn loss(layers: &[Linear], x: &Tensor) -> Result<Tensor> {
    layers.iter().try_fold(x.clone(), |x, layer| layer.forward(&x)?.tanh())?.sum([], false)
}

/// The graph of a step, and its inputs.
fn traced(layers: &[Linear], optimizer: &Optimizer, x: &Tensor) -> Result<(Graph, Vec<Tensor>)> {
    let trainer = (layers, optimizer);
    let inputs = [trainer.state()?, vec![x.clone()]].concat();
    let graph = Graph::trace(inputs.iter().enumerate().map(|(n, x)| Port::like(format!("in{n}"), x)), |inputs| {
        let (x, state) = inputs.split_last().unwrap();
        let ((), state) = trainer.with_state(state, || optimizer.step(loss(layers, x)?))?;
        Ok(state.into_iter().enumerate().map(|(n, x)| (format!("out{n}"), x)))
    })?;
    Ok((graph, inputs))
}

pub fn trains_alone() -> Result<()> {
    let (x, parallel, plain) = (small_numbers(&[2, 4], DType::Float32, 0)?, layers(0)?, layers(0)?);
    let optimizer = optimizer(&parallel)?;
    let (graph, inputs) = traced(&parallel, &optimizer, &x)?;
    optimizer.step(loss(&parallel, &x)?)?;
    Optimizer::new(&plain, Sgd, 0.1)?.step(loss(&plain, &x)?)?;
    for state in [parallel.state()?, Executor::new(&graph)?.run(&inputs)?] {
        state.iter().zip(plain.state()?).for_each(|(actual, expected)| assert_allclose(actual, &expected, 0.0, 1e-6));
    }
    Ok(())
}

#[test]
fn two_ranks_train_as_one_process_does() {
    on_ranks(2, |world| {
        for device in [Device::CPU, plain_device::attach("plain")] {
            [Run::Eager, Run::Graph].into_iter().try_for_each(|run| matches_one_process(world, &device, run))?;
        }
        Ok(())
    });
}

fn check_overlap(world: &World) -> Result<()> {
    let (x, layers) = (small_numbers(&[2, 4], DType::Float32, world.rank())?, layers(0)?);
    let (graph, inputs) = traced(&layers, &optimizer(&layers)?, &x)?;
    let path = std::env::temp_dir().join(format!("step-{}.safetensors", world.rank()));
    graph.save(&path)?;
    let executor = Executor::new(&Graph::load(&path, &opsmith::registry().with(opsmith_mpi::OPS)?)?)?;
    let steps = executor.prepare(&inputs)?.steps;
    let mut order: Vec<_> = steps.iter().filter(|step| step.contains("matmul") || step.contains("average")).collect();
    order.dedup();
    let (product, start) = ("matmul", "start_average");
    assert_eq!(order, [product, start, product, start, product, start, "finish_average"], "{steps:?}");
    executor.run(&inputs)?;

    // Starting waits for no one: rank 1 starts only after a barrier that rank 0 reaches only after starting.
    let start = || mpi::start_average(&[vector(&[world.rank() as f64; 50_000])], 0, "");
    let early = (world.rank() == 0).then(start);
    world.barrier()?;
    assert_same(&mpi::finish_average(early.unwrap_or_else(start), 50_000, 0)?, &vector(&[0.5; 50_000]));
    Ok(())
}

fn check_mixed_dtypes(world: &World) -> Result<()> {
    let dtypes = [DType::Float32, DType::BFloat16, DType::Float64, DType::Float32, DType::BFloat16];
    let params: Vec<_> =
        dtypes.iter().map(|&dtype| Tensor::full([2], 1, dtype).map(Param::new)).collect::<Result<_>>()?;
    let optimizer = Optimizer::new(&params, Sgd, 0.1)?.with_peers(DataParallel::new(&params)?);
    let term = |(n, param): (usize, &Param)| (param.get()? * (n + world.rank()) as i64)?.sum([], false);
    let total = ops::add_n(&params.iter().enumerate().map(term).collect::<Result<Vec<_>>>()?)?;
    for (n, gradient) in optimizer.gradients(total)?.iter().enumerate() {
        assert_same(gradient, &Tensor::full([2], n as f64 + 0.5, dtypes[n])?);
    }
    Ok(())
}

/// Rank 0 looks up rows 1, 1 and 2 of a table. Rank 1 looks up row 2, leaves the table unused, or reads row 3 densely.
fn check_sparse(world: &World) -> Result<()> {
    let table = Embedding::new(&mut Init::new(0), 4, 1)?.sparse();
    let model = (&table, Param::new(Tensor::scalar(0f32)));
    let optimizer = Optimizer::new(&model, Sgd, 1.0)?.with_peers(DataParallel::new(&model)?);
    let look_up = |rows: &[i64]| table.forward(&Tensor::from_slice(rows, [rows.len()])?);
    let uses: [(&dyn Fn() -> Result<Tensor>, _); 3] = [
        (&|| look_up(&[2]), [0.0, 1.0, 1.0, 0.0]),
        (&|| model.1.get(), [0.0, 1.0, 0.5, 0.0]),
        (&|| table.weight.get()?.slice([0], [3], [4], [1]), [0.0, 1.0, 0.5, 0.5]),
    ];
    for (other, expected) in uses {
        let gradient = || {
            let y = if world.rank() == 0 { look_up(&[1, 1, 2]) } else { other() };
            Result::<_>::Ok(optimizer.gradients(y?.sum([], false)?)?.remove(0))
        };
        let state = model.state()?;
        let graph = Graph::trace([Port::like("table", &state[0]), Port::like("other", &state[1])], |inputs| {
            Ok([("gradient", model.with_state(inputs, gradient)?.0)])
        })?;
        for gradient in [gradient()?, Executor::new(&graph)?.run(&state)?.remove(0)] {
            assert!(gradient.is_sparse() && !ops::row_indices(&gradient)?.to_vec::<i64>()?.contains(&0));
            assert_eq!(gradient.to_dense()?.to_vec::<f32>()?, expected);
        }
        table.weight.set_sparse_gradient(false);
        assert_eq!(gradient()?.to_vec::<f32>()?, expected);
        table.weight.set_sparse_gradient(true);
    }
    Ok(())
}

fn check_failures(world: &World) -> Result<()> {
    let (is_odd, x) = (world.rank() == 1, small_numbers(&[2, 4], DType::Float32, world.rank())?);
    let other = Linear::new(&mut Init::new(0), 4, 4 + world.rank())?;
    assert_all_fail(DataParallel::new(&other), &["weight", "shape", "[5, 4]"]);
    let layers = layers(world.rank() as u64)?;
    assert_all_fail(DataParallel::new(&layers[..2 + world.rank()]), &["no more members", "2.weight"]);
    layers[1].weight.set_sharded(is_odd);
    assert_all_fail(DataParallel::new(&layers), &["replicated 1.weight", "sharded 1.weight"]);
    layers[1].weight.set_sharded(false);

    let optimizer = optimizer(&layers)?;
    let step = || optimizer.step(loss(&layers, &x)?);
    let check = |odd: &dyn Fn() -> Result<()>, words: &[&str]| {
        let before = layers.state()?;
        assert_all_fail(if is_odd { odd() } else { step() }, words);
        layers.state()?.iter().zip(before).for_each(|(now, before)| assert_same(now, &before));
        layers.unfreeze();
        step()?;
        layers.state()?.iter().try_for_each(|x| x.broadcast(0).map(|first| assert_same(x, &first)))
    };
    check(&|| optimizer.step(Tensor::scalar(0f32)), &["rank 1 failed", "not tracked"])?;
    check(&|| world.barrier(), &["finish_average", "barrier"])?;
    // The pass fails when it has started two buckets.
    let blocked = || optimizer.step(loss(&layers[1..], &layers[0].forward(&x)?.floor_divide(2.0)?)?);
    check(&blocked, &["rank 1 failed", "floor_divide"])?;
    for (frozen, words) in [(0, "finish_average"), (1, "1.weight")] {
        let without_a_layer = || {
            layers[frozen].freeze();
            step()
        };
        check(&without_a_layer, &["disagree", words])?;
    }

    // Rank 1 drops a step halfway, as a graph that fails does, and takes the next.
    if is_odd {
        mpi::start_average(std::slice::from_ref(&x), 0, "")?;
    } else {
        assert_all_fail(step(), &["rank 1 failed", "gave up"]);
    }
    step()?;
    // A step that is left unfinished does not hold up the exit.
    mpi::start_average(&[x], 0, "").map(drop)
}

#[test]
fn buckets_overlap_the_backward_pass_and_outlast_failures() {
    on_ranks(2, |world| {
        [check_overlap, check_mixed_dtypes, check_sparse, check_failures].iter().try_for_each(|check| check(world))
    });
}
