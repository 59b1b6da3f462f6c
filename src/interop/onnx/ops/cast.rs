//! Changing dtypes, with or without a scale.

use super::{along, axis, wide};
use crate::error::{Result, ensure};
use crate::interop::onnx::attributes::NodeReader;
use crate::interop::onnx::graph::{Args, Operation};
use crate::interop::onnx::import::Role;
use crate::interop::onnx::known::Known;
use crate::interop::onnx::pattern::{self, noting};
use crate::interop::onnx::value::Value;
use crate::{DType, Tensor};

const LARGEST_E5M2: f64 = 57344.0;
/// Halfway from the largest `f8e4m3` to where the next would be.
const E4M3_OVERFLOW: f64 = 464.0;

pub(super) fn define(node: &mut NodeReader) -> Option<Operation> {
    Some(match node.op_type() {
        "Cast" => {
            let (to, saturates) = (node.dtype("to"), saturates(node));
            node.required("to", to.map(drop));
            Operation::single(1..=1, move |args| {
                cast(args.value(0)?, to.unwrap_or(DType::F32), saturates)
            })
        }
        "CastLike" => {
            let saturates = saturates(node);
            Operation::single(2..=2, move |args| {
                cast(args.value(0)?, args.value(1)?.dtype(), saturates)
            })
        }
        "QuantizeLinear" => {
            let (grid, saturates) = (Grid::read(node), saturates(node));
            let precision = node.dtype("precision");
            Operation::single(2..=3, move |args| {
                let (x, zero) = (args.tensor(0)?, args.get(2));
                let dtype = zero.map(Value::dtype).or(grid.output).unwrap_or(DType::U8);
                let precision = precision.unwrap_or(args.value(1)?.dtype());
                let [scale, zero] = grid.scale_and_zero(args)?;
                let steps = wide(&x.to(precision)?.div(scale.to(precision)?)?)?;
                quantized(&steps, &zero, dtype, saturates)
            })
        }
        "DequantizeLinear" => {
            let grid = Grid::read(node);
            Operation::single(2..=3, move |args| {
                let [scale, zero] = grid.scale_and_zero(args)?;
                let steps = args.tensor(0)?.to(DType::F32)?.sub(zero)?;
                steps.mul(scale.to(DType::F32)?)?.to(grid.output.unwrap_or(scale.dtype()))
            })
        }
        "DynamicQuantizeLinear" => Operation::new(1..=1, |args| {
            let x = args.tensor(0)?;
            let all = x.flatten(0, -1)?;
            let (low, high) =
                (all.amin(&[0], false)?.clamp_max(0)?, all.amax(&[0], false)?.clamp_min(0)?);
            let scale = high.sub(&low)?.div(255)?;
            let scale = scale.r#where(&scale.ne(0)?, 1)?;
            let zero = low.neg()?.div(&scale)?.clamp(0, 255)?.round()?;
            let levels = quantized(&x.div(&scale)?, &zero, DType::U8, true)?;
            Ok(vec![levels.into(), scale.into(), zero.to(DType::U8)?.into()])
        }),
        _ => return None,
    })
}

fn saturates(node: &mut NodeReader) -> bool {
    // It applies only to a dtype that is refused.
    node.ignore(&["round_mode"]);
    node.flag("saturate", true)
}

fn cast(x: &Value, dtype: DType, saturates: bool) -> Result<Value> {
    if x.dtype() == dtype {
        return Ok(x.clone());
    }
    let known = x.known().filter(|_| !matches!(dtype, DType::F8E4M3 | DType::F8E5M2));
    match known.and_then(|x| Known::map([x], dtype, |[number]| Some(number.clone()))) {
        Some(known) => Ok(known.into()),
        None => {
            Ok(noting(converted(&x.tensor()?, dtype, saturates)?, pattern::converted(x, dtype)))
        }
    }
}

fn converted(x: &Tensor, dtype: DType, saturates: bool) -> Result<Tensor> {
    let exact = || x.to(if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 });
    match (dtype, saturates) {
        (DType::F8E5M2, true) => exact()?.clamp(-LARGEST_E5M2, LARGEST_E5M2)?.to(dtype),
        (DType::F8E4M3, false) => {
            exact()?.masked_fill(&exact()?.abs()?.gt(E4M3_OVERFLOW)?, f64::NAN)?.to(dtype)
        }
        _ => x.to(dtype),
    }
}

fn quantized(steps: &Tensor, zero: &Tensor, dtype: DType, saturates: bool) -> Result<Tensor> {
    if dtype.is_float() {
        return converted(&steps.add(zero)?, dtype, saturates);
    }
    let most = if dtype == DType::U8 { 255 } else { i64::MAX >> (64 - 8 * dtype.bytes()) };
    let least = if dtype == DType::U8 { 0 } else { -most - 1 };
    steps.round()?.add(zero)?.clamp(least as f64, most as f64)?.to(dtype)
}

/// How a scale and a zero point are spread over a tensor.
#[derive(Clone, Copy)]
struct Grid {
    dim: i64,
    block: i64,
    output: Option<DType>,
}

impl Grid {
    fn read(node: &mut NodeReader) -> Grid {
        node.takes(Role::Statistic, &[1, 2]);
        let (dim, block) =
            (node.int("axis").unwrap_or(1), node.amount("block_size", 0).unwrap_or(0));
        Grid { dim, block, output: node.dtype("output_dtype") }
    }

    /// Both broadcast to the first input, and the zero point is `f32`.
    fn scale_and_zero(self, args: &Args) -> Result<[Tensor; 2]> {
        let x = args.tensor(0)?;
        let spread = |own: Tensor| {
            if self.block == 0 && own.numel() == 1 {
                return own.reshape([0; 0]);
            }
            let dim = axis(self.dim, x.rank())?;
            if self.block == 0 {
                return along(&own, dim, x.rank());
            }
            ensure!(
                own.rank() == x.rank(),
                Shape,
                "the scale of blocks must have the input's rank"
            );
            own.index_select(
                self.dim,
                &Tensor::arange(x.size(self.dim)?)?.floor_divide(self.block)?,
            )
        };
        let zero = args.optional(2)?.map(|zero| spread(zero.to(DType::F32)?)).transpose()?;
        Ok([spread(args.tensor(1)?)?, zero.unwrap_or(0.into())])
    }
}
