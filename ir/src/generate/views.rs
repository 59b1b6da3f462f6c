//! The steps that rearrange one value.

use super::generator::{Generator, MAX_RANK};
use crate::{Blocks, Op, Shape, Size, Symbol, Value};

impl Generator<'_> {
    /// Stretches dims of size 1, and may add a leading dim.
    pub fn broadcast(&mut self, x: Value) -> Option<Value> {
        let mut ty = self.ty(x);
        if ty.rank() < MAX_RANK && (self.choices.one_in(2) || !ty.shape.contains(&1.into())) {
            ty.shape.insert(0, 1.into());
        }
        for dim in 0..ty.rank() {
            if ty.shape[dim] == 1 {
                ty.shape[dim] = self.extent(self.room(&ty)).into();
            }
        }
        self.push(Op::Broadcast(ty.shape), &[x])
    }

    pub fn permute(&mut self, x: Value) -> Option<Value> {
        let mut order: Vec<_> = (0..self.ty(x).rank()).collect();
        self.choices.shuffle(&mut order);
        if order.is_sorted() {
            order.reverse();
        }
        if order.len() > 1 { self.push(Op::Permute(order.into()), &[x]) } else { None }
    }

    /// Cuts the last dim in two, and transposes each part as a matrix of its own shape.
    pub fn permute_blocks(&mut self, x: Value) -> Option<Value> {
        let size = self.ty(x).shape.pop()?;
        let cut = self.cut(&size);
        let mut shapes = [size - &cut, cut].map(|len| Shape::from_elem(len, 1));
        shapes.iter_mut().for_each(|shape| self.split_a_dim(shape));
        self.push(Blocks { shapes: shapes.into(), order: [1, 0][..].into() }.into_op(), &[x])
    }

    /// Merges neighbouring dims, splits dims, or both, which regroups them.
    pub fn reshape(&mut self, x: Value) -> Option<Value> {
        let mut shape = self.ty(x).shape;
        for _ in 0..self.choices.below(3).min(shape.len().saturating_sub(1)) {
            let dim = self.choices.below(shape.len() - 1);
            let inner = shape.remove(dim + 1);
            shape[dim] = &shape[dim] * inner;
        }
        for _ in 0..self.choices.below(3).min(MAX_RANK.saturating_sub(shape.len())) {
            self.split_a_dim(&mut shape);
        }
        if self.choices.one_in(4) {
            shape.retain(|size| *size != 1);
        }
        self.push(Op::Reshape(shape), &[x])
    }

    fn split_a_dim(&mut self, shape: &mut Shape) {
        let Some(dim) = self.choices.pick_if_any(0..shape.len()) else {
            return shape.push(1.into());
        };
        let symbols = (0..self.size_limits.len() as u32).map(|number| Size::var(Symbol(number)));
        let factors = (1..=70).map(Size::from).chain(symbols);
        let splits = factors.filter_map(|factor| Some([shape[dim].exact_div(&factor)?, factor]));
        let mut parts = self.choices.pick_if_any(splits).expect("1 divides every size");
        self.choices.shuffle(&mut parts);
        shape.remove(dim);
        shape.insert_many(dim, parts);
    }

    pub fn slice(&mut self, x: Value) -> Option<Value> {
        let dim = self.dim(x)?;
        let size = self.ty(x).shape[dim].clone();
        let start = if self.choices.one_in(3) { 0.into() } else { self.cut(&size) };
        let step = self.choices.pick(&[1, 1, 1, 2, 2, 3, 7]);
        let mut len = (size - &start).ceil_div(step);
        if self.choices.one_in(2) {
            len = len.at_most(self.choices.between(1, self.largest(&len)));
        }
        self.push(Op::Slice { dim, start, len, step }, &[x])
    }

    /// Overwrites part of `x`: with other values, or with a function of what is there.
    pub fn update(&mut self, x: Value) -> Option<Value> {
        let (mut window, mut views) = (x, Vec::new());
        for _ in 0..self.choices.between(1, 3) {
            let steps =
                [Self::slice, Self::slice, Self::permute, Self::reshape, Self::permute_blocks];
            let step = self.choices.pick(&steps);
            window = step(self, window)?;
            views.push(self.builder.graph().def(window)?.op.clone());
        }
        let values = match self.choices.one_in(2) {
            true => self.binary(window).filter(|&y| self.ty(y) == self.ty(window))?,
            false => self.operand(&self.ty(window))?,
        };
        self.push(Op::Update(views), &[x, values])
    }

    pub fn identity(&mut self, x: Value) -> Option<Value> {
        let op = self.choices.pick(&[Op::Copy, Op::Barrier]);
        self.push(op, &[x])
    }

    /// A position in the first half of a dim of this size.
    pub fn cut(&mut self, size: &Size) -> Size {
        match self.choices.one_in(2) {
            true => size.floor_div(2),
            false => size.at_most(self.choices.between(0, self.largest(size) / 2)),
        }
    }

    /// A flip, a sort or a running sum.
    pub fn along_a_dim(&mut self, x: Value) -> Option<Value> {
        let dim = self.dim(x)?;
        // Which of two close numbers is the larger may differ in a smooth graph.
        let other = if self.is_exact() { Op::Argsort(dim) } else { Op::Flip(dim) };
        let op = self.choices.pick(&[Op::Flip(dim), other, Op::Cumsum(dim)]);
        self.push(op, &[x])
    }
}
