//! The tensor operations, against values worked out by hand.

use std::f64::consts::LN_2;

use cranegrad::{
    AttentionOptions, CrossEntropyOptions, DType, ErrorKind, GeluApproximation, Reduction, Result,
    Tensor, grad, jit, sizes,
};

use crate::support::{matrix, vector};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

fn floats(values: &[f64]) -> Tensor {
    vector(values)
}

fn ints(values: &[i64]) -> Tensor {
    vector(values)
}

fn values(tensor: Result<Tensor>) -> Vec<f64> {
    tensor.and_then(|tensor| tensor.to(DType::F64)?.to_vec()).unwrap()
}

#[track_caller]
fn check<T: Copy + Into<f64>>(got: Result<Tensor>, want: &[T]) {
    let (got, want): (_, Vec<f64>) = (values(got), want.iter().map(|&x| x.into()).collect());
    let close = |(a, b): (&f64, &f64)| a == b || (a - b).abs() < 1e-6 || (a.is_nan() && b.is_nan());
    assert!(got.len() == want.len() && got.iter().zip(&want).all(close), "{got:?} is not {want:?}");
}

/// The gradient of the sum of `function` at `x`.
fn slope(x: &Tensor, function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    grad(x, |x| function(x)?.sum_all())
}

#[test]
fn elementwise() {
    let x = floats(&[-1.5, 0.0, 2.5, NAN]);
    check(x.sign(), &[-1, 0, 1, 0]);
    check(x.round(), &[-2.0, 0.0, 2.0, NAN]);
    check(x.relu(), &[0.0, 0.0, 2.5, NAN]);
    check(x.ge(0), &[0, 1, 1, 0]);
    check(x.clamp(1, -1), &[-1.0, -1.0, -1.0, NAN]);
    check(x.masked_fill(&x.isnan().unwrap(), 7), &[-1.5, 0.0, 2.5, 7.0]);
    check(floats(&[1.0]).gelu(), &[0.841_344_7]);
    check(floats(&[1.0]).gelu_with(GeluApproximation::Tanh), &[0.841_192]);
    check(floats(&[4.0, 0.0]).pow(-2), &[0.0625, INF]);
    check(ints(&[2, -1, 3, 0]).pow(ints(&[10, -3, -1, 0])), &[1024, -1, 0, 1]);
}

#[test]
fn promotion() -> Result<()> {
    let (half, int) = (matrix().to(DType::BF16)?, matrix().to(DType::I32)?);
    assert_eq!(half.pow(3)?.softmax(-1)?.dtype(), DType::BF16);
    assert_eq!(int.sqrt()?.dtype(), DType::F32);
    assert_eq!(int.clamp(0.5, 2)?.dtype(), DType::F32);
    assert_eq!(int.cumsum(0)?.dtype(), DType::I64);
    assert_eq!(Tensor::cat([&int, &half], 0)?.dtype(), DType::BF16);
    assert_eq!(Tensor::from(1.0).r#where(&int.gt(2)?, 0.0)?.dtype(), DType::F32);
    Ok(())
}

#[test]
fn reductions() -> Result<()> {
    let x = matrix();
    check(x.mean(&[0], false), &[2.5, 3.5, 4.5]);
    check(x.var(&[1], 1.0, true), &[1, 1]);
    check(x.cumsum(1), &[1, 3, 6, 4, 9, 15]);
    check(x.gt(3)?.all(&[1], false), &[0, 1]);
    check(floats(&[1.0, NAN, 9.0, NAN]).argmax(0, false), &[1]);
    check(floats(&[1e4, 1e4]).logsumexp(&[0], false), &[1e4 + LN_2]);
    check(floats(&[-INF, -INF]).logsumexp(&[0], false), &[-INF]);
    check(floats(&[1e4, -INF, 1e4]).softmax(0), &[0.5, 0.0, 0.5]);
    Ok(())
}

#[test]
fn views_and_joins() -> Result<()> {
    let x = matrix();
    check(x.transpose(0, 1), &[1, 4, 2, 5, 3, 6]);
    check(x.flip(&[1])?.select(0, -1), &[6, 5, 4]);
    check(x.slice(1, -9, i64::MAX, 2), &[1, 3, 4, 6]);
    check(x.roll(&[-4], &[1]), &[2, 3, 1, 5, 6, 4]);
    check(x.narrow(1, -1, 1)?.repeat([2, 2]), &[3, 3, 6, 6, 3, 3, 6, 6]);
    check(x.pad([-2, 1], 9), &[3, 9, 6, 9]);
    check(x.triu(1), &[0, 2, 3, 0, 0, 6]);
    check(Tensor::stack(x.unbind(0)?, 1), &[1, 4, 2, 5, 3, 6]);
    check(Tensor::cat(x.chunk(2, 1)?.iter().rev(), 1), &[3, 1, 2, 6, 4, 5]);
    Ok(())
}

#[test]
fn indexing() -> Result<()> {
    let (x, index) = (matrix(), ints(&[2, 2]).reshape([1, 2])?);
    check(x.index_select(1, &ints(&[2, 0])), &[3, 1, 6, 4]);
    check(x.gather(1, &index), &[3, 3]);
    check(x.scatter_add(1, &index, &x), &[1, 2, 6, 4, 5, 6]);
    check(x.index_add(0, &ints(&[1, 1]), &x), &[1, 2, 3, 9, 12, 15]);
    check(slope(&x, |table| ints(&[0, 1, 0]).embedding(table, Some(-1))), &[2, 2, 2, 0, 0, 0]);
    Ok(())
}

#[test]
fn layers() -> Result<()> {
    let (x, pair) = (matrix(), floats(&[1.0, 7.0]));
    check(x.matmul(&floats(&[1.0, 0.0, -1.0])), &[-2, -2]);
    check(x.unsqueeze(1)?.linear(&x, Some(&pair)), &[15, 39, 33, 84]);
    check(pair.add(1e9)?.layer_norm([2], Some(&pair), Some(&pair), 0.0), &[0, 14]);
    check(pair.rms_norm([2], None, 0.0), &[0.2, 1.4]);
    check(pair.mse_loss(&floats(&[0.0, 4.0])), &[5]);

    let (logits, target) = (Tensor::full([2, 2], 1e30, DType::F64)?, ints(&[1, -100]));
    check(logits.cross_entropy(&target), &[LN_2]);
    check(slope(&logits, |logits| logits.cross_entropy(&target)), &[0.5, -0.5, 0.0, 0.0]);
    let options = CrossEntropyOptions::default().weight(&pair).reduction(Reduction::None);
    check(logits.cross_entropy_with(&target, options.label_smoothing(0.5)), &[5.5 * LN_2, 0.0]);

    let flat = x.full_like(0)?;
    let attend = |options| flat.scaled_dot_product_attention_with(&flat, &x, options);
    check(attend(AttentionOptions::default().is_causal(true)), &[1.0, 2.0, 3.0, 2.5, 3.5, 4.5]);
    let only_last = ints(&[0, 0, 0, 1]).reshape([2, 2])?.to(DType::Bool)?;
    check(attend(AttentionOptions::default().attn_mask(&only_last)), &[0, 0, 0, 4, 5, 6]);
    Ok(())
}

#[test]
fn gradients_at_ties_and_extremes() {
    let (x, tied) = (floats(&[-1e4, 0.0, 1e4]), floats(&[3.0, 1.0, 3.0]));
    check(slope(&x, Tensor::relu), &[0, 0, 1]);
    check(slope(&x, |x| x.elu(1.0)), &[0, 1, 1]);
    check(slope(&x, |x| x.softplus(1.0, 20.0)), &[0.0, 0.5, 1.0]);
    check(slope(&x, |x| x.maximum(0)), &[0.0, 0.5, 1.0]);
    check(slope(&x, |x| x.clamp(0, 1)), &[0, 1, 0]);
    check(slope(&tied, |x| x.amax(&[0], false)), &[0.5, 0.0, 0.5]);
    check(slope(&tied, |x| Ok(x.max(0, false)?.0)), &[1, 0, 0]);
    check(slope(&floats(&[2.0, 2.0]), |x| x.std(&[0], 1.0, false)), &[0, 0]);
}

#[test]
fn errors_have_a_kind_and_name_the_outermost_operation() {
    let x = matrix();
    let refusals = [
        (x.matmul(&x), ErrorKind::Shape, "matmul"),
        (x.layer_norm([2], None, None, 0.0), ErrorKind::Shape, "layer_norm"),
        (floats(&[]).amax(&[0], false), ErrorKind::Shape, "amax"),
        (ints(&[1]).mean_all(), ErrorKind::DType, "mean"),
        (x.gather(0, &x), ErrorKind::DType, "gather"),
        (x.softmax(2), ErrorKind::Index, "softmax"),
        (x.cross_entropy(&ints(&[0, 3])), ErrorKind::Index, "cross_entropy"),
        (ints(&[-1]).embedding(&x, None), ErrorKind::Index, "embedding"),
        (x.slice(0, 0, 1, 0), ErrorKind::Argument, "slice"),
        (ints(&[2]).pow(-1), ErrorKind::Argument, "pow"),
    ];
    for (result, kind, op) in refusals {
        let error = result.and_then(|tensor| tensor.to_vec::<f64>()).unwrap_err();
        assert_eq!((error.kind(), error.op()), (kind, Some(op)));
    }
    assert_eq!("most".parse::<Reduction>().unwrap_err().kind(), ErrorKind::Argument);
}

#[test]
fn no_integer_argument_overflows() {
    type Call = fn(&Tensor, i64, i64) -> Result<Tensor>;
    let calls: [Call; _] = [
        |x, a, b| x.narrow(0, a, b),
        |x, a, b| x.slice(0, a, b, 1),
        |x, a, b| x.slice(0, a, 2, b),
        |x, a, b| x.select(a, b),
        |x, a, b| x.reshape([a, b, -1]),
        |x, a, b| x.expand([a, b, -1, 3]),
        |x, a, b| x.repeat([a, b]),
        |x, a, b| x.pad([0, 0, a, b], 0),
        |x, a, b| x.roll(&[a], &[b]),
        |x, a, b| x.flatten(a, b),
        |x, a, b| x.tril(a)?.unsqueeze(b),
        |x, a, b| x.to(DType::I64)?.pow(a)?.pow(b),
        |x, a, b| Tensor::cat(x.split([a, b], 0)?, 0),
        |x, a, b| Tensor::cat(x.chunk(a, b)?, b),
        |x, a, b| x.layer_norm([a, b], None, None, 0.0),
        |x, a, b| ints(&[b]).embedding(x, Some(a)),
    ];
    let integers = [i64::MIN, i64::MIN + 1, -1, 0, 1, i64::MAX];
    let pairs = integers.iter().flat_map(|&a| integers.map(|b| (a, b)));
    for ((a, b), call) in pairs.flat_map(|pair| calls.map(|call| (pair, call))) {
        for x in [matrix(), matrix().dynamic(0).unwrap()] {
            let error = jit(|x: &Tensor| call(x, a, b)).call(&x).err();
            assert!(error.is_none_or(|error| error.kind() != ErrorKind::Internal));
        }
    }
}

#[test]
fn one_program_serves_every_dynamic_size() -> Result<()> {
    fn classes(x: &Tensor) -> Result<Tensor> {
        x.argmax(-1, false)
    }
    let functions: [fn(&Tensor) -> Result<Tensor>; _] = [
        |x| x.mean(&[0], true)?.add(x.var(&[0, 1], 1.0, false)?),
        |x| x.layer_norm([4], None, None, 1e-5)?.rms_norm(sizes![x.size(0)?, 4], None, 1e-5),
        |x| x.softmax(0)?.log_softmax(1)?.logsumexp(&[0], false),
        |x| x.linear(x, None)?.tril(0)?.matmul(x),
        |x| x.reshape([-1, 2, 2])?.matmul(&x.select(0, -1)?.reshape([2, 2])?),
        |x| classes(x)?.embedding(&x.transpose(0, 1)?, Some(0)),
        |x| x.cross_entropy_with(&classes(x)?, CrossEntropyOptions::default().label_smoothing(0.1)),
        |x| {
            let heads = x.reshape(sizes![x.size(0)?, 2, -1])?.transpose(0, 1)?;
            let shared = heads.narrow(0, 0, 1)?;
            let options = AttentionOptions::default().is_causal(true).enable_gqa(true);
            heads.scaled_dot_product_attention_with(&shared, &shared, options)
        },
        |x| Tensor::cat([x, x], 0)?.narrow(0, 1, x.size(0)?)?.mul(x),
        |x| x.slice(0, 1, i64::MAX, 1)?.mul(x.slice(0, 0, -1, 1)?),
        |x| x.slice(0, 0, 5, 2)?.pad([0, 0, 1, 2], 0.5)?.cumsum(0),
        |x| x.roll(&[3], &[0])?.mul(x.flip(&[0])?)?.repeat([2, 1]),
        |x| Tensor::stack(x.chunk(2, 1)?, 0)?.flatten(0, 1)?.amax(&[0], false),
    ];
    for (number, function) in functions.into_iter().enumerate() {
        let with_slope = |x: &Tensor| {
            let gradient = slope(x, |x| function(x)?.square())?;
            Tensor::cat([function(x)?.flatten(0, -1)?, gradient.flatten(0, -1)?], 0)
        };
        let compiled = jit(with_slope);
        for rows in [1, 7, 2, 100] {
            let x = Tensor::arange(4 * rows)?.to(DType::F64)?.sin()?.reshape([rows, 4])?;
            check(compiled.call(&x.dynamic(0)?), &values(with_slope(&x)));
        }
        assert_eq!(compiled.compiles(), 1, "function {number}");
    }
    Ok(())
}

#[test]
fn a_remainder_has_the_sign_of_the_divisor_and_never_traps() {
    check(
        floats(&[5.5, -5.5, 5.5, -6.0]).remainder(floats(&[2.0, 2.0, -2.0, 2.0])),
        &[1.5, 0.5, -0.5, 0.0],
    );
    check(ints(&[7, -7, 7, i64::MIN]).remainder(ints(&[3, 3, -3, -1])), &[1, 2, -2, 0]);
    check(slope(&floats(&[2.0, -2.0]), |divisor| Tensor::from(5.5).remainder(divisor)), &[-2, 3]);
}

#[test]
fn a_number_that_the_dtype_cannot_hold_is_refused() {
    let (bytes, mask) = (vector(&[10_u8, 200]), vector(&[true, false]));
    let half = floats(&[1.0, 2.0]).to(DType::F16).unwrap();
    for refused in [
        bytes.clamp(0, 300),
        bytes.fill_(-INF),
        half.masked_fill(&mask, -1e9),
        Tensor::full([1], 128, DType::I8),
    ] {
        assert!(refused.is_err_and(
            |e| e.kind() == ErrorKind::Argument && e.to_string().contains("cannot hold")
        ));
    }
    check(bytes.masked_fill(&mask, -1), &[255, 200]);
    check(half.masked_fill(&mask, -INF), &[-INF, 2.0]);
}

#[test]
fn a_dynamic_size_of_zero_is_taken_where_a_static_one_is() {
    let empty = ints(&[]).dynamic(0).unwrap();
    let all = [1, 2, 3, 4, 5, 6];
    check(
        jit(|(x, empty): (&Tensor, &Tensor)| Tensor::cat([x, empty], 0)).call((&matrix(), &empty)),
        &all,
    );
    check(
        jit(|(x, empty): (&Tensor, &Tensor)| x.scatter_add(0, empty, x)).call((&matrix(), &empty)),
        &all,
    );
    check(
        jit(|(x, empty): (&Tensor, &Tensor)| x.gather(0, empty)).call((&matrix(), &empty)),
        &[0; 0],
    );
}

#[test]
fn slices_of_a_dynamic_dim_follow_python_and_keep_their_sizes_short() -> Result<()> {
    let bounds = [i64::MIN, -5, -2, 0, 1, 4, i64::MAX];
    for (start, end) in bounds.into_iter().flat_map(|start| bounds.map(|end| (start, end))) {
        let slice = jit(|x: &Tensor| x.slice(0, start, end, 2)?.neg());
        for len in [0, 1, 3, 6] {
            let place = |bound: i64| if bound < 0 { (bound + len).max(0) } else { bound.min(len) };
            let want: Vec<_> = (place(start)..place(end)).step_by(2).map(|n| -n as f64).collect();
            check(slice.call(&Tensor::arange(len)?.dynamic(0)?), &want);
        }
        assert_eq!(slice.compiles(), 1);
    }
    let peel = jit(|x: &Tensor| (0..20).try_fold(x.clone(), |x, _| x.slice(0, 1, -1, 1)?.mul(1)));
    let x = Tensor::arange(42)?.dynamic(0)?;
    check(peel.call(&x), &[20, 21]);
    assert!(peel.inspect(&x)?.passes[0].ir.parse::<cranegrad_ir::Graph>().is_ok());
    Ok(())
}
