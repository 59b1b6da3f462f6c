//! Replacing a file wholly or not at all.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result, ensure, error};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// Lets `write` fill a new file, which then takes the place of the one that `path` leads to.
pub(crate) fn replace(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let old = fs::metadata(path).ok();
    if let Some(old) = old.as_ref().filter(|old| !old.is_file()) {
        ensure!(!old.is_dir(), Io, "it is a directory");
        // A pipe or a device has no contents to keep, and a rename would remove it.
        return write(&mut File::options().write(true).open(path).map_err(io_error)?);
    }

    let target = follow_links(path)?;
    // A rename is atomic only within one file system.
    let parent = target.parent().filter(|parent| !parent.as_os_str().is_empty());
    let directory = parent.unwrap_or(Path::new("."));
    // `tempfile_in` would make every new file private.
    let mut temporary = tempfile::Builder::new()
        .prefix(".cranegrad-")
        .suffix(".tmp")
        .make_in(directory, |path| File::create_new(path))
        .map_err(io_error)?;
    let file = temporary.as_file_mut();
    if let Some(old) = old {
        file.set_permissions(old.permissions()).map_err(io_error)?;
    }
    write(file)?;
    file.sync_all().map_err(io_error)?;
    temporary.persist(&target).map_err(|failed| io_error(failed.error))?;
    // This makes the rename outlast a power cut. Not every system can, and the file is in place.
    let _ = File::open(directory).and_then(|directory| directory.sync_all());
    Ok(())
}

/// Where the symbolic links at `path` end. Unlike `canonicalize`, it needs no file to be there.
fn follow_links(path: &Path) -> Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..=MAX_LINKS {
        if !path.is_symlink() {
            return Ok(path);
        }
        let next = fs::read_link(&path).map_err(io_error)?;
        path.pop();
        path.push(next);
    }
    Err(error!(Io, "there are too many levels of symbolic links"))
}

pub(crate) fn io_error(cause: std::io::Error) -> Error {
    error!(Io, "{cause}")
}
