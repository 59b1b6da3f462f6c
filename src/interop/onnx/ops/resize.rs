//! `Resize`, one dim at a time.

use super::{along, axes};
use crate::error::{Result, ensure};
use crate::interop::onnx::attributes::NodeReader;
use crate::interop::onnx::graph::{Args, Operation};
use crate::interop::onnx::import::Role;
use crate::interop::onnx::known::{Known, Number, constant};
use crate::{DType, Size, Tensor};

/// The most input elements that one output may mix along a dim.
const MAX_TAPS: f64 = 65536.0;

/// The weight of an element, by its distance from the place that is sampled.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Filter {
    Nearest,
    Linear,
    /// With its coefficient.
    Cubic(f64),
}

/// Where an output's position lies in the input.
#[derive(Clone, Copy, PartialEq)]
enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    CropAndResize,
}

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
}

#[derive(Clone, Copy)]
enum Aspect {
    Stretch,
    NotLarger,
    NotSmaller,
}

struct Resize {
    dims: Option<Vec<i64>>,
    filter: Filter,
    coordinates: Coordinates,
    rounding: Rounding,
    aspect: Aspect,
    is_antialiased: bool,
    excludes_outside: bool,
    outside: f64,
}

/// What becomes of one dim.
struct Change {
    dim: usize,
    size: Size,
    /// Unless it is the ratio of the sizes.
    scale: Option<f64>,
    /// The part of the input that is kept, as fractions.
    region: [f64; 2],
}

pub(super) fn define(node: &mut NodeReader) -> Option<Operation> {
    use Coordinates::*;
    (node.op_type() == "Resize").then_some(())?;
    let cubic = Filter::Cubic(node.float("cubic_coeff_a").unwrap_or(-0.75));
    let coordinates = [
        ("half_pixel", HalfPixel),
        ("half_pixel_symmetric", HalfPixelSymmetric),
        ("pytorch_half_pixel", PytorchHalfPixel),
        ("align_corners", AlignCorners),
        ("asymmetric", Asymmetric),
        ("tf_crop_and_resize", CropAndResize),
    ];
    let roundings = [
        ("round_prefer_floor", Rounding::HalfDown),
        ("round_prefer_ceil", Rounding::HalfUp),
        ("floor", Rounding::Down),
        ("ceil", Rounding::Up),
    ];
    let aspects = [
        ("stretch", Aspect::Stretch),
        ("not_larger", Aspect::NotLarger),
        ("not_smaller", Aspect::NotSmaller),
    ];
    let resize = Resize {
        dims: node.longs("axes"),
        filter: node.choice(
            "mode",
            &[("nearest", Filter::Nearest), ("linear", Filter::Linear), ("cubic", cubic)],
        ),
        coordinates: node.choice("coordinate_transformation_mode", &coordinates),
        rounding: node.choice("nearest_mode", &roundings),
        aspect: node.choice("keep_aspect_ratio_policy", &aspects),
        is_antialiased: node.flag("antialias", false),
        excludes_outside: node.flag("exclude_outside", false),
        outside: node.float("extrapolation_value").unwrap_or(0.0),
    };
    if resize.coordinates == AlignCorners && has_unclear_corners(node) {
        node.refuse("`align_corners` and scales that may be fractions");
    }
    node.takes(Role::Setting, &[1, 2, 3]);
    Some(Operation::single(1..=4, move |args| resize.apply(args)))
}

/// From opset 19 an output's size may be a fraction, and ONNX's releases differ on whether the last corner is
/// at that or at the rounded size. PyTorch always means the rounded one.
fn has_unclear_corners(node: &NodeReader) -> bool {
    let is_whole = |scale: &Number| scale.fixed().is_some_and(|own| own.to_f64().fract() == 0.0);
    let are_whole = |scales: &Known| scales.elements.iter().all(is_whole);
    let is_exact =
        node.facts(2).is_none_or(|scales| scales.constant.as_ref().is_some_and(are_whole));
    node.opset() >= 19 && !node.is_from_pytorch() && !is_exact
}

impl Filter {
    /// Beyond this distance, the weight is 0.
    pub fn radius(self) -> f64 {
        if let Filter::Cubic(_) = self { 2.0 } else { 1.0 }
    }

    pub fn weights(self, offsets: &Tensor) -> Result<Tensor> {
        let x = offsets.abs()?;
        let Filter::Cubic(a) = self else { return x.neg()?.add(1)?.clamp_min(0) };
        let near = x.mul(a + 2.0)?.sub(a + 3.0)?.mul(x.square()?)?.add(1)?;
        let far = x.sub(5)?.mul(&x)?.add(8)?.mul(&x)?.sub(4)?.mul(a)?;
        near.r#where(&x.le(1)?, far.r#where(&x.lt(2)?, 0)?)
    }
}

impl Resize {
    fn apply(&self, args: &Args) -> Result<Tensor> {
        let input = args.tensor(0)?;
        let mut x = match self.filter {
            Filter::Nearest => input.clone(),
            _ => input.to(if input.dtype() == DType::F64 { DType::F64 } else { DType::F32 })?,
        };
        let mut outsides = Vec::new();
        // The last dim is the dearest to gather along, so it goes while there are few rows.
        for change in self.changes(args, &input)?.iter().rev() {
            let own = &input.sizes()[change.dim];
            if constant(&(own - &change.size)) == Some(0)
                && change.scale.is_none_or(|own| own == 1.0)
                && change.region == [0.0, 1.0]
            {
                continue;
            }
            let places = self.places(change, own)?;
            if self.coordinates == Coordinates::CropAndResize {
                let is_outside = places.lt(0)?.logical_or(places.gt((own - 1).to_tensor()?)?)?;
                outsides.push(along(&is_outside, change.dim, x.rank())?);
            }
            x = match self.filter {
                Filter::Nearest => self.nearest(&x, change, &places)?,
                _ => self.mixed(&x, change, &places)?,
            };
        }
        let x =
            outsides.iter().try_fold(x, |x, is_outside| x.masked_fill(is_outside, self.outside))?;
        let is_rounded = x.dtype().is_float() && !input.dtype().is_float();
        if is_rounded { x.round()? } else { x }.to(input.dtype())
    }

    fn changes(&self, args: &Args, x: &Tensor) -> Result<Vec<Change>> {
        let floats = |position| args.get(position).map_or(Ok(Vec::new()), |own| own.floats());
        let (scales, sizes) = (floats(2)?, args.get(3).map_or(Ok(Vec::new()), |own| own.sizes())?);
        ensure!(scales.is_empty() != sizes.is_empty(), Argument, "it needs either scales or sizes");
        let count = self.dims.as_ref().map_or(x.rank(), Vec::len);
        ensure!(scales.len() + sizes.len() == count, Shape, "it needs {count} scales or sizes");
        let (dims, own) = (axes(self.dims.as_deref(), count, x.rank())?, x.sizes());
        let mut region = [vec![0.0; count], vec![1.0; count]].concat();
        if self.coordinates == Coordinates::CropAndResize {
            region = floats(1)?;
            ensure!(region.len() == 2 * count, Shape, "its region needs {} numbers", 2 * count);
        }
        let ratios = || {
            dims.iter().zip(&sizes).map(|(&dim, size)| size.get() as f64 / own[dim].get() as f64)
        };
        let common = match self.aspect {
            Aspect::Stretch => None,
            Aspect::NotLarger => ratios().reduce(f64::min),
            Aspect::NotSmaller => ratios().reduce(f64::max),
        };
        let change = |(number, &dim): (usize, &usize)| {
            let (size, scale) = match (scales.get(number), common) {
                (Some(&scale), _) => (scaled(&own[dim], scale)?, Some(scale)),
                (None, Some(scale)) => {
                    (((own[dim].get() as f64 * scale + 0.5) as i64).into(), Some(scale))
                }
                (None, None) => (sizes[number].clone(), None),
            };
            Ok(Change { dim, size, scale, region: [region[number], region[number + count]] })
        };
        dims.iter().enumerate().map(change).collect()
    }

    /// For each position of the output, where it lies in the input, which has the size `own`. They are `f64`.
    fn places(&self, Change { size, scale, region, .. }: &Change, own: &Size) -> Result<Tensor> {
        let float = |size: &Size| size.to_tensor()?.to(DType::F64);
        let (positions, new, old) =
            (Tensor::arange(size)?.to(DType::F64)?, float(size)?, float(own)?);
        let unrounded = scale.map_or(Ok(new.clone()), |scale| old.mul(scale))?;
        let shrunk =
            |x: &Tensor| scale.map_or_else(|| x.mul(&old)?.div(&new), |scale| x.div(scale));
        let centres = || shrunk(&positions.add(0.5)?)?.sub(0.5);
        let spread = || positions.mul(old.sub(1)?)?.div(new.sub(1)?.clamp_min(1)?);
        match self.coordinates {
            Coordinates::HalfPixel => centres(),
            Coordinates::HalfPixelSymmetric => {
                centres()?.add(old.sub(old.mul(&new)?.div(unrounded)?)?.mul(0.5)?)
            }
            Coordinates::PytorchHalfPixel => centres()?.r#where(&new.gt(1)?, 0),
            Coordinates::AlignCorners => spread(),
            Coordinates::Asymmetric => shrunk(&positions),
            Coordinates::CropAndResize => {
                let within = spread()?.r#where(&new.gt(1)?, old.sub(1)?.mul(0.5)?)?;
                within.mul(region[1] - region[0])?.add(old.sub(1)?.mul(region[0])?)
            }
        }
    }

    fn nearest(
        &self,
        x: &Tensor,
        Change { dim, size, scale, .. }: &Change,
        places: &Tensor,
    ) -> Result<Tensor> {
        let (dim, own) = (*dim as i64, &x.sizes()[*dim]);
        let is_plain =
            (self.coordinates, self.rounding) == (Coordinates::Asymmetric, Rounding::Down);
        let factor = scale.filter(|scale| scale.fract() == 0.0).map(|scale| scale as i64);
        let ratio = constant(size)
            .zip(constant(own))
            .filter(|&(new, old)| old > 0 && new % old == 0 && scale.is_none());
        if let Some(factor) = factor.or(ratio.map(|(new, old)| new / old)).filter(|_| is_plain) {
            let mut shape = x.sizes();
            shape.insert(dim as usize + 1, factor.into());
            return x.unsqueeze(dim + 1)?.expand(shape)?.flatten(dim, dim + 1);
        }
        let positions = match self.rounding {
            Rounding::HalfDown => places.sub(0.5)?.ceil()?,
            Rounding::HalfUp => places.add(0.5)?.floor()?,
            Rounding::Down => places.floor()?,
            Rounding::Up => places.ceil()?,
        };
        x.index_select(dim, &positions.to(DType::I64)?.clamp(0, (own - 1).to_tensor()?)?)
    }

    fn mixed(
        &self,
        x: &Tensor,
        Change { dim, size, scale, .. }: &Change,
        places: &Tensor,
    ) -> Result<Tensor> {
        let own = &x.sizes()[*dim];
        let ratio = || scale.unwrap_or_else(|| size.get() as f64 / own.get() as f64);
        let stretch = if self.is_antialiased { ratio().min(1.0) } else { 1.0 };
        let reach = (self.filter.radius() / stretch).ceil();
        let is_near = reach <= MAX_TAPS / 2.0;
        ensure!(is_near, Limit, "it would mix over {MAX_TAPS} elements into one");
        let taps = Tensor::arange(2 * reach as i64)?.sub(reach as i64 - 1)?.unsqueeze(1)?;
        let (positions, last) =
            (places.floor()?.to(DType::I64)?.add(taps)?, (own - 1).to_tensor()?);
        let mut weights = self.filter.weights(&positions.sub(places)?.mul(stretch)?)?;
        if self.excludes_outside {
            weights = weights.r#where(&positions.ge(0)?.logical_and(positions.le(&last)?)?, 0)?;
        }
        let weights = weights.div(weights.sum(&[0], true)?)?.to(x.dtype())?;
        let (mut shape, dim) = (x.sizes(), *dim);
        shape.splice(dim..=dim, positions.sizes());
        let taken = x
            .index_select(dim as i64, &positions.clamp(0, last)?.flatten(0, 1)?)?
            .reshape(shape)?;
        let later = std::iter::repeat_n(Size::from(1), x.rank() - 1 - dim);
        taken
            .mul(weights.reshape(weights.sizes().into_iter().chain(later))?)?
            .sum(&[dim as i64], false)
    }
}

/// `size` times `scale`, rounded down. It stays dynamic for a scale that is a short binary fraction.
fn scaled(size: &Size, scale: f64) -> Result<Size> {
    const UNIT: f64 = 1024.0;
    ensure!(scale > 0.0 && scale < 1e9, Argument, "{scale} is no scale");
    Ok(match (scale * UNIT).fract() == 0.0 {
        true if scale.fract() == 0.0 => size * scale as i64,
        true => size * (scale * UNIT) as i64 / UNIT as i64,
        // As ONNX Runtime does, in `f32`.
        false => ((size.get() as f32 * scale as f32) as i64).into(),
    })
}
