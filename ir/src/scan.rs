//! Loops over sequences.

use std::sync::Arc;

use crate::named::named_enum;
use crate::{
    Builder, Call, CallKind, Callee, DType, Graph, MAX_ELEMENTS, Op, Result, Results, Size, Type,
    Value, ensure,
};

/// A loop that carries values from each position of some sequences to the next.
///
/// Its operands are the first carries, the sequences, and shared values. Its results are the last
/// carries, and the body's other results stacked along a new dim 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    /// From the carries, one position of each sequence, and the shared values, to the next carries
    /// and one position of each output. It is functional, and shares its caller's symbols.
    pub body: Graph,
    /// The size of dim 0 of each sequence and output.
    pub length: Size,
    /// The number of carries.
    pub carries: usize,
    /// The number of sequences.
    pub xs: usize,
    /// Whether it runs from the last position to the first.
    pub is_reversed: bool,
    /// The `bool` of rank 0 that must be true for a step to run. A step that does not run keeps the
    /// carries, and gives zeros. So a branch is a guarded scan of length 1.
    pub guard: Option<Guard>,
}

named_enum! {
    /// Which parameter of its body guards the steps of a [`Scan`].
    Guard {
        /// The first carry. Once it is false, the loop is over.
        Carry = "carry",
        /// The position of the first sequence.
        Sequence = "sequence",
    }
}

/// What a [`Scan`] says of its steps, beside their body.
#[derive(Clone, Copy)]
#[doc(hidden)]
pub struct Course<'a> {
    pub length: &'a Size,
    pub is_reversed: bool,
    pub guard: Option<Guard>,
}

impl Scan {
    /// The length of a loop that only its guard ends. It has no reverse mode.
    pub const ENDLESS: i64 = MAX_ELEMENTS;

    /// Which steps run, and in what order.
    #[doc(hidden)]
    pub fn course(&self) -> Course<'_> {
        Course { length: &self.length, is_reversed: self.is_reversed, guard: self.guard }
    }

    /// The position of the guard among the operands.
    #[doc(hidden)]
    pub fn guard_position(&self) -> Option<usize> {
        self.guard.map(|guard| if guard == Guard::Carry { 0 } else { self.carries })
    }

    /// The carries, the sequences and the shared values among `items`, which has one for each operand.
    ///
    /// # Panics
    /// If there are too few.
    #[doc(hidden)]
    pub fn parts<'a, T>(&self, items: &'a [T]) -> [&'a [T]; 3] {
        let (carries, rest) = items.split_at(self.carries);
        let (xs, shared) = rest.split_at(self.xs);
        [carries, xs, shared]
    }

    /// The instruction that runs this loop.
    pub fn into_op(self) -> Op {
        let callee = Callee { name: "scan".into(), ..Callee::default() };
        Op::Call(Arc::new(Call { callee, kind: CallKind::Scan(self) }))
    }

    /// The types of the results, if the loop can take `operands`.
    pub(crate) fn results(&self, operands: &[&Type]) -> Result<Results<Type>> {
        let Scan { body, length, carries, xs, .. } = self;
        let is_step = carries.saturating_add(*xs) <= body.params().len() && !body.has_writes();
        ensure!(
            is_step,
            Malformed,
            "the body must take each carry and sequence, and be functional"
        );
        if let Some(at) = self.guard_position() {
            let count = if self.guard == Some(Guard::Carry) { carries } else { xs };
            let is_flag = *count > 0 && *body.ty(body.params()[at]) == Type::scalar(DType::Bool);
            ensure!(is_flag, Malformed, "the guard must be a bool of rank 0");
        }
        let defined = body.defined_symbols();
        for ty in body.types(body.results()) {
            let escapes = ty.shape.iter().any(|size| size.mentions(&|own| defined.contains(&own)));
            ensure!(
                !escapes,
                Shape,
                "{ty} cannot leave the step or branch whose data decides its size"
            );
        }
        let plain = |&x: &Value| body.ty(x).clone();
        let stacked =
            |&x: &Value| Type::new(body.ty(x).dtype, [length].into_iter().chain(&body.ty(x).shape));
        let [carried, positions, shared] = self.parts(body.params());
        let expected = carried.iter().map(plain).chain(positions.iter().map(stacked));
        let expected: Vec<_> = expected.chain(shared.iter().map(plain)).collect();
        let fits = expected.iter().eq(operands.iter().copied());
        ensure!(fits, Malformed, "the operands do not fit the body");
        let keeps_types = body.types(body.results()).starts_with(&operands[..*carries]);
        ensure!(keeps_types, Malformed, "the body must give carries of the types that it takes");
        let (last, outputs) = body.results().split_at(*carries);
        Ok(last.iter().map(plain).chain(outputs.iter().map(stacked)).collect())
    }
}

impl Builder {
    /// Appends a loop of this `length` over the operands `parts`. `step` builds its body from the
    /// parts of that one's parameters.
    pub(crate) fn scan(
        &mut self,
        Course { length, is_reversed, guard }: Course,
        parts: [&[Value]; 3],
        step: impl FnOnce(&mut Builder, [Vec<Value>; 3]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let mut inner = Builder::new();
        // One position of a sequence lacks its dim 0.
        let params = [(parts[0], 0), (parts[1], 1), (parts[2], 0)].map(|(operands, dropped)| {
            let param =
                |&x: &Value| inner.param(Type::new(self.ty(x).dtype, &self.ty(x).shape[dropped..]));
            operands.iter().map(param).collect()
        });
        let results = step(&mut inner, params)?;
        let (body, length) = (inner.finish(results), length.clone());
        let scan =
            Scan { body, length, carries: parts[0].len(), xs: parts[1].len(), is_reversed, guard };
        Ok(self.push_all(scan.into_op(), &parts.concat())?.into_vec())
    }
}
