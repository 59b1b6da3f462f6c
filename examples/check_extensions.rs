//! Adds a pass and a custom op as an outside crate would, and catches a fault that is planted in each.
//!
//! `cargo run --release --example check_extensions`. Your own crate needs the feature `generate`.

use std::error::Error;

use cranegrad::custom::{Context, CustomOp};
use cranegrad::ir::generate::check_pass;
use cranegrad::ir::passes::{Pass, rewrite};
use cranegrad::ir::{BinaryOp, Graph, Op, TypeError};
use cranegrad::testing::{GradcheckOptions, OpOptions, check_op_with};
use cranegrad::{Result, Tensor, grad, jit};

/// Replaces `x * 0` with 0. That is right for integers, but not for floats: think of NaN, and of -0.
struct TimesZero {
    takes_floats: bool,
}

impl Pass for TimesZero {
    fn name(&self) -> &'static str {
        "times-zero"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        rewrite(graph, |b, inst, operands| {
            if let (Op::Binary(BinaryOp::Mul), &[x, factor]) = (&inst.op, operands)
                && b.graph().constant(factor).is_some_and(|factor| factor.to_f64() == 0.0)
                && (self.takes_floats || b.ty(x).dtype.is_int())
            {
                return Ok(factor);
            }
            b.push(inst.op.clone(), operands)
        })
    }
}

/// `x / (1 + |x|)`, whose slope is `1 / (1 + |x|)²`.
struct Softsign {
    forgets_abs: bool,
}

impl CustomOp for Softsign {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![inputs[0].div(inputs[0].abs()?.add(1)?)?])
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let x = &context.saved()[0];
        let magnitude = if self.forgets_abs { x.clone() } else { x.abs()? };
        Ok(vec![Some(grads[0].div(magnitude.add(1)?.square()?)?)])
    }
}

const PROGRAMS: u64 = 500;

fn main() -> Result<(), Box<dyn Error>> {
    let failure = check_pass(&TimesZero { takes_floats: true }, PROGRAMS).err();
    println!("The faulty pass is caught:\n{}", failure.ok_or("the faulty pass passed")?);
    let changed = check_pass(&TimesZero { takes_floats: false }, PROGRAMS)?;
    println!("The right pass holds on {PROGRAMS} programs, and changed {changed} graphs.\n");

    let x = Tensor::from_slice(&[3.0_f32, 0.5, -3.0], [3])?;
    let options = OpOptions::default().gradcheck(GradcheckOptions::default().order(2));
    let check = |forgets_abs| check_op_with(Softsign { forgets_abs }, [&x], options);
    println!("The faulty op is caught: {}", check(true).err().ok_or("the faulty op passed")?);
    println!(
        "The right op holds to second order, and at {} other sizes.",
        check(false)?.sizes.len()
    );

    let loss = |x: &Tensor| Softsign { forgets_abs: false }.call([x.mul(2)?])?[0].sum_all();
    let slope = jit(|x: &Tensor| grad(x, loss)).with_pass(TimesZero { takes_floats: false });
    println!("With both, the gradient is {}.", slope.call(&x)?);
    Ok(())
}

#[test]
fn both_faults_are_caught() -> Result<(), Box<dyn Error>> {
    main()
}
