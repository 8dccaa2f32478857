//! The built-ins of spec expressions, as generated code calls them.

use std::fmt::Debug;

use opsmith_core::{
    DType, Dim, Error, ErrorKind, Kind, Meta, Result, Shape, bail, ensure, error, resolve_axes, resolve_axis,
};

use crate::Ints;

/// The result of `rule`, or `unknown` if it needs something that is not known yet.
#[inline]
pub fn decided_or<T>(unknown: T, rule: impl FnOnce() -> Result<T>) -> Result<T> {
    match rule() {
        Err(error) if error.kind() == ErrorKind::Undecided => Ok(unknown),
        decided => decided,
    }
}

/// Runs a check, which passes for now if it cannot be decided.
#[inline]
pub fn check(condition: impl FnOnce() -> Result<()>) -> Result<()> {
    decided_or((), condition)
}

/// Runs a shape rule, whose result is unknown if it cannot be decided.
#[inline]
pub fn shape_rule(rule: impl FnOnce() -> Result<Shape>) -> Result<Shape> {
    decided_or(Shape::unknown(), rule)
}

/// One extent of a shape that is written as a list.
#[inline]
pub fn extent(rule: impl FnOnce() -> Result<i64>) -> Result<Dim> {
    decided_or(Dim::UNKNOWN, || Dim::from_attr("the output", rule()?))
}

/// Runs the shape rule of a list output. If it cannot be decided, `count` says how many unknown shapes there are.
pub fn list_rule(rule: impl FnOnce() -> Result<Vec<Shape>>, count: impl FnOnce() -> Result<i64>) -> Result<Vec<Shape>> {
    match decided_or(None, || rule().map(Some))? {
        Some(shapes) => Ok(shapes),
        None => Ok(vec![Shape::unknown(); range(count()?)?.len()]),
    }
}

/// The `count` of a list output whose spec gives none.
pub fn unknown_count() -> Result<i64> {
    bail!(Undecided, "the number of outputs is not known until the program runs")
}

/// A check that is a bool. Its error shows the condition, and the value of each name in it.
#[inline]
pub fn require(holds: bool, condition: &str, values: &[(&str, &dyn Debug)]) -> Result<()> {
    if holds { Ok(()) } else { Err(violated(condition, values)) }
}

#[cold]
fn violated(condition: &str, values: &[(&str, &dyn Debug)]) -> Error {
    let values: Vec<_> = values.iter().map(|(name, value)| format!("`{name}` is {value:?}")).collect();
    error!(
        Argument,
        "expected `{condition}`, but {}",
        if values.is_empty() { "it is false".into() } else { values.join(", ") }
    )
}

/// The error of a dispatch table that has no entry for a dtype.
#[cold]
pub fn no_kernel(dtype: DType) -> Error {
    error!(Unsupported, "there is no CPU kernel for {dtype}")
}

/// The results of a composite.
#[inline]
pub fn outputs(tensors: impl IntoIterator<Item = impl Into<crate::Value>>) -> crate::Outputs {
    tensors.into_iter().map(Into::into).collect()
}

/// The result of checked int arithmetic.
#[inline]
pub fn int(result: Option<i64>) -> Result<i64> {
    result.ok_or_else(|| error!(Arithmetic, "arithmetic on attributes or extents overflows or divides by zero"))
}

/// `list[index]`, where a negative index counts from the end.
#[inline]
pub fn item<T: Clone>(list: &[T], index: i64) -> Result<T> {
    let position = usize::try_from(if index < 0 { index + list.len() as i64 } else { index }).ok();
    let found = position.and_then(|position| list.get(position)).cloned();
    found.ok_or_else(|| error!(Argument, "a list of {} has no item {index}", list.len()))
}

/// `map(list, |item| ..)`
pub fn map<T: Clone, U, C: FromIterator<U>>(list: &[T], f: impl FnMut(T) -> Result<U>) -> Result<C> {
    list.iter().cloned().map(f).collect()
}

/// `all_of(list, |item| ..)`
pub fn all_of<T: Clone>(list: &[T], mut f: impl FnMut(T) -> Result<bool>) -> Result<bool> {
    list.iter().try_fold(true, |all, item| Ok(all && f(item.clone())?))
}

/// `len(list)`
#[inline]
pub fn len<T>(list: &[T]) -> i64 {
    list.len() as i64
}

/// `range(n)`
pub fn range(n: i64) -> Result<Ints> {
    const LIMIT: i64 = 1 << 20;
    ensure!(n <= LIMIT, Argument, "`range({n})` is over the limit of {LIMIT}");
    Ok((0..n).collect())
}

/// `rank(x)`
#[inline]
pub fn rank(x: &Meta) -> Result<i64> {
    Ok(len(x.dims()?))
}

/// `dtype(x)`
#[inline]
pub fn dtype(x: &Meta) -> DType {
    x.dtype
}

/// `is_sparse(x)`
#[inline]
pub fn is_sparse(x: &Meta) -> bool {
    x.kind == Kind::SelectedRows
}

#[inline]
fn known(extent: Dim) -> Result<i64> {
    int(i64::try_from(extent.known()?).ok())
}

/// `dim(x, axis)`
#[inline]
pub fn dim(x: &Meta, axis: i64) -> Result<i64> {
    known(x.axis("axis", axis)?.1)
}

/// `numel(x)`
#[inline]
pub fn numel(x: &Meta) -> Result<i64> {
    known(x.shape.count())
}

/// `shape(x)`
#[inline]
pub fn shape(x: &Meta) -> Shape {
    x.shape.clone()
}

/// `same_shape(x, y)`
#[inline]
pub fn same_shape(x: &Meta, y: &Meta) -> Result<bool> {
    match (x.shape.known(), y.shape.known()) {
        (Some(x), Some(y)) => Ok(x == y),
        _ if x.shape.unify(&y.shape).is_none() => Ok(false),
        _ => bail!(Undecided, "shapes {} and {} are not known until the program runs", x.shape, y.shape),
    }
}

/// `broadcast(a, b)`
pub fn broadcast(a: Shape, b: Shape) -> Result<Shape> {
    a.broadcast(&b)
}

/// `join(a, b)`
pub fn join(a: Shape, b: Shape) -> Result<Shape> {
    Ok(a.dims()?.iter().chain(b.dims()?).copied().collect())
}

/// `with_dim(shape, axis, n)`
pub fn with_dim(shape: Shape, axis: i64, extent: Dim) -> Result<Shape> {
    Ok(shape.with(resolve_axis("axis", axis, shape.dims()?.len())?, extent))
}

/// `without_dim(shape, axis)`
pub fn without_dim(shape: Shape, axis: i64) -> Result<Shape> {
    let dims = shape.dims()?;
    let axis = resolve_axis("axis", axis, dims.len())?;
    Ok(dims.iter().enumerate().filter(|&(position, _)| position != axis).map(|(_, &dim)| dim).collect())
}

/// `is_axis(axis, x)`. Here and below, `name` is the first argument as the spec writes it.
#[inline]
pub fn is_axis(name: &str, axis: i64, x: &Meta) -> Result<()> {
    x.axis(name, axis).map(drop)
}

/// `are_axes(axes, x)`
#[inline]
pub fn are_axes(name: &str, axes: &[i64], x: &Meta) -> Result<()> {
    resolve_axes(name, axes, x.dims()?.len()).map(drop)
}

/// `has_rank(x, n)`
#[inline]
pub fn has_rank(name: &str, x: &Meta, n: i64) -> Result<()> {
    ensure!(rank(x)? == n, Shape, "`{name}` has shape {}; expected rank {n}", x.shape);
    Ok(())
}

/// `has_shape(x, shape)`
#[inline]
pub fn has_shape(name: &str, x: &Meta, shape: Shape) -> Result<()> {
    let fits = x.shape == shape || x.shape.unify(&shape).is_some();
    ensure!(fits, Shape, "`{name}` has shape {}; expected {shape}", x.shape);
    Ok(())
}

/// `broadcasts_to(x, shape)`
pub fn broadcasts_to(name: &str, x: &Meta, shape: Shape) -> Result<()> {
    let fits = x.shape.broadcast(&shape).is_ok_and(|both| both.unify(&shape).is_some());
    ensure!(fits, Shape, "`{name}` has shape {}; expected one that broadcasts to {shape}", x.shape);
    Ok(())
}
