//! Saved graphs and the predictor.

use std::fs;

use opsmith::{
    Registry,
    checkpoint::{self, Checkpoint},
    graph::{Predictor, cond, while_loop},
};

use crate::*;

/// Written by the first release, from [`model`]. Every later release must open it, so it is never written again.
const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/graph/model-v1.safetensors");

pub fn reloaded(graph: &Graph) -> Result<Graph> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    graph.save(&path)?;
    Graph::load(&path, &opsmith::registry())
}

fn model(x: &Tensor, k: &Tensor, training: bool) -> Result<[(&'static str, Tensor); 3]> {
    let hidden = (x.matmul(seeded(&[3, 4], 1))? + seeded(&[4], 2))?.gelu(false)?.clip(None, f64::INFINITY)?;
    let hidden = Dropout::new().training(training).call(hidden)?.0.layer_norm(Some(&seeded(&[4], 3)), None, 1e-5)?;
    let scores = cond(&x.sum([], false)?.greater_than(0.0)?, || hidden.softmax(-1), || -&hidden)?;
    let grown = while_loop(x.abs()?.max([], false)?, |y| y.less_than(10.0), |y| (y * 2.0)? + 1.0)?;
    Ok([("top", scores.topk(k, -1, true)?.0), ("scores", scores), ("grown", grown)])
}

fn model_graph() -> Result<Graph> {
    let ports = [Port::new("x", DType::Float64, [-1, 3]), Port::new("k", DType::Int64, [])];
    Graph::trace(ports, |inputs| model(&inputs[0], &inputs[1], true))
}

#[test]
fn the_first_release_s_model_still_runs() -> Result<()> {
    let predictor = Predictor::load(FIXTURE, &opsmith::registry())?;
    let described = |ports: &[Port]| ports.iter().map(Port::to_string).collect::<Vec<_>>();
    assert_eq!(described(predictor.inputs()), ["x: float64[?, 3]", "k: int64[]"]);
    assert_eq!(described(predictor.outputs())[1..], ["scores: float64[?, 4]", "grown: float64[]"]);
    for x in [seeded(&[2, 3], 4).abs()?, (-seeded(&[5, 3], 5).abs()?)?] {
        let k = Tensor::scalar(2i64);
        let outputs = predictor.run([("k", &k), ("x", &x)])?;
        for (name, expected) in model(&x, &k, false)? {
            assert_same(&[outputs[name].clone()], &[expected]);
        }
    }
    Ok(())
}

#[test]
fn a_predictor_checks_what_it_is_fed() -> Result<()> {
    let predictor = Predictor::new(&model_graph()?)?;
    let (x, k) = (seeded(&[2, 3], 1), Tensor::scalar(1i64));
    assert_fails(predictor.run([("x", &x)]), "input `k` is missing");
    assert_fails(predictor.run([("x", &x), ("kk", &k)]), "no input `kk`; the nearest is `k`");
    assert_fails(predictor.run([("x", &x), ("x", &x)]), "`x` is given twice");
    assert_fails(
        predictor.run([("x", &seeded(&[2, 4], 1)), ("k", &k)]),
        "`x` is float64[2, 4]; expected float64[?, 3]",
    );
    assert_fails(predictor.run([("x", &x.cast(DType::Float32)?), ("k", &k)]), "`x` is float32[2, 3]");
    assert_fails(predictor.executor().run(&[&x]), "got 1 inputs; expected 2");
    Ok(())
}

/// Loads the fixture with `from` replaced by `to` in its metadata.
fn edited(from: &str, to: &str) -> Result<Graph> {
    let mut metadata = Checkpoint::open(FIXTURE)?.metadata().clone();
    let text = metadata.values_mut().rfind(|text| text.contains(from)).expect("the text to replace");
    *text = text.replace(from, to);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("edited.safetensors");
    checkpoint::save(&path, checkpoint::load(FIXTURE)?, &metadata)?;
    Graph::load(&path, &opsmith::registry())
}

#[test]
fn a_missing_or_newer_op_is_named() {
    assert_fails(Graph::load(FIXTURE, &Registry::new()), "the op `opsmith::abs`, which is not in the registry");
    assert_fails(edited("opsmith::gelu", "mine::gelu"), "the op `mine::gelu`");
    assert_fails(edited(r#""opsmith::gelu":1"#, r#""opsmith::gelu":999"#), "version 999 of `opsmith::gelu`");
    assert_fails(edited("1", "2"), "graph format \"2\"");
}

#[test]
fn an_edited_program_is_checked_like_a_traced_one() {
    assert_fails(edited("[null,3]", "[null,5]"), "matmul: `x` has shape [?, 5]");
    assert_fails(edited("[null,3]", "[9223372036854775807,3]"), "overflows");
    assert_fails(edited(r#"{"value":0}"#, r#"{"value":900}"#), "value 900 is not defined");
    assert_fails(edited("constant0", "other"), "the tensor `other` is missing");
    assert_fails(edited(r#""results":2"#, r#""results":1"#), "gives 2 results; expected 1");
}

#[test]
fn a_damaged_file_never_panics() {
    let (bytes, registry, folder) = (fs::read(FIXTURE).unwrap(), opsmith::registry(), tempfile::tempdir().unwrap());
    let load = |bytes: &[u8]| {
        let path = &folder.path().join("damaged.safetensors");
        fs::write(path, bytes).unwrap();
        Graph::load(path, &registry)
    };
    (0..bytes.len()).step_by(37).for_each(|length| assert_fails(load(&bytes[..length]), "cannot load"));
    let inputs = [seeded(&[2, 3], 1), Tensor::scalar(1i64)];
    let digits = (8..bytes.len()).filter(|&at| bytes[at].is_ascii_digit());
    for (at, digit) in digits.flat_map(|at| [(at, b'0'), (at, b'1'), (at, b'9')]) {
        let mut damaged = bytes.clone();
        damaged[at] = digit;
        if let Ok(graph) = load(&damaged) {
            graph.verify().unwrap();
            // Planned but not run, since an edited loop may not end.
            let _ = Predictor::new(&graph).and_then(|predictor| predictor.executor().prepare(&inputs));
        }
    }
}

#[test]
fn odd_numbers_and_shared_weights_come_back() -> Result<()> {
    let (x, weight) = ([seeded(&[100], 1)], seeded(&[100], 2));
    let graph = traced(&x, |x| {
        let both = cond(&x[0].sum([], false)?.greater_than(0.0)?, || &x[0] * &weight, || &x[0] + &weight)?;
        Ok([both, x[0].scale(f64::NAN, -0.0)?, x[0].cast(DType::Complex64)?.scale(C128::new(0.1, -1e300), 0)?])
    })?;
    let loaded = reloaded(&graph)?;
    assert!(loaded.to_string().contains("scale = NaN, bias = -0"));
    assert_same(&run(&loaded, &x)?[..2], &graph.call(&x)?[..2]);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shared.safetensors");
    loaded.save(&path)?;
    assert_eq!(checkpoint::load(&path)?.values().filter(|tensor| tensor.shape() == [100]).count(), 1);
    Ok(())
}
