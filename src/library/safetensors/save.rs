//! Writing a file, with no more than one tensor copied at a time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use safetensors::tensor::{Metadata, TensorInfo};

use super::{DTYPES, MAX_HEADER_BYTES, RESERVED, io_error, of_tensor};
use crate::error::{Result, ensure, error};
use crate::library::replace::replace;
use crate::runtime::memory::Array;
use crate::tensor::{Tensor, deferred, trace};

/// Writes `tensors`, each with a name of its own, to the file at `path`.
///
/// The data goes to a temporary file beside the target, which is synced and then renamed. So whatever
/// happens, `path` holds what it held before or the whole new file. A symbolic link is followed, and
/// stays. Other hard links keep the old contents. A pipe or a device is written directly.
pub fn save(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>,
) -> Result<()> {
    let path = path.as_ref();
    let tensors = tensors.into_iter().map(|(name, x)| (name.as_ref().to_owned(), x.into()));
    write_file(path, tensors.collect(), &BTreeMap::new())
        .map_err(|error| error.within("safetensors::save", [path.display()]))
}

pub(super) fn write_file(
    path: &Path,
    tensors: Vec<(String, Tensor)>,
    metadata: &BTreeMap<String, String>,
) -> Result<()> {
    let mut arrays = computed(tensors)?;
    // Widest first, so that each tensor is aligned for a reader that maps the file.
    arrays.sort_by_key(|(_, array)| Reverse(array.dtype().bytes()));
    let header = header(&arrays, metadata)?;
    replace(path, |file| {
        file.write_all(&(header.len() as u64).to_le_bytes()).map_err(io_error)?;
        file.write_all(&header).map_err(io_error)?;
        arrays.iter().try_for_each(|(name, array)| {
            file.write_all(&array.to_le_bytes().map_err(|error| of_tensor(name, error))?)
                .map_err(io_error)
        })
    })
}

/// The data of `tensors` in the order of their names, computed in one program.
fn computed(tensors: Vec<(String, Tensor)>) -> Result<Vec<(String, Array)>> {
    ensure!(!trace::is_open(), TracedData, "a trace has no data to save");
    let mut lazies = BTreeMap::new();
    for (name, tensor) in tensors {
        ensure!(name != "__metadata__", Argument, "the format reserves the name `{name}`");
        ensure!(!lazies.contains_key(&name), Argument, "two tensors have the name `{name}`");
        let lazy = tensor.variable().map_err(|error| of_tensor(&name, error))?.lazy;
        lazies.insert(name, lazy);
    }
    deferred::force_all(lazies.values())?;
    lazies.into_iter().map(|(name, lazy)| Ok((name, lazy.array()?))).collect()
}

fn header(arrays: &[(String, Array)], metadata: &BTreeMap<String, String>) -> Result<Vec<u8>> {
    let (mut entries, mut end) = (Vec::new(), 0_usize);
    for (name, array) in arrays {
        let (own, start) = (array.dtype(), end);
        let known = DTYPES.iter().find(|(dtype, _)| *dtype == own);
        let &(_, dtype) = known.ok_or_else(|| error!(DType, "the format has no {own}"))?;
        end = start.saturating_add(array.numel() * own.bytes());
        let info = TensorInfo { dtype, shape: array.dims().to_vec(), data_offsets: (start, end) };
        entries.push((name.clone(), info));
    }
    for (key, _) in RESERVED {
        ensure!(!metadata.contains_key(key), Argument, "the metadata `{key}` is reserved");
    }
    let notes = RESERVED
        .into_iter()
        .map(|(key, value)| (key.into(), value.into()))
        .chain(metadata.clone())
        .collect();
    let header = Metadata::new(Some(notes), entries).map_err(|cause| error!(Shape, "{cause}"))?;
    // A `Value` sorts its keys, so the same tensors always give the same bytes.
    let json = serde_json::to_value(&header).map_err(|cause| error!(Internal, "{cause}"))?;
    let mut header = json.to_string().into_bytes();
    let len = header.len().next_multiple_of(8);
    ensure!(len as u64 <= MAX_HEADER_BYTES, Argument, "a header of {len} bytes is too long");
    header.resize(len, b' ');
    Ok(header)
}
