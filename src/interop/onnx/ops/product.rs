//! Matrix products.

use super::{wide, widely};
use crate::Tensor;
use crate::error::{Result, ensure};
use crate::interop::onnx::attributes::NodeReader;
use crate::interop::onnx::graph::{Args, Operation};
use crate::interop::onnx::import::Role;
use crate::interop::onnx::pattern;
use crate::interop::onnx::value::tensors;

pub(super) fn define(node: &mut NodeReader) -> Option<Operation> {
    Some(match node.op_type() {
        "MatMul" => {
            node.result.is_product = true;
            node.takes(Role::Learnt, &[0, 1]);
            Operation::single(2..=2, |args| pattern::matmul(args.value(0)?, args.value(1)?))
        }
        "Gemm" => {
            let factors = ["alpha", "beta"].map(|name| node.float(name).unwrap_or(1.0));
            let transposes = ["transA", "transB"].map(|name| node.flag(name, false));
            node.takes(Role::Learnt, &[0, 1, 2]);
            Operation::single(2..=3, move |args| gemm(args, factors, transposes))
        }
        "Einsum" => {
            let equation = node.text("equation");
            let equation = node.required("equation", equation);
            Operation::single(1..=usize::MAX, move |args| {
                Tensor::einsum(&equation, tensors(args.values())?)?.to(args.value(0)?.dtype())
            })
        }
        _ => return None,
    })
}

fn gemm(args: &Args, [alpha, beta]: [f64; 2], transposes: [bool; 2]) -> Result<Tensor> {
    let operand = |position: usize| {
        let x = args.tensor(position)?;
        ensure!(x.rank() == 2, Shape, "input {position} must be a matrix");
        if transposes[position] { x.transpose(0, 1) } else { Ok(x) }
    };
    let scaled = |x: Tensor, factor: f64| if factor == 1.0 { Ok(x) } else { x.mul(factor) };
    widely(&operand(0)?, |left| {
        let product = scaled(left.matmul(&wide(&operand(1)?)?)?, alpha)?;
        match args.optional(2)?.filter(|_| beta != 0.0) {
            Some(bias) => product.add(scaled(wide(&bias)?, beta)?.expand(product.sizes())?),
            None => Ok(product),
        }
    })
}
