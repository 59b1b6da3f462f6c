//! A model as a tree and a function.

use cranegrad::onnx::{Model, Tensors};
use cranegrad::optim::{AdamW, AdamWOptions};
use cranegrad::{DType, ErrorKind, Result, Tensor, counters, grad, jit, vmap};

use crate::loaded;
use crate::support::{assert_close, assert_fails, values, vector, wave};
use crate::writer::Attribute::{Int, Ints, Text};
use crate::writer::*;

fn rows() -> Result<Tensor> {
    Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2])
}

#[test]
fn a_model_is_differentiated_and_batched_as_any_function_is() -> Result<()> {
    let (model, x) = (loaded(dense()), rows()?);
    assert_eq!(model.to_string(), "(x/in: f32[batch, 2]) -> (y:0: f32[batch, 1])");
    assert_eq!(Vec::from_iter(model.weights.keys()), ["b", "layer::w"]);
    assert_eq!(values(&model.run([("x/in", &x)])?), [23.0, 51.0]);

    let slopes = grad(&model, |model| model.forward([("x/in", &x)])?["y:0"].sum_all())?;
    assert_eq!(values(&slopes), [4.0, 8.0, 12.0]);
    let each = vmap(&x.unsqueeze(1)?, |row| model.forward([("x/in", row)]))?;
    assert_eq!(values(&each), [23.0, 51.0]);
    Ok(())
}

#[test]
fn training_in_place_reaches_run_and_leaves_statistics_alone() -> Result<()> {
    let stored = ["scale", "shift", "mean", "variance"].map(|name| floats(name, &[2], &[1.0, 1.0]));
    let nodes = [node("y = BatchNormalization x scale shift mean variance")];
    let ports = ["x", "y"].map(|name| [port(name, FLOAT, "n 2")]);
    let (model, x) = (loaded(model(15, graph(&ports[0], &stored, &nodes, &ports[1]))), rows()?);
    let before = values(&model.run([("x", &x)])?);
    let slopes = grad(&model, |model| model.forward([("x", &x)])?["y"].sum_all())?;
    AdamW::new(&model, AdamWOptions::default().weight_decay(0.0))?.step_(&model, &slopes, 0.5)?;

    assert_close(&model, &[1.0, 1.0, 0.5, 0.5, 0.5, 0.5, 1.0, 1.0], 1e-6);
    assert_close(&model.run([("x", &x)])?, &Vec::from_iter(before.iter().map(|y| y / 2.0)), 1e-5);
    Ok(())
}

#[test]
fn a_mask_is_not_trained_but_a_bias_of_its_shape_is() -> Result<()> {
    let stored = [
        floats("mask", &[2, 2], &[0.0, f32::NEG_INFINITY, 0.0, 0.0]),
        floats("bias", &[2, 2], &[0.0; 4]),
    ];
    let nodes = ["a = Add x mask", "b = Add a bias", "y = Softmax b"].map(node);
    let ports = ["x", "y"].map(|name| [port(name, FLOAT, "2 2")]);
    let (model, x) = (loaded(model(17, graph(&ports[0], &stored, &nodes, &ports[1]))), rows()?);
    let slopes = grad(&model, |model| model.forward([("x", &x)])?["y"].mul(&x)?.sum_all())?;
    AdamW::new(&model, AdamWOptions::default())?.step_(&model, &slopes, 0.5)?;
    assert_eq!(values(&model.weights["mask"]), [0.0, f64::NEG_INFINITY, 0.0, 0.0]);
    assert_close(&model.weights["bias"], &[0.0, 0.0, 0.5, -0.5], 1e-6);
    Ok(())
}

#[test]
fn each_node_draws_new_noise_at_each_call() -> Result<()> {
    let nodes = [
        node("a = RandomNormalLike x"),
        node("b = RandomNormal").with("shape", Ints(&[4000])),
        node("y = Sub a b"),
    ];
    let ports = ["x", "y"].map(|name| [port(name, FLOAT, "4000")]);
    let model = loaded(model(17, graph(&ports[0], &[], &nodes, &ports[1])));
    let draw = || Ok(model.run([("x", wave(&[4000]))])?["y"].clone());
    let [first, second]: [Result<Tensor>; 2] = [draw(), draw()];
    // Four independent draws have a variance of 4, and the mean of so many squares is within 0.1 or so of that.
    assert_close(&first?.sub(second?)?.square()?.mean_all()?, &[4.0], 0.8);
    Ok(())
}

#[test]
fn two_models_with_like_weights_do_not_share_a_program() -> Result<()> {
    let unary = |text| {
        let ports = ["x", "y"].map(|name| [port(name, FLOAT, "1")]);
        loaded(model(17, graph(&ports[0], &[], &[node(text)], &ports[1])))
    };
    let forward = jit(|(model, x): (&Model, &Tensor)| model.forward([("x", x)]));
    assert_eq!(values(&forward.call((&unary("y = Abs x"), &vector(&[-2.0_f32])))?), [2.0]);
    assert_eq!(values(&forward.call((&unary("y = Relu x"), &vector(&[-2.0_f32])))?), [0.0]);
    Ok(())
}

#[test]
fn inputs_that_do_not_fit_are_named() -> Result<()> {
    let (model, x) = (loaded(dense()), rows()?);
    assert_fails(
        model.run([("x", &x)]),
        ErrorKind::Argument,
        "`x` is not one of the inputs [x/in]",
    );
    assert_fails(
        model.run(Tensors::new()),
        ErrorKind::Argument,
        "`x/in: f32[batch, 2]` is missing",
    );
    assert_fails(model.run([("x/in", x.to(DType::F64)?)]), ErrorKind::DType, "is f64[2, 2]");
    assert_fails(
        model.run([("x/in", x.reshape([1, 4])?)]),
        ErrorKind::Shape,
        "must be f32[batch, 2]",
    );
    Ok(())
}

#[test]
fn arithmetic_on_shapes_compiles_once() -> Result<()> {
    let stored =
        [integers("one", &[1], &[1]), integers("two", &[1], &[2]), integers("rest", &[1], &[-1])];
    let nodes = [
        node("shape = Shape x"),
        node("length = Gather shape one"),
        node("half = Div length two"),
        node("new = Concat rest half").with("axis", Int(0)),
        node("y = Reshape x new"),
    ];
    let ports = [[port("x", FLOAT, "batch length")], [port("y", FLOAT, "a b")]];
    let model = loaded(model(13, graph(&ports[0], &stored, &nodes, &ports[1])));
    let sizes = [[4, 4], [1, 6], [7, 2], [3, 30]];
    let inputs = sizes.map(|shape| Tensor::from_slice(&vec![1.0_f32; shape[0] * shape[1]], shape));
    let before = counters().compiles;
    for (x, [batch, length]) in inputs.into_iter().zip(sizes) {
        assert_eq!(model.run([("x", x?)])?["y"].shape(), [2 * batch, length / 2]);
    }
    assert_eq!(counters().compiles - before, 1);
    Ok(())
}

/// Attention that is written out, with `masking` from `scaled` and `mask` to `masked`.
fn attention(mask_dtype: i64, masking: &str) -> Model {
    let nodes = [
        node("columns = Transpose k").with("perm", Ints(&[0, 2, 1])),
        node("scores = MatMul q columns"),
        node("scaled = Div scores three"),
        node(masking),
        node("weights = Softmax masked"),
        node("y = MatMul weights v"),
    ];
    let [q, k, v, y] = ["q", "k", "v", "y"].map(|name| port(name, FLOAT, "batch length 16"));
    let stored = [floats("three", &[], &[3.0]), floats("low", &[], &[f32::MIN])];
    loaded(model(
        13,
        graph(&[q, k, v, port("mask", mask_dtype, "length length")], &stored, &nodes, &[y]),
    ))
}

#[test]
fn attention_that_is_written_out_reaches_the_kernel_and_means_the_same() -> Result<()> {
    type Masking = fn(&Tensor, &Tensor) -> Result<Tensor>;
    for length in [5, 600] {
        // The first query sees no key.
        let is_hidden = Tensor::arange(length)?.unsqueeze(1)?.le(Tensor::arange(length)?)?;
        let terms = is_hidden.to(DType::F32)?.mul(f32::MIN)?;
        let cases: [(_, _, Masking); 2] = [
            (attention(FLOAT, "masked = Add scaled mask"), terms, |x, mask| x.add(mask)),
            (attention(BOOL, "masked = Where mask low scaled"), is_hidden, |x, mask| {
                x.masked_fill(mask, f32::MIN)
            }),
        ];
        let inputs = wave(&[3, 2, length, 16]).to(DType::F32)?.unbind(0)?;
        for (model, mask, masking) in cases {
            let imported = |x: &Vec<Tensor>| {
                Ok(model.forward([("q", &x[0]), ("k", &x[1]), ("v", &x[2]), ("mask", &mask)])?["y"]
                    .clone())
            };
            let plain = |x: &Vec<Tensor>| {
                masking(&x[0].matmul(&x[1].transpose(1, 2)?)?.div(3)?, &mask)?
                    .softmax(-1)?
                    .matmul(&x[2])
            };
            assert!(jit(imported).graph(&inputs)?.to_string().contains("composite"));
            assert_close(&jit(imported).call(&inputs)?, &values(&plain(&inputs)?), 1e-4);
            let slopes = jit(|x: &Vec<Tensor>| grad(x, |x| imported(x)?.square()?.sum_all()))
                .call(&inputs)?;
            let expected = grad(&inputs, |x| plain(x)?.square()?.sum_all())?;
            assert_close(&slopes, &values(&expected), 1e-3);
        }
    }
    Ok(())
}

#[test]
fn corners_are_aligned_to_the_rounded_size_unless_that_is_unclear() -> Result<()> {
    let resized = |opset, producer| {
        let resize = node("y = Resize x _ scale").with("mode", Text("linear"));
        let nodes = [resize.with("coordinate_transformation_mode", Text("align_corners"))];
        let ports = [[port("x", FLOAT, "4")], [port("y", FLOAT, "2")]];
        let file =
            model(opset, graph(&ports[0], &[floats("scale", &[1], &[0.625])], &nodes, &ports[1]));
        Model::from_bytes(file.by(producer).0)?.run([("x", vector(&[1.0_f32, 2.0, 3.0, 4.0]))])
    };
    assert_eq!(values(&resized(19, "pytorch")?), [1.0, 4.0]);
    assert_eq!(values(&resized(18, "other")?), [1.0, 4.0]);
    assert_fails(
        resized(19, "other"),
        ErrorKind::Format,
        "not supported: Resize with `align_corners`",
    );
    Ok(())
}

#[test]
fn an_instance_of_one_pixel_normalises_to_its_bias() -> Result<()> {
    let stored = [floats("scale", &[2], &[1.0, 2.0]), floats("bias", &[2], &[3.0, 4.0])];
    let ports = ["x", "y"].map(|name| [port(name, FLOAT, "n 2 1")]);
    let nodes = [node("y = InstanceNormalization x scale bias")];
    let model = loaded(model(17, graph(&ports[0], &stored, &nodes, &ports[1])));
    assert_eq!(values(&model.run([("x", rows()?.unsqueeze(2)?)])?), [3.0, 4.0, 3.0, 4.0]);
    Ok(())
}
