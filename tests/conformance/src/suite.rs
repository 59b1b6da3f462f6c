//! Suites on disk: `NAME.jsonl`, with one case a line, beside `NAME.safetensors`.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use safetensors::SafeTensors;

use crate::case::Case;
use crate::failure::{Context, Result, fail};
use crate::recorded::Recorded;

pub struct Suite {
    /// The cases. Each is parsed when it is run, so that one that cannot be read fails alone.
    pub lines: Vec<String>,
    tensors: HashMap<String, Recorded>,
}

impl Suite {
    pub fn load(path: &Path) -> Result<Suite> {
        let text = fs::read_to_string(path).about_file(path)?;
        let lines: Vec<_> = text.lines().filter(|l| !l.trim().is_empty()).map(Into::into).collect();
        if lines.is_empty() {
            fail!("{}: the suite holds no case", path.display());
        }
        let path = path.with_extension("safetensors");
        let bytes = fs::read(&path).about_file(&path)?;
        let file = SafeTensors::deserialize(&bytes).about_file(&path)?;
        let tensors = file.iter().map(|(key, view)| Ok((key.into(), Recorded::new(&view)?)));
        Ok(Suite { lines, tensors: tensors.collect::<Result<_>>().about_file(&path)? })
    }

    pub fn first_case(&self) -> Result<Case> {
        Case::parse(&self.lines[0])
    }

    pub fn tensor(&self, key: &str) -> Result<&Recorded> {
        self.tensors.get(key).ok_or("the suite has no such tensor").about(key)
    }
}

/// The suites at or below `path`, in the order of their names. There is at least one.
pub fn find(path: &Path) -> Result<Vec<PathBuf>> {
    let mut suites = Vec::new();
    search(path, &mut suites)?;
    if suites.is_empty() {
        fail!("{}: no suite (.jsonl) is there", path.display());
    }
    suites.sort();
    Ok(suites)
}

fn search(path: &Path, suites: &mut Vec<PathBuf>) -> Result<()> {
    if fs::metadata(path).about_file(path)?.is_dir() {
        for entry in fs::read_dir(path).about_file(path)? {
            search(&entry.about_file(path)?.path(), suites)?;
        }
    } else if path.extension().is_some_and(|extension| extension == "jsonl") {
        suites.push(path.into());
    }
    Ok(())
}
