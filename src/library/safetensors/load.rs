//! Reading a file. Sizes in the header are checked against the file's length before any allocation.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use safetensors::tensor::{Dtype, Metadata, TensorInfo};

use super::{
    Archive, DTYPES, MAX_HEADER_BYTES, RESERVED, VERSION, VERSION_KEY, io_error, of_tensor,
};
use crate::DType;
use crate::error::{Result, ensure, error};
use crate::runtime::memory::Array;
use crate::tensor::{Access, Tensor, checked_type};

/// The dtype that stands in for each unsigned one.
const WIDENED: [(DType, Dtype); 3] =
    [(DType::I32, Dtype::U16), (DType::I64, Dtype::U32), (DType::I64, Dtype::U64)];

/// The tensors in the file at `path`, by name. If that ends in `.json`, it is an index of shards.
///
/// `U16` becomes `i32`, and `U32` and `U64` become `i64`, with the same values. What no [`Tensor`]
/// can hold is not under its own name: a `U64` past `i64`, a dtype that cranegrad lacks, or a shape
/// past the limits. Its bytes are there as a vector of `u8`, under a name such as `x:C64[2, 3]`.
///
/// A file that cannot be read is an [`Io`](crate::ErrorKind::Io) error. One that is truncated,
/// inconsistent or of a later format version is a [`Format`](crate::ErrorKind::Format) error.
pub fn load(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    Archive::load(path).map(|archive| archive.tensors)
}

pub(super) fn read_file(path: &Path) -> Result<Archive> {
    let mut file = File::open(path).map_err(io_error)?;
    let header = read_header(&mut file)?;
    let data_start = file.stream_position().map_err(io_error)?;
    let mut entries: Vec<_> = header.tensors().into_iter().collect();
    entries.sort_by_key(|(_, info)| info.data_offsets);

    // The header's own checks leave no gap or overlap, so each tensor starts where the last ended.
    let mut read = |name: &String, info: &TensorInfo| {
        if let Some(array) = read_tensor(&mut file, info)? {
            return Ok((name.clone(), array));
        }
        let raw = raw_name(name, info, &header);
        tracing::warn!("no tensor can hold `{name}` of {}: its bytes are `{raw}`", path.display());
        file.seek(SeekFrom::Start(data_start + info.data_offsets.0 as u64)).map_err(io_error)?;
        let fill = |bytes: &mut [u8]| read_exact(&mut file, bytes);
        Ok((raw, Array::build_bytes(DType::U8, &[stored_len(info)], fill)?))
    };
    let mut tensors = BTreeMap::new();
    for (name, info) in entries {
        let (key, array) = read(&name, info).map_err(|error| of_tensor(&name, error))?;
        tensors.insert(key, Tensor::from_array(array, Access::Free));
    }
    let notes = header
        .metadata()
        .iter()
        .flatten()
        .filter(|(key, _)| !RESERVED.iter().any(|own| own.0 == *key));
    Ok(Archive {
        tensors,
        metadata: notes.map(|(key, value)| (key.clone(), value.clone())).collect(),
    })
}

fn read_header(file: &mut File) -> Result<Metadata> {
    let total = file.metadata().map_err(io_error)?.len();
    let mut prefix = [0; 8];
    ensure!(total >= 8, Format, "the file is truncated: {total} bytes cannot hold a header");
    file.read_exact(&mut prefix).map_err(io_error)?;
    let (len, rest) = (u64::from_le_bytes(prefix), total - 8);
    ensure!(len <= MAX_HEADER_BYTES, Format, "not safetensors: the header would take {len} bytes");
    ensure!(len <= rest, Format, "the file is truncated: its header has {rest} of {len} bytes");

    let header: Metadata = serde_json::from_slice(&read_bytes(file, len as usize)?)
        .map_err(|cause| error!(Format, "the header is invalid: {cause}"))?;
    if let Some(version) = header.metadata().as_ref().and_then(|map| map.get(VERSION_KEY)) {
        ensure!(version == VERSION, Format, "the format version is {version}, not {VERSION}");
    }
    let (len, rest) = (header.data_len() as u64, rest - len);
    ensure!(len <= rest, Format, "the file is truncated: its data has {rest} of {len} bytes");
    ensure!(len == rest, Format, "{} bytes follow the last tensor", rest - len);
    Ok(header)
}

/// Reads the tensor at the file's position, unless no [`Tensor`] can hold its values.
fn read_tensor(file: &mut File, info: &TensorInfo) -> Result<Option<Array>> {
    let known = DTYPES.iter().chain(&WIDENED).find(|(_, stored)| *stored == info.dtype);
    let Some(&(dtype, _)) = known else { return Ok(None) };
    if checked_type(dtype, &info.shape).is_err() {
        return Ok(None);
    }
    let (narrow, mut fits) = (info.dtype.bitsize() / 8, true);
    let array = Array::build_bytes(dtype, &info.shape, |bytes| {
        read_exact(file, &mut bytes[..stored_len(info)])?;
        if narrow < dtype.bytes() {
            widen(bytes, narrow, dtype.bytes());
        } else if info.dtype == Dtype::U64 {
            fits = bytes.as_chunks().0.iter().all(|&element| i64::from_le_bytes(element) >= 0);
        }
        Ok(())
    })?;
    Ok(fits.then_some(array))
}

/// Spreads the unsigned integers of `narrow` bytes at the start of `bytes` over all of it.
fn widen(bytes: &mut [u8], narrow: usize, wide: usize) {
    // From the last, so that none is overwritten before it has moved.
    for number in (0..bytes.len() / wide).rev() {
        bytes.copy_within(number * narrow..(number + 1) * narrow, number * wide);
        bytes[number * wide..][narrow..wide].fill(0);
    }
}

/// The name for the bytes of a tensor that cannot be represented. No other tensor has it.
fn raw_name(name: &str, info: &TensorInfo, header: &Metadata) -> String {
    let mut raw = format!("{name}:{}{:?}", info.dtype, info.shape);
    while header.info(&raw).is_some() {
        raw.push('_');
    }
    raw
}

fn stored_len(info: &TensorInfo) -> usize {
    info.data_offsets.1 - info.data_offsets.0
}

fn read_exact(file: &mut File, bytes: &mut [u8]) -> Result<()> {
    file.read_exact(bytes).map_err(|cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => error!(Format, "the file was truncated while it was read"),
        _ => io_error(cause),
    })
}

fn read_bytes(file: &mut File, len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).map_err(|_| error!(OutOfMemory, "cannot allocate {len} bytes"))?;
    bytes.resize(len, 0);
    read_exact(file, &mut bytes)?;
    Ok(bytes)
}
