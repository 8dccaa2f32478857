//! Classifies pictures with ResNet-18.

use std::path::PathBuf;

use clap::Parser;
use opsmith::{graph::Port, prelude::*};
use opsmith_models::{
    hub,
    resnet::{ResNet18, SIDE, read_picture},
    run::Options,
};

const SHOWN: usize = 5;

/// Prints the likeliest ImageNet classes of each picture, by their numbers from 0.
#[derive(Parser)]
struct Command {
    /// JPEG or PNG files
    #[arg(required_unless_present = "bench", conflicts_with = "bench")]
    pictures: Vec<PathBuf>,
    /// A hub name, or a folder with model.safetensors
    #[arg(long, default_value = "timm/resnet18.a1_in1k")]
    model: String,
    #[command(flatten)]
    options: Options,
}

fn main() -> anyhow::Result<()> {
    let Command { pictures: paths, model, options } = Command::parse();
    let pictures = paths.iter().map(|path| read_picture(path)).collect::<anyhow::Result<Vec<_>>>()?;
    let forward =
        options.prepare(&[Port::new("pictures", DType::Float32, [-1, 3, SIDE.into(), SIDE.into()])], || {
            let net = ResNet18::pretrained(&hub::file(&model, "model.safetensors")?)?;
            Ok(Box::new(move |inputs| net.forward(&inputs[0])))
        })?;
    if options.bench {
        let noise = |batch| ops::gaussian([batch, 3, SIDE.into(), SIDE.into()], 0.0, 1.0, DType::Float32, 0);
        return Ok(options.bench(&forward, |batch| Ok(vec![noise(batch)?]))?);
    }

    let logits = options.run(&forward, &[ops::stack(&pictures, 0)?])?;
    let (chances, classes) = Topk::new(SHOWN as i64).call(logits.softmax(-1))?;
    let guesses: Vec<_> = classes.to_vec::<i64>()?.into_iter().zip(chances.to_vec::<f32>()?).collect();
    for (path, guesses) in paths.iter().zip(guesses.chunks(SHOWN)) {
        println!("{}", path.display());
        guesses.iter().for_each(|(class, chance)| println!("  class {class:3}  {:5.1}%", 100.0 * chance));
    }
    Ok(())
}
