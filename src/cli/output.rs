//! Writing text. A reader that has gone, as `head` does, is no failure.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use super::failure::{Result, Status};

#[derive(clap::Args)]
pub(super) struct Destination {
    /// Write to this file, in place of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Destination {
    pub fn write(&self, text: &str) -> Result<()> {
        match self.output.as_ref().filter(|path| path.as_os_str() != "-") {
            Some(path) => std::fs::write(path, text).map_err(|cause| {
                Status::File.because(format_args!("cannot write {}: {cause}", path.display()))
            }),
            None => to_stdout(text),
        }
    }
}

pub(super) fn to_stdout(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            Err(Status::File.because(format_args!("cannot write to standard output: {cause}")))
        }
        _ => Ok(()),
    }
}

pub(super) fn to_stderr(line: impl Display) {
    // There is nowhere left to report a failure of this.
    let _ = writeln!(io::stderr(), "{line}");
}

/// `count` and `noun`, which is in the plural unless that is 1.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}
