//! The operator families, as a user calls them.

mod aqlm;
mod sparse;
#[path = "../support/mod.rs"]
mod support;
