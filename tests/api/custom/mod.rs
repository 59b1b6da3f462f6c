//! Custom ops, and the few that these tests share.

mod copies;
mod faults;
mod opaque;
mod patches;
mod tools;
mod traceable;
mod transforms;

use std::sync::{Arc, Mutex};

use cranegrad::custom::{Attributes, Context, CustomOp, Direction, Opaque, Registry, attribute};
use cranegrad::{
    Backend, DType, Error, ErrorKind, Report, Result, Tensor, checkpoint, counters, grad, jit,
    value_and_grad, vjp,
};

use crate::support::{
    Way, assert_close, assert_every_way, assert_fails, matrix, values, vector, wave,
};

type Forward = fn(&[Tensor]) -> Result<Vec<Tensor>>;
type Backward = fn(&Context, &[Tensor]) -> Result<Vec<Option<Tensor>>>;
type Declare = fn(&[Tensor]) -> Option<Opaque>;

/// An op that saves its inputs.
#[derive(Clone, Copy)]
struct Op(Forward, Backward, Declare);

const TRACEABLE: Declare = |_| None;
const OPAQUE: Declare = |x| Some(Opaque::default().output_like(&x[0]));
const IDENTITY: Forward = |x| Ok(vec![x[0].clone()]);
const PASS: Backward = |_, g| Ok(vec![Some(g[0].clone())]);
const CUBE: Forward = |x| Ok(vec![x[0].pow(3)?]);
const CUBE_SLOPE: Backward =
    |context, g| Ok(vec![Some(context.saved()[0].square()?.mul(3)?.mul(&g[0])?)]);

impl CustomOp for Op {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.0(inputs)
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        self.1(context, grads)
    }

    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        Ok(self.2(inputs))
    }
}

fn apply(op: impl CustomOp, x: &Tensor) -> Result<Tensor> {
    Ok(op.call([x])?.remove(0))
}

/// The report on `function` and its gradient, in one program.
fn report(function: impl Fn(&Tensor) -> Result<Tensor>, x: &Tensor) -> Report {
    let both = |(x, g): (&Tensor, &Tensor)| {
        vjp(x, &function).and_then(|(y, pullback)| Ok((pullback.call(g)?, y)))
    };
    jit(both).inspect((x, &function(x).unwrap().contiguous().unwrap())).unwrap()
}

/// Multiplies by a setting, over slices, and records each run.
#[derive(Clone, Default)]
struct Scale {
    factor: f64,
    is_pure: bool,
    log: Arc<Mutex<Vec<f64>>>,
}

impl Scale {
    fn by(factor: f64) -> Scale {
        Scale { factor, ..Scale::default() }
    }

    fn run(&self, x: &Tensor, shape: Vec<usize>) -> Result<Tensor> {
        self.log.lock().unwrap().push(self.factor);
        let elements = x.as_strided_slice::<f64>()?;
        Tensor::from_slice(&elements.iter().map(|x| x * self.factor).collect::<Vec<_>>(), shape)
    }
}

impl CustomOp for Scale {
    fn forward(&self, x: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![self.run(&x[0], x[0].shape())?])
    }

    fn save(&self, context: &mut Context, x: &[Tensor], _: &[Tensor]) -> Result<()> {
        context.save_shape(x[0].sizes());
        Ok(())
    }

    fn backward(&self, context: &Context, g: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let shape = context.shapes()[0].iter().map(|size| size.get() as usize).collect();
        Ok(vec![Some(self.run(&g[0], shape)?)])
    }

    fn opaque(&self, x: &[Tensor]) -> Result<Option<Opaque>> {
        let declared = Opaque::default().output_like(&x[0]);
        Ok(Some(if self.is_pure { declared.pure() } else { declared }))
    }

    fn attributes(&self) -> Attributes {
        Attributes::default().with("factor", self.factor)
    }
}
