use opsmith::{
    nn::{BatchNorm, Conv2d, Dropout, Embedding, Fill, Init, LayerNorm, Linear, Module},
    prelude::*,
};

use crate::{Tagger, assert_close, assert_fails, floats, indices, random, snapshot};

#[test]
fn members_have_pytorchs_names_and_layouts() -> Result<()> {
    let model = Tagger::new(Init::new(0))?;
    let described: Vec<_> = model.members().iter().map(|(name, param)| format!("{name} {:?}", param.shape())).collect();
    assert_eq!(
        described,
        [
            "table.weight [10, 4]",
            "table.norm.weight [4]",
            "table.norm.bias [4]",
            "table.norm.running_mean [4]",
            "table.norm.running_var [4]",
            "table.norm.num_batches_tracked []",
            "layers.0.weight [4, 4]",
            "layers.0.bias [4]",
            "layers.1.weight [3, 4]",
        ]
    );
    assert_eq!((model.parameters().len(), model.buffers().len(), model.parameter_count()), (6, 3, 80));
    Ok(())
}

#[test]
fn linear_maps_the_last_axis() -> Result<()> {
    let layer = Linear::new(&mut Init::lazy(0), 2, 3)?;
    layer.set_state(&[
        Tensor::from_vec(vec![1f32, 2., 3., 4., 5., 6.], [3, 2])?,
        Tensor::from_vec(vec![1f32; 3], [3])?,
    ])?;
    for shape in [&[2][..], &[1, 2], &[1, 1, 2]] {
        let y = layer.forward(&Tensor::from_vec(vec![1f32, 10.], shape)?)?;
        assert_eq!((floats(&y), y.dims()?.len()), (vec![22., 44., 66.], shape.len()));
    }
    Ok(())
}

#[test]
fn conv2d_passes_its_settings_on() -> Result<()> {
    let layer = Conv2d::grouped(&mut Init::new(0), 4, 6, [3, 2], 2)?.stride([2, 1]).padding(1).dilation([1, 2]);
    let (x, state) = (random(&[2, 4, 7, 6], 0), layer.state()?);
    assert_eq!(layer.weight.shape(), [6, 2, 3, 2]);
    assert_close(&layer.forward(&x)?, &x.conv2d(&state[0], Some(&state[1]), [2, 1], [1, 1], [1, 2], 2)?);
    let largest = state[0].abs()?.max([], false)?.item::<f32>()? * 12f32.sqrt();
    assert!((0.9..=1.0).contains(&largest), "{largest}");
    Ok(())
}

#[test]
fn layer_norm_standardises_rows() -> Result<()> {
    let y = LayerNorm::new(&mut Init::new(0), 2)?.epsilon(3.0).forward(&Tensor::from_vec(vec![1f32, 3.], [1, 2])?)?;
    assert_close(&y, &Tensor::from_vec(vec![-0.5f32, 0.5], [1, 2])?);
    Ok(())
}

#[test]
fn batch_norm_learns_only_in_training() -> Result<()> {
    let (layer, x) = (BatchNorm::new(&mut Init::new(0), 1)?.epsilon(0.0), Tensor::from_vec(vec![1f32, 5.], [2, 1])?);
    assert_close(&layer.forward(&x)?, &Tensor::from_vec(vec![-1f32, 1.], [2, 1])?);
    assert_close(&layer.running_mean.get()?, &Tensor::from_vec(vec![0.3f32], [1])?);
    assert_close(&layer.running_var.get()?, &Tensor::from_vec(vec![1.7f32], [1])?);
    assert_eq!(layer.num_batches_tracked.get()?.item::<i64>()?, 1);
    assert!(!layer.running_mean.get()?.is_tracked());

    layer.eval();
    let before = snapshot(&layer);
    assert_close(&layer.forward(&x)?, &((&x - 0.3) / &Tensor::scalar(1.7f32.sqrt()))?);
    assert_eq!(snapshot(&layer), before);
    Ok(())
}

#[test]
fn a_folded_batch_norm_changes_nothing() -> Result<()> {
    let (init, x) = (&mut Init::new(0), random(&[2, 3, 5, 5], 0));
    for mut conv in [Conv2d::new(init, 3, 4, 3)?.padding(1), Conv2d::new(init, 3, 4, 1)?.stride(2).without_bias()] {
        let norm = BatchNorm::new(init, 4)?;
        norm.parameters().iter().zip(1..).try_for_each(|((_, param), seed)| param.set(random(&[4], seed)))?;
        norm.forward(&random(&[3, 4], 3))?;
        norm.eval();
        let expected = norm.forward(&conv.forward(&x)?)?;
        norm.fold_into(&mut conv)?;
        assert_close(&conv.forward(&x)?, &expected);
    }
    assert_fails(BatchNorm::new(init, 1)?.fold_into(&mut Conv2d::new(init, 3, 4, 1)?), &["channels"]);
    Ok(())
}

#[test]
fn modes_reach_nested_layers() -> Result<()> {
    let (model, x) = (vec![Some(Box::new(Dropout::new(0.5)?))], ops::full([1000], 1, DType::Float32)?);
    let zeros = || Ok(floats(&model[0].as_ref().unwrap().forward(&x)?).iter().filter(|&&y| y == 0.0).count());
    assert!((350..650).contains(&zeros()?));
    model.eval();
    assert_eq!(zeros()?, 0);
    model.train();
    zeros().map(|count| assert!((350..650).contains(&count)))
}

#[test]
fn the_padding_row_is_zero_and_gets_no_gradient() -> Result<()> {
    let table = Embedding::new(&mut Init::lazy(0), 3, 2)?.padding_idx(1)?;
    let y = table.forward(&indices(&[1, 2]))?;
    assert_eq!(floats(&y).iter().map(|&y| y == 0.0).collect::<Vec<_>>(), [true, true, false, false]);
    let [gradient] = backward(y.sum([], false)?, [&table.weight.get()?])?;
    assert_eq!(floats(&gradient), [0., 0., 0., 0., 1., 1.]);
    Ok(())
}

#[test]
fn bad_settings_are_refused() {
    let init = &mut Init::lazy(0);
    assert_fails(Conv2d::grouped(init, 4, 6, 3, 0), &["groups"]);
    assert_fails(Conv2d::grouped(init, 4, 6, 3, 4), &["groups"]);
    assert_fails(Dropout::new(f64::NAN), &["probability"]);
    assert_fails(Embedding::new(init, 3, 2).unwrap().padding_idx(3), &["padding_idx"]);
    assert_fails(Linear::new(init, usize::MAX, 2), &["overflows"]);
    assert_fails(init.param([1], Fill::Normal(-1.0)), &["Normal"]);
    assert_fails(Linear::new(&mut Init::lazy(0).dtype(DType::Int8), 1, 1), &["int8"]);
    assert_fails(Linear::new(init, 2, 2).unwrap().weight.set(random(&[2], 0)), &["[2]", "[2, 2]"]);
}
