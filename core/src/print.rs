//! Prints a tensor's elements in nested, aligned rows, as NumPy does.

use std::fmt::{self, Write};

use crate::{AnyView, DType, Scalar};

/// A tensor with more elements than this shows only the ends of each long axis.
const FULL_UP_TO: usize = 1000;
const END_ITEMS: usize = 3;
/// Bounds the text of a tensor with very many short axes.
const MAX_SHOWN: usize = 10_000;
const LINE_WIDTH: usize = 80;

/// Honours a precision, as in `{:.2}`.
impl fmt::Display for AnyView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("[]");
        }
        let axes = shown_indices(self.shape());
        let positions = axes.iter().zip(self.shape()).fold(vec![0], |outer, (indices, extent)| {
            outer.iter().flat_map(|outer| indices.iter().flatten().map(move |i| outer * extent + i)).collect()
        });
        let values: Vec<_> = positions.into_iter().filter_map(|position| self.scalar_at(position)).collect();
        write_nested(f, &axes, 0, &mut cells(&values, self.dtype(), f.precision()).into_iter())
    }
}

/// The indices to show on each axis, with `None` for an ellipsis.
fn shown_indices(shape: &[usize]) -> Vec<Vec<Option<usize>>> {
    let abridge = shape.iter().product::<usize>() > FULL_UP_TO;
    let mut shown = 1;
    let mut axes: Vec<Vec<_>> = (shape.iter().rev())
        .map(|&extent| {
            let ends = |range: std::ops::Range<usize>| range.map(Some);
            let indices: Vec<_> = match extent {
                2.. if abridge && shown * extent.min(2 * END_ITEMS) > MAX_SHOWN => vec![Some(0), None],
                _ if abridge && extent > 2 * END_ITEMS => {
                    ends(0..END_ITEMS).chain([None]).chain(ends(extent - END_ITEMS..extent)).collect()
                }
                _ => ends(0..extent).collect(),
            };
            shown *= indices.iter().flatten().count();
            indices
        })
        .collect();
    axes.reverse();
    axes
}

fn write_nested(
    f: &mut fmt::Formatter<'_>,
    axes: &[Vec<Option<usize>>],
    depth: usize,
    cells: &mut impl Iterator<Item = String>,
) -> fmt::Result {
    let Some((indices, inner)) = axes.split_first() else { return f.write_str(&cells.next().unwrap_or_default()) };
    f.write_char('[')?;
    let mut column = depth + 1;
    for (n, index) in indices.iter().enumerate() {
        let cell = match index {
            Some(_) if !inner.is_empty() => None,
            Some(_) => cells.next(),
            None => Some("...".to_owned()),
        };
        let width = cell.as_ref().map_or(0, String::len);
        if n > 0 && inner.is_empty() && column + width + 2 < LINE_WIDTH {
            f.write_str(", ")?;
            column += 2;
        } else if n > 0 {
            column = depth + 1;
            write!(f, ",{}{:column$}", "\n".repeat(inner.len().clamp(1, 2)), "")?;
        }
        column += width;
        match cell {
            Some(cell) => f.write_str(&cell)?,
            None => write_nested(f, inner, depth + 1, cells)?,
        }
    }
    f.write_char(']')
}

/// The text of each value, all of one width.
fn cells(values: &[Scalar], dtype: DType, precision: Option<usize>) -> Vec<String> {
    let part = |of: fn(Scalar) -> f64| floats(&values.iter().map(|&v| of(v)).collect::<Vec<_>>(), dtype, precision);
    let texts = if dtype.is_complex() {
        let join = |(re, im): (String, String)| format!("{re}{}{im}i", if im.starts_with('-') { "" } else { "+" });
        part(Scalar::to_f64).into_iter().zip(part(Scalar::imaginary)).map(join).collect()
    } else if dtype.is_float() {
        part(Scalar::to_f64)
    } else {
        values.iter().map(Scalar::to_string).collect()
    };
    let width = texts.iter().map(String::len).max().unwrap_or(0);
    texts.iter().map(|text| format!("{text:>width$}")).collect()
}

/// One notation for all, with the fewest decimals that tell each value from its neighbours in the dtype, up to 8.
fn floats(values: &[f64], dtype: DType, precision: Option<usize>) -> Vec<String> {
    let sizes = || values.iter().map(|value| value.abs()).filter(|size| size.is_normal() || size.is_subnormal());
    let scientific = sizes().any(|size| !(1e-4..1e8).contains(&size));
    let text = |value: f64, decimals: usize| match value {
        _ if value.is_nan() => "nan".to_owned(),
        _ if scientific && value.is_finite() => format!("{value:.decimals$e}"),
        _ => format!("{value:.decimals$}"),
    };
    let reads_back = |size: f64, decimals| {
        let read = text(size, decimals).parse().map(|read| Scalar::Float(read).to_dtype(dtype.real()));
        read == Ok(Ok(Scalar::Float(size)))
    };
    let fewest = || (1..8).find(|&decimals| sizes().all(|size| reads_back(size, decimals))).unwrap_or(8);
    let decimals = precision.unwrap_or_else(fewest);
    values.iter().map(|&value| text(value, decimals)).collect()
}

#[cfg(test)]
mod tests {
    use crate::{C64, Element, View};

    fn show<T: Element>(data: &[T], shape: &[usize]) -> String {
        View::new(data, shape).unwrap().to_string()
    }

    #[test]
    fn columns_align() {
        assert_eq!(show(&[1.0f32, -2.5, 0.1, f32::NAN], &[2, 2]), "[[ 1.0, -2.5],\n [ 0.1,  nan]]");
        assert_eq!(show(&[1, 20], &[2, 1, 1]), "[[[ 1]],\n\n [[20]]]");
        assert_eq!(show(&[1e-9f64, 250.0], &[2]), "[1.0e-9,  2.5e2]");
        assert_eq!(show(&[C64::new(1.0, -0.5)], &[]), "1.0-0.5i");
        assert_eq!(show::<bool>(&[], &[3, 0]), "[]");
    }

    #[test]
    fn long_axes_show_their_ends() {
        let data: Vec<i32> = (0..2000).collect();
        assert_eq!(show(&data, &[2000]), "[   0,    1,    2, ..., 1997, 1998, 1999]");
        assert!(show(&data[..100], &[100]).lines().all(|line| line.len() <= 80));
    }
}
