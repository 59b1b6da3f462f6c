//! What a compiled forward could lose, or keep from an earlier call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use burn::module::{Lora, ModuleVisitor, Param};
use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::nn::{BatchNorm, BatchNormConfig, Dropout, DropoutConfig, Linear, LinearConfig};
use burn::nn::{Embedding, EmbeddingConfig, PositionalEncoding, PositionalEncodingConfig};
use burn::prelude::*;
use burn::tensor::{Distribution, Gradients, module};
use cranegrad::burn::{Compiled, compile};
use cranegrad::{ErrorKind, Result};

use crate::{are_close, assert_fails, assert_near, autodiff, generator, wave};

type Matrix = Tensor<2>;

#[derive(Module, Debug)]
struct Model {
    first: Linear,
    second: Linear,
    norm: BatchNorm,
    dropout: Dropout,
    scale: f64,
}

impl Model {
    fn new() -> Model {
        let device = autodiff();
        let linear = || LinearConfig::new(3, 3).init(&device);
        let (norm, dropout) =
            (BatchNormConfig::new(3).init(&device), DropoutConfig::new(0.5).init());
        // This makes the parameters, which are drawn when they are first read.
        Model { first: linear(), second: linear(), norm, dropout, scale: 2.0 }.valid().train()
    }

    fn plain(&self, x: Matrix) -> Matrix {
        self.second.forward(self.first.forward(x).tanh()) * self.scale
    }

    fn normalised(&self, x: Matrix) -> Matrix {
        self.norm.forward(self.first.forward(x))
    }
}

/// A model with a field that is a bare tensor.
#[derive(Module, Debug)]
struct WithTable {
    model: Model,
    table: Matrix,
}

impl WithTable {
    fn new() -> WithTable {
        WithTable { model: Model::new(), table: x() * 0.5 }
    }

    fn forward(&self, x: Matrix) -> Matrix {
        self.model.normalised(x + self.table.clone())
    }
}

fn x() -> Matrix {
    wave([4, 3], &autodiff())
}

/// Each parameter and running state of a module, and its gradient.
struct Listing {
    gradients: Option<Gradients>,
    found: Vec<Option<Tensor<1>>>,
}

impl ModuleVisitor for Listing {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let gradient = self.gradients.as_ref().and_then(|all| param.val().grad(all));
        self.found
            .extend([Some(param.val()), gradient].map(|own| own.map(|own| own.reshape([-1]))));
    }
}

/// `y`, the gradients that it gives `module`, and what that holds afterwards.
fn outcome(module: &impl Module, y: Matrix) -> Vec<Option<Tensor<1>>> {
    let gradients =
        y.is_tracked().then(|| (y.clone() * wave(y.dims(), &y.device())).sum().backward());
    let mut listing = Listing { gradients, found: vec![Some(y.reshape([-1]))] };
    // burn puts off the update of a running state until this.
    module.valid();
    module.visit(&mut listing);
    listing.found
}

/// Compares two calls, each on a module that `make` gives.
#[track_caller]
fn assert_same_outcome<M: Module>(
    make: impl Fn() -> M,
    ours: impl Fn(&M) -> Result<Matrix>,
    theirs: impl Fn(&M) -> Matrix,
) -> Result<()> {
    let run = |forward: &dyn Fn(&M) -> Result<Matrix>| -> Result<_> {
        autodiff().seed(1);
        let module = make();
        Ok(outcome(&module, forward(&module)?))
    };
    let (ours, theirs) = (run(&ours)?, run(&|module| Ok(theirs(module)))?);
    assert_eq!(ours.len(), theirs.len());
    for pair in ours.iter().zip(&theirs) {
        match pair {
            (Some(ours), Some(theirs)) => assert_near(ours, theirs),
            (None, None) => {}
            _ => panic!("only one side has a gradient: {pair:?}"),
        }
    }
    Ok(())
}

/// Compares `forward` with its compiled form, which is used for each module in turn.
#[track_caller]
fn assert_same<M: Module + 'static>(
    forward: fn(&M, Matrix) -> Matrix,
    modules: &[fn() -> M],
) -> Result<Compiled<M, Matrix, Matrix>> {
    let compiled = compile(forward);
    for make in modules {
        assert_same_outcome(make, |own| compiled.forward(own, x()), |own| forward(own, x()))?;
    }
    Ok(compiled)
}

#[test]
fn dropout_drops_what_burn_would_and_anew_at_each_call() -> Result<()> {
    let _generator = generator();
    let forward = |model: &Model, x| model.dropout.forward(model.plain(x));
    let compiled = assert_same(forward, &[Model::new])?;
    let model = Model::new();
    let (first, second) = (compiled.forward(&model, x())?, compiled.forward(&model, x())?);
    assert!(!are_close(&first, &second) && !are_close(&first, &model.plain(x())));
    assert_eq!(compiled.compiles(), 2);
    Ok(())
}

#[test]
fn dropout_is_off_when_frozen_or_without_autodiff() -> Result<()> {
    let _generator = generator();
    let (compiled, model) = (compile(|model: &Model, x| model.dropout.forward(x)), Model::new());
    assert!(!are_close(&compiled.forward(&model, x())?, &x()));
    assert_near(&compiled.forward(&model, x().inner())?, &x());
    assert_near(&compiled.forward(&model.valid(), x())?, &x());
    assert_near(&compiled.forward(&model.freeze(), x())?, &x());
    Ok(())
}

#[test]
fn other_draws_follow_burns_seed() -> Result<()> {
    let _generator = generator();
    let forward = |model: &Model, x: Matrix| {
        let _unused = x.random_like(Distribution::Default);
        let whole = Tensor::<2, Int>::random([4, 3], Distribution::Uniform(0.0, 9.0), &x.device());
        model.plain(x.random_like(Distribution::Normal(0.0, 1.0))) + whole.float()
    };
    assert_same(forward, &[Model::new]).map(drop)
}

#[test]
fn batch_norm_trains_and_updates_its_statistics_unless_it_is_frozen() -> Result<()> {
    let _generator = generator();
    let used = || {
        let model = Model::new();
        drop(model.normalised(x() * 3.0));
        model
    };
    let frozen = || Model { norm: Model::new().norm.freeze(), ..Model::new() };
    let compiled =
        assert_same(Model::normalised, &[Model::new, used, frozen, || Model::new().valid()])?;
    let model = Model::new();
    compiled.forward(&model, x())?;
    assert!(!are_close(&model.norm.running_var.value(), &Tensor::ones([3], &autodiff())));
    Ok(())
}

#[test]
fn a_failed_call_leaves_the_statistics_as_they_were() {
    let _generator = generator();
    let compiled = compile(|model: &Model, (x, rows)| model.normalised(x).select(0, rows));
    let (model, rows) = (Model::new(), Tensor::<1, Int>::from_ints([4], &autodiff()));
    assert_fails(compiled.forward(&model, (x(), rows)), ErrorKind::Index, "index 4");
    assert_eq!(model.devices(), [autodiff()]);
    assert_near(&model.valid().norm.running_mean.value(), &Tensor::zeros([3], &autodiff()));
}

#[test]
fn statistics_that_two_layers_share_are_refused() {
    let _generator = generator();
    let norm = Model::new().norm;
    let compiled =
        compile(|norms: &(BatchNorm, BatchNorm), x: Matrix| norms.1.forward(norms.0.forward(x)));
    assert_fails(compiled.forward(&(norm.clone(), norm), x()), ErrorKind::Alias, "2 layers share");
}

#[test]
fn a_batch_norm_that_trains_twice_in_a_call_is_refused() {
    let _generator = generator();
    let (twice, model) =
        (compile(|model: &Model, x| model.normalised(model.normalised(x))), Model::new());
    assert_fails(twice.forward(&model, x()), ErrorKind::Panic, "train one batch norm twice");
    assert_near(&model.valid().norm.running_mean.value(), &Tensor::zeros([3], &autodiff()));
}

#[test]
fn a_call_for_the_statistics_alone_updates_them() -> Result<()> {
    let _generator = generator();
    let compiled = compile(|model: &Model, x| drop(model.normalised(x)));
    let theirs = |model: &Model| {
        drop(model.normalised(x()));
        x()
    };
    assert_same_outcome(Model::new, |model| compiled.forward(model, x()).map(|()| x()), theirs)
}

#[test]
fn tokens_positions_and_a_padding_mask_reach_an_encoder() -> Result<()> {
    type Parts = (Embedding, PositionalEncoding, TransformerEncoder);
    fn forward(parts: &Parts, (tokens, mask): (Tensor<2, Int>, Option<Tensor<2, Bool>>)) -> Matrix {
        let input = TransformerEncoderInput::new(parts.1.forward(parts.0.forward(tokens)));
        parts
            .2
            .forward(mask.into_iter().fold(input, TransformerEncoderInput::mask_pad))
            .flatten(0, 1)
    }
    let (_generator, device) = (generator(), autodiff());
    let parts = (
        EmbeddingConfig::new(5, 4).init(&device),
        PositionalEncodingConfig::new(4).with_max_sequence_size(8).init(&device),
        TransformerEncoderConfig::new(4, 8, 2, 1).with_dropout(0.0).init(&device),
    )
        .valid()
        .train();
    let tokens = Tensor::<2, Int>::from_ints([[1, 4, 0], [3, 2, 2]], &device);
    let (compiled, input) =
        (compile(forward), || (tokens.clone(), Some(tokens.clone().equal_elem(0))));
    assert_same_outcome(
        || parts.clone(),
        |own| compiled.forward(own, input()),
        |own| forward(own, input()),
    )
}

#[test]
fn detach_stops_the_gradient() -> Result<()> {
    let _generator = generator();
    let in_part = |model: &Model, x| {
        let hidden: Matrix = model.first.forward(x);
        hidden.clone().detach() * hidden.sin()
    };
    assert_same(in_part, &[Model::new])?;
    assert_same(|model, x| model.second.forward(model.first.forward(x).detach()), &[Model::new])?;
    assert_same(|model, x| model.plain(x).detach(), &[Model::new]).map(drop)
}

#[test]
fn a_detach_that_comes_and_goes_is_seen() -> Result<()> {
    let _generator = generator();
    let forward = |model: &Model, (x, detaches): (Matrix, bool)| {
        let hidden = model.first.forward(x);
        hidden.clone() * if detaches { hidden.detach() } else { hidden }
    };
    let compiled = compile(forward);
    for detaches in [false, true, false] {
        let input = || (x(), detaches);
        assert_same_outcome(
            Model::new,
            |own| compiled.forward(own, input()),
            |own| forward(own, input()),
        )?;
    }
    assert_eq!(compiled.compiles(), 4);
    Ok(())
}

#[test]
fn an_unused_output_gives_no_gradient_and_no_nan() -> Result<()> {
    let _generator = generator();
    let forward = |model: &Model, x| {
        let hidden: Matrix = model.first.forward(x);
        (hidden.clone().sin(), (model.second.forward(hidden) * 0.0).sqrt())
    };
    let compiled = compile(forward);
    assert_same_outcome(
        Model::new,
        |own| Ok(compiled.forward(own, x())?.0),
        |own| forward(own, x()).0,
    )
}

#[test]
fn frozen_tied_and_reparameterised_parameters_get_burns_gradients() -> Result<()> {
    let _generator = generator();
    let frozen = || Model { first: Model::new().first.no_grad(), ..Model::new() };
    let tied = || {
        let model = Model::new();
        Model { second: model.first.clone(), ..model }
    };
    let adapted = || Model::new().apply_lora(Lora::new(2, 1.0)).valid().train();
    assert_same(Model::plain, &[Model::new, frozen, tied, adapted]).map(drop)
}

#[test]
fn a_changed_number_is_seen_down_to_the_sign_of_a_zero() -> Result<()> {
    let _generator = generator();
    let compiled = compile(|model: &Model, x: Matrix| (x.abs() * model.scale).recip());
    for scale in [2.0, 3.0, 0.0, -0.0, f64::NAN, f64::NAN, 2.0] {
        let model = Model { scale, ..Model::new() };
        assert_near(&compiled.forward(&model, x())?, &(x().abs() * scale).recip());
    }
    assert_eq!(compiled.compiles(), 5);
    Ok(())
}

#[test]
fn what_the_closure_captures_is_read_at_each_call() -> Result<()> {
    let _generator = generator();
    let switch = Arc::new(AtomicBool::new(false));
    let own = switch.clone();
    let compiled = compile(move |_: &Model, x: Matrix| {
        let offset = if own.load(Ordering::Relaxed) { 5.0 } else { 1.0 };
        let offset = Tensor::from_floats([[offset]], &x.device());
        x + offset
    });
    assert_near(&compiled.forward(&Model::new(), x())?, &(x() + 1.0));
    switch.store(true, Ordering::Relaxed);
    assert_near(&compiled.forward(&Model::new(), x())?, &(x() + 5.0));
    assert_eq!(compiled.compiles(), 1);
    Ok(())
}

#[test]
fn a_tensor_from_outside_is_refused() {
    let _generator = generator();
    let (outside, again) = (x().require_grad(), x());
    let compiled = compile(move |_: &Model, x: Matrix| x + outside.clone());
    assert_fails(compiled.forward(&Model::new(), x()), ErrorKind::Panic, "from outside");
    let compiled = compile(move |_: &Model, (): ()| again.clone());
    assert_fails(
        compiled.forward(&Model::new(), ()),
        ErrorKind::Device,
        "f32[4, 3], which is from outside",
    );
}

#[test]
fn a_field_that_is_a_bare_tensor_is_an_input() -> Result<()> {
    let _generator = generator();
    let changed = || WithTable { table: x().exp(), ..WithTable::new() };
    assert_eq!(assert_same(WithTable::forward, &[WithTable::new, changed])?.compiles(), 2);
    let dropping = compile(|own: &WithTable, x| own.model.dropout.forward(own.forward(x)));
    assert!(dropping.forward(&WithTable::new(), x())?.equal_elem(0.0).any().into_scalar::<bool>());
    Ok(())
}

#[test]
fn what_a_bare_tensor_would_lose_is_refused() {
    let _generator = generator();
    let tracked = WithTable { table: x().require_grad(), ..WithTable::new() };
    assert_fails(
        compile(WithTable::forward).forward(&tracked, x()),
        ErrorKind::Gradient,
        "bare tensor",
    );

    let dropping = compile(|own: &WithTable, (): ()| own.model.dropout.forward(own.table.clone()));
    assert_fails(dropping.forward(&WithTable::new(), ()), ErrorKind::Argument, "dropout or noise");

    let (normalising, module) = (
        compile(|own: &WithTable, (): ()| own.model.norm.forward(own.table.clone())),
        WithTable::new(),
    );
    assert_fails(normalising.forward(&module, ()), ErrorKind::Argument, "batch norm");
    assert_near(&module.valid().model.norm.running_mean.value(), &Tensor::zeros([3], &autodiff()));
}

#[test]
fn reading_a_value_is_refused() {
    let _generator = generator();
    let compiled = compile(|_: &Model, x: Matrix| x.clone() * x.sum().into_scalar::<f32>());
    assert_fails(
        compiled.forward(&Model::new(), x()),
        ErrorKind::Panic,
        "cannot: read a computed value",
    );
}

#[test]
fn an_operation_without_a_counterpart_is_refused_by_name() {
    let _generator = generator();
    let compiled = compile(|_: &Model, x: Matrix| x.clone().cross(x, 1));
    let error = compiled.forward(&Model::new(), x()).unwrap_err();
    assert_eq!(
        error.to_string(),
        "Cross(f32[4, 3], f32[4, 3]): this operation of burn's has no counterpart in cranegrad"
    );
    let compiled = compile(|_: &Model, x: Matrix| {
        module::max_pool1d_with_indices(x.unsqueeze(), burn::tensor::ops::MaxPoolOptions::new([2]))
            .1
    });
    assert_fails(compiled.forward(&Model::new(), x()), ErrorKind::Argument, "MaxPoolWithIndices");
}

#[test]
fn threads_with_different_shapes_share_a_forward() {
    let _generator = generator();
    let (compiled, model) = (compile(Model::plain), Model::new());
    thread::scope(|scope| {
        for rows in [2, 5] {
            let (compiled, model) = (&compiled, model.valid());
            scope.spawn(move || {
                let x = wave([rows, 3], &Device::flex());
                assert_near(&compiled.forward(&model, x.clone()).unwrap(), &model.plain(x));
            });
        }
    });
}

#[test]
fn gradient_checkpointing_changes_nothing() {
    let _generator = generator();
    let device = autodiff().gradient_checkpointing();
    let linear = LinearConfig::new(3, 3).init(&device);
    let compiled = compile(|linear: &Linear, x: Matrix| linear.forward(x).exp());
    let x = || wave([4, 3], &device);
    assert_same_outcome(
        || linear.clone(),
        |own| compiled.forward(own, x()),
        |own| own.forward(x()).exp(),
    )
    .unwrap();
}
