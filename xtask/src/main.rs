//! The repository's commands: `cargo xtask --help`.

use std::{
    env,
    error::Error,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use clap::Parser;
use opsmith_codegen::{Files, Import, Library, PaddleImport, ROOT_NAMESPACE, Source, Spec};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Regenerate the Rust and docs from ops.yaml and backward.yaml
    Codegen {
        /// Write nothing, and fail if anything is out of date
        #[arg(long)]
        check: bool,
    },
    /// Check a spec, which may call the built-in ops, and print each op's signature and dtypes
    Lint { ops_yaml: PathBuf, backward_yaml: Option<PathBuf> },
    /// Add an entry, a rule and a kernel to fill in
    NewOp { name: String },
    /// Turn PaddlePaddle's op specs into an ops.yaml and a report
    ImportPaddle {
        /// The folder of PaddlePaddle's YAML files
        dir: PathBuf,
        /// The folder to write ops.yaml and report.md into
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Regenerate, then run a crate of examples/ in release mode
    Example {
        #[arg(default_value = "quickstart")]
        name: String,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Run ops by name on JSON lines from standard input
    #[command(disable_help_flag = true)]
    Eval {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Build target/release/gpu-check, which checks the GPU backend and times it beside PyTorch, and run it
    #[command(disable_help_flag = true)]
    GpuCheck {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Time ops through each interface
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(code) => code,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<ExitCode> {
    // Asked at run time, so that a copy of the repository with a shared target folder changes its own files.
    let manifest = env::var_os("CARGO_MANIFEST_DIR").map_or_else(|| env!("CARGO_MANIFEST_DIR").into(), PathBuf::from);
    let root = manifest.parent().ok_or("error: xtask is not in a repository")?;
    match task {
        Task::Codegen { check } => codegen(root, check)?,
        Task::Lint { ops_yaml, backward_yaml } => lint(root, &ops_yaml, backward_yaml.as_deref())?,
        Task::NewOp { name } => {
            report("wrote", &opsmith_codegen::new_op(root, &name)?.write(root)?);
            eprintln!("Fill them in, then run `cargo xtask codegen` and `cargo test --test ops {name}`.");
        }
        Task::ImportPaddle { dir, out } => import_paddle(root, &dir, &out)?,
        Task::Example { name, args } => {
            codegen(root, false)?;
            return cargo_run(root, &Path::new("examples").join(name), &[], &args);
        }
        Task::Eval { args } if names_a_gpu(&args) => {
            return cargo_run(root, "extensions/tools".as_ref(), &["--quiet", "--bin", "gpu-eval"], &args);
        }
        Task::GpuCheck { args } => return cargo_run(root, "extensions/tools".as_ref(), &["--bin", "gpu-check"], &args),
        Task::Eval { args } => return cargo_run(root, "tools".as_ref(), &["--quiet", "--bin", "eval"], &args),
        Task::Bench { args } => return cargo_run(root, "tools".as_ref(), &["--quiet", "--bin", "bench"], &args),
    }
    Ok(ExitCode::SUCCESS)
}

/// Whether `eval` is asked for a device other than the CPU, and so needs the GPU backend built.
fn names_a_gpu(args: &[String]) -> bool {
    let words: Vec<_> = args.iter().flat_map(|arg| arg.splitn(2, '=')).collect();
    words.windows(2).any(|pair| matches!(pair, ["--device", "gpu" | "cuda" | "wgpu"]))
}

fn report(action: &str, paths: &[PathBuf]) {
    paths.iter().for_each(|path| eprintln!("{action} {}", path.display()));
}

fn codegen(root: &Path, check: bool) -> Result {
    let library = Spec::read(ROOT_NAMESPACE, root)?.check()?;
    let mut files = Files::default();
    files.nest("generated", library.rust_crate());
    let gpu = Path::new("extensions/gpu/kernels.yaml");
    let read = || library.check_kernels(&Source::read(gpu.display().to_string(), &root.join(gpu))?);
    let backends = root.join(gpu).exists().then(read).transpose()?.map(|kernels| ("gpu", kernels));
    files.nest("docs/ops", library.docs_with(backends.as_slice()));
    files.nest("docs/schema", Library::schemas());
    if !check {
        report("updated", &files.write(root)?);
        return Ok(());
    }
    let stale = files.stale(root);
    report("stale:", &stale);
    if stale.is_empty() {
        Ok(())
    } else {
        Err("error: generated files are out of date; run `cargo xtask codegen`".into())
    }
}

fn lint(root: &Path, ops: &Path, backward: Option<&Path>) -> Result {
    let read = |path: &Path| Source::read(path.display().to_string(), path);
    let mut spec = Spec {
        namespace: ROOT_NAMESPACE.into(),
        ops: read(ops)?,
        backward: backward.map(read).transpose()?,
        imports: Vec::new(),
    };
    let built_in = Spec::read(ROOT_NAMESPACE, root)?;
    if spec.ops.text() == built_in.ops.text() {
        spec.backward = spec.backward.or(built_in.backward);
    } else {
        spec.namespace = "linted".into();
        spec.imports
            .push(Import { crate_name: ROOT_NAMESPACE.into(), interface: built_in.check()?.interface().clone() });
    }
    let summary = spec.check()?.summary();
    if summary.is_empty() {
        eprintln!("warning: {} declares no ops", ops.display());
    }
    // A reader that stops early, such as `head`, is no failure.
    let _ = std::io::stdout().write_all(summary.as_bytes());
    Ok(())
}

fn import_paddle(root: &Path, specs: &Path, out: &Path) -> Result {
    let import = PaddleImport::read(specs, Spec::read(ROOT_NAMESPACE, root)?.check()?.interface())?;
    import.write(out)?;
    let (total, ops, report) = (import.imported + import.left_out, out.join("ops.yaml"), out.join("report.md"));
    let summary =
        format!("imported {} of {total} ops into {}; see {}", import.imported, ops.display(), report.display());
    Ok(writeln!(std::io::stdout(), "{summary}")?)
}

/// Runs the crate in `folder`, built in release mode into the workspace's target folder.
fn cargo_run(root: &Path, folder: &Path, options: &[&str], args: &[String]) -> Result<ExitCode> {
    let manifest = root.join(folder).join("Cargo.toml");
    if !manifest.exists() {
        return Err(format!("error: there is no crate in {}", folder.display()).into());
    }
    let status = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
        .env("CARGO_TARGET_DIR", env::var_os("CARGO_TARGET_DIR").map_or_else(|| root.join("target"), PathBuf::from))
        .args(["run", "--release", "--manifest-path"])
        .arg(manifest)
        .args(options)
        .arg("--")
        .args(args)
        .status()?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
