//! Training one model on several ranks, each with its own part of the batch.

use opsmith::{
    DType, Device, Error, Result, Tensor,
    autograd::{backward, backward_each},
    nn::{Module, Param, Peers},
    runtime::trace,
};

use crate::{
    channel::Call,
    ops::{self, AllReduce},
    share_error, world,
};

/// Gives each replicated parameter and buffer of `module` the value that it has on rank 0.
///
/// The ranks must agree on the members' names and dtypes, on which are sharded, and on the shapes of the others.
pub fn broadcast_state(module: &(impl Module + ?Sized)) -> Result<()> {
    const OP: &str = "broadcast_state";
    let (world, members) = (world()?, module.members());
    if world.size() == 1 {
        return Ok(());
    }
    for (name, param) in &members {
        let (mark, shape) = if param.is_sharded() { ("sharded", &[][..]) } else { ("replicated", param.shape()) };
        let call = Call { op: OP, attrs: format_args!("{mark} {name}"), tensor: Some((param.meta().dtype, shape)) };
        world.run(call, |_| Ok(())).map_err(|error| error.context(format_args!("`{name}`")))?;
    }
    world.run(Call { attrs: format_args!("no more members"), ..Call::bare(OP) }, |_| Ok(()))?;
    let mut replicated = members.iter().filter(|(_, param)| !param.is_sharded());
    replicated.try_for_each(|(_, param)| param.set(ops::broadcast(param.get().map(|value| value.detach()), 0)?))
}

/// The ranks, as the [`Peers`] of an [`Optimizer`](opsmith::nn::Optimizer).
///
/// The gradients of replicated parameters are averaged in buckets, by another thread, while the backward pass goes on.
#[derive(Clone, Copy, Debug)]
pub struct DataParallel {
    bucket_bytes: usize,
}

impl DataParallel {
    /// Starts every rank from the same weights, with [`broadcast_state`].
    pub fn new(model: &(impl Module + ?Sized)) -> Result<Self> {
        broadcast_state(model).map(|()| Self { bucket_bytes: 4 << 20 })
    }

    /// Sets the size of a bucket, 4 MiB by default. A larger gradient is a bucket of its own.
    pub fn bucket_bytes(self, bucket_bytes: usize) -> Self {
        Self { bucket_bytes }
    }

    /// Sorts the replicated parameters into buckets, from the last, whose gradient a backward pass tends to finish first.
    fn buckets(&self, params: &[(&str, &Param)]) -> Vec<Bucket> {
        let mut buckets: Vec<Bucket> = Vec::new();
        for (position, (_, param)) in params.iter().enumerate().rev().filter(|(_, (_, param))| !param.is_sharded()) {
            let (kind, count) = ((param.meta().dtype, param.device()), param.shape().iter().product::<usize>());
            let has_room = |bucket: &&mut Bucket| (bucket.count() + count) * kind.0.size() <= self.bucket_bytes;
            match buckets.iter_mut().rfind(|bucket| bucket.kind == kind).filter(has_room) {
                Some(bucket) => bucket.push(position, count),
                None => buckets.push(Bucket { kind, positions: vec![position], ends: vec![count] }),
            }
        }
        buckets.sort_by_key(|bucket| std::cmp::Reverse(bucket.positions.last().copied()));
        buckets
    }

    fn averaged(&self, loss: Tensor, params: &[(&str, &Param)]) -> Result<Vec<Tensor>> {
        let targets = params.iter().map(|(_, param)| param.get()).collect::<Result<Vec<_>>>()?;
        let ranks = world()?.size();
        // A graph keeps its collectives, since it may be saved and run by more ranks.
        if ranks == 1 && !trace::is_active() {
            return backward(loss, targets);
        }
        let (buckets, mut gradients, mut started) = (self.buckets(params), vec![None; params.len()], Vec::new());
        backward_each(loss, targets, |position, gradient| {
            gradients[position] = Some(match params[position].1 {
                // The collectives' own gradients have summed it over the ranks.
                param if param.is_sharded() => opsmith::ops::scale(gradient, 1.0 / ranks as f64, 0)?,
                _ if gradient.is_sparse() => opsmith::ops::to_dense(gradient)?,
                _ => gradient,
            });
            // In order, so that ranks whose passes differ still send the same bucket next.
            while let Some(bucket) = buckets.get(started.len())
                && bucket.positions.iter().rev().all(|&at| gradients[at].is_some())
            {
                let parts: Vec<_> = bucket.positions.iter().filter_map(|&at| gradients[at].take()).collect();
                let names: Vec<_> = bucket.positions.iter().map(|&at| params[at].0).collect();
                started.push(ops::start_average(&parts, started.len() as i64, names.join(" "))?);
            }
            Ok(())
        })?;
        for (number, (bucket, started)) in buckets.iter().zip(started).enumerate() {
            let (average, mut start) = (ops::finish_average(started, bucket.count() as i64, number as i64)?, 0);
            for (&at, &end) in bucket.positions.iter().zip(&bucket.ends) {
                gradients[at] = Some(average.slice([0], [start], [end as i64], [1])?.reshape(params[at].1.shape())?);
                start = end as i64;
            }
        }
        Ok(gradients.into_iter().flatten().collect())
    }
}

impl Peers for DataParallel {
    fn gradients(&self, loss: Tensor, params: &[(&str, &Param)]) -> Result<Vec<Tensor>> {
        self.averaged(loss, params).map_err(share_error)
    }

    fn sum(&self, x: Tensor) -> Result<Tensor> {
        AllReduce::new().call(x)
    }

    fn fail(&self, error: Error) -> Error {
        share_error(error)
    }
}

/// Gradients that travel as one vector.
struct Bucket {
    kind: (DType, Device),
    /// Their positions among the parameters, and where each ends in the vector.
    positions: Vec<usize>,
    ends: Vec<usize>,
}

impl Bucket {
    fn count(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    fn push(&mut self, position: usize, count: usize) {
        self.positions.push(position);
        self.ends.push(self.count() + count);
    }
}
