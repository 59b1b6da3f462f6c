//! What the examples of pretrained models share.

pub mod corpus;
pub mod files;
mod hub;
pub mod measure;
pub mod reference;
pub mod source;
pub mod tokenizer;

/// An error of cranegrad, of the output, or in what the user gave.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
