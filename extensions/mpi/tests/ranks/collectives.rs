//! Each collective against built-in ops on every rank's input, which each rank can make for itself.

use std::thread;

use opsmith::{prelude::*, runtime::DTypeSet};
use opsmith_mpi::{Reduce, World, ops as mpi, prelude::*};

use crate::{assert_same, mpirun::on_ranks, plain_device, small_numbers, vector};

pub const REDUCTIONS: [Reduce; 5] = [Reduce::Sum, Reduce::Mean, Reduce::Max, Reduce::Min, Reduce::Prod];

pub fn reduced(all: &[Tensor], reduce: Reduce) -> Result<Tensor> {
    let (dtype, ranks) = (all[0].dtype(), all.len());
    let wide = if dtype == DType::Bool { DType::Int64 } else { dtype.wide() };
    let combine = |total: Tensor, x: &Tensor| match reduce {
        Reduce::Sum | Reduce::Mean => total + x.cast(wide)?,
        Reduce::Max => ops::maximum(total, x.cast(wide)?),
        Reduce::Min => ops::minimum(total, x.cast(wide)?),
        Reduce::Prod => total * x.cast(wide)?,
    };
    let total = all[1..].iter().try_fold(all[0].cast(wide)?, combine)?;
    match reduce {
        // A complex division rounds more than once.
        Reduce::Mean if dtype.is_complex() => ops::complex(total.real()? / ranks as i64, total.imag()? / ranks as i64),
        Reduce::Mean => (total / ranks as i64)?.cast(dtype),
        _ => total.cast(dtype),
    }
}

/// Part `rank` of `ranks` along `axis`.
pub fn part(x: &Tensor, axis: i64, rank: usize, ranks: usize) -> Result<Tensor> {
    let len = x.meta().axis("axis", axis)?.1.known()? / ranks;
    x.slice([axis], [(rank * len) as i64], [((rank + 1) * len) as i64], [1])
}

pub fn transposed(all: &[Tensor], [split, concat]: [i64; 2], rank: usize) -> Result<Tensor> {
    ops::concat(&all.iter().map(|x| part(x, split, rank, all.len())).collect::<Result<Vec<_>>>()?, concat)
}

/// Calls every op, on each axis that fits, with the tensor of `all` that is this rank's.
fn check(world: &World, all: &[Tensor], device: &Device) -> Result<()> {
    let (rank, ranks) = (world.rank(), world.size());
    let (x, dtype, dims) = (all[rank].to(device)?, all[rank].dtype(), all[rank].dims()?);
    let same = |actual: Tensor, expected: Tensor| {
        assert_eq!(actual.device(), device);
        actual.to(&Device::CPU).map(|actual| assert_same(&actual, &expected))
    };
    let axes = 0..dims.len() as i64;
    let cuts = || axes.clone().filter(|&axis| dims[axis as usize] % ranks == 0);
    for reduce in REDUCTIONS {
        let is_refused = if reduce == Reduce::Mean {
            !dtype.is_differentiable()
        } else {
            reduce != Reduce::Sum && dtype.is_complex()
        };
        if is_refused {
            assert!(x.all_reduce(reduce).unwrap_err().to_string().contains("reduce"));
            continue;
        }
        let expected = reduced(all, reduce)?;
        for axis in cuts() {
            same(x.reduce_scatter(reduce, axis)?, part(&expected, axis, rank, ranks)?)?;
        }
        same(x.all_reduce(reduce)?, expected)?;
    }
    if dims.is_empty() {
        same(x.all_gather(0)?, ops::stack(all, 0)?)?;
    }
    if let Some(&height) = dims.first() {
        // Rank 0 has no rows.
        let front = |x: &Tensor, rank: usize| x.slice([0], [0], [(height * rank / 2) as i64], [1]);
        let fronts = all.iter().zip(0..).map(|(x, rank)| front(x, rank)).collect::<Result<Vec<_>>>()?;
        same(front(&x, rank)?.all_gather_uneven()?, ops::concat(&fronts, 0)?)?;
    }
    for axis in axes.clone() {
        same(x.all_gather(axis - dims.len() as i64)?, ops::concat(all, axis)?)?;
        cuts().try_for_each(|split| same(x.alltoall(split, axis)?, transposed(all, [split, axis], rank)?))?;
    }
    (0..ranks).try_for_each(|root| same(x.broadcast(root as i64)?, all[root].clone()))
}

fn inputs(world: &World, shape: &[i64], dtype: DType) -> Result<Vec<Tensor>> {
    (0..world.size()).map(|rank| small_numbers(shape, dtype, rank)).collect()
}

pub fn check_small(world: &World) -> Result<()> {
    for dtype in DTypeSet::ALL.iter() {
        for shape in [&[][..], &[0], &[3, 0], &[1], &[2, 6, 3]] {
            check(world, &inputs(world, shape, dtype)?, &Device::CPU)?;
        }
        let strided = |x: &Tensor| x.slice([1], [0], [12], [2])?.transpose([1, 0])?.expand([2, 6, 3]);
        check(world, &inputs(world, &[3, 12], dtype)?.iter().map(strided).collect::<Result<Vec<_>>>()?, &Device::CPU)?;
    }
    Ok(())
}

/// Sizes on both sides of each change of method, with pieces that do not come out even.
fn check_large(world: &World) -> Result<()> {
    for len in [512, 513, 1539, 8192, 8193, 16385, 196_609, 400_002] {
        check(world, &inputs(world, &[len], DType::Float32)?, &Device::CPU)?;
    }
    check(world, &inputs(world, &[6, 70_002], DType::BFloat16)?, &Device::CPU)?;
    // More than one message.
    let all = inputs(world, &[(2 << 20) + 5], DType::Float64)?;
    assert_same(&all[world.rank()].all_gather(0)?, &ops::concat(&all, 0)?);
    Ok(())
}

fn check_memory(world: &World) -> Result<()> {
    let address = |x: &Tensor| x.view().unwrap().as_ptr();
    for len in [6, 60_000] {
        let all = inputs(world, &[len], DType::Float32)?;
        let own = || small_numbers(&[len], DType::Float32, world.rank());
        let (x, y) = (own()?, own()?);
        let (at_x, at_y) = (address(&x), address(&y));
        let (sum, swapped) = (mpi::all_reduce(x, Reduce::Sum)?, mpi::alltoall(y, 0, 0)?);
        assert!(address(&sum) == at_x && address(&swapped) != at_y);
        assert_same(&sum, &reduced(&all, Reduce::Sum)?);
        assert_same(&swapped, &transposed(&all, [0, 0], world.rank())?);
        assert_same(&mpi::broadcast(own()?, 1)?, &all[1]);
    }
    Ok(())
}

fn check_special_values(world: &World) -> Result<()> {
    let rank = world.rank();
    // In float16, 2048 + 1 is 2048, and the sum of the second column overflows.
    let halves = vector(&[[2048.0, 1.0, 1.0][rank], 60000.0]).cast(DType::Float16)?;
    assert_eq!(halves.all_reduce(Reduce::Sum)?.to_vec::<f16>()?[0], f16::from_f32(2050.0));
    assert_eq!(halves.all_reduce(Reduce::Mean)?.to_vec::<f16>()?[1], f16::from_f32(60000.0));

    let with_nan = vector(&[0, 1, 2].map(|at| if at == rank { f64::NAN } else { 1.0 }));
    for reduce in [Reduce::Max, Reduce::Min] {
        assert!(with_nan.all_reduce(reduce)?.to_vec::<f64>()?.iter().all(|x| x.is_nan()));
    }
    assert_eq!(Tensor::scalar(100i8).all_reduce(Reduce::Sum)?.item::<i8>()?, 44);

    let registry = opsmith::registry().with(opsmith_mpi::OPS)?;
    let args = [("x", Tensor::scalar(rank as i64).into()), ("reduce", "max".into())];
    assert_eq!(registry.call::<Tensor>("opsmith_mpi::all_reduce", args)?[0].item::<i64>()?, 2);
    Ok(())
}

/// Whichever of the ranks' threads meet, each call is whole.
fn check_threads(world: &World) -> Result<()> {
    let all = inputs(world, &[20_000], DType::Int32)?;
    let sum = reduced(&all, Reduce::Sum)?;
    let calls = || (0..20).for_each(|_| assert_same(&all[world.rank()].all_reduce(Reduce::Sum).unwrap(), &sum));
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(calls))));
    Ok(())
}

#[test]
fn three_ranks_get_what_the_built_in_ops_give() {
    on_ranks(3, |world| {
        check_small(world)?;
        check_large(world)?;
        check_memory(world)?;
        check_special_values(world)?;
        check_threads(world)?;

        let device = plain_device::attach("plain");
        device.forbid_fallback(true);
        for shape in [&[][..], &[0], &[3, 6]] {
            check(world, &inputs(world, shape, DType::Float16)?, &device)?;
        }
        assert_eq!(device.take_fallbacks(), []);
        Ok(())
    });
}

#[test]
fn two_ranks_move_large_tensors() {
    on_ranks(2, check_large);
}
