//! Custom ops with planted faults, which `gradcheck` and `check_op` must catch with their defaults.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use cranegrad::custom::{Context, CustomOp, Direction, Opaque, is_opaque_welcome};
use cranegrad::testing::{Comparison, Discrepancy, OpOptions, check_op, check_op_with, gradcheck};
use cranegrad::{DType, Error, ErrorKind, Result, Tensor, bf16};

use crate::support::{assert_fails, vector, wave};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    // Of `Square`.
    SlopeOffByAPercent,
    SlopeOffByAFifth,
    SkipsTheTail,
    IgnoresInputStrides,
    IgnoresCotangentStrides,
    TakesTheSpanForTheLength,
    StashesItsInput,
    CountsItsCalls,
    WrongVmapRule,
    SkipsTheTailOfLongInputs,
    // Of `Product`.
    ReadsByTheOtherStrides,
    SkipsAnAlias,
    MixesUpNeeds,
    // Of `LogSumExp`.
    Overflows,
    WrongOnlyInF32,
    BackwardInHalves,
    NaiveForward,
    // Of `Scaled`.
    ForgetsItsScalar,
    SavesItsShapeAsNumbers,
    RouteHasAnotherForward,
    LongRouteIsWrong,
    KernelRouteIsWrongInF32,
    FreezesItsLength,
}

/// `x * x`, by a kernel that reads only `f32`, or only `bf16`, with any strides.
pub struct Square {
    fault: Fault,
    dtype: DType,
    stash: Mutex<Vec<f32>>,
    calls: AtomicUsize,
}

impl Square {
    pub fn new(fault: Fault) -> Square {
        Square { fault, dtype: DType::F32, stash: Mutex::default(), calls: 0.into() }
    }

    fn read(&self, x: &Tensor, ignores_strides: bool) -> Result<Vec<f32>> {
        if self.dtype == DType::BF16 {
            return Ok(x.to_vec::<bf16>()?.into_iter().map(f32::from).collect());
        }
        let (count, span) = (x.shape().iter().product(), x.as_strided_slice::<f32>()?);
        match ignores_strides {
            true => Ok(span.iter().copied().cycle().take(count).collect()),
            false if self.fault == Fault::TakesTheSpanForTheLength && span.len() < count => {
                Ok(span.iter().copied().chain(std::iter::repeat(0.0)).take(count).collect())
            }
            false => x.to_vec(),
        }
    }

    fn written(&self, elements: impl Iterator<Item = f32>, like: &Tensor) -> Result<Tensor> {
        Tensor::from_vec(elements.collect(), like.shape())?.to(self.dtype)
    }
}

impl CustomOp for Square {
    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        Ok(Some(
            Opaque::default().output_like(&inputs[0]).strided_input(0).strided_backward().pure(),
        ))
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let xs = self.read(&inputs[0], self.fault == Fault::IgnoresInputStrides)?;
        self.stash.lock().unwrap().clone_from(&xs);
        let calls = self.calls.fetch_add(1, Ordering::Relaxed);
        let drift = if self.fault == Fault::CountsItsCalls { calls as f32 } else { 0.0 };
        Ok(vec![self.written(xs.iter().map(|x| x * x + drift), &inputs[0])?])
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let xs = match self.fault {
            Fault::StashesItsInput => self.stash.lock().unwrap().clone(),
            _ => self.read(&context.saved()[0], false)?,
        };
        let slope = |at: usize| match self.fault {
            Fault::SlopeOffByAPercent => 2.02,
            Fault::SlopeOffByAFifth => 2.4,
            Fault::SkipsTheTail if at >= xs.len() / 4 * 4 => 0.0,
            Fault::SkipsTheTailOfLongInputs if xs.len() > 256 && at >= xs.len() / 16 * 16 => 0.0,
            _ => 2.0,
        };
        let given = self.read(&grads[0], self.fault == Fault::IgnoresCotangentStrides)?;
        let gradient = given.iter().zip(&xs).enumerate().map(|(at, (g, x))| g * x * slope(at));
        Ok(vec![Some(self.written(gradient, &grads[0])?)])
    }

    fn vmap(&self, inputs: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        let first = || inputs[0].select(0, 0)?.square()?.expand(inputs[0].sizes());
        (self.fault == Fault::WrongVmapRule).then(|| Ok(vec![first()?])).transpose()
    }
}

/// `a * b` of two matrices, by a kernel that reads only `f64`, with any strides.
struct Product(Fault);

impl CustomOp for Product {
    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        Ok(Some(Opaque::default().output_like(&inputs[0]).strided_input(0).strided_input(1)))
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (a, b) = (inputs[0].as_strided_slice::<f64>()?, inputs[1].as_strided_slice::<f64>()?);
        let b_strides =
            if self.0 == Fault::ReadsByTheOtherStrides { a.strides() } else { b.strides() };
        let columns = inputs[0].shape()[1];
        let offset =
            |strides: &[usize], at: usize| at / columns * strides[0] + at % columns * strides[1];
        let element = |at| match self.0 == Fault::SkipsAnAlias && a.as_ptr() == b.as_ptr() {
            true => a[offset(a.strides(), at)],
            false => a[offset(a.strides(), at)] * b[offset(b_strides, at) % b.len()],
        };
        let count = inputs[0].shape().iter().product();
        Ok(vec![Tensor::from_vec((0..count).map(element).collect(), inputs[0].shape())?])
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let gradient = |input: usize| {
            let asked = if self.0 == Fault::MixesUpNeeds { 0 } else { input };
            context.needs_grad(asked).then(|| grads[0].mul(&context.saved()[1 - input])).transpose()
        };
        Ok(vec![gradient(0)?, gradient(1)?])
    }
}

/// Of each row, by traceable work.
struct LogSumExp(Fault);

impl CustomOp for LogSumExp {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![match self.0 {
            Fault::NaiveForward => inputs[0].exp()?.sum(&[1], true)?.log()?,
            _ => inputs[0].logsumexp(&[1], true)?,
        }])
    }

    fn save(&self, context: &mut Context, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        context.save(&inputs[0]);
        context.save(&outputs[0]);
        Ok(())
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let [z, lse] = context.saved() else { unreachable!() };
        let (right, is_f32) = (z.sub(lse)?.exp()?, z.dtype() == DType::F32);
        let weights = match self.0 {
            Fault::Overflows => z.exp()?.div(lse.exp()?)?,
            Fault::WrongOnlyInF32 if is_f32 => right.mul(1.01)?,
            Fault::BackwardInHalves if is_f32 => right.to(DType::BF16)?.to(DType::F32)?,
            _ => right,
        };
        Ok(vec![Some(weights.mul(&grads[0])?)])
    }
}

/// `x` times a number, flattened. Some inputs take a route.
#[derive(Clone, Copy)]
struct Scaled {
    fault: Fault,
    is_route: bool,
}

impl CustomOp for Scaled {
    fn route(&self, _: Direction, inputs: &[Tensor]) -> Result<Option<Box<dyn CustomOp>>> {
        let takes_one = match self.fault {
            Fault::KernelRouteIsWrongInF32 => {
                is_opaque_welcome(inputs) && inputs[0].dtype() == DType::F32
            }
            _ => inputs[0].size(0)? > 100,
        };
        Ok((takes_one && !self.is_route).then(|| Box::new(Scaled { is_route: true, ..*self }) as _))
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let y = inputs[0].mul(&inputs[1])?.reshape([inputs[0].numel()])?;
        Ok(vec![match self.fault {
            Fault::RouteHasAnotherForward | Fault::KernelRouteIsWrongInF32 if self.is_route => {
                y.add(0.5)?
            }
            _ => y,
        }])
    }

    fn save(&self, context: &mut Context, inputs: &[Tensor], _: &[Tensor]) -> Result<()> {
        context.save_scalar(&inputs[1]);
        match self.fault {
            Fault::SavesItsShapeAsNumbers => context.save_shape(inputs[0].shape()),
            _ => context.save_shape(inputs[0].sizes()),
        }
        Ok(())
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let shape = &context.shapes()[0];
        let gradient = match self.fault {
            Fault::ForgetsItsScalar => grads[0].clone(),
            Fault::LongRouteIsWrong if self.is_route => {
                grads[0].mul(&context.scalars()[0])?.flip(&[0])?
            }
            Fault::FreezesItsLength => {
                grads[0].mul(&context.scalars()[0])?.mul(3)?.div(shape[0].to_tensor()?)?
            }
            _ => grads[0].mul(&context.scalars()[0])?,
        };
        Ok(vec![Some(gradient.reshape(shape)?), None])
    }
}

fn matrix(dtype: DType, shift: f64) -> Tensor {
    wave(&[3, 5]).add(shift).and_then(|x| x.to(dtype)).unwrap()
}

#[track_caller]
fn caught_by<T: std::fmt::Debug>(outcome: Result<T>) -> Comparison {
    let error = outcome.unwrap_err();
    Discrepancy::of(&error).unwrap_or_else(|| panic!("{error}")).comparison
}

#[test]
fn gradcheck_checks_a_kernel_that_takes_only_f32() -> Result<()> {
    let x = matrix(DType::F32, 0.0);
    let check = |fault| {
        let op = std::sync::Arc::new(Square::new(fault));
        gradcheck(&x, |x| Shared(op.clone()).call([x]))
    };
    let coverage = check(Fault::None)?;
    assert_eq!(
        (coverage.elements, coverage.has_f64, coverage.has_own_dtypes, coverage.layouts),
        (15, false, true, 6)
    );
    for (fault, comparison) in [
        (Fault::SlopeOffByAPercent, Comparison::FiniteDifferences),
        (Fault::SkipsTheTail, Comparison::FiniteDifferences),
        (Fault::IgnoresInputStrides, Comparison::RowMajor),
        (Fault::IgnoresCotangentStrides, Comparison::RowMajor),
        (Fault::TakesTheSpanForTheLength, Comparison::RowMajor),
        (Fault::StashesItsInput, Comparison::LoneCall),
        (Fault::CountsItsCalls, Comparison::Interpreter),
    ] {
        assert_eq!(caught_by(check(fault)), comparison, "{fault:?}");
    }
    Ok(())
}

/// One op for every call, so that its state lasts.
struct Shared(std::sync::Arc<Square>);

impl CustomOp for Shared {
    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        self.0.opaque(inputs)
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.0.forward(inputs)
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        self.0.backward(context, grads)
    }
}

#[test]
fn gradcheck_checks_a_kernel_that_takes_only_bf16() -> Result<()> {
    let x = matrix(DType::BF16, 0.0);
    let check =
        |fault| gradcheck(&x, |x| Square { dtype: DType::BF16, ..Square::new(fault) }.call([x]));
    assert!(!check(Fault::None)?.has_f64);
    for fault in [Fault::SlopeOffByAFifth, Fault::SkipsTheTail] {
        assert_eq!(caught_by(check(fault)), Comparison::FiniteDifferences, "{fault:?}");
    }
    Ok(())
}

#[test]
fn gradcheck_sees_through_a_conversion_to_f32() -> Result<()> {
    let x = matrix(DType::F64, 0.0);
    let check = |fault| {
        gradcheck(&x, |x| Square::new(fault).call([x.to(DType::F32)?])?[0].to(x.dtype())?.add(x))
    };
    assert!(!check(Fault::None)?.has_f64);
    assert_eq!(caught_by(check(Fault::SlopeOffByAPercent)), Comparison::FiniteDifferences);
    Ok(())
}

#[test]
fn gradcheck_tries_each_input_apart() -> Result<()> {
    let params = [matrix(DType::F32, 0.0), matrix(DType::F32, 2.0)];
    let check = |fault| gradcheck(&params, |params| Product(fault).call(params));
    let coverage = check(Fault::None)?;
    assert_eq!((coverage.has_f64, coverage.has_own_dtypes), (true, false));
    assert_eq!(caught_by(check(Fault::ReadsByTheOtherStrides)), Comparison::RowMajor);
    assert_fails(
        check(Fault::SkipsAnAlias),
        ErrorKind::Gradient,
        "where `params[1]` is `params[0]`",
    );
    assert_fails(
        check(Fault::MixesUpNeeds),
        ErrorKind::Gradient,
        "with a gradient only for `params[1]`",
    );
    Ok(())
}

#[test]
fn gradcheck_compares_the_callers_dtype_with_f64() -> Result<()> {
    let check =
        |fault, shift| gradcheck(&matrix(DType::F32, shift), |z| LogSumExp(fault).call([z]));
    for shift in [0.0, 100.0, 600.0] {
        assert!(check(Fault::None, shift)?.has_own_dtypes);
    }
    assert_fails(
        check(Fault::Overflows, 100.0),
        ErrorKind::Gradient,
        "in f32, the gradient of `params` at [0, 0] is NaN, but f64 gives",
    );
    assert_fails(
        check(Fault::NaiveForward, 100.0),
        ErrorKind::Gradient,
        "in f32, output 0 at [0, 0] is inf",
    );
    for fault in [Fault::WrongOnlyInF32, Fault::BackwardInHalves] {
        assert_eq!(caught_by(check(fault, 0.0)), Comparison::F64, "{fault:?}");
    }
    Ok(())
}

#[test]
fn check_op_checks_purity_vmap_and_other_sizes() -> Result<()> {
    let check = |fault| check_op(Square::new(fault), [matrix(DType::F32, 0.0)]);
    let coverage = check(Fault::None)?;
    assert!(coverage.has_vmap && coverage.refused_sizes.is_empty(), "{coverage:?}");
    assert!(
        coverage.sizes.contains(&(3, 1031)) && coverage.sizes.contains(&(5, 1)),
        "{coverage:?}"
    );
    assert_fails(
        check(Fault::CountsItsCalls),
        ErrorKind::Gradient,
        "check_op(Square): although it is pure",
    );
    assert_eq!(caught_by(check(Fault::WrongVmapRule)), Comparison::Loop);
    assert_eq!(caught_by(check(Fault::StashesItsInput)), Comparison::LoneCall);
    assert_fails(
        check(Fault::SkipsTheTailOfLongInputs),
        ErrorKind::Gradient,
        "with the size 3 changed to 130",
    );

    let impure =
        check_op(Product(Fault::None), [matrix(DType::F64, 0.0), matrix(DType::F64, 2.0)])?;
    assert!(!impure.has_vmap);
    Ok(())
}

#[test]
fn check_op_checks_routes_scalars_and_dynamic_sizes() -> Result<()> {
    let inputs = [matrix(DType::F32, 0.0), 1.0.into()];
    let check = |fault| check_op(Scaled { fault, is_route: false }, &inputs);
    assert!(check(Fault::None)?.has_routes);
    assert_fails(
        check(Fault::ForgetsItsScalar),
        ErrorKind::Gradient,
        "with `inputs[1]` changed to 0.75",
    );
    assert_fails(
        check(Fault::FreezesItsLength),
        ErrorKind::Gradient,
        "with the size 3 changed to 4",
    );
    assert_eq!(caught_by(check(Fault::RouteHasAnotherForward)), Comparison::Unrouted);
    assert_eq!(caught_by(check(Fault::LongRouteIsWrong)), Comparison::Unrouted);
    assert_eq!(caught_by(check(Fault::KernelRouteIsWrongInF32)), Comparison::Interpreter);
    assert_fails(
        check(Fault::SavesItsShapeAsNumbers),
        ErrorKind::Argument,
        "it compiles again for each value",
    );

    let fixed = OpOptions::default().fixed_sizes();
    let coverage = check_op_with(
        Scaled { fault: Fault::SavesItsShapeAsNumbers, is_route: false },
        &inputs,
        fixed,
    )?;
    assert!(coverage.sizes.is_empty());
    Ok(())
}

#[test]
fn check_op_lets_an_op_refuse_sizes_or_have_no_derivative() -> Result<()> {
    /// Rounds pairs, and lets the gradient through.
    struct RoundPairs;

    impl CustomOp for RoundPairs {
        fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
            match inputs[0].size(0)? / 2 * 2 == inputs[0].size(0)? {
                true => Ok(vec![inputs[0].round()?]),
                false => Err(Error::new(ErrorKind::Shape, "the length is odd")),
            }
        }

        fn backward(&self, _: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
            Ok(vec![Some(grads[0].clone())])
        }
    }
    let x = [vector(&[0.2_f32, 1.7])];
    assert_eq!(caught_by(check_op(RoundPairs, &x)), Comparison::FiniteDifferences);
    let coverage = check_op_with(RoundPairs, &x, OpOptions::default().straight_through())?;
    assert_eq!((&coverage.sizes[..], coverage.refused_sizes.len()), (&[(2, 130)][..], 4));
    Ok(())
}

#[test]
fn check_op_tries_large_values_and_other_ranks() -> Result<()> {
    let check = |fault| check_op(LogSumExp(fault), [matrix(DType::F32, 0.0)]);
    assert!(check(Fault::None)?.static_sizes.is_empty());
    assert_fails(
        check(Fault::Overflows),
        ErrorKind::Gradient,
        "with 100 added to `inputs[0]`, in f32",
    );
    assert_fails(check(Fault::NaiveForward), ErrorKind::Gradient, "output 0 at [0, 0] is inf");
    let near_zero = OpOptions::default().fixed_values();
    check_op_with(LogSumExp(Fault::Overflows), [matrix(DType::F32, 0.0)], near_zero)?;

    /// Running sums along the last dim, whose backward takes that to be dim 1.
    struct Running;

    impl CustomOp for Running {
        fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
            Ok(vec![inputs[0].cumsum(-1)?])
        }

        fn backward(&self, _: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
            Ok(vec![Some(grads[0].flip(&[1])?.cumsum(1)?.flip(&[1])?)])
        }
    }
    assert_fails(
        check_op(Running, [matrix(DType::F32, 0.0)]),
        ErrorKind::Gradient,
        "with a leading dim of 2",
    );
    Ok(())
}

#[test]
fn a_narrow_model_that_widens_its_logits_raises_no_alarm_near_a_kink() -> Result<()> {
    for dtype in [DType::BF16, DType::F16] {
        let x = Tensor::from_slice(&[1.0_f32, -1.0], [1, 2])?.to(dtype)?;
        let w = Tensor::from_slice(&[1.0_f32, 2.0, 0.9921875, -1.0], [2, 2])?.to(dtype)?;
        let coverage =
            gradcheck(&[x, w], |[x, w]| x.matmul(w)?.relu()?.to(DType::F32)?.log_softmax(-1))?;
        assert!(coverage.has_own_dtypes && !coverage.has_f64);
    }
    Ok(())
}
