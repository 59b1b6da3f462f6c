//! Transforms, control flow and custom ops within each other.

use cranegrad::custom::CustomOp;
use cranegrad::{Backend, Device, ErrorKind, Result, Tensor};
use cranegrad::{checkpoint, cond, grad, jit, jvp, scan, vmap, while_loop};
use cranegrad_ir::{Graph, MAX_NESTING};

use crate::on_a_small_stack;
use crate::support::{Doll, Unary, Way, assert_fails, values, vector};

const TOO_DEEP: &str = "deeper than the limit of 32";

/// Gives what its function gives for the tensor.
pub type Wrapper = fn(&Tensor, Unary) -> Result<Tensor>;

pub const SCAN: Wrapper =
    |x, inner| Ok(scan(x, &x.unsqueeze(0)?, |carry, _| Ok((inner(carry)?, ())))?.0);
const VMAP: Wrapper = |x, inner| vmap(&x.unsqueeze(0)?, inner)?.squeeze(0);
const CHECKPOINT: Wrapper = |x, inner| checkpoint(|| inner(x));
const COND: Wrapper = |x, inner| cond(&x.gt(0)?, || inner(x), || x.neg());
const WHILE: Wrapper = |x, inner| {
    let start = (x.clone(), vector(&[true]));
    let step = |(x, goes_on): &(Tensor, Tensor)| Ok((inner(x)?, goes_on.logical_not()?));
    Ok(while_loop(&start, Some(1), |(_, goes_on)| Ok(goes_on.clone()), step)?.0)
};
pub const GRAD: Wrapper = |x, inner| grad(x, |y| inner(&y.detach()?)?.mul(y));
const JVP: Wrapper = |x, inner| Ok(jvp(x, x, |y| inner(&y.detach()?))?.0);

/// Applies `core` within `depth` of `wrapper`.
pub fn wrapped(x: &Tensor, depth: usize, wrapper: Wrapper, core: Unary) -> Result<Tensor> {
    if depth == 0 { core(x) } else { wrapper(x, &|x| wrapped(x, depth - 1, wrapper, core)) }
}

fn doubled(x: &Tensor, depth: usize, wrapper: Wrapper) -> Result<Tensor> {
    wrapped(x, depth, wrapper, &|x| x.mul(2))
}

pub fn three() -> Tensor {
    vector(&[3.0_f32]).squeeze(0).unwrap()
}

fn gpu() -> Device {
    simulated_gpu::new(cranegrad::cuda::Architecture::ALL[0])
}

fn runs_to_the_limit(wrapper: Wrapper) -> Result<()> {
    on_a_small_stack(|| {
        let within = |depth| jit(move |x: &Tensor| doubled(x, depth, wrapper));
        let (x, most) = (three(), MAX_NESTING - 1);
        for backend in [Backend::Compiled, Backend::Interpreter, Backend::Checked] {
            assert_eq!(values(&within(most).backend(backend).call(&x)?), [6.0]);
        }
        assert_eq!(values(&within(most).call(&x.to_device(gpu())?)?), [6.0]);
        assert_eq!(values(&doubled(&x, MAX_NESTING, wrapper)?), [6.0]);
        assert!(within(most).inspect(&x)?.passes[0].ir.contains("mul"));
        let text = within(most).graph(&x)?.to_string();
        assert_eq!(text.parse::<Graph>().unwrap().to_string(), text);

        assert_fails(within(most + 1).call(&x), ErrorKind::Limit, TOO_DEEP);
        assert_fails(within(usize::MAX).call(&x), ErrorKind::Limit, TOO_DEEP);
        Ok(())
    })
}

#[test]
fn scans() -> Result<()> {
    runs_to_the_limit(SCAN)
}

#[test]
fn branches_and_while_loops() -> Result<()> {
    [COND, WHILE].into_iter().try_for_each(runs_to_the_limit)
}

#[test]
fn transforms() -> Result<()> {
    [VMAP, CHECKPOINT, GRAD, JVP].into_iter().try_for_each(runs_to_the_limit)
}

/// `jit` and the transform around `function` each take a level.
const TRANSFORMED: usize = MAX_NESTING - 2;

/// Differentiates and maps a `function` that doubles.
fn assert_transforms(
    ways: &[Way],
    function: impl Fn(&Tensor) -> Result<Tensor> + Sync,
) -> Result<()> {
    on_a_small_stack(|| {
        for way in ways {
            assert_eq!(values(&way.run(&|args| function(&args[0]), &[three()])?), [6.0, 2.0]);
        }
        assert_eq!(values(&jit(|x: &Tensor| jvp(x, x, &function)).call(&three())?), [6.0, 6.0]);
        let mapped = jit(|x: &Tensor| vmap(x, &function));
        assert_eq!(values(&mapped.call(&vector(&[3.0_f32, 4.0]))?), [6.0, 8.0]);
        Ok(())
    })
}

#[test]
fn the_deepest_calls_are_transformed() -> Result<()> {
    let loops = |x: &Tensor| SCAN(x, &|x| COND(x, &|x| WHILE(x, &|x| x.mul(2))));
    assert_transforms(&Way::ALL, |x| wrapped(x, TRANSFORMED - 3, CHECKPOINT, &loops))?;
    assert_transforms(&Way::ALL, |x| doubled(x, TRANSFORMED, VMAP))
}

#[test]
fn the_deepest_scans_are_transformed() -> Result<()> {
    assert_transforms(&[Way::Jit], |x| doubled(x, TRANSFORMED, SCAN))
}

/// It would never end if each branch doubled the work on those within it.
#[test]
fn the_deepest_branches_are_differentiated() -> Result<()> {
    on_a_small_stack(|| {
        let function = |args: &[Tensor]| doubled(&args[0], TRANSFORMED, COND);
        assert_eq!(values(&Way::Interpreter.run(&function, &[three()])?), [6.0, 2.0]);
        Ok(())
    })
}

#[test]
#[ignore = "takes minutes unless optimised"]
fn the_deepest_branches_and_while_loops_are_transformed() -> Result<()> {
    for wrapper in [COND, WHILE] {
        assert_transforms(&[Way::Jit], |x| doubled(x, TRANSFORMED, wrapper))?;
    }
    Ok(())
}

#[test]
fn custom_ops() -> Result<()> {
    on_a_small_stack(|| {
        let x = three();
        assert_eq!(values(&Doll(31).call([&x])?), [6.0]);
        assert_eq!(values(&grad(&x, |x| Ok(Doll(30).call([x])?.remove(0)))?), [2.0]);
        assert_fails(Doll(32).call([&x]), ErrorKind::Limit, TOO_DEEP);
        assert_fails(Doll(usize::MAX).call([&x]), ErrorKind::Limit, TOO_DEEP);
        Ok(())
    })
}

/// Fusion recurses too, on top of the scans that are being compiled.
#[test]
fn the_innermost_body_has_deep_expressions() -> Result<()> {
    let core = |x: &Tensor| {
        let rows = (0..60).try_fold(x.expand([4, 4])?, |x, _| x.transpose(0, 1)?.add(1))?;
        rows.matmul(&rows)?.softmax(1)?.sum_all()
    };
    on_a_small_stack(|| {
        let deepest = jit(|x: &Tensor| wrapped(x, MAX_NESTING - 1, SCAN, &core));
        assert_eq!(values(&deepest.call(&three())?), [4.0]);
        assert_eq!(values(&deepest.call(&three().to_device(gpu())?)?), [4.0]);
        Ok(())
    })
}

#[test]
fn the_innermost_body_has_the_deepest_size() -> Result<()> {
    on_a_small_stack(|| {
        let ones = vector(&[1.0_f32; 100]).dynamic(0)?;
        let shortened = |times: usize| {
            let function = |(x, ones): (&Tensor, &Tensor)| {
                let rest = || (0..times).try_fold(ones.clone(), |ones, _| ones.i(1..));
                wrapped(x, MAX_NESTING - 1, CHECKPOINT, &|x| x.add(rest()?.sum_all()?))
            };
            jit(function).call((&three(), &ones))
        };
        assert_eq!(values(&shortened(60)?), [43.0]);
        assert_fails(shortened(100), ErrorKind::Limit, "64 nested functions");
        Ok(())
    })
}
