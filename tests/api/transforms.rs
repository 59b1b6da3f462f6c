//! `jvp`, `vmap`, `jacobian` and `hessian`, alone and nested.

use cranegrad::{
    DType, ErrorKind, Result, Tensor, checkpoint, grad, hessian, jacobian, jit, jvp, vjp, vmap,
};

use crate::support::{assert_close, assert_every_way, assert_fails, matrix, values, vector, wave};

fn double(shape: &[usize]) -> Tensor {
    wave(shape).to(DType::F64).unwrap()
}

/// Uses each kind of primitive, on a `[3, 4]` example and a shared `[4, 4]`.
fn everything(x: &Tensor, shared: &Tensor) -> Result<Tensor> {
    let y = x.matmul(shared)?.tanh()?.add(shared.select(0, 1)?)?;
    y.transpose(0, 1)?.narrow(0, 1, 2)?.mul_(x.amax(&[1], false)?)?;
    let (sorted, order) = y.flip(&[1])?.cumsum(0)?.sort(1, true)?;
    let spread = shared.narrow(0, 0, 3)?.scatter_add(1, &order, x)?.softmax(1)?;
    let joined = Tensor::cat([&sorted, &spread, shared], 0)?;
    checkpoint(|| shared.matmul(&joined.transpose(0, 1)?)?.sin())?.reshape([2, 20])
}

#[test]
fn vmap_gives_what_a_loop_gives_and_so_do_its_gradients() -> Result<()> {
    let args = [double(&[5, 3, 4]), double(&[4, 4])];
    let looped = |args: &[Tensor]| {
        let each = args[0].unbind(0)?.into_iter().map(|x| everything(&x, &args[1]));
        Tensor::stack(each.collect::<Result<Vec<_>>>()?, 0)
    };
    let (output, pullback) = vjp(&args, |args| looped(args))?;
    let gradients = pullback.call(&output.full_like(1)?)?;
    let mapped = |args: &[Tensor]| vmap(&args[0], |x| everything(x, &args[1]));
    assert_every_way(&mapped, &args, &values(&(output, gradients)));
    Ok(())
}

#[test]
fn vmap_nests_and_serves_any_batch_size() -> Result<()> {
    let outer = jit(|(a, b): (&Tensor, &Tensor)| vmap(a, |a| vmap(b, |b| a.mul(10)?.add(b))));
    for rows in 1..4 {
        let a = Tensor::arange(rows)?.dynamic(0)?;
        let want: Vec<_> =
            (0..rows).flat_map(|n| [10 * n + 7, 10 * n + 8]).map(f64::from).collect();
        assert_eq!(values(&outer.call((&a, &vector(&[7_i64, 8])))?), want);
    }
    assert_eq!(outer.compiles(), 1);
    Ok(())
}

#[test]
fn vmap_writes_to_its_argument_but_not_differently_to_a_capture() -> Result<()> {
    let (x, count) = (matrix(), vector(&[0.0]));
    let ones = vmap(&x, |row| row.select(0, 0)?.mul_(-1).and(count.add_(1)))?;
    assert_eq!(
        values(&(x.clone(), ones, count.clone())),
        [-1.0, 2.0, 3.0, -4.0, 5.0, 6.0, 1.0, 1.0, 1.0]
    );
    assert_fails(vmap(&x, |row| count.add_(row.sum_all()?)), ErrorKind::Alias, "differ by example");
    assert_fails(
        vmap(&(x, vector(&[1.0])), |_| Ok(())),
        ErrorKind::Shape,
        "vmap(f64[2, 3], f64[1])",
    );
    assert_fails(vmap(&count.sum_all()?, |_| Ok(())), ErrorKind::Shape, "has no dim to go along");
    Ok(())
}

#[test]
fn forward_mode_is_the_transpose_of_reverse_mode() -> Result<()> {
    let (args, tangents) =
        ((double(&[3, 4]), double(&[4, 4])), (double(&[3, 4]).cos()?, double(&[4, 4]).exp()?));
    let function = |(x, shared): &(Tensor, Tensor)| everything(x, shared);
    let weights = double(&[2, 20]);
    let (_, slope) = jit(|args: &(Tensor, Tensor)| jvp(args, &tangents, function)).call(&args)?;
    let gradients = vjp(&args, function)?.1.call(&weights)?;
    let want: f64 = values(&gradients).iter().zip(values(&tangents)).map(|(a, b)| a * b).sum();
    assert_close(&slope.mul(&weights)?.sum_all()?, &[want], 1e-10);
    assert_fails(
        jvp(&weights, &matrix(), Tensor::neg),
        ErrorKind::Shape,
        "a tangent must have the shape",
    );
    Ok(())
}

#[test]
fn second_derivatives_agree_in_every_order() -> Result<()> {
    let function = |x: &Tensor| x.select(0, 0)?.pow(3)?.mul(x.select(0, 1)?.square()?);
    let (x, basis) = (vector(&[2.0, 3.0]), vector(&[1.0, 0.0, 0.0, 1.0]).reshape([2, 2])?);
    let along = |x: &Tensor, direction: &Tensor| Ok(jvp(x, direction, function)?.1);
    let want = [108.0, 72.0, 72.0, 16.0];
    assert_close(&jit(|x: &Tensor| hessian(x, function)).call(&x)?, &want, 1e-12);
    assert_close(&vmap(&basis, |v| Ok(jvp(&x, v, |x| grad(x, function))?.1))?, &want, 1e-12);
    assert_close(&vmap(&basis, |v| grad(&x, |x| along(x, v)))?, &want, 1e-12);
    assert_close(&jacobian(&x, |x| vmap(&basis, |v| along(x, v)))?, &want, 1e-12);
    assert_eq!(jacobian(&matrix(), |x| x.sum(&[0], true))?.shape(), [1, 3, 2, 3]);
    Ok(())
}
