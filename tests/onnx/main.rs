//! ONNX models, in the library and on the command line. The conformance runner tests each operator.

mod command_line;
mod control;
mod files;
mod models;
#[path = "../support/mod.rs"]
mod support;
mod writer;

use cranegrad::onnx::Model;

fn loaded(file: writer::Message) -> Model {
    Model::from_bytes(file.0).unwrap()
}
