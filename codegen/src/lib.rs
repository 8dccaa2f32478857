//! Turns `ops.yaml`, `backward.yaml` and a backend's `kernels.yaml` into Rust and docs.
//!
//! A [`Spec`] is read, resolved and checked into a [`Library`], and only that can fail. The library then emits
//! [`Files`]. A crate with its own ops needs only [`build`], in its build script.

mod build;
mod check;
mod diagnostic;
mod emit;
mod expr;
mod files;
mod keys;
mod model;
mod names;
mod paddle;
mod read;
mod scaffold;
mod signature;
mod source;
mod yaml;

use std::{path::Path, thread};

pub use crate::{
    build::{build, build_with_docs},
    diagnostic::Error,
    files::Files,
    model::{Import, Kernels, Library},
    paddle::PaddleImport,
    scaffold::new_op,
    signature::Interface,
    source::Source,
};
use crate::{diagnostic::Diagnostics, model::Catalog};

/// The namespace of the built-in ops.
pub const ROOT_NAMESPACE: &str = "opsmith";

/// One library's spec files, and the libraries whose ops it may call.
#[derive(Clone, Debug)]
pub struct Spec {
    /// What goes before an op's name in a registry or a saved graph.
    pub namespace: String,
    /// `ops.yaml`
    pub ops: Source,
    /// `backward.yaml`
    pub backward: Option<Source>,
    /// Other libraries.
    pub imports: Vec<Import>,
}

impl Spec {
    /// Reads `ops.yaml` in `folder`, and `backward.yaml` if it is there.
    pub fn read(namespace: &str, folder: &Path) -> Result<Self, Error> {
        let read = |name: &str| Source::read(name, &folder.join(name));
        let backward = folder.join("backward.yaml").exists().then(|| read("backward.yaml")).transpose()?;
        Ok(Self { namespace: namespace.to_owned(), ops: read("ops.yaml")?, backward, imports: Vec::new() })
    }

    /// Resolves and checks the spec. The error reports every mistake in it.
    pub fn check(&self) -> Result<Library, Error> {
        let sources: Vec<_> = std::iter::once(&self.ops).chain(&self.backward).collect();
        diagnose(&sources, |errors| {
            let trees: Vec<_> =
                sources.iter().enumerate().map(|(file, source)| errors.keep(yaml::parse(file, source))).collect();
            let trees: Vec<_> = trees.into_iter().collect::<Option<_>>()?;
            let mut library =
                read::library(&trees[0], trees.get(1), Catalog::new(&self.namespace, self.imports.clone()), errors);
            check::library(&mut library, errors);
            Some(library)
        })
    }
}

impl Library {
    /// Resolves and checks a backend's `kernels.yaml`, which may bind this library's ops and those of its imports.
    pub fn check_kernels(&self, source: &Source) -> Result<Kernels<'_>, Error> {
        diagnose(&[source], |errors| {
            let tree = errors.keep(yaml::parse(0, source))?;
            Some(Kernels { library: self, bindings: read::bindings(&tree, &self.catalog, errors) })
        })
    }
}

/// Runs `stages`, which give `None` only after reporting a mistake.
fn diagnose<T: Send>(
    sources: &[&Source],
    stages: impl FnOnce(&mut Diagnostics) -> Option<T> + Send,
) -> Result<T, Error> {
    // Enough for the parser's recursion on the longest expression that a spec may hold, in an unoptimised build.
    const STACK: usize = 256 << 20;
    let run = || {
        let mut errors = Diagnostics::default();
        let result = stages(&mut errors);
        errors.into_result(sources).map(|()| result.expect("a stage that fails reports why"))
    };
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(STACK).spawn_scoped(scope, run);
        thread
            .map_err(|error| Error::new(format!("cannot start a thread: {error}")))?
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
