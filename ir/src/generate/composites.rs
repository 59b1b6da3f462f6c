//! The steps that make composites. The interpreter runs their bodies, so a back end that takes one is
//! held to its body.

use super::generator::Generator;
use crate::{Composite, Convolution, ConvolutionResult, DType, Scalar, Size, Sliding, Type};
use crate::{Value, WindowArgmax};

impl Generator<'_> {
    /// A convolution of `x`, or one of its gradients.
    pub fn convolution(&mut self, x: Value) -> Option<Value> {
        let input = self.ty(x);
        let batch = self.choices.pick_if_any(0..input.rank().saturating_sub(2))?;
        let filters = Size::from(self.choices.between(1, if self.is_edge() { 2 } else { 5 }));
        let leading = [filters.clone(), input.shape[batch].clone()];
        let mut weight = Type::new(input.dtype, input.shape[..batch].iter().chain(&leading));
        let mut output = input.with_size(batch, filters);
        let suits_winograd = input.rank() == batch + 4 && self.choices.one_in(3);
        let mut sliding = Vec::new();
        for dim in batch + 2..input.rank() {
            let (own, taps) = match suits_winograd {
                true => self.padded(&input.shape[dim], 3, [1, 1]),
                false => self.window(&input.shape[dim]),
            };
            output.shape[dim] = places(&input.shape[dim], own, taps);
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

    /// How a window moves along a dim of size `len`, and its taps.
    fn window(&mut self, len: &Size) -> (Sliding, i64) {
        let taps = self.choices.pick(if self.is_edge() {
            &[1, 2, 2, 2, 3, 3]
        } else {
            &[1, 2, 3, 3, 4, 17]
        });
        let steps = [(); 2].map(|()| self.choices.pick(&[1, 1, 1, 2, 3]));
        self.padded(len, taps, steps)
    }

    /// Such a window, with enough padding to fit even when `len` is least.
    fn padded(&mut self, len: &Size, taps: i64, [stride, dilation]: [i64; 2]) -> (Sliding, i64) {
        let least = len.eval(&|_| Some(0)).unwrap_or(0);
        let lacking = ((taps - 1) * dilation + 1 - least).max(0);
        let padding = (lacking + 1) / 2 + self.choices.pick(&[0, 0, 1, 3]);
        (Sliding { stride, padding, dilation }, taps)
    }

    /// A composite that is no convolution. Attention takes exponentials, so an exact graph gets the others.
    pub fn other_composite(&mut self, x: Value) -> Option<Value> {
        if !self.is_exact() {
            return self.attention(x);
        }
        let steps =
            [Self::bags, Self::bags, Self::quantized_linear, Self::window_argmax, Self::top_k];
        self.choices.pick(&steps)(self, x)
    }

    /// Bags of the rows of `x`. Any indices and offsets are allowed.
    fn bags(&mut self, x: Value) -> Option<Value> {
        let table = self.ty(x);
        let dim = table.rank().checked_sub(2).filter(|_| table.dtype.is_float())?;
        let rows = table.with_size(dim, self.choices.between(0, 9));
        if Self::may_be_zero(&table.shape[dim]) || self.room(&rows) == 0 {
            return None;
        }
        let factors = Type::new(table.dtype, &rows.shape[..=dim]);
        let indices = factors.with_dtype(DType::I64);
        let offsets = indices.with_size(dim, self.choices.between(0, 4));
        let mut operands = vec![x, self.operand(&indices)?, self.operand(&offsets)?];
        let composite = self.choices.pick(&[Composite::BagSum, Composite::BagArgmax]);
        if composite == Composite::BagSum && self.choices.one_in(2) {
            operands.push(self.operand(&factors)?);
        }
        self.push(composite.into_op(), &operands)
    }

    fn quantized_linear(&mut self, x: Value) -> Option<Value> {
        let input = self.ty(x);
        let dim = input.rank().checked_sub(2).filter(|_| input.dtype.is_float())?;
        let (is_gradient, summed) = (self.choices.one_in(2), &input.shape[dim + 1]);
        let weight = match is_gradient {
            true => input.with_size(dim, summed).with_size(dim + 1, self.choices.between(1, 6)),
            false => input.with_size(dim, self.choices.between(1, 5)),
        };
        let inputs = weight.shape[dim + 1].as_const().filter(|_| self.room(&weight) > 0)?;
        let groups =
            self.choices.pick_if_any((1..=inputs).filter(|groups| inputs % groups == 0))?;
        let levels = match inputs % 2 == 0 && self.choices.one_in(2) {
            true => weight.with_size(dim + 1, inputs / 2).with_dtype(DType::U8),
            false => weight.with_dtype(DType::I8),
        };
        let operands =
            [x, self.operand(&levels)?, self.operand(&weight.with_size(dim + 1, groups))?];
        self.push(Composite::QuantizedLinear { is_gradient }.into_op(), &operands)
    }

    fn window_argmax(&mut self, x: Value) -> Option<Value> {
        let shape = self.ty(x).shape;
        let image = &shape[shape.len().checked_sub(self.choices.between(1, 2) as usize)?..];
        let (sliding, taps): (Vec<_>, Vec<_>) = image.iter().map(|len| self.window(len)).unzip();
        let places = (0..image.len()).map(|dim| places(&image[dim], sliding[dim], taps[dim]));
        let places = places.collect();
        self.push(WindowArgmax { taps, sliding, places }.into_op(), &[x])
    }

    fn top_k(&mut self, x: Value) -> Option<Value> {
        let k = self.ty(x).shape.last()?.at_most(self.choices.between(1, 3));
        let is_descending = self.choices.one_in(2);
        self.push(Composite::TopK { k, is_descending }.into_op(), &[x])
    }

    /// Attention with `x` as its queries.
    pub fn attention(&mut self, x: Value) -> Option<Value> {
        let query = self.ty(x);
        let rows = query.rank().checked_sub(2)?;
        let key = query.with_size(rows, self.choices.between(1, 9));
        let scores = query.with_size(rows + 1, &key.shape[rows]);
        let has_room = self.room(&key) > 0 && self.room(&scores) > 0;
        if !query.dtype.is_float() || !has_room {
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

/// How many places a window takes along a dim of size `len`.
fn places(len: &Size, sliding: Sliding, taps: i64) -> Size {
    (len + 2 * sliding.padding - (taps - 1) * sliding.dilation - 1).floor_div(sliding.stride) + 1
}
