//! The steps that make composites. The interpreter runs their bodies, so a back end that takes one is
//! held to its body.

use super::generator::Generator;
use crate::{Composite, Convolution, ConvolutionResult, Scalar, Size, Sliding, Type, Value};

impl Generator<'_> {
    /// A convolution of `x`, or one of its gradients.
    pub fn convolution(&mut self, x: Value) -> Option<Value> {
        let input = self.ty(x);
        let batch = self.choices.pick_if_any(0..input.rank().saturating_sub(2))?;
        let filters = Size::from(self.choices.between(1, if self.is_edge() { 2 } else { 5 }));
        let leading = [filters.clone(), input.shape[batch].clone()];
        let mut weight = Type::new(input.dtype, input.shape[..batch].iter().chain(&leading));
        let mut output = input.with_size(batch, filters);
        let mut sliding = Vec::new();
        for dim in batch + 2..input.rank() {
            let (own, taps) = self.window(&input.shape[dim]);
            let room = &input.shape[dim] + 2 * own.padding - (taps - 1) * own.dilation - 1;
            output.shape[dim] = room.floor_div(own.stride) + 1;
            weight.shape.push(taps.into());
            sliding.push(own);
        }
        if self.room(&weight) == 0 || self.room(&output) == 0 {
            return None;
        }

        let result = self.choices.pick(ConvolutionResult::ALL);
        let (operands, ty) = match result {
            ConvolutionResult::Input => ([self.operand(&weight)?, self.operand(&output)?], input),
            ConvolutionResult::Weight => ([x, self.operand(&output)?], weight),
            ConvolutionResult::Output => ([x, self.operand(&weight)?], output),
        };
        let extents = ty.shape[batch + 2..].into();
        self.push(Convolution { result, sliding, extents }.into_op(), &operands)
    }

    /// How a window moves along a dim of size `len`, and its taps. It fits even when that size is least.
    fn window(&mut self, len: &Size) -> (Sliding, i64) {
        let taps = self.choices.pick(if self.is_edge() {
            &[1, 2, 2, 2, 3, 3]
        } else {
            &[1, 2, 3, 3, 4, 17]
        });
        let [stride, dilation] = [(); 2].map(|()| self.choices.pick(&[1, 1, 1, 2, 3]));
        let least = len.eval(&|_| Some(0)).unwrap_or(0);
        let lacking = ((taps - 1) * dilation + 1 - least).max(0);
        let padding = (lacking + 1) / 2 + self.choices.pick(&[0, 0, 1, 3]);
        (Sliding { stride, padding, dilation }, taps)
    }

    /// Attention with `x` as its queries. It takes exponentials, so an exact graph gets none.
    pub fn attention(&mut self, x: Value) -> Option<Value> {
        let query = self.ty(x);
        let rows = query.rank().checked_sub(2)?;
        let key = query.with_size(rows, self.choices.between(1, 9));
        let scores = query.with_size(rows + 1, &key.shape[rows]);
        let has_room = self.room(&key) > 0 && self.room(&scores) > 0;
        if self.is_exact() || !query.dtype.is_float() || !has_room {
            return None;
        }
        let scale = self.constant(Scalar::Float(0.25), Type::new(query.dtype, vec![1; rows + 2]));
        let mut operands = vec![x, self.operand(&key)?, self.operand(&key)?, scale];
        let kind = self.choices.below(5);
        match kind {
            2 => operands.push(self.mask(&scores)?),
            3 => operands.push(self.mask(&scores.with_size(rows, 1))?),
            4 => operands.push(self.operand(&scores)?),
            _ => {}
        }
        self.push(Composite::Attention { is_causal: kind == 1 }.into_op(), &operands)
    }
}
