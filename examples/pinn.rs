//! A physics-informed network: it learns a function from its differential equation alone.
//!
//! The equation is `u'' + π² sin(πx) = 0` with `u(0) = u(1) = 0`, and its solution is `sin(πx)`. The
//! loss holds the network's second derivative in `x`, so its gradient is of the third order.
//!
//! ```text
//! cargo run --release --example pinn
//! ```

use std::error::Error;
use std::f64::consts::PI;

use cranegrad::nn::Linear;
use cranegrad::optim::{AdamW, AdamWOptions};
use cranegrad::{DType, Generator, Result, Tensor, Tree, grad, jit, value_and_grad, vmap};

const WIDTH: usize = 16;
const POINTS: usize = 64;
const STEPS: usize = 2000;
const TOLERANCE: f32 = 1e-3;

#[derive(Tree)]
struct Network {
    hidden: [Linear; 2],
    output: Linear,
}

impl Network {
    fn new(random: &Generator) -> Result<Network> {
        let linear = |inputs, outputs| Linear::new(inputs, outputs, DType::F32, random);
        Ok(Network {
            hidden: [linear(1, WIDTH)?, linear(WIDTH, WIDTH)?],
            output: linear(WIDTH, 1)?,
        })
    }

    /// The value at one point. Both have the shape `[1]`.
    fn u(&self, x: &Tensor) -> Result<Tensor> {
        let layer = |x: Tensor, linear: &Linear| linear.forward(&x)?.tanh();
        self.output.forward(&self.hidden.iter().try_fold(x.clone(), layer)?)
    }

    /// How far the equation is from holding at `points`, and at the two ends.
    fn loss(&self, points: &Tensor) -> Result<Tensor> {
        let residuals = vmap(points, |x| {
            let curvature = grad(x, |x| grad(x, |x| self.u(x)))?;
            curvature / (PI * PI) + x.mul(PI)?.sin()?
        })?;
        let ends = vmap(&Tensor::from_slice(&[0.0_f32, 1.0], [2, 1])?, |x| self.u(x))?;
        residuals.square()?.mean_all()? + ends.square()?.mean_all()?
    }
}

fn main() -> std::result::Result<(), Box<dyn Error>> {
    let random = Generator::new(0)?;
    // One program draws new points, takes all three derivatives and updates the network.
    let train_step = jit(|(network, optimiser, rate): (&Network, &AdamW, &Tensor)| {
        let points = random.uniform([POINTS, 1], DType::F32)?;
        let (loss, grads) = value_and_grad(network, |network| network.loss(&points))?;
        let (network, optimiser) = optimiser.step(network, &grads, rate)?;
        Ok((network, optimiser, loss))
    });

    let mut network = Network::new(&random)?;
    let mut optimiser = AdamW::new(&network, AdamWOptions::default().weight_decay(0.0))?;
    for step in 1..=STEPS {
        let rate = 0.02 * (1.0 - step as f64 / STEPS as f64);
        let loss: Tensor;
        (network, optimiser, loss) = train_step.call((&network, &optimiser, rate))?;
        if step == 1 || step % (STEPS / 5) == 0 {
            println!("step {step:>4}  loss {:.2e}", loss.item::<f32>()?);
        }
    }
    println!("compiles of the training step: {}", train_step.compiles());

    let grid = Tensor::arange(101)?.to(DType::F32)?.div(100)?.unsqueeze(1)?;
    let errors = vmap(&grid, |x| network.u(x)? - x.mul(PI)?.sin()?)?;
    let error = errors.abs()?.amax(&[0, 1], false)?.item::<f32>()?;
    println!("largest distance from sin(πx), at 101 points: {error:.1e}");
    if error < TOLERANCE { Ok(()) } else { Err(format!("the limit is {TOLERANCE:e}").into()) }
}
