//! A small convolutional net, and the pictures that it learns from.

use opsmith::{
    nn::{self, AdamW, BatchNorm, Conv2d, Dropout, Init, Linear, Module, Optimizer},
    prelude::*,
};

const SIDE: usize = 12;
const STROKE: i64 = 5;
/// A picture's class is the direction of its stroke.
const DIRECTIONS: [(i64, i64); 4] = [(0, 1), (1, 0), (1, 1), (1, -1)];

/// Noisy pictures with one stroke each, `[count, 1, SIDE, SIDE]`, and their classes.
pub fn pictures(count: usize, seed: i64) -> Result<(Tensor, Tensor)> {
    let draws = ops::uniform([count as i64, 3], 0.0, 1.0, DType::Float64, seed)?.to_vec::<f64>()?;
    let (mut pixels, mut classes) = (vec![0f32; count * SIDE * SIDE], Vec::new());
    for (picture, draw) in pixels.chunks_mut(SIDE * SIDE).zip(draws.chunks(3)) {
        let class = (draw[0] * DIRECTIONS.len() as f64) as usize;
        let [row, column] = [draw[1], draw[2]].map(|at| STROKE / 2 + (at * (SIDE as i64 - STROKE + 1) as f64) as i64);
        let (down, right) = DIRECTIONS[class];
        for along in -STROKE / 2..=STROKE / 2 {
            picture[(row + along * down) as usize * SIDE + (column + along * right) as usize] = 1.0;
        }
        classes.push(class as i64);
    }
    let noise = ops::gaussian([count as i64, 1, SIDE as i64, SIDE as i64], 0.0, 0.2, DType::Float32, seed);
    Ok(((Tensor::from_vec(pixels, [count, 1, SIDE, SIDE])? + noise)?, Tensor::from_vec(classes, [count])?))
}

pub struct Net {
    conv1: Conv2d,
    norm: BatchNorm,
    conv2: Conv2d,
    dropout: Dropout,
    head: Linear,
}

nn::module!(Net { conv1, norm, conv2, dropout, head });

impl Net {
    pub fn new(init: &mut Init) -> Result<Self> {
        Ok(Self {
            conv1: Conv2d::new(init, 1, 8, 3)?.padding(1).without_bias(),
            norm: BatchNorm::new(init, 8)?,
            conv2: Conv2d::new(init, 8, 16, 3)?.padding(1),
            dropout: Dropout::new(0.1)?,
            head: Linear::new(init, 16, DIRECTIONS.len())?,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.norm.forward(&self.conv1.forward(x)?)?.relu()?.max_pool2d([2, 2], [2, 2], [0, 0])?;
        let x = self.conv2.forward(&x)?.relu()?.max([2, 3], false)?;
        self.head.forward(&self.dropout.forward(&x)?)
    }

    /// Trains on a new batch at each step, and reports the step and its loss.
    pub fn fit(&self, steps: i64, mut report: impl FnMut(i64, f32)) -> Result<()> {
        let optimizer = Optimizer::new(self, AdamW::default(), 1e-2)?.clip_norm(1.0);
        self.train();
        for step in 1..=steps {
            let (x, classes) = pictures(32, step)?;
            let loss = self.forward(&x)?.cross_entropy(&classes, -100)?.mean([], false)?;
            report(step, loss.item()?);
            optimizer.step(loss)?;
        }
        Ok(())
    }

    /// The share of unseen pictures that it gets right.
    pub fn accuracy(&self) -> Result<f32> {
        self.eval();
        let (x, classes) = pictures(500, 0)?;
        let guesses = no_grad(|| self.forward(&x))?.argmax(-1, false)?;
        guesses.equal(&classes)?.cast(DType::Float32)?.mean([], false)?.item()
    }
}
