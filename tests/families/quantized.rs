//! Quantised products, against loops in `i64`.

use cranegrad::quantized::{self, Grid, Requantization};
use cranegrad::{Backend, DType, ErrorKind, Result, Tensor, counters, eval, grad, jit};

use crate::support::{Way, assert_every_way, assert_fails, values, vector, wave};

/// Values from all over the range of `dtype`.
fn bytes(shape: &[usize], dtype: DType) -> Tensor {
    let byte = |n: usize| ((n + shape[0]).wrapping_mul(2_654_435_761) >> 13) as u8;
    Tensor::from_bytes(&(0..shape.iter().product()).map(byte).collect::<Vec<_>>(), dtype, shape)
        .unwrap()
}

/// The result by the kernel, by the traceable route, in the interpreter and outside `jit`.
fn by_every_route(
    function: impl Fn(&[Tensor]) -> Result<Tensor>,
    args: &[Tensor],
) -> [Result<Tensor>; 4] {
    [
        jit(&function).call(args),
        jit(&function).strict().call(args),
        jit(&function).backend(Backend::Interpreter).call(args),
        function(args).and_then(|result| eval(&result).map(|()| result)),
    ]
}

/// Checks `[.., m, k]` by `[.., k, n]`, whose batch dims broadcast to `batch`, on every route.
#[track_caller]
fn check(a: &Tensor, b: &Tensor, batch: &[usize], shift: i32) {
    let (m, k, n) = (a.shape()[a.rank() - 2], a.shape()[a.rank() - 1], b.shape()[b.rank() - 1]);
    let full =
        |x: &Tensor, matrix: [usize; 2]| values(&x.expand([batch, &matrix].concat()).unwrap());
    let (left, right) = (full(a, [m, k]), full(b, [k, n]));
    let bias: Vec<i32> = (0..n as i32).map(|column| 1000 * column - 777).collect();
    let (low, zeros) = if a.dtype() == DType::U8 { (0.0, [121, 134]) } else { (-128.0, [-7, 5]) };
    let element = |at: usize| {
        let (row, matrix, column) = (at / n, at / n / m, at % n);
        let term = |i| {
            let (a, b) = (left[row * k + i], right[(matrix * k + i) * n + column]);
            (a as i64 - zeros[0]) * (b as i64 - zeros[1])
        };
        let sum = (0..k).map(term).sum::<i64>() + i64::from(bias[column]);
        let steps = (sum as f32 * (0.75 * 2_f32.powi(shift))).round_ties_even();
        (f64::from(steps) + 101.0).clamp(low, low + 255.0)
    };
    let want: Vec<_> = (0..batch.iter().product::<usize>() * m * n).map(element).collect();

    let out = Requantization::new(3 << 29, shift, 101);
    let product = |x: &[Tensor]| {
        quantized::matmul(&x[0], zeros[0], &x[1], zeros[1], Some(&x[2]), &out, false)
    };
    for got in by_every_route(product, &[a.clone(), b.clone(), vector(&bias)]) {
        let got = got.unwrap();
        assert_eq!((got.dtype(), got.shape()), (a.dtype(), [batch, &[m, n]].concat()));
        assert_eq!(values(&got), want);
    }
}

#[test]
fn every_route_is_exact_at_the_edges_of_tiles() {
    let sizes = [[1, 1, 1], [6, 2, 16], [7, 5, 17], [50, 33, 35], [0, 3, 2], [2, 0, 3], [2, 3, 0]];
    for ([m, k, n], dtype) in sizes.into_iter().zip([DType::U8, DType::I8].into_iter().cycle()) {
        check(&bytes(&[m, k], dtype), &bytes(&[k, n], dtype), &[], -9);
    }
}

#[test]
fn operands_may_have_any_strides() {
    let storage = bytes(&[4000], DType::I8);
    let pick = |shape: &[usize], strides: [usize; 3]| {
        Tensor::from_strided(&storage, shape, &strides, 3).unwrap()
    };
    for [left, right] in [[[200, 1, 13], [400, 1, 9]], [[1, 40, 2], [0, 70, 3]], [[5, 0, 1]; 2]] {
        check(&pick(&[2, 13, 9], left), &pick(&[2, 9, 33], right), &[2], -9);
    }
}

#[test]
fn batch_dims_broadcast_in_the_type_and_in_the_data() {
    let batches: [[&[usize]; 3]; 5] = [
        [&[3, 1], &[3], &[3, 3]],
        [&[1, 4], &[4], &[1, 4]],
        [&[2, 1], &[1, 2], &[2, 2]],
        [&[2, 3], &[], &[2, 3]],
        [&[1], &[0], &[0]],
    ];
    let operand =
        |batch: &[usize], matrix: [usize; 2]| bytes(&[batch, &matrix].concat(), DType::U8);
    for [left, right, both] in batches {
        check(&operand(left, [2, 4]), &operand(right, [4, 5]), both, -8);
    }
    let args = [operand(&[3, 1], [2, 4]), operand(&[3], [4, 5])];
    let tuned = jit(plain).inspect(&args[..]).unwrap();
    let traceable = jit(plain).strict().inspect(&args[..]).unwrap();
    assert_eq!((tuned.opaque_calls.len(), traceable.opaque_calls.len()), (1, 0));
    assert!(tuned.passes[0].ir.contains("f32[3, 3, 2, 5] = opaque"));
    // The first batch dim, which the right operand lacks, joins the rows.
    assert!(traceable.passes[0].ir.contains("i32[3, 6, 5] = matmul"));
}

fn plain(x: &[Tensor]) -> Result<Tensor> {
    quantized::matmul(&x[0], 0, &x[1], 0, None, &Requantization::new(1 << 30, -9, 0), false)
}

#[test]
fn sums_beyond_i32_stay_exact() {
    // 255² · 33,100 is 2^31 + 4,843,852. The two biases give 128.1 · 2^25 and 73.9 · 2^16.
    let k = 33_100;
    let full = |shape: [usize; 2]| Tensor::from_slice(&vec![255_u8; k], shape).unwrap();
    let product = |x: &[Tensor]| {
        let run = |bias: i32, multiplier: i32, shift: i32| {
            let out = Requantization::new(multiplier, shift, 0);
            quantized::matmul(
                &x[0],
                0,
                &x[1],
                0,
                Some(&Tensor::full([1], bias, DType::I32)?),
                &out,
                true,
            )
        };
        Tensor::cat([run(i32::MAX, 1 << 30, -24)?, run(i32::MIN, 1 << 30, -15)?], 0)
    };
    for got in by_every_route(product, &[full([1, k]), full([1, k])]) {
        assert_eq!(values(&got.unwrap()), [128.0, 74.0]);
    }
}

#[test]
fn sizes_and_scalars_change_without_a_recompile() {
    let product = |(x, zero, out): (&Tensor, &Tensor, &Requantization)| {
        quantized::matmul(x, zero, x, 0, None, out, true)
    };
    for function in [jit(product), jit(product).strict()] {
        for step in 2..8 {
            let x = Tensor::from_slice(&vec![9_u8; step * step * step], [step; 3]).unwrap();
            let x = (0..3).try_fold(x, |x, dim| x.dynamic(dim)).unwrap();
            let (zero, out) = (step as i32, Requantization::new(1 << 30, 1, step as i32));
            let want = (step * (9 - step) * 9 + step) as u8;
            let got = function.call((&x, &Tensor::from(zero), &out)).unwrap();
            assert_eq!(got.to_vec::<u8>().unwrap(), vec![want; step * step * step]);
        }
        assert_eq!(function.compiles(), 1);
    }
}

#[test]
fn quantising_rounds_ties_to_even_before_the_zero_point() {
    let x = vector(&[0.25, 0.75, -0.25, 1e30, f32::NEG_INFINITY, f32::NAN]);
    for got in by_every_route(|x| quantized::quantize(&x[0], &Grid::new(0.5, 3), DType::I8), &[x]) {
        assert_eq!(got.unwrap().to_vec::<i8>().unwrap(), [3, 5, 3, 127, -128, 3]);
    }
}

#[test]
fn fake_quantising_masks_the_gradient_where_it_clamps() {
    let args = [vector(&[-1.7_f32, -1.8, 0.3, 126.2, 126.3]), vector(&[0.5_f32])];
    let fake = |x: &[Tensor]| {
        quantized::fake_quantize(&x[0], &Grid::new(x[1].i(0)?, 3), DType::U8)?.mul_(2)
    };
    assert_every_way(&fake, &args, &[-3., -3., 1., 252., 252., 2., 0., 2., 2., 0., 0.]);
}

fn fake(x: &[Tensor]) -> Result<Tensor> {
    let (left, right, out) = (Grid::new(0.5, 0), Grid::new(1, 120), Grid::new(0.25, 0));
    quantized::fake_matmul(&x[0], &left, &x[1], &right, &out, true, DType::I8)
}

#[test]
fn the_fake_product_masks_by_all_three_clamps_and_sums_over_the_batch() {
    // The operands become [1, 2], [10, 0.5] and [3, 7], in which 7 is clamped, as the second output is.
    let a = Tensor::from_slice(&[1.1_f32, 1.9, 10.0, 0.6], [2, 1, 2]).unwrap();
    let b = Tensor::from_slice(&[3.2_f32, 9.0], [1, 2]).unwrap();
    assert_every_way(&fake, &[a.clone(), b], &[17.0, 31.75, 3.0, 7.0, 0.0, 0.0, 1.0, 0.0]);
    let b = Tensor::from_slice(&[0.8_f32, -2.0], [1, 2]).unwrap();
    assert_every_way(&fake, &[a, b], &[-3.0, 9.0, 1.0, -2.0, 1.0, -2.0, 11.0, 2.5]);
}

#[test]
fn the_fake_product_runs_no_float_product_forward() {
    let args = [wave(&[64, 8]), wave(&[96, 8])];
    let step = jit(|x: &[Tensor]| grad(&x.to_vec(), |x| fake(x)?.sum_all()));
    assert_eq!(jit(fake).inspect(&args[..]).unwrap().matmuls, 0);
    assert_eq!(step.inspect(&args[..]).unwrap().matmuls, 2);
    let work = |args: &[Tensor]| {
        let before = counters().kernels;
        let y = fake(args).unwrap();
        eval(&y).unwrap();
        counters().kernels - before
    };
    assert_eq!(work(&args.clone().map(|x| x.with_grad().unwrap())), work(&args));
}

#[test]
fn scalars_out_of_range_fail_when_the_program_runs() {
    let product = |x: &[Tensor]| {
        let out = Requantization::new(&x[3], &x[4], &x[5]);
        quantized::matmul(&x[0], &x[1], &x[0], &x[2], None, &out, true)
    };
    let faults = [
        (1, 256, "the zero point of the input must be from 0 to 255"),
        (2, -1, "the zero point of `other`"),
        (3, 1_i64 << 31, "the multiplier"),
        (4, -32, "the shift must be from -31 to 31"),
        (5, 1 << 32, "the zero point of the output"),
    ];
    for (position, value, cause) in faults {
        let mut args = vec![Tensor::from(0); 6];
        (args[0], args[position]) = (bytes(&[2, 3], DType::U8), value.into());
        for result in by_every_route(product, &args) {
            assert_fails(result, ErrorKind::Argument, cause);
        }
    }
    let no_rows = [bytes(&[0, 3], DType::U8), 0.into(), 0.into(), 0.into(), 40.into(), 0.into()];
    for result in by_every_route(product, &no_rows) {
        assert_fails(result, ErrorKind::Argument, "the shift");
    }
    let fake = |x: &[Tensor]| quantized::fake_quantize(&x[0], &Grid::new(&x[1], 0), DType::I8);
    for (scale, way) in [0.0, -1.0, f64::NAN, 1e39, 1e-50].into_iter().zip(Way::ALL) {
        let scale = Tensor::from_slice(&[scale], []).unwrap();
        assert_fails(
            way.run(&fake, &[wave(&[3]), scale]),
            ErrorKind::Argument,
            "positive and finite",
        );
    }
}

#[test]
fn bad_operands_are_refused() {
    let u8s = |shape: &[usize]| bytes(shape, DType::U8);
    let faults = [
        ([u8s(&[2, 3, 2, 4]), u8s(&[6, 4, 2])], ErrorKind::Shape, "do not broadcast: 3 against 6"),
        ([u8s(&[4]), u8s(&[4, 2])], ErrorKind::Shape, "quantized_matmul(u8[4], u8[4, 2]): "),
        ([u8s(&[2, 1]), u8s(&[4, 2])], ErrorKind::Shape, "the inner sizes 1 and 4 differ"),
        ([u8s(&[2, 2]), bytes(&[2, 2], DType::I8)], ErrorKind::DType, "u8 and i8 differ"),
        ([wave(&[2, 2]), wave(&[2, 2])], ErrorKind::DType, "u8 or i8, not f32"),
    ];
    for (args, kind, cause) in faults {
        by_every_route(plain, &args).into_iter().for_each(|got| assert_fails(got, kind, cause));
    }
    let (x, out) = (u8s(&[2, 2]), Requantization::new(1, 0, 0));
    let with = |zero: Tensor, bias| quantized::matmul(&x, zero, &x, 0, Some(&bias), &out, false);
    assert_fails(with(0.into(), vector(&[1])), ErrorKind::Shape, "the shape [2]");
    assert_fails(with(0.into(), wave(&[2])), ErrorKind::DType, "the bias must be i32");
    assert_fails(with(0.5.into(), vector(&[1, 2])), ErrorKind::DType, "must be an integer");
    assert_fails(with(vector(&[0]), vector(&[1, 2])), ErrorKind::Shape, "rank 0");
    let grid = Grid::new(1, 0);
    assert_fails(quantized::quantize(&vector(&[1.0]), &grid, DType::U8), ErrorKind::DType, "f64");
    assert_fails(quantized::quantize(&wave(&[1]), &grid, DType::I16), ErrorKind::DType, "i16");
    assert_fails(quantized::dequantize(&wave(&[1]), &grid), ErrorKind::DType, "not f32");
}
