//! How the thread pool and the buffer cache behave over time and under several callers. It reads `/proc`.

use std::{
    fs,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use opsmith::{prelude::*, testing::split_mix};
use opsmith_tools::filled;

const PERIOD: Duration = Duration::from_secs(1);

pub fn report() -> Result<()> {
    for size in [200, 700] {
        let (alone, together) = (calls_per_second(1, size)?, calls_per_second(8, size)?);
        println!(
            "{size}x{size}: {alone:.0} calls a second from one thread, {together:.0} from eight ({:.0}%)",
            100.0 * together / alone
        );
    }
    thread::sleep(Duration::from_millis(10));
    let before = processor_time()?;
    thread::sleep(PERIOD);
    println!("processor time in an idle second: {:?}", processor_time()? - before);

    let source = filled(DType::Float32, &[1 << 20], (1.0, 3.0), 0)?;
    for call in 0..1_000_000u64 {
        // Lengths up to a million, with as many in each decade.
        let len = 1e6f64.powf(split_mix(call) as f64 / u64::MAX as f64) as i64;
        (source.slice([0], [0], [len], [])? * 2.0)?;
        if (call + 1) % 200_000 == 0 {
            println!("resident after {:7} calls of varying shapes: {} MiB", call + 1, resident_kib()? >> 10);
        }
    }
    Ok(())
}

/// The calls that `threads` threads finish together, each on tensors of its own.
fn calls_per_second(threads: u64, size: usize) -> Result<f64> {
    let (calls, start) = (AtomicU64::new(0), Instant::now());
    let work = |seed| -> opsmith::Result<()> {
        let x = filled(DType::Float32, &[size, size], (1.0, 3.0), seed)?;
        while start.elapsed() < PERIOD {
            (x.softmax(-1)? + &x)?.tanh()?.sum([0], false)?;
            calls.fetch_add(4, Relaxed);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let callers: Vec<_> = (0..threads).map(|seed| scope.spawn(move || work(seed))).collect();
        callers
            .into_iter()
            .try_for_each(|caller| caller.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    Ok(calls.into_inner() as f64 / start.elapsed().as_secs_f64())
}

/// The time that the threads other than the main one have run for.
fn processor_time() -> Result<Duration> {
    let mut total = Duration::ZERO;
    for task in fs::read_dir("/proc/self/task")?.skip(1) {
        let counters = fs::read_to_string(task?.path().join("schedstat"))?;
        total += Duration::from_nanos(counters.split(' ').next().context("`schedstat` is empty")?.parse()?);
    }
    Ok(total)
}

fn resident_kib() -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let value = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    Ok(value.context("`/proc/self/status` has no `VmRSS`")?.trim().parse()?)
}
