//! The operator families. They use the public API alone, as an outside crate would:
//! `tests/outside.rs` compiles them as one.

pub(crate) mod rules;

pub mod aqlm;
pub mod float8;
pub mod nested;
pub mod quantized;
pub mod sparse;
