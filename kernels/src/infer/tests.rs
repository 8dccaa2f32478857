use super::*;

fn meta(shape: &[usize]) -> Meta {
    let dims = shape.iter().map(|&extent| if extent == ANY { Dim::UNKNOWN } else { Dim::new(extent) });
    Meta::new(DType::Float32, dims.collect::<Shape>())
}

const ANY: usize = usize::MAX;

#[test]
fn unknown_extents_pass_through() -> Result<()> {
    let x = &meta(&[ANY, 3]);
    let shapes = [
        (reshape(x, &[-1, 1])?, "[?, 1]"),
        (concat(&[x, &meta(&[5, 2])], 1)?, "[5, 5]"),
        (stack(&[x, x], -1)?, "[?, 3, 2]"),
        (expand(x, &[2, 4, -1])?, "[2, 4, 3]"),
        (slice(x, &[0, 1], &[1, -1], &[9, -9], &[1, -2])?, "[?, 2]"),
        (tile(x, &[2, 2, 2])?, "[2, ?, 6]"),
        (pad(x, &[1, 1, -1, 3], Scalar::Int(0))?, "[?, 5]"),
        (split_tiles(&meta(&[2, ANY, 6]), x)?, "[2, ?, 2, ?, 3]"),
    ];
    shapes.into_iter().for_each(|(shape, expected)| assert_eq!(shape.to_string(), expected));
    assert_eq!(squeeze(x, &[]).unwrap_err().kind(), opsmith_core::ErrorKind::Undecided);
    Ok(())
}

#[test]
fn extreme_attributes_do_not_overflow() -> Result<()> {
    let (x, [min, max]) = (&meta(&[5]), [i64::MIN, i64::MAX]);
    assert_eq!(Slice { start: max, end: min, step: min }.within(5), Window { start: 4, step: 1, len: 1 });
    assert_eq!(Slice { start: max, end: min, step: -1 }.within(0), Window { start: 0, step: 1, len: 0 });
    assert_eq!(pad(x, &[min, max], Scalar::Int(0))?, [4]);
    assert_eq!(arange(min.into(), max.into(), max.into(), DType::Int64)?, [3]);
    assert!(reshape(x, &[max, max, -1]).is_err() && reshape(x, &[min]).is_err() && split(x, &[max; 3], 0).is_err());
    Ok(())
}
