//! Views and writes: outside a trace, in one, and across its boundary.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use cranegrad::{DType, ErrorKind, Result, Size, Tensor, grad, jit, no_grad};

use crate::support::{Way, assert_every_way, assert_fails, matrix, values, vector};

#[test]
fn a_write_through_a_chain_of_views_reaches_every_view_and_the_gradient() {
    let function = |args: &[Tensor]| {
        let y = args[0].square()?;
        let flat = y.view([6])?;
        y.transpose(0, 1)?.narrow(0, 1, 2)?.select(1, 1)?.mul_(&args[1])?;
        flat.narrow(0, 3, 3)
    };
    let want = [16.0, 250.0, 3600.0, 0.0, 0.0, 0.0, 8.0, 100.0, 1200.0, 25.0, 36.0];
    assert_every_way(&function, &[matrix(), vector(&[10.0, 100.0])], &want);
}

#[test]
fn overwriting_what_backward_needs_gives_the_right_gradient() {
    let function = |args: &[Tensor]| {
        let (y, scale) = (args[0].exp()?, args[1].copied()?);
        let z = y.mul(&scale)?;
        y.fill_(7)?;
        scale.fill_(9)?;
        z.add(y)
    };
    assert_every_way(&function, &[vector(&[0.0]), vector(&[3.0])], &[10.0, 3.0, 1.0]);
}

#[test]
fn only_what_is_a_view_in_pytorch_shares_storage() -> Result<()> {
    type Operation = fn(&Tensor) -> Result<Tensor>;
    let cases: [(Operation, bool); 12] = [
        (|x| x.reshape([3, 2]), true),
        (|x| x.transpose(0, 1)?.reshape([6]), false),
        (|x| x.transpose(0, 1)?.unsqueeze(0), true),
        (|x| x.contiguous(), true),
        (|x| x.transpose(0, 1)?.contiguous(), false),
        (|x| x.to(DType::F64), true),
        (|x| x.detach(), true),
        (|x| x.copied(), false),
        (|x| x.flip(&[0]), false),
        (|x| x.repeat([1, 1]), false),
        (|x| x.mul(1), false),
        (|x| Tensor::cat([x], 0), false),
    ];
    for (number, (operation, is_view)) in cases.into_iter().enumerate() {
        let clear = |x: &Tensor| operation(x)?.fill_(0).map(drop);
        let (deferred, compiled, returned) = (matrix(), matrix(), matrix());
        clear(&deferred)?;
        jit(clear).call(&compiled)?;
        jit(operation).call(&returned)?.fill_(0)?;
        for x in [deferred, compiled, returned] {
            assert_eq!(values(&x) == [0.0; 6], is_view, "case {number}");
        }
    }
    Ok(())
}

#[test]
fn an_elementwise_result_keeps_the_order_of_its_operand() -> Result<()> {
    let doubled = matrix().transpose(0, 1)?.mul(2)?;
    assert!(!doubled.is_contiguous() && doubled.transpose(0, 1)?.is_contiguous());
    assert_fails(
        doubled.view([6]),
        ErrorKind::Shape,
        "view(f64[3, 2]): the strides [1, 3] allow no view",
    );
    assert!(
        doubled.softmax(0)?.is_contiguous()
            && doubled.masked_fill(&doubled.gt(0)?, 0)?.is_contiguous()
    );
    Ok(())
}

#[test]
fn outputs_share_storage_as_they_did_in_the_trace() -> Result<()> {
    let function = jit(|x: &Tensor| {
        let y = x.add(1)?;
        Ok((y.select(0, 1)?, y, x.add(1)?))
    });
    let (row, whole, twin) = function.call(&matrix())?;
    row.fill_(0)?;
    assert_eq!(
        values(&(whole, twin)),
        [2.0, 3.0, 4.0, 0.0, 0.0, 0.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]
    );
    Ok(())
}

#[test]
fn arguments_that_share_storage_see_each_other_s_writes() -> Result<()> {
    let function = jit(|(a, b): (&Tensor, &Tensor)| a.add_(10).and_then(|_| b.sum_all()));
    let (x, y) = (vector(&[1.0, 2.0, 3.0]), vector(&[1.0, 2.0]));
    assert_eq!(values(&function.call((&x.narrow(0, 0, 2)?, &y))?), [3.0]);
    assert_eq!(values(&function.call((&x.narrow(0, 0, 2)?, &x.narrow(0, 1, 2)?))?), [25.0]);
    assert_eq!(values(&function.call((&y, &y))?), [23.0]);
    assert_eq!(values(&(x, y)), [21.0, 22.0, 3.0, 11.0, 12.0]);
    Ok(())
}

#[test]
fn a_captured_tensor_is_read_and_written_at_each_call() -> Result<()> {
    let total = vector(&[0.0]);
    let function = jit(|x: &Tensor| {
        let local = Tensor::from_slice(&[1.0], [1])?.add_(x)?;
        total.add_(local)?.copied()
    });
    assert_eq!(values(&function.call(&vector(&[1.0]))?), [2.0]);
    total.mul_(10)?;
    assert_eq!(values(&function.call(&vector(&[1.0]))?), [22.0]);
    assert_eq!(function.compiles(), 1);
    assert_eq!(values(&function.call(&total)?), [45.0]);
    assert_eq!(values(&total), [45.0]);
    Ok(())
}

#[test]
fn a_write_in_place_spares_whatever_holds_the_old_values() -> Result<()> {
    let set = jit(|(x, at): (&Tensor, Size)| x.narrow(0, at, 1)?.fill_(9).map(drop));
    let x = vector(&[1.0, 2.0, 3.0]);
    let (slice, copy, pending) = (x.as_slice::<f64>()?, x.copied()?, x.neg()?);
    set.call((&x, 0_usize))?;
    x.select(0, 2)?.fill_(8)?;
    assert_eq!(values(&(x, copy, pending)), [9.0, 2.0, 8.0, 1.0, 2.0, 3.0, -1.0, -2.0, -3.0]);
    assert_eq!(*slice, [1.0, 2.0, 3.0]);
    Ok(())
}

#[test]
fn overlapping_source_and_target_are_read_before_they_are_written() -> Result<()> {
    let shift = |x: &Tensor| x.narrow(0, 1, 99_999)?.copy_(x.narrow(0, 0, 99_999)?).map(drop);
    let ramp = || vector(&(0..100_000).map(f64::from).collect::<Vec<_>>());
    let (deferred, compiled) = (ramp(), ramp());
    shift(&deferred)?;
    jit(shift).call(&compiled)?;
    let want: Vec<_> = (-1..99_999).map(|n| f64::from(n.max(0))).collect();
    assert!(values(&deferred) == want && values(&compiled) == want);
    Ok(())
}

#[test]
fn a_failed_call_takes_back_what_it_wrote_in_place() -> Result<()> {
    let function = |(x, whole, index): (&Tensor, &Tensor, &Tensor)| {
        x.select(1, 1)?.add_(100)?;
        whole.mul_(2)?;
        x.index_select(0, index)
    };
    let (compiled, x, whole) = (jit(function), matrix(), vector(&[1.0]));
    for whole in [whole.clone(), x.select(0, 0)?] {
        assert_fails(
            compiled.call((&x, &whole, &vector(&[0_i64, 1]).add(1)?)),
            ErrorKind::Index,
            "index 2",
        );
        assert_eq!(values(&x), values(&matrix()));
    }
    assert_eq!(values(&whole), [1.0]);
    assert_fails(
        x.index_add_(0, &vector(&[5_i64]), &x.narrow(0, 0, 1)?),
        ErrorKind::Index,
        "index_add_: index 5",
    );
    assert_eq!(values(&x), values(&matrix()));
    Ok(())
}

#[test]
fn a_write_to_an_expanded_tensor_names_the_op_and_changes_nothing() {
    let function = |args: &[Tensor]| args[1].expand([2, 3])?.narrow(1, 1, 2)?.add_(&args[0]);
    for way in Way::ALL {
        let args = [vector(&[1.0]), vector(&[1.0, 2.0, 3.0]).frozen(true)];
        assert_fails(
            way.run(&function, &args),
            ErrorKind::Alias,
            "add_(f64[2, 2], f64[1]): the tensor cannot be written: it is expanded",
        );
        assert_eq!(values(&args), [1.0, 1.0, 2.0, 3.0]);
    }
}

#[test]
fn one_copy_of_an_expanded_argument_can_be_written() -> Result<()> {
    let x = vector(&[1.0, 2.0]);
    let expanded = x.expand([3, 2])?;
    assert_fails(jit(|x: &Tensor| x.add_(1)).call(&expanded), ErrorKind::Alias, "add_(f64[3, 2]");
    jit(|x: &Tensor| x.select(0, 2)?.add_(1)).call(&expanded)?;
    assert_eq!(values(&expanded), [2.0, 3.0, 2.0, 3.0, 2.0, 3.0]);
    expanded.fill_(5)?;
    assert_eq!(values(&x), [5.0, 5.0]);
    Ok(())
}

#[test]
fn a_leaf_is_written_only_under_no_grad() {
    for way in Way::ALL {
        let refused = way.run(&|args| args[0].select(0, 0)?.mul_(2), &[vector(&[3.0])]);
        assert_fails(refused, ErrorKind::Alias, "mul_(f64[], i64[]): a leaf that requires");

        let function = |args: &[Tensor]| {
            let before = args[0].square()?;
            no_grad(|| args[0].mul_(2))?;
            before.add(args[0].square()?)
        };
        let x = [vector(&[3.0])];
        assert_eq!(values(&way.run(&function, &x).unwrap()), [45.0, 18.0], "{way:?}");
        assert_eq!(values(&x), [6.0], "{way:?}");
    }
}

#[test]
fn a_gradient_is_not_dropped_by_a_write_through_detach() {
    let function = |args: &[Tensor]| args[0].exp()?.detach()?.add_(&args[0]);
    for way in Way::ALL {
        assert_fails(way.run(&function, &[vector(&[0.0])]), ErrorKind::Alias, "would drop it");
    }
}

#[test]
fn a_write_inside_grad_is_seen_by_the_gradient_outside() -> Result<()> {
    let cube_of_double = |x: &Tensor| {
        let y = x.mul(1)?;
        grad(&vector(&[1.0]), |one| y.mul_(2)?.mul(one))?;
        y.pow(3)
    };
    assert_eq!(values(&grad(&vector(&[1.0]), cube_of_double)?), [24.0]);
    Ok(())
}

#[test]
fn another_thread_sees_a_call_s_writes_wholly_or_not_at_all() -> Result<()> {
    let (a, b) = (Tensor::zeros([1000], DType::F64)?, Tensor::zeros([1000], DType::F64)?);
    let step = jit(|(a, b): (&Tensor, &Tensor)| {
        a.narrow(0, 1, 500)?.add_(1).and(b.narrow(0, 0, 500)?.sub_(1)).map(drop)
    });
    let (total, is_done) =
        (jit(|(b, a): (&Tensor, &Tensor)| a.add(b)?.sum_all()), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                assert_eq!(values(&total.call((&b, &a)).unwrap()), [0.0]);
            }
        });
        let writers =
            [(); 2].map(|()| scope.spawn(|| (0..300).try_for_each(|_| step.call((&a, &b)))));
        let outcomes = writers.map(|writer| writer.join());
        is_done.store(true, Ordering::Relaxed);
        outcomes.into_iter().try_for_each(Result::unwrap)
    })?;
    assert_eq!(values(&a.select(0, 1)?), [600.0]);
    Ok(())
}

#[test]
fn what_a_trace_learns_of_strides_holds_for_every_call_that_it_serves() -> Result<()> {
    let asks = jit(|x: &Tensor| x.sum_all()?.mul(i32::from(x.transpose(0, 1)?.is_contiguous())));
    let views = jit(|x: &Tensor| x.transpose(0, 1)?.view([-1]));
    let fills = jit(|(x, rows): (&Tensor, Size)| x.expand([rows, 2.into()])?.fill_(7).map(drop));
    for rows in [1_usize, 3, 0, 4] {
        let x = Tensor::ones([rows, 2], DType::F64)?.dynamic(0)?;
        assert_eq!(values(&asks.call(&x)?), [if rows == 1 { 2.0 } else { 0.0 }]);
        assert_eq!(views.call(&x).is_ok(), rows <= 1);
        let pair = vector(&[1.0, 1.0]);
        fills.call((&pair, rows))?;
        assert_eq!(values(&pair), [if rows == 0 { 1.0 } else { 7.0 }; 2]);
    }
    Ok(())
}
