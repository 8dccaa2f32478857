//! Derivatives of the sum of every rank's loss, against those of the same function in one process.

use opsmith::{prelude::*, testing::assert_allclose};
use opsmith_mpi::{Reduce, World, prelude::*};

use crate::{
    collectives::{REDUCTIONS, part, reduced, transposed},
    mpirun::on_ranks,
    small_numbers,
};

/// `together` is a collective on this rank's tensor, and `alone` gives a rank's result from all of the tensors.
fn compare(
    world: &World,
    (shape, dtype): (&[i64], DType),
    together: impl Fn(&Tensor) -> Result<Tensor>,
    alone: impl Fn(&[Tensor], usize) -> Result<Tensor>,
) -> Result<()> {
    let (rank, ranks) = (world.rank(), world.size());
    // These have ties and zeros.
    let all: Vec<_> = (0..ranks).map(|r| Ok(small_numbers(shape, dtype, r)?.requires_grad())).collect::<Result<_>>()?;
    let loss = |y: &Tensor, rank: usize| {
        let z = ((y * 0.1)? + rank as i64)?.cast(DType::Complex128)?;
        (&z * &z * &z)?.real()?.sum([], false)
    };
    let (mut own, mut each) = (together(&all[rank])?, (0..ranks).map(|r| alone(&all, r)).collect::<Result<Vec<_>>>()?);
    let (orders, tolerance) = if dtype.is_half() { (1, 2e-2) } else { (3, 1e-9) };
    for _ in 0..orders {
        let total = ops::add_n(&each.iter().zip(0..).map(|(y, r)| loss(y, r)).collect::<Result<Vec<_>>>()?)?;
        each = grad(&total, &all)?;
        [own] = grad(&loss(&own, rank)?, [&all[rank]])?;
        assert_allclose(&own, &each[rank], tolerance, tolerance);
    }
    Ok(())
}

/// [`reduced`], in which all that tie share the gradient equally.
fn reduced_evenly(all: &[Tensor], reduce: Reduce) -> Result<Tensor> {
    match reduce {
        Reduce::Max => ops::stack(all, 0)?.max([0], false),
        Reduce::Min => ops::stack(all, 0)?.min([0], false),
        _ => reduced(all, reduce),
    }
}

pub fn check(world: &World) -> Result<()> {
    let ranks = world.size();
    for dtype in [DType::Float64, DType::Float16, DType::Complex128] {
        let (x, number) = ((&[3, 6][..], dtype), (&[][..], dtype));
        for reduce in REDUCTIONS.into_iter().take(if dtype.is_complex() { 2 } else { 5 }) {
            for x in [x, number] {
                compare(world, x, |x| x.all_reduce(reduce), |all, _| reduced_evenly(all, reduce))?;
            }
            for axis in [0, 1, -1] {
                let alone = |all: &[Tensor], rank| part(&reduced_evenly(all, reduce)?, axis, rank, ranks);
                compare(world, x, |x| x.reduce_scatter(reduce, axis), alone)?;
            }
        }
        compare(world, number, |x| x.all_gather(0), |all, _| ops::stack(all, 0))?;
        for axis in [0, 1] {
            compare(world, x, |x| x.all_gather(axis), |all, _| ops::concat(all, axis))?;
            compare(world, x, |x| x.alltoall(1, axis), |all, rank| transposed(all, [1, axis], rank))?;
        }
        compare(world, x, |x| x.broadcast(ranks as i64 - 1), |all, _| Ok(all[ranks - 1].clone()))?;
    }
    Ok(())
}

#[test]
fn three_orders_of_derivatives_match_one_process() {
    on_ranks(3, check);
}
