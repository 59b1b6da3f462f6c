//! Windows that slide over the last dims, for convolutions and pooling.

use super::{Result, attribute};
use crate::{
    Attributes, BinaryOp, Builder, Callee, DType, Op, Scalar, Shape, Size, Type, Value, ensure,
};

/// The most taps that are taken as a slice each. Beyond it a gather keeps the program small.
const MAX_SLICES: i64 = 16;

/// How a window moves along one dim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sliding {
    /// The distance from one place of the window to the next, at least 1.
    pub stride: i64,
    /// How many elements are added at each end of the dim.
    pub padding: i64,
    /// The distance between the elements that the window holds, at least 1.
    pub dilation: i64,
}

impl Sliding {
    /// The largest setting. The product of two cannot overflow.
    pub const MAX: i64 = i32::MAX as i64;

    /// Checks that each of `values`, which are of the setting `what`, is from `least` to the largest.
    #[doc(hidden)]
    pub fn check(what: &str, values: &[i64], least: i64) -> Result<()> {
        let most = Sliding::MAX;
        let are_legal = values.iter().all(|value| (least..=most).contains(value));
        ensure!(are_legal, Malformed, "the {what} {values:?} must be from {least} to {most}");
        Ok(())
    }

    pub(super) fn check_all(all: &[Sliding]) -> Result<()> {
        all.iter().try_for_each(|&Sliding { stride, padding, dilation }| {
            Sliding::check("stride", &[stride], 1)?;
            Sliding::check("padding", &[padding], 0)?;
            Sliding::check("dilation", &[dilation], 1)
        })
    }

    /// A list for each setting.
    pub(super) fn attributes(all: &[Sliding]) -> Attributes {
        let list = |setting: fn(&Sliding) -> i64| Vec::from_iter(all.iter().map(setting));
        Attributes::default()
            .with("stride", list(|own| own.stride))
            .with("padding", list(|own| own.padding))
            .with("dilation", list(|own| own.dilation))
    }

    pub(super) fn from_callee(callee: &Callee) -> Result<Vec<Sliding>> {
        let list = |name| attribute::<Vec<i64>>(callee, name);
        let settings = list("stride")?.into_iter().zip(list("padding")?).zip(list("dilation")?);
        Ok(settings
            .map(|((stride, padding), dilation)| Sliding { stride, padding, dilation })
            .collect())
    }
}

/// A window along one dim.
#[derive(Clone, Debug)]
pub struct Window {
    /// How it moves.
    pub sliding: Sliding,
    /// How many elements it holds.
    pub taps: Size,
    /// How many places it takes.
    pub places: Size,
}

impl Window {
    /// Whether its places lie side by side, so that a reshape shows them.
    pub fn tiles(&self) -> bool {
        self.taps == self.sliding.stride && self.sliding.dilation == 1
    }
}

impl Builder {
    /// What `windows` see of the last dims of `x`, which is padded already. Each of those dims then
    /// counts the places of its window, and one new dim at `axis` counts the taps, in row-major order.
    #[doc(hidden)]
    pub fn unfold(&mut self, mut x: Value, windows: &[Window], axis: usize) -> Result {
        let first = self.ty(x).rank() - windows.len();
        for (number, window) in windows.iter().enumerate() {
            // Each earlier window has added a dim.
            x = self.unfold_dim(x, first + 2 * number, window, axis + number)?;
        }
        let mut shape = self.ty(x).shape.clone();
        let taps = shape.drain(axis..axis + windows.len()).product();
        shape.insert(axis, taps);
        self.reshape(x, &shape)
    }

    /// The places of `window` along `dim`, with its taps in a new, earlier dim `axis`.
    fn unfold_dim(&mut self, x: Value, dim: usize, window: &Window, axis: usize) -> Result {
        let Window { sliding: Sliding { stride, dilation, .. }, ref taps, ref places } = *window;
        let mut shape = self.ty(x).with_size(dim, places).shape;
        let consecutive = match taps.as_const() {
            _ if window.tiles() => self.narrow(x, dim, 0.into(), places * taps)?,
            Some(taps @ ..=MAX_SLICES) => {
                shape.insert(axis, 1.into());
                let mut slices = Vec::new();
                for tap in 0..taps {
                    let (start, len) = ((tap * dilation).into(), places.clone());
                    let slice = self.push(Op::Slice { dim, start, len, step: stride }, &[x])?;
                    slices.push(self.reshape(slice, &shape)?);
                }
                return self.push(Op::Concat(axis), &slices);
            }
            _ => {
                let positions = self.tap_positions(window)?;
                let positions = self.along(positions, dim, shape.len())?;
                let all = self.ty(x).with_size(dim, places * taps).shape;
                let positions = self.push(Op::Broadcast(all), &[positions])?;
                self.push(Op::Gather(dim), &[x, positions])?
            }
        };
        shape.insert(dim + 1, taps.clone());
        let mut order: Vec<_> = (0..shape.len()).collect();
        order[axis..=dim + 1].rotate_right(1);
        let split = self.reshape(consecutive, &shape)?;
        self.permute(split, &order)
    }

    /// The position that each tap reads at each place, as `[places, taps]`.
    fn tap_positions(&mut self, Window { sliding, taps, places }: &Window) -> Result {
        let shape = Shape::from_iter([places.clone(), taps.clone()]);
        let mut multiples = |dim: usize, step: i64| {
            let counts = self.push(Op::Iota(shape[dim].clone()), &[])?;
            let ty = Type::new(DType::I64, [&shape[dim]]);
            let step = self.push(Op::Const(Scalar::Int(step), ty), &[])?;
            let multiples = self.binary(BinaryOp::Mul, counts, step)?;
            let multiples = self.along(multiples, dim, 2)?;
            self.push(Op::Broadcast(shape.clone()), &[multiples])
        };
        let (starts, offsets) = (multiples(0, sliding.stride)?, multiples(1, sliding.dilation)?);
        self.binary(BinaryOp::Add, starts, offsets)
    }
}
