//! Derivatives of generated programs, against finite differences.

use super::compare::is_near;
use super::{Choices, Fault, Flavour, Program};
use crate::autodiff::{jvp, vjp};
use crate::passes::{self, PIPELINE, save_or_recompute};
use crate::{Graph, Literal, Scalar, Value, interpret_with_sizes};

const STEP: f64 = 1e-6;

/// Along a random direction, forward mode agrees with finite differences, and reverse mode with
/// forward mode, also once it is split and optimised. Only a [`Flavour::Differentiable`] program that
/// cannot fail or be refused is tried.
pub fn derivatives(program: &Program) -> Result<(), Fault> {
    let Some(reverse) = with_gradients(program)? else { return Ok(()) };
    let Program { graph, inputs, sizes, .. } = program;
    let count = graph.results().len();
    let cotangents = &reverse.inputs[inputs.len()..];
    let tangents = direction(inputs, &mut Choices::from_seed(program.seed + 1))?;

    let (wrt, of) = (floats(graph, graph.params()), floats(graph, graph.results()));
    let slopes =
        interpret_with_sizes(&jvp(graph, &wrt, &of)?, &[inputs, &tangents[..]].concat(), sizes)?;
    let (slope, scale) = dot(&slopes[count..], cotangents);
    let height = |step: f64| -> Result<f64, Fault> {
        let mut results = interpret_with_sizes(graph, &moved(inputs, &tangents, step)?, sizes)?;
        results.retain(|result| result.dtype().is_float());
        Ok(dot(&results, cotangents).0)
    };
    let [below, here, above] = [height(-STEP)?, height(0.0)?, height(STEP)?];
    let spread =
        |(result, tolerance): (&Literal, &f64)| tolerance * (result.elements().len() as f64).sqrt();
    let rounding: f64 = slopes.iter().zip(&program.tolerances).map(spread).sum();
    // A kink within the step puts the estimate off by at most the second difference.
    let doubt = (rounding + (above - 2.0 * here + below).abs()) / STEP + 1e-6 * (1.0 + scale);
    agree("finite differences", (above - below) / (2.0 * STEP), slope, doubt)?;

    let split = save_or_recompute(&vjp(graph, &wrt, &of)?)?.joint()?;
    let optimised = passes::run(PIPELINE, &split, |_, _, _| {})?;
    let versions = [("reverse mode", &reverse.graph), ("optimised reverse mode", &optimised)];
    for (name, version) in versions {
        version.verify()?;
        let results = interpret_with_sizes(version, &reverse.inputs, sizes)?;
        let (found, own_scale) = dot(&results[count..], &tangents);
        agree(name, found, slope, 1e-9 * (1.0 + scale + own_scale))?;
    }
    Ok(())
}

/// For a [`Flavour::Differentiable`] program that is tried, the one that also takes random
/// cotangents, and also gives the gradient of each float.
pub fn with_gradients(program: &Program) -> Result<Option<Program>, Fault> {
    if program.flavour != Flavour::Differentiable
        || program.has_huge_sizes()
        || program.outcome()?.is_err()
    {
        return Ok(None);
    }
    let (graph, mut joint) = (&program.graph, program.clone());
    joint.graph =
        vjp(graph, &floats(graph, graph.params()), &floats(graph, graph.results()))?.joint()?;
    joint.inputs.extend(direction(&program.expected()?, &mut Choices::from_seed(program.seed))?);
    let largest =
        joint.expected()?.iter().flat_map(numbers).fold(1.0, |largest, x| x.abs().max(largest));
    joint.tolerances.resize(joint.graph.results().len(), 1e-9 * largest);
    Ok(Some(joint))
}

fn agree(name: &str, found: f64, slope: f64, doubt: f64) -> Result<(), Fault> {
    if is_near(found, slope, doubt) {
        return Ok(());
    }
    Err(format!("forward mode gives the slope {slope}, but {name} {found} ± {doubt:.1e}").into())
}

fn floats(graph: &Graph, values: &[Value]) -> Vec<bool> {
    values.iter().map(|&value| graph.ty(value).dtype.is_float()).collect()
}

fn numbers(literal: &Literal) -> impl Iterator<Item = f64> {
    literal.elements().iter().map(|element| element.to_f64())
}

/// The sum of the products, and that of their magnitudes.
fn dot(a: &[Literal], b: &[Literal]) -> (f64, f64) {
    let products = a.iter().flat_map(numbers).zip(b.iter().flat_map(numbers)).map(|(a, b)| a * b);
    products.fold((0.0, 0.0), |(sum, scale), product| (sum + product, scale + product.abs()))
}

/// A random array like each of the floats among `like`.
fn direction(like: &[Literal], choices: &mut Choices) -> Result<Vec<Literal>, Fault> {
    let random = |x: &Literal| {
        Literal::new(x.dtype(), x.dims(), numbers(x).map(|_| Scalar::Float(choices.signed_unit())))
    };
    Ok(like.iter().filter(|x| x.dtype().is_float()).map(random).collect::<Result<_, _>>()?)
}

fn moved(inputs: &[Literal], tangents: &[Literal], distance: f64) -> Result<Vec<Literal>, Fault> {
    let mut inputs = inputs.to_vec();
    for (x, dx) in inputs.iter_mut().filter(|x| x.dtype().is_float()).zip(tangents) {
        let sums = numbers(x).zip(numbers(dx)).map(|(x, dx)| Scalar::Float(x + distance * dx));
        *x = Literal::new(x.dtype(), x.dims(), sums)?;
    }
    Ok(inputs)
}
