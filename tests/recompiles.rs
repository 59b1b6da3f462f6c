//! Explanations of recompiles, and the bounds of the caches.

mod support;

use std::sync::Arc;

use cranegrad::custom::{Context, CustomOp, Opaque};
use cranegrad::{DType, Result, Tensor, Tree, jit, take_recompiles};
use support::{values, vector, wave};

#[derive(Tree, Clone)]
struct Model {
    layers: Vec<Tensor>,
    bias: Option<Tensor>,
    #[tree(static)]
    slope: f64,
}

#[track_caller]
fn assert_explained(want: &str) {
    let lines = take_recompiles();
    assert!(matches!(&lines[..], [line] if line.ends_with(want)), "{lines:?}");
}

#[test]
fn each_change_of_key_is_named_with_its_old_and_new_value() -> Result<()> {
    let model = Model { layers: vec![wave(&[2, 3]), wave(&[2, 3])], bias: None, slope: 0.5 };
    let with_layer = |layer: Tensor| Model { layers: vec![wave(&[2, 3]), layer], ..model.clone() };
    let changes = [
        (Model { slope: 0.25, ..model.clone() }, "`args.0.slope` changed from 0.5 to 0.25"),
        (
            Model { bias: Some(wave(&[3])), ..model.clone() },
            "`args.0.bias.is_some()` changed from false to true",
        ),
        (
            Model { layers: vec![wave(&[2, 3])], ..model.clone() },
            "`args.0.layers.len()` changed from 2 to 1",
        ),
        (with_layer(wave(&[4, 3])), "dim 0 of `args.0.layers[1]` changed from 2 to 4"),
        (with_layer(wave(&[6])), "the rank of `args.0.layers[1]` changed from 2 to 1"),
        (
            with_layer(wave(&[2, 3]).frozen(true)),
            "whether `args.0.layers[1]` is frozen changed from false to true",
        ),
        (
            with_layer(wave(&[3, 2]).transpose(0, 1)?),
            "the layout of `args.0.layers[1]` changed from contiguous to dims [1, 0]",
        ),
    ];
    for (changed, explanation) in changes {
        let function = jit(|(model, x): (&Model, &Tensor)| model.layers[0].mul(x));
        take_recompiles();
        function.call((&model, 1.0))?;
        function.call((&model, 2.0))?;
        function.call((&changed, 1.0))?;
        assert_explained(explanation);
    }
    Ok(())
}

#[test]
fn sizes_that_were_equal_and_are_not_are_named() -> Result<()> {
    let function = jit(|(a, b): (&Tensor, &Tensor)| a.sum_all()?.add(b.sum_all()?));
    let dynamic = |len| wave(&[len]).dynamic(0);
    function.call((&dynamic(3)?, &dynamic(3)?))?;
    function.call((&dynamic(4)?, &dynamic(5)?))?;
    assert_explained("dim 0 of `args.1` was equal to dim 0 of `args.0`, and is now 5 against 4");
    Ok(())
}

#[test]
fn deferred_work_says_what_changed() -> Result<()> {
    let read = |x: Result<Tensor>| x?.erf()?.to_vec::<f32>();
    read(wave(&[3]).cos())?;
    read(wave(&[4]).cos())?;
    assert_explained(
        "deferred work ending in `erf`: a size of value 0 (`input`) changed from 3 to 4",
    );
    read(wave(&[5]).cos())?;
    read(wave(&[5]).sin())?;
    assert_explained(
        "value 1 changed from `cos` of the values [0] (f32, rank 1) to `sin` of the values [0] (f32, rank 1)",
    );
    Ok(())
}

/// Lives for as long as a program that calls it.
struct Witness(#[expect(dead_code, reason = "it is only counted")] Arc<()>);

impl CustomOp for Witness {
    fn forward(&self, x: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(x.to_vec())
    }

    fn backward(&self, _: &Context, g: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(g[0].clone())])
    }

    fn opaque(&self, x: &[Tensor]) -> Result<Option<Opaque>> {
        Ok(Some(Opaque::default().output_like(&x[0])))
    }
}

#[test]
fn a_full_cache_frees_the_program_that_was_used_least_recently() -> Result<()> {
    let programs = Arc::new(());
    let function =
        jit(|model: &Model| Witness(programs.clone()).call([model.layers[0].mul(model.slope)?]));
    let call = |slope: i32| {
        function.call(&Model { layers: vec![vector(&[1.0])], bias: None, slope: slope.into() })
    };
    for slope in 1..=100 {
        assert_eq!(values(&(call(slope)?, call(0)?)), [slope.into(), 0.0]);
    }
    assert_eq!((function.compiles(), Arc::strong_count(&programs) - 1), (101, 64));
    take_recompiles();
    call(1)?;
    assert_explained("to 1.0 (older programs have been evicted)");
    drop(function);
    assert_eq!(Arc::strong_count(&programs), 1);
    Ok(())
}

#[test]
fn a_tensor_whose_memory_is_laid_out_anew_is_explained_too() -> Result<()> {
    let function = jit(|x: &Tensor| x.to(DType::F64));
    let x = wave(&[2, 3]).transpose(0, 1)?.copied()?;
    function.call(&x)?;
    x.mul_(2)?;
    cranegrad::eval(&x)?;
    take_recompiles();
    function.call(&x)?;
    assert_explained("the layout in memory of input 0 changed from dims [1, 0] to contiguous");
    Ok(())
}
