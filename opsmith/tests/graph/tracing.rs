//! Tracing, the text forms, the verifier and gradients.

use opsmith::graph::{cond, ir};

use crate::*;

fn scaled_sum() -> Result<Graph> {
    let ports = [Port::new("x", DType::Float32, [-1, 3]), Port::new("axis", DType::Int64, [])];
    Graph::trace(ports, |inputs| Ok([("y", ops::sum(&inputs[0] * 2.0, &inputs[1].reshape([1])?, true)?)]))
}

#[test]
fn a_graph_prints_as_text() -> Result<()> {
    let expected = "\
graph(x = %0: float32[?, 3], axis = %1: int64[]) {
    %2: float32[] = constant(2.0)
    %3: float32[?, 3] = multiply(%0, %2)
    return y = %3
}";
    let ports = [Port::new("x", DType::Float32, [-1, 3]), Port::new("axis", DType::Int64, [])];
    assert_eq!(Graph::trace(ports, |inputs| Ok([("y", (&inputs[0] * 2.0)?)]))?.to_string(), expected);
    assert!(scaled_sum()?.to_string().contains("= sum(%3, axis = %4, keepdim = true)"));
    Ok(())
}

#[test]
fn names_stay_text_in_graphviz() -> Result<()> {
    let graph = Graph::trace([Port::new("a\"]; b\n", DType::Bool, [])], |inputs| {
        Ok([("y", cond(&inputs[0], || Ok(Tensor::scalar(1.0)), || Ok(Tensor::scalar(2.0)))?)])
    })?;
    let dot = graph.to_dot();
    assert!(dot.contains(r#"label="a\\\"]; b\\n"];"#), "{dot}");
    assert_eq!(dot.matches("subgraph cluster_").count(), 2);
    Ok(())
}

#[test]
fn extents_and_attributes_may_wait_for_the_run() -> Result<()> {
    let executor = Executor::new(&scaled_sum()?)?;
    let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3])?;
    assert_eq!(executor.run(&[&x, &Tensor::scalar(0i64)])?[0].to_vec::<f32>()?, [10.0, 14.0, 18.0]);
    assert_eq!(executor.run(&[&x, &Tensor::scalar(1i64)])?[0].to_vec::<f32>()?, [12.0, 30.0]);
    assert_fails(executor.run(&[&x, &Tensor::scalar(2i64)]), "sum: `axis` is 2");
    Ok(())
}

#[test]
fn mistakes_in_a_trace_are_errors() {
    let x = [seeded(&[], 1)];
    assert_fails(traced(&x, |x| x[0].item::<f64>().map(|_| [])), "use `cond`");
    let twice = [Port::like("x", &x[0]), Port::like("x", &x[0])];
    assert_fails(Graph::trace(twice, |x| Ok([("y", x[0].clone())])), "two inputs are called `x`");
    let mut escaped = None;
    traced(&x, |x| Ok([escaped.insert(x[0].clone()).clone()])).unwrap();
    assert_fails(escaped.unwrap().exp(), "after its trace has ended");
}

#[test]
fn the_verifier_refuses_a_broken_graph() -> Result<()> {
    let graph = traced(&[seeded(&[2], 1)], |x| Ok([x[0].exp()?.sin()?]))?;
    let edited = |edit: fn(&mut ir::Graph)| {
        let mut graph = ir::Graph::clone(&graph);
        edit(&mut graph);
        Graph::try_from(graph)
    };
    edited(|_| {})?;
    assert_fails(edited(|graph| graph.nodes.reverse()), "%1 is used before it is defined");
    assert_fails(edited(|graph| graph.nodes.push(graph.nodes[0].clone())), "%1 is defined twice");
    assert_fails(edited(|graph| graph.values[2].shape = [3].into()), "`sin` gives [float64[2]]");
    assert_fails(edited(|graph| graph.nodes[0].counts[0] = 2), "do not match");
    Ok(())
}

#[test]
fn gradients_are_appended_to_any_order() -> Result<()> {
    let x = [Tensor::scalar(2.0)];
    let graph = traced(&x, |x| Ok([x[0].pow(4)?]))?.with_gradients("y0", &["x0"])?;
    let graph = graph.with_gradients("dy0/dx0", &["x0"])?.with_gradients("ddy0/dx0/dx0", &["x0"])?;
    assert_same(&run(&graph, &x)?, &[16.0, 32.0, 48.0, 48.0].map(Tensor::scalar));
    assert_same(&run(&graph.with_outputs(&["dy0/dx0"])?, &x)?, &[Tensor::scalar(32.0)]);
    assert_fails(graph.with_gradients("y0", &["x1"]), "no input `x1`; the nearest is `x0`");
    assert_fails(traced(&[seeded(&[2], 1)], |x| Ok([x[0].exp()?]))?.with_gradients("y0", &["x0"]), "sum it");
    Ok(())
}

#[test]
fn appended_gradients_respect_detach_and_no_grad() -> Result<()> {
    let x = [Tensor::scalar(3.0)];
    let graph = traced(&x, |x| Ok([(&x[0] * x[0].detach() + no_grad(|| x[0].square())?)?, x[0].detach()]))?;
    for graph in [graph.optimized()?.after(opsmith::graph::passes::FOR_CPU)?, files::reloaded(&graph)?, graph] {
        let graph = graph.with_gradients("y0", &["x0"])?.with_gradients("y1", &["x0"])?;
        assert_same(&run(&graph, &x)?[2..], &[3.0, 0.0].map(Tensor::scalar));
    }
    Ok(())
}
