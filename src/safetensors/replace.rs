//! Replacing a file wholly or not at all.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use super::io_error;
use crate::error::Result;

/// Lets `write` fill a new file, which then takes the place of `path`.
pub(super) fn replace(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    // A rename is atomic only within one file system.
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    let directory = parent.unwrap_or(Path::new("."));
    let (temporary, file) = create_in(directory).map_err(io_error)?;
    let moved =
        fill(file, path, write).and_then(|()| fs::rename(&temporary, path).map_err(io_error));
    if moved.is_err() {
        // The first error is the one to report.
        let _ = fs::remove_file(&temporary);
        return moved;
    }
    // This makes the rename outlast a power cut. Not every system can, and the file is in place.
    let _ = File::open(directory).and_then(|directory| directory.sync_all());
    Ok(())
}

fn create_in(directory: &Path) -> io::Result<(PathBuf, File)> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    loop {
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let path = directory.join(format!(".cranegrad-{}-{number}.tmp", std::process::id()));
        match File::create_new(&path) {
            // A process that had this id was killed, or runs on another machine.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            file => return Ok((path, file?)),
        }
    }
}

fn fill(mut file: File, old: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    // A private file stays private.
    if let Ok(old) = fs::metadata(old) {
        file.set_permissions(old.permissions()).map_err(io_error)?;
    }
    write(&mut file)?;
    file.sync_all().map_err(io_error)
}
