//! Calls only `add` and `sum`. CI bounds its size, to show that the linker drops the ops that a program does not use.

fn main() -> opsmith::Result<()> {
    let x = opsmith::Tensor::from_vec(vec![1.0f32, 2.0], [2])?;
    println!("{}", (&x + &x)?.sum([], false)?);
    Ok(())
}
