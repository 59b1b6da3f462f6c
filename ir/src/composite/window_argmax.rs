//! Where each window has its peak, for max pooling.

use super::broadcast::{keep_or, zip};
use super::{Composite, Result, Sliding, Window, attribute};
use crate::BinaryOp::{Max, Sub};
use crate::CompareOp::{Eq, Ne};
use crate::typing::{Rule, ensure};
use crate::{Builder, Callee, Condition, DType, Op, ReduceOp, Shape, Size, Type, TypeError, Value};

pub(super) const NAME: &str = "window_argmax";

/// For each window over the last dims, the `i64` position of its last NaN, or else of its first largest
/// element. Positions count through those dims in row-major order.
///
/// A window may pass the edges. One that holds no element gives the position after the last.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WindowArgmax {
    /// The size of the window along each dim.
    pub taps: Vec<i64>,
    /// How it moves along each.
    pub sliding: Vec<Sliding>,
    /// How many places it takes along each.
    pub places: Shape,
}

impl WindowArgmax {
    /// The instruction that applies it.
    pub fn into_op(self) -> Op {
        Composite::WindowArgmax(self).into_op()
    }

    pub(super) fn result_type(&self, rule: &mut Rule, operands: &[&Type]) -> Result<Type> {
        let &[x] = operands else {
            return Err(TypeError::Malformed(format!("{NAME} takes 1 operand")));
        };
        let dims = self.sliding.len();
        let fits = dims > 0 && self.taps.len() == dims && self.places.len() == dims;
        ensure!(fits, Malformed, "`taps` and `sizes` need an entry for each of {dims} dims");
        Sliding::check_all(&self.sliding)?;
        Sliding::check("taps", &self.taps, 1)?;
        ensure!(x.dtype != DType::Bool, DType, "{NAME} is not defined on bools");
        ensure!(x.rank() >= dims, Shape, "{x} lacks dims");
        let result = Type::new(DType::I64, x.shape[..x.rank() - dims].iter().chain(&self.places));
        rule.legal(&result)?;
        for places in &self.places {
            rule.require(Condition::AtMost(1.into(), places.clone()), "the window has no place")?;
        }
        Ok(result)
    }

    /// The padding has the position after the last, so it loses every tie.
    pub(super) fn body(&self, b: &mut Builder, x: Value) -> Result {
        let ty = b.ty(x).clone();
        let (leading, image) = ty.shape.split_at(ty.rank() - self.sliding.len());
        let area: Size = image.iter().product();
        let positions = b.push(Op::Iota(area.clone()), &[])?;
        let positions = b.reshape(positions, &[&vec![1.into(); leading.len()], image].concat())?;
        let outside = b.push(Op::Size(area), &[])?;
        let positions = self.unfold(b, positions, outside)?;
        let lowest = Op::Const(ReduceOp::Max.identity(ty.dtype), Type::new(ty.dtype, Shape::new()));
        let lowest = b.push(lowest, &[])?;
        let values = self.unfold(b, x, lowest)?;

        // Mirrored below 0, the last NaN comes before everything else.
        let mirrored = |b: &mut Builder, positions: Value| {
            let minus_one = b.full_like(-1.0, positions)?;
            b.binary(Sub, minus_one, positions)
        };
        let peaks = b.reduce(ReduceOp::Max, values, &[0])?;
        let is_peak = zip(b, Op::Compare(Eq), &[values, peaks])?;
        let of_peaks = keep_or(b, is_peak, positions, (1_i64 << 62) as f64)?;
        let (is_nan, of_nans) = (b.compare(Ne, values, values)?, mirrored(b, positions)?);
        let candidates = zip(b, Op::Select, &[is_nan, of_nans, of_peaks])?;
        let first = b.reduce(ReduceOp::Min, candidates, &[0])?;
        let unmirrored = mirrored(b, first)?;
        let found = b.binary(Max, first, unmirrored)?;
        b.reshape(found, &[leading, &self.places].concat())
    }

    /// What the windows see of `x`, with the scalar `fill` around it. A new first dim counts the taps.
    fn unfold(&self, b: &mut Builder, mut x: Value, fill: Value) -> Result {
        let mut windows = Vec::new();
        for (number, &sliding) in self.sliding.iter().enumerate() {
            let (taps, places) = (self.taps[number], self.places[number].clone());
            let dim = b.ty(x).rank() - self.sliding.len() + number;
            let end = (&places - 1) * sliding.stride + (taps - 1) * sliding.dilation + 1;
            let after = (end - &b.ty(x).shape[dim] - sliding.padding).at_least(0);
            let [before, after] = [sliding.padding.into(), after].map(|len: Size| {
                let margin = Op::Broadcast(b.ty(x).with_size(dim, &len).shape);
                (len != 0).then(|| b.push(margin, &[fill])).transpose()
            });
            let pieces: Vec<_> = [before?, Some(x), after?].into_iter().flatten().collect();
            x = b.push(Op::Concat(dim), &pieces)?;
            windows.push(Window { sliding, taps: taps.into(), places });
        }
        b.unfold(x, &windows, 0)
    }

    pub(super) fn callee(&self) -> Callee {
        let attributes = Sliding::attributes(&self.sliding).with("taps", self.taps.clone());
        Callee { name: NAME.into(), attributes, sizes: self.places.to_vec(), handler: None }
    }

    pub(super) fn from_callee(callee: &Callee) -> Result<WindowArgmax> {
        let (taps, sliding) = (attribute(callee, "taps")?, Sliding::from_callee(callee)?);
        Ok(WindowArgmax { taps, sliding, places: callee.sizes[..].into() })
    }
}
