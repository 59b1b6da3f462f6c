//! Small tensors, a small model, and assertions about values and errors.

#![allow(dead_code, reason = "each test file uses its own part")]

pub mod process;

use cranegrad::custom::{Context, CustomOp};
use cranegrad::{Backend, DType, Element, ErrorKind, Result, Tensor, Tree, eval, jit, tree, vjp};

pub fn vector<T: Element>(elements: &[T]) -> Tensor {
    Tensor::from_slice(elements, [elements.len()]).unwrap()
}

/// `[[1, 2, 3], [4, 5, 6]]`, in `f64`.
pub fn matrix() -> Tensor {
    Tensor::from_slice(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3]).unwrap()
}

/// An `f32` tensor of varied values between -1 and 1.
pub fn wave(shape: &[usize]) -> Tensor {
    let angles = (0..shape.iter().product()).map(|n: usize| (n * n + shape[0]) as f32);
    Tensor::from_slice(&angles.map(f32::sin).collect::<Vec<_>>(), shape).unwrap()
}

/// Small integers, whose sums and products are exact.
pub fn integers(shape: &[usize], dtype: DType) -> Result<Tensor> {
    wave(shape).mul(3)?.round()?.to(dtype)
}

/// Doubles its input, within so many of itself.
pub struct Doll(pub usize);

impl CustomOp for Doll {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        if self.0 == 0 { Ok(vec![inputs[0].mul(2)?]) } else { Doll(self.0 - 1).call(inputs) }
    }

    fn backward(&self, _: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(Doll(self.0).call(grads)?.remove(0))])
    }
}

/// The elements of all the leaves, in order.
pub fn values(tree: &impl Tree) -> Vec<f64> {
    let elements = |leaf: &Tensor| leaf.to(DType::F64).unwrap().to_vec::<f64>().unwrap();
    tree::leaves(tree).iter().flat_map(elements).collect()
}

/// Whether `got` is within `margin` of `want`. An infinity is close only to itself, and NaN to nothing.
pub fn is_close(got: f64, want: f64, margin: f64) -> bool {
    got == want || (want.is_finite() && (got - want).abs() <= margin)
}

/// The largest finite magnitude, or 1 if that is more.
pub fn scale(values: &[f64]) -> f64 {
    values.iter().filter(|x| x.is_finite()).fold(1.0, |scale, x| x.abs().max(scale))
}

/// Whether the error of each element is within `tolerance` of that element's [`scale`].
pub fn all_close(got: &[f64], want: &[f64], tolerance: f64) -> bool {
    let agree = |(&got, &want): (&f64, &f64)| is_close(got, want, tolerance * scale(&[want]));
    got.len() == want.len() && got.iter().zip(want).all(agree)
}

/// Whether the error of each element is within `tolerance` of the [`scale`] of all of `want`.
pub fn all_close_to_scale(got: &[f64], want: &[f64], tolerance: f64) -> bool {
    let margin = tolerance * scale(want);
    got.len() == want.len() && got.iter().zip(want).all(|(&got, &want)| is_close(got, want, margin))
}

#[track_caller]
pub fn assert_close(got: &impl Tree, want: &[f64], tolerance: f64) {
    let got = values(got);
    assert!(all_close(&got, want, tolerance), "{got:?} is not {want:?}");
}

/// Asserts that `result` is an error of `kind`, whose message contains `words`.
#[track_caller]
pub fn assert_fails<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("no error says `{words}`") };
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

/// Sorts rows of 5 features into 3 classes.
#[derive(Tree)]
pub struct Classifier {
    hidden: Tensor,
    bias: Tensor,
    output: Tensor,
}

impl Classifier {
    pub fn new() -> Classifier {
        Classifier { hidden: wave(&[12, 5]), bias: wave(&[12]), output: wave(&[3, 12]) }
    }

    /// Features and labels.
    pub fn batch(rows: usize) -> (Tensor, Tensor) {
        (wave(&[rows, 5]), vector(&(0..rows as i64).map(|n| n % 3).collect::<Vec<_>>()))
    }

    pub fn loss(&self, features: &Tensor, labels: &Tensor) -> Result<Tensor> {
        let hidden = features.linear(&self.hidden, Some(&self.bias))?.gelu()?;
        hidden.layer_norm([12], None, None, 1e-5)?.linear(&self.output, None)?.cross_entropy(labels)
    }
}

/// A function of some tensors, to be differentiated by those that are not frozen.
pub type Function<'a> = &'a dyn Fn(&[Tensor]) -> Result<Tensor>;

/// A function of one tensor.
pub type Unary<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;

/// The output, and the gradient of its sum by each argument.
pub fn with_gradients(function: Function, args: &[Tensor]) -> Result<(Tensor, Vec<Tensor>)> {
    let (output, pullback) = vjp(&args.to_vec(), |args| function(args))?;
    let gradients = pullback.call(&output.full_like(1)?)?;
    Ok((output, gradients))
}

/// The ways to run forward and backward.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Jit,
    Interpreter,
    Split,
    Tape,
    /// `vjp` outside any trace.
    Deferred,
}

impl Way {
    pub const ALL: [Way; 5] = [Way::Jit, Way::Interpreter, Way::Split, Way::Tape, Way::Deferred];

    /// The output, and the gradient of its sum by each argument. Writes reach `args`.
    pub fn run(self, function: Function, args: &[Tensor]) -> Result<(Tensor, Vec<Tensor>)> {
        let both = |args: &[Tensor]| with_gradients(function, args);
        match self {
            Way::Jit => jit(both).call(args),
            Way::Interpreter => jit(both).backend(Backend::Interpreter).call(args),
            Way::Deferred => both(args).and_then(|results| eval(&results).map(|()| results)),
            Way::Split => {
                let (output, pullback) = jit(function).vjp(args)?;
                let gradients = pullback.call(&output.full_like(1)?)?;
                Ok((output, gradients))
            }
            Way::Tape => {
                let leaf = |x: &Tensor| if x.is_frozen() { Ok(x.clone()) } else { x.with_grad() };
                let leaves = args.iter().map(leaf).collect::<Result<Vec<_>>>()?;
                let output = function(&leaves)?;
                eval(&output)?;
                output.sum_all()?.backward()?;
                for (arg, leaf) in args.iter().zip(&leaves).filter(|(arg, _)| !arg.is_frozen()) {
                    arg.copy_(leaf.detach()?)?;
                }
                let gradient = |x: &Tensor| x.grad().map_or_else(|| x.full_like(0), Ok);
                Ok((output, leaves.iter().map(gradient).collect::<Result<_>>()?))
            }
        }
    }
}

/// Asserts the output, and then the gradients, that `function` gives in each way, on copies of `args`.
#[track_caller]
pub fn assert_every_way(function: Function, args: &[Tensor], want: &[f64]) {
    for way in Way::ALL {
        let results = way.run(function, &tree::map(&args.to_vec(), Tensor::copied).unwrap());
        eprintln!("{way:?}");
        assert_close(&results.unwrap(), want, 1e-6);
    }
}

/// Asserts that each way to compile `function` gives the interpreter's output and gradients, as does
/// a checked run. The error is relative to the largest finite element of each.
#[track_caller]
pub fn assert_like_interpreter(function: Function, args: &[Tensor], tolerance: f64) {
    // A plain sum would hide what goes to the wrong place.
    let weighted = |args: &[Tensor]| {
        let output = function(args)?;
        let positions = Tensor::arange(output.numel())?.to(output.dtype())?;
        output.mul(positions.reshape(output.sizes())?.cos()?)
    };
    let flat = |(output, gradients): (Tensor, Vec<Tensor>)| [vec![output], gradients].concat();
    let run = |way: Way| {
        flat(way.run(&weighted, &tree::map(&args.to_vec(), Tensor::copied).unwrap()).unwrap())
    };
    let checked = jit(|args: &[Tensor]| with_gradients(&weighted, args)).backend(Backend::Checked);
    let want = run(Way::Interpreter);
    for (way, got) in [Way::Jit, Way::Split, Way::Tape]
        .map(run)
        .into_iter()
        .chain([flat(checked.call(args).unwrap())])
        .enumerate()
    {
        for (number, (got, want)) in got.iter().map(values).zip(want.iter().map(values)).enumerate()
        {
            assert!(all_close_to_scale(&got, &want, tolerance), "way {way}, result {number}");
        }
    }
}
