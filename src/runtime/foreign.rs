//! The code of opaque calls. It is not trusted: a panic becomes an error, and each result is checked.

use std::any::{Any, TypeId};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use cranegrad_ir::{Call, CallKind, Handler, HandlerError, Literal, Need, Type};

use crate::error::{Result, ensure, error};
use crate::runtime::device::Device;
use crate::runtime::memory::{Array, Patch};

/// What an opaque call runs.
pub(crate) trait Body: Any + Send + Sync {
    /// The row-major results, from the operands, the saved sizes and the types that were declared. A
    /// result that is a patch is two arrays.
    fn run(&self, operands: &[Array], sizes: &[i64], types: &[Type]) -> Result<Vec<Array>>;
}

impl<F: Fn(&[Array], &[i64], &[Type]) -> Result<Vec<Array>> + Send + Sync + 'static> Body for F {
    fn run(&self, operands: &[Array], sizes: &[i64], types: &[Type]) -> Result<Vec<Array>> {
        self(operands, sizes, types)
    }
}

pub(crate) struct Foreign {
    pub name: String,
    body: Box<dyn Body>,
    /// Each result that is given as a patch, and the operand that it is a patch of.
    pub patches: Vec<(usize, usize)>,
    /// Whether the body takes arrays that are on a GPU.
    pub accepts_cuda: bool,
    /// See [`Handler::definition`].
    pub definition: Option<TypeId>,
}

/// A result of an opaque call.
pub(crate) enum Outcome {
    Whole(Array),
    /// The operand at this position, with some rows changed.
    Patched(usize, Patch),
}

impl Outcome {
    /// The result as an array. A patch goes into a copy of its operand.
    pub fn whole(self, operands: &[Array]) -> Result<Array> {
        match self {
            Outcome::Whole(array) => Ok(array),
            Outcome::Patched(operand, mut patch) => {
                let mut copy = operands[operand].clone();
                patch.swap(&mut copy).map(|()| copy)
            }
        }
    }
}

impl Foreign {
    pub fn new(name: String, body: impl Body) -> Foreign {
        let (body, patches) = (Box::new(body), Vec::new());
        Foreign { name, body, patches, accepts_cuda: false, definition: None }
    }

    /// The body, if it has the type `B`.
    pub fn body<B: Body>(&self) -> Option<&B> {
        (&*self.body as &dyn Any).downcast_ref()
    }

    /// Declares that the body takes arrays on any device.
    pub fn accepting_cuda(self) -> Foreign {
        Foreign { accepts_cuda: true, ..self }
    }

    /// Runs the opaque `call` on `device`, where the operands are, with symbol `n` at `symbols[n]`.
    pub fn call(
        call: &Call,
        operands: &[Array],
        symbols: &[i64],
        device: Device,
    ) -> Result<Vec<Outcome>> {
        let name = &call.callee.name;
        let (CallKind::Opaque { results, needs, .. }, Some(handler)) =
            (&call.kind, &call.callee.handler)
        else {
            return Err(error!(Argument, "the call has no code").named(name));
        };
        for (position, (operand, &need)) in operands.iter().zip(needs).enumerate() {
            let fits = need != Need::Contiguous || operand.is_row_major();
            ensure!(fits, Internal, "operand {position} of {name} is not contiguous");
        }
        let illegal = || error!(Shape, "the sizes {symbols:?} are illegal").named(name);
        let concrete = |ty: &Type| {
            let dims = ty.dims_at(symbols).ok_or_else(illegal)?;
            Ok(Type::new(ty.dtype, dims.into_iter().map(|size| size as i64)))
        };
        let sizes = call.callee.sizes.iter().map(|size| size.at(symbols).ok_or_else(illegal));
        let types = results.iter().map(concrete).collect::<Result<Vec<_>>>()?;
        let sizes = sizes.collect::<Result<Vec<_>>>()?;
        match call.handler::<Foreign>() {
            Some(foreign) => foreign.outcomes(operands, &sizes, &types, device),
            None => Foreign::on_literals(name.clone(), handler.clone())
                .accepting_cuda()
                .outcomes(operands, &sizes, &types, device),
        }
    }

    /// The code of a call that was made in the IR, and knows only the interpreter's arrays.
    fn on_literals(name: String, handler: Arc<dyn Handler>) -> Foreign {
        Foreign::new(name, move |operands: &[Array], sizes: &[i64], types: &[Type]| {
            let operands = operands.iter().map(Array::to_literal).collect::<Result<Vec<_>>>()?;
            let results = handler
                .run(&operands, sizes, types)
                .map_err(|cause| error!(Argument, "{cause}"))?;
            results.iter().map(Array::from_literal).collect::<Result<Vec<_>>>()
        })
    }

    /// Runs the body on the device of the first operand.
    pub fn checked(&self, operands: &[Array], sizes: &[i64], types: &[Type]) -> Result<Vec<Array>> {
        let device = operands.first().map(Array::device).unwrap_or_default();
        let outcomes = self.outcomes(operands, sizes, types, device)?;
        outcomes.into_iter().map(|outcome| outcome.whole(operands)).collect()
    }

    fn outcomes(
        &self,
        operands: &[Array],
        sizes: &[i64],
        types: &[Type],
        device: Device,
    ) -> Result<Vec<Outcome>> {
        let run = AssertUnwindSafe(|| {
            self.check_device(device)?;
            let results = self.body.run(operands, sizes, types)?;
            results.iter().map(|result| result.to(device)).collect::<Result<Vec<_>>>()
        });
        let results = catch_unwind(run).unwrap_or_else(|panic| {
            let formatted = panic.downcast_ref::<String>().map(String::as_str);
            let message = formatted.or(panic.downcast_ref().copied()).unwrap_or("no message");
            Err(error!(Panic, "it panicked: {message}"))
        });
        let results = results.and_then(|results| self.check(results, operands, types));
        results.map_err(|error| error.within(&self.name, operands.iter().map(Array::ty)))
    }

    fn check_device(&self, device: Device) -> Result<()> {
        if device != Device::Cpu {
            let remedy = "give it a body for CUDA and declare `Opaque::accepts_cuda`";
            ensure!(
                self.accepts_cuda,
                Device,
                "it runs only on the CPU, not on {device}; {remedy}"
            );
        }
        Ok(())
    }

    fn check(
        &self,
        results: Vec<Array>,
        operands: &[Array],
        types: &[Type],
    ) -> Result<Vec<Outcome>> {
        let patched =
            |number| self.patches.iter().find(|patch| patch.0 == number).map(|patch| patch.1);
        let given = results.len();
        let declared = types.len() + (0..types.len()).filter_map(patched).count();
        ensure!(given == declared, Argument, "it gave {given} outputs, but declared {declared}");
        let mut results = results.into_iter();
        let mut next = || results.next().expect("they were counted");
        let outcome = |(number, declared): (usize, &Type)| {
            let Some(operand) = patched(number) else {
                let result = next();
                return check(&result, number, declared).map(|()| Outcome::Whole(result));
            };
            let base = operands
                .get(operand)
                .ok_or_else(|| error!(Argument, "there is no input {operand} to patch"))?;
            let patch = Patch::new(base, next(), next())?;
            check(base, number, declared).map(|()| Outcome::Patched(operand, patch))
        };
        types.iter().enumerate().map(outcome).collect()
    }
}

fn check(result: &Array, number: usize, declared: &Type) -> Result<()> {
    let given = result.ty();
    ensure!(given.dtype == declared.dtype, DType, "output {number} is {given}, not {declared}");
    ensure!(given == *declared, Shape, "output {number} is {given}, not {declared}");
    ensure!(result.is_row_major(), Internal, "output {number} is not row-major");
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
        let results = self.checked(&operands, sizes, types)?;
        Ok(results.iter().map(Array::to_literal).collect::<Result<_>>()?)
    }
}
