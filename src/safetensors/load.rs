//! Reading a file. Nothing is allocated on its word before that is checked against its length.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use safetensors::tensor::{Metadata, TensorInfo};

use super::{DTYPES, MAX_HEADER_BYTES, VERSION, VERSION_KEY, io_error, of_tensor};
use crate::error::{Result, ensure, error};
use crate::tensor::Tensor;

/// The tensors in the file at `path`, by name.
///
/// A file that cannot be read is an [`Io`](crate::ErrorKind::Io) error. One that is truncated,
/// inconsistent or of a later format version is a [`Format`](crate::ErrorKind::Format) error.
pub fn load(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    let path = path.as_ref();
    read_file(path).map_err(|error| error.within("safetensors::load", [path.display()]))
}

fn read_file(path: &Path) -> Result<BTreeMap<String, Tensor>> {
    let mut file = File::open(path).map_err(io_error)?;
    let header = read_header(&mut file)?;
    // The header's own checks leave no gap or overlap, so in this order no seek is needed.
    let mut entries: Vec<_> = header.tensors().into_iter().collect();
    entries.sort_by_key(|(_, info)| info.data_offsets);
    let read = |(name, info): (String, &TensorInfo)| {
        let tensor = read_tensor(&mut file, info).map_err(|error| of_tensor(&name, error))?;
        Ok((name, tensor))
    };
    entries.into_iter().map(read).collect()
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

fn read_tensor(file: &mut File, info: &TensorInfo) -> Result<Tensor> {
    let known = DTYPES.iter().find(|(_, stored)| *stored == info.dtype);
    let (dtype, _) = known.ok_or_else(|| error!(DType, "there is no dtype for {}", info.dtype))?;
    let (start, end) = info.data_offsets;
    Tensor::from_bytes(&read_bytes(file, end - start)?, *dtype, &info.shape)
}

fn read_bytes(file: &mut File, len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).map_err(|_| error!(OutOfMemory, "cannot allocate {len} bytes"))?;
    file.take(len as u64).read_to_end(&mut bytes).map_err(io_error)?;
    ensure!(bytes.len() == len, Format, "the file was truncated while it was read");
    Ok(bytes)
}
