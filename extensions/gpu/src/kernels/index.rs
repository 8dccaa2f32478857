//! Kernels that read or write at indices. Every index is checked on the device, and one out of range is a late error.

use opsmith::{ErrorKind, ops::PutAlongAxisReduce};

use super::prelude::*;
use crate::Check;

/// The indices that an argument of an op may hold.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub op: &'static str,
    pub argument: &'static str,
    pub extent: usize,
    /// Whether a negative index counts from the end.
    pub wraps: bool,
}

impl Bounds {
    /// The position that `index` stands for, or 0 if it is out of range.
    fn position<'f>(self, f: &'f Formula, index: Term<'f>) -> Term<'f> {
        let Self { op, argument, extent, wraps } = self;
        let position = if wraps { index.below(0).select(index + extent, index) } else { index };
        let (is_valid, lowest) = (position.is_within(extent), if wraps { -(extent as i64) } else { 0 });
        let expected = format!("an index of at least {lowest} and less than {extent}");
        f.require(is_valid, index, Check { kind: ErrorKind::Index, op, argument, expected });
        is_valid.select(position, 0).cast(DType::Int32)
    }
}

/// Where the elements of a tensor of indices point in another, which they follow along the other axes.
pub struct Selection {
    /// It has the other's rank, and broadcasts to `shape`.
    indices: View,
    /// The shape of the selected elements.
    shape: Extents,
    axis: usize,
    bounds: Bounds,
}

impl Selection {
    pub fn new(indices: View, shape: &[usize], axis: usize, bounds: Bounds) -> Self {
        Self { indices, shape: shape.into(), axis, bounds }
    }

    /// With an index for each selected element.
    fn along_axis(op: &'static str, x: &View, indices: Tensor, axis: i64) -> Result<Self> {
        let (indices, axis) = (with_axis(indices), resolve_axis("axis", axis, x.shape.len())?);
        Ok(Self::new(
            indices.clone(),
            &indices.shape,
            axis,
            Bounds { op, argument: "indices", extent: x.shape[axis], wraps: true },
        ))
    }

    /// With an index for each selected slice.
    fn of_slices(op: &'static str, x: &View, index: Tensor, axis: i64) -> Result<Self> {
        let (axis, mut shape) = (resolve_axis("axis", axis, x.shape.len())?, x.shape.clone());
        shape[axis] = index.len();
        let bounds = Bounds { op, argument: "index", extent: x.shape[axis], wraps: true };
        Ok(Self::new(with_axis(index).spread(&[axis], shape.len()), &shape, axis, bounds))
    }

    /// Runs `describe` at each selected element, with the position that its index stands for.
    fn map_positions(&self, stream: &'static Stream, describe: &dyn for<'f> Fn(&'f Formula, Term<'f>)) -> Result<()> {
        // Indices are checked even where they select nothing.
        if self.shape.contains(&0) {
            return stream.map(&self.indices.shape, &|f| _ = self.bounds.position(f, f.load(&self.indices)));
        }
        stream.map(&self.shape, &|f| describe(f, self.bounds.position(f, f.load(&self.indices))))
    }

    /// [`map_positions`](Self::map_positions), with the element's place in the other tensor.
    fn map(&self, stream: &'static Stream, describe: &dyn for<'f> Fn(&'f Formula, &[At<'f>])) -> Result<()> {
        self.map_positions(stream, &|f, position| describe(f, &f.along(self.shape.len(), self.axis, position)))
    }

    fn gather(&self, on: On, x: View, out: Tensor) -> Result<()> {
        let (x, out) = (x.bits(), with_axis(out).bits());
        self.map(Stream::of(on)?, &|f, place| f.store(&out, f.read(&x, place)))
    }

    fn add(&self, on: On, x: &View, values: Tensor, out: Tensor) -> Result<()> {
        let stream = Stream::of(on)?;
        stream.accumulate(Some(x), &with_axis(out), |sums| {
            self.map(stream, &|f, place| f.write(sums, place, f.load(values), Combine::Add, None))
        })
    }

    /// `out` is `x`, or zeros, but for `values` at the selected places. Of several for one place, the last wins.
    pub fn assign(&self, stream: &'static Stream, x: Option<View>, values: View, out: View) -> Result<()> {
        // For each place, one more than the winner's coordinate along the axis.
        let winners = stream.temporary(DType::Int32, &out.shape)?;
        stream.fill(&winners, 0)?;
        self.map(stream, &|f, place| f.write(&winners, place, f.coordinate(self.axis) + 1, Combine::Max, None))?;
        let (x, values, out) = (x.map(View::bits), values.bits(), out.bits());
        stream.map(&out.shape, &|f| {
            let winner = f.load(&winners);
            let before = x.as_ref().map_or_else(|| f.constant(0, out.dtype), |x| f.load(x));
            f.store(
                &out,
                winner.equals(0).select(before, f.read(&values, &f.along(out.shape.len(), self.axis, winner - 1))),
            );
        })
    }
}

pub fn index_select(on: On, x: Tensor, index: Tensor, axis: i64, out: Tensor) -> Result<()> {
    Selection::of_slices("index_select", &with_axis(x), index, axis)?.gather(on, with_axis(x), out)
}

pub fn index_add(on: On, x: Tensor, index: Tensor, values: Tensor, axis: i64, out: Tensor) -> Result<()> {
    Selection::of_slices("index_add", &with_axis(x), index, axis)?.add(on, &with_axis(x), values, out)
}

pub fn take_along_axis(on: On, x: Tensor, indices: Tensor, axis: i64, out: Tensor) -> Result<()> {
    Selection::along_axis("take_along_axis", &with_axis(x), indices, axis)?.gather(on, with_axis(x), out)
}

pub fn put_along_axis(
    on: On,
    x: Tensor,
    indices: Tensor,
    values: Tensor,
    axis: i64,
    reduce: PutAlongAxisReduce,
    out: Tensor,
) -> Result<()> {
    let selection = Selection::along_axis("put_along_axis", &with_axis(x), indices, axis)?;
    match reduce {
        PutAlongAxisReduce::Add => selection.add(on, &with_axis(x), values, out),
        PutAlongAxisReduce::Assign => {
            selection.assign(Stream::of(on)?, Some(with_axis(x)), with_axis(values), with_axis(out))
        }
    }
}

/// Runs `describe` over `shape`, which is that of `indices` and then a row's. It gets the row that is named, and the
/// place of the element in a table of such rows.
fn map_rows(
    stream: &'static Stream,
    indices: Tensor,
    bounds: Bounds,
    shape: &[usize],
    describe: &dyn for<'f> Fn(&'f Formula, Term<'f>, &[At<'f>]),
) -> Result<()> {
    let rank = indices.shape().len();
    let indices = View::from(indices).spread(&Extents::from_iter(0..rank), rank + 1);
    Selection::new(indices, shape, rank, bounds)
        .map_positions(stream, &|f, row| describe(f, row, &[At::Index(row), At::Axis(rank)]))
}

fn is_not_padding<'f>(row: Term<'f>, padding_idx: Option<i64>, rows: usize) -> Option<Term<'f>> {
    padding_idx.map(|padding| !row.equals(if padding < 0 { padding + rows as i64 } else { padding }))
}

pub fn embedding(
    on: On,
    x: Tensor,
    weight: Tensor,
    _padding_idx: Option<i64>,
    _sparse: bool,
    out: Tensor,
) -> Result<()> {
    unpadded_embedding(on, x, weight, None, out)
}

pub fn unpadded_embedding(on: On, x: Tensor, weight: Tensor, padding_idx: Option<i64>, out: Tensor) -> Result<()> {
    let (rows, weight, out) = (weight.shape()[0], View::from(weight).bits(), View::from(out).bits());
    let bounds = Bounds { op: "embedding", argument: "x", extent: rows, wraps: false };
    map_rows(Stream::of(on)?, x, bounds, &out.shape, &|f, row, place| {
        let value = f.read(&weight, place);
        f.store(&out, is_not_padding(row, padding_idx, rows).map_or(value, |is_kept| is_kept.select(value, 0)));
    })
}

pub fn embedding_grad(on: On, x: Tensor, indices: Tensor, padding_idx: Option<i64>, out: Tensor) -> Result<()> {
    let (stream, rows) = (Stream::of(on)?, out.shape()[0]);
    let bounds = Bounds { op: "embedding_grad", argument: "indices", extent: rows, wraps: false };
    stream.accumulate(None, &out.into(), |sums| {
        map_rows(stream, indices, bounds, x.shape(), &|f, row, place| {
            f.write(sums, place, f.load(x), Combine::Add, is_not_padding(row, padding_idx, rows));
        })
    })
}

pub fn one_hot(on: On, x: Tensor, _num_classes: i64, out: Tensor) -> Result<()> {
    let axis = x.shape().len();
    let bounds = Bounds { op: "one_hot", argument: "x", extent: out.shape()[axis], wraps: false };
    map_rows(Stream::of(on)?, x, bounds, out.shape(), &|f, class, _| f.store(out, class.equals(f.coordinate(axis))))
}
