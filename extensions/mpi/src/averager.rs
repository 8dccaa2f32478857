//! Averages buckets on a thread of its own, while the backward pass goes on.
//!
//! The thread has its own channel, so ranks may start a bucket at different points among their other calls. The buckets
//! of a step are a series, which every rank ends at the same round of the main channel: when it finishes the step, or
//! when that round fails. After a failure within a series, each skips to its end. So the threads stay in step too.

use std::{
    mem,
    sync::mpsc::{self, Receiver, Sender},
    thread::{self, ThreadId},
};

use opsmith::{
    Cpu, Result,
    runtime::{Dense, ensure, error, match_dtype},
};

use crate::{
    algorithms,
    channel::{Call, Channel},
    reducer::Reduce,
    transport::AbortOnPanic,
};

enum Job {
    Average { label: String, data: Dense },
    End(Sender<Result<Vec<Dense>>>),
}

pub struct Averager {
    jobs: Sender<Job>,
    /// The thread that started the series in progress, and the number of its next bucket.
    series: Option<(ThreadId, i64)>,
}

impl Averager {
    pub fn spawn(channel: Channel) -> Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let spawned = thread::Builder::new().name("opsmith-mpi".into()).spawn(move || serve(channel, queue));
        spawned.map_err(|error| error!(Memory, "cannot start the thread that averages gradients: {error}"))?;
        Ok(Self { jobs, series: None })
    }

    /// Whether a series is in progress.
    pub fn is_busy(&self) -> bool {
        self.series.is_some()
    }

    /// Checks that no series is in progress but this thread's.
    pub fn check_owner(&self) -> Result<()> {
        let is_own = self.series.is_none_or(|(owner, _)| owner == thread::current().id());
        ensure!(is_own, Argument, "another thread is averaging gradients; only one at a time can");
        Ok(())
    }

    pub fn start(&mut self, bucket: i64, label: &str, data: Dense) -> Result<()> {
        self.check_owner()?;
        let next = self.series.map_or(0, |(_, next)| next);
        ensure!(bucket == next, Argument, "`bucket` is {bucket}; expected {next}, since buckets start in order");
        self.series = Some((thread::current().id(), next + 1));
        self.send(Job::Average { label: label.into(), data });
        Ok(())
    }

    /// Ends the series, though it may be empty. Its averaged buckets will arrive at the result.
    pub fn end(&mut self) -> Receiver<Result<Vec<Dense>>> {
        let (reply, results) = mpsc::channel();
        self.series = None;
        self.send(Job::End(reply));
        results
    }

    fn send(&self, job: Job) {
        self.jobs.send(job).expect("the thread lasts as long as the process");
    }
}

fn serve(mut channel: Channel, queue: Receiver<Job>) {
    let (_guard, cpu, mut series) = (AbortOnPanic::new(), Cpu::current().with_threads(1), Ok(Vec::new()));
    for job in queue {
        match job {
            Job::Average { label, mut data } => {
                series = series.and_then(|mut buckets: Vec<_>| {
                    average(&cpu, &mut channel, &label, &mut data)?;
                    buckets.push(data);
                    Ok(buckets)
                });
            }
            Job::End(reply) => {
                let agreed = |buckets| channel.run(Call::bare("finish_average"), |_| Ok(())).map(|()| buckets);
                // No one listens if the step has failed.
                let _ = reply.send(mem::replace(&mut series, Ok(Vec::new())).and_then(agreed));
            }
        }
    }
}

fn average(cpu: &Cpu, channel: &mut Channel, label: &str, data: &mut Dense) -> Result<()> {
    let (dtype, shape) = (data.dtype(), [data.len()]);
    let call = Call { op: "start_average", attrs: format_args!("label = {label}"), tensor: Some((dtype, &shape)) };
    channel.run(call, |session| {
        match_dtype!(dtype, T => algorithms::all_reduce::<T>(cpu, session, Reduce::Mean, None, &mut data.out()?.typed()?))
    })
}
