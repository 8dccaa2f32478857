//! Graphs and training on the device, whose elementwise ops run in few passes.

use opsmith::{
    graph::{Executor, Graph, Port},
    nn::{self, AdamW, Embedding, Init, Linear, Module, Optimizer},
    prelude::*,
};

use crate::{Dice, compare, strict_device};

/// A seeded program of elementwise ops, broadcasts, views and sums, whose values are used any number of times.
fn program(seed: u64, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let (mut dice, mut values) = (Dice(seed << 16), inputs.to_vec());
    for _ in 0..30 {
        let [x, y] = [dice.below(4).min(values.len() - 1), dice.below(values.len())]
            .map(|back| &values[values.len() - 1 - back]);
        values.push(match dice.below(9) {
            0 => (x + y)?,
            1 => (x.tanh()? * y)?,
            2 => (x - 0.5)?,
            3 => ops::r#where(inputs[0].greater_than(0)?, x, y)?,
            4 => x.mean([-1], true)?,
            5 => x.flip([-1])?,
            6 => x.maximum(y)?,
            7 => (x + inputs[0].cast(DType::BFloat16)?.cast(DType::Int8)?)?,
            _ => x.sigmoid()?,
        });
    }
    Ok(values.into_iter().rev().step_by(7).collect())
}

#[test]
fn random_graphs_agree_with_the_cpu() -> Result<()> {
    let device = strict_device()?;
    for seed in 0..8 {
        let inputs = [&[9, 12][..], &[12], &[9, 1]].map(|shape| Dice(seed).tensor(shape, 2.0, DType::Float32).unwrap());
        let ports = inputs.iter().zip(["x", "row", "column"]).map(|(input, name)| Port::like(name, input));
        let graph = Graph::trace(ports, |inputs| {
            Ok(program(seed, inputs)?.into_iter().enumerate().map(|(n, out)| (format!("out{n}"), out)))
        })?;
        let executor = Executor::new(&graph)?;
        compare(&device, &inputs, 1e-5, |inputs| executor.run(inputs))?;
    }
    Ok(())
}

#[test]
fn a_pass_that_the_device_declines_runs_op_by_op() -> Result<()> {
    let (device, x) = (strict_device()?, Dice(1).tensor(&[7], 2.0, DType::Float32)?);
    device.forbid_fallback(false);
    let graph = Graph::trace([Port::like("x", &x)], |x| Ok([("y", x[0].exp()?.cast(DType::Float64)?.sqrt()?)]))?;
    let executor = Executor::new(&graph)?;
    compare(&device, &[x], 1e-6, |inputs| executor.run(inputs))?;
    assert_eq!(Vec::from_iter(device.take_fallbacks().iter().map(|fallback| fallback.op)), ["cast", "sqrt"]);
    Ok(())
}

struct Net {
    table: Embedding,
    out: Linear,
}

nn::module!(Net { table, out });

#[test]
fn a_model_trains_as_on_the_cpu() -> Result<()> {
    let device = strict_device()?;
    for is_sparse in [false, true] {
        // A SelectedRows is made on the CPU.
        device.forbid_fallback(!is_sparse);
        compare(&device, &[Dice(1).indices(&[12], 10)?, Dice(2).indices(&[12], 3)?], 1e-5, |batch| {
            let init = &mut Init::new(0);
            let table = Embedding::new(init, 10, 8)?;
            let net = Net { table: if is_sparse { table.sparse() } else { table }, out: Linear::new(init, 8, 3)? };
            net.to(batch[0].device())?;
            let optimizer = Optimizer::new(&net, AdamW::default(), 0.05)?.clip_norm(0.2);
            for step in 0..3 {
                let hidden = net.table.forward(&batch[0])?.dropout(0.2, true, step)?.0;
                optimizer.step(net.out.forward(&hidden)?.cross_entropy(&batch[1], -100)?.mean([], false)?)?;
            }
            net.state()
        })?;
    }
    Ok(())
}
