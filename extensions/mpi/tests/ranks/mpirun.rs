//! Runs a test's body on several ranks, by starting the test program again under `mpirun`, on loopback only.

use std::{
    env, fs,
    process::{self, Command, Stdio},
    thread,
};

use opsmith::Result;
use opsmith_mpi::World;

/// What `mpirun` exits with when its time limit ends a job.
const TIMED_OUT: i32 = 110;
const PASSED: &str = "a rank has passed";

/// How a job ended.
pub struct Job {
    /// Whether every rank exited with success.
    pub succeeded: bool,
    /// All that it printed.
    pub output: String,
}

/// In a rank, the word that [`launch`] was given. In the test that starts the ranks, `None`.
pub fn scenario() -> Option<String> {
    env::var("OPSMITH_TEST_SCENARIO").ok()
}

/// Runs the calling test on `ranks` ranks. A job that hangs fails the test.
pub fn launch(ranks: usize, scenario: &str) -> Job {
    let test = thread::current().name().expect("a test's thread has its name").to_owned();
    // Two launchers that make the same session folder at once can fail.
    let folder = env::temp_dir().join(format!("opsmith-{}-{:?}", process::id(), thread::current().id()));
    fs::create_dir_all(&folder).unwrap();
    let ended = Command::new("mpirun")
        .args("--oversubscribe --mca btl self,vader --mca oob_tcp_if_include lo --mca pml ob1".split(' '))
        .args("--bind-to none --mca odls_base_sigkill_timeout 0 --timeout 120 -n".split(' '))
        .arg(ranks.to_string())
        .arg(env::current_exe().unwrap())
        .args([&test, "--exact", "--nocapture"])
        .envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")])
        .env("OPSMITH_TEST_SCENARIO", scenario)
        .env("TMPDIR", &folder)
        .stdin(Stdio::null())
        .output()
        .expect("`mpirun` should be installed");
    fs::remove_dir_all(folder).ok();
    let output = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned();
    assert_ne!(ended.status.code(), Some(TIMED_OUT), "the job hung:\n{output}");
    Job { succeeded: ended.status.success(), output }
}

/// Passes if `body` does on each of `ranks` ranks.
pub fn on_ranks(ranks: usize, body: impl FnOnce(&World) -> Result<()>) {
    if scenario().is_none() {
        let Job { succeeded, output } = launch(ranks, "pass");
        return assert!(succeeded && output.matches(PASSED).count() == ranks, "{output}");
    }
    let world = opsmith_mpi::world().unwrap();
    assert_eq!(world.size(), ranks);
    body(world).unwrap();
    println!("{PASSED}");
}
