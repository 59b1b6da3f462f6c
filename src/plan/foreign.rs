//! The code of opaque calls. Nothing that it does is trusted.

use std::any::{Any, TypeId};
use std::panic::{AssertUnwindSafe, catch_unwind};

use cranegrad_ir::{Call, CallKind, Handler, HandlerError, Literal, Type};

use crate::error::{Result, ensure, error};
use crate::memory::Array;

/// From the operands, the saved sizes and the types that were declared, to row-major results.
type Body = dyn Fn(&[Array], &[i64], &[Type]) -> Result<Vec<Array>> + Send + Sync;

pub(crate) struct Foreign {
    pub name: String,
    body: Box<Body>,
    pub definition: Option<TypeId>,
    /// How to trace it over a batch. A plan has no use for that.
    pub vmap: Option<Box<dyn Any + Send + Sync>>,
}

impl Foreign {
    pub fn new(
        name: String,
        body: impl Fn(&[Array], &[i64], &[Type]) -> Result<Vec<Array>> + Send + Sync + 'static,
    ) -> Foreign {
        Foreign { name, body: Box::new(body), definition: None, vmap: None }
    }

    /// Runs the opaque `call`, with symbol `n` at `symbols[n]`.
    pub fn call(call: &Call, operands: &[Array], symbols: &[i64]) -> Result<Vec<Array>> {
        let name = &call.callee.name;
        let (CallKind::Opaque { results, .. }, Some(foreign)) =
            (&call.kind, call.handler::<Foreign>())
        else {
            return Err(error!(Argument, "the call has no code").in_op(name, None::<&str>));
        };
        let illegal =
            || error!(Shape, "the sizes {symbols:?} are illegal").in_op(name, None::<&str>);
        let concrete = |ty: &Type| {
            let dims = ty.dims_at(symbols).ok_or_else(illegal)?;
            Ok(Type::new(ty.dtype, dims.into_iter().map(|size| size as i64)))
        };
        let sizes = call.callee.sizes.iter().map(|size| size.at(symbols).ok_or_else(illegal));
        let types = results.iter().map(concrete).collect::<Result<Vec<_>>>()?;
        foreign.checked(operands, &sizes.collect::<Result<Vec<_>>>()?, &types)
    }

    pub fn checked(&self, operands: &[Array], sizes: &[i64], types: &[Type]) -> Result<Vec<Array>> {
        let run = AssertUnwindSafe(|| (self.body)(operands, sizes, types));
        let results = catch_unwind(run).unwrap_or_else(|panic| {
            let formatted = panic.downcast_ref::<String>().map(String::as_str);
            let message = formatted.or(panic.downcast_ref().copied()).unwrap_or("no message");
            Err(error!(Panic, "it panicked: {message}"))
        });
        let results = results.and_then(|results| check(&results, types).map(|()| results));
        results.map_err(|error| error.within(&self.name, operands.iter().map(Array::ty)))
    }
}

fn check(results: &[Array], types: &[Type]) -> Result<()> {
    let (given, declared) = (results.len(), types.len());
    ensure!(given == declared, Argument, "it gave {given} outputs, but declared {declared}");
    for (number, (result, declared)) in results.iter().zip(types).enumerate() {
        let given = result.ty();
        ensure!(given.dtype == declared.dtype, DType, "output {number} is {given}, not {declared}");
        ensure!(given == *declared, Shape, "output {number} is {given}, not {declared}");
        ensure!(result.is_row_major(), Internal, "output {number} is not row-major");
    }
    Ok(())
}

impl Handler for Foreign {
    fn definition(&self) -> Option<TypeId> {
        self.definition
    }

    fn run(
        &self,
        operands: &[Literal],
        sizes: &[i64],
        types: &[Type],
    ) -> Result<Vec<Literal>, HandlerError> {
        let operands = operands.iter().map(Array::from_literal).collect::<Result<Vec<_>>>()?;
        Ok(self
            .checked(&operands, sizes, types)?
            .iter()
            .map(Array::to_literal)
            .collect::<Result<_>>()?)
    }
}
