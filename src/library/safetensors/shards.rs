//! Tensors in several files, with an index in JSON whose `weight_map` gives the file of each.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};

use super::load::read_file;
use super::save::write_file;
use super::{Archive, VERSION, VERSION_KEY, io_error};
use crate::error::{Error, Result, ensure, error};
use crate::library::replace::replace;

const SUFFIX: &str = ".safetensors.index.json";

pub(super) fn read(index: &Path) -> Result<Archive> {
    let text = fs::read_to_string(index).map_err(io_error)?;
    let json: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|cause| error!(Format, "the index is invalid: {cause}"))?;
    let files: BTreeMap<String, String> = serde_json::from_value(json["weight_map"].clone())
        .map_err(|cause| error!(Format, "the index's `weight_map` is invalid: {cause}"))?;
    let mut whole = Archive::default();
    for file in files.values().collect::<BTreeSet<_>>() {
        let is_plain = Path::new(file).file_name().is_some_and(|name| name == file.as_str());
        ensure!(is_plain, Format, "the shard `{file}` is not in the index's folder");
        let in_shard =
            |error: Error| Error::new(error.kind(), format_args!("shard `{file}`: {error}"));
        let shard = read_file(&index.with_file_name(file)).map_err(in_shard)?;
        whole.metadata.extend(shard.metadata);
        whole = whole.with_tensors(shard.tensors).map_err(|cause| error!(Format, "{cause}"))?;
    }
    match files.iter().find(|(name, _)| !whole.tensors.contains_key(*name)) {
        Some((name, file)) => {
            Err(error!(Format, "the index has `{name}`, but the shard `{file}` does not"))
        }
        None => Ok(whole),
    }
}

pub(super) fn write(archive: &Archive, index: &Path, shard_bytes: u64) -> Result<()> {
    let stem = index.file_name().and_then(|name| name.to_str()?.strip_suffix(SUFFIX));
    let stem =
        stem.ok_or_else(|| error!(Argument, "the name of an index must end in `{SUFFIX}`"))?;
    let (mut shards, mut filled, mut total) = (Vec::<Vec<_>>::new(), 0, 0);
    for (name, tensor) in &archive.tensors {
        let bytes = tensor.numel().get() as u64 * tensor.dtype().bytes() as u64;
        if shards.is_empty() || filled + bytes > shard_bytes {
            shards.push(Vec::new());
            filled = 0;
        }
        (filled, total) = (filled + bytes, total + bytes);
        shards.last_mut().expect("one was begun").push((name.clone(), tensor.clone()));
    }

    let count = shards.len();
    let files: Vec<_> =
        (1..=count).map(|number| format!("{stem}-{number:05}-of-{count:05}.safetensors")).collect();
    for path in files.iter().map(|file| index.with_file_name(file)).chain([index.into()]) {
        ensure!(!path.exists(), Io, "{} is there already", path.display());
    }
    let mut map = BTreeMap::new();
    for (file, tensors) in files.iter().zip(shards) {
        map.extend(tensors.iter().map(|(name, _)| (name.clone(), file)));
        write_file(&index.with_file_name(file), tensors, &archive.metadata)?;
    }
    let json =
        json!({ "metadata": { "total_size": total, VERSION_KEY: VERSION }, "weight_map": map });
    replace(index, |file| writeln!(file, "{json:#}").map_err(io_error))
}
