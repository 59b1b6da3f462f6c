//! What a text has and its graph lacks: names and places.

use std::cell::RefCell;
use std::fmt;

use super::parse::{NoCode, parse};
use super::{ParseError, print};
use crate::Graph;

/// For cranegrad's command line. It may change at any time.
///
/// Offsets are in bytes, from after any byte order mark.
#[derive(Debug, Default)]
pub struct SourceMap {
    /// For each value of the outermost graph, its name and the offset of its declaration.
    pub values: Vec<(String, usize)>,
    /// The offset of each instruction's primitive. Those of a body follow its call.
    pub insts: Vec<usize>,
}

impl SourceMap {
    /// Reads `text` as [`str::parse`] does.
    pub fn parse(text: &str) -> Result<(Graph, SourceMap), ParseError> {
        let map = RefCell::default();
        Ok((parse(text, &NoCode, Some(&map))?, map.into_inner()))
    }

    /// The text of `graph`, with a different one of `names` for each of its values.
    pub fn print(graph: &Graph, names: &[String]) -> String {
        fmt::from_fn(|f| print::graph(f, graph, names)).to_string()
    }
}
