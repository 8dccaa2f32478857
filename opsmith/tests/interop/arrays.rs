use ndarray::{Array, ArrayD, Axis, IxDyn, Slice, array, s};
use opsmith::{Cpu, ErrorKind, interop::*, prelude::*, runtime::Out};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{address, counting};

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_layout_crosses_both_ways(
        axes in prop::collection::vec((0usize..5, 0isize..2, prop::sample::select(vec![1isize, 1, -1, 2, -2])), 0..4),
        reversed: bool,
    ) {
        let shape: Vec<_> = axes.iter().map(|axis| axis.0).collect();
        let mut array = ArrayD::from_shape_vec(IxDyn(&shape), (0..).take(shape.iter().product()).collect::<Vec<i32>>())?;
        for (axis, &(extent, start, step)) in axes.iter().enumerate() {
            array.slice_axis_inplace(Axis(axis), Slice::new(start.min(extent as isize), None, step));
        }
        let array = if reversed { array.reversed_axes() } else { array };
        let (expected, first) = (array.to_owned(), array.as_ptr().addr());
        let in_order: Vec<_> = array.iter().copied().collect();
        prop_assert_eq!(&from_ndarray_view(&array)?.to_vec::<i32>()?, &in_order);
        match borrow_ndarray(&array) {
            Ok(view) => prop_assert_eq!(&view.to_vec()?, &in_order),
            Err(_) => prop_assert!(array.len() < shape.iter().product() && !array.is_empty()),
        }

        let tensor = from_ndarray(array)?;
        prop_assert_eq!(&tensor.to_vec::<i32>()?, &in_order);
        prop_assert_eq!(into_ndarray::<i32>((&tensor + 1)?)?, &expected + 1);
        prop_assert_eq!(as_ndarray::<i32>(&tensor)?, &expected);
        prop_assert!(expected.is_empty() || as_ndarray::<i32>(&tensor)?.as_ptr().addr() == first);
        let back = into_ndarray::<i32>(tensor)?;
        let is_whole = !back.is_empty() && back.len() == shape.iter().product::<usize>();
        prop_assert!(!is_whole || back.as_ptr().addr() == first);
        prop_assert_eq!(back, expected);
    }
}

#[test]
fn broadcasts_cross_both_ways() -> Result<()> {
    let rows = array![[0.0f32, 1.0], [0.0, 1.0]].into_dyn();
    let expanded = ops::expand(counting(&[2]), [2, 2])?;
    assert_eq!(as_ndarray::<f32>(&expanded)?.strides(), [0, 1]);
    assert_eq!(into_ndarray::<f32>(expanded)?, rows);
    assert_eq!(as_ndarray::<f32>(&from_ndarray_view(&array![0.0f32, 1.0].broadcast((2, 2)).unwrap())?)?, rows);
    Ok(())
}

#[test]
fn a_shared_tensor_is_copied_out() -> Result<()> {
    let x = counting(&[2]);
    let array = into_ndarray::<f32>(x.clone())?;
    assert_ne!(array.as_ptr().addr(), address(&x));
    assert_eq!(array.as_slice(), Some(x.as_slice::<f32>()?));
    Ok(())
}

#[test]
fn a_borrowed_array_feeds_run_into() -> Result<()> {
    let (array, mut out) = (array![[1.0f32, 2.0], [3.0, 4.0]], [0.0f32; 4]);
    Negative::new().run_into(&Cpu::current(), borrow_ndarray(&array.t())?, Out::new(&mut out, &[2, 2])?)?;
    assert_eq!(out, [-1.0, -3.0, -2.0, -4.0]);
    assert!(borrow_ndarray(&array.slice(s![.., 0])).unwrap_err().to_string().contains("has gaps"));
    Ok(())
}

#[test]
fn wrong_dtypes_and_ranks_are_errors() {
    assert_eq!(as_ndarray::<f64>(&counting(&[2])).unwrap_err().kind(), ErrorKind::DType);
    assert_eq!(into_ndarray::<f64>(counting(&[2])).unwrap_err().kind(), ErrorKind::DType);
    let deep = Array::<f32, _>::zeros(IxDyn(&[1; 100]));
    for result in [from_ndarray_view(&deep), from_ndarray(deep)] {
        assert!(result.unwrap_err().to_string().contains("over the limit"));
    }
}
