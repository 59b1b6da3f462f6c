//! Fits the parameters of a predator-prey model to its trajectory, by Newton's method.
//!
//! The loss integrates 10,000 Runge-Kutta steps with `scan`, and its Hessian comes from
//! differentiating that twice. Each loop's body is compiled once.

use std::process::ExitCode;

use cranegrad::{Result, Tensor, hessian, jit, scan, value_and_grad};

const STEPS: usize = 10_000;
const DT: f64 = 4.0 / STEPS as f64;
/// The prey's growth and the rate at which it is eaten; the predator's decline and its growth.
const TRUTH: [f64; 4] = [1.1, 0.4, 0.6, 0.2];

/// The Lotka-Volterra equations.
fn slope(rates: &[Tensor], state: &Tensor) -> Result<Tensor> {
    let (prey, predators) = (state.select(0, 0)?, state.select(0, 1)?);
    let prey_growth = (&rates[0] - &rates[1] * &predators)?;
    let predator_growth = (&rates[3] * &prey - &rates[2])?;
    state * Tensor::stack([prey_growth, predator_growth], 0)
}

/// The two populations after each step.
fn trajectory(rates: &Tensor) -> Result<Tensor> {
    let (rates, start) = (rates.unbind(0)?, Tensor::from_slice(&[5.0, 2.0], [2])?);
    let (_, states) = scan(&start, &Tensor::arange(STEPS)?, |state, _| {
        let ahead = |k: &Tensor, by: f64| slope(&rates, &state.add(k.mul(by * DT)?)?);
        let k1 = slope(&rates, state)?;
        let k2 = ahead(&k1, 0.5)?;
        let k3 = ahead(&k2, 0.5)?;
        let sum = ahead(&k3, 1.0)?.add(k1)?.add(k2.add(k3)?.mul(2)?)?;
        let next = state.add(sum.mul(DT / 6.0)?)?;
        Ok((next.clone(), next))
    })?;
    Ok(states)
}

/// Solves `matrix · x = right` by Gauss-Jordan elimination. Near a minimum the matrix is positive
/// definite, so it needs no pivoting.
fn solve(matrix: &[f64], right: &[f64]) -> Vec<f64> {
    let size = right.len();
    let mut rows: Vec<_> =
        matrix.chunks(size).zip(right).map(|(row, &b)| [row, &[b]].concat()).collect();
    for column in 0..size {
        let pivot: Vec<_> = rows[column].iter().map(|x| x / rows[column][column]).collect();
        for row in &mut rows {
            let factor = row[column];
            row.iter_mut().zip(&pivot).for_each(|(x, p)| *x -= factor * p);
        }
        rows[column] = pivot;
    }
    rows.iter().map(|row| row[size]).collect()
}

fn main() -> Result<ExitCode> {
    let observed = trajectory(&Tensor::from_slice(&TRUTH, [4])?)?;
    let loss = |rates: &Tensor| trajectory(rates)?.mse_loss(&observed);
    let derivatives =
        jit(|rates: &Tensor| Ok((value_and_grad(rates, loss)?, hessian(rates, loss)?)));

    let mut rates = vec![1.07, 0.39, 0.61, 0.205];
    for iteration in 0..8 {
        let ((loss, gradient), curvature) = derivatives.call(&Tensor::from_slice(&rates, [4])?)?;
        println!("iteration {iteration}: loss {:.3e} at {rates:.10?}", loss.item::<f64>()?);
        let step = solve(&curvature.to_vec()?, &gradient.to_vec()?);
        rates.iter_mut().zip(step).for_each(|(rate, step)| *rate -= step);
    }
    let is_right = rates.iter().zip(TRUTH).all(|(rate, truth)| (rate - truth).abs() < 1e-9);
    println!("the true rates are {TRUTH:?}: {}", if is_right { "found" } else { "NOT found" });
    Ok(if is_right { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
