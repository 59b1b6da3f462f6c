//! Laying words out in brackets and lines.

use super::excerpt::{EDGE, Shown};

const LINE_WIDTH: usize = 75;

/// `words`, which are in row-major order, as an array of at least one dim and one element. Its contents
/// are inside `depth` brackets.
pub(super) fn nest(words: &[String], dims: &[Shown], depth: usize) -> String {
    let (dim, inner) = (dims[0], &dims[1..]);
    let mut items: Vec<_> = match inner {
        [] => words.to_vec(),
        _ => words.chunks(words.len() / dim.len).map(|part| nest(part, inner, depth + 1)).collect(),
    };
    if dim.is_cut {
        items.insert(EDGE, "...".into());
    }
    let contents = match inner {
        [] => wrapped(&items, depth),
        _ => items.join(&("\n".repeat(inner.len()) + &" ".repeat(depth))),
    };
    format!("[{contents}]")
}

/// A row, in lines that leave room for `depth` brackets on either side.
fn wrapped(words: &[String], depth: usize) -> String {
    let room = LINE_WIDTH.saturating_sub(2 * depth);
    let (mut text, mut line) = (String::new(), words[0].clone());
    for word in &words[1..] {
        if line.len() + 1 + word.len() > room {
            text += &format!("{}\n{:depth$}", line.trim_end(), "");
            line.clear();
        } else {
            line.push(' ');
        }
        line += word;
    }
    text + &line
}
