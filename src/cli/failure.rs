//! Why a command failed, and how that is shown.

use std::fmt::{self, Display};

use cranegrad_ir::TypeError;

use crate::error::{Error, ErrorKind};

pub(super) type Result<T, E = Failure> = std::result::Result<T, E>;

/// How many characters of a long line are shown on each side of the caret.
const CONTEXT: usize = 80;

/// The exit status.
#[derive(Clone, Copy)]
pub(super) enum Status {
    Program = 1,
    Usage = 2,
    Inputs = 3,
    Run = 4,
    Gradient = 5,
    File = 6,
    Device = 7,
    Internal = 8,
}

pub(super) struct Failure {
    pub status: Status,
    pub message: String,
    pub location: Option<Location>,
}

/// The position of a character in a file. Lines and columns count from 1.
pub(super) struct Location {
    pub file: String,
    pub line: usize,
    pub column: usize,
    /// The whole line.
    pub text: String,
}

impl Status {
    pub fn because(self, message: impl Display) -> Failure {
        Failure { status: self, message: message.to_string(), location: None }
    }
}

impl Failure {
    pub fn at(self, location: impl Into<Option<Location>>) -> Failure {
        Failure { location: location.into(), ..self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        let status = match error.kind() {
            ErrorKind::Io | ErrorKind::Format => Status::File,
            ErrorKind::Device => Status::Device,
            ErrorKind::Index | ErrorKind::OutOfMemory => Status::Run,
            ErrorKind::Internal | ErrorKind::Panic => Status::Internal,
            _ => Status::Program,
        };
        status.because(error)
    }
}

impl From<TypeError> for Failure {
    fn from(error: TypeError) -> Failure {
        Status::Program.because(error)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message: String = self.message.chars().map(printable).collect();
        let Some(Location { file, line, column, text }) = &self.location else {
            return write!(f, "error: {message}");
        };
        let skipped = (column - 1).saturating_sub(CONTEXT);
        let shown: String = text.chars().skip(skipped).take(2 * CONTEXT).map(printable).collect();
        // With the line's own tabs, the caret lines up however wide they are.
        let blank = |c| if c == '\t' { c } else { ' ' };
        let indent: String = shown.chars().take(column - 1 - skipped).map(blank).collect();
        let margin = " ".repeat(line.to_string().len().max(5));
        writeln!(f, "{file}:{line}:{column}: error: {message}")?;
        write!(f, "{line:>5} | {shown}\n{margin} | {indent}^")
    }
}

/// A file's control characters must not reach the terminal.
fn printable(c: char) -> char {
    if c.is_control() && c != '\t' { char::REPLACEMENT_CHARACTER } else { c }
}
