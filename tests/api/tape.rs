//! Define-by-run: gradients by tape, and the compiles that they take.

use std::sync::{Arc, Mutex};
use std::thread;

use cranegrad::optim::{Sgd, take_grads};
use cranegrad::{DType, ErrorKind, Result, Tensor, tree};
use cranegrad::{backward, checkpoint, grad, jit, no_grad, retain_graph, scan, vjp, vmap};

use crate::support::{Unary, assert_every_way, assert_fails, values, vector, wave};

fn leaf(elements: &[f64]) -> Tensor {
    vector(elements).with_grad().unwrap()
}

#[test]
fn gradients_add_up_over_calls_until_they_are_taken() -> Result<()> {
    let (x, unused) = (leaf(&[1.0, 2.0]), leaf(&[1.0]));
    let loss = x.square()?.sum_all()?;
    retain_graph(|| loss.backward())?;
    loss.backward()?;
    backward(&(x.mul(10)?, x.neg()?), &(vector(&[1.0, 0.0]), vector(&[0.0, 1.0])))?;
    assert_eq!(values(&x.grad()), [14.0, 7.0]);
    x.grad().unwrap().mul_(2)?;
    assert_eq!(values(&x.take_grad()), [28.0, 14.0]);
    assert!(x.grad().is_none() && unused.grad().is_none() && loss.grad().is_none());
    Ok(())
}

#[test]
fn no_grad_and_detach_cut_the_gradient() -> Result<()> {
    let function = |x: &[Tensor]| {
        let (cut, view) =
            no_grad(|| Ok::<_, cranegrad::Error>((x[0].square()?, x[0].unsqueeze(0)?)))?;
        x[0].mul(cut)?.mul(view)?.mul(x[0].detach()?)
    };
    assert_every_way(&function, &[vector(&[2.0])], &[32.0, 16.0]);

    let x = leaf(&[2.0]);
    assert!(
        x.exp()?.requires_grad()
            && !x.gt(0)?.requires_grad()
            && !no_grad(|| x.exp())?.requires_grad()
    );
    assert_fails(
        x.detach()?.backward(),
        ErrorKind::Gradient,
        "backward(f64[1]): it was not computed from",
    );
    assert_eq!(values(&no_grad(|| grad(&x, |x| x.square()))?), [4.0]);
    Ok(())
}

#[test]
fn misuse_is_a_typed_error() -> Result<()> {
    assert_fails(vector(&[1_i64]).with_grad(), ErrorKind::DType, "only a float");
    assert_fails(leaf(&[1.0, 2.0]).backward(), ErrorKind::Shape, "there must be one element");
    assert_fails(
        backward(&leaf(&[1.0]), &vector(&[1.0, 2.0])),
        ErrorKind::Shape,
        "a cotangent must have",
    );
    assert_fails(
        jit(|x: &Tensor| x.backward()).call(&vector(&[1.0])),
        ErrorKind::TracedData,
        "no tape in a trace",
    );
    Ok(())
}

#[test]
fn a_hook_sees_the_whole_gradient_and_may_replace_it() -> Result<()> {
    let (x, seen) = (leaf(&[1.0, 2.0]), Arc::new(Mutex::new(Vec::new())));
    let y = x.mul(3)?;
    let (first, twin) = (y.narrow(0, 0, 1)?, y.copied()?);
    let early = y.square()?.sum_all()?.add(first.mul(100)?)?;
    for tensor in [&x, &y, &first] {
        let seen = seen.clone();
        tensor
            .register_hook(move |g| Ok(None).inspect(|_| seen.lock().unwrap().push(values(g))))?;
    }
    y.register_hook(|g| g.clamp_max(50).map(Some))?;
    retain_graph(|| early.add(twin.sum_all()?)?.add(first.mul(1000)?)?.backward())?;
    assert_eq!(*seen.lock().unwrap(), [vec![1100.0], vec![1107.0, 13.0], vec![150.0, 39.0]]);
    assert_eq!(values(&x.take_grad()), [150.0, 39.0]);

    y.register_hook(|g| g.sum_all().map(Some))?;
    assert_fails(
        early.backward(),
        ErrorKind::Shape,
        "hook(f64[2]): the new gradient must have the shape [2]",
    );
    assert!(x.grad().is_none());
    Ok(())
}

#[test]
fn a_jit_function_and_grad_are_differentiated_through() -> Result<()> {
    let (w, x) = (leaf(&[3.0]), leaf(&[2.0]));
    let layer = jit(|x: &Tensor| x.mul(&w)?.square());
    assert!(!no_grad(|| layer.call(&x))?.requires_grad());
    layer.call(&x)?.backward()?;
    layer.call(&vector(&[1.0]))?.backward()?;
    assert_eq!(values(&(x.take_grad(), w.take_grad())), [36.0, 30.0]);

    grad(&x, |x| x.pow(3))?.backward()?;
    assert_eq!(values(&x.grad()), [12.0]);
    Ok(())
}

#[test]
fn a_compiled_update_under_no_grad_keeps_the_leaves() -> Result<()> {
    let (w, update) =
        (leaf(&[4.0]), jit(|(w, g): (&Tensor, &Tensor)| w.sub_(g.mul(0.25)?).map(drop)));
    for _ in 0..3 {
        w.square()?.backward()?;
        no_grad(|| update.call((&w, &w.take_grad().unwrap())))?;
    }
    assert_eq!((values(&w), update.compiles()), (vec![0.5], 1));
    assert_fails(
        update.call((&w, &vector(&[1.0]))),
        ErrorKind::Alias,
        "sub_(f64[1], f64[1]): a leaf",
    );
    Ok(())
}

#[test]
fn what_is_computed_again_for_backward_has_the_same_bits() {
    // Were the maximum not found again, its gradient would be NaN.
    for dtype in [DType::F32, DType::BF16] {
        let function = |x: &[Tensor]| {
            let product = x[0].matmul(&x[1])?.mul(&x[0])?;
            product.mul(&x[1])?.add(&x[0])?.amax(&[1], false)?.add(product.sum_all()?)
        };
        let args =
            [wave(&[40, 40]).to(dtype).unwrap(), wave(&[40, 40]).cos().unwrap().to(dtype).unwrap()];
        for way in crate::support::Way::ALL {
            assert!(
                values(&way.run(&function, &args).unwrap()).iter().all(|x| x.is_finite()),
                "{way:?} {dtype}"
            );
        }
    }
}

#[test]
fn a_long_tape_runs_and_drops_on_a_small_stack() -> Result<()> {
    let run = || {
        let x = leaf(&[1.0]);
        (0..10_000).try_fold(x.clone(), |y, _| y.add(&x)?.unsqueeze(0)?.squeeze(0))?.backward()?;
        drop((0..100_000).try_fold(x.clone(), |y, _| y.narrow(0, 0, 1))?);
        assert_eq!(values(&x.grad()), [10_001.0]);
        Ok(())
    };
    thread::Builder::new().stack_size(1 << 20).spawn(run).unwrap().join().unwrap()
}

#[test]
fn a_view_that_jit_returns_is_detached_only_under_no_grad() -> Result<()> {
    let (first, buffer) = (jit(|x: &Tensor| x.narrow(0, 0, 1)), vector(&[0.0, 0.0]));
    let (detached, view) = (no_grad(|| first.call(&buffer))?, first.call(&buffer)?);
    buffer.copy_(leaf(&[1.0]))?;
    assert!(view.requires_grad() && !detached.requires_grad());
    Ok(())
}

#[test]
fn a_hook_that_panics_leaves_nothing_written() -> Result<()> {
    let (x, count) = (leaf(&[1.0]), vector(&[0.0]));
    let (y, counted) = (x.neg()?, count.clone());
    y.register_hook(move |_| counted.add_(1).map(|_| None))?;
    x.register_hook(|_| panic!("in a hook"))?;
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| y.backward())).is_err());
    assert_eq!((values(&count), x.grad().is_none()), (vec![0.0], true));
    Ok(())
}

#[test]
fn backward_frees_the_tape_and_a_second_pass_says_how_to_keep_it() -> Result<()> {
    let x = leaf(&[3.0]);
    let shared = x.square()?;
    let (first, second) = (shared.mul(2)?, shared.exp()?);
    first.backward()?;
    for loss in [&first, &second, &shared.unsqueeze(0)?] {
        assert_fails(loss.backward(), ErrorKind::Gradient, "run that one within `retain_graph`");
    }
    assert_eq!(values(&(x.grad(), first, shared.add(1)?)), [12.0, 18.0, 10.0]);
    Ok(())
}

#[test]
fn views_casts_and_sums_of_leaves_serve_every_step() -> Result<()> {
    let x = leaf(&[1.0, 2.0]);
    let prepared = Tensor::cat([x.narrow(0, 1, 1)?.neg()?, x.add(1)?], 0)?.to(DType::F32)?;
    for _ in 0..2 {
        prepared.square()?.sum_all()?.backward()?;
    }
    assert_eq!(values(&x.grad()), [8.0, 20.0]);
    Ok(())
}

#[test]
fn a_detached_tensor_still_shares_its_storage_and_leaves_the_tape_to_others() -> Result<()> {
    let x = leaf(&[1.0, 2.0]);
    let y = x.square()?;
    let (detached, part) = (y.detach()?, y.narrow(0, 1, 1)?);
    drop(y);
    detached.add_(1)?;
    detached.add_(1)?;
    part.square()?.backward()?;
    drop(part);
    assert_eq!(values(&(detached, x.grad())), [3.0, 6.0, 0.0, 48.0]);
    Ok(())
}

#[test]
fn a_hook_on_a_view_sees_its_uses_in_every_transform() -> Result<()> {
    let three = vector(&[3.0]);
    let uses: [Unary; 6] = [
        &|v| checkpoint(|| v.mul(3)),
        &|v| checkpoint(|| checkpoint(|| v.unsqueeze(0)?.mul(3))),
        &|v| grad(&three, |x| x.square()?.mul(v)?.div(2)),
        &|v| Ok(vjp(&three, |x| x.mul(v))?.0),
        &|v| Ok(scan(&(), &three, |(), x| Ok(((), x.mul(v)?)))?.1),
        &|v| vmap(&three, |x| x.mul(v)),
    ];
    for (number, tripled) in uses.iter().enumerate() {
        for is_hooked_first in [true, false] {
            let (x, seen) = (leaf(&[1.0, 2.0]), Arc::new(Mutex::new(Vec::new())));
            let (view, log) = (x.narrow(0, 1, 1)?, seen.clone());
            let hook = move |g: &Tensor| {
                log.lock().unwrap().extend(values(g));
                g.mul(10).map(Some)
            };
            if is_hooked_first {
                view.register_hook(hook.clone())?;
            }
            let loss = tripled(&view)?.sum_all()?.add(&view)?.add(x.sum_all()?)?;
            if !is_hooked_first {
                view.register_hook(hook)?;
            }
            loss.backward()?;
            assert_eq!(*seen.lock().unwrap(), [4.0], "use {number}");
            assert_eq!(values(&x.grad()), [1.0, 41.0], "use {number}");
        }
    }
    Ok(())
}

#[test]
fn a_leaf_that_feeds_only_unused_results_gets_no_gradient() -> Result<()> {
    let (used, idle) = (leaf(&[2.0]), leaf(&[3.0]));
    checkpoint(|| Ok((used.square()?, idle.exp()?)))?.0.backward()?;
    scan(&used, &vector(&[1.0]), |carry, x| Ok((carry.mul(x)?, idle.mul(x)?)))?.0.backward()?;
    assert_eq!((values(&used.grad()), idle.grad().is_none()), (vec![5.0], true));
    Ok(())
}

#[test]
fn parameters_that_the_tape_could_not_train_are_refused() -> Result<()> {
    assert_fails(take_grads(&leaf(&[1.0]).mul(0.5)?), ErrorKind::Gradient, "needs `with_grad`");

    let w = vector(&[1.0]);
    for tied in [[w.clone(), w.clone()], [w.clone(), w.unsqueeze(0)?]] {
        let sgd = Sgd::new(&tree::map(&tied, Tensor::with_grad)?, Default::default());
        assert_fails(sgd, ErrorKind::Alias, "`params[0]` and `params[1]` are the same tensor");
    }
    Sgd::new(&[w.with_grad()?, w.copied()?.with_grad()?], Default::default()).map(drop)
}
