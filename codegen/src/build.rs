//! The generator as a crate's build script.

use std::{
    env,
    path::{Path, PathBuf},
};

use crate::{Error, Files, Import, Interface, ROOT_NAMESPACE, Source, Spec};

/// Generates the ops and the kernel table of the crate that is being built. Call it from `build.rs`.
///
/// It reads the spec files beside `Cargo.toml`, and writes into `OUT_DIR` files for `include!` at the crate's root:
///
/// | From | It writes | Which holds |
/// | --- | --- | --- |
/// | `ops.yaml` and, if it is there, `backward.yaml` | `ops.rs` | The ops, and a unit test of each |
/// | `kernels.yaml` | `kernels.rs` | `KERNELS`, for a backend's `KernelTable` |
///
/// A spec may name the ops of `opsmith`, and of each direct dependency that has a `links` key and calls this too.
/// On a mistake in a spec, it prints the report and ends the build.
pub fn build() {
    finish(run(None));
}

/// [`build`], which also keeps a Markdown page for each family of ops in `folder`, relative to `Cargo.toml`.
///
/// The folder is the generator's: its `README.md` is the index. Pages that are up to date are not touched.
pub fn build_with_docs(folder: impl AsRef<Path>) {
    finish(run(Some(folder.as_ref())));
}

fn finish(result: Result<(), Error>) {
    if let Err(error) = result {
        eprintln!("{error}");
        std::process::exit(1);
    }
}

fn variable(name: &str) -> Result<String, Error> {
    env::var(name).map_err(|_| Error::new(format!("`{name}` is not set; this runs in a build script")))
}

/// The interfaces that the crate's direct dependencies publish as `links` metadata.
fn imports() -> Result<Vec<Import>, Error> {
    let is_interface = |name: &str| name.starts_with("DEP_") && name.ends_with("_OPSMITH_INTERFACE");
    let mut imports = Vec::new();
    for (_, path) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_interface)) {
        let interface = Interface::from_json(Source::read("", path.as_ref())?.text())?;
        imports.push(Import { crate_name: interface.namespace.clone(), interface });
    }
    imports.sort_by(|a, b| a.crate_name.cmp(&b.crate_name));
    match imports.iter().any(|import| import.crate_name == ROOT_NAMESPACE) {
        true => Ok(imports),
        false => Err(Error::new("the crate must list `opsmith` under `[dependencies]`")),
    }
}

fn run(docs: Option<&Path>) -> Result<(), Error> {
    let (folder, out) = (PathBuf::from(variable("CARGO_MANIFEST_DIR")?), PathBuf::from(variable("OUT_DIR")?));
    let read = |name: &str| folder.join(name).exists().then(|| Source::read(name, &folder.join(name))).transpose();
    let (ops, backward, kernels) = (read("ops.yaml")?, read("backward.yaml")?, read("kernels.yaml")?);
    if ops.is_none() && kernels.is_none() {
        return Err(Error::new(format!("there is no ops.yaml or kernels.yaml in {}", folder.display())));
    }
    // Cargo would run this on every build if told of a missing file. Told of none, it watches the whole crate, and so
    // sees a first backward.yaml. Either of the others comes with an `include!` in `src`.
    if backward.is_some() || ops.is_none() {
        let specs = [&ops, &backward, &kernels].into_iter().flatten().map(|source| source.name.as_str());
        for path in specs.chain(Some("src").filter(|src| folder.join(src).exists())) {
            println!("cargo::rerun-if-changed={path}");
        }
    }
    let (has_ops, namespace) = (ops.is_some(), variable("CARGO_PKG_NAME")?.replace('-', "_"));
    let ops = ops.unwrap_or_else(|| Source::new("ops.yaml", "[]"));
    let library = Spec { namespace, ops, backward, imports: imports()? }.check()?;
    let mut files = Files::default();
    if let Some(kernels) = &kernels {
        files.insert("kernels.rs", library.check_kernels(kernels)?.rust_module());
    }
    if has_ops {
        files.insert("ops.rs", library.rust_module());
        for name in library.hidden_methods() {
            println!(
                "cargo::warning=opsmith has an op `{name}` too, whose method hides this one; rename it, or add `method: false`"
            );
        }
        files.insert("interface.json", library.interface().to_json());
        println!("cargo::metadata=opsmith_interface={}", out.join("interface.json").display());
    }
    files.write(&out)?;
    docs.map_or(Ok(()), |docs| library.docs().write(&folder.join(docs)).map(drop))
}
