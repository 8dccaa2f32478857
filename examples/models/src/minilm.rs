//! A BERT encoder with mean pooling, such as all-MiniLM-L6-v2, which turns a text into a unit vector.

use std::path::Path;

use anyhow::{anyhow, ensure};
use opsmith::{
    Attr,
    checkpoint::Checkpoint,
    nn::{self, Embedding, Init, LayerNorm, Leniency, Linear, Module},
    prelude::*,
};
use serde::Deserialize;
use tokenizers::{EncodeOptions, Override, TruncationParams};

/// The model's own limit. Longer texts are cut.
pub const MAX_TOKENS: usize = 256;
const MAX_LAYERS: usize = 1024;

/// The part of `config.json` that sizes the model.
#[derive(Deserialize)]
pub struct Config {
    vocab_size: usize,
    type_vocab_size: usize,
    max_position_embeddings: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    layer_norm_eps: f64,
    hidden_act: String,
}

/// The end of each half of a layer: a projection, the residual and a norm.
struct Output {
    dense: Linear,
    norm: LayerNorm,
}

nn::module!(Output { dense, norm as "LayerNorm" });

impl Output {
    fn new(init: &mut Init, inputs: usize, config: &Config) -> Result<Self> {
        let dense = Linear::new(init, inputs, config.hidden_size)?;
        Ok(Self { dense, norm: LayerNorm::new(init, config.hidden_size)?.epsilon(config.layer_norm_eps) })
    }

    fn forward(&self, x: &Tensor, residual: &Tensor) -> Result<Tensor> {
        self.norm.forward(&(self.dense.forward(x) + residual)?)
    }
}

struct Layer {
    query: Linear,
    key: Linear,
    value: Linear,
    attended: Output,
    intermediate: Linear,
    output: Output,
}

nn::module!(Layer {
    query as "attention.self.query",
    key as "attention.self.key",
    value as "attention.self.value",
    attended as "attention.output",
    intermediate as "intermediate.dense",
    output,
});

impl Layer {
    fn new(init: &mut Init, config: &Config) -> Result<Self> {
        let width = config.hidden_size;
        Ok(Self {
            query: Linear::new(init, width, width)?,
            key: Linear::new(init, width, width)?,
            value: Linear::new(init, width, width)?,
            attended: Output::new(init, width, config)?,
            intermediate: Linear::new(init, width, config.intermediate_size)?,
            output: Output::new(init, config.intermediate_size, config)?,
        })
    }

    /// `by_head` is `[batch, length, heads, width / heads]`.
    fn forward(&self, x: &Tensor, by_head: &[Attr<i64>], mask: &Tensor) -> Result<Tensor> {
        let heads = |linear: &Linear| linear.forward(x)?.reshape(by_head.to_vec())?.transpose([0, 2, 1, 3]);
        let mixed = ops::attention(heads(&self.query), heads(&self.key), heads(&self.value), Some(mask), false)?;
        let x = self.attended.forward(&mixed.transpose([0, 2, 1, 3])?.flatten(2, 3)?, x)?;
        self.output.forward(&ops::gelu(self.intermediate.forward(&x), false)?, &x)
    }
}

/// A sentence encoder.
pub struct MiniLm {
    words: Embedding,
    positions: Embedding,
    segments: Embedding,
    norm: LayerNorm,
    layers: Vec<Layer>,
    heads: [i64; 2],
}

nn::module!(MiniLm {
    words as "embeddings.word_embeddings",
    positions as "embeddings.position_embeddings",
    segments as "embeddings.token_type_embeddings",
    norm as "embeddings.LayerNorm",
    layers as "encoder.layer",
    ..
});

impl MiniLm {
    /// An untrained encoder.
    pub fn new(init: &mut Init, config: &Config) -> anyhow::Result<Self> {
        let (width, heads, depth) = (config.hidden_size, config.num_attention_heads, config.num_hidden_layers);
        ensure!(config.hidden_act == "gelu", "`hidden_act` is `{}`; expected `gelu`", config.hidden_act);
        ensure!(heads > 0 && width.is_multiple_of(heads), "a width of {width} does not split into {heads} heads");
        ensure!(depth <= MAX_LAYERS, "{depth} layers are over the limit of {MAX_LAYERS}");
        Ok(Self {
            words: Embedding::new(init, config.vocab_size, width)?,
            positions: Embedding::new(init, config.max_position_embeddings, width)?,
            segments: Embedding::new(init, config.type_vocab_size, width)?,
            norm: LayerNorm::new(init, width)?.epsilon(config.layer_norm_eps),
            layers: (0..depth).map(|_| Layer::new(init, config)).collect::<Result<_>>()?,
            heads: [heads as i64, (width / heads) as i64],
        })
    }

    /// The encoder of a safetensors file, ready for inference.
    pub fn pretrained(path: &Path, config: &Config) -> anyhow::Result<Self> {
        let model = Self::new(&mut Init::lazy(0), config)?;
        // BERT's files also hold a pooler, which sentence embeddings do not use.
        model.load_from(&Checkpoint::open(path)?, Leniency { extra: true, cast: true, ..Leniency::default() })?;
        model.freeze();
        Ok(model)
    }

    /// Takes `int64` tokens and a `bool` that is false for padding, both `[batch, length]`, to `[batch, width]`.
    pub fn forward(&self, tokens: &Tensor, present: &Tensor) -> Result<Tensor> {
        // As tensors, so that one graph serves every batch size and length.
        let extent = |axis: i64| ops::slice(ops::shape(tokens), [0], [axis], [axis + 1], [1])?.squeeze([0]);
        let (batch, length) = (extent(0)?, extent(1)?);
        let positions = self.positions.forward(&ops::arange(0, &length, 1, DType::Int64)?)?;
        let by_head = [batch.into(), length.into(), self.heads[0].into(), self.heads[1].into()];
        let mask = ops::r#where(present, Tensor::scalar(0f32), f32::NEG_INFINITY)?.unsqueeze([1, 2])?;

        let x = (self.words.forward(tokens)? + self.segments.forward(&Tensor::scalar(0i64)))? + positions;
        let x = self.layers.iter().try_fold(self.norm.forward(&x?)?, |x, layer| layer.forward(&x, &by_head, &mask))?;

        // The mean has the direction of the sum.
        let sum = ops::sum(x * present.unsqueeze([2]), [1], false)?;
        &sum / ops::maximum(sum.square()?.sum([1], true)?.sqrt(), 1e-12)
    }
}

/// The two inputs of [`MiniLm::forward`] for `texts`, padded to the longest.
pub fn tokenize(tokenizer: &Path, texts: &[String]) -> anyhow::Result<[Tensor; 2]> {
    let tokenizer =
        tokenizers::from_file(tokenizer).map_err(|error| anyhow!("cannot read {}: {error}", tokenizer.display()))?;
    let options =
        EncodeOptions::default().with_padding(Override::Off).with_truncation(TruncationParams::new(MAX_TOKENS));
    let encodings = tokenizer.encode(texts.to_vec(), &options).wait().map_err(|error| anyhow!("{error}"))?;

    let length = encodings.iter().map(|encoding| encoding.ids().len()).max().unwrap_or(0);
    let padded = encodings.iter().flat_map(|encoding| (0..length).map(|at| encoding.ids().get(at)));
    let (tokens, present) = padded.map(|id| (id.map_or(0, |&id| i64::from(id)), id.is_some())).unzip();
    Ok([Tensor::from_vec(tokens, [texts.len(), length])?, Tensor::from_vec(present, [texts.len(), length])?])
}

#[cfg(test)]
mod tests {
    use opsmith::{
        graph::{Executor, Graph, Port},
        testing::allclose,
    };

    use super::*;

    fn small() -> anyhow::Result<MiniLm> {
        let config = serde_json::from_str(
            r#"{"vocab_size": 9, "type_vocab_size": 2, "max_position_embeddings": 8, "hidden_size": 12,
                "intermediate_size": 20, "num_hidden_layers": 2, "num_attention_heads": 3, "layer_norm_eps": 1e-12,
                "hidden_act": "gelu"}"#,
        )?;
        MiniLm::new(&mut Init::lazy(0), &config)
    }

    fn embed(model: &MiniLm, tokens: &Tensor) -> Result<Tensor> {
        model.forward(tokens, &tokens.not_equal(0)?)
    }

    #[test]
    fn padding_does_not_change_an_embedding() -> anyhow::Result<()> {
        let (model, padded) = (small()?, Tensor::from_vec(vec![3i64, 1, 4, 0, 0], [1, 5])?);
        let plain = embed(&model, &padded.slice([1], [0], [3], [1])?)?;
        assert!((plain.square()?.sum([], false)?.item::<f32>()? - 1.0).abs() < 1e-5);
        Ok(allclose(&embed(&model, &padded)?, &plain, 1e-5, 1e-6)?)
    }

    #[test]
    fn one_graph_serves_every_shape() -> anyhow::Result<()> {
        let (model, port) = (small()?, Port::new("tokens", DType::Int64, [-1, -1]));
        let executor = Executor::new(&Graph::trace([port], |inputs| Ok([("out", embed(&model, &inputs[0])?)]))?)?;
        for shape in [[1, 6], [2, 3], [3, 2]] {
            let tokens = Tensor::from_vec(vec![3i64, 1, 4, 1, 5, 0], shape)?;
            allclose(&executor.run(&[&tokens])?[0], &embed(&model, &tokens)?, 1e-5, 1e-6)?;
        }
        Ok(())
    }
}
