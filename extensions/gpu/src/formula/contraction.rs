//! Sums of products over any axes, as matrix products: `matmul`, convolutions and attention.

use opsmith::{DType, ErrorKind, Result, runtime::layout::Extents};

use super::{Formula, Reducer, Reduction, Term};
use crate::{Stream, View};

/// With this few rows or columns, or so little work, a reduction beats a product's tiles.
const THIN: usize = 4;
const SMALL_WORK: usize = 1 << 18;
/// A deeper product runs in parts, which blocks its sums and gives a small result enough units.
const MAX_DEPTH: usize = 2048;

/// What an axis of a contraction is to a matrix product.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Both factors and the result vary along it.
    Batch,
    /// The first factor and the result do.
    Row,
    /// The second factor and the result do.
    Column,
    /// It is summed over.
    Depth,
}

/// One side of a contraction.
pub enum Factor<'a> {
    /// A tensor with the contraction's rank.
    View(View),
    /// Values of this dtype.
    Computed(DType, &'a dyn for<'f> Fn(&'f Formula) -> Term<'f>),
}

impl Factor<'_> {
    fn at<'f>(&self, f: &'f Formula) -> Term<'f> {
        match self {
            Self::View(view) => f.load(view),
            Self::Computed(_, value) => value(f),
        }
    }
}

/// Makes an element of the output from its sum.
type Epilogue<'a> = &'a dyn for<'f> Fn(&'f Formula, Term<'f>) -> Term<'f>;

pub struct Contraction<'a> {
    pub shape: &'a [usize],
    pub roles: &'a [Role],
    pub factors: [Factor<'a>; 2],
    pub epilogue: Option<Epilogue<'a>>,
    /// With the contraction's rank, and the extent 1 along its depth.
    pub out: View,
}

impl Contraction<'_> {
    /// The axes that have each of `roles`, in that order.
    fn order(&self, roles: &[Role]) -> Extents {
        roles.iter().flat_map(|role| (0..self.roles.len()).filter(move |&axis| self.roles[axis] == *role)).collect()
    }

    fn count(&self, role: Role) -> usize {
        self.order(&[role]).iter().fold(1, |count, &axis| count.saturating_mul(self.shape[axis]))
    }

    /// The half type that holds both factors exactly, if one does.
    fn half_dtype(&self) -> Option<DType> {
        let [x, y] = self.factors.each_ref().map(|factor| match factor {
            Factor::View(View { dtype, .. }) | Factor::Computed(dtype, _) => *dtype,
        });
        Some(x).filter(|_| x == y && x.is_half())
    }

    fn finish<'f>(&self, f: &'f Formula, sum: Term<'f>) {
        f.store(&self.out, self.epilogue.map_or(sum, |epilogue| epilogue(f, sum)));
    }

    pub fn run(&self, stream: &'static Stream) -> Result<()> {
        let [batch, rows, columns, depth] =
            [Role::Batch, Role::Row, Role::Column, Role::Depth].map(|role| self.count(role));
        if rows.min(columns) > THIN
            && [batch, rows, columns].into_iter().fold(depth, usize::saturating_mul) > SMALL_WORK
        {
            // Only tensor cores take half types, and no device takes factors that are too large to write out.
            let half = self.half_dtype().filter(|_| stream.limits.has_tensor_cores);
            for dtype in half.into_iter().chain([DType::Float32]) {
                match self.multiply(stream, dtype) {
                    Err(error) if error.kind() == ErrorKind::Declined => {}
                    outcome => return outcome,
                }
            }
        }
        let mut reduction = Reduction::over(self.shape, |axis| self.roles[axis] == Role::Depth);
        if let Factor::View(larger) = &self.factors[usize::from(columns > rows)] {
            reduction = reduction.reading(larger);
        }
        let [x, y] = &self.factors;
        stream.reduce(&reduction, Reducer::sums(DType::Float32), &|f| [x.at(f) * y.at(f)], &|f, [sum]| {
            self.finish(f, sum)
        })
    }

    /// `view`, which fills its memory in the order of `roles`, as a batch of matrices.
    fn as_matrices(&self, view: &View, roles: [Role; 3]) -> View {
        view.permuted(&self.order(&roles)).reshaped(&roles.map(|role| self.count(role)))
    }

    /// A factor as matrices of `dtype` whose axes have these roles. It is written out unless it lies so already.
    fn matrices(&self, stream: &'static Stream, factor: &Factor, dtype: DType, roles: [Role; 3]) -> Result<View> {
        let (order, swapped) = (self.order(&roles), [roles[0], roles[2], roles[1]]);
        if let Factor::View(view) = factor
            && view.dtype == dtype
            && order.iter().all(|&axis| view.shape[axis] == self.shape[axis])
        {
            if view.fills_in(&order) {
                return Ok(self.as_matrices(view, roles));
            } else if view.fills_in(&self.order(&swapped)) {
                return Ok(self.as_matrices(view, swapped).permuted(&[0, 2, 1]));
            }
        }
        let written = stream.temporary_in(dtype, self.shape, &order)?;
        stream.map_in(self.shape, &order, &|f| f.store(&written, factor.at(f)))?;
        Ok(self.as_matrices(&written, roles))
    }

    fn multiply(&self, stream: &'static Stream, dtype: DType) -> Result<()> {
        let x = self.matrices(stream, &self.factors[0], dtype, [Role::Batch, Role::Row, Role::Depth])?;
        let y = self.matrices(stream, &self.factors[1], dtype, [Role::Batch, Role::Depth, Role::Column])?;
        let (roles, depth) = ([Role::Batch, Role::Row, Role::Column], x.shape[2]);
        let (order, parts) = (self.order(&roles), depth.div_ceil(MAX_DEPTH));
        if parts == 1 && self.epilogue.is_none() && self.out.dtype == dtype && self.out.fills_in(&order) {
            return stream.multiply([&x, &y, &self.as_matrices(&self.out, roles)]);
        }
        let (x, y) =
            if parts == 1 { (x, y) } else { (in_parts(stream, &x, 2, parts)?, in_parts(stream, &y, 1, parts)?) };
        let products = stream.temporary(DType::Float32, &[x.shape[0], x.shape[1], y.shape[2]])?;
        stream.multiply([&x, &y, &products])?;

        // The parts take the place of the first axis of the depth.
        let depth_axis = self.order(&[Role::Depth])[0];
        let places: Extents = [depth_axis].into_iter().chain(order).collect();
        let extents: Extents =
            places.iter().map(|&axis| if axis == depth_axis { parts } else { self.shape[axis] }).collect();
        let products = products.reshaped(&extents).spread(&places, self.shape.len());
        if parts == 1 {
            return stream.map(&products.shape, &|f| self.finish(f, f.load(&products)));
        }
        let reduction = Reduction::over(&products.shape, |axis| axis == depth_axis);
        stream.reduce(&reduction, Reducer::sums(DType::Float32), &|f| [f.load(&products)], &|f, [sum]| {
            self.finish(f, sum)
        })
    }
}

/// `matrices` cut along `axis` into `parts`, which become the slowest part of the batch. Zeros fill the last.
fn in_parts(stream: &'static Stream, matrices: &View, axis: usize, parts: usize) -> Result<View> {
    let (depth, mut shape) =
        (matrices.shape[axis], Extents::from_iter([parts].into_iter().chain(matrices.shape.clone())));
    shape[axis + 1] = depth.div_ceil(parts).next_multiple_of(16);
    let cut = stream.temporary(matrices.dtype, &shape)?;
    stream.map(&shape, &|f| {
        let index = f.coordinate(0) * shape[axis + 1] + f.coordinate(axis + 1);
        f.store(&cut, index.below(depth).select(f.read(matrices, &f.along(3, axis, index)), 0));
    })?;
    Ok(cut.reshaped(&[parts * shape[1], shape[2], shape[3]]))
}
