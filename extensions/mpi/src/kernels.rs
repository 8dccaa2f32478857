//! The ops' kernels. Each names its call, and lays its tensors out as one run of elements for each rank.

pub mod infer;

use std::{cell::RefCell, fmt};

use opsmith::{kernels::prelude::*, runtime::Dense};

use crate::{
    algorithms,
    channel::{Call, Session},
    reducer::Reducible,
    world,
};
pub use crate::{reducer::Reduce, share_error};

/// Runs `body` as this rank's part of `op` on a tensor of `T` with this `shape`.
fn collective<T: Element>(
    op: &str,
    attrs: fmt::Arguments,
    shape: &[usize],
    body: impl FnOnce(&mut Session) -> Result<()>,
) -> Result<()> {
    world()?.run(Call { op, attrs, tensor: Some((T::DTYPE, shape)) }, body)
}

/// Copies `from`, seen as `rows` by `columns` runs of elements, with the two swapped.
fn swap_runs<T: Element>(cpu: &Cpu, from: &[T], [rows, columns]: [usize; 2], to: &mut [T]) -> Result<()> {
    let run = from.len() / (rows * columns);
    let (shape, strides) = ([columns, rows, run], [run, columns * run, 1].map(|stride| stride as isize));
    let placement = Placement::new(Strides::from_slice(&strides));
    copy(cpu, View::strided(from, &shape, &placement)?.erase(), Out::new(to, &shape)?.erase())
}

/// How many runs each rank's part of a tensor has along `axis`, unless the parts lie side by side as they are.
fn interleaving(shape: &[usize], axis: usize, ranks: usize) -> Option<usize> {
    let is_plain = ranks == 1 || shape.contains(&0);
    (!is_plain).then(|| shape[..axis].iter().product()).filter(|&runs| runs > 1)
}

/// Calls `body` on the elements of `x`, with its parts along `axis` side by side.
fn with_parts<T: Element>(
    cpu: &Cpu,
    x: View<T>,
    (axis, ranks): (usize, usize),
    body: impl FnOnce(&[T]) -> Result<()>,
) -> Result<()> {
    let elements = packed::<T>(cpu, x)?;
    let Some(runs) = interleaving(x.shape(), axis, ranks) else { return body(&elements) };
    let mut parts = cpu.scratch(x.len())?;
    swap_runs(cpu, &elements, [runs, ranks], &mut parts)?;
    body(&parts)
}

/// Has `fill` write each rank's part side by side, and joins those along `axis` of `out`.
fn join_parts<T: Element>(
    cpu: &Cpu,
    mut out: Out<T>,
    (axis, ranks): (usize, usize),
    fill: impl FnOnce(&mut [T]) -> Result<()>,
) -> Result<()> {
    let Some(runs) = interleaving(out.shape(), axis, ranks) else { return fill(&mut out) };
    let mut parts = cpu.scratch(out.len())?;
    fill(&mut parts)?;
    swap_runs(cpu, &parts, [ranks, runs], &mut out)
}

fn reduce_all<T: Reducible>(cpu: &Cpu, session: &mut Session, x: InOut<T>, reduce: Reduce) -> Result<()> {
    match x.source.and_then(|source| source.as_slice()) {
        Some(source) => algorithms::all_reduce(cpu, session, reduce, Some(source), x.out.into_slice()),
        None => algorithms::all_reduce(cpu, session, reduce, None, &mut filled(cpu, x)?),
    }
}

pub fn all_reduce<T: Reducible>(cpu: &Cpu, x: InOut<T>, reduce: Reduce) -> Result<()> {
    collective::<T>("all_reduce", format_args!("reduce = {reduce}"), x.out.shape(), |session| {
        reduce_all(cpu, session, x, reduce)
    })
}

pub fn sum_to_root<T: Reducible>(cpu: &Cpu, InOut { source, mut out }: InOut<T>, root: i64) -> Result<()> {
    collective::<T>("sum_to_root", format_args!("root = {root}"), out.shape(), |session| {
        reduce_all(cpu, session, InOut { source, out: out.reborrow() }, Reduce::Sum)?;
        if session.rank() != root as usize {
            out.fill(T::default());
        }
        Ok(())
    })
}

pub fn reduce_scatter<T: Reducible>(cpu: &Cpu, x: View<T>, reduce: Reduce, axis: i64, mut out: Out<T>) -> Result<()> {
    let axis = resolve_axis("axis", axis, x.rank())?;
    collective::<T>("reduce_scatter", format_args!("reduce = {reduce}, axis = {axis}"), x.shape(), |session| {
        with_parts(cpu, x, (axis, session.size()), |x| algorithms::reduce_scatter(cpu, session, reduce, x, &mut out))
    })
}

pub fn all_gather<T: Element>(cpu: &Cpu, x: View<T>, axis: i64, out: Out<T>) -> Result<()> {
    let axis = resolve_axis("axis", axis, out.shape().len())?;
    collective::<T>("all_gather", format_args!("axis = {axis}"), x.shape(), |session| {
        let x = packed::<T>(cpu, x)?;
        join_parts(cpu, out, (axis, session.size()), |out| algorithms::alltoall(session, |_| &x, out))
    })
}

/// Two calls, since the result must be allocated between them, and that may fail.
pub fn all_gather_uneven<T: Element>(cpu: &Cpu, x: View<T>, out: LateOut<T>) -> Result<()> {
    const OP: &str = "all_gather_uneven";
    let (own, mut heights) = ([x.shape()[0] as i64], vec![0; world()?.size()]);
    let mut shape = Extents::from_slice(x.shape());
    collective::<T>(OP, format_args!(""), &shape[1..], |session| {
        algorithms::alltoall(session, |_| &own, &mut heights)
    })?;
    shape[0] = heights.iter().fold(0, |sum: usize, &height| sum.saturating_add(height as usize));
    collective::<T>(OP, format_args!("heights = {heights:?}"), &shape, |session| {
        let (x, mut rest) = (packed::<T>(cpu, x)?, out.allocate(&shape)?.into_slice());
        let width = rest.len().checked_div(shape[0]).unwrap_or(0);
        let mut parts: Vec<_> =
            heights.iter().filter_map(|&rows| rest.split_off_mut(..rows as usize * width)).collect();
        parts[session.rank()].copy_from_slice(&x);
        session.exchange(|_| &x, parts.into_iter().enumerate())
    })
}

pub fn alltoall<T: Element>(cpu: &Cpu, x: View<T>, split_axis: i64, concat_axis: i64, out: Out<T>) -> Result<()> {
    let split = resolve_axis("split_axis", split_axis, x.rank())?;
    let concat = resolve_axis("concat_axis", concat_axis, x.rank())?;
    collective::<T>("alltoall", format_args!("split_axis = {split}, concat_axis = {concat}"), x.shape(), |session| {
        let (ranks, len) = (session.size(), x.len() / session.size());
        with_parts(cpu, x, (split, ranks), |x| {
            join_parts(cpu, out, (concat, ranks), |out| algorithms::alltoall(session, |to| &x[to * len..][..len], out))
        })
    })
}

pub fn broadcast<T: Element>(cpu: &Cpu, x: InOut<T>, root: i64) -> Result<()> {
    collective::<T>("broadcast", format_args!("root = {root}"), x.out.shape(), |session| {
        let mut data = if session.rank() == root as usize { filled(cpu, x)? } else { x.out };
        algorithms::broadcast(session, root as usize, &mut data)
    })
}

/// Copies the tensors into `to`, one after another.
fn flatten<T: Element>(cpu: &Cpu, tensors: &[View<T>], mut to: &mut [T]) -> Result<()> {
    for x in tensors {
        let (part, rest) = to.split_at_mut(x.len());
        copy(cpu, x.erase(), Out::new(part, x.shape())?.erase())?;
        to = rest;
    }
    Ok(())
}

pub fn start_average<T: Element>(cpu: &Cpu, x: &[View<T>], bucket: i64, label: &str, mut out: Out<T>) -> Result<()> {
    let world = world()?;
    if world.size() == 1 {
        return flatten(cpu, x, &mut out);
    }
    let start = || {
        let count = x.iter().map(|x| x.len()).fold(0, usize::saturating_add);
        let mut data = Dense::allocate(T::DTYPE, [count].into())?;
        flatten(cpu, x, &mut data.out()?.typed()?)?;
        world.start_average(bucket, label, data)
    };
    start().map_err(share_error)
}

pub fn finish_average<T: Element>(cpu: &Cpu, started: View<T>, _count: i64, bucket: i64, out: Out<T>) -> Result<()> {
    thread_local! {
        /// The buckets of this thread's last step that it has yet to take.
        static AVERAGED: RefCell<Vec<Option<Dense>>> = const { RefCell::new(Vec::new()) };
    }
    let deliver = |average: AnyView| {
        let (given, expected) = (average.meta(), Meta::new(T::DTYPE, out.shape()));
        ensure!(given == expected, Shape, "bucket {bucket} is {given}; expected {expected}");
        copy(cpu, average, out.erase())
    };
    let world = world()?;
    if world.size() == 1 {
        return deliver(started.erase());
    }
    if bucket == 0 {
        AVERAGED.take();
        AVERAGED.set(world.finish_averages()?.into_iter().map(Some).collect());
    }
    let average = AVERAGED.with_borrow_mut(|buckets| buckets.get_mut(usize::try_from(bucket).ok()?)?.take());
    let missing =
        || error!(Argument, "bucket {bucket} is not ready; start every bucket, then finish each once, from 0");
    deliver(average.ok_or_else(missing)?.view())
}
