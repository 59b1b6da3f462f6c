//! Noise, as voices and variational models draw it. Each node has a generator of its own.

use std::hash::{BuildHasher, RandomState};

use super::wide;
use crate::error::{Error, Result};
use crate::interop::onnx::attributes::NodeReader;
use crate::interop::onnx::graph::Operation;
use crate::{DType, Generator, Size, Tensor};

pub(super) fn define(node: &mut NodeReader) -> Option<Operation> {
    Some(match node.op_type() {
        "RandomNormal" => {
            let (normal, shape) = (Normal::read(node), node.amounts("shape", 0));
            let shape = Vec::from_iter(node.required("shape", shape).into_iter().map(Size::from));
            Operation::single(0..=0, move |_| normal.draw(&shape, DType::F32))
        }
        "RandomNormalLike" => {
            let normal = Normal::read(node);
            Operation::unary(move |x| normal.draw(&x.sizes(), x.dtype()))
        }
        _ => return None,
    })
}

struct Normal {
    mean: f64,
    scale: f64,
    dtype: Option<DType>,
    generator: Result<Generator>,
}

impl Normal {
    fn read(node: &mut NodeReader) -> Normal {
        let seed = node.float("seed").map_or_else(|| RandomState::new().hash_one(0), f64::to_bits);
        Normal {
            mean: node.float("mean").unwrap_or(0.0),
            scale: node.float("scale").unwrap_or(1.0),
            dtype: node.dtype("dtype"),
            generator: Generator::new(seed),
        }
    }

    fn draw(&self, shape: &[Size], default: DType) -> Result<Tensor> {
        let (generator, dtype) =
            (self.generator.as_ref().map_err(Error::clone)?, self.dtype.unwrap_or(default));
        wide(&generator.normal(shape, dtype)?)?.mul(self.scale)?.add(self.mean)?.to(dtype)
    }
}
