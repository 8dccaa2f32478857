//! Time and bytes by op, as a table or a Chrome trace.
//!
//! ```
//! use opsmith::{prelude::*, profile::Profiler};
//!
//! let x = Tensor::full([256, 256], 1.5, DType::Float32)?;
//! let profiler = Profiler::start()?;
//! x.exp()?.sum([], false)?;
//! let profile = profiler.finish();
//! println!("{profile}");
//! assert!(profile.rows().iter().any(|row| row.name == "exp" && row.bytes == 2 * 256 * 256 * 4));
//! # Ok::<(), opsmith::Error>(())
//! ```

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    fmt,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    Result,
    runtime::profile::{self, Event},
};

/// Notes every op call of every thread until it is finished or dropped. On an asynchronous device, a call's time is
/// that of its launch.
#[derive(Debug)]
pub struct Profiler {
    start: Instant,
}

impl Profiler {
    /// Switches profiling on. It is an error if another profiler is running.
    pub fn start() -> Result<Self> {
        let start = Instant::now();
        profile::start().map(|()| Self { start })
    }

    /// Switches profiling off.
    pub fn finish(self) -> Profile {
        let ((events, dropped), start) = (profile::stop(), self.start);
        std::mem::forget(self);
        Profile { start, events, dropped }
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        profile::stop();
    }
}

/// The calls of one op, taken together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    /// The op's name, followed by `(backward)` for its gradient rule.
    pub name: String,
    /// How many calls there were.
    pub calls: usize,
    /// Their time, without that of the ops that they called.
    pub time: Duration,
    /// The size of their inputs and outputs.
    pub bytes: usize,
}

/// What a [`Profiler`] saw. It prints as a table.
#[derive(Clone, Debug)]
pub struct Profile {
    start: Instant,
    events: Vec<Event>,
    dropped: usize,
}

fn name(event: &Event) -> String {
    format!("{}{}", event.op, if event.backward { " (backward)" } else { "" })
}

impl Profile {
    /// A row for each op, the slowest first.
    pub fn rows(&self) -> Vec<Row> {
        let mut by_op: BTreeMap<_, Row> = BTreeMap::new();
        for event in &self.events {
            let row =
                by_op.entry((event.op, event.backward)).or_insert_with(|| Row { name: name(event), ..Row::default() });
            (row.calls, row.time, row.bytes) =
                (row.calls + 1, row.time + event.own, row.bytes.saturating_add(event.bytes));
        }
        let mut rows: Vec<_> = by_op.into_values().collect();
        rows.sort_by_key(|row| Reverse(row.time));
        rows
    }

    /// Every call as JSON in the Trace Event format, which Perfetto and `chrome://tracing` open.
    pub fn chrome_trace(&self) -> String {
        let microseconds = |time: Duration| time.as_secs_f64() * 1e6;
        let event = |event: &Event| {
            let (start, length) =
                (microseconds(event.start.saturating_duration_since(self.start)), microseconds(event.total));
            json!({"name": name(event), "ph": "X", "pid": 0, "tid": event.thread, "ts": start, "dur": length, "args": {"bytes": event.bytes}}).to_string()
        };
        format!("{{\"traceEvents\":[\n{}\n]}}\n", self.events.iter().map(event).collect::<Vec<_>>().join(",\n"))
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.rows();
        let total = rows.iter().map(|row| row.time).sum::<Duration>().as_secs_f64().max(f64::MIN_POSITIVE);
        let width = rows.iter().map(|row| row.name.len()).max().unwrap_or(0).max(2);
        write!(f, "{:width$} {:>8} {:>10} {:>6} {:>10}", "op", "calls", "ms", "share", "MB")?;
        for Row { name, calls, time, bytes } in &rows {
            let (seconds, megabytes) = (time.as_secs_f64(), *bytes as f64 / 1e6);
            write!(
                f,
                "\n{name:width$} {calls:8} {:10.3} {:5.1}% {megabytes:10.2}",
                seconds * 1e3,
                100.0 * seconds / total
            )?;
        }
        match self.dropped {
            0 => Ok(()),
            dropped => write!(f, "\n{dropped} calls past the limit of {} are left out", profile::MAX_EVENTS),
        }
    }
}
