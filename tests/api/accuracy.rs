//! The bounds of `docs/accuracy.md` that are not those of one function: compositions and long sums.

use cranegrad::{DType, Result, Tensor, jit};

use crate::precise::Precise;
use crate::support::{assert_close, values, vector};

const LONG: usize = 1 << 25;

/// Seeded, and uniform from -1 to 1.
fn noise(count: usize) -> impl Iterator<Item = f64> {
    let mut state = 1_u64;
    (0..count).map(move |_| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        state as i64 as f64 / i64::MAX as f64
    })
}

fn filled(value: f32, shape: &[usize]) -> Tensor {
    Tensor::from_slice(&vec![value; shape.iter().product()], shape).unwrap()
}

/// The sum along `dim`: compiled for its size, compiled for any size, and outside `jit`.
fn sums(x: &Tensor, dim: i64) -> Result<[Tensor; 3]> {
    let sum = |x: &Tensor| x.sum(&[dim], false);
    Ok([jit(sum).call(x)?, jit(sum).call(&x.dynamic(dim)?)?, sum(x)?])
}

#[test]
fn a_sum_of_many_ones_is_exact() -> Result<()> {
    let ones = filled(1.0, &[LONG, 2]);
    let rows = ones.reshape([2, LONG])?;
    assert_eq!(values(&sums(&ones, 0)?), [LONG as f64; 6]);
    assert_eq!(values(&sums(&rows, 1)?), [LONG as f64; 6]);
    let row = rows.narrow(0, 0, 1)?.reshape([LONG])?;
    assert_eq!(values(&sums(&row, 0)?), [LONG as f64; 3]);
    assert_eq!(values(&(ones.sum_all()?, row.mean(&[0], false)?)), [2.0 * LONG as f64, 1.0]);
    assert_eq!(values(&row.cumsum(0)?.narrow(0, LONG - 1, 1)?), [LONG as f64]);
    Ok(())
}

/// Equal terms are the hard case: their rounding errors all have one sign.
#[test]
fn a_long_sum_of_tenths_does_not_drift() -> Result<()> {
    for (shape, dim) in [([1 << 23, 2], 0), ([1 << 19, 19], 0), ([3000, 19], 0), ([2, 1 << 23], 1)]
    {
        let want = vec![f64::from(0.1_f32) * shape[dim] as f64; 3 * shape[1 - dim]];
        assert_close(&sums(&filled(0.1, &shape), dim as i64)?, &want, 1e-5);
    }
    Ok(())
}

#[test]
fn long_sums_of_different_shapes_share_a_pass() -> Result<()> {
    let rows = 100_000;
    let all = jit(|x: &Tensor| Ok((x.sum(&[0], false)?, x.sum_all()?, x.sum(&[1], false)?)));
    let x = filled(1.0, &[rows, 3]);
    let want = [vec![rows as f64; 3], vec![3.0 * rows as f64], vec![3.0; rows]].concat();
    for x in [x.clone(), x.dynamic(0)?, x.dynamic(0)?.dynamic(1)?] {
        assert_close(&all.call(&x)?, &want, 0.0);
    }
    Ok(())
}

#[test]
fn a_large_mean_does_not_spoil_the_variance() -> Result<()> {
    for (outer, inner) in [(3, 1), (1, 5), (3, 5)] {
        for len in [100, 5000, 300_000] {
            let data: Vec<_> = noise(outer * len * inner).map(|x| (1e4 + x) as f32).collect();
            let variance = |lane: usize| {
                let first = lane / inner * len * inner + lane % inner;
                let lane = || data[first..].iter().step_by(inner).take(len).map(|&x| f64::from(x));
                let mean = lane().sum::<f64>() / len as f64;
                lane().map(|x| (x - mean).powi(2)).sum::<f64>() / (len - 1) as f64
            };
            let want: Vec<_> = (0..outer * inner).map(variance).collect();
            let x = Tensor::from_slice(&data, [outer, len, inner])?;
            let var = |x: &Tensor| x.var(&[1], 1.0, false);
            for got in [var(&x)?, jit(var).call(&x.dynamic(1)?)?] {
                assert_close(&got, &want, 1e-4);
            }
        }
    }
    Ok(())
}

/// In its own format, a count would stop at 256 for `bf16` and at 2048 for `f16`.
#[test]
fn narrow_floats_accumulate_in_single_precision() -> Result<()> {
    let len = 1 << 15;
    for dtype in [DType::BF16, DType::F16] {
        let ones = |shape: &[usize]| filled(1.0, shape).to(dtype);
        let (rows, columns, line) = (ones(&[3, len])?, ones(&[len, 3])?, ones(&[len])?);
        let mut results = [sums(&rows, 1)?, sums(&columns, 0)?, sums(&line, 0)?].concat();
        results.push(line.cumsum(0)?.narrow(0, len - 1, 1)?);
        for (a, b) in [(&rows, &columns), (&rows, &line), (&line, &columns), (&line, &line)] {
            results.push(a.matmul(b)?);
        }
        for result in results {
            assert_eq!(result.dtype(), dtype);
            assert!(values(&result).iter().all(|&sum| sum == len as f64), "{result}");
        }
    }
    Ok(())
}

/// Checks `function` on `xs` in both precisions, against their bounds in ulp.
fn assert_within(
    function: fn(&Tensor) -> Result<Tensor>,
    exact: impl Fn(f64) -> Precise,
    xs: impl Fn(f64, f64) -> Vec<f64>,
    [single, double]: [f64; 2],
) -> Result<()> {
    let x = vector(&xs(-1074.0, 1023.99));
    for (x, got) in values(&x).into_iter().zip(values(&function(&x)?)) {
        let error = exact(x).ulps_to(got);
        assert!(error <= double, "{x:e} gives {got:e}, which is {error} ulp off");
    }
    let x = vector(&xs(-149.0, 127.99).into_iter().map(|x| x as f32).collect::<Vec<_>>());
    let wide = values(&function(&x.to(DType::F64)?)?);
    for ((x, got), want) in values(&x).into_iter().zip(values(&function(&x)?)).zip(wide) {
        let binade = libm::ilogb(want.abs().max(f32::MIN_POSITIVE.into()));
        let error = (got - want).abs() / libm::scalbn(f32::EPSILON.into(), binade);
        assert!(error <= single, "{x:e} gives {got:e} in f32, which is {error} ulp off");
    }
    Ok(())
}

/// Exponents over the whole range, and ever closer to zero.
fn exponents(least: f64, most: f64) -> Vec<f64> {
    let exponent = |(i, x): (usize, f64)| match i % 3 {
        0 => least + x.abs() * (most - least),
        1 => x * 4.0,
        _ => libm::scalbn(x, -(i as i32 % 50)),
    };
    noise(3000).enumerate().map(exponent).collect()
}

#[test]
fn exp2_is_within_its_bound() -> Result<()> {
    let ln_2 = Precise::from(2.0).ln();
    assert_within(Tensor::exp2, |x| (ln_2.clone() * x).exp(), exponents, [1.0, 1.0])
}

#[test]
fn log2_is_within_its_bound() -> Result<()> {
    let ln_2 = Precise::from(2.0).ln();
    let powers = |least, most| exponents(least, most).into_iter().map(f64::exp2).collect();
    assert_within(Tensor::log2, |x| Precise::from(x).ln() / ln_2.clone(), powers, [1.0, 3.0])
}

#[test]
fn powers_of_two_are_exact_both_ways() -> Result<()> {
    for (dtype, range) in [(DType::F32, -149..128), (DType::F64, -1074..1024)] {
        let (logs, powers): (Vec<_>, Vec<_>) =
            range.map(|n| (f64::from(n), libm::scalbn(1.0, n))).unzip();
        assert_eq!(values(&vector(&logs).to(dtype)?.exp2()?), powers);
        assert_eq!(values(&vector(&powers).to(dtype)?.log2()?), logs);
    }
    Ok(())
}

/// A contiguous loop holds the formulas, and a strided one calls their shared kernels.
#[test]
fn a_function_has_the_same_bits_in_any_loop() -> Result<()> {
    let special =
        [0.0, 1.0, 0.5, 88.8, 103.9, 709.9, 745.0, 1e-40, 1e-310, 1e30, f64::INFINITY, f64::NAN];
    let spread = noise(4001).zip(0..).map(|(x, n)| x * 2_f64.powi(n % 40 - 28));
    let arguments: Vec<_> = special.into_iter().flat_map(|x| [x, -x]).chain(spread).collect();
    let all = jit(|x: &Tensor| {
        let unary = [
            Tensor::exp,
            Tensor::expm1,
            Tensor::log,
            Tensor::log1p,
            Tensor::tanh,
            Tensor::sigmoid,
            Tensor::erf,
        ];
        let results = unary.iter().map(|function| function(x));
        results.chain([x.pow(x.mul(0.75)?), x.abs()?.pow(x)]).collect::<Result<Vec<_>>>()
    });
    let bits =
        |results| values(&results).into_iter().map(|x| if x.is_nan() { 0 } else { x.to_bits() });
    for dtype in [DType::F32, DType::F64] {
        let dense = vector(&arguments).to(dtype)?;
        let pairs = Tensor::stack([&dense, &dense], 1)?;
        cranegrad::eval(&pairs)?;
        let strided = pairs.select(1, 1)?;
        let kernels = all.inspect(&strided)?.kernels;
        let calls = kernels.iter().map(|kernel| kernel.clif.matches("call_indirect").count());
        assert!(
            calls.sum::<usize>() >= 9,
            "{:?}",
            kernels.iter().map(|own| &own.loops).collect::<Vec<_>>()
        );
        assert!(bits(all.call(&dense)?).eq(bits(all.call(&strided)?)), "{dtype}");
    }
    Ok(())
}
