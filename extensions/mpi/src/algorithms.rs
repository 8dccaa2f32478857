//! The collectives on slices. Each allocates before its first exchange, so that none fails halfway.

use opsmith::kernels::prelude::*;

use crate::{
    channel::Session,
    reducer::{Reduce, Reducer, Reducible},
};

/// Up to this many bytes to the others, sending them all everything beats a second exchange.
const DIRECT_BYTES: usize = 64 << 10;

/// What a rank reduces at a time, so that it is still in the L2 cache when it is combined and sent on.
const PIECE_BYTES: usize = 256 << 10;

/// Piece number `rank` of `all`. The last ones may be short or empty.
fn piece<T>(all: &[T], len: usize, rank: usize) -> &[T] {
    all.chunks(len.max(1)).nth(rank).unwrap_or_default()
}

fn piece_mut<T>(all: &mut [T], len: usize, rank: usize) -> &mut [T] {
    all.chunks_mut(len.max(1)).nth(rank).unwrap_or_default()
}

/// Fills in each piece of `all` from the rank whose number it has.
fn share_pieces<T: Element>(session: &mut Session, all: &mut [T], len: usize) -> Result<()> {
    let (rank, len) = (session.rank(), len.max(1));
    let (before, rest) = all.split_at_mut(all.len().min(rank * len));
    let (own, after) = rest.split_at_mut(rest.len().min(len));
    let receives = before.chunks_mut(len).enumerate().chain((rank + 1..).zip(after.chunks_mut(len)));
    session.exchange(|_| &*own, receives)
}

/// Reduces `x`, or else what `out` holds, into `out`.
pub fn all_reduce<T: Reducible>(
    cpu: &Cpu,
    session: &mut Session,
    reduce: Reduce,
    x: Option<&[T]>,
    out: &mut [T],
) -> Result<()> {
    let (rank, size) = (session.rank(), session.size());
    if size_of_val(out) * (size - 1) <= DIRECT_BYTES {
        let mut reducer = Reducer::new(cpu, session, reduce, out.len())?;
        reducer.collect(session, |_| x.unwrap_or(out))?;
        reducer.combine(x, out);
        return Ok(());
    }
    let capacity = out.len().div_ceil(size).min(PIECE_BYTES / size_of::<T>());
    let mut reducer = Reducer::new(cpu, session, reduce, capacity)?;
    for (number, out) in out.chunks_mut(capacity * size).enumerate() {
        let (x, len) = (x.map(|x| piece(x, capacity * size, number)), out.len().div_ceil(size));
        reducer.collect(session, |to| piece(x.unwrap_or(out), len, to))?;
        reducer.combine(x.map(|x| piece(x, len, rank)), piece_mut(out, len, rank));
        share_pieces(session, out, len)?;
    }
    Ok(())
}

/// `x` has a part as long as `out` for each rank.
pub fn reduce_scatter<T: Reducible>(
    cpu: &Cpu,
    session: &mut Session,
    reduce: Reduce,
    x: &[T],
    out: &mut [T],
) -> Result<()> {
    let (rank, len) = (session.rank(), out.len());
    let capacity = len.clamp(1, PIECE_BYTES / size_of::<T>());
    let mut reducer = Reducer::new(cpu, session, reduce, capacity)?;
    for (number, out) in out.chunks_mut(capacity).enumerate() {
        let part = |to| piece(piece(x, len, to), capacity, number);
        reducer.collect(session, part)?;
        reducer.combine(Some(part(rank)), out);
    }
    Ok(())
}

/// Sends each rank its `part`, and puts those that arrive side by side in `out`.
pub fn alltoall<'a, T: Element>(session: &mut Session, part: impl Fn(usize) -> &'a [T], out: &mut [T]) -> Result<()> {
    let (rank, len) = (session.rank(), out.len() / session.size());
    piece_mut(out, len, rank).copy_from_slice(part(rank));
    session.exchange(part, out.chunks_mut(len.max(1)).enumerate())
}

/// Overwrites `data` with that of `root`.
pub fn broadcast<T: Element>(session: &mut Session, root: usize, data: &mut [T]) -> Result<()> {
    let (rank, size) = (session.rank(), session.size());
    let is_direct = size <= 2 || size_of_val(data) * (size - 1) <= DIRECT_BYTES;
    // Otherwise each rank gets one piece and passes it on, so that the root does not send everything to everyone.
    let (len, number) = (data.len().div_ceil(if is_direct { 1 } else { size }), |to| if is_direct { 0 } else { to });
    if rank == root {
        session.exchange(|to| piece(data, len, number(to)), std::iter::empty())?;
    } else {
        session.exchange(|_| &[], std::iter::once((root, piece_mut(data, len, number(rank)))))?;
    }
    if is_direct { Ok(()) } else { share_pieces(session, data, len) }
}
