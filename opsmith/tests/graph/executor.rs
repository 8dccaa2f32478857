//! Plans, memory, donation, threads and devices.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

use opsmith::{
    Cpu,
    graph::Options,
    nn::{self, AdamW, Init, Module, Optimizer, clip_by_global_norm},
};

use crate::*;

struct Counting;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const LAYERS: usize = 4;
const STATE: usize = 2 * LAYERS;

/// A weight and a bias for each layer, a velocity for each of those, and then a batch.
fn training_inputs(batch: usize, width: usize) -> Vec<Tensor> {
    let shape = |n: usize| if n.is_multiple_of(2) { vec![width, width] } else { vec![width] };
    let state = (0..2 * STATE).map(|n| (seeded(&shape(n), n as u64) * 0.1).unwrap());
    state.chain([seeded(&[batch, width], 99)]).collect()
}

/// Forward, backward, clipping by global norm and momentum. Gives the new state, and then the loss.
fn training_step(inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let (parameters, x) =
        (inputs[..STATE].iter().map(|p| p.clone().requires_grad()).collect::<Vec<_>>(), &inputs[2 * STATE]);
    let y = parameters.chunks(2).try_fold(x.clone(), |h, layer| (h.matmul(&layer[0])? + &layer[1])?.gelu(false))?;
    let loss = (y - x)?.square()?.mean([], false)?;
    let (gradients, _) = clip_by_global_norm(backward(loss.clone(), &parameters)?, 0.01)?;
    let update = |(n, gradient)| Momentum::new(0.5).call(&inputs[n], gradient, &inputs[STATE + n]);
    let (parameters, velocities): (Vec<_>, Vec<_>) =
        gradients.into_iter().enumerate().map(update).collect::<Result<_>>()?;
    Ok([parameters, velocities, vec![loss.detach()]].concat())
}

fn addresses(tensors: &[Tensor]) -> Vec<*const u8> {
    let mut addresses: Vec<_> = tensors.iter().map(|tensor| tensor.view().unwrap().as_ptr()).collect();
    addresses.sort();
    addresses
}

#[test]
fn a_training_step_is_one_graph_and_overwrites_only_what_is_donated() -> Result<()> {
    let (mut eager, mut state) = (training_inputs(16, 8), training_inputs(16, 8));
    let executor = Executor::new(&traced(&eager, training_step)?)?;
    let (first, kept) = (executor.run(&state)?, training_inputs(16, 8));
    executor.run_donating(state.clone())?;
    assert_same(&state, &kept);
    for _ in 0..3 {
        let before = addresses(&state[..2 * STATE]);
        (eager, state) = (training_step(&eager)?, executor.run_donating(state)?);
        assert_same(&state, &eager);
        assert_eq!(addresses(&state[..2 * STATE]), before);
        [&mut eager, &mut state].into_iter().for_each(|inputs| inputs[2 * STATE] = kept[2 * STATE].clone());
    }
    assert_same(&first, &training_step(&kept)?);
    Ok(())
}

#[test]
fn a_model_and_its_optimizer_train_in_a_graph() -> Result<()> {
    let (words, width) = (Tensor::from_vec(vec![1i64, 4, 1], [3])?, 4);
    for sparse in [false, true] {
        let init = &mut Init::new(0).dtype(DType::Float64);
        let table = nn::Embedding::new(init, 6, width)?;
        let model = (if sparse { table.sparse() } else { table }, nn::Linear::new(init, width, 2)?);
        let optimizer = Optimizer::new(&model, AdamW::default(), 0.1)?.clip_norm(0.5);
        let both = (&model, &optimizer);
        let step = || optimizer.step(model.1.forward(&model.0.forward(&words)?)?.square()?.mean([], false)?);
        let graph = traced(&both.state()?, |state| Ok(both.with_state(state, step)?.1))?;
        let (executor, mut state) = (Executor::new(&files::reloaded(&graph)?)?, both.state()?);
        for _ in 0..3 {
            state = executor.run_donating(state)?;
            step()?;
            assert_same(&state, &both.state()?);
        }
    }
    Ok(())
}

#[test]
fn elementwise_ops_run_inside_the_product_before_them() -> Result<()> {
    type Body = fn(&[Tensor]) -> Result<Vec<Tensor>>;
    fn dense(x: &Tensor) -> Result<Tensor> {
        x.matmul(seeded(&[4, 256], 1))
    }
    fn conv(x: &Tensor) -> Result<Tensor> {
        Conv2d::new().paddings([1, 1]).call(x, seeded(&[2, 2, 3, 3], 1), Some(&seeded(&[2], 2)))
    }
    fn turned(x: &Tensor) -> Result<Tensor> {
        x.transpose([0, 1, 3, 2])
    }
    let bodies: [(Body, &[&str]); 8] = [
        (|x| Ok(vec![(dense(&x[1])? + seeded(&[256], 2))?.tanh()?]), &["fused(matmul, add, tanh)"]),
        (|x| Ok(vec![(conv(&x[0])? * seeded(&[2, 1, 1], 3))?.relu()?]), &["fused(conv2d, multiply, relu)"]),
        (|x| Ok(vec![conv(&(&x[0] + conv(&x[0]))?.relu()?)?]), &["fused(conv2d, add, relu)", "conv2d"]),
        // The product is small, or is needed too, or is read through a view; or an operand has no dense rows.
        (|x| Ok(vec![dense(&x[1].slice([0], [0], [9], [1])?)?.relu()?]), &["matmul", "relu"]),
        (|x| dense(&x[1]).and_then(|y| Ok(vec![y.relu()?, y])), &["matmul", "relu"]),
        (|x| Ok(vec![turned(&conv(&x[0])?)?.relu()?]), &["conv2d", "relu"]),
        (|x| Ok(vec![conv(&(conv(&x[0])? + turned(&x[0]))?)?]), &["conv2d", "add", "conv2d"]),
        // The result may take over the input.
        (|x| Ok(vec![(&x[0] - conv(&x[0]))?]), &["conv2d", "subtract"]),
    ];
    let x = [seeded(&[1, 2, 512, 512], 0), seeded(&[2048, 4], 1)];
    for (body, steps) in bodies {
        let graph = traced(&x, body)?;
        let executor = Executor::new(&graph)?;
        assert_eq!(executor.prepare(&x)?.steps, steps);
        assert_same(&executor.run(&x)?, &body(&x)?);
        let apart = Executor::with_options(&graph, Options { fuse: false, ..Options::default() })?;
        assert!(apart.prepare(&x)?.steps.iter().all(|step| !step.starts_with("fused")));
    }
    Ok(())
}

#[test]
fn a_warm_run_allocates_only_its_outputs() -> Result<()> {
    let inputs = training_inputs(64, 32);
    let executor = Executor::new(&traced(&inputs, training_step)?)?;
    let allocations = |_| {
        let before = ALLOCATIONS.get();
        Cpu::current().with_threads(1).scope(|| executor.run(&inputs)).unwrap();
        ALLOCATIONS.get() - before
    };
    // The least, since other tests may take buffers from the shared cache. Each output has a handle, in one list.
    assert_eq!((0..8).map(allocations).min(), Some(executor.graph().outputs.len() + 1));
    Ok(())
}

#[test]
fn reuse_saves_a_training_step_a_third_of_its_memory() -> Result<()> {
    let inputs = training_inputs(256, 128);
    let graph = traced(&inputs, training_step)?;
    let held: usize = inputs.iter().map(|input| input.view().unwrap().len() * 8).sum();
    let peak = |reuse| {
        let plan = Executor::with_options(&graph, Options { reuse, ..Options::default() })?.prepare(&inputs)?;
        Ok::<_, opsmith::Error>(plan.arena_bytes + held)
    };
    let (with, without) = (peak(true)?, peak(false)?);
    println!("{with} bytes with reuse, {without} without");
    assert!(3 * with <= 2 * without);
    Ok(())
}

#[test]
fn the_cache_of_plans_is_bounded_and_shared_by_threads() -> Result<()> {
    let body = |x: &Tensor| (x.tanh()? * x.softmax(-1)?)?.sum([0], false);
    let graph = Graph::trace([Port::new("x", DType::Float64, [-1, -1])], |x| Ok([("y", body(&x[0])?)]))?;
    let executor = &Executor::with_options(&graph, Options { max_plans: 3, ..Options::default() })?;
    std::thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || {
                for round in 0..40 {
                    let x = seeded(&[(thread + round) % 5, 20], round as u64);
                    let x = if round % 3 == 0 { x.flip([1]).unwrap() } else { x };
                    assert_same(&executor.run(&[&x]).unwrap(), &[body(&x).unwrap()]);
                }
            });
        }
    });
    assert_eq!(executor.cached_plans(), 3);
    Ok(())
}

#[test]
fn a_long_graph_needs_no_deep_stack_and_little_memory() -> Result<()> {
    let x = [seeded(&[8], 1)];
    let body = |x: &[Tensor]| Ok([(0..4000).try_fold(x[0].clone(), |y, _| (y.sin()? + &x[0])?.cumsum(0)?.tanh())?]);
    let executor = Executor::new(&traced(&x, body)?)?;
    assert_same(&executor.run(&x)?, &body(&x)?);
    assert!(executor.prepare(&x)?.arena_bytes <= 256);
    Ok(())
}

#[test]
fn an_error_in_a_fused_step_names_its_ops() -> Result<()> {
    let x = [Tensor::from_vec(vec![1i64, 0], [2])?];
    assert_fails(run(&traced(&x, |x| Ok([ops::floor_divide(1, x[0].abs()?)?]))?, &x), "fused(abs, floor_divide)");
    Ok(())
}

#[test]
fn a_size_that_overflows_is_an_error() -> Result<()> {
    let x = [seeded(&[1, 1], 1)];
    let graph = traced(&x, |x| Ok([(x[0].tile([1 << 40, 1])? + x[0].tile([1, 1 << 40])?)?.exp()?.sin()?]))?;
    assert_fails(run(&graph, &x), "overflows");
    Ok(())
}

#[test]
fn a_graph_runs_where_its_inputs_are() -> Result<()> {
    let device = plain_device::attach("bytes");
    let (inputs, weight) = (training_inputs(4, 3), seeded(&[], 7).to(&device)?);
    let graph = traced(&inputs, |x| {
        let mut outputs = training_step(x)?;
        let positive = outputs[0].sum([], false)?.greater_than(0.0)?;
        outputs.push(opsmith::graph::cond(&positive, || &x[1] * &weight, || &x[1] - &weight)?);
        Ok(outputs)
    })?;
    let outputs = run(&graph, &inputs.iter().map(|input| input.to(&device)).collect::<Result<Vec<_>>>()?)?;
    assert!(outputs.iter().all(|output| *output.device() == device));
    assert_same(&outputs, &run(&graph, &inputs)?);
    Ok(())
}
