//! Each limit of `docs/limits.md`: what is just within it works, and what is past it is refused.
//! `tests/stack/` has the limits on nesting, on a small stack.

use std::sync::Arc;

use cranegrad::custom::CustomOp;
use cranegrad::{Backend, DType, ErrorKind, Result, Size, Tensor, Tree};
use cranegrad::{checkpoint, eval, grad, jit, scan, tree, vmap};
use cranegrad_ir::{Builder, Call, CallKind, Callee, Graph, Op, Type, TypeError};
use cranegrad_ir::{MAX_INSTRUCTIONS, MAX_NESTING, MAX_TEXT_BYTES};

use crate::Kernel;
use crate::support::{Doll, assert_fails, values, vector, wave};

#[test]
fn rank_and_elements() -> Result<()> {
    let x = vector(&[3.0]).reshape([1; 32])?;
    assert_eq!(
        values(&jit(|x: &Tensor| grad(x, |x| x.square()?.sum_all())).call(&x.dynamic(31)?)?),
        [6.0]
    );
    assert_fails(x.unsqueeze(0), ErrorKind::Shape, "33 dims exceed the limit of 32");

    let (half, words) = (vector(&[3.0]).expand([1_i64 << 47])?, "the limit of 2^48 elements");
    assert_eq!(values(&half.expand([2, -1])?.i((-1, -1))?), [3.0]);
    assert_fails(half.expand([3, -1]), ErrorKind::Shape, words);
    assert_fails(Tensor::zeros([0, 1_i64 << 32, 1 << 32], DType::U8), ErrorKind::Shape, words);
    assert_fails(Tensor::from_slice::<u8>(&[], [usize::MAX, 2]), ErrorKind::Shape, words);

    // Only a later call's sizes are too large.
    let square = jit(|(x, n): (&Tensor, Size)| x.expand([&n, &n])?.sum_all());
    assert_eq!(values(&square.call((&vector(&[3.0]), 2_usize))?), [12.0]);
    assert_fails(square.call((&vector(&[3.0]), 1_usize << 32)), ErrorKind::Shape, "2^48 elements");
    Ok(())
}

/// A graph that calls `body` so many times.
fn calling(body: Graph, times: usize) -> std::result::Result<Graph, TypeError> {
    let kind = CallKind::Traced { body, outputs: 0, saved: Vec::new() };
    let (call, mut b) =
        (Op::Call(Arc::new(Call { callee: Callee::default(), kind })), Builder::new());
    (0..times).try_for_each(|_| b.push_all(call.clone(), &[]).map(drop)).map(|()| b.finish([]))
}

#[test]
fn instructions_with_those_of_each_call() {
    let mut b = Builder::new();
    (0..2047).for_each(|_| assert!(b.full(0.0, Type::scalar(DType::F32)).is_ok()));
    let cause = "the graph exceeds the limit of 8388608 instructions";
    let outcome = calling(b.finish([]), MAX_INSTRUCTIONS / 2048 + 1);
    assert_eq!(outcome.err(), Some(TypeError::Limit(cause.into())));
}

#[test]
#[ignore = "takes half a gigabyte, and minutes unless optimised"]
fn a_trace_that_never_ends() {
    let steps: [fn(&Tensor) -> Result<Tensor>; 5] = [
        Tensor::neg,
        |x| x.transpose(0, 1),
        |x| x.add_(1),
        |x| Ok(Doll(0).call([x])?.remove(0)),
        |x| grad(x, |x| x.sin()?.sum_all()),
    ];
    for step in steps {
        let endless = |x: &Tensor| (0_u64..).try_fold(x.copied()?, |x, _| step(&x));
        let (x, words) = (wave(&[1, 1]), "the trace exceeds the limit of 512 MiB");
        assert_fails(jit(endless).call(&x), ErrorKind::Limit, words);
        assert_fails(grad(&x, endless), ErrorKind::Limit, words);
    }
}

#[test]
fn calls_in_calls() {
    let deepest = (0..MAX_NESTING).try_fold(Graph::default(), |body, _| calling(body, 1)).unwrap();
    assert_eq!(deepest.to_string().parse(), Ok(deepest.clone()));
    let cause = "calls nest deeper than the limit of 32";
    assert_eq!(calling(deepest, 1).err(), Some(TypeError::Limit(cause.into())));
}

#[test]
fn text() {
    // Pages of zeros that are only read take no memory.
    let text = String::from_utf8(vec![0; MAX_TEXT_BYTES + 1]).unwrap();
    let message = text.parse::<Graph>().unwrap_err().message;
    assert_eq!(message, "the text exceeds the limit of 1073741824 bytes");
}

#[derive(Tree)]
struct List(Tensor, Option<Box<List>>);

#[test]
fn trees() -> Result<()> {
    let x = vector(&[3.0]);
    let list =
        |len| (1..len).fold(List(x.clone(), None), |rest, _| List(x.clone(), Some(rest.into())));
    let step = jit(|list: &List| grad(list, |list| list.0.square()));
    assert_eq!(values(&step.call(&list(250))?.0), [6.0]);

    let (deep, words) = (list(300), "a tree nests deeper than the limit of 256");
    let outcomes = [
        step.call(&deep).map(drop),
        jit(|(): ()| Ok(list(300))).call(()).map(drop),
        grad(&deep, |list| list.0.square()).map(drop),
        vmap(&deep, |_| Ok(())),
        scan(&deep, &x, |_, _| Ok((list(300), ()))).map(drop),
        checkpoint(|| Ok(list(300))).map(drop),
        tree::map(&deep, Tensor::neg).map(drop),
        eval(&deep),
    ];
    outcomes.into_iter().for_each(|outcome| assert_fails(outcome, ErrorKind::Limit, words));
    assert_eq!(tree::leaves(&deep).len(), 300);
    Ok(())
}

#[test]
fn dynamic_sizes() -> Result<()> {
    let x = wave(&[100]).dynamic(0)?;
    let shorten =
        |times| jit(|x: &Tensor| (0..times).try_fold(x.clone(), |x, _| x.i(1..))).call(&x);
    assert_eq!(values(&shorten(60)?), values(&x)[60..]);
    assert_fails(shorten(100_000), ErrorKind::Limit, "exceeds the limit of 64 nested functions");

    // The operators of a size cannot fail, so they tie the program to its value instead.
    let churn = jit(|n: Size| Ok((0..20_000).fold(n, |n, _| (n * 3 + 2) / 2 / 2 + 2)));
    for start in [0_usize, 100] {
        let want = (0..20_000).fold(start, |n, _| (n * 3 + 2) / 2 / 2 + 2);
        assert_eq!(churn.call(start)?.get(), want as i64);
    }
    Ok(())
}

#[test]
fn memory_that_no_machine_has() -> Result<()> {
    let functions: [fn(&Tensor) -> Result<Tensor>; 8] = [
        |huge| huge.exp(),
        // The result is small, but not what it comes from.
        |huge| huge.cumsum(0)?.i(-1),
        |huge| huge.sort(0, false)?.0.i(0),
        |huge| huge.unsqueeze(1)?.matmul(&huge.i(..1)?),
        |huge| grad(huge, |x| x.i(0)),
        |huge| Kernel(Tensor::exp).apply(huge),
        |huge| vmap(huge, |x| Kernel(Tensor::exp).apply(x)),
        |huge| Ok(scan(&(), huge, |(), x| Ok(((), x.exp()?)))?.1),
    ];
    let x = vector(&[1.0]);
    for function in functions {
        let run = |x: &Tensor| x.add_(1).and_then(|x| function(&x.expand([1_i64 << 46])?));
        for backend in [Backend::Compiled, Backend::Interpreter] {
            assert_fails(jit(run).backend(backend).call(&x), ErrorKind::OutOfMemory, "");
            assert_eq!(values(&x), [1.0]);
        }
        assert_fails(run(&x.copied()?).and_then(|y| eval(&y)), ErrorKind::OutOfMemory, "allocate");
    }
    let build = Tensor::build::<f64>([1 << 46], |_| Ok(()));
    assert_fails(build, ErrorKind::OutOfMemory, "allocate");
    assert_fails(x.expand([1_i64 << 46])?.unbind(0), ErrorKind::OutOfMemory, "pieces");
    Ok(())
}

#[test]
fn strides_and_offsets_from_the_host() -> Result<()> {
    let storage = Tensor::arange(6)?;
    let pick = |shape: &[usize], strides: &[usize], offset| {
        Tensor::from_strided(&storage, shape, strides, offset)
    };
    assert_eq!(values(&pick(&[2, 1], &[4, usize::MAX], 1)?), [1.0, 5.0]);
    assert_eq!(pick(&[0, 2], &[usize::MAX; 2], usize::MAX)?.shape(), [0, 2]);
    // All but the first would be in range if the arithmetic wrapped.
    for (len, stride, offset) in
        [(2, 4, 2), (2, usize::MAX, 1), (3, 1 << 63, 0), (2, 1, usize::MAX)]
    {
        assert_fails(pick(&[len], &[stride], offset), ErrorKind::Index, "reach past 6 elements");
    }
    assert_fails(pick(&[2, 3], &[1], 0), ErrorKind::Shape, "1 strides for 2 dims");
    assert_fails(pick(&[usize::MAX], &[0], 0), ErrorKind::Shape, "2^48 elements");
    Ok(())
}
