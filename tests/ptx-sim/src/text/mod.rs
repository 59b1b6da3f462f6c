//! Parsing PTX, and refusing what NVIDIA's assembler would.
//!
//! `declare` reads the module and its declarations, and `scope` resolves the names in a kernel. A
//! `statement` is one instruction, whose modifiers and `operands` are read as its family asks for
//! them: `arithmetic`, `convert`, `movement` or `sync`.

mod arithmetic;
mod convert;
mod cursor;
mod declare;
mod literal;
mod movement;
mod operands;
mod scope;
mod statement;
mod sync;
mod target;

pub(crate) use declare::parse;
