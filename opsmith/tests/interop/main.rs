//! Exchanging tensors with `Vec`s, `ndarray` and DLPack. Run with `--features ndarray,dlpack`.

#[cfg(feature = "ndarray")]
mod arrays;
#[cfg(feature = "dlpack")]
mod dlpack;

use opsmith::{ErrorKind, interop::into_vec, prelude::*};

fn counting(shape: &[usize]) -> Tensor {
    Tensor::from_vec((0..shape.iter().product()).map(|n: usize| n as f32).collect(), shape).unwrap()
}

fn address(tensor: &Tensor) -> usize {
    tensor.view().unwrap().as_ptr().addr()
}

#[test]
fn a_vec_comes_back_through_views_and_in_place_ops() -> Result<()> {
    let x = counting(&[2, 3]);
    let before = address(&x);
    let data = into_vec::<f32>((ops::reshape(x, [3, 2])? * 2.0)?)?;
    assert_eq!((data.as_ptr().addr(), data), (before, vec![0.0, 2.0, 4.0, 6.0, 8.0, 10.0]));
    Ok(())
}

#[test]
fn a_shared_strided_or_partial_tensor_is_copied() -> Result<()> {
    let x = counting(&[2, 2]);
    into_vec::<f32>(x.clone())?.fill(9.0);
    into_vec::<f32>(x.reshape([4])?)?.fill(9.0);
    assert_eq!(x.to_vec::<f32>()?, [0.0, 1.0, 2.0, 3.0]);
    assert_eq!(into_vec::<f32>(ops::transpose(x, [1, 0])?)?, [0.0, 2.0, 1.0, 3.0]);
    let tail = ops::split(counting(&[4]), [1, 3], 0)?.pop().unwrap();
    assert_eq!(into_vec::<f32>(tail)?, [1.0, 2.0, 3.0]);
    assert_eq!(into_vec::<i32>(counting(&[2])).unwrap_err().kind(), ErrorKind::DType);
    Ok(())
}

#[test]
fn a_tensor_that_the_tape_saved_keeps_its_vec() -> Result<()> {
    let x = counting(&[3]).requires_grad();
    let w = counting(&[3]);
    let y = (&x * &w)?.sum([], false)?;
    into_vec::<f32>(w)?.fill(9.0);
    let [dx] = grad(&y, [&x])?;
    assert_eq!(dx.to_vec::<f32>()?, [0.0, 1.0, 2.0]);
    Ok(())
}
