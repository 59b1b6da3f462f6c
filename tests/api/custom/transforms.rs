//! Custom ops under `jvp` and `vmap`.

use cranegrad::{hessian, jvp, vmap};

use super::*;

const CLIPPED: Backward = |_, g| Ok(vec![Some(g[0].clamp(-1, 1)?)]);

/// Doubles. It is opaque and not pure, so it needs both of its rules.
struct WithRules;

impl CustomOp for WithRules {
    fn forward(&self, x: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![x[0].mul(2)?])
    }

    fn backward(&self, _: &Context, g: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(g[0].mul(2)?)])
    }

    fn opaque(&self, x: &[Tensor]) -> Result<Option<Opaque>> {
        Ok(OPAQUE(x))
    }

    fn jvp(&self, _: &Context, tangents: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        WithRules.call(tangents).map(Some)
    }

    fn vmap(&self, x: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        WithRules.call(x).map(Some)
    }
}

#[test]
fn forward_mode_follows_the_hand_written_backward() -> Result<()> {
    let (x, direction) = (vector(&[2.4]), vector(&[10.0]));
    let slope = |op: Op| jvp(&x, &direction, |x| apply(op, x)).map(|(_, slope)| values(&slope));
    assert_eq!(slope(Op(|x| Ok(vec![x[0].round()?]), PASS, TRACEABLE))?, [10.0]);
    assert_close(&vector(&slope(Op(CUBE, CUBE_SLOPE, TRACEABLE))?), &[172.8], 1e-12);
    assert_fails(
        slope(Op(IDENTITY, CLIPPED, TRACEABLE)),
        ErrorKind::Gradient,
        "Op.tangent(f64[1]): its backward is not linear",
    );
    assert_fails(
        slope(Op(IDENTITY, PASS, OPAQUE)),
        ErrorKind::Gradient,
        "is opaque, so it needs a `jvp` rule",
    );
    assert_eq!(values(&jvp(&x, &direction, |x| apply(WithRules, x))?), [4.8, 20.0]);
    Ok(())
}

#[test]
fn a_traceable_op_is_mapped_with_its_backward() -> Result<()> {
    let each =
        |x: &Tensor| apply(Op(|x| Ok(vec![x[0].flip(&[0])?]), CLIPPED, TRACEABLE), x)?.square();
    let x = vector(&[0.25, 1.0, 2.0, -0.25]).reshape([2, 2])?;
    let gradient = [1.0, 0.5, -0.5, 1.0];
    let want = [&[1.0, 0.0625, 0.0625, 4.0][..], &gradient].concat();
    assert_every_way(&|x| vmap(&x[0], each), std::slice::from_ref(&x), &want);
    assert_eq!(values(&vmap(&x, |x| grad(x, |x| each(x)?.sum_all()))?), gradient);

    let cube = |x: &Tensor| apply(Op(CUBE, CUBE_SLOPE, TRACEABLE), x)?.sum_all();
    assert_eq!(values(&hessian(&vector(&[1.0, 2.0]), cube)?), [6.0, 0.0, 0.0, 12.0]);
    Ok(())
}

#[test]
fn an_opaque_op_is_mapped_by_its_rule_or_if_pure_in_a_loop() -> Result<()> {
    let pure = Scale { is_pure: true, ..Scale::by(2.0) };
    let want = [2.0, 4.0, 6.0, 8.0, 10.0, 12.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0];
    assert_every_way(&|x| vmap(&x[0], |x| apply(pure.clone(), x)), &[matrix()], &want);
    assert_eq!(values(&vmap(&matrix(), |x| apply(WithRules, x))?), want[..6]);
    let refused = vmap(&matrix(), |x| apply(Scale::by(2.0), x));
    assert_fails(
        refused,
        ErrorKind::Opaque,
        "Scale: it is opaque and not pure, so it needs a `vmap` rule",
    );
    Ok(())
}
