//! The elements of a stored tensor, in the model's file or in one beside it.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use prost::bytes::Bytes;

use super::proto;
use crate::error::{Result, ensure, error};
use crate::library::replace::io_error;
use crate::runtime::memory::Array;
use crate::tensor::{Access, checked_type, trace};
use crate::{DType, Device, Tensor};

/// By their numbers in ONNX, from 1: each name, and our dtype for it.
const DTYPES: [(&str, Option<DType>); 28] = [
    ("float", Some(DType::F32)),
    ("uint8", Some(DType::U8)),
    ("int8", Some(DType::I8)),
    ("uint16", None),
    ("int16", Some(DType::I16)),
    ("int32", Some(DType::I32)),
    ("int64", Some(DType::I64)),
    ("string", None),
    ("bool", Some(DType::Bool)),
    ("float16", Some(DType::F16)),
    ("double", Some(DType::F64)),
    ("uint32", None),
    ("uint64", None),
    ("complex64", None),
    ("complex128", None),
    ("bfloat16", Some(DType::BF16)),
    ("float8e4m3fn", Some(DType::F8E4M3)),
    ("float8e4m3fnuz", None),
    ("float8e5m2", Some(DType::F8E5M2)),
    ("float8e5m2fnuz", None),
    ("uint4", None),
    ("int4", None),
    ("float4e2m1", None),
    ("float8e8m0", None),
    ("uint2", None),
    ("int2", None),
    ("float6e2m3", None),
    ("float6e3m2", None),
];

/// Our dtype for ONNX's `number`, or else what to call that in a refusal.
pub(super) fn dtype(number: i64) -> Result<DType, String> {
    match usize::try_from(number).ok().and_then(|number| DTYPES.get(number.checked_sub(1)?)) {
        Some((name, own)) => own.ok_or_else(|| format!("the dtype {name}")),
        None => Err(format!("the dtype {number}")),
    }
}

/// Where the files beside a model may be.
pub(super) struct Folder {
    given: PathBuf,
    /// The model's own, if its path is a symbolic link. A hub's cache links every file into one other folder.
    linked: PathBuf,
}

impl Folder {
    /// That of the model at `path`, unless it is read from a pipe.
    pub fn of(path: &Path) -> Result<Option<Folder>> {
        let parent = |path: &Path| path.parent().unwrap_or(path).canonicalize();
        let folder = || {
            let given = parent(&std::path::absolute(path)?)?;
            Ok(Folder { given, linked: parent(&path.canonicalize()?)? })
        };
        path.is_file().then(folder).transpose().map_err(io_error)
    }

    fn open(&self, location: &str) -> Result<File> {
        let failed = |cause| error!(Io, "cannot read its data in `{location}`: {cause}");
        let outside = || error!(Format, "its data in `{location}` is outside the model's folder");
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(descends) {
            return Err(outside());
        }
        let path = self.given.join(location).canonicalize().map_err(failed)?;
        if !path.starts_with(&self.given) && path.parent() != Some(&self.linked) {
            return Err(outside());
        }
        let is_file = fs::metadata(&path).map_err(failed)?.is_file();
        ensure!(is_file, Format, "its data in `{location}` is no regular file");
        File::open(path).map_err(failed)
    }
}

/// The tensor that is `stored`, which has this `dtype`.
pub(super) fn tensor(
    stored: &proto::Tensor,
    dtype: DType,
    folder: Option<&Folder>,
) -> Result<Tensor> {
    let array = array(stored, dtype, folder).map_err(|error| of_tensor(stored, error))?;
    Ok(Tensor::from_array(array, Access::Free))
}

/// The bytes of `stored`, if they are in another file.
pub(super) fn external_bytes(
    stored: &proto::Tensor,
    folder: Option<&Folder>,
) -> Result<Option<Bytes>> {
    let read = || bytes_for(stored, &tensor(stored, supported(stored)?, folder)?);
    stored.is_external.then(read).transpose()
}

/// The elements of `tensor`, as they would be in `stored`.
pub(super) fn bytes_for(stored: &proto::Tensor, tensor: &Tensor) -> Result<Bytes> {
    ensure!(!trace::is_open(), TracedData, "a trace has no data to save");
    let converted = tensor.detach()?.to(supported(stored)?)?.to_device(Device::Cpu)?;
    converted.variable()?.lazy.array()?.to_le_bytes().map(Bytes::from)
}

fn supported(stored: &proto::Tensor) -> Result<DType> {
    dtype(stored.data_type.into()).map_err(|what| error!(Format, "{what} is not supported"))
}

fn of_tensor(stored: &proto::Tensor, error: crate::Error) -> crate::Error {
    crate::Error::new(error.kind(), format_args!("the tensor `{}`: {error}", stored.name))
}

fn array(stored: &proto::Tensor, dtype: DType, folder: Option<&Folder>) -> Result<Array> {
    let dims = stored.dims.iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>();
    let dims = dims.map_err(|_| error!(Format, "a size of {:?} is negative", stored.dims))?;
    let count = checked_type(dtype, &dims)?.numel().constant() as usize;
    let len = count * dtype.bytes();
    if stored.is_external {
        let mut file = external(stored, len as u64, folder)?;
        return Array::build_bytes(dtype, &dims, |bytes| file.read_exact(bytes).map_err(io_error));
    }
    if !stored.raw_data.is_empty() {
        let found = stored.raw_data.len();
        ensure!(found == len, Format, "it has {found} bytes, but {dtype}{dims:?} takes {len}");
        let fill = |bytes: &mut [u8]| {
            bytes.copy_from_slice(&stored.raw_data);
            Ok(())
        };
        return Array::build_bytes(dtype, &dims, fill);
    }
    let (found, bits): (_, &dyn Fn(usize) -> u64) = match dtype {
        DType::F32 => (stored.float_data.len(), &|n| stored.float_data[n].to_bits().into()),
        DType::F64 => (stored.double_data.len(), &|n| stored.double_data[n].to_bits()),
        DType::I64 => (stored.int64_data.len(), &|n| stored.int64_data[n] as u64),
        _ => (stored.int32_data.len(), &|n| stored.int32_data[n] as u64),
    };
    ensure!(found == count, Format, "it has {found} elements, but {dims:?} takes {count}");
    Array::from_fn(dtype, &dims, bits)
}

/// The file that holds the `len` bytes of `stored`, at the first of them.
fn external(stored: &proto::Tensor, len: u64, folder: Option<&Folder>) -> Result<File> {
    let entry =
        |key: &str| stored.external_data.iter().find(|own| own.key == key).map(|own| &own.value);
    let number = |key: &str| {
        let parsed = entry(key).map(|text| text.parse::<u64>()).transpose();
        parsed.map_err(|cause| error!(Format, "its {key} is no number: {cause}"))
    };
    let location = entry("location").ok_or_else(|| error!(Format, "its data has no location"))?;
    let no_folder =
        || error!(Format, "its data is in `{location}`, so the model must be loaded from a file");
    let mut file = folder.ok_or_else(no_folder)?.open(location)?;
    let (offset, stated) = (number("offset")?.unwrap_or(0), number("length")?.unwrap_or(len));
    ensure!(stated == len, Format, "it has {stated} bytes, but its type takes {len}");
    let (total, end) = (file.metadata().map_err(io_error)?.len(), offset.saturating_add(len));
    ensure!(
        end <= total,
        Format,
        "`{location}` is truncated: it has {total} bytes, but needs {end}"
    );
    file.seek(SeekFrom::Start(offset)).map_err(io_error)?;
    Ok(file)
}
