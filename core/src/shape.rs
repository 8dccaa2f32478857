//! Shapes whose extents or rank may be unknown, so that one shape rule serves eager calls and graphs.

use std::{fmt, ops};

use bytemuck::TransparentWrapper;
use smallvec::SmallVec;

use crate::{DType, Error, ErrorKind, Result, bail, ensure, error, layout};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 64;

/// The extent of one axis, which may be unknown. Sums and products of an unknown are unknown.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Dim(usize);

// SAFETY: `Dim` is `repr(transparent)` over `usize`, and every value of that is a valid `Dim`.
unsafe impl TransparentWrapper<usize> for Dim {}

impl Dim {
    /// An extent that is not known before the op runs.
    pub const UNKNOWN: Self = Self(usize::MAX);

    /// A known extent. Arithmetic saturates, and a saturated extent is refused when a tensor is made.
    #[inline]
    pub const fn new(extent: usize) -> Self {
        Self(if extent == usize::MAX { extent - 1 } else { extent })
    }

    /// The extent given by the attribute `name`, which must not be negative.
    #[inline]
    pub fn from_attr(name: &str, extent: i64) -> Result<Self> {
        let known = usize::try_from(extent).map(Self::new);
        known.map_err(|_| error!(Argument, "`{name}` has the extent {extent}; expected 0 or more"))
    }

    /// The extent, if it is known.
    #[inline]
    pub const fn get(self) -> Option<usize> {
        if self.0 == usize::MAX { None } else { Some(self.0) }
    }

    /// The extent, or an [`Undecided`](ErrorKind::Undecided) error that makes the rule wait.
    #[inline]
    pub fn known(self) -> Result<usize> {
        self.get().ok_or_else(|| undecided("an extent"))
    }

    /// Applies `f` to a known extent, and leaves an unknown one unknown.
    #[inline]
    pub fn try_map(self, f: impl FnOnce(usize) -> Result<usize>) -> Result<Self> {
        self.get().map_or(Ok(self), |extent| f(extent).map(Self::new))
    }

    /// The extent that both must have, or `None` if they are known to differ.
    #[inline]
    pub fn unify(self, other: Self) -> Option<Self> {
        (self == other || self == Self::UNKNOWN || other == Self::UNKNOWN).then_some(Self(self.0.min(other.0)))
    }

    /// The extent that the two broadcast to, or `None` if they are known not to.
    #[inline]
    pub fn broadcast(self, other: Self) -> Option<Self> {
        match (self.0, other.0) {
            (1, _) => Some(other),
            (_, 1) => Some(self),
            _ => self.unify(other),
        }
    }
}

fn undecided(what: &str) -> Error {
    Error::new(ErrorKind::Undecided, format!("{what} is not known until the program runs"))
}

impl From<usize> for Dim {
    #[inline]
    fn from(extent: usize) -> Self {
        Self::new(extent)
    }
}

impl ops::Add for Dim {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        self.get().zip(other.get()).map_or(Self::UNKNOWN, |(a, b)| Self::new(a.saturating_add(b)))
    }
}

impl ops::Mul for Dim {
    type Output = Self;

    #[inline]
    fn mul(self, other: Self) -> Self {
        self.get().zip(other.get()).map_or(Self::UNKNOWN, |(a, b)| Self::new(a.saturating_mul(b)))
    }
}

impl std::iter::Product for Dim {
    #[inline]
    fn product<I: Iterator<Item = Self>>(dims: I) -> Self {
        dims.fold(Self(1), ops::Mul::mul)
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.get() {
            Some(extent) => write!(f, "{extent}"),
            None => f.write_str("?"),
        }
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The extents of a tensor. Any of them may be unknown, and so may their number.
#[derive(PartialEq, Eq, Hash)]
pub struct Shape {
    dims: SmallVec<[Dim; 5]>,
    ranked: bool,
}

impl Clone for Shape {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { dims: layout::copy_small(&self.dims, Dim(0)), ranked: self.ranked }
    }
}

impl Shape {
    /// A shape of which not even the rank is known.
    pub const fn unknown() -> Self {
        Self { dims: SmallVec::new_const(), ranked: false }
    }

    /// The shape given by the attribute `name`, whose extents must not be negative.
    pub fn from_attr(name: &str, extents: &[i64]) -> Result<Self> {
        extents.iter().map(|&extent| Dim::from_attr(name, extent)).collect()
    }

    /// The extents, or an [`Undecided`](ErrorKind::Undecided) error that makes the rule wait.
    #[inline]
    pub fn dims(&self) -> Result<&[Dim]> {
        if self.ranked { Ok(&self.dims) } else { Err(undecided("a rank")) }
    }

    /// The number of axes, if it is known.
    #[inline]
    pub fn rank(&self) -> Option<usize> {
        self.ranked.then_some(self.dims.len())
    }

    /// The extents, if every one is known.
    #[inline]
    pub fn known(&self) -> Option<&[usize]> {
        (self.ranked && !self.dims.contains(&Dim::UNKNOWN)).then(|| self.extents())
    }

    #[inline]
    pub(crate) fn extents(&self) -> &[usize] {
        Dim::peel_slice(&self.dims)
    }

    /// Writes a clone in place.
    ///
    /// # Safety
    /// `to` must be valid for a write.
    #[inline(always)]
    pub(crate) unsafe fn clone_to(&self, to: *mut Self) {
        // SAFETY: the caller's promise.
        unsafe {
            layout::clone_small_to(&self.dims, &raw mut (*to).dims);
            (&raw mut (*to).ranked).write(self.ranked);
        }
    }

    /// The number of elements.
    #[inline]
    pub fn count(&self) -> Dim {
        if self.ranked { self.dims.iter().copied().product() } else { Dim::UNKNOWN }
    }

    /// This shape with another extent on `axis`. A 0-d shape stays as it is.
    pub fn with(&self, axis: usize, extent: Dim) -> Self {
        let mut shape = self.clone();
        if let Some(dim) = shape.dims.get_mut(axis) {
            *dim = extent;
        }
        shape
    }

    /// The shape that both must have, or `None` if they are known to differ.
    pub fn unify(&self, other: &Self) -> Option<Self> {
        match (self.rank(), other.rank()) {
            (None, _) => Some(other.clone()),
            (_, None) => Some(self.clone()),
            (a, b) if a != b => None,
            _ => self.dims.iter().zip(&other.dims).map(|(a, &b)| a.unify(b)).collect(),
        }
    }

    /// The shape that the two broadcast to, by NumPy's rules.
    pub fn broadcast(&self, other: &Self) -> Result<Self> {
        if !(self.ranked && other.ranked) {
            return Ok(Self::unknown());
        }
        let (long, short) = if self.dims.len() >= other.dims.len() { (self, other) } else { (other, self) };
        let mut shape = long.clone();
        for (dim, &with) in shape.dims.iter_mut().rev().zip(short.dims.iter().rev()) {
            let Some(both) = dim.broadcast(with) else {
                bail!(Shape, "shapes {self} and {other} do not broadcast: {dim} and {with} differ and neither is 1");
            };
            *dim = both;
        }
        Ok(shape)
    }
}

impl<D: Into<Dim>> FromIterator<D> for Shape {
    #[inline]
    fn from_iter<I: IntoIterator<Item = D>>(dims: I) -> Self {
        Self { dims: dims.into_iter().map(Into::into).collect(), ranked: true }
    }
}

impl From<&[usize]> for Shape {
    #[inline]
    fn from(extents: &[usize]) -> Self {
        extents.iter().copied().collect()
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    #[inline]
    fn from(extents: [usize; N]) -> Self {
        extents.into_iter().collect()
    }
}

impl<const N: usize> PartialEq<[usize; N]> for Shape {
    fn eq(&self, extents: &[usize; N]) -> bool {
        self.known() == Some(extents)
    }
}

/// So that `tensor.shape() == [2, 3]` needs no `*`.
impl<const N: usize> PartialEq<[usize; N]> for &Shape {
    fn eq(&self, extents: &[usize; N]) -> bool {
        **self == *extents
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.ranked { write!(f, "{:?}", self.dims.as_slice()) } else { f.write_str("[..]") }
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// How a tensor is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Every element, at any strides.
    Dense,
    /// Some rows of a tensor that is zero elsewhere.
    SelectedRows,
}

/// All that is known of a tensor without its data.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Meta {
    /// The type of the elements.
    pub dtype: DType,
    /// The extents.
    pub shape: Shape,
    /// How the elements are stored.
    pub kind: Kind,
}

impl Meta {
    /// A dense tensor's description.
    #[inline]
    pub fn new(dtype: DType, shape: impl Into<Shape>) -> Self {
        Self { dtype, shape: shape.into(), kind: Kind::Dense }
    }

    /// The extents, or an [`Undecided`](ErrorKind::Undecided) error that makes the rule wait.
    #[inline]
    pub fn dims(&self) -> Result<&[Dim]> {
        self.shape.dims()
    }

    /// The extents of the argument `name`, which must have rank `N`. An unknown rank gives `N` unknown extents.
    pub fn dims_of_rank<const N: usize>(&self, name: &str) -> Result<[Dim; N]> {
        let Ok(dims) = self.dims() else { return Ok([Dim::UNKNOWN; N]) };
        dims.try_into().map_err(|_| error!(Shape, "`{name}` has shape {}; expected {N} axes", self.shape))
    }

    /// The position and extent of the axis that the attribute `name` gives. A 0-d tensor has one axis, of extent 1.
    #[inline]
    pub fn axis(&self, name: &str, axis: i64) -> Result<(usize, Dim)> {
        let dims = self.dims()?;
        let axis = resolve_axis(name, axis, dims.len())?;
        Ok((axis, dims.get(axis).copied().unwrap_or(Dim(1))))
    }
}

impl fmt::Display for Meta {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.kind == Kind::Dense { "" } else { "SelectedRows of " };
        write!(f, "{kind}{}{}", self.dtype, self.shape)
    }
}

impl fmt::Debug for Meta {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The position of `axis`, given by the attribute `name`, among `rank` axes. Rank 0 has the axes 0 and -1.
#[inline]
pub fn resolve_axis(name: &str, axis: i64, rank: usize) -> Result<usize> {
    let axes = rank.max(1) as i64;
    ensure!(
        (-axes..axes).contains(&axis),
        Argument,
        "`{name}` is {axis}; expected an axis from {} to {} for rank {rank}",
        -axes,
        axes - 1
    );
    Ok(if axis < 0 { axis + axes } else { axis } as usize)
}

/// The axes that the attribute `name` lists, as a bit for each. One out of range or listed twice is an error.
#[inline]
pub fn resolve_axes(name: &str, axes: &[i64], rank: usize) -> Result<u64> {
    ensure!(rank <= MAX_RANK, Shape, "a rank of {rank} is over the limit of {MAX_RANK}");
    axes.iter().try_fold(0u64, |seen, &axis| {
        let position = resolve_axis(name, axis, rank)?;
        ensure!(seen >> position & 1 == 0, Argument, "`{name}` is {axes:?}, which lists axis {position} twice");
        Ok(seen | 1 << position)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn broadcasting_decides_what_it_can() {
        let partly: Shape = [Dim::UNKNOWN, Dim::UNKNOWN, Dim::new(1)].into_iter().collect();
        assert_eq!(partly.broadcast(&[1, 4, 5].into()).unwrap().to_string(), "[?, 4, 5]");
        assert_eq!(partly.broadcast(&Shape::unknown()).unwrap().rank(), None);
        assert!(Shape::from([2, 3]).broadcast(&[4].into()).is_err());
        assert_eq!(Shape::from([0]).broadcast(&[1].into()).unwrap(), [0]);
    }

    #[test]
    fn overflow_is_not_mistaken_for_unknown() {
        assert!((Dim::new(1 << 40) * Dim::new(1 << 40)).get().is_some());
    }
}
