//! Graphs in which every primitive reads one value, with each operand that a rewrite might look for.
//!
//! Chance seldom makes a pattern such as `lt(x, add(x, 1))`. But there are only some hundred ways to
//! apply one elementwise primitive, so that a few hundred such graphs hold every way to apply two.

use smallvec::{SmallVec, smallvec};

use super::chains::{FAMILIES, accepts};
use super::generator::Generator;
use super::{Choices, Flavour, Options, Template};
use crate::{DType, Op, Scalar, Type, Value};

const CONSTANTS: [f64; 6] = [0.0, 1.0, 2.0, -1.0, 0.5, 3.0];

impl Template {
    /// A fan on one elementwise primitive. Consecutive values of `number` go through all of those.
    pub(super) fn fan_on_a_primitive(number: usize, choices: &mut Choices) -> Option<Template> {
        // Bools have fewer primitives, and so need fewer turns.
        let kinds = [DType::F32, DType::I32, DType::F32, DType::I32, DType::Bool];
        let dtype = kinds[number % kinds.len()];
        let turn = match dtype {
            DType::Bool => number / kinds.len(),
            _ => number / kinds.len() * 2 + number % kinds.len() / 2,
        };
        let options = Options::new(Flavour::Edge).max_elements(16);
        let mut generator = Generator::new(choices, &options);
        let [x, y] = [(); 2].map(|()| generator.data_param(Type::new(dtype, [2, 2])));
        let stems = generator.applications(x, &[y]);
        // A prime step, so that a short search meets a wide choice of them.
        let (op, operands) = &stems[turn * 7919 % stems.len()];
        let stem = generator.push(op.clone(), operands)?;
        Some(generator.fan(stem, &[x, y]))
    }

    /// A fan on a short, random chain.
    pub(super) fn fan_on_a_chain(choices: &mut Choices) -> Option<Template> {
        let options = Options::new(Flavour::Edge).max_elements(16);
        let mut generator = Generator::new(choices, &options);
        let first = generator.first_of_chain();
        let second = generator.link(first)?;
        let stem = if generator.choices.one_in(3) { second } else { generator.link(second)? };
        let others = generator.builder.graph().def(stem)?.operands.clone();
        Some(generator.fan(stem, &[&[first], &others[..]].concat()))
    }
}

impl Generator<'_> {
    /// The graph so far, and then every primitive on `stem`. Each of those is a result.
    fn fan(mut self, stem: Value, sources: &[Value]) -> Template {
        let mut others = vec![self.data_param(self.ty(stem))];
        others.extend(sources.iter().copied().chain(self.twin(stem, 1)));
        others.push(self.telling_constant(&self.ty(stem)));
        let mut results = Vec::new();
        for (op, operands) in self.applications(stem, &others) {
            results.extend(self.builder.push(op, &operands).ok());
        }
        let all = &FAMILIES[FAMILIES.len() - 1].ops;
        for op in all.iter().filter(|op| !is_function(op)) {
            results.extend([(); 2].map(|()| self.like_op(op, stem)).into_iter().flatten());
        }
        Template::at_edges(self.builder.finish(results), self.size_limits)
    }

    /// Each elementwise function of `x`: alone, with itself, with one of `others` or with a constant.
    fn applications(&mut self, x: Value, others: &[Value]) -> Vec<(Op, SmallVec<[Value; 2]>)> {
        let ty = self.ty(x);
        let mut others = Vec::from_iter(others.iter().copied().filter(|&y| self.ty(y) == ty));
        let mut constants = Vec::new();
        for constant in CONSTANTS.map(|value| Scalar::Float(value).convert(ty.dtype)) {
            if !constants.contains(&constant) {
                constants.push(constant);
                others.push(self.constant(constant, ty.clone()));
            }
        }
        others.sort_unstable();
        others.dedup();
        let mut applications = Vec::new();
        let all = &FAMILIES[FAMILIES.len() - 1].ops;
        for op in all.iter().filter(|op| is_function(op) && accepts(op, ty.dtype)) {
            if let Op::Unary(_) = op {
                applications.push((op.clone(), smallvec![x]));
                continue;
            }
            let pairs = others.iter().flat_map(|&y| [[x, y], [y, x]]).chain([[x, x]]);
            applications.extend(pairs.map(|pair| (op.clone(), pair.into())));
        }
        applications
    }
}

fn is_function(op: &Op) -> bool {
    matches!(op, Op::Unary(_) | Op::Binary(_) | Op::Compare(_))
}
