//! The text form. `graph.to_string().parse()` gives an equal graph.
//!
//! ```text
//! cranegrad-ir 1
//! graph(%0: f32[s0, 4], %1: f32[4]) {
//!   %2: f32[s0, 4] = broadcast %1 @add          ; a comment
//!   %3: f32[s0, 4] = add %0, %2 @add
//!   %4: f32[s0, 1] = reduce.sum %3 dims=[1]
//!   return %4
//! }
//! ```
//!
//! An attribute that the result's type shows, such as the target of a `broadcast`, is not repeated.

mod call;
mod cursor;
mod parse;
mod print;
mod size;
mod source_map;

pub use cursor::ParseError;
pub(crate) use print::list;
pub use source_map::SourceMap;

/// The version of the text form that is printed, and the newest that is read.
pub const TEXT_VERSION: u32 = 1;

const MAGIC: &str = "cranegrad-ir";
