//! Choosing dtypes, sizes, parameters and second operands.

use super::Flavour;
use super::generator::{Generator, MAX_RANK};
use super::inputs::{Domain, awkward};
use crate::{CompareOp, DType, Op, Scalar, Size, Symbol, Type, Value};

pub(super) const MAX_SYMBOLS: usize = 3;

impl Generator<'_> {
    pub fn dtype(&mut self) -> DType {
        match self.options.flavour {
            Flavour::Differentiable => DType::F64,
            Flavour::Smooth => self.choices.pick(&[DType::F32, DType::F32, DType::F64]),
            _ if self.choices.one_in(3) => DType::F32,
            _ => self.choices.pick(DType::ALL),
        }
    }

    /// A dim of `x`, if it has any.
    pub fn dim(&mut self, x: Value) -> Option<usize> {
        self.choices.pick_if_any(0..self.ty(x).rank())
    }

    /// A size from 1 to `room`, often next to a power of two, as every vector width, tile and
    /// threshold for threads is.
    pub fn extent(&mut self, room: i64) -> i64 {
        let extent = match self.choices.below(9) {
            _ if self.is_edge() && !self.choices.one_in(3) => self.usual_size,
            0..=2 => self.choices.between(1, 9),
            3..=4 => self.choices.pick(&[4, 8, 16, 32, 64]) + self.choices.between(-1, 1),
            5..=6 => self.choices.between(1, 70),
            7 => self.choices.between(250, 600),
            _ => {
                let bits = i64::from(room.max(1).ilog2()) - self.choices.between(0, 5);
                (1 << bits.max(1)) + self.choices.between(-1, 1)
            }
        };
        if extent <= room { extent } else { self.choices.between(1, room.min(70)) }
    }

    /// A parameter of a new type.
    pub fn unrelated_param(&mut self) -> Value {
        let dtype = self.dtype();
        self.param_of(dtype)
    }

    /// A parameter of `dtype`, with a new shape. Only here do symbols come into being.
    pub fn param_of(&mut self, dtype: DType) -> Value {
        let mut ty = Type::scalar(dtype);
        let symbol_rarity = if self.is_edge() { 10 } else { 3 };
        let rank = self.choices.pick(&[0, 1, 1, 2, 2, 2, 2, 3, 3, 3, MAX_RANK, MAX_RANK]);
        for later_dims in (0..rank).rev() {
            let room = self.room(&ty) >> later_dims;
            let fills_budget = later_dims == 0 && self.choices.one_in(5);
            let extent = match fills_budget {
                true => self.choices.between(room / 2 + 1, room),
                false => self.extent(room),
            };
            let is_symbol = self.choices.one_in(symbol_rarity);
            ty.shape.push(if is_symbol { self.symbol(extent) } else { extent.into() });
        }
        self.choices.shuffle(&mut ty.shape);
        self.data_param(ty)
    }

    /// A size of at most `limit`: a symbol, old or new, where there can be one.
    fn symbol(&mut self, limit: i64) -> Size {
        let count = self.size_limits.len();
        let number = self.choices.below(MAX_SYMBOLS).min(count);
        if number == count {
            self.size_limits.push(limit);
        }
        if self.size_limits[number] <= limit {
            Size::var(Symbol(number as u32))
        } else {
            limit.into()
        }
    }

    pub fn data_param(&mut self, ty: Type) -> Value {
        let domain = match self.is_exact() {
            false if self.is_edge() => Domain::Edges,
            false if ty.dtype.is_float() => Domain::Real,
            true if self.choices.one_in(4) => Domain::Awkward,
            _ => Domain::Small,
        };
        self.param(ty, domain)
    }

    /// Some value of type `ty`, by preference an earlier one.
    pub fn operand(&mut self, ty: &Type) -> Option<Value> {
        let source = match self.choices.below(10) {
            0..=4 if let Some(earlier) = self.earlier(ty) => earlier,
            0..=6 => {
                let mut small = Type::new(ty.dtype, &ty.shape[self.choices.below(ty.rank() + 1)..]);
                for size in &mut small.shape {
                    if self.choices.one_in(3) {
                        *size = 1.into();
                    }
                }
                let is_whole = self.choices.one_in(2);
                self.data_param(if is_whole { ty.clone() } else { small })
            }
            7 if !self.is_smooth() => self.position(ty)?,
            _ => self.some_constant(ty),
        };
        let converted = self.converted(source, ty.dtype)?;
        self.expanded(converted, ty)
    }

    /// A value from the pool that broadcasts to the shape of `ty`.
    fn earlier(&mut self, ty: &Type) -> Option<Value> {
        let broadcast = Op::Broadcast(ty.shape.clone());
        let fits = |value: &Value| broadcast.infer(&[&self.ty(*value)]).is_ok();
        let fitting: Vec<_> = self.pool.iter().copied().filter(fits).collect();
        self.choices.pick_if_any(fitting.into_iter())
    }

    fn some_constant(&mut self, ty: &Type) -> Value {
        let value = match self.is_exact() {
            true if self.choices.one_in(8) => awkward(ty.dtype, self.choices),
            _ => Scalar::Float(self.choices.pick(&[0.0, 1.0, 1.0, -1.0, 2.0, 0.5, 3.0, -0.25])),
        };
        self.constant(value, ty.clone())
    }

    /// An `i64` that broadcasts to the shape of `ty`: one dim's positions, or its size.
    fn position(&mut self, ty: &Type) -> Option<Value> {
        let dim = self.choices.pick_if_any(0..ty.rank())?;
        let size = ty.shape[dim].clone();
        if self.choices.one_in(3) {
            return self.push(Op::Size(size), &[]);
        }
        let positions = self.push(Op::Iota(size), &[])?;
        self.laid_along(positions, dim, ty.rank())
    }

    /// Bools of the shape of `ty` that no rounding can change.
    pub fn mask(&mut self, ty: &Type) -> Option<Value> {
        if self.choices.one_in(2) {
            return Some(self.data_param(ty.with_dtype(DType::Bool)));
        }
        let mut side = || self.position(ty).and_then(|position| self.expanded(position, ty));
        let sides = [side()?, side()?];
        let comparison = self.choices.pick(CompareOp::ALL);
        self.push(Op::Compare(comparison), &sides)
    }

    /// The vector as dim `dim` of a value whose other sizes are 1.
    pub fn laid_along(&mut self, vector: Value, dim: usize, rank: usize) -> Option<Value> {
        let ty = self.ty(vector);
        let laid = Type::new(ty.dtype, vec![1; rank]).with_size(dim, &ty.shape[0]);
        self.push(Op::Reshape(laid.shape), &[vector])
    }

    pub fn converted(&mut self, x: Value, dtype: DType) -> Option<Value> {
        if self.ty(x).dtype == dtype { Some(x) } else { self.push(Op::Convert(dtype), &[x]) }
    }

    /// `x`, broadcast to the shape of `ty`.
    pub fn expanded(&mut self, x: Value, ty: &Type) -> Option<Value> {
        match self.ty(x).shape == ty.shape {
            true => Some(x),
            false => self.push(Op::Broadcast(ty.shape.clone()), &[x]),
        }
    }
}
