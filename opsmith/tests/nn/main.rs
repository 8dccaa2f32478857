//! Checkpoints, layers, optimizers and sparse gradients.

mod checkpoint;
mod devices;
mod layers;
mod lazy;
mod loading;
mod optimizers;
#[path = "../support/plain_device.rs"]
mod plain_device;
#[path = "../../examples/train_cnn/shapes.rs"]
mod shapes;
mod sparse;
mod tracing;

use opsmith::{
    nn::{self, BatchNorm, Embedding, Init, Linear, Module},
    prelude::*,
};

fn random(shape: &[i64], seed: i64) -> Tensor {
    ops::gaussian(shape, 0.0, 1.0, DType::Float32, seed).unwrap()
}

fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

fn indices(rows: &[i64]) -> Tensor {
    Tensor::from_slice(rows, [rows.len()]).unwrap()
}

fn address(tensor: &Tensor) -> *const u8 {
    tensor.view().unwrap().as_ptr()
}

fn bytes(tensor: &Tensor) -> Vec<u8> {
    tensor.contiguous().unwrap().view().unwrap().as_bytes().unwrap().to_vec()
}

/// Every member's exact value.
fn snapshot(module: &impl Module) -> Vec<Vec<u8>> {
    module.state().unwrap().iter().map(bytes).collect()
}

#[track_caller]
fn assert_close(actual: &Tensor, expected: &Tensor) {
    opsmith::testing::assert_allclose(actual, expected, 1e-5, 1e-5);
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, words: &[&str]) {
    let Err(error) = result else { panic!("expected an error with {words:?}") };
    assert!(words.iter().all(|word| error.to_string().contains(word)), "`{error}` lacks one of {words:?}");
}

/// A model with a table, buffers and a list.
struct Tagger {
    table: Embedding,
    norm: BatchNorm,
    layers: Vec<Linear>,
}

nn::module!(Tagger { table, norm as "table.norm", layers });

impl Tagger {
    fn new(mut init: Init) -> Result<Self> {
        let init = &mut init;
        Ok(Self {
            table: Embedding::new(init, 10, 4)?.padding_idx(9)?,
            norm: BatchNorm::new(init, 4)?,
            layers: vec![Linear::new(init, 4, 4)?, Linear::new(init, 4, 3)?.without_bias()],
        })
    }

    fn loss(&self, words: &Tensor) -> Result<Tensor> {
        let x = self.norm.forward(&self.table.forward(words)?)?;
        self.layers.iter().try_fold(x, |x, layer| layer.forward(&x)?.tanh())?.square()?.sum([], false)
    }
}

#[test]
fn the_example_net_learns() -> Result<()> {
    let (net, mut losses) = (shapes::Net::new(&mut Init::new(0))?, Vec::new());
    net.fit(100, |_, loss| losses.push(loss))?;
    let [first, last] = [&losses[..10], &losses[90..]].map(|some| some.iter().sum::<f32>());
    assert!(last < first / 3.0, "{losses:?}");
    assert!(net.accuracy()? > 0.9);
    Ok(())
}
