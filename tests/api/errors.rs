//! Each misuse gives a typed error that says what went wrong, and does no further harm.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use cranegrad::{Backend, DType, Error, ErrorKind, Result, Tensor, grad, jit, vjp};

use crate::support::{assert_fails, values, vector, wave};

#[test]
fn shapes_that_do_not_broadcast() -> Result<()> {
    let add = jit(|(a, b): (&Tensor, &Tensor)| a.add(b));
    let message = "add(f32[3, 4], f32[5]): the shapes do not broadcast: 4 against 5";
    assert_fails(add.call((&wave(&[3, 4]), &wave(&[5]))), ErrorKind::Shape, message);

    // A program for equal dynamic sizes must not serve unequal ones.
    let dynamic = |len| wave(&[len]).dynamic(0);
    add.call((&dynamic(2)?, &dynamic(2)?))?;
    assert_fails(add.call((&dynamic(2)?, &dynamic(3)?)), ErrorKind::Shape, "do not broadcast");
    Ok(())
}

#[test]
fn a_wrong_dtype() {
    let (x, doubles) = (wave(&[2, 2]), vector(&[1.0_f64, 2.0]));
    assert_fails(x.matmul(&doubles), ErrorKind::DType, "the dtypes f32 and f64 differ");
    assert_fails(x.index_select(0, &doubles), ErrorKind::DType, "must be i64 or i32, not f64");
    assert_fails(x.to_vec::<i64>(), ErrorKind::DType, "the dtype is f32, not i64");
    assert_fails(grad(&vector(&[1_i64]), Tensor::sum_all), ErrorKind::DType, "only floats");
}

#[test]
fn a_gradient_of_many_outputs() {
    assert_fails(grad(&wave(&[2]), Tensor::exp), ErrorKind::Shape, "must give one element");
}

#[test]
fn an_index_out_of_range_in_a_compiled_step() -> Result<()> {
    for backend in [Backend::Compiled, Backend::Interpreter] {
        let step = jit(|(table, tokens): (&Tensor, &Tensor)| {
            table.sub(grad(table, |table| tokens.embedding(table, None)?.sum_all())?)
        })
        .backend(backend);
        let table = vector(&[1.0, 2.0, 3.0]).reshape([3, 1])?;
        for index in [3, -1, i64::MAX] {
            let tokens = vector(&[0, index]);
            let message = format!("embedding: index {index} is out of range for size 3");
            assert_fails(step.call((&table, &tokens)), ErrorKind::Index, &message);
            assert_eq!(values(&table), [1.0, 2.0, 3.0]);
            assert_eq!(tokens.to_vec::<i64>()?, [0, index]);
        }
        assert_eq!(values(&step.call((&table, &vector(&[0_i64, 2])))?), [0.0, 2.0, 2.0]);
        assert_eq!(step.compiles(), 1);
    }
    Ok(())
}

#[test]
fn reading_the_data_of_a_traced_tensor() {
    let read = |x: &Tensor| x.mul(x.item::<f32>()?);
    let message = "item(f32[1]): a traced tensor has no data to read";
    assert_fails(jit(read).call(&wave(&[1])), ErrorKind::TracedData, message);
    assert_fails(grad(&wave(&[1]), read), ErrorKind::TracedData, message);
}

#[test]
fn using_traced_values_after_their_trace() -> Result<()> {
    let (leaked, x) = (OnceLock::new(), wave(&[2]));
    let leak = jit(|x: &Tensor| {
        let (y, pullback) = vjp(x, Tensor::exp)?;
        leaked.get_or_init(|| (y.clone(), y.numel(), pullback));
        Ok(y)
    });
    leak.call(&x.dynamic(0)?)?;
    let (tensor, size, pullback) = leaked.get().unwrap();

    let assert_ended = |result: Result<Tensor>, what: &str| {
        let message = format!("{what} was used after its trace had ended");
        assert_fails(result, ErrorKind::TraceEnded, &message);
    };
    assert_ended(x.add(tensor), "a traced tensor");
    assert_ended(leak.call(tensor), "a traced tensor");
    assert_ended(jit(|x: &Tensor| x.add(tensor)).call(&x), "a traced tensor");
    assert_ended(jit(|_: &Tensor| Ok(tensor.clone())).call(&x), "a traced tensor");
    assert_fails(tensor.to_vec::<f32>(), ErrorKind::TraceEnded, "after its trace had ended");
    assert_ended(Tensor::zeros([size], DType::F32), "a dynamic size");
    assert_ended(size.to_tensor(), "a dynamic size");
    assert_ended(pullback.call(&x), "a pullback");
    Ok(())
}

#[test]
fn an_allocation_that_cannot_succeed() -> Result<()> {
    // A pebibyte: more than a process can map.
    let huge = |x: &Tensor| x.expand([1_i64 << 48])?.exp();
    let x = wave(&[1]);
    assert_fails(jit(huge).call(&x), ErrorKind::OutOfMemory, "allocate");
    assert_fails(huge(&x)?.to_vec::<f32>(), ErrorKind::OutOfMemory, "allocate");
    Ok(())
}

#[test]
fn a_failed_trace_leaves_the_thread_and_the_function_usable() -> Result<()> {
    let fragile = jit(|x: &Tensor| {
        grad(x, |x| match x.size(0)?.get() {
            1 => panic!("a panic in a trace"),
            2 => Err(Error::new(ErrorKind::Argument, "an error in a trace")),
            _ => x.square()?.sum_all(),
        })
    });
    assert!(catch_unwind(AssertUnwindSafe(|| fragile.call(&wave(&[1])))).is_err());
    assert_eq!(values(&vector(&[1.0]).add(1)?), [2.0]);
    assert_fails(fragile.call(&wave(&[2])), ErrorKind::Argument, "an error in a trace");
    assert_eq!(values(&fragile.call(&vector(&[1.0, 2.0, 3.0]))?), [2.0, 4.0, 6.0]);
    assert_eq!(fragile.compiles(), 1);
    Ok(())
}

#[test]
fn an_error_has_its_scope_its_line_and_its_numbers() {
    let x = wave(&[3]);
    let (error, line) =
        (cranegrad::named_scope("encoder", || x.narrow(0, 2, 2)).unwrap_err(), line!());
    assert_eq!(
        error.to_string(),
        "in encoder: narrow(f32[3]): the slice is out of range: 4 <= 3 is false"
    );
    assert!(format!("{error:?}").contains(&format!("at {}:{line}:", file!())), "{error:?}");
    let look_up = jit(|at: &Tensor| cranegrad::named_scope("decoder", || x.gather(0, at)));
    assert_fails(look_up.call(&vector(&[3_i64])), ErrorKind::Index, "in decoder: gather: index 3");
}
