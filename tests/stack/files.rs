//! ONNX graphs within graphs, and JSON within JSON.

use std::fs;

use cranegrad::onnx::Model;
use cranegrad::{ErrorKind, Result, Tensor, safetensors};
use cranegrad_ir::MAX_NESTING;

use crate::support::{Way, assert_fails, values};
use crate::transforms::{SCAN, three, wrapped};
use crate::writer::Attribute::Graph;
use crate::writer::*;
use crate::{FAR, on_a_small_stack};

const GRAPH_LIMIT: usize = 8;

/// Squares a positive `x`, within so many branches.
fn branches(depth: usize) -> Result<Model> {
    let output = [port("y", FLOAT, "")];
    let only = |node| graph(&[], &[], &[node], &output);
    let branch = |inner| {
        node("y = If positive")
            .with("then_branch", Graph(only(inner)))
            .with("else_branch", Graph(only(node("y = Neg x"))))
    };
    let outermost = (0..depth).fold(node("y = Mul x x"), |inner, _| branch(inner));
    let nodes = [node("positive = Greater x zero"), outermost];
    let (inputs, stored) = ([port("x", FLOAT, "")], [floats("zero", &[], &[0.0])]);
    Model::from_bytes(model(17, graph(&inputs, &stored, &nodes, &output)).0)
}

#[test]
fn onnx_graphs() -> Result<()> {
    on_a_small_stack(|| {
        let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        branches(GRAPH_LIMIT)?.save(&file)?;
        let model = Model::load(&file)?;
        let square = |x: &Tensor| Ok(model.forward([("x", x)])?["y"].clone());
        for way in Way::ALL {
            assert_eq!(values(&way.run(&|args| square(&args[0]), &[three()])?), [9.0, 6.0]);
        }
        assert_eq!(values(&wrapped(&three(), MAX_NESTING - GRAPH_LIMIT, SCAN, &square)?), [9.0]);
        // Writing a file takes time that is quadratic in its depth.
        for depth in [GRAPH_LIMIT + 1, 300] {
            assert_fails(branches(depth), ErrorKind::Limit, "nest over 8 deep");
        }
        Ok(())
    })
}

/// A field that onnx.proto lacks is skipped, and a group holds fields with no length to skip by.
#[test]
fn onnx_groups_of_unknown_fields() {
    const START_OF_GROUP_15: u8 = 15 << 3 | 3;
    on_a_small_stack(|| {
        assert_fails(Model::from_bytes(vec![START_OF_GROUP_15; FAR]), ErrorKind::Format, "");
    })
}

#[test]
fn json_in_safetensors_files() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let [file, index] =
        ["x.safetensors", "x.safetensors.index.json"].map(|x| folder.path().join(x));
    let write = |depth: usize, [open, close]: [&str; 2]| {
        let extra = format!(r#""extra":{}0{}"#, open.repeat(depth), close.repeat(depth));
        let header = format!(r#"{{"x":{{"dtype":"U8","shape":[],"data_offsets":[0,1],{extra}}}}}"#);
        let length = (header.len() as u64).to_le_bytes();
        fs::write(&file, [&length, header.as_bytes(), &[7]].concat()).unwrap();
        let map = r#""weight_map":{"x":"x.safetensors"}"#;
        fs::write(&index, format!(r#"{{{map},"metadata":{{{extra}}}}}"#)).unwrap();
    };
    on_a_small_stack(|| {
        for brackets in [["[", "]"], [r#"{"a":"#, "}"]] {
            // Both files put two levels around these.
            write(125, brackets);
            for path in [&file, &index] {
                assert_eq!(values(&safetensors::load(path)?), [7.0]);
            }
            for depth in [126, FAR] {
                write(depth, brackets);
                for path in [&file, &index] {
                    assert_fails(safetensors::load(path), ErrorKind::Format, "recursion limit");
                }
            }
        }
        Ok(())
    })
}
