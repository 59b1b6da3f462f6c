//! The gradient of each sample's own loss, as differential privacy needs it, by `vmap` of `grad`.
//!
//! The loss is written for one sample. The result is checked against a loop over the samples.
//!
//! ```text
//! cargo run --release --example per_sample_grads
//! ```

use std::error::Error;

use cranegrad::nn::Linear;
use cranegrad::{DType, Generator, Result, Tensor, Tree, grad, jit, tree, vmap};

const SAMPLES: usize = 64;
const FEATURES: usize = 20;
const WIDTH: usize = 32;
const CLASSES: usize = 5;
const TOLERANCE: f32 = 1e-5;

#[derive(Tree)]
struct Classifier {
    hidden: Linear,
    output: Linear,
}

impl Classifier {
    /// The loss of one sample: `x` has the shape `[FEATURES]`, and `label` has rank 0.
    fn loss(&self, x: &Tensor, label: &Tensor) -> Result<Tensor> {
        self.output.forward(&self.hidden.forward(x)?.gelu()?)?.cross_entropy(label)
    }
}

fn main() -> std::result::Result<(), Box<dyn Error>> {
    let random = Generator::new(0)?;
    let model = Classifier {
        hidden: Linear::new(FEATURES, WIDTH, DType::F32, &random)?,
        output: Linear::new(WIDTH, CLASSES, DType::F32, &random)?,
    };
    let xs = random.normal([SAMPLES, FEATURES], DType::F32)?;
    let labels = random.uniform([SAMPLES, CLASSES], DType::F32)?.argmax(1, false)?;

    // The result is a `Classifier` whose tensors each have a new dim 0, for the samples.
    let of_all = jit(|(model, batch): (&Classifier, &(Tensor, Tensor))| {
        vmap(batch, |(x, label)| grad(model, |model| model.loss(x, label)))
    });
    let grads = of_all.call((&model, &(xs.clone(), labels.clone())))?;
    println!("a weight:      {:?}", model.hidden.weight);
    println!("its gradients: {:?}", grads.hidden.weight);

    let of_one = jit(|(model, x, label): (&Classifier, &Tensor, &Tensor)| {
        grad(model, |model| model.loss(x, label))
    });
    let (mut compared, mut wrong) = (0, 0);
    for sample in 0..SAMPLES {
        let expected = of_one.call((&model, &xs.i(sample)?, &labels.i(sample)?))?;
        for (all, one) in tree::leaves(&grads).iter().zip(tree::leaves(&expected)) {
            let pairs = all.i(sample)?.to_vec::<f32>()?.into_iter().zip(one.to_vec::<f32>()?);
            let agrees: Vec<_> = pairs.map(|(a, b)| (a - b).abs() < TOLERANCE).collect();
            compared += agrees.len();
            wrong += agrees.iter().filter(|&&agrees| !agrees).count();
        }
    }
    println!("{wrong} of {compared} elements differ from the loop's by {TOLERANCE:e} or more");
    if wrong == 0 { Ok(()) } else { Err("vmap and the loop disagree".into()) }
}
