//! The Python that has PyTorch.

use std::{
    env,
    ffi::OsStr,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{CALLS, cases::Case};

/// Set in the program that has been started again.
const STARTED_AGAIN: &str = "OPSMITH_CUDA_FROM_PYTHON";

pub struct Python(pub String);

impl Python {
    fn run(&self, script: &str, argument: impl AsRef<OsStr>) -> Result<Vec<u8>> {
        let ended = Command::new(&self.0).args(["-c", script]).arg(argument).stderr(Stdio::inherit()).output();
        let ended = ended.with_context(|| format!("cannot start `{}`", self.0))?;
        ensure!(ended.status.success(), "`{}` ended with {}", self.0, ended.status);
        Ok(ended.stdout)
    }

    /// The nanoseconds for one call of each case.
    pub fn time(&self, cases: &[Case], device: &str) -> Result<Vec<f64>> {
        let cases = Vec::from_iter(cases.iter().map(|case| json!([case.dtype.name(), case.shapes, case.torch])));
        Ok(serde_json::from_slice(&self.run(include_str!("peer.py"), json!([device, CALLS, cases]).to_string())?)?)
    }

    /// A machine with no CUDA toolkit still has its compiler and headers among PyTorch's packages. Libraries are looked
    /// for on a path that is fixed when a program starts, so this one must start again.
    pub fn start_again_with_its_cuda(&self, error: opsmith::Error) -> Result<()> {
        ensure!(env::var_os(STARTED_AGAIN).is_none(), error);
        let toolkit = tempfile::tempdir()?;
        self.run(include_str!("toolkit.py"), toolkit.path()).context(error)?;
        let known = env::var_os("LD_LIBRARY_PATH");
        let libraries = env::join_paths(known.iter().flat_map(env::split_paths).chain([toolkit.path().join("lib")]))?;
        let mut again = Command::new(env::current_exe()?);
        again.args(env::args_os().skip(1)).env(STARTED_AGAIN, "1").env("CUDA_PATH", toolkit.path());
        ensure!(again.env("LD_LIBRARY_PATH", libraries).status()?.success(), "the check failed");
        Ok(())
    }
}
