//! What PyTorch's recorded answers cannot show of the special functions, scatters and solvers.

use cranegrad::testing::{GradcheckOptions, gradcheck_with};
use cranegrad::{
    DType, ErrorKind, Generator, Interpolation, PadMode, Result, ScatterReduce, Tensor, jit, vmap,
};

use crate::support::{Unary, assert_close, assert_every_way, assert_fails, values, vector, wave};

#[test]
fn special_functions_are_accurate_from_tiny_to_huge() -> Result<()> {
    type Reference = fn(f64) -> f64;
    let cases: [(&str, Unary, Reference, f64); 13] = [
        ("tan", &Tensor::tan, libm::tan, 1e9),
        ("asin", &Tensor::asin, libm::asin, 1.0),
        ("acos", &Tensor::acos, libm::acos, 1.0),
        ("atan", &Tensor::atan, libm::atan, 1e30),
        ("sinh", &Tensor::sinh, libm::sinh, 89.4),
        ("cosh", &Tensor::cosh, libm::cosh, 89.4),
        ("asinh", &Tensor::asinh, libm::asinh, 1e38),
        ("acosh", &|x| x.abs()?.maximum(1)?.acosh(), |x| libm::acosh(x.abs().max(1.0)), 1e38),
        ("atanh", &Tensor::atanh, libm::atanh, 0.99999),
        ("erfc", &Tensor::erfc, libm::erfc, 9.0),
        ("log10", &|x| x.abs()?.log10(), |x| libm::log10(x.abs()), 1e38),
        ("lgamma", &Tensor::lgamma, libm::lgamma, 0.7),
        ("erfinv", &|x| x.erfinv()?.erf(), |x| x, 0.99999),
    ];
    for (name, function, reference, most) in cases {
        let magnitudes =
            (0..400).flat_map(|n| [most * 0.85_f64.powi(n), most * f64::from(n + 1) / 400.0]);
        let points: Vec<_> =
            magnitudes.flat_map(|x| [x as f32, -x as f32]).map(f64::from).collect();
        for dtype in [DType::F32, DType::F64] {
            let epsilon = if dtype == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
            let epsilons = if name == "lgamma" { 100.0 } else { 6.0 };
            for (x, got) in points.iter().zip(values(&function(&vector(&points).to(dtype)?)?)) {
                let want = reference(*x);
                assert!(
                    (got - want).abs() <= epsilons * epsilon * want.abs(),
                    "{name}({x}) in {dtype} is {got}, not {want}"
                );
            }
        }
    }
    assert_eq!(values(&vector(&[1e3, 1e15, 1e-5]).log10()?), [3.0, 15.0, -5.0]);
    Ok(())
}

#[test]
fn each_has_second_derivatives_and_a_batch() -> Result<()> {
    let x = Generator::new(5)?
        .uniform([3, 3], DType::F64)?
        .mul(0.6)?
        .add(Tensor::eye(3, DType::F64)?.mul(0.3)?)?
        .add(0.05)?;
    let index = vector(&[2_i64, 0, 2]).unsqueeze(1)?.expand([3, 3])?;
    let functions: [Unary; 15] = [
        &|x| x.tan()?.add(x.asin()?)?.mul(x.acos()?)?.add(x.atan2(x.flip(&[0])?)?),
        &|x| x.sinh()?.mul(x.cosh()?.acosh()?)?.add(x.asinh()?)?.add(x.atanh()?),
        &|x| x.erfc()?.add(x.erfinv()?)?.mul(x.sub(2)?.lgamma()?)?.add(x.add(9.5)?.digamma()?),
        &|x| x.xlogy(x.hypot(x.log10()?)?)?.logaddexp(x),
        &|x| x.cumprod(1)?.logcumsumexp(0),
        &|x| x.vector_norm(3.0, &[0], true),
        &|x| x.exp()?.scatter(0, &index, x.square()?),
        &|x| x.exp()?.scatter_reduce(0, &index, &x.square()?, ScatterReduce::Amin, false),
        &|x| x.square()?.reshape([1, 1, 3, 3])?.interpolate([4, 2], Interpolation::Cubic, false),
        &|x| x.unsqueeze(0)?.conv_transpose1d(&x.unsqueeze(1)?, None),
        &|x| x.matmul(&x.transpose(0, 1)?)?.cholesky(true),
        &|x| x.solve(&x.exp()?),
        &|x| x.solve_triangular(&x.exp()?, false, false, false),
        &|x| x.inv(),
        &|x| Ok(x.slogdet()?.1),
    ];
    let batch = Tensor::stack([x.clone(), x.transpose(0, 1)?], 0)?;
    for function in functions {
        gradcheck_with(&x, GradcheckOptions::default().order(2), function)?;
        let each = batch.unbind(0)?.iter().map(function).collect::<Result<Vec<_>>>()?;
        assert_close(&vmap(&batch, function)?, &values(&each), 1e-10);
    }
    Ok(())
}

#[test]
fn running_results_and_searches_serve_any_length() -> Result<()> {
    let running =
        jit(|x: &Tensor| Ok((x.cumprod(0)?, x.cummax(0)?.1, x.cumsum(0)?.searchsorted(4, false)?)));
    for len in [0_usize, 1, 2, 5, 37] {
        let x: Vec<_> = (0..len).map(|n| [2.0, 0.5, 1.0][n % 3]).collect();
        let (products, peaks, place) = running.call(&vector(&x).dynamic(0)?)?;
        assert_eq!(values(&products), Vec::from_iter((0..len).map(|n| [2.0, 1.0, 1.0][n % 3])));
        assert_eq!(values(&peaks), Vec::from_iter((0..len).map(|n| (n / 3 * 3) as f64)));
        assert_eq!(values(&place), [len.min(3) as f64]);
    }
    Ok(())
}

#[test]
fn the_last_of_several_updates_stays_and_alone_has_a_gradient() {
    let put = |args: &[Tensor]| args[0].index_put([vector(&[1_i64, -2, 2])], &args[1], false);
    let args = [vector(&[1.0, f64::INFINITY, 3.0]), vector(&[4.0, 5.0, 6.0])];
    assert_every_way(&put, &args, &[1.0, 5.0, 6.0, 1.0, 0.0, 0.0, 0.0, 1.0, 1.0]);
}

#[test]
fn bad_input_is_refused() -> Result<()> {
    let (x, singular) = (wave(&[2, 3]), Tensor::ones([2, 2], DType::F32)?);
    assert_fails(
        x.index([vector(&[0_i64]), vector(&[3_i64])]),
        ErrorKind::Index,
        "index 3 is out of range for size 3",
    );
    assert_fails(x.index([vector(&[-3_i64])]), ErrorKind::Index, "index -3 is out of range");
    assert_fails(x.index([vector(&[true; 3])]), ErrorKind::Shape, "the mask");
    assert_fails(vector(&[2_i64]).one_hot(2), ErrorKind::Index, "index 2");
    assert_fails(vector(&[-1_i64, 1]).bincount(None, 0), ErrorKind::Index, "index -1");
    assert_fails(x.repeat_interleave(vector(&[2_i64, -1]), 0), ErrorKind::Argument, "negative");
    assert_fails(x.pad_with([3, 0], PadMode::Reflect), ErrorKind::Shape, "needs the size 4");
    assert_fails(x.inv(), ErrorKind::Shape, "square");
    assert_fails(singular.inv(), ErrorKind::Argument, "singular");
    assert_fails(
        singular.cholesky(false),
        ErrorKind::Argument,
        "not positive definite in its first 2 rows",
    );
    assert_eq!(values(&singular.slogdet()?), [0.0, f64::NEG_INFINITY]);
    Ok(())
}

#[test]
fn wide_and_batched_systems_are_solved() -> Result<()> {
    let random = Generator::new(2)?;
    for (a, b) in [([1, 70, 70], [1, 70, 600]), ([300, 5, 5], [300, 5, 2])] {
        let (a, b) = (random.normal(a, DType::F64)?, random.normal(b, DType::F64)?);
        assert_close(&a.matmul(&a.solve(&b)?)?, &values(&b), 1e-8);
    }
    Ok(())
}
