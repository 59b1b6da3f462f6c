//! The operator families, as a user calls them.

mod sparse;
#[path = "../support/mod.rs"]
mod support;
