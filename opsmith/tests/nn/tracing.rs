use opsmith::{
    graph::{Executor, Graph, Port},
    nn::{AdamW, Init, Module, Momentum, Optimizer, Rule, Sgd},
    prelude::*,
};

use crate::{Tagger, assert_close, assert_fails, indices, snapshot};

fn words() -> Port {
    Port::new("words", DType::Int64, [-1])
}

fn graph_trains_as_eager(rule: impl Rule + Copy) -> Result<()> {
    for sparse in [false, true] {
        let mut model = Tagger::new(Init::lazy(0).dtype(DType::Float64))?;
        if sparse {
            model.table = model.table.sparse();
        }
        let optimizer = Optimizer::new(&model, rule, 0.1)?.clip_norm(0.5);
        let trainer = (&model, &optimizer);
        let ports = trainer.members().into_iter().map(|(name, param)| Port { name, meta: param.meta().clone() });
        let executor = Executor::new(&Graph::trace([words()].into_iter().chain(ports), |inputs| {
            let ((), state) = trainer.with_state(&inputs[1..], || optimizer.step(model.loss(&inputs[0])?))?;
            Ok(state.into_iter().enumerate().map(|(position, tensor)| (format!("new{position}"), tensor)))
        })?)?;

        let mut state = trainer.state()?;
        for batch in [&[1, 2, 3][..], &[4, 4, 9, 0], &[5, 1, 7]].map(indices) {
            optimizer.step(model.loss(&batch)?)?;
            state.insert(0, batch);
            state = executor.run_donating(state)?;
            state.iter().zip(trainer.state()?).for_each(|(actual, expected)| assert_close(actual, &expected));
        }
    }
    Ok(())
}

#[test]
fn a_traced_step_does_what_an_eager_one_does() -> Result<()> {
    graph_trains_as_eager(Sgd)?;
    graph_trains_as_eager(Momentum::default())?;
    graph_trains_as_eager(AdamW::default())
}

#[test]
fn a_step_traced_outside_with_state_is_refused() -> Result<()> {
    let model = Tagger::new(Init::new(0))?;
    let (optimizer, before) = (Optimizer::new(&model, Sgd, 0.1)?, snapshot(&model));
    model.eval();
    let step = |inputs: &[Tensor]| optimizer.step(model.loss(&inputs[0])?).map(|()| [("same", inputs[0].clone())]);
    assert_fails(Graph::trace([words()], step), &["with_state"]);
    assert_eq!(snapshot(&model), before);
    Ok(())
}
