//! Composites stay whole until a back end takes or inlines them.

use cranegrad::custom::Registry;
use cranegrad::{AttentionOptions, Backend, ConvOptions, DType, Report, Result, Tensor};
use cranegrad::{counters, eval, grad, jit, jvp, scan, vmap};

use crate::support::{
    Function, Way, assert_close, assert_like_interpreter, values, wave, with_gradients,
};

fn convolution(args: &[Tensor]) -> Result<Tensor> {
    args[0].conv2d_with(&args[1], None, ConvOptions::default().padding(&[1]))
}

fn attention(args: &[Tensor]) -> Result<Tensor> {
    let options = AttentionOptions::default().is_causal(true);
    args[0].scaled_dot_product_attention_with(&args[1], &args[2], options)
}

/// The composites in the graph after the last run of `pass`, in order.
fn composites_after(report: &Report, pass: &str) -> Vec<String> {
    let text = &report.passes.iter().rfind(|own| own.name == pass).unwrap().ir;
    let name = |rest: &str| rest.split('"').next().unwrap().to_string();
    text.split("composite \"").skip(1).map(name).collect()
}

#[test]
fn the_cpu_takes_convolution_and_attention_whole() -> Result<()> {
    let args = [wave(&[2, 3, 8, 9]), wave(&[4, 3, 3, 3])];
    let report = jit(|args: &[Tensor]| with_gradients(&convolution, args)).inspect(&args[..])?;
    let traced = ["convolution", "convolution_input_gradient", "convolution_weight_gradient"];
    assert_eq!(composites_after(&report, "functionalise"), traced);
    assert_eq!(composites_after(&report, "insert-contiguous"), traced);

    let args = [(); 3].map(|()| wave(&[2, 5, 4]));
    let report = jit(|args: &[Tensor]| with_gradients(&attention, args)).inspect(&args[..])?;
    assert_eq!(composites_after(&report, "functionalise"), ["attention", "attention_gradients"]);
    assert_eq!(report.composites.len(), 2);
    Ok(())
}

#[test]
fn a_printed_program_runs_with_no_registry() -> Result<()> {
    let largest = |args: &[Tensor]| Ok(args[0].topk(3, 1, true)?.0);
    let pooled = |args: &[Tensor]| args[0].max_pool2d(&[3]);
    let quantized = |args: &[Tensor]| {
        let levels = Tensor::arange(24)?.reshape([3, 8])?.to(DType::I8)?;
        args[0].quantized_linear(&levels, &args[1], None)
    };
    let cases: [(Function, _); 5] = [
        (&largest, vec![wave(&[4, 9])]),
        (&pooled, vec![wave(&[2, 3, 8, 9])]),
        (&quantized, vec![wave(&[5, 8]), wave(&[3, 2])]),
        (&convolution, vec![wave(&[2, 3, 8, 9]), wave(&[4, 3, 3, 3])]),
        (&attention, vec![wave(&[2, 5, 4]), wave(&[2, 6, 4]), wave(&[2, 6, 3])]),
    ];
    for (function, args) in cases {
        let step = jit(|args: &[Tensor]| with_gradients(function, args));
        let text = &step.inspect(&args[..])?.passes[0].ir;
        let again = Registry::default().run(text, &args, Backend::Compiled)?;
        assert_eq!(values(&again), values(&step.call(&args[..])?));
    }
    Ok(())
}

#[test]
fn each_way_to_take_a_convolution_gives_its_body() -> Result<()> {
    let plain = ConvOptions::default;
    let cases = [
        (plain().stride(&[2, 1]).dilation(&[1, 2]), [4, 4, 3, 2]),
        (plain().stride(&[2]).padding(&[3]), [3, 4, 7, 7]),
        (plain().stride(&[2]).padding(&[1]), [3, 4, 3, 3]),
        (plain().padding(&[0, 9]).groups(2), [4, 2, 1, 18]),
        (plain().padding(&[4]).groups(4), [4, 1, 3, 3]),
    ];
    for (options, weight) in cases {
        let channels_last = |args: &[Tensor]| {
            args[0].permute(&[0, 3, 1, 2])?.conv2d_with(&args[1], None, options.clone())
        };
        assert_like_interpreter(&channels_last, &[wave(&[2, 7, 9, 4]), wave(&weight)], 1e-5);
    }
    Ok(())
}

#[test]
fn no_mode_or_transform_stores_the_windows() -> Result<()> {
    let args = [wave(&[4, 8, 40, 41]), wave(&[2, 8, 5, 5])];
    let windows = 25 * 4 * 8 * 38 * 39 * 4;
    let mapped = |args: &[Tensor]| {
        vmap(&args[0].unsqueeze(1)?, |x| convolution(&[x.clone(), args[1].clone()]))
    };
    let scanned = |args: &[Tensor]| {
        let step = |(): &(), x: &Tensor| Ok(((), convolution(&[x.clone(), args[1].clone()])?));
        Ok(scan(&(), &args[0].unsqueeze(0)?, step)?.1)
    };
    let functions: [Function; 3] = [&convolution, &mapped, &scanned];
    let threads = cranegrad::Threads::new(1)?;
    for (number, function) in functions.into_iter().enumerate() {
        for way in [Way::Jit, Way::Split, Way::Tape] {
            let before = counters();
            threads.install(|| eval(&way.run(function, &args)?))?;
            let allocated = (counters() - before).allocated_bytes;
            assert!(allocated < windows, "{number} {way:?}: {allocated} of {windows}");
        }
    }
    Ok(())
}

#[test]
fn deferred_work_serves_every_size_with_two_programs() -> Result<()> {
    let before = counters();
    let mut results = Vec::new();
    let sizes = [9, 12, 17, 8];
    let (inputs, weight) = (sizes.map(|size| wave(&[2, 3, size, size])), wave(&[5, 3, 3, 2]));
    for x in &inputs {
        results.push(values(&convolution(&[x.clone(), weight.clone()])?));
    }
    assert_eq!((counters() - before).compiles, 2);
    let interpreted = jit(convolution).backend(Backend::Interpreter);
    for (x, got) in inputs.into_iter().zip(results) {
        assert_close(&interpreted.call(&[x, weight.clone()][..])?, &got, 1e-5);
    }
    Ok(())
}

#[test]
fn attention_has_the_derivatives_of_its_formula_to_the_third_order() -> Result<()> {
    let args: Vec<_> = [[2, 3, 4], [1, 3, 4], [2, 3, 2]].map(|shape| wave(&shape)).into();
    let args = cranegrad::tree::map(&args, |x| x.to(DType::F64))?;
    let written_out = |args: &[Tensor]| {
        let scores = args[0].matmul(&args[1].transpose(-2, -1)?)?.mul(0.5)?;
        let hidden = Tensor::ones([3, 3], DType::Bool)?.triu(1)?;
        scores.masked_fill(&hidden, f64::NEG_INFINITY)?.softmax(-1)?.matmul(&args[2])
    };
    let all = |function: Function| {
        let loss = |args: &Vec<Tensor>| function(args)?.sin()?.sum_all();
        let penalty = |args: &Vec<Tensor>| Tensor::cat_flat(grad(args, loss)?)?.square()?.sum_all();
        let second = |args: &Vec<Tensor>| Tensor::cat_flat(grad(args, penalty)?)?.cos()?.sum_all();
        let each = vmap(&args[0], |query| {
            grad(&vec![query.clone(), args[1].clone(), args[2].clone()], loss)
        })?;
        Ok::<_, cranegrad::Error>((grad(&args, second)?, jvp(&args, &args, penalty)?, each))
    };
    assert_close(&all(&attention)?, &values(&all(&written_out)?), 1e-9);
    Ok(())
}
