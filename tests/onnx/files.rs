//! Reading and writing files.

use std::fs;

use cranegrad::onnx::Model;
use cranegrad::{DType, ErrorKind, Result, Tensor};

use crate::loaded;
use crate::support::{assert_fails, values};
use crate::writer::Attribute::{Graph, Int, Text};
use crate::writer::*;

const WEIGHT_BYTES: [u8; 8] = [0, 0, 0x40, 0x40, 0, 0, 0x80, 0x40];

fn of_ones(model: &Model) -> Result<Vec<f64>> {
    Ok(values(&model.run([("x/in", Tensor::ones([1, 2], DType::F32)?)])?))
}

fn of_nodes(opset: i64, stored: &[Message], nodes: &[Message]) -> Result<Model> {
    let ports = ["x", "y"].map(|name| [port(name, FLOAT, "2")]);
    Model::from_bytes(model(opset, graph(&ports[0], stored, nodes, &ports[1])).0)
}

#[test]
fn all_that_is_not_supported_is_named_at_once() {
    let inner = graph(&[], &[], &[node("t = StringSplit x")], &[port("t", FLOAT, "")]);
    let nodes = [
        node("a = Det x"),
        node("b = Relu a").with("leak", Int(1)),
        node("c = Cast b").with("to", Int(14)),
        node("d = Pad c c").with("mode", Text("mirror")),
        node("y = If d")
            .with("then_branch", Graph(inner.clone()))
            .with("else_branch", Graph(inner)),
    ];
    let error = of_nodes(9, &[], &nodes).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Format);
    for part in ["opset 9", "operator Det", "`leak`", "complex64", "`mirror`", "StringSplit"] {
        assert!(error.to_string().contains(part), "{part}: {error}");
    }
}

#[test]
fn a_file_that_is_cut_anywhere_is_refused() {
    let whole = dense().0;
    for len in 0..whole.len() {
        assert_eq!(
            Model::from_bytes(&whole[..len]).unwrap_err().kind(),
            ErrorKind::Format,
            "{len}"
        );
    }
    assert_fails(Model::from_bytes(&whole[..40]), ErrorKind::Format, "truncated");
    let pointer = "version https://git-lfs.github.com/spec/v1\n";
    assert_fails(Model::from_bytes(pointer), ErrorKind::Format, "git lfs pull");
}

#[test]
fn an_inconsistent_file_is_refused_with_the_cause() {
    let refused = |stored: &[Message], nodes: &[Message], words| {
        assert_fails(of_nodes(17, stored, nodes), ErrorKind::Format, words)
    };
    refused(&[], &[node("y = Add x z")], "`z` is used before it is defined");
    refused(&[], &[node("y = Relu x"), node("y = Abs x")], "two values have the name `y`");
    refused(&[], &[node("y = Add x")], "cannot take these 1 inputs");
    refused(&[], &[node("y = Concat x x")], "lacks the attribute `axis`");
    refused(&[floats("y", &[1 << 40], &[1.0])], &[], "it has 4 bytes");
    refused(&[floats("y", &[-1], &[1.0])], &[], "negative");
}

#[test]
fn graphs_nest_eight_deep() {
    let nested = |depth| {
        let output = [port("y", FLOAT, "2")];
        let leaf = graph(&[], &[], &[node("y = Relu x")], &output);
        let branch = |inner| {
            node("y = If x")
                .with("then_branch", Graph(inner))
                .with("else_branch", Graph(leaf.clone()))
        };
        let inner =
            (1..depth).fold(leaf.clone(), |inner, _| graph(&[], &[], &[branch(inner)], &output));
        of_nodes(17, &[], &[branch(inner)])
    };
    assert!(nested(8).is_ok());
    assert_fails(nested(9), ErrorKind::Limit, "nest over 8 deep");
}

#[test]
fn weights_are_read_only_from_the_folder_of_the_model() -> Result<()> {
    let root = tempfile::tempdir().unwrap();
    let (folder, outside) = (root.path().join("model"), root.path().join("outside"));
    fs::create_dir(&folder).unwrap();
    fs::write(&outside, WEIGHT_BYTES).unwrap();
    fs::write(folder.join("whole"), WEIGHT_BYTES).unwrap();
    fs::write(folder.join("short"), &WEIGHT_BYTES[..5]).unwrap();
    let file = |location: &str| dense_with(external("layer::w", &[2, 1], location));
    let load = |location: &str| {
        fs::write(folder.join("model.onnx"), file(location)).unwrap();
        Model::load(folder.join("model.onnx"))
    };
    assert_eq!(of_ones(&load("whole")?)?, [15.0]);
    assert_fails(load("short"), ErrorKind::Format, "`short` is truncated");
    assert_fails(load("absent"), ErrorKind::Io, "`absent`");
    assert_fails(load("../outside"), ErrorKind::Format, "outside the model's folder");
    assert_fails(load(outside.to_str().unwrap()), ErrorKind::Format, "outside the model's folder");
    assert_fails(Model::from_bytes(file("whole").0), ErrorKind::Format, "loaded from a file");
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, folder.join("link")).unwrap();
        assert_fails(load("link"), ErrorKind::Format, "outside the model's folder");
    }

    let copy = root.path().join("copy.onnx");
    load("whole")?.save(&copy)?;
    assert_eq!(of_ones(&Model::from_bytes(fs::read(copy).unwrap())?)?, [15.0]);
    Ok(())
}

#[test]
fn a_saved_copy_differs_only_in_its_weights() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut model) = (folder.path().join("tuned.onnx"), loaded(dense().by("someone")));
    model
        .weights
        .insert("layer::w".into(), Tensor::from_slice(&[5.0_f64, 6.0], [1, 2])?.transpose(0, 1)?);
    model.save(&path)?;
    let expected = dense_with(floats("layer::w", &[2, 1], &[5.0, 6.0])).by("someone").0;
    assert_eq!(fs::read(&path).unwrap(), expected);

    model.weights.insert("b".into(), Tensor::ones([2], DType::F32)?);
    assert_fails(model.save(&path), ErrorKind::Shape, "`b` is [2], not [1]");
    model.weights.remove("b");
    assert_fails(model.save(&path), ErrorKind::Argument, "`b` is missing");
    assert_eq!(fs::read(&path).unwrap(), expected);
    Ok(())
}
