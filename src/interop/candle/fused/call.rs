//! One call of a fused op: the checks that all share, and errors that name the op and its operands.

use candle_core::{DType, Error, Result, Tensor};

use crate::ErrorKind;
use crate::interop::candle::{forward, graph, wrap};
use crate::interop::host::Function;

pub struct Call<'a> {
    op: &'static str,
    operands: &'a [&'a Tensor],
}

impl<'a> Call<'a> {
    /// Fails unless every operand is on the CPU.
    pub fn new(op: &'static str, operands: &'a [&'a Tensor]) -> Result<Self> {
        let call = Call { op, operands };
        if let Some(operand) = operands.iter().find(|operand| !operand.device().is_cpu()) {
            let device = operand.device().location();
            let cause = format!("an operand is on {device:?}, but all must be on the CPU");
            return Err(call.refusal(ErrorKind::Device, &cause));
        }
        Ok(call)
    }

    /// [`Call::new`], for operands that must all have the same float dtype.
    pub fn of_floats(op: &'static str, operands: &'a [&'a Tensor]) -> Result<Self> {
        let call = Call::new(op, operands)?;
        call.check_float(operands[0])?;
        if operands.iter().any(|operand| operand.dtype() != operands[0].dtype()) {
            return Err(call.refusal(ErrorKind::DType, "the dtypes differ"));
        }
        Ok(call)
    }

    pub fn check_float(&self, operand: &Tensor) -> Result<()> {
        match operand.dtype() {
            DType::F16 | DType::BF16 | DType::F32 | DType::F64 => Ok(()),
            other => {
                let cause = format!("{} is not f16, bf16, f32 or f64", other.as_str());
                Err(self.refusal(ErrorKind::DType, &cause))
            }
        }
    }

    pub fn check_shape(&self, fits: bool, cause: &str) -> Result<()> {
        if fits { Ok(()) } else { Err(self.refusal(ErrorKind::Shape, cause)) }
    }

    /// The sizes of `operand`, which must have rank `N`. `name` is for the error.
    pub fn dims<const N: usize>(&self, operand: &Tensor, name: &str) -> Result<[usize; N]> {
        let refuse = |_| self.refusal(ErrorKind::Shape, &format!("`{name}` must have rank {N}"));
        operand.dims().try_into().map_err(refuse)
    }

    /// The size of the last dim of the first operand.
    pub fn width(&self) -> Result<usize> {
        let width = self.operands[0].dims().last().copied();
        width.ok_or_else(|| self.refusal(ErrorKind::Shape, "a scalar has no last dim"))
    }

    /// The one output of `function`, joined to candle's graph.
    pub fn run(&self, function: &Function, inputs: &[&Tensor]) -> Result<Tensor> {
        let (outputs, saved) = forward(function, inputs).map_err(|error| self.blamed(error))?;
        Ok(graph::attach(inputs, outputs, saved)?.remove(0))
    }

    pub fn refusal(&self, kind: ErrorKind, cause: &str) -> Error {
        self.blamed(crate::Error::new(kind, cause))
    }

    fn blamed(&self, error: crate::Error) -> Error {
        let describe = |x: &&Tensor| format!("{}{:?}", x.dtype().as_str(), x.dims());
        wrap(error.within(self.op, self.operands.iter().map(describe)))
    }
}
