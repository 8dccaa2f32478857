//! Reductions, as stages in which each unit folds a few elements.
//!
//! The stages depend on the shape and the strides alone, so a result is the same in every run, and long sums are blocked.

use opsmith::{DType, Result, Scalar, runtime::layout::Extents};

use super::{Formula, Space, Term};
use crate::{Stream, View};

/// The most elements that a unit folds. Fewer would need more stages, and more would leave the device short of units.
const FOLD: usize = 64;
/// The same, where the results alone give enough units, and neighbouring ones read neighbouring elements.
const LONG_FOLD: usize = 1024;
const MANY_RESULTS: usize = 1 << 15;
/// Along memory, this many units share a result, so that they read whole cache lines together.
const NEIGHBOURS: usize = 32;

/// Folds states of `N` values. The order in which they merge is not that of the elements.
#[derive(Clone, Copy)]
pub struct Reducer<const N: usize> {
    /// The state of no elements, and its dtypes.
    pub empty: [(Scalar, DType); N],
    /// The state of the elements of two states.
    pub merge: for<'f> fn([Term<'f>; N], [Term<'f>; N]) -> [Term<'f>; N],
}

impl<const N: usize> Reducer<N> {
    /// Adds each of the values, which are float32 or int64.
    pub fn sums(dtype: DType) -> Self {
        Self { empty: [(Scalar::Int(0), dtype); N], merge: |a, b| std::array::from_fn(|i| a[i] + b[i]) }
    }
}

/// A shape, and the axes of it that are reduced.
pub struct Reduction {
    space: Space,
    /// Whether the elements of one result are neighbours in memory.
    is_along_memory: bool,
}

impl Reduction {
    /// Over the axes of `shape` for which `is_reduced` holds.
    pub fn over(shape: &[usize], is_reduced: impl Fn(usize) -> bool) -> Self {
        let (inner, outer) = (0..shape.len()).partition(|&axis| is_reduced(axis));
        Self { space: Space { shape: shape.into(), rank: shape.len(), outer, inner }, is_along_memory: false }
    }

    /// [`over`](Self::over) the shape of `x`, in a way that suits its strides.
    pub fn of(x: impl Into<View>, is_reduced: impl Fn(usize) -> bool) -> Self {
        let x = x.into();
        Self::over(&x.shape, is_reduced).reading(&x)
    }

    /// Suits the strides of `x`, which has the reduction's rank.
    pub(crate) fn reading(self, x: &View) -> Self {
        let moving = (0..x.shape.len()).filter(|&axis| x.shape[axis] > 1 && x.strides[axis] != 0);
        let fastest = moving.min_by_key(|&axis| x.strides[axis].unsigned_abs());
        Self { is_along_memory: fastest.is_some_and(|axis| self.space.inner.contains(&axis)), ..self }
    }

    /// The shape of the results: the reduced axes have extent 1.
    pub fn kept_shape(&self) -> Extents {
        let extent = |(axis, &extent)| if self.space.inner.contains(&axis) { 1 } else { extent };
        self.space.shape.iter().enumerate().map(extent).collect()
    }

    /// The number of elements in each result.
    pub fn count(&self) -> usize {
        self.space.count(&self.space.inner)
    }

    pub(crate) fn axes(&self) -> &[usize] {
        &self.space.inner
    }

    /// How many units share each result.
    fn shares(&self) -> usize {
        match (self.count(), self.is_along_memory) {
            (..=FOLD, _) => 1,
            (count, true) => count.div_ceil(FOLD).max(NEIGHBOURS),
            (count, false) if self.space.count(&self.space.outer) >= MANY_RESULTS => count.div_ceil(LONG_FOLD),
            (count, false) => count.div_ceil(FOLD),
        }
    }
}

/// Gives the state of the element at a point.
type Element<'a, const N: usize> = &'a dyn for<'f> Fn(&'f Formula) -> [Term<'f>; N];

impl Stream {
    /// Folds what `element` gives at each point, and hands each result to `finish`, which stores to tensors of the
    /// reduction's [kept shape](Reduction::kept_shape).
    pub fn reduce<const N: usize>(
        &'static self,
        reduction: &Reduction,
        reducer: Reducer<N>,
        element: Element<N>,
        finish: &dyn for<'f> Fn(&'f Formula, [Term<'f>; N]),
    ) -> Result<()> {
        let (count, shares) = (reduction.count(), reduction.shares());
        if shares == 1 {
            return self.run(reduction.space.clone(), &|f| {
                finish(f, fold(f, [f.int(0), f.int(count), f.int(1)], reducer, element))
            });
        }
        // The shares of a result are one more axis, which the next stage reduces.
        let (mut space, share) = (reduction.space.clone(), reduction.space.shape.len());
        space.shape.push(shares);
        space.outer.insert(if reduction.is_along_memory { space.outer.len() } else { 0 }, share);
        let partial = |(_, dtype): &(_, DType)| self.temporary_in(*dtype, &space.shape, &space.outer);
        let partials = reducer.empty.iter().map(partial).collect::<Result<Vec<_>>>()?;
        self.run(space, &|f| {
            let states = fold(f, [f.coordinate(share), f.int(count), f.int(shares)], reducer, element);
            partials.iter().zip(states).for_each(|(partial, state)| f.store(partial, state));
        })?;
        let space =
            Space { shape: partials[0].shape.clone(), inner: [share].into_iter().collect(), ..reduction.space.clone() };
        self.reduce(
            &Reduction { space, ..*reduction },
            reducer,
            &|f| std::array::from_fn(|i| f.load(&partials[i])),
            finish,
        )
    }

    /// [`reduce`](Self::reduce) into float32 temporaries that broadcast to the kept shape, of what `finish` makes of each result.
    pub(crate) fn statistics<const N: usize>(
        &'static self,
        reduction: &Reduction,
        reducer: Reducer<N>,
        element: Element<N>,
        finish: &dyn for<'f> Fn([Term<'f>; N]) -> [Term<'f>; N],
    ) -> Result<[View; N]> {
        // Over no elements there may be a huge number of results, which are all the same.
        let extents: Extents = reduction.space.shape.iter().map(|&extent| extent.min(1)).collect();
        let single = Reduction::over(&extents, |axis| reduction.axes().contains(&axis));
        let reduction = if extents.contains(&0) { &single } else { reduction };
        let shape = reduction.kept_shape();
        let outs = (0..N).map(|_| self.temporary(DType::Float32, &shape)).collect::<Result<Vec<_>>>()?;
        self.reduce(reduction, reducer, element, &|f, states| {
            outs.iter().zip(finish(states)).for_each(|(out, value)| f.store(out, value))
        })?;
        Ok(std::array::from_fn(|i| outs[i].clone()))
    }

    /// The [`statistics`](Self::statistics) that are the means of what `element` gives.
    pub(crate) fn means<const N: usize>(
        &'static self,
        reduction: &Reduction,
        element: Element<N>,
    ) -> Result<[View; N]> {
        let count = reduction.count() as f64;
        self.statistics(reduction, Reducer::sums(DType::Float32), element, &|sums| sums.map(|sum| sum / count))
    }
}

fn fold<'f, const N: usize>(
    f: &'f Formula,
    range: [Term<'f>; 3],
    reducer: Reducer<N>,
    element: Element<N>,
) -> [Term<'f>; N] {
    let empty = reducer.empty.map(|(value, dtype)| f.constant(value, dtype));
    f.repeat(range, empty, |_, state| (reducer.merge)(state, element(f)))
}
