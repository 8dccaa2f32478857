use opsmith::{
    nn::{Init, Module},
    prelude::*,
    runtime::trace::Trace,
};

use crate::{Tagger, assert_fails, bytes, indices, snapshot};

#[test]
fn a_lazy_model_gets_the_eager_values_in_any_order() -> Result<()> {
    for (seed, dtype) in [(0, DType::Float32), (1, DType::BFloat16), (u64::MAX, DType::Float64)] {
        let expected = snapshot(&Tagger::new(Init::new(seed).dtype(dtype))?);
        for stride in [1, 2, 4, 8] {
            let lazy = Tagger::new(Init::lazy(seed).dtype(dtype))?;
            let members = lazy.members();
            for at in (0..members.len()).map(|turn| (turn * stride + 3) % members.len()) {
                assert!(!members[at].1.is_initialized());
                assert_eq!(bytes(&members[at].1.get()?), expected[at], "{}", members[at].0);
            }
        }
    }
    Ok(())
}

#[test]
fn seeds_and_parameters_draw_apart() -> Result<()> {
    let models = [Tagger::new(Init::new(0))?, Tagger::new(Init::new(1))?];
    let weights = models.iter().flat_map(|model| &model.layers).map(|layer| layer.weight.get().unwrap());
    let starts: std::collections::HashSet<_> = weights.map(|weight| bytes(&weight)[..16].to_vec()).collect();
    assert_eq!(starts.len(), 4);
    Ok(())
}

#[test]
fn first_use_in_a_trace_leaves_real_values() -> Result<()> {
    let (model, trace) = (Tagger::new(Init::lazy(5))?, Trace::start());
    let words = Tensor::from(trace.input("words", indices(&[1, 2]).meta().clone()));
    assert_fails(model.loss(&words), &["eval", "with_state"]);
    model.eval();
    assert!(model.loss(&words)?.is_traced());
    drop(trace);
    assert_eq!(snapshot(&model), snapshot(&Tagger::new(Init::new(5))?));
    Ok(())
}
