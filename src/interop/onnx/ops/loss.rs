//! Losses over classes.

use crate::interop::onnx::attributes::NodeReader;
use crate::interop::onnx::graph::Operation;
use crate::interop::onnx::import::Role;
use crate::interop::onnx::value::values;
use crate::{CrossEntropyOptions, DType, Reduction};

pub(super) fn define(node: &mut NodeReader) -> Option<Operation> {
    let takes_logits = match node.op_type() {
        "SoftmaxCrossEntropyLoss" => true,
        "NegativeLogLikelihoodLoss" => false,
        _ => return None,
    };
    let kinds = [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)];
    let (reduction, ignored) = (node.choice("reduction", &kinds), node.long("ignore_index"));
    node.takes(Role::Statistic, &[2]);
    Some(Operation::new(2..=3, move |args| {
        let (x, labels, weight) =
            (args.tensor(0)?, args.tensor(1)?.to(DType::I64)?, args.optional(2)?);
        let options = CrossEntropyOptions::default().reduction(reduction).weight(weight.as_ref());
        let options = options.ignore_index(ignored.unwrap_or(i64::MIN));
        Ok(match takes_logits {
            true => values([x.cross_entropy_with(&labels, options)?, x.log_softmax(1)?]),
            false => values([x.nll_loss_with(&labels, options)?]),
        })
    }))
}
