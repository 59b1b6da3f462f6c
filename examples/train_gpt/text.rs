//! From a file's bytes to clean text.

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// Reading stops here. It is many times what a default run gets to see.
const MAX_MEBIBYTES: usize = 16;

pub struct Text {
    /// What to call it in messages.
    pub name: String,
    pub content: String,
}

macro_rules! sources {
    ($($module:ident)*) => {
        concat!($(include_str!(concat!("../../src/library/ops/", stringify!($module), ".rs"))),*)
    };
}

/// The source of cranegrad's tensor operations.
pub fn built_in() -> Text {
    let source = sources!(
        activation arithmetic attention broadcast choose compare create dims extremes index join
        loss matmul norm power promote reduce shape slice softmax unary
    );
    Text { name: "cranegrad's source".into(), content: decode(source.as_bytes()) }
}

pub fn read(path: &Path) -> Result<Text, String> {
    let (mut name, mut bytes) = (path.display().to_string(), Vec::new());
    if path.is_dir() {
        return Err(format!("{name} is a directory, not a text file"));
    }
    let limit = MAX_MEBIBYTES << 20;
    File::open(path)
        .and_then(|file| file.take(limit as u64).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {name}: {error}"))?;
    if bytes.len() == limit {
        name = format!("the first {MAX_MEBIBYTES} MiB of {name}");
    }
    Ok(Text { name, content: decode(&bytes) })
}

/// UTF-16 after its byte order mark, and otherwise UTF-8. Stray bytes become U+FFFD, and lines end
/// in `\n`. Control characters are dropped, since a sample of them would garble the terminal.
fn decode(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    text.chars().filter(|c| matches!(c, '\t' | '\n') || !c.is_control()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "naïve\t鹤 🦀\nΩ\n";

    #[test]
    fn encodings_and_line_ends_do_not_matter() {
        for line_end in ["\n", "\r\n", "\r"] {
            let plain = CLEAN.replace('\n', line_end);
            let marked = format!("\u{FEFF}{plain}");
            let little: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<_> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [plain.as_bytes(), marked.as_bytes(), &little, &big] {
                assert_eq!(decode(bytes), CLEAN);
            }
        }
    }

    #[test]
    fn damage_stays_local() {
        assert_eq!(decode(b"caf\xE9 \x1B\0ok"), "caf\u{FFFD} ok");
        assert_eq!(decode(b"\xFF\xFEa\0\x00\xD8b\0c"), "a\u{FFFD}b\u{FFFD}");
    }

    #[test]
    fn what_cannot_be_read_is_named() {
        let complaint = |path: &str| read(Path::new(path)).err().unwrap();
        assert!(complaint("no such file").starts_with("cannot read no such file: "));
        assert_eq!(complaint("."), ". is a directory, not a text file");
    }
}
