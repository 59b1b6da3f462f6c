//! Derivatives that only some steps have, beside slopes that are infinite.

use cranegrad::custom::{Context, CustomOp, Opaque};
use cranegrad::host::{Function, View, ViewMut};
use cranegrad::{
    Backend, DType, Result, Tensor, checkpoint, grad, hessian, jit, jvp, scan, tree, vmap,
};

use crate::support::{assert_close, assert_every_way, values, vector, wave};

/// The square root, by hand.
struct Root {
    is_opaque: bool,
}

impl CustomOp for Root {
    fn opaque(&self, x: &[Tensor]) -> Result<Option<Opaque>> {
        Ok(self.is_opaque.then(|| Opaque::default().output(DType::F64, x[0].sizes()).pure()))
    }

    fn forward(&self, x: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![x[0].sqrt()?])
    }

    fn save(&self, context: &mut Context, _: &[Tensor], y: &[Tensor]) -> Result<()> {
        context.save(&y[0]);
        Ok(())
    }

    fn backward(&self, context: &Context, g: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(g[0].mul(0.5)?.div(&context.saved()[0])?)])
    }
}

fn root(x: &Tensor, is_opaque: bool) -> Result<Tensor> {
    Ok(Root { is_opaque }.call([x])?.remove(0))
}

/// The identity, with a gradient from -1 to 1.
struct Clip;

impl CustomOp for Clip {
    fn forward(&self, x: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(x.to_vec())
    }

    fn backward(&self, _: &Context, g: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(g[0].clamp(-1, 1)?)])
    }
}

/// The sum of the roots of all but the last of `xs`, and 1.
fn late_roots(xs: &Tensor) -> Result<Tensor> {
    let one = Tensor::ones([0; 0], DType::F64)?;
    scan(&one, xs, |carry, x| Ok((x.sqrt()?, carry.clone())))?.1.sum_all()
}

#[test]
fn an_unused_last_carry_adds_nothing() -> Result<()> {
    let xs = vector(&[4.0, 0.0]);
    assert_every_way(&|x| late_roots(&x[0]), &[xs.copied()?], &[3.0, 0.25, 0.0]);
    assert_close(&hessian(&xs, late_roots)?, &[-0.03125, 0.0, 0.0, 0.0], 1e-12);

    let batch = vector(&[4.0, 0.0, 1.0, 0.0]).reshape([2, 2])?;
    let want = [0.25, 0.0, 0.5, 0.0];
    assert_close(&vmap(&batch, |xs| grad(xs, late_roots))?, &want, 1e-12);
    assert_close(&grad(&batch, |batch| vmap(batch, late_roots)?.sum_all())?, &want, 1e-12);
    let slopes = |batch: &Tensor| vmap(batch, |xs| grad(xs, late_roots))?.sum_all();
    assert_close(&grad(&batch, slopes)?, &[-0.03125, 0.0, -0.25, 0.0], 1e-12);

    let dynamic = jit(|xs: &Tensor| grad(xs, late_roots));
    for length in 0..4 {
        let (mut xs, mut want) = (vec![4.0; length], vec![0.25; length]);
        xs.last_mut().into_iter().chain(want.last_mut()).for_each(|last| *last = 0.0);
        assert_eq!(values(&dynamic.call(&vector(&xs).dynamic(0)?)?), want);
    }
    assert_eq!(dynamic.compiles(), 1);
    Ok(())
}

type Carry = [Tensor; 2];
/// Of the carry, a position and a shared weight. The flag asks for Rust's loops.
type Step = fn(&Carry, &Tensor, &Tensor, bool) -> Result<(Carry, Tensor)>;

/// The last carry, and the sum of the outputs.
fn run(step: Step, first: Carry, xs: &Tensor, w: &Tensor, unrolls: bool) -> Result<[Tensor; 3]> {
    if !unrolls {
        let ([a, b], ys) = scan(&first, xs, |carry, x| step(carry, x, w, false))?;
        return Ok([a, b, ys.sum_all()?]);
    }
    let (mut carry, mut total) = (first, w.full_like(0)?);
    for x in xs.unbind(0)? {
        let y;
        (carry, y) = step(&carry, &x, w, true)?;
        total = total.add(y)?;
    }
    let [a, b] = carry;
    Ok([a, b, total])
}

/// Asserts that each derivative is the unrolled loop's, unless that is NaN, with a zero in each place.
fn assert_like_unrolled(step: Step) -> Result<()> {
    type Params = [Tensor; 3];
    // The last case has a first carry with no derivative.
    for (used, is_constant) in [(0, false), (1, false), (2, false), (2, true)] {
        let derivatives = |unrolls: bool| {
            let loss = move |[start, xs, w]: &Params| {
                let start = if is_constant { start.detach()? } else { start.sqrt()? };
                let first = [start.clone(), start.mul(2)?];
                Ok(run(step, first, xs, &w.sqrt()?, unrolls)?[used].clone())
            };
            let all = move |params: &Params| {
                let ones = tree::map(params, |leaf| leaf.full_like(1))?;
                let slope = |params: &Params| Ok(jvp(params, &ones, loss)?.1);
                let summed = |params: &Params| {
                    let [start, xs, w] = grad(params, loss)?;
                    start.add(xs.sum_all()?)?.add(w)
                };
                let second =
                    (jvp(params, &ones, |params| grad(params, loss))?, grad(params, summed)?);
                Ok((slope(params)?, second, grad(params, slope)?))
            };
            jit(all).backend(Backend::Interpreter)
        };
        let dynamic = derivatives(false);
        for length in 0..4 {
            let (scanned, unrolled) = (derivatives(false), derivatives(true));
            for zero in 0..length + 3 {
                let number = |at: usize| if at == zero { 0.0 } else { 1.5 + at as f64 };
                let xs = vector(&(2..length + 2).map(number).collect::<Vec<_>>());
                let [start, w] = [0, 1].map(|at| Tensor::from_slice(&[number(at)], []).unwrap());
                let params = [start.clone(), xs.clone(), w.clone()];
                let want = values(&unrolled.call(&params)?);
                for got in [scanned.call(&params)?, dynamic.call(&[start, xs.dynamic(0)?, w])?] {
                    let got = values(&got);
                    let agrees = |(got, want): (&f64, &f64)| {
                        !want.is_finite() || (got - want).abs() <= 1e-10 * want.abs().max(1.0)
                    };
                    let case = (used, is_constant, length, zero);
                    assert!(got.iter().zip(&want).all(agrees), "{case:?}: {got:?} is not {want:?}");
                }
            }
        }
    }
    Ok(())
}

#[test]
fn a_derivative_may_come_two_steps_late() -> Result<()> {
    assert_like_unrolled(|[a, b], x, w, _| Ok(([x.mul(w)?.sqrt()?, a.sqrt()?], b.sqrt()?)))
}

#[test]
fn a_derivative_may_come_at_every_other_step() -> Result<()> {
    assert_like_unrolled(|[a, b], x, w, _| Ok(([b.sqrt()?, a.mul(x)?.sqrt()?], a.mul(w)?)))
}

#[test]
fn a_late_derivative_passes_through_a_checkpoint_and_a_custom_op() -> Result<()> {
    assert_like_unrolled(|[a, b], x, w, _| {
        Ok(([checkpoint(|| x.mul(w)?.sqrt())?, root(a, false)?], b.square()?))
    })
}

#[test]
fn a_late_derivative_passes_through_an_inner_scan() -> Result<()> {
    assert_like_unrolled(|carry, x, w, unrolls| {
        let inner: Step = |[a, _], x, w, _| Ok(([x.mul(w)?.sqrt()?, a.sqrt()?], w.clone()));
        let [a, b, _] = run(inner, carry.clone(), &x.unsqueeze(0)?, w, unrolls)?;
        Ok(([a, b], carry[1].clone()))
    })
}

#[test]
fn an_lstm_pays_for_no_flags() -> Result<()> {
    for uses_outputs in [false, true] {
        let gradient = jit(|(w, xs): (&Tensor, &Tensor)| {
            grad(w, |w| {
                let first = [Tensor::zeros([2], DType::F32)?, Tensor::zeros([2], DType::F32)?];
                let ([last, _], outputs) = scan(&first, xs, |[h, c], x| {
                    let gates = w.matmul(h)?.add(x)?.chunk(4, 0)?;
                    let kept = c.mul(gates[0].sigmoid()?)?;
                    let c = gates[1].sigmoid()?.mul(gates[2].tanh()?)?.add(kept)?;
                    let h = gates[3].sigmoid()?.mul(c.tanh()?)?;
                    Ok(([h.clone(), c], h))
                })?;
                if uses_outputs { outputs.sum_all() } else { last.sum_all() }
            })
        });
        for xs in [wave(&[5, 8]), wave(&[5, 8]).dynamic(0)?] {
            let traced = &gradient.inspect((&wave(&[8, 2]), &xs))?.passes[0].ir;
            assert!(!traced.contains("gate") && !traced.contains("iota"), "{traced}");
        }
    }
    Ok(())
}

#[test]
fn a_host_s_unused_output_adds_nothing_through_a_scan_or_a_call() -> Result<()> {
    /// The second output is unused, and the first is the square.
    type Outputs = fn(&Tensor) -> Result<Vec<Tensor>>;
    let cases: [Outputs; 8] = [
        |x| Ok(vec![x.square()?, late_roots(x)?]),
        |x| Ok(scan(&(), x, |(), x| Ok(((), vec![x.square()?, x.sqrt()?])))?.1),
        |x| {
            let step = |sum: &Tensor, x: &Tensor| Ok((sum.add(x)?.sqrt()?, x.square()?));
            let (last, squares) = scan(&x.select(0, 0)?.sqrt()?, x, step)?;
            Ok(vec![squares, last])
        },
        |x| Ok(vec![x.square()?, Clip.call([x.sqrt()?])?.remove(0)]),
        |x| checkpoint(|| Ok(vec![x.square()?, x.sqrt()?.log()?])),
        |x| Ok(vec![x.square()?, root(&x.sqrt()?, false)?]),
        |x| Ok(vec![x.square()?, root(&x.sqrt()?, true)?]),
        |x| Ok(scan(&(), x, |(), x| Ok(((), vec![x.square()?, root(x, true)?])))?.1),
    ];
    let x = [View::new(&[0.0, 1.0, 2.0], &[3])?.tracked(true)];
    let cotangents = [Some(View::new(&[1.0; 3], &[3])?), None];
    for (number, outputs) in cases.into_iter().enumerate() {
        let function = Function::new(move |x| outputs(&x[0]));
        let (mut y, mut dx) = ([0.0; 3], [0.0; 3]);
        let mut other = vec![0.0; function.outputs(&x)?[1].numel()];
        let saved = function.forward(&x, &mut [ViewMut::new(&mut y), ViewMut::new(&mut other)])?;
        saved.backward(&x, &cotangents, &mut [ViewMut::new(&mut dx)])?;
        assert_eq!(dx, [0.0, 2.0, 4.0], "case {number}");
    }
    Ok(())
}
