//! What fusion makes of a program: its kernels, its memory, and results that depend on neither.

use cranegrad::{Backend, DType, GeluApproximation, Report, Result, Tensor, bf16, f16, jit, vjp};

use crate::support::{all_close_to_scale, values};

/// Values in `-1..1` that follow no pattern.
fn noise(shape: &[usize]) -> Tensor {
    let count: usize = shape.iter().product();
    let value = |n: usize| ((n + count) as f32 * 0.618_034).fract() * 2.0 - 1.0;
    Tensor::from_slice(&(0..count).map(value).collect::<Vec<_>>(), shape).unwrap()
}

fn indices(count: usize, below: usize) -> Tensor {
    let values: Vec<_> = (0..count).map(|n| (n * 7919 % below) as i64).collect();
    Tensor::from_slice(&values, [count]).unwrap()
}

type Function = fn(&[Tensor]) -> Result<Tensor>;

/// The output of `function`, and the gradients that `cotangent` gives.
fn both_ways(function: Function, args: &[Tensor], cotangent: &Tensor) -> Result<Vec<Tensor>> {
    let (output, pullback) = vjp(&args.to_vec(), |args| function(args))?;
    Ok([vec![output], pullback.call(cotangent)?].concat())
}

/// Compiles `function` with its gradients, checks it against the interpreter, and describes it.
fn checked_report(function: Function, args: &[Tensor], cotangent: &Tensor) -> Report {
    let step = |(args, cotangent): (&[Tensor], &Tensor)| both_ways(function, args, cotangent);
    let compiled = jit(step).call((args, cotangent)).unwrap();
    let expected = jit(step).backend(Backend::Interpreter).call((args, cotangent)).unwrap();
    for (got, want) in compiled.iter().zip(&expected) {
        assert!(all_close_to_scale(&values(got), &values(want), 1e-5));
    }
    jit(step).inspect((args, cotangent)).unwrap()
}

fn bias_gelu(args: &[Tensor]) -> Result<Tensor> {
    args[0].add(&args[1])?.gelu_with(GeluApproximation::Tanh)
}

fn residual_layer_norm(args: &[Tensor]) -> Result<Tensor> {
    let [x, residual, weight, bias] = args else { unreachable!() };
    x.add(residual)?.layer_norm([x.size(-1)?], Some(weight), Some(bias), 1e-5)
}

/// A matrix as it is, with an odd size, as a batch of matrices, and with a dynamic batch.
fn activations() -> [Tensor; 4] {
    let dynamic = noise(&[150, 256]).dynamic(0).unwrap();
    [noise(&[256, 512]), noise(&[203, 331]), noise(&[4, 40, 256]), dynamic]
}

#[test]
fn bias_and_gelu_take_two_kernels_forward_and_backward() {
    for x in activations() {
        let bias = noise(&x.shape()[x.rank() - 1..]);
        let report = checked_report(bias_gelu, &[x.clone(), bias], &x);
        // One pass over the data, and one over the tasks' partial sums for the bias.
        assert_eq!((report.kernels.len(), report.matmuls), (2, 0), "{x:?}\n{report}");
    }
}

#[test]
fn residual_and_layer_norm_take_two_kernels_forward_and_backward() {
    for x in activations() {
        let row = noise(&x.shape()[x.rank() - 1..]);
        let args = [x.clone(), x.clone(), row.clone(), row];
        let report = checked_report(residual_layer_norm, &args, &x);
        assert_eq!((report.kernels.len(), report.matmuls), (2, 0), "{x:?}\n{report}");
        assert!(report.planned_bytes < x.numel().get() as usize, "{report}");
    }
}

#[test]
fn softmax_takes_one_kernel_and_no_arena() {
    let scores = noise(&[4, 3, 20, 50]);
    let masked = |args: &[Tensor]| args[0].mul(0.125)?.add(args[1].detach()?)?.softmax(-1);
    let mask = noise(&[4, 1, 1, 50]).frozen(true);
    let report = checked_report(masked, &[scores.clone(), mask], &scores);
    assert_eq!((report.kernels.len(), report.planned_bytes), (1, 0), "{report}");
}

#[test]
fn cross_entropy_stores_no_probabilities() {
    let args = [noise(&[64, 1000]), indices(64, 1000)];
    let report = checked_report(|args| args[0].cross_entropy(&args[1]), &args, &noise(&[]));
    assert!(report.planned_bytes < 4 * 1000, "{report}");
}

#[test]
fn views_are_never_copied_on_their_own() {
    let views = |args: &[Tensor]| {
        let heads = args[0].narrow(2, 8, 24)?.reshape([5, 6, 3, 8])?.transpose(1, 2)?;
        heads.flip(&[2])?.reshape([15, 48])?.tanh()
    };
    let x = noise(&[5, 6, 40]);
    let report = jit(views).inspect(std::slice::from_ref(&x)).unwrap();
    assert_eq!((report.kernels.len(), report.planned_bytes), (1, 0), "{report}");
    assert!(!report.kernels[0].loops.contains("div(i2"), "{}", report.kernels[0].loops);
    checked_report(views, &[x], &noise(&[15, 48]));
}

#[test]
fn equal_layers_share_their_code_and_their_memory() {
    let layers = |count: usize| {
        let network = jit(|(x, w): (&Tensor, &Tensor)| {
            (0..count).try_fold(x.clone(), |x, _| x.matmul(w)?.tanh())
        });
        network.inspect((&noise(&[64, 32]), &noise(&[32, 32]))).unwrap()
    };
    let report = layers(20);
    assert_eq!((report.kernels.len(), report.compiled_kernels, report.matmuls), (20, 1, 20));
    assert_eq!(report.planned_bytes, 2 * 64 * 32 * 4);
}

#[test]
fn a_weight_that_is_used_many_times_has_one_gradient_buffer() {
    let recurrent = |args: &[Tensor]| {
        (0..12).try_fold(args[0].clone(), |h, _| h.linear(&args[1], None)?.tanh())
    };
    let args = [noise(&[2, 64]), noise(&[64, 64]).mul(0.1).unwrap()];
    let report = checked_report(recurrent, &args, &args[0]);
    assert!(report.planned_bytes < 64 * 64 * 4, "{report}");
}

#[test]
fn a_scatter_adds_to_the_reduction_that_it_lands_on() {
    let sums = |args: &[Tensor]| {
        args[0].sum(&[1], true)?.scatter_add(1, &args[2].reshape([-1, 1])?, &args[1])
    };
    let args = [noise(&[9, 20]), noise(&[9, 1]), indices(9, 1)];
    checked_report(sums, &args, &noise(&[9, 1]));
}

#[test]
fn reshapes_around_a_transpose_are_dropped_only_if_they_leave_its_dims_alone() {
    let reshapes = |function: Function, result: &[usize]| {
        let args = [noise(&[2, 3, 4, 5])];
        checked_report(function, &args, &noise(result));
        let report = jit(function).inspect(&args[..]).unwrap();
        report.passes.last().unwrap().ir.matches("= reshape").count()
    };
    let as_exported: Function =
        |x| x[0].reshape([6, 4, 5])?.transpose(1, 2)?.reshape([2, 3, 5, 4])?.sin();
    let regrouped: Function =
        |x| x[0].reshape([6, 5, 4])?.transpose(1, 2)?.reshape([2, 3, 4, 5])?.sin();
    assert_eq!(reshapes(as_exported, &[2, 3, 5, 4]), 0);
    assert!(reshapes(regrouped, &[2, 3, 4, 5]) > 0);
}

#[test]
fn the_report_shows_every_stage() {
    let report = checked_report(bias_gelu, &[noise(&[3, 5]), noise(&[5])], &noise(&[3, 5]));
    let (traced, last) = (&report.passes[0], report.passes.last().unwrap());
    assert_eq!(traced.name, "trace");
    assert!(report.passes.iter().any(|pass| pass.name == "simplify"));
    assert!(last.instructions < traced.instructions);
    for pass in &report.passes {
        assert_eq!(pass.ir.parse::<cranegrad_ir::Graph>().unwrap().to_string(), pass.ir);
    }
    let kernel = &report.kernels[0];
    assert_eq!(kernel.ops, ["add", "gelu"]);
    assert!(kernel.loops.contains("Sigmoid") && kernel.clif.contains("f32x4"), "{kernel:?}");
}

#[test]
fn results_have_the_same_bits_on_any_number_of_threads() {
    let network = |args: &[Tensor]| {
        let hidden = args[0].linear(&args[1], Some(&args[2]))?.gelu()?;
        hidden.layer_norm([300], Some(&args[2]), None, 1e-5)?.square()?.mean_all()
    };
    let args = [noise(&[700, 90]), noise(&[300, 90]), noise(&[300])];
    let step = jit(|args: &[Tensor]| both_ways(network, args, &1.0.into()));
    let bits = |threads| -> Vec<u32> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let results = pool.install(|| step.call(&args[..])).unwrap();
        results.iter().flat_map(|x| x.to_vec::<f32>().unwrap()).map(f32::to_bits).collect()
    };
    assert_eq!(bits(1), bits(2));
    assert_eq!(bits(1), bits(7));
}

#[test]
fn long_sums_stay_accurate() {
    let sum = |shape: &[usize], dims: &[i64], value: f64| {
        let sums = Tensor::full(shape, value, DType::F32).unwrap().sum(dims, false).unwrap();
        sums.to_vec::<f32>().unwrap()[0]
    };
    assert_eq!(sum(&[1 << 25], &[0], 1.0), (1 << 25) as f32);
    for (shape, dim) in [([100_000, 8], 0), ([8, 100_000], 1), ([400, 40_000], 0)] {
        let exact = shape[dim] as f32 * 0.1;
        assert!((sum(&shape, &[dim as i64], 0.1) / exact - 1.0).abs() < 2e-5, "{shape:?}");
    }
}

#[test]
fn sixteen_bit_floats_convert_as_the_half_crate_does() {
    fn check<T: cranegrad::Element>(
        of_bits: fn(u16) -> T,
        widen: fn(T) -> f32,
        round: fn(f32) -> T,
    ) {
        let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
        let narrow: Vec<_> = (0..=u16::MAX).map(of_bits).collect();
        let wide = Tensor::from_slice(&narrow, [narrow.len()]).unwrap().to(DType::F32).unwrap();
        assert!(wide.to_vec().unwrap().into_iter().zip(narrow).all(|(got, x)| same(got, widen(x))));

        // The stride lands on every tie of both formats, and on either side of each.
        let probes = (0..=u32::MAX).step_by(1 << 12).flat_map(|b| [b, b + 1, b.wrapping_sub(1)]);
        let wide: Vec<_> = probes.map(f32::from_bits).collect();
        let narrow = Tensor::from_slice(&wide, [wide.len()]).unwrap().to(T::DTYPE).unwrap();
        let mut pairs = narrow.to_vec::<T>().unwrap().into_iter().zip(wide);
        assert!(pairs.all(|(got, x)| same(widen(got), widen(round(x)))));
    }
    check(bf16::from_bits, bf16::to_f32, bf16::from_f32);
    check(f16::from_bits, f16::to_f32, f16::from_f32);
}

#[test]
fn a_long_sum_over_a_dynamic_middle_dim_is_accurate() -> Result<()> {
    let elements: Vec<_> = (0..32 << 16).map(|n| 100.1 + (n / 4 % 2) as f32).collect();
    let x = Tensor::from_slice(&elements, [8, 1 << 16, 4])?.dynamic(1)?;
    let variances = jit(|x: &Tensor| x.var(&[1], 0.0, false)).call(&x)?.to_vec::<f32>()?;
    assert!(variances.iter().all(|variance| (variance - 0.25).abs() < 1e-4), "{variances:?}");
    Ok(())
}

#[test]
fn repeated_shuffles_are_stored_before_their_indices_grow() -> Result<()> {
    let shuffle = |x: &Tensor| {
        (0..16).try_fold(x.clone(), |x, _| x.permute(&[3, 1, 0, 2])?.reshape([3, 4, 5, 7]))
    };
    let x = noise(&[3, 4, 5, 7]);
    assert!(jit(shuffle).inspect(&x)?.kernels.iter().all(|kernel| kernel.loops.len() < 100_000));
    let want = jit(shuffle).backend(Backend::Interpreter).call(&x)?;
    assert_eq!(jit(shuffle).call(&x)?.to_vec::<f32>()?, want.to_vec::<f32>()?);
    Ok(())
}
