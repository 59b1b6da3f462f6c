//! Where a pretrained model's files come from: a folder, or the Hugging Face hub.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::hub::{self, Snapshot};

pub const CONFIG: &str = "config.json";
pub const ONNX: &str = "onnx/model.onnx";
pub const TOKENIZER: &str = "tokenizer.json";
pub const WEIGHTS: &str = "model.safetensors";

pub enum Source {
    Folder(PathBuf),
    Hub(Snapshot),
}

impl Source {
    /// As in `transformers`, a folder goes before a hub model of the same name.
    pub fn new(model: &Path) -> Result<Source> {
        match model.to_str() {
            _ if model.is_dir() => Ok(Source::Folder(model.into())),
            Some(name) if hub::is_name(name) => Ok(Source::Hub(Snapshot::new(name)?)),
            _ => Err(format!("{} is neither a folder nor a hub name", model.display()).into()),
        }
    }

    pub fn get(&self, file: &str) -> Result<PathBuf> {
        let complaint = || match self {
            Source::Folder(folder) => format!("{} has no {file}", folder.display()),
            Source::Hub(Snapshot { name, .. }) if hub::is_offline() => {
                format!("{file} of {name} is not in the cache, and HF_HUB_OFFLINE is set")
            }
            Source::Hub(snapshot) => {
                let (name, revision) = (&snapshot.name, snapshot.revision());
                format!("{name} is no folder, and the hub has no {file} for it at {revision}")
            }
        };
        Ok(self.find(file)?.ok_or_else(complaint)?)
    }

    /// Like `get`, for a file that a model may lack.
    pub fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        // The name may come from an index of shards.
        if !hub::is_name(file) || (file.contains('/') && file != ONNX) {
            return Err(format!("`{file}` is no plain file name").into());
        }
        match self {
            Source::Folder(folder) => Ok(Some(folder.join(file)).filter(|path| path.exists())),
            Source::Hub(snapshot) => snapshot.fetch(file).map_err(|error| {
                let name = &snapshot.name;
                format!("{name} is no folder, and its {file} did not download: {error}").into()
            }),
        }
    }
}
