//! Variants of a graph: the same pattern with other dtypes, sizes, attributes, operands and uses.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::edges::moderate;
use super::generator::{Generator, MAX_RANK};
use super::operands::MAX_SYMBOLS;
use super::{Choices, Flavour, Options, Template};
use crate::{Builder, DType, Inst, Op, Results, Size, Symbol, Type, Value};

/// What is replaced throughout a graph.
#[derive(Default)]
struct Substitution {
    dtype: Option<[DType; 2]>,
    sizes: Vec<[Size; 2]>,
    /// Whether parameters and constants lose their dims of size 1.
    is_squeezed: bool,
    /// The limit of a new symbol.
    symbol: Option<i64>,
}

impl Substitution {
    fn dtype(&self, dtype: DType) -> DType {
        self.dtype.filter(|[old, _]| *old == dtype).map_or(dtype, |[_, new]| new)
    }

    fn size(&self, size: &Size) -> Size {
        self.sizes.iter().find(|[old, _]| old == size).map_or(size, |[_, new]| new).clone()
    }

    fn ty(&self, ty: &Type) -> Type {
        let sizes = ty.shape.iter().map(|size| self.size(size));
        Type::new(self.dtype(ty.dtype), sizes.filter(|size| !self.is_squeezed || *size != 1))
    }

    fn op(&self, op: &Op) -> Op {
        match op {
            Op::Const(value, ty) => match self.dtype(ty.dtype) {
                own if own == ty.dtype => Op::Const(*value, self.ty(ty)),
                other => Op::Const(moderate(*value, other), self.ty(ty)),
            },
            &Op::Convert(dtype) => Op::Convert(self.dtype(dtype)),
            _ => op.map_sizes(&mut |size| self.size(size)),
        }
    }
}

impl Template {
    /// This functional graph with a few changes, unless those do not fit together.
    pub(super) fn variant(&self, choices: &mut Choices) -> Option<Template> {
        let graph = &self.program.graph;
        let mut substitution = Substitution::default();
        let types: Vec<_> = graph.values().map(|value| graph.ty(value)).collect();
        if let Some(ty) = choices.pick_if_any(types.iter()).filter(|_| choices.one_in(3)) {
            let new = if choices.one_in(3) { DType::F32 } else { choices.pick(DType::ALL) };
            substitution.dtype = Some([ty.dtype, new]);
        }
        let sizes: Vec<_> = types.iter().flat_map(|ty| &ty.shape).cloned().collect();
        for _ in 0..choices.below(3).min(sizes.len()) {
            let old = choices.pick(&sizes);
            let new = match choices.below(24) {
                0..=7 => choices.pick(&sizes),
                8..=11 => choices.pick(&[0, 0, 1, 1, 13, 16, 17, 32, 33, 64]).into(),
                12 => choices.pick(&[65, 100, 128, 129, 257, 1025]).into(),
                13..=16 if self.size_limits.len() < MAX_SYMBOLS => {
                    substitution.symbol = Some(choices.between(2, 9));
                    Size::var(Symbol(self.size_limits.len() as u32))
                }
                17..=19 => &old + choices.pick(&[1, 1, 3]),
                _ => choices.between(2, 9).into(),
            };
            substitution.sizes.push([old, new]);
        }
        let edits = choices.pick(&[0, 1, 1, 1, 2, 3]);
        let has_room = types.iter().all(|ty| ty.rank() <= MAX_RANK) && self.most_elements() <= 128;
        if has_room && choices.one_in(8) {
            return self.batched()?.regrown(&substitution, edits, choices);
        }
        self.regrown(&substitution, edits, choices)
    }

    /// This functional graph with one of its sizes made smaller.
    pub(super) fn smaller(&self, choices: &mut Choices) -> Option<Template> {
        let graph = &self.program.graph;
        let sizes = graph.values().flat_map(|value| &graph.ty(value).shape);
        let old = choices.pick_if_any(sizes)?;
        let most = old.at(&self.size_limits)?;
        let new = choices.pick(&[1, 2, 3, most / 2, most - 1]).clamp(1, most.max(1));
        let (sizes, is_squeezed) = (vec![[old.clone(), new.into()]], choices.one_in(3));
        self.regrown(&Substitution { sizes, is_squeezed, ..Substitution::default() }, 0, choices)
    }

    /// The graph after `substitution`, and with about so many of its instructions edited.
    fn regrown(
        &self,
        substitution: &Substitution,
        edits: usize,
        choices: &mut Choices,
    ) -> Option<Template> {
        let graph = &self.program.graph;
        let largest =
            substitution.sizes.iter().filter_map(|[_, new]| new.as_const()).fold(32, i64::max);
        let budget = self.most_elements().max(4 * largest as usize);
        let options = Options::new(Flavour::Edge).max_elements(budget);
        let mut generator = Generator::new(choices, &options);
        generator.size_limits.extend(self.size_limits.iter().chain(&substitution.symbol));
        for &param in graph.params() {
            let ty = substitution.ty(graph.ty(param));
            if generator.room(&ty) == 0 {
                return None;
            }
            let param = generator.data_param(ty);
            generator.pool.push(param);
        }
        // A pattern may need two ops to be equal, so the second mostly follows the first.
        let mut replaced = HashMap::<Op, Op>::new();
        let results = graph.replay(generator.pool.clone(), |inst, operands| {
            let op = match replaced.get(&inst.op) {
                Some(new) if !generator.choices.one_in(3) => new.clone(),
                _ => substitution.op(&inst.op),
            };
            let is_edited = generator.choices.below(graph.insts().len()) < edits;
            let edited = match inst.results.len() {
                _ if !is_edited => None,
                1 => generator.edited(&op, operands).map(|x| [x].into()),
                _ => {
                    let tweaked = generator.tweaked(&op, operands);
                    generator.builder.push_all(tweaked, operands).ok()
                }
            };
            let results = edited.or_else(|| generator.refitted(inst, op, operands)).ok_or(())?;
            let new = results.first().and_then(|&x| generator.builder.graph().def(x));
            replaced.extend(new.map(|new| (inst.op.clone(), new.op.clone())));
            Ok::<Results<Value>, ()>(results)
        });
        let results = results.ok()?.into_iter().chain(generator.exposed);
        let variant = Template::at_edges(generator.builder.finish(results), generator.size_limits);
        (variant.most_elements() <= budget).then_some(variant)
    }

    /// The same work for each position of one more, leading, dim of size 2.
    fn batched(&self) -> Option<Template> {
        let (graph, batch, mut b) = (&self.program.graph, Size::from(2), Builder::new());
        let stacked = |ty: &Type| Type::new(ty.dtype, [&batch].into_iter().chain(&ty.shape));
        let params = Vec::from_iter(graph.params().iter().map(|&x| b.param(stacked(graph.ty(x)))));
        let results =
            graph.replay(params, |inst, operands| match (&inst.op, inst.operands.first()) {
                (Op::Const(value, ty), _) => b.push_all(Op::Const(*value, stacked(ty)), &[]),
                (op, None) => {
                    let once = b.push(op.clone(), &[])?;
                    b.push_all(Op::Broadcast(stacked(b.ty(once)).shape), &[once])
                }
                (op, Some(&first)) => {
                    let mut ops = op.batched(&batch, &graph.ty(first).shape).into_iter();
                    ops.try_fold(Results::from(operands), |values, op| b.push_all(op, &values))
                }
            });
        let results = results.ok()?;
        Some(Template::at_edges(b.finish(results), self.size_limits.clone()))
    }
}

impl Generator<'_> {
    /// Something much like `op(operands)`.
    fn edited(&mut self, op: &Op, operands: &[Value]) -> Option<Value> {
        if let Op::Const(_, ty) = op {
            if self.room(ty) > 0 && self.choices.one_in(2) {
                return Some(self.telling_constant(ty));
            }
            let tweaked = self.tweaked(op, &[]);
            return self.push(tweaked, &[]);
        }
        let mut operands = SmallVec::<[Value; 3]>::from(operands);
        let at = self.choices.pick_if_any(0..operands.len())?;
        let kind = match op.is_elementwise() {
            true => self.choices.pick(&[0, 1, 2, 3, 4, 5, 5, 17]),
            false => self.choices.below(18),
        };
        match kind {
            0 => self.choices.shuffle(&mut operands),
            1 => operands[at] = self.earlier_or_new(&self.ty(operands[at])),
            2 => operands[at] = self.telling_constant(&self.ty(operands[at])),
            3 => operands[at] = self.link(operands[at])?,
            // A rewrite may hold only if nothing else reads what it changes.
            4 => self.exposed.push(operands[at]),
            5..=9 => {
                let tweaked = self.tweaked(op, &operands);
                return self.push(tweaked, &operands);
            }
            10..=13 if let Op::Concat(_) = op => {
                let piece = self.data_param(self.ty(operands[at]));
                operands.insert(self.choices.below(operands.len() + 1), piece);
            }
            _ => return self.like_op(op, self.most_computed(&operands)),
        }
        self.push(op.clone(), &operands)
    }

    /// `op(operands)`. If those have changed so that it no longer fits, it gets new attributes.
    fn refitted(&mut self, inst: &Inst, op: Op, operands: &[Value]) -> Option<Results<Value>> {
        if inst.results.len() != 1 {
            return self.builder.push_all(op, operands).ok();
        }
        let fitted = self.push(op.clone(), operands).or_else(|| {
            if !op.is_elementwise() {
                return self.like_op(&op, *operands.first()?);
            }
            let shape = self.ty(self.most_computed(operands)).shape;
            let mut operands = SmallVec::<[Value; 3]>::from(operands);
            for operand in &mut operands {
                let (own, constant) = (self.ty(*operand), self.builder.graph().constant(*operand));
                let ty = Type::new(own.dtype, &shape);
                if own != ty {
                    *operand = match constant {
                        Some(value) => self.constant(value, ty),
                        None => self.data_param(ty),
                    };
                }
            }
            self.push(op, &operands)
        });
        Some([fitted?].into())
    }

    /// The first of `operands` that is no parameter and no constant, or else the first.
    fn most_computed(&self, operands: &[Value]) -> Value {
        let is_computed =
            |&x: &Value| self.builder.graph().def(x).is_some_and(|def| !def.op.is_generator());
        operands.iter().copied().find(is_computed).unwrap_or(operands[0])
    }
}
