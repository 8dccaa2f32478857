//! The eager API, as users see it.

mod autograd;
mod calls;
mod properties;
mod transforms;

use opsmith::{Element, prelude::*};

fn vector<T: Element>(values: &[T]) -> Tensor {
    Tensor::from_slice(values, [values.len()]).unwrap()
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, words: &[&str]) {
    let message = result.expect_err("the call must fail").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}
