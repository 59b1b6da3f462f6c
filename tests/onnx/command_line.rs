//! A `.onnx` file in place of IR.

use std::fs;

use cranegrad::{Result, Tensor, safetensors};
use tempfile::TempDir;

use crate::support::{process, values};
use crate::writer::*;

fn folder_with(model: Message) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("model.onnx"), model).unwrap();
    folder
}

/// Asserts that the command ends with `status`, and says `words` on either stream.
#[track_caller]
fn assert_ends(folder: &TempDir, arguments: &str, status: i32, words: &str) {
    let mut command = process::command(env!("CARGO_BIN_EXE_cranegrad"));
    let output = command.args(arguments.split(' ')).current_dir(folder).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(
        output.status.code() == Some(status) && text.contains(words),
        "{arguments}: {}, {text}",
        output.status
    );
}

#[test]
fn run_goes_by_the_names_in_the_model() -> Result<()> {
    let folder = folder_with(dense());
    let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2])?;
    safetensors::save(folder.path().join("in"), [("x/in", &x)])?;
    assert_ends(&folder, "run model.onnx --inputs in -o out", 0, "");
    assert_eq!(values(&safetensors::load(folder.path().join("out"))?["y:0"]), [23.0, 51.0]);
    assert_ends(
        &folder,
        "run model.onnx --size batch=1 --fill x/in=1,b=0",
        0,
        "y:0: f32[1, 1]\n[[14.]]",
    );

    safetensors::save(folder.path().join("in"), [("x/in", &x.reshape([1, 4])?)])?;
    assert_ends(&folder, "run model.onnx --inputs in", 3, "must be f32[batch, 2]");
    assert_ends(&folder, "run model.onnx --size rows=1", 2, "no rows, among [batch]");
    Ok(())
}

#[test]
fn every_command_takes_a_model() {
    let folder = folder_with(dense());
    assert_ends(
        &folder,
        "check model.onnx",
        0,
        "(x/in: f32[batch, 2]) -> (y:0: f32[batch, 1]); 2 weights",
    );
    assert_ends(&folder, "bench model.onnx --calls 1", 0, "taking 4 for batch");
    assert_ends(&folder, "gradcheck model.onnx --wrt layer::w", 0, "agree at 2 elements");
    assert_ends(&folder, "emit ptx model.onnx", 0, ".entry");
    assert_ends(&folder, "emit dot model.onnx", 0, "layer::w");
    assert_ends(&folder, "opt model.onnx --size batch=7", 0, "%x_in: f32[7, 2]");
    assert_ends(&folder, "grad model.onnx --size batch=3 -o grad.ir", 0, "");
    assert_ends(&folder, "run grad.ir", 0, "b.grad: f32[1]\n[6.]");
}

#[test]
fn random_indices_are_in_range_and_a_bad_one_is_named() {
    let (stored, nodes) = ([floats("table", &[2], &[1.0, 2.0])], [node("y = Gather table ids")]);
    let file =
        model(17, graph(&[port("ids", INT64, "50")], &stored, &nodes, &[port("y", FLOAT, "50")]));
    let folder = folder_with(file);
    assert_ends(&folder, "run model.onnx", 0, "y: f32[50]");
    assert_ends(&folder, "run model.onnx --fill ids=2", 4, "index 2 is out of range for size 2");
}

#[test]
fn a_damaged_model_is_an_invalid_program() {
    let folder = folder_with(Message(dense().0[..40].into()));
    assert_ends(&folder, "check model.onnx", 1, "truncated");
    assert_ends(&folder, "run absent.onnx", 6, "absent.onnx");
}
