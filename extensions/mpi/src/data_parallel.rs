//! Training one model on several ranks, each with its own part of the batch.

use opsmith::{
    DType, Device, Error, Result, Tensor,
    autograd::{backward, backward_each},
    nn::{Module, Param, Peers},
    ops::{row_indices, scale, selected_rows, to_dense},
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

    /// Sorts the parameters into buckets, from the last, whose gradient a backward pass tends to finish first.
    fn buckets(&self, params: &[(&str, &Param)]) -> Vec<Bucket> {
        let mut buckets: Vec<Bucket> = Vec::new();
        for (position, (_, param)) in params.iter().enumerate().rev() {
            if Route::of(param) != Route::Bucket {
                continue;
            }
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
            gradients[position] = Some(match Route::of(params[position].1) {
                Route::None => scale(gradient, 1.0 / ranks as f64, 0)?,
                Route::Bucket if gradient.is_sparse() => to_dense(gradient)?,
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
        let finish = |(gradient, (_, param)): (Tensor, &(&str, &Param))| match Route::of(param) {
            Route::Rows => average_rows(&gradient, ranks),
            _ => Ok(gradient),
        };
        gradients.into_iter().flatten().zip(params).map(finish).collect()
    }
}

/// How a parameter's gradient reaches the other ranks. It follows from the parameter, since the ranks must agree on it
/// even where their gradients differ in kind.
#[derive(PartialEq)]
enum Route {
    /// It does not: the gradients of the collectives that used this shard have summed it over the ranks.
    None,
    Bucket,
    Rows,
}

impl Route {
    fn of(param: &Param) -> Self {
        if param.is_sharded() {
            Self::None
        } else if param.has_sparse_gradient() && param.shape().len() == 2 && param.device().is_cpu() {
            Self::Rows
        } else {
            Self::Bucket
        }
    }
}

/// The mean of the ranks' gradients of a table, as a SelectedRows. One is dense if its rank did not look anything up, or
/// used the table in another way too.
fn average_rows(gradient: &Tensor, ranks: usize) -> Result<Tensor> {
    let (rows, values) = if gradient.is_sparse() {
        let merged = gradient.merge_selected_rows()?;
        (row_indices(&merged)?, merged.get_tensor_from_selected_rows()?)
    } else {
        let rows = gradient.not_equal(0)?.any([1], false)?.nonzero()?.flatten(0, 1)?;
        (rows.clone(), gradient.index_select(rows, 0)?)
    };
    let (rows, values) = (ops::all_gather_uneven(rows)?, ops::all_gather_uneven(values)?);
    selected_rows(rows, scale(values, 1.0 / ranks as f64, 0), gradient)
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
