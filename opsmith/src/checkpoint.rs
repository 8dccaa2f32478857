//! Named tensors in safetensors files.
//!
//! ```
//! use opsmith::{checkpoint::{self, Checkpoint, Metadata}, prelude::*};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("weights.safetensors");
//! let bias = Tensor::from_vec(vec![1.0f32, 2.0], [2])?;
//! checkpoint::save(&path, [("bias", &bias)], &Metadata::from([("epoch".into(), "3".into())]))?;
//!
//! let file = Checkpoint::open(&path)?;
//! assert_eq!(file.metadata()["epoch"], "3");
//! assert_eq!(file.meta("bias")?, bias.meta());
//! assert_eq!(file.tensor("bias")?.to_vec::<f32>()?, [1.0, 2.0]);
//! # Ok::<(), opsmith::Error>(())
//! ```
//!
//! Every dtype comes back bit for bit. The format has no `complex128`, so other programs see such a tensor as `float64`
//! with a last axis of 2. A tensor of a dtype that opsmith lacks, such as `U32`, is an error only when it is asked for.

mod header;

use std::{
    borrow::Borrow,
    cmp::Reverse,
    collections::BTreeMap,
    fmt::Display,
    fs::{self, File},
    io::{self, BufWriter, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use opsmith_runtime::{Dense, Value, ensure, error, match_dtype, nearest_name};

use self::header::{Entry, Header};
use crate::{Device, Error, ErrorKind, Meta, Result, Tensor};

/// The text that a file holds beside its tensors.
pub type Metadata = BTreeMap<String, String>;

/// Writes named tensors, which may be strided or on any device, and `metadata`. Equal arguments give equal bytes.
///
/// The file appears whole or not at all: if the save fails or the program is killed, what was at `path` is still there.
pub fn save<N: Into<String>, T: Borrow<Tensor>>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (N, T)>,
    metadata: &Metadata,
) -> Result<()> {
    let path = path.as_ref();
    let tensors = tensors.into_iter().map(|(name, tensor)| (name.into(), tensor.borrow().detach())).collect();
    write(path, tensors, metadata).map_err(|error| error.context(format_args!("cannot save {}", path.display())))
}

/// Reads every tensor of a file onto the CPU. [`Checkpoint`] reads one at a time.
pub fn load(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    let file = Checkpoint::open(path)?;
    file.names().map(|name| Ok((name.to_owned(), file.tensor(name)?))).collect()
}

fn write(path: &Path, mut tensors: Vec<(String, Tensor)>, metadata: &Metadata) -> Result<()> {
    // With the widest elements first, each tensor is aligned for readers that map the file.
    tensors.sort_by_cached_key(|(name, tensor)| (Reverse(tensor.dtype().size()), name.clone()));
    let header = header::encode(&tensors, metadata)?;
    replace_file(path, |file| {
        file.write_all(&header).map_err(file_error)?;
        tensors.iter().try_for_each(|(name, tensor)| write_elements(file, tensor).map_err(about(name)))
    })
}

fn write_elements(file: &mut dyn Write, tensor: &Tensor) -> Result<()> {
    let packed = tensor.to(&Device::CPU)?.contiguous()?;
    let bytes = packed.view()?.as_bytes().ok_or_else(|| error!(Shape, "the elements are not in row-major order"))?;
    file.write_all(bytes).map_err(file_error)
}

/// Puts what `fill` writes at `path`, in one step and only once it is on the disk.
pub(crate) fn replace_file(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    // A link stays a link, and its target is replaced.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(file_error)?;
    let previous = fs::metadata(&path).ok();
    ensure!(previous.as_ref().is_none_or(fs::Metadata::is_file), File, "it exists and is not a regular file");
    let folder = path.parent().unwrap_or(&path);

    // Opened like any new file, so that it is not private as temporary files are.
    let mut draft = tempfile::Builder::new()
        .prefix(".opsmith-")
        .suffix(".partial")
        .make_in(folder, |path| File::create_new(path))
        .map_err(file_error)?;
    if let Some(previous) = previous {
        draft.as_file().set_permissions(previous.permissions()).map_err(file_error)?;
    }
    let mut writer = BufWriter::new(draft.as_file_mut());
    fill(&mut writer)?;
    writer.into_inner().map_err(file_error)?.sync_all().map_err(file_error)?;
    draft.persist(&path).map_err(file_error)?;
    // This hastens the rename to the disk. Some systems refuse it, and the file is whole either way.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

fn file_error(error: impl Display) -> Error {
    Error::new(ErrorKind::File, error.to_string())
}

/// Names the tensor that an error is about.
pub(crate) fn about(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("tensor `{name}`"))
}

/// An open safetensors file, of which only the header is in memory.
#[derive(Debug)]
pub struct Checkpoint {
    path: PathBuf,
    header: Header,
    file: Mutex<File>,
}

impl Checkpoint {
    /// Reads the header, of at most 100 MB, and checks that it describes exactly the bytes that follow it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let open = || {
            let mut file = File::open(path).map_err(file_error)?;
            Ok(Self { path: path.to_owned(), header: Header::read(&mut file)?, file: Mutex::new(file) })
        };
        open().map_err(in_file(path))
    }

    /// The path that was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The text saved beside the tensors.
    pub fn metadata(&self) -> &Metadata {
        &self.header.metadata
    }

    /// The names of the tensors, sorted.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.header.entries.keys().map(String::as_str)
    }

    /// Whether the file has a tensor of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.header.entries.contains_key(name)
    }

    /// A tensor's dtype and shape, without reading it.
    pub fn meta(&self, name: &str) -> Result<&Meta> {
        self.entry(name)?.meta().map_err(about(name)).map_err(in_file(&self.path))
    }

    /// Reads one tensor onto the CPU.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let dense = self.read(self.entry(name)?).map_err(about(name)).map_err(in_file(&self.path))?;
        Ok(Value::from(dense).into())
    }

    fn entry(&self, name: &str) -> Result<&Entry> {
        self.header.entries.get(name).ok_or_else(|| {
            let hint = nearest_name(name, self.names()).map(|nearest| format!("; the nearest name is `{nearest}`"));
            in_file(&self.path)(error!(File, "it has no tensor `{name}`{}", hint.unwrap_or_default()))
        })
    }

    fn read(&self, entry: &Entry) -> Result<Dense> {
        let meta = entry.meta()?;
        let fill = |bytes: &mut [u8]| -> io::Result<()> {
            let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
            file.seek(SeekFrom::Start(self.header.data_start + entry.bytes.start))?;
            file.read_exact(bytes)
        };
        let mut dense = Dense::allocate(meta.dtype, meta.shape.clone())?;
        match_dtype!(
            meta.dtype,
            [UInt8, Int8, Int16, Int32, Int64, Float16, BFloat16, Float32, Float64, Complex64, Complex128],
            T => fill(bytemuck::cast_slice_mut(dense.out()?.typed::<T>()?.into_slice())).map_err(file_error)?,
            else {
                // Not every byte is a `bool`.
                let mut bytes = vec![0; dense.len()];
                fill(&mut bytes).map_err(file_error)?;
                dense.out()?.typed::<bool>()?.iter_mut().zip(bytes).for_each(|(flag, byte)| *flag = byte != 0);
            }
        );
        Ok(dense)
    }
}

/// Names the file that an error is about.
pub(crate) fn in_file(path: &Path) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("cannot load {}", path.display()))
}
