//! The clones and contiguous copies that passes insert around custom ops.

use super::*;

#[test]
fn a_clone_is_inserted_only_where_the_aliasing_could_be_seen() {
    let flatten =
        Op(|x| Ok(vec![x[0].view([-1])?]), |_, g| Ok(vec![Some(g[0].view([2, 3])?)]), TRACEABLE);
    let clones =
        |function: &dyn Fn(&Tensor) -> Result<Tensor>| report(function, &matrix()).insertions;
    let both_are_used = |x: &Tensor| {
        let y = x.mul(2)?;
        apply(flatten, &y)?.add_(1)?.mul(y.flatten(0, 1)?)
    };
    let why = "insert-clones: cloned output 0 of Op: it aliases input 0, which is read after the output is written";
    assert_eq!(clones(&both_are_used), [why]);
    let want = [6.0, 20.0, 42.0, 72.0, 110.0, 156.0, 10.0, 18.0, 26.0, 34.0, 42.0, 50.0];
    assert_every_way(&|x| both_are_used(&x[0]), &[matrix()], &want);

    assert_eq!(clones(&|x| apply(flatten, x)?.add(1)), [""; 0]);
    let view_of_its_own = Op(|x| Ok(vec![x[0].exp()?.view([-1])?]), flatten.1, TRACEABLE);
    assert_eq!(clones(&|x| apply(view_of_its_own, x)?.add_(1)), [""; 0]);
}

#[test]
fn a_contiguous_copy_is_inserted_only_where_the_strides_do_not_fit() {
    let forward = |x: &Tensor| apply(Scale::by(2.0), &x.transpose(0, 1)?);
    let copy = "insert-contiguous: copied operand 0 of Scale: it must be contiguous, and f64[3, 2] has the strides [1, 3]";
    assert_eq!(report(forward, &matrix()).insertions, [copy]);
    let want = [2.0, 8.0, 4.0, 10.0, 6.0, 12.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0];
    assert_every_way(&|x| forward(&x[0]), &[matrix()], &want);

    let backward = report(|x| apply(Scale::by(2.0), x)?.transpose(0, 1), &matrix()).insertions;
    assert!(
        matches!(&backward[..], [line] if line.contains("operand 0 of Scale.backward")),
        "{backward:?}"
    );

    let transposed = matrix().transpose(0, 1).unwrap();
    for (x, copies) in [(&transposed, 0), (&matrix(), 1)] {
        let report = jit(forward).inspect(x).unwrap();
        assert_eq!((report.insertions.len(), report.kernels.len()), (copies, copies));
    }
    let strided = Op(
        |x| Ok(vec![x[0].neg()?]),
        PASS,
        |x| Some(OPAQUE(x)?.strided_input(0).strided_backward()),
    );
    assert_eq!(
        report(|x| apply(strided, &x.transpose(0, 1)?)?.transpose(0, 1), &matrix()).insertions,
        [""; 0]
    );
}

#[test]
fn a_producer_writes_the_layout_that_an_opaque_op_needs() -> Result<()> {
    let report = jit(|x: &Tensor| apply(Scale::by(2.0), &x.exp()?.transpose(0, 1)?)?.sin()?.add(1))
        .inspect(&matrix())?;
    assert!(report.insertions[0].ends_with("exp writes the copy itself"), "{report}");
    assert_eq!((report.kernels.len(), &report.opaque_calls[..]), (2, &["Scale".to_string()][..]));
    Ok(())
}

#[test]
fn a_traceable_backward_can_view_a_gradient_that_arrives_transposed() {
    let reversed: Backward = |_, g| Ok(vec![Some(g[0].view([6])?.flip(&[0])?.view([2, 3])?)]);
    let function = |x: &[Tensor]| {
        apply(Op(IDENTITY, reversed, TRACEABLE), &x[0])?.transpose(0, 1)?.select(0, 0)
    };
    assert_every_way(&function, &[matrix()], &[1.0, 4.0, 0.0, 0.0, 1.0, 0.0, 0.0, 1.0]);
}

#[test]
fn forward_sees_its_inputs_strides_but_can_view_any() {
    let transposed = |op| {
        move |x: &[Tensor]| {
            x[0].mul(1).and_then(|y| apply(op, &y.transpose(0, 1)?).and(y.select(0, 0)))
        }
    };
    let clear_copy =
        Op(|x| Ok(vec![x[0].contiguous()?.fill_(0)?, x[0].view([6])?]), PASS, TRACEABLE);
    assert_every_way(
        &transposed(clear_copy),
        &[matrix()],
        &[1.0, 2.0, 3.0, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0],
    );
    let clear_view = Op(|x| Ok(vec![x[0].view([6])?.fill_(0)?]), PASS, TRACEABLE);
    assert_fails(transposed(clear_view)(&[matrix()]), ErrorKind::Alias, "so it is a copy");
}
