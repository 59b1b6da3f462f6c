//! The operator families, as a user calls them.

mod aqlm;
mod float8;
mod nested;
mod quantized;
mod sparse;
#[path = "../support/mod.rs"]
mod support;
