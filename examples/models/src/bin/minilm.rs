//! Compares texts by their sentence embeddings.

use clap::Parser;
use opsmith::{graph::Port, prelude::*};
use opsmith_models::{
    hub,
    minilm::{MAX_TOKENS, MiniLm, tokenize},
    run::Options,
};

/// Prints the cosine similarity of each text with the first.
#[derive(Parser)]
struct Command {
    /// Texts, of which the first 256 tokens count
    #[arg(required_unless_present = "bench", conflicts_with = "bench")]
    texts: Vec<String>,
    /// A hub name, or a folder with model.safetensors, config.json and tokenizer.json
    #[arg(long, default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: String,
    /// The length of the inputs of --bench
    #[arg(long, default_value_t = 128, value_parser = 1..=MAX_TOKENS as i64)]
    tokens: i64,
    #[command(flatten)]
    options: Options,
}

fn main() -> anyhow::Result<()> {
    let Command { texts, model, tokens, options } = Command::parse();
    let inputs = [Port::new("tokens", DType::Int64, [-1, -1]), Port::new("present", DType::Bool, [-1, -1])];
    let forward = options.prepare(&inputs, || {
        let config = hub::json(&model, "config.json")?;
        let encoder = MiniLm::pretrained(&hub::file(&model, "model.safetensors")?, &config)?;
        Ok(Box::new(move |inputs| encoder.forward(&inputs[0], &inputs[1])))
    })?;
    if options.bench {
        let noise = |batch| ops::uniform([batch, tokens], 1000.0, 20_000.0, DType::Float32, 0)?.cast(DType::Int64);
        return Ok(
            options.bench(&forward, |batch| Ok(vec![noise(batch)?, ops::full([batch, tokens], true, DType::Bool)?]))?
        );
    }

    let embeddings = options.run(&forward, &tokenize(&hub::file(&model, "tokenizer.json")?, &texts)?)?;
    let similarities = (&embeddings * embeddings.slice([0], [0], [1], [1]))?.sum([1], false)?;
    for (similarity, text) in similarities.to_vec::<f32>()?.into_iter().zip(&texts) {
        println!("{similarity:7.4}  {text}");
    }
    Ok(())
}
