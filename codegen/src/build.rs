//! The generator as a crate's build script.

use std::{env, path::PathBuf};

use crate::{Error, Files, Import, Interface, ROOT_NAMESPACE, Source, Spec};

/// Generates the ops of the crate that is being built. Call it from `build.rs`.
///
/// It reads `ops.yaml` and `backward.yaml` beside `Cargo.toml`, and writes into `OUT_DIR`:
///
/// | File | Holds |
/// | --- | --- |
/// | `ops.rs` | The ops and a unit test of each, for `include!` at the root of the crate |
/// | `docs/` | A page for each family |
///
/// The spec may call the ops of `opsmith`, and of each direct dependency that has a `links` key and calls this too.
/// On a mistake in the spec, it prints the report and ends the build.
pub fn build() {
    if let Err(error) = run() {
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

fn run() -> Result<(), Error> {
    let (folder, out) = (PathBuf::from(variable("CARGO_MANIFEST_DIR")?), PathBuf::from(variable("OUT_DIR")?));
    let spec = Spec { imports: imports()?, ..Spec::read(&variable("CARGO_PKG_NAME")?.replace('-', "_"), &folder)? };
    // A path that is missing would make Cargo run this on every build, so until there are rules it watches the crate.
    if spec.backward.is_some() {
        println!("cargo::rerun-if-changed=ops.yaml\ncargo::rerun-if-changed=backward.yaml");
    }
    let library = spec.check()?;
    let mut files = Files::default();
    files.insert("ops.rs", library.rust_module());
    files.insert("interface.json", library.interface().to_json());
    files.nest("docs", library.docs());
    files.write(&out)?;
    println!("cargo::metadata=opsmith_interface={}", out.join("interface.json").display());
    Ok(())
}
