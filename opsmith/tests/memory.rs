//! What holds memory, and for how long. One test, since the counts are of the whole process.

use opsmith::{
    graph::{Executor, Graph, Port},
    memory,
    nn::{Init, Linear, Module},
    prelude::*,
};

const BYTES: usize = 4 << 20;

fn large() -> Result<Tensor> {
    Tensor::full([BYTES as i64 / 4], 0.5, DType::Float32)
}

/// How many large tensors are alive.
fn alive() -> usize {
    memory::used_bytes() / BYTES
}

#[test]
fn memory_is_held_only_while_it_is_needed() -> Result<()> {
    a_result_keeps_only_what_its_rule_reads()?;
    backward_frees_and_reuses_as_it_goes()?;
    a_weight_is_packed_once_and_only_while_it_is_frozen()?;
    the_plans_of_a_graph_share_its_packed_constants()?;
    the_cache_is_bounded_and_can_be_emptied()
}

fn a_result_keeps_only_what_its_rule_reads() -> Result<()> {
    type Op = fn(&Tensor, &Tensor) -> Result<Tensor>;
    let kept_with_result: [(Op, usize); 5] = [
        (|x, y| x + y, 1),
        (|x, _| x.reshape([2, -1])?.sum([], false), 0),
        (|x, _| x.reshape([2, -1])?.transpose([1, 0])?.reshape([-1]), 1),
        (|x, y| x * y.detach(), 2),
        (|x, y| x * y, 3),
    ];
    for (op, expected) in kept_with_result {
        let result = op(&large()?.requires_grad(), &large()?.requires_grad())?;
        assert!(result.is_tracked());
        assert_eq!(alive(), expected);
    }
    Ok(())
}

fn backward_frees_and_reuses_as_it_goes() -> Result<()> {
    let x = large()?.requires_grad();
    memory::empty_cache();
    let loss = (0..10).try_fold(x.clone(), |y, _| ops::tanh(y + &x))?.sum([], false)?;
    assert_eq!(alive(), 11);
    let [_gradient] = backward(loss.clone(), [&x])?;
    assert_eq!(alive(), 2);
    // Every buffer ever made is now in use or in the cache.
    assert!(alive() + memory::cached_bytes() / BYTES <= 12);
    Ok(())
}

fn a_weight_is_packed_once_and_only_while_it_is_frozen() -> Result<()> {
    const PACKED: usize = 128 * 600 * 4;
    let (layer, x) = (
        Linear::new(&mut Init::new(0), 600, 128)?.without_bias(),
        ops::gaussian([9, 600], 0.0, 1.0, DType::Float32, 0)?,
    );
    let run = || Ok::<_, opsmith::Error>((layer.forward(&x)?.to_vec::<f32>()?, memory::packed_bytes()));
    assert_eq!(run()?.1, 0);

    layer.freeze();
    memory::set_packed_limit(PACKED - 1);
    let (y, bytes) = run()?;
    assert_eq!(bytes, 0);
    memory::set_packed_limit(memory::DEFAULT_PACKED_LIMIT);
    assert_eq!([run()?, run()?], [(y.clone(), PACKED), (y.clone(), PACKED)]);

    // An op that is given the last handle would write any other tensor in place.
    let (weight, old) = (&layer.weight, layer.weight.get()?);
    weight.set(x.slice([0], [0], [1], [1])?.expand([128, 600])?)?;
    weight.set(ops::negative(old)?)?;
    assert_eq!(memory::packed_bytes(), 0);
    assert_eq!(run()?, (y.iter().map(|y| -y).collect(), PACKED));
    drop(layer);
    assert_eq!(memory::packed_bytes(), 0);
    Ok(())
}

fn the_plans_of_a_graph_share_its_packed_constants() -> Result<()> {
    let weight = Tensor::full([128, 600], 0.5, DType::Float32)?;
    let port = Port::new("x", DType::Float32, [-1, 600]);
    let executor = Executor::new(&Graph::trace([port], |x| Ok([("y", x[0].matmul(weight.transpose([1, 0]))?)]))?)?;
    for rows in [9, 50, 9] {
        let y = executor.run(&[Tensor::full([rows, 600], 1, DType::Float32)?])?;
        assert!(y[0].to_vec::<f32>()?.iter().all(|&y| y == 300.0));
        assert_eq!(memory::packed_bytes(), 128 * 600 * 4);
    }
    drop(executor);
    assert_eq!(memory::packed_bytes(), 0);
    Ok(())
}

fn the_cache_is_bounded_and_can_be_emptied() -> Result<()> {
    memory::set_cache_limit(3 * BYTES);
    drop((0..8).map(|_| large()).collect::<Result<Vec<_>>>()?);
    assert_eq!(memory::cached_bytes(), 3 * BYTES);
    memory::empty_cache();
    assert_eq!((memory::cached_bytes(), memory::used_bytes()), (0, 0));
    Ok(())
}
