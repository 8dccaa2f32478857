//! A thread's number, which is that of its stream on every device. It goes to a later thread when this one ends, which
//! bounds the streams and their memory.

use std::{cell::RefCell, sync::Mutex, thread};

use crate::{adapter::Adapter, lock};

static TAKEN: Mutex<Vec<bool>> = Mutex::new(Vec::new());

struct Seat {
    number: usize,
    is_main: bool,
    used: RefCell<Vec<&'static Adapter>>,
}

/// The calling thread's number, for work on `adapter`.
pub fn number(adapter: &'static Adapter) -> usize {
    thread_local!(static SEAT: Seat = Seat::take());
    let note = |seat: &Seat| {
        let mut used = seat.used.borrow_mut();
        if !used.iter().any(|&known| std::ptr::eq(known, adapter)) {
            used.push(adapter);
        }
        seat.number
    };
    SEAT.try_with(note).unwrap_or(0)
}

impl Seat {
    fn take() -> Self {
        let mut taken = lock(&TAKEN);
        let number = taken.iter().take_while(|&&is_taken| is_taken).count();
        let len = taken.len().max(number + 1);
        taken.resize(len, false);
        taken[number] = true;
        Self { number, is_main: thread::current().name() == Some("main"), used: RefCell::default() }
    }
}

impl Drop for Seat {
    /// A process crashes if its driver is still at work while `exit` tears that down, and this runs before. Windows has
    /// stopped the other threads by then.
    fn drop(&mut self) {
        if cfg!(unix) {
            self.used.take().iter().for_each(|adapter| adapter.drain(|number| self.is_main || number == self.number));
        }
        lock(&TAKEN)[self.number] = false;
    }
}
