//! float8, against loops that round by searching each format's values.

use cranegrad::float8::Cast::{self, Axiswise, Tensorwise};
use cranegrad::float8::Format::{self, E4M3, E5M2};
use cranegrad::float8::{self, Histories, LinearOptions};
use cranegrad::{DType, ErrorKind, Tensor, grad, jit, sizes};

use crate::support::{Way, assert_close, assert_fails, values, vector, wave};

type Matrix = Vec<Vec<f64>>;

fn rows(x: &Tensor) -> Matrix {
    values(x).chunks(x.shape()[x.rank() - 1]).map(<[f64]>::to_vec).collect()
}

fn turned(x: &Matrix) -> Matrix {
    (0..x[0].len()).map(|column| x.iter().map(|row| row[column]).collect()).collect()
}

fn amax(x: &[f64]) -> f64 {
    x.iter().fold(0.0, |amax, x| x.abs().max(amax))
}

/// `x`, cast with the scale for `amax` and then unscaled.
fn rounded(x: &[f64], amax: f64, format: Format) -> Vec<f64> {
    let (steps, count, smallest) = if format == E4M3 { (8, 127, -9) } else { (4, 124, -16) };
    let value = |code: i32| match code / steps {
        0 => f64::from(code) * 2_f64.powi(smallest),
        binade => f64::from(steps + code % steps) * 2_f64.powi(smallest + binade - 1),
    };
    let scale = (value(count - 1) / amax.max(1e-12)) as f32;
    let round = |&x: &f64| {
        let key = |code| ((value(code) - f64::from(x.abs() as f32 * scale)).abs(), code % 2);
        let nearest = (0..count).min_by(|&a, &b| key(a).partial_cmp(&key(b)).unwrap());
        value(nearest.unwrap()).copysign(x) / f64::from(scale)
    };
    x.iter().map(round).collect()
}

/// `a · bᵀ`.
fn product(a: &Matrix, b: &Matrix, casts: Option<[Cast; 2]>) -> Matrix {
    let cast = |x: &Matrix, side: usize| -> Matrix {
        let line = |row: &Vec<f64>| match casts.map(|casts| casts[side]) {
            Some(Tensorwise(format)) => rounded(row, amax(&x.concat()), format),
            Some(Axiswise(format)) => rounded(row, amax(row), format),
            _ => row.clone(),
        };
        x.iter().map(line).collect()
    };
    let (a, b) = (cast(a, 0), cast(b, 1));
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum();
    a.iter().map(|a| b.iter().map(|b| dot(a, b)).collect()).collect()
}

#[test]
fn each_product_uses_its_own_casts() {
    let (x, w, g) = (wave(&[2, 3, 7]), wave(&[7, 5]).transpose(0, 1).unwrap(), wave(&[2, 3, 5]));
    let (xs, ws, gs) = (rows(&x), rows(&w), rows(&g));
    let choices = [
        Some([Axiswise(E4M3), Axiswise(E5M2)]),
        Some([Tensorwise(E5M2), Axiswise(E4M3)]),
        Some([Axiswise(E5M2), Tensorwise(E4M3)]),
        None,
    ];
    // The first two differ in backward alone, so that no cache may take one for the other.
    for picks in [[0, 1, 2], [0, 3, 1], [3, 2, 0], [2, 0, 3]] {
        let [output, grad_input, grad_weight] = picks.map(|pick| choices[pick]);
        let options = LinearOptions::default().output_gemm(output);
        let options = options.grad_input_gemm(grad_input).grad_weight_gemm(grad_weight);
        let ys = product(&xs, &ws, output).concat();
        let want = [
            ys.iter().zip(gs.concat()).map(|(y, g)| (y + 0.5) * g).collect(),
            product(&gs, &turned(&ws), grad_input).concat(),
            product(&turned(&gs), &turned(&xs), grad_weight).concat(),
            turned(&gs).iter().map(|column| column.iter().sum()).collect(),
        ];
        let layer = |a: &[Tensor]| float8::linear_with(&a[0], &a[1], Some(&a[2]), options)? * &g;
        for way in Way::ALL {
            let results = way.run(&layer, &[x.clone(), w.clone(), vector(&[0.5_f32; 5])]);
            assert_close(&results.unwrap(), &want.concat(), 1e-5);
        }
    }
}

#[test]
fn backward_is_traced_as_written_and_its_casts_fuse() {
    let inspect = |options: LinearOptions| {
        let step = jit(|args: &[Tensor; 2]| {
            grad(args, |[x, w]| float8::linear_with(x, w, None, options)?.square()?.sum_all())
        });
        let report = step.strict().inspect(&[wave(&[32, 16]), wave(&[24, 16])]).unwrap();
        let ir = &report.passes.last().unwrap().ir;
        let casts = |format: &str| {
            let defines = format!(": {format}[");
            ir.lines().filter(|line| line.contains(&defines) && line.contains("convert")).count()
        };
        assert_eq!((report.matmuls, report.insertions.len()), (3, 0));
        let stores_float8 = report.kernels.iter().any(|kernel| kernel.clif.contains("istore8"));
        assert!(!stores_float8, "{report}");
        [casts("f8e4m3"), casts("f8e5m2")]
    };
    // A tensorwise cast serves two products, and an axiswise one cannot.
    assert_eq!(inspect(LinearOptions::default()), [2, 1]);
    let backward = [Axiswise(E5M2), Axiswise(E4M3)];
    let axiswise = LinearOptions::default().output_gemm([Axiswise(E4M3); 2]);
    assert_eq!(inspect(axiswise.grad_input_gemm(backward).grad_weight_gemm(backward)), [4, 2]);
}

#[test]
fn delayed_scaling_saturates_and_shifts_each_history_once() {
    let (x, w, g) = (wave(&[4, 6]), wave(&[3, 6]), wave(&[4, 3]));
    let own = [&x, &w, &g].map(|x| amax(&values(x)));
    let cast = |x: &Tensor, amax, format| -> Matrix {
        rows(x).iter().map(|row| rounded(row, amax, format)).collect()
    };
    let (xs, ws, gs) = (cast(&x, 0.5, E4M3), cast(&w, own[1], E4M3), cast(&g, 0.75, E5M2));
    let ys = product(&xs, &ws, None).concat();
    let want = [
        ys.iter().zip(values(&g)).map(|(y, g)| y * g).collect(),
        product(&gs, &turned(&ws), None).concat(),
        product(&turned(&gs), &turned(&xs), None).concat(),
    ];
    for way in Way::ALL {
        // The rows of one tensor serve as well as three tensors.
        let all = Tensor::from_slice(&[0.25_f32, 0.5, 0.0, 0.0, 0.75, 0.125], [3, 2]).unwrap();
        let layer = |a: &[Tensor]| {
            let histories = Histories { input: a[2].i(0)?, weight: a[2].i(1)?, grad: a[2].i(2)? };
            float8::linear_delayed(&a[0], &a[1], None, &histories)? * &g
        };
        let (y, grads) = way.run(&layer, &[x.clone(), w.clone(), all.frozen(true)]).unwrap();
        assert_close(&(y, grads[..2].to_vec()), &want.concat(), 1e-5);
        assert_eq!(values(&all), [own[0], 0.25, own[1], 0.0, own[2], 0.75], "{way:?}");
    }
}

#[test]
fn rows_and_histories_change_without_a_recompile() {
    let step = jit(|(w, x, histories): (&Tensor, &Tensor, &Histories)| {
        grad(w, |w| float8::linear_delayed(x, w, None, histories)?.sum_all())
    });
    let (step, histories) = (step.strict(), Histories::new(3).unwrap());
    for count in 2..7 {
        let x = Tensor::full([count, 4], count, DType::F32).unwrap().copied().unwrap();
        step.call((&wave(&[3, 4]), &x.dynamic(0).unwrap(), &histories)).unwrap();
    }
    assert_eq!((values(&histories.input), step.compiles()), (vec![6.0, 5.0, 4.0], 1));
}

#[test]
fn empty_sizes_leave_the_bias() {
    let layer = |a: &[Tensor]| {
        let options = LinearOptions::default().output_gemm([Axiswise(E4M3); 2]);
        float8::linear_with(&a[0], &a[1], Some(&a[2]), options)
    };
    for way in Way::ALL {
        let run = |x, w| way.run(&layer, &[wave(x), wave(w), vector(&[3.0_f32])]).unwrap();
        assert_eq!(values(&run(&[2, 0], &[1, 0])), [3.0, 3.0, 2.0]);
        assert_eq!(values(&run(&[0, 2], &[1, 2])), [0.0; 3]);
    }
}

#[test]
fn scales_follow_the_largest_magnitude() {
    let scales = |x: &[f32], pow2| {
        let x = vector(x).reshape(sizes![x.len(), 1]).unwrap();
        float8::quantize(&x, E4M3, Some(-1), pow2).unwrap().1.to_vec::<f32>().unwrap()
    };
    assert_eq!(scales(&[-7.0, 3.0, 0.0], false), [64.0, 448.0 / 3.0, 448e12]);
    let just_over = (7.0_f32 / 65536.0).next_up();
    assert_eq!(scales(&[-7.0, 3.0, just_over], true), [64.0, 128.0, 2_097_152.0]);
    assert!(scales(&[f32::NAN], true)[0].is_nan());

    let (data, scale) = float8::quantize(&vector(&[1.0, f32::NAN]), E5M2, None, false).unwrap();
    assert!(values(&float8::dequantize(&data, &scale).unwrap()).iter().all(|x| x.is_nan()));
    assert_eq!(values(&float8::quantize(&wave(&[0]), E4M3, None, true).unwrap()), [2_f64.powi(48)]);
}

#[test]
fn quantising_passes_no_gradient() {
    let slope = grad(&wave(&[3]), |x| {
        let (data, scale) = float8::quantize(x, E4M3, None, false)?;
        (float8::dequantize(&data, &scale)? + scale + x)?.sum_all()
    });
    assert_eq!(values(&slope.unwrap()), [1.0; 3]);
}

#[test]
fn bad_operands_are_refused() {
    let (x, w) = (wave(&[2, 4]), wave(&[3, 4]));
    let cause = "float8_linear(f32[2, 4], f32[3, 5]): the inner sizes 4 and 5 differ";
    assert_fails(float8::linear(&x, &wave(&[3, 5]), None), ErrorKind::Shape, cause);
    assert_fails(float8::linear(&x, &wave(&[4]), None), ErrorKind::Shape, "a matrix");
    assert_fails(float8::linear(&x, &w, Some(&wave(&[1]))), ErrorKind::Shape, "the shape [3]");
    let [half, double] = [DType::F16, DType::F64].map(|dtype| x.to(dtype).unwrap());
    assert_fails(float8::linear(&half, &w, None), ErrorKind::DType, "f16 and f32 differ");
    assert_fails(float8::linear(&double, &double, None), ErrorKind::DType, "not f64");
    assert_fails(float8::quantize(&double, E4M3, None, false), ErrorKind::DType, "not f64");
    assert_fails(float8::quantize(&x, E4M3, Some(2), false), ErrorKind::Index, "float8_quantize");
    assert_fails(float8::dequantize(&x, 1.0), ErrorKind::DType, "f8e4m3 or f8e5m2");
    let data = x.to(DType::F8E5M2).unwrap();
    assert_fails(float8::dequantize(&data, wave(&[3, 1, 1])), ErrorKind::Shape, "dequantize");
    assert_fails("e3m4_axis".parse::<Cast>(), ErrorKind::Argument, "not `e3m4_axis`");
}

#[test]
fn a_bad_history_leaves_the_others_as_they_were() {
    let faults = [
        (wave(&[0]), ErrorKind::Shape),
        (wave(&[2, 2]), ErrorKind::Shape),
        (vector(&[1.0_f64]), ErrorKind::DType),
        (wave(&[1]).expand([2]).unwrap(), ErrorKind::Alias),
    ];
    for (grad, kind) in faults {
        let histories = Histories { grad, ..Histories::new(2).unwrap() };
        let result = float8::linear_delayed(&wave(&[2, 4]), &wave(&[3, 4]), None, &histories);
        assert_fails(result, kind, "float8_linear_delayed");
        assert_eq!(values(&(histories.input, histories.weight)), [0.0; 4]);
    }
}
