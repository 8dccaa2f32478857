//! The start of a safetensors file: a length, and JSON that says where each tensor lies.
//!
//! The `safetensors` crate's checks do not say which tensor is at fault, and its writer cannot report a failed download
//! from a device, so only its list of dtypes is used.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    fs::File,
    io::Read,
    ops::Range,
};

use opsmith_runtime::{bail, ensure, error, layout::checked_count};
use safetensors::Dtype;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, MapAccess, Visitor},
};
use serde_json::json;

use super::{Metadata, about, file_error};
use crate::{DType, Meta, Result, Tensor};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const LENGTH_BYTES: u64 = 8;
const METADATA: &str = "__metadata__";
/// The metadata key that lists, in JSON, the `float64` tensors that stand for `complex128` ones.
const COMPLEX128: &str = "opsmith.complex128";

const _: () = assert!(cfg!(target_endian = "little"), "elements are stored as they lie in memory");

fn stored_as(dtype: DType) -> Dtype {
    match dtype {
        DType::Bool => Dtype::BOOL,
        DType::UInt8 => Dtype::U8,
        DType::Int8 => Dtype::I8,
        DType::Int16 => Dtype::I16,
        DType::Int32 => Dtype::I32,
        DType::Int64 => Dtype::I64,
        DType::Float16 => Dtype::F16,
        DType::BFloat16 => Dtype::BF16,
        DType::Float32 => Dtype::F32,
        DType::Float64 | DType::Complex128 => Dtype::F64,
        DType::Complex64 => Dtype::C64,
    }
}

/// A tensor as the JSON has it.
#[derive(Serialize, Deserialize)]
struct Record {
    dtype: Dtype,
    shape: Vec<usize>,
    data_offsets: (u64, u64),
}

impl Record {
    fn describe(tensor: &Tensor, start: u64) -> Result<Self> {
        ensure!(!tensor.is_sparse(), Unsupported, "it is a SelectedRows; call `to_dense` first");
        let mut shape = tensor.dims()?.to_vec();
        let bytes = (checked_count(&shape, tensor.dtype())? * tensor.dtype().size()) as u64;
        let end = start.checked_add(bytes).ok_or_else(|| error!(Memory, "the size of the file overflows"))?;
        shape.extend((tensor.dtype() == DType::Complex128).then_some(2));
        Ok(Self { dtype: stored_as(tensor.dtype()), shape, data_offsets: (start, end) })
    }

    fn check(self, is_complex128: bool) -> Result<Entry> {
        let Self { dtype: stored, mut shape, data_offsets: (start, end) } = self;
        let dtype = if is_complex128 {
            let is_pairs = stored == Dtype::F64 && shape.pop() == Some(2);
            ensure!(is_pairs, File, "it is marked as complex128, but is not F64 with a last axis of 2");
            Some(DType::Complex128)
        } else {
            DType::ALL.into_iter().find(|&dtype| stored_as(dtype) == stored)
        };
        let count = checked_count(&shape, dtype.unwrap_or(DType::UInt8)).map_err(file_error)?;
        let bits = count as u128 * dtype.map_or(stored.bitsize(), |dtype| dtype.size() * 8) as u128;
        ensure!(
            end.checked_sub(start).is_some_and(|bytes| u128::from(bytes) * 8 == bits),
            File,
            "{stored}{shape:?} takes {} bytes, but its offsets are {start} and {end}",
            bits.div_ceil(8)
        );
        Ok(Entry { meta: dtype.map(|dtype| Meta::new(dtype, shape.as_slice())).ok_or(stored), bytes: start..end })
    }
}

/// The bytes that go before `tensors`, which will be written in this order.
pub fn encode(tensors: &[(String, Tensor)], metadata: &Metadata) -> Result<Vec<u8>> {
    ensure!(!metadata.contains_key(COMPLEX128), Argument, "the metadata key `{COMPLEX128}` is reserved");
    let (mut fields, mut complex, mut end) = (serde_json::Map::new(), Vec::new(), 0);
    for (name, tensor) in tensors {
        ensure!(name != METADATA, Argument, "the format reserves the name `{METADATA}`");
        let record = Record::describe(tensor, end).map_err(about(name))?;
        end = record.data_offsets.1;
        ensure!(fields.insert(name.clone(), json!(record)).is_none(), Argument, "two tensors are named `{name}`");
        complex.extend((tensor.dtype() == DType::Complex128).then_some(name));
    }
    let mut metadata = metadata.clone();
    if !complex.is_empty() {
        metadata.insert(COMPLEX128.into(), json!(complex).to_string());
    }
    if !metadata.is_empty() {
        fields.insert(METADATA.into(), json!(metadata));
    }

    let mut text = serde_json::to_vec(&fields).map_err(file_error)?;
    text.resize(text.len().next_multiple_of(8), b' ');
    let length = text.len() as u64;
    ensure!(length <= MAX_HEADER_BYTES, Argument, "a header of {length} bytes is over the limit of {MAX_HEADER_BYTES}");
    Ok([&length.to_le_bytes(), text.as_slice()].concat())
}

/// A tensor whose description is consistent.
#[derive(Debug)]
pub struct Entry {
    /// Or the dtype that opsmith lacks.
    meta: Result<Meta, Dtype>,
    /// Counted from [`Header::data_start`].
    pub bytes: Range<u64>,
}

impl Entry {
    pub fn meta(&self) -> Result<&Meta> {
        self.meta.as_ref().map_err(|stored| error!(DType, "it is stored as {stored}, which opsmith has no dtype for"))
    }
}

#[derive(Debug)]
pub struct Header {
    pub entries: BTreeMap<String, Entry>,
    pub metadata: Metadata,
    pub data_start: u64,
}

impl Header {
    pub fn read(file: &mut File) -> Result<Self> {
        let size = file.metadata().map_err(file_error)?.len();
        ensure!(size >= LENGTH_BYTES, File, "it has only {size} bytes, so it is not a safetensors file");
        let mut length = [0; LENGTH_BYTES as usize];
        file.read_exact(&mut length).map_err(file_error)?;
        let length = u64::from_le_bytes(length);
        ensure!(
            length <= MAX_HEADER_BYTES.min(size - LENGTH_BYTES),
            File,
            "it is cut short or is not a safetensors file: it has {size} bytes, and its header claims {length} \
             (at most {MAX_HEADER_BYTES} are allowed)"
        );
        let mut text = vec![0; length as usize];
        file.read_exact(&mut text).map_err(file_error)?;
        let Fields { records, mut metadata } =
            serde_json::from_slice(&text).map_err(|error| error!(File, "its header is damaged: {error}"))?;

        let complex = metadata.remove(COMPLEX128).map(|names| serde_json::from_str(&names)).transpose();
        let complex: BTreeSet<String> =
            complex.map_err(|error| error!(File, "its `{COMPLEX128}` is damaged: {error}"))?.unwrap_or_default();
        let entries = records.into_iter().map(|(name, record)| {
            let entry = record.check(complex.contains(&name)).map_err(about(&name))?;
            Ok((name, entry))
        });
        let header = Self { entries: entries.collect::<Result<_>>()?, metadata, data_start: LENGTH_BYTES + length };
        header.check_tiling(size - header.data_start)?;
        Ok(header)
    }

    /// The tensors must fill the data exactly, so that reading them all takes no more memory than the file has bytes.
    fn check_tiling(&self, size: u64) -> Result<()> {
        let mut spans: Vec<_> =
            self.entries.iter().map(|(name, entry)| (entry.bytes.start, entry.bytes.end, name)).collect();
        spans.sort_unstable();
        let mut filled = 0;
        for &(start, end, name) in &spans {
            ensure!(start == filled, File, "tensor `{name}` starts at byte {start} of the data; expected {filled}");
            ensure!(end <= size, File, "it is cut short: tensor `{name}` ends at byte {end} of {size} bytes of data");
            filled = end;
        }
        match spans.last() {
            _ if filled == size => Ok(()),
            Some((.., name)) => bail!(File, "{} stray bytes follow the last tensor, `{name}`", size - filled),
            None => bail!(File, "it lists no tensor, but has {size} bytes of data"),
        }
    }
}

/// The JSON object, read a field at a time so that an error can name its tensor.
#[derive(Default)]
struct Fields {
    records: BTreeMap<String, Record>,
    metadata: Metadata,
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == METADATA {
                self.metadata = map.next_value::<Option<Metadata>>()?.unwrap_or_default();
                continue;
            }
            let record = map.next_value().map_err(|e| de::Error::custom(format_args!("tensor `{name}`: {e}")))?;
            if self.records.insert(name.clone(), record).is_some() {
                return Err(de::Error::custom(format_args!("tensor `{name}` is listed twice")));
            }
        }
        Ok(self)
    }
}
