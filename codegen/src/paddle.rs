//! Turns PaddlePaddle's op specs into an `ops.yaml` of `unimplemented` entries, and a report.

mod constant;
mod entry;
mod rename;
mod report;
mod spec;
mod types;

use std::{
    fs,
    path::{Path, PathBuf},
};

use self::{entry::Entry, spec::SpecFile};
use crate::{Error, Files, Import, Interface, ROOT_NAMESPACE, Source, Spec, diagnose};

/// In the first line of both files, which may then be replaced.
const MARK: &str = "Written by `cargo xtask import-paddle`";
const MAX_FILES: usize = 256;
const NAMESPACE: &str = "paddle";

/// The result of importing PaddlePaddle's op specs.
#[derive(Clone, Debug)]
pub struct PaddleImport {
    /// The text of `ops.yaml`, which has passed the generator's checks.
    pub ops_yaml: String,
    /// The text of `report.md`.
    pub report: String,
    /// How many ops have an entry.
    pub imported: usize,
    /// How many ops were left out. The report says why.
    pub left_out: usize,
}

/// An op of the input, and its entry or the reason that it has none.
struct Outcome<'a> {
    file: &'a SpecFile,
    op: &'a spec::Op,
    entry: Result<Entry, String>,
}

impl PaddleImport {
    /// Imports the YAML files in `folder` and in the folders directly inside it. See [`new`](Self::new).
    pub fn read(folder: &Path, built_in: &Interface) -> Result<Self, Error> {
        let mut paths = children(folder)?;
        for inner in paths.clone().iter().filter(|path| path.is_dir()) {
            paths.extend(children(inner)?);
        }
        paths.retain(|path| !path.is_dir() && path.extension().is_some_and(|end| end == "yaml" || end == "yml"));
        if paths.len() > MAX_FILES {
            return Err(Error::new(format!("{} is over the limit of {MAX_FILES} YAML files", folder.display())));
        }
        let read = |path: &PathBuf| Source::read(path.strip_prefix(folder).unwrap_or(path).display().to_string(), path);
        let mut sources = paths.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        sources.retain(|source| !is_ours(source.text()));
        Self::new(&sources, built_in)
    }

    /// Imports `sources`, and compares their ops with `built_in`. The error reports all damage in them, by line.
    pub fn new(sources: &[Source], built_in: &Interface) -> Result<Self, Error> {
        let mut sources: Vec<_> = sources.iter().collect();
        // Where two files have an op of one name, the main file's keeps it.
        sources.sort_by_key(|source| source.name != "ops.yaml");
        let files: Vec<SpecFile> = diagnose(&sources, |errors| {
            Some(sources.iter().enumerate().filter_map(|(file, source)| spec::read(file, source, errors)).collect())
        })?;
        let ops: Vec<_> = files.iter().flat_map(|file| file.ops.iter().map(move |op| (file, op))).collect();
        if ops.is_empty() {
            return Err(Error::new("found no ops; expected YAML files whose entries have `op`, `args` and `output`"));
        }
        let outcomes: Vec<_> = (ops.iter().zip(rename::ops(&ops)))
            .map(|(&(file, op), name)| Outcome { file, op, entry: Entry::new(file, op, name, built_in).and_then(vet) })
            .collect();

        let entries: Vec<_> = outcomes.iter().flat_map(|outcome| &outcome.entry).map(Entry::to_string).collect();
        let header = format!("# {MARK}. Remove this line, and no later import replaces the file.");
        let ops_yaml = format!("{header}\n\n{}", entries.join("\n"));
        let imports = vec![Import { crate_name: ROOT_NAMESPACE.into(), interface: built_in.clone() }];
        let library = spec_of(&ops_yaml, imports).check()?;
        let report = report::render(&files, &outcomes, library.interface(), built_in);
        Ok(Self { ops_yaml, report, imported: entries.len(), left_out: outcomes.len() - entries.len() })
    }

    /// Writes `ops.yaml` and `report.md` into `folder`, and returns the paths that changed. If either exists and is not
    /// from an earlier import, nothing is written.
    pub fn write(&self, folder: &Path) -> Result<Vec<PathBuf>, Error> {
        let mut files = Files::default();
        for (name, text) in [("ops.yaml", &self.ops_yaml), ("report.md", &self.report)] {
            let path = folder.join(name);
            if path.exists() && !is_ours(Source::read(name, &path)?.text()) {
                let path = path.display();
                return Err(Error::new(format!(
                    "{path} is not from an earlier import; move it, or use another folder"
                )));
            }
            files.insert(name, text.clone());
        }
        files.write(folder)
    }
}

fn is_ours(text: &str) -> bool {
    text.lines().next().is_some_and(|line| line.contains(MARK))
}

/// What is in `folder` and not hidden, by name.
fn children(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let listed = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listed.map_err(|error| Error::io("list", folder, error))?;
    paths.retain(|path| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
    paths.sort();
    Ok(paths)
}

fn spec_of(ops_yaml: &str, imports: Vec<Import>) -> Spec {
    Spec { namespace: NAMESPACE.into(), ops: Source::new("ops.yaml", ops_yaml), backward: None, imports }
}

/// Has the generator check one entry, so that an op past one of its limits costs only itself.
fn vet(entry: Entry) -> Result<Entry, String> {
    let Err(error) = spec_of(&entry.to_string(), Vec::new()).check() else { return Ok(entry) };
    let report = error.to_string();
    let reason = report.lines().next().unwrap_or_default().trim_start_matches("error: ");
    Err(format!("The generator refuses its entry: {}.", crate::emit::prose::code(reason)))
}
