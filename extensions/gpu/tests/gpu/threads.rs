//! Tensors that go between threads, each of which has a stream of its own.

use std::{
    env,
    process::{self, Command},
    sync::mpsc,
    thread,
};

use opsmith::prelude::*;

use crate::strict_device;

const LEN: usize = 5000;

/// The producer reuses each buffer as soon as the consumer lets go of it, which may be before the device has read it.
#[test]
fn a_tensor_is_read_after_it_is_written_and_before_its_memory_is_reused() -> Result<()> {
    let device = strict_device()?;
    let zeros = ops::Full::new([LEN as i64], 0, DType::Float32).call_on(&device)?;
    let ((give, take), (done, wait)) = (mpsc::channel(), mpsc::channel());
    let doubled = thread::scope(|scope| {
        let zeros = &zeros;
        scope.spawn(move || {
            for turn in 0..100 {
                give.send((zeros + turn).unwrap()).unwrap();
                wait.recv().unwrap()
            }
        });
        let double = |x: Tensor| (x * 2).inspect(|_| done.send(()).unwrap());
        take.into_iter().map(double).collect::<Result<Vec<_>>>()
    })?;
    assert_eq!(doubled.len(), 100);
    for (turn, x) in doubled.iter().enumerate() {
        assert_eq!(x.to_vec::<f32>()?, [2.0 * turn as f32; LEN]);
    }
    Ok(())
}

#[test]
fn threads_share_an_input() -> Result<()> {
    let ones = Tensor::full([LEN as i64], 1, DType::Float32)?.to(&strict_device()?)?;
    let total =
        |step: i32| (0..50).try_fold(ones.clone(), |sum, _| sum + (&ones * step)?)?.sum([], false)?.to_vec::<f32>();
    thread::scope(|scope| {
        for (step, thread) in Vec::from_iter((0..6).map(|step| (step, scope.spawn(move || total(step))))) {
            assert_eq!(thread.join().unwrap()?, [(LEN as i32 * (1 + 50 * step)) as f32]);
        }
        Ok(())
    })
}

#[test]
fn a_process_exits_cleanly_with_work_in_its_queue() -> Result<()> {
    const IS_CHILD: &str = "OPSMITH_TEST_EXIT";
    if env::var_os(IS_CHILD).is_some() {
        let x = Tensor::full([1 << 18], 1.5, DType::Float32)?.to(&strict_device()?)?;
        (0..40).try_fold(x, |x, _| x.sin()?.tanh()?.erf())?.softmax(0)?;
        process::exit(7);
    }
    for _ in 0..3 {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args([thread::current().name().unwrap(), "--exact"]).env(IS_CHILD, "1");
        assert_eq!(child.output().unwrap().status.code(), Some(7));
    }
    Ok(())
}
