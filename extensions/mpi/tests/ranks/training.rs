//! Two ranks train to the same weights as one process does on the joined batch.
//!
//! This needs only `opsmith` and `opsmith-mpi`, so a backend's tests can include it by `#[path]`, and call
//! `mpirun::on_ranks(2, |world| matches_one_process(world, &device, Run::Graph))`.

#[path = "mpirun.rs"]
pub mod mpirun;

use opsmith::{
    graph::{Executor, Graph, Port},
    nn::{self, AdamW, Embedding, Fill, Init, Linear, Module, Momentum, Optimizer, Param, Rule},
    prelude::*,
    testing::{allclose, assert_allclose},
};
use opsmith_mpi::{DataParallel, World, prelude::*};

const STEPS: i64 = 6;
/// The examples that each rank has in a step.
const BATCH: i64 = 4;
const WIDTH: usize = 6;
const MAX_NORM: f64 = 0.3;

/// How the ranks take their steps.
#[derive(Clone, Copy, PartialEq)]
pub enum Run {
    /// Op by op.
    Eager,
    /// By an executor.
    Graph,
}

struct Net {
    table: Embedding,
    hidden: Linear,
    /// Only the examples of rank 0 use it.
    offset: Param,
    /// Each rank holds some of its columns.
    mix: Param,
    out: Linear,
}

nn::module!(Net { table, hidden, offset, mix, out });

impl Net {
    fn new(seed: u64, sparse: bool) -> Result<Self> {
        let init = &mut Init::new(seed);
        let table = Embedding::new(init, 10, 4)?;
        Ok(Self {
            table: if sparse { table.sparse() } else { table },
            hidden: Linear::new(init, 4, WIDTH)?,
            offset: init.param([WIDTH], Fill::Normal(0.5))?,
            mix: Init::new(99).param([WIDTH, WIDTH], Fill::Normal(0.5))?,
            out: Linear::new(init, WIDTH, 2)?,
        })
    }

    /// `batch` has the words and the targets. `offset` is what is added to the hidden layer.
    fn loss(&self, batch: &[Tensor], offset: Option<Tensor>) -> Result<Tensor> {
        let hidden = self.hidden.forward(&self.table.forward(&batch[0])?)?;
        let hidden = offset.into_iter().try_fold(hidden, |hidden, offset| hidden + offset)?.tanh()?;
        let mix = if self.mix.is_sharded() { self.mix.get()?.all_gather(1)? } else { self.mix.get()? };
        let y = self.out.forward(&Matmul::new().call(&hidden, &mix)?.tanh()?)?;
        (y - &batch[1])?.square()?.mean([], false)
    }
}

/// The words and the targets of a step, for both ranks.
fn joined_batch(step: i64) -> Result<[Tensor; 2]> {
    let words = ops::uniform([2 * BATCH], 0.0, 9.9, DType::Float32, step + 1)?.cast(DType::Int64)?;
    Ok([words, ops::gaussian([2 * BATCH, 2], 0.0, 2.0, DType::Float32, step + 100)?])
}

/// The half of `x` along `axis` that `rank` has.
fn half(x: &Tensor, axis: usize, rank: usize) -> Result<Tensor> {
    let (len, rank) = (x.dims()?[axis] as i64 / 2, rank as i64);
    x.detach().slice([axis as i64], [rank * len], [(rank + 1) * len], [1])?.contiguous()
}

fn train_alone(rule: impl Rule, max_norm: f64) -> Result<Net> {
    let net = Net::new(0, false)?;
    let optimizer = Optimizer::new(&net, rule, 0.1)?.clip_norm(max_norm);
    let of_rank_0 =
        Tensor::from_vec([[1f32; BATCH as usize], [0.0; BATCH as usize]].concat(), [2 * BATCH as usize, 1])?;
    for step in 0..STEPS {
        optimizer.step(net.loss(&joined_batch(step)?, Some((&of_rank_0 * net.offset.get()?)?))?)?;
    }
    Ok(net)
}

fn train_together(rank: usize, rule: impl Rule, device: &Device, run: Run) -> Result<Net> {
    // Each rank starts from other weights.
    let mut net = Net::new(rank as u64, device.is_cpu())?;
    net.mix = Param::new(half(&net.mix.get()?, 1, rank)?);
    net.mix.mark_sharded();
    net.to(device)?;
    let peers = DataParallel::new(&net)?.bucket_bytes(128);
    let optimizer = Optimizer::new(&net, rule, 0.1)?.clip_norm(MAX_NORM).with_peers(peers);
    let step = |batch: &[Tensor]| optimizer.step(net.loss(batch, (rank == 0).then(|| net.offset.get()).transpose()?)?);
    let batch = |step| joined_batch(step)?.iter().map(|x| half(x, 0, rank)?.to(device)).collect::<Result<Vec<_>>>();
    if run == Run::Eager {
        (0..STEPS).try_for_each(|number| step(&batch(number)?))?;
        return Ok(net);
    }

    let trainer = (&net, &optimizer);
    let mut state = trainer.state()?.iter().map(|x| x.detach().to(device)).collect::<Result<Vec<_>>>()?;
    let examples = [state.clone(), batch(0)?].concat().into_iter().enumerate();
    let graph = Graph::trace(examples.map(|(n, x)| Port::like(format!("in{n}"), &x)), |inputs| {
        let (state, batch) = inputs.split_at(state.len());
        let ((), state) = trainer.with_state(state, || step(batch))?;
        Ok(state.into_iter().enumerate().map(|(n, x)| (format!("out{n}"), x)))
    })?;
    let executor = Executor::new(&graph)?;
    for number in 0..STEPS {
        state.extend(batch(number)?);
        state = executor.run_donating(state)?;
    }
    assert!(state.iter().all(|x| x.device() == device));
    trainer.set_state(&state)?;
    Ok(net)
}

fn compare(rank: usize, rule: impl Rule + Copy, device: &Device, run: Run) -> Result<()> {
    let (together, alone) = (train_together(rank, rule, device, run)?, train_alone(rule, MAX_NORM)?);
    for ((_, param), expected) in together.members().into_iter().zip(alone.state()?) {
        let expected = if param.is_sharded() { half(&expected, 1, rank)? } else { expected };
        assert_allclose(&param.get()?.to(&Device::CPU)?, &expected, 0.0, 1e-5);
    }
    let unclipped = train_alone(rule, 1e9)?;
    assert!(allclose(&unclipped.mix.get()?, &alone.mix.get()?, 0.0, 1e-3).is_err(), "clipping should matter");
    Ok(())
}

/// Trains on `device`, with clipping, a sharded parameter and one that rank 1 never uses, and compares the weights with
/// those of one process on the CPU. Both ranks of a world of two call this.
pub fn matches_one_process(world: &World, device: &Device, run: Run) -> Result<()> {
    assert_eq!(world.size(), 2);
    compare(world.rank(), Momentum::default(), device, run)?;
    // With a small epsilon, Adam would hide a gradient of the wrong scale.
    compare(world.rank(), AdamW { epsilon: 0.1, ..AdamW::default() }, device, run)
}
