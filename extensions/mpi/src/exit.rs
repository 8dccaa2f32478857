//! Leaves the world when `main` returns or `exit` is called.

use std::{ffi::c_int, process, sync::OnceLock};

use crate::{transport, world};

/// The process that registered the handler, unless that failed. A forked child inherits the handler, but is no rank.
static WATCHED: OnceLock<Option<u32>> = OnceLock::new();

/// Has the handler run at exit, and returns whether it will.
pub fn watch() -> bool {
    WATCHED.get_or_init(|| register().then(process::id)).is_some()
}

/// Watches from before `main`, since a rank may return from it before its first call.
#[cfg(target_os = "linux")]
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn at_start() {
        if transport::is_launched() {
            watch();
        }
    }
    at_start
};

fn leave(status: c_int) {
    if WATCHED.get() != Some(&Some(process::id())) {
        return;
    }
    // The launcher ends the job for a failure. It may miss a success before MPI has started, and leave the others waiting.
    let must_join = || status == 0 && transport::is_launchers_child();
    if let Some(world) = world::joined().or_else(|| must_join().then(world::world)?.ok()) {
        world.leave(status);
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn register() -> bool {
    use std::ffi::c_void;

    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn handler(status: c_int, _: *mut c_void) {
        leave(status);
    }
    // SAFETY: the handler has the signature that glibc calls, and does not read its argument.
    unsafe { on_exit(handler, std::ptr::null_mut()) == 0 }
}

/// Only glibc tells the status. Without it, a failure ends the job when the others make their next call or exit.
#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn register() -> bool {
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> c_int;
    }
    extern "C" fn handler() {
        leave(0);
    }
    atexit(handler) == 0
}
