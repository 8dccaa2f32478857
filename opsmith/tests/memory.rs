//! What holds memory, and for how long. One test, since the counts are of the whole process.

use opsmith::{memory, prelude::*};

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

fn the_cache_is_bounded_and_can_be_emptied() -> Result<()> {
    memory::set_cache_limit(3 * BYTES);
    drop((0..8).map(|_| large()).collect::<Result<Vec<_>>>()?);
    assert_eq!(memory::cached_bytes(), 3 * BYTES);
    memory::empty_cache();
    assert_eq!((memory::cached_bytes(), memory::used_bytes()), (0, 0));
    Ok(())
}
