//! The text of an IR file, by lines.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use cranegrad_ir::MAX_TEXT_BYTES;

use crate::cli::failure::{Location, Result, Status};

pub(super) struct Text {
    pub file: String,
    /// The text, without any byte order mark.
    pub contents: String,
    line_starts: Vec<usize>,
}

impl Text {
    /// Bytes that are not UTF-8 are replaced. So they do no harm in a comment, and are a parse error
    /// in code.
    pub fn read(path: &Path) -> Result<Text> {
        let limit = MAX_TEXT_BYTES as u64 + 1;
        let mut bytes = Vec::new();
        let (file, outcome) = if path.as_os_str() == "-" {
            ("<stdin>".into(), io::stdin().take(limit).read_to_end(&mut bytes))
        } else {
            let read = |file: File| file.take(limit).read_to_end(&mut bytes);
            (path.display().to_string(), File::open(path).and_then(read))
        };
        outcome
            .map_err(|cause| Status::File.because(format_args!("cannot read {file}: {cause}")))?;
        let contents = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned();
        let breaks = contents.match_indices('\n').map(|(offset, _)| offset + 1);
        Ok(Text { file, line_starts: [0].into_iter().chain(breaks).collect(), contents })
    }

    pub fn line_of(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    pub fn location(&self, line: usize, column: usize) -> Location {
        let text = self.contents[self.line_starts[line - 1]..].lines().next().unwrap_or_default();
        Location { file: self.file.clone(), line, column, text: text.into() }
    }

    pub fn location_at(&self, offset: usize) -> Location {
        let line = self.line_of(offset);
        self.location(line, self.contents[self.line_starts[line - 1]..offset].chars().count() + 1)
    }
}
