use opsmith::{prelude::*, testing::assert_allclose};

use crate::{assert_fails, vector};

fn assert_values(actual: &Tensor, expected: &[f64], shape: &[usize]) {
    assert_allclose(actual, &Tensor::from_slice(expected, shape).unwrap(), 1e-12, 1e-12);
}

/// `sum(x^3) * y`
fn cubes([x, y]: &[Tensor; 2]) -> Result<Tensor> {
    x.pow(3)?.sum([], false)? * y
}

#[test]
fn each_transform_matches_the_derivative_by_hand() -> Result<()> {
    let (x, y, along) = (vector(&[1.0, 2.0]), Tensor::scalar(0.5), vector(&[1.0, -1.0]));
    let (value, [dx, dy]) = vjp(cubes, [&x, &y], &Tensor::scalar(2.0))?;
    assert_values(&value, &[4.5], &[]);
    assert_values(&dx, &[3.0, 12.0], &[2]);
    assert_values(&dy, &[18.0], &[]);
    assert!(!value.is_tracked() && !dx.is_tracked());

    assert_values(&jvp(cubes, [&x, &y], [&along, &Tensor::scalar(1.0)])?.1, &[4.5], &[]);
    assert_values(&jacobian(|[x]| x.cumsum(0)? * x, [&x])?[0], &[2.0, 0.0, 2.0, 5.0], &[2, 2]);
    let [[xx, xy], [yx, yy]] = no_grad(|| hessian(cubes, [&x, &y]))?;
    assert_values(&xx, &[3.0, 0.0, 0.0, 6.0], &[2, 2]);
    assert_values(&xy, &[3.0, 12.0], &[2]);
    assert_values(&yx, &[3.0, 12.0], &[2]);
    assert_values(&yy, &[0.0], &[]);
    assert_values(&hvp(cubes, [&x, &y], [&along, &Tensor::scalar(0.0)])?.1[0], &[3.0, -6.0], &[2]);
    assert_fails(jvp(cubes, [&x, &y], [&y, &y]), &["tangent 0", "[2]"]);
    Ok(())
}

#[test]
fn transforms_nest_in_any_order() -> Result<()> {
    fn derivative(modes: &[u8], x: &Tensor) -> Result<Tensor> {
        let (one, Some((mode, inner))) = (Tensor::scalar(1.0), modes.split_first()) else { return x.sin()? * x };
        let f = |[x]: &[Tensor; 1]| derivative(inner, x);
        Ok(match mode {
            0 => jvp(f, [x], [&one])?.1,
            1 => vjp(f, [x], &one)?.1[0].clone(),
            _ => jacobian(f, [x])?[0].clone(),
        })
    }
    let at = 0.7f64;
    for modes in (0..27).map(|n| [n % 3, n / 3 % 3, n / 9]) {
        assert_values(&derivative(&modes, &Tensor::scalar(at))?, &[-3.0 * at.sin() - at * at.cos()], &[]);
    }
    Ok(())
}

#[test]
fn an_inner_derivative_is_not_confused_with_an_outer_one() -> Result<()> {
    // d/dx (x * d/dy (x * y) at y = x) = 2x, where confusing the two gives 4x.
    let (x, one) = (Tensor::scalar(3.0).requires_grad(), Tensor::scalar(1.0));
    let (_, inner) = jvp(|[y]| &x * y, [&x], [&one])?;
    assert_values(&grad(&(&x * inner)?, [&x])?[0], &[6.0], &[]);
    Ok(())
}

#[test]
fn forward_mode_is_the_complex_derivative() -> Result<()> {
    let (z, along) = (C128::new(1.0, 2.0), C128::new(0.5, -1.0));
    let (_, derivative) = jvp(|[z]| z.square()? * z, [&Tensor::scalar(z)], [&Tensor::scalar(along)])?;
    assert_allclose(&derivative, &Tensor::scalar(3.0 * z * z * along), 1e-12, 0.0);
    Ok(())
}
