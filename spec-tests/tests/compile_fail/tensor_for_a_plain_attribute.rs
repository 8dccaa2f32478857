use opsmith::prelude::*;

fn main() {
    let (x, axis) = (Tensor::scalar(1.0f32), Tensor::scalar(0i64));
    let _has_support_tensor = x.cumsum(&axis);
    let _has_not = x.softmax(&axis);
}
