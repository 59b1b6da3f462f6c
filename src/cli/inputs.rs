//! A value for each parameter: from a file, a constant, or random.

use std::path::{Path, PathBuf};

use cranegrad_ir::passes::{InlineCalls, Pass};
use cranegrad_ir::{DType, DTypeKind, Graph, Op, Scalar};

use super::failure::{Result, Status};
use super::names;
use super::output::list;
use super::sizes::{self, SizeArgs};
use super::source::Source;
use crate::interop::onnx::Tensors;
use crate::library::safetensors;
use crate::runtime::memory::Array;
use crate::{Generator, Tensor};

/// Random integers that are no indices stay below this.
const INTEGER_BOUND: i64 = 10;

#[derive(clap::Args)]
pub(super) struct Inputs {
    /// A safetensors file, whose tensors go to the parameters of the same names. May be repeated
    #[arg(short, long = "inputs", value_name = "FILE")]
    inputs: Vec<PathBuf>,
    /// Fill parameters with constants, as in rate=0.01,mask=true
    #[arg(long, value_delimiter = ',', value_name = "NAME=VALUE,...", value_parser = assignment)]
    fill: Vec<(String, Scalar)>,
    /// Draw the parameters that the files lack at random, as all are with no file
    #[arg(long)]
    random: bool,
    /// The seed of random inputs
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The interval of random floats
    #[arg(long, default_value = "-1..1", value_name = "LOW..HIGH")]
    #[arg(allow_hyphen_values = true, value_parser = interval)]
    range: (f64, f64),
    #[command(flatten)]
    sizes: SizeArgs,
}

fn assignment(text: &str) -> Result<(String, Scalar), &'static str> {
    let parsed = text.split_once('=').and_then(|(name, value)| {
        let exact = value.parse().map(Scalar::Bool).ok().or(value.parse().map(Scalar::Int).ok());
        Some((name.into(), exact.or(value.parse().map(Scalar::Float).ok())?))
    });
    parsed.ok_or("expected a name and a number or a bool, as in rate=0.01")
}

fn interval(text: &str) -> Result<(f64, f64), &'static str> {
    let ends =
        text.split_once("..").and_then(|(low, high)| low.parse().ok().zip(high.parse().ok()));
    ends.filter(|&(low, high): &(f64, f64)| low <= high && (high - low).is_finite())
        .ok_or("expected two finite numbers in order, as in 0.5..2")
}

impl Inputs {
    /// The program at `path`, and the tensors of the input files.
    pub fn open(&self, path: &Path) -> Result<(Source, Tensors)> {
        let mut tensors = Tensors::new();
        for file in &self.inputs {
            tensors.extend(safetensors::load(file)?);
        }
        let source = Source::read(path, &self.sizes, &tensors)?;
        source.check_calls(true)?;
        Ok((source, tensors))
    }

    /// The inputs and the values of the symbols, which are `default_size` if nothing says otherwise.
    pub fn bind(
        &self,
        source: &Source,
        tensors: &Tensors,
        default_size: i64,
    ) -> Result<(Vec<Array>, Vec<i64>)> {
        let (graph, names) = (&source.graph, &source.names.params);
        let mut constants = vec![None; names.len()];
        for (name, value) in &self.fill {
            constants[names::position(names, name, "--fill")?] = Some(*value);
        }
        let stored = names.iter().zip(&constants).map(|(name, constant)| {
            let tensor = tensors.get(name).or(source.stored.get(name));
            tensor.filter(|_| constant.is_none()).map(array_of).transpose()
        });
        let stored = stored.collect::<crate::Result<Vec<_>>>()?;
        let sizes = self.sizes.resolve(source, &stored, default_size)?;

        let bounds = index_bounds(&InlineCalls.run(graph)?, &sizes);
        let random = Generator::new(self.seed)?;
        let mut arrays = Vec::new();
        for (position, (&param, stored)) in graph.params().iter().zip(stored).enumerate() {
            let (name, ty, random) = (&names[position], graph.ty(param), random.split()?);
            let dims = ty.dims_at(&sizes).expect("the sizes were checked");
            let misfit = |cause| Err(Status::Inputs.because(cause).at(source.declaration(param)));
            arrays.push(match (stored, constants[position]) {
                (Some(array), _) if array.dtype() == ty.dtype && array.dims() == &dims[..] => array,
                (Some(array), _) => {
                    let (found, sizes) = (array.ty(), sizes::with(&sizes));
                    return misfit(format!("the tensor `{name}` is {found}, not {ty}{sizes}"));
                }
                (_, Some(value)) if !holds(ty.dtype, value) => {
                    return misfit(format!("--fill: `{name}` is {ty}, which cannot hold {value}"));
                }
                (_, Some(value)) => {
                    let bits = value.convert(ty.dtype).to_bits(ty.dtype);
                    Array::from_fn(ty.dtype, &dims, |_| bits)?
                }
                _ if self.inputs.is_empty() || self.random => {
                    array_of(&self.draw(&random, ty.dtype, &dims, bounds[position])?)?
                }
                _ => {
                    let known = list(tensors.keys());
                    return misfit(format!(
                        "there is no tensor `{name}` among [{known}]; give it with --fill, or add --random"
                    ));
                }
            });
        }
        Ok((arrays, sizes))
    }

    fn draw(
        &self,
        random: &Generator,
        dtype: DType,
        dims: &[usize],
        bound: Option<i64>,
    ) -> crate::Result<Tensor> {
        let fraction = random.uniform(dims.iter().copied(), DType::F64)?;
        let (low, high) = self.range;
        // No integer is drawn that the dtype would wrap.
        let most = i64::MAX >> (64 - 8 * dtype.bytes());
        match dtype.kind() {
            DTypeKind::Bool => fraction.lt(0.5),
            DTypeKind::Int => fraction.mul(bound.unwrap_or(INTEGER_BOUND).min(most))?.to(dtype),
            _ => fraction.mul(high - low)?.add(low)?.to(dtype),
        }
    }
}

/// Whether `dtype` can hold `value`. Only a float may round.
fn holds(dtype: DType, value: Scalar) -> bool {
    dtype.is_float() || value.convert(dtype).to_f64() == value.to_f64()
}

fn array_of(tensor: &Tensor) -> crate::Result<Array> {
    tensor.variable()?.lazy.array()
}

/// For each parameter that is used as an index, the least size that it indexes.
fn index_bounds(graph: &Graph, sizes: &[i64]) -> Vec<Option<i64>> {
    let mut bounds = vec![None; graph.value_count()];
    for inst in graph.insts().iter().rev() {
        let (index, bound) = match inst.op {
            ref op if let Some(dim) = op.indexed_dim() => {
                (inst.operands[1], graph.ty(inst.operands[0]).shape[dim].at(sizes))
            }
            ref op if op.is_view() || matches!(op, Op::Convert(_) | Op::Copy) => {
                (inst.operands[0], bounds[inst.result().index()])
            }
            // An ONNX model chooses between an index and that index counted from the end.
            Op::Select => (inst.operands[1], bounds[inst.result().index()]),
            _ => continue,
        };
        bounds[index.index()] = bounds[index.index()].into_iter().chain(bound).min();
    }
    bounds
}
