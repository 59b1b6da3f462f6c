//! What a profile says of a step.

use std::time::Duration;

use super::{Axis, LoopStep, OpaqueCall, Plan, Provenance, Step};
use crate::lower::loops::{Index, IndexExt};
use crate::runtime::profile::{self, StepKind, StepProfile};

impl Plan {
    /// Has `run` do a step, and adds that to the profile if one is being taken.
    pub fn timed<R>(&self, number: usize, symbols: &[i64], run: impl FnOnce() -> R) -> R {
        profile::timed((self.identity, number), run, || self.describe(number, symbols))
    }

    /// The profile of one run of a step, with no time yet.
    fn describe(&self, number: usize, symbols: &[i64]) -> StepProfile {
        let step = &self.steps[number];
        let kind = match step {
            Step::Launch(_) => StepKind::Kernel,
            Step::Matmul(_) => StepKind::Product,
            Step::TiledGroup(_) => StepKind::Band,
            Step::Composite(_) => StepKind::Composite,
            Step::Loop(_) | Step::Call(_) => StepKind::Call,
        };
        let flops = step.parts().filter_map(|part| match part {
            Step::Matmul(matmul) => (matmul.multiply_adds() * 2).at(symbols),
            Step::Composite(own) => (own.multiply_adds() * 2).at(symbols),
            _ => None,
        });
        let flops = flops.fold(0, i64::saturating_add) as u64;
        let mut buffers = step.buffers();
        buffers.sort_unstable();
        buffers.dedup();
        let bytes = self.bytes_of(&buffers, symbols).unwrap_or(0) as u64;
        let sizes = |extents: Vec<Index>| {
            extents.iter().map(|own| own.at(symbols).unwrap_or(0) as usize).collect()
        };
        let Provenance { ops, scope, is_backward } = step.provenance();
        StepProfile {
            kind,
            ops: ops.into_iter().collect(),
            shapes: shapes(step).into_iter().map(sizes).collect(),
            scope: scope.as_deref().unwrap_or_default().into(),
            is_backward,
            runs: 1,
            time: Duration::ZERO,
            bytes,
            flops,
        }
    }
}

fn shapes(step: &Step) -> Vec<Vec<Index>> {
    let extents = |axis: &Axis| Vec::from_iter(axis.iter().map(|dim| dim.0.clone()));
    match step {
        Step::Launch(launch) => vec![launch.extents.clone()],
        Step::Matmul(own) => {
            let of = |matrix: [&Index; 2]| own.batch.iter().chain(matrix).cloned().collect();
            vec![of([&own.m, &own.k]), of([&own.k, &own.n])]
        }
        Step::TiledGroup(group) => shapes(&group.steps[0].0),
        Step::Composite(own) => {
            let operands = own.operands.iter().take(2);
            operands
                .map(|operand| [extents(&operand.batch), extents(&operand.dims)].concat())
                .collect()
        }
        Step::Loop(LoopStep { operands, .. }) | Step::Call(OpaqueCall { operands, .. }) => {
            operands.iter().take(2).map(|window| window.extents.clone()).collect()
        }
    }
}
