//! A stable merge sort of rows of any length, in which each element works out its own next place.
//!
//! It counts its rank in a short run, and then in each pass searches the run that its own is merged with. A run keeps
//! only as many elements as the output has.

use super::prelude::*;

const FIRST_RUN: usize = 32;

pub fn argsort(on: On, x: Tensor, axis: i64, descending: bool, out: Tensor, indices: Tensor) -> Result<()> {
    let (stream, x) = (Stream::of(on)?, with_axis(x));
    let (rank, axis) = (x.shape.len(), resolve_axis("axis", axis, x.shape.len())?);
    let (out, indices) = (with_axis(out), with_axis(indices));
    if out.shape.contains(&0) {
        return Ok(());
    }
    let order: Extents = (0..rank).filter(|&other| other != axis).chain([axis]).collect();
    let keys = stream.temporary_in(if x.dtype == DType::Int64 { x.dtype } else { DType::Int32 }, &x.shape, &order)?;
    stream.map_in(&x.shape, &order, &|f| {
        let key = f.load(&x).sort_key();
        f.store(&keys, if descending { !key } else { key });
    })?;
    let (len, rows) = (x.shape[axis], keys.permuted(&order));
    let origins = sort(stream, rows.reshaped(&[rows.shape[..rank - 1].iter().product(), len]), out.shape[axis])?;
    let origins = origins.reshaped(&rows.shape).spread(&order, rank);
    stream.map(&out.shape, &|f| {
        let origin = f.load(&origins);
        f.store(&indices, origin);
        f.store(out.clone().bits(), f.read(x.clone().bits(), &f.along(rank, axis, origin)));
    })
}

pub fn topk(on: On, x: Tensor, _k: i64, axis: i64, largest: bool, out: Tensor, indices: Tensor) -> Result<()> {
    argsort(on, x, axis, largest, out, indices)
}

fn in_row(index: Term) -> [At; 2] {
    [At::Axis(0), At::Index(index)]
}

/// Rows of keys, and where each began.
struct Runs {
    keys: View,
    origins: View,
}

impl Runs {
    fn like(stream: &'static Stream, keys: &View) -> Result<Self> {
        Ok(Self {
            keys: stream.temporary(keys.dtype, &keys.shape)?,
            origins: stream.temporary(DType::Int32, &keys.shape)?,
        })
    }

    fn put<'f>(&self, f: &'f Formula, place: Term<'f>, [key, origin]: [Term<'f>; 2], is_kept: Term<'f>) {
        f.write(&self.keys, &in_row(place), key, Combine::Assign, Some(is_kept));
        f.write(&self.origins, &in_row(place), origin, Combine::Assign, Some(is_kept));
    }
}

/// Where the least `kept` keys of each row were, in order, at the start of a row.
fn sort(stream: &'static Stream, keys: View, kept: usize) -> Result<View> {
    let (shape, len) = (keys.shape.clone(), keys.shape[1]);
    let mut runs = Runs::like(stream, &keys)?;
    stream.map(&shape, &|f| {
        let (key, own) = (f.load(&keys), f.coordinate(1));
        let start = own - (own & (FIRST_RUN - 1));
        let [rank] = f.repeat([start, (start + FIRST_RUN).min(len), f.int(1)], [f.int(0)], |index, [rank]| {
            let other = f.read(&keys, &in_row(index));
            [rank + (other.below(key) | other.equals(key) & index.below(own)).cast(DType::Int32)]
        });
        runs.put(f, start + rank, [key, own], rank.below(kept));
    })?;
    drop(keys);
    for run in std::iter::successors(Some(FIRST_RUN), |run| Some(2 * run)).take_while(|&run| run < len) {
        let (merged, live) = (Runs::like(stream, &runs.keys)?, run.min(kept));
        // Only the elements that are kept get a unit.
        stream.map(&[shape[0], len.div_ceil(run), live], &|f| {
            let (number, rank) = (f.coordinate(1), f.coordinate(2));
            let (own, others, is_first) = (number * run + rank, (number ^ 1) * run, (number & 1).equals(0));
            let (key, count) = (f.read(&runs.keys, &in_row(own)), (f.int(len) - others).min(live));
            let steps = [f.int(0), f.int(live.ilog2() as usize + 1), f.int(1)];
            let [low, _] = f.repeat(steps, [f.int(0), count.max(0)], |_, [low, high]| {
                let middle = low + (high - low).floor_divide(2);
                let other = f.read(&runs.keys, &in_row(others + middle));
                let is_before = low.below(high) & (other.below(key) | other.equals(key) & !is_first);
                [is_before.select(middle + 1, low), is_before.select(high, middle)]
            });
            let (place, is_kept) = ((number & -2) * run + rank + low, own.below(len) & (rank + low).below(kept));
            merged.put(f, place, [key, f.read(&runs.origins, &in_row(own))], is_kept);
        })?;
        runs = merged;
    }
    Ok(runs.origins)
}
