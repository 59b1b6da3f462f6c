//! Sizes that data decides.

use cranegrad::custom::{Context, CustomOp, Opaque};
use cranegrad::ir::Graph;
use cranegrad::{
    Backend, DType, ErrorKind, Generator, PadMode, Result, Tensor, checkpoint, cond, grad, jit,
    jvp, scan, value_and_grad, vmap,
};

use crate::support::{assert_close, assert_every_way, assert_fails, values, vector, wave};

fn positive(x: &Tensor) -> Result<Tensor> {
    x.masked_select(&x.gt(0)?)
}

/// Each row of `x` goes through the one of `experts` that its largest element names.
fn mixture(experts: &Tensor, x: &Tensor) -> Result<Tensor> {
    let (choice, mut mixed) = (x.argmax(1, false)?, x.full_like(0)?);
    for (number, expert) in (0..).zip(experts.unbind(0)?) {
        let rows = choice.eq(number)?.nonzero()?.select(1, 0)?;
        mixed =
            mixed.index_add(0, &rows, &x.index_select(0, &rows)?.linear(&expert, None)?.tanh()?)?;
    }
    Ok(mixed)
}

fn dense_mixture(experts: &Tensor, x: &Tensor) -> Result<Tensor> {
    let gates = x.argmax(1, false)?.one_hot(3)?.to(DType::F32)?;
    Tensor::einsum("ne,eno->no", [gates, Tensor::einsum("eoi,ni->eno", [experts, x])?.tanh()?])
}

#[test]
fn a_mixture_of_experts_compiles_once() -> Result<()> {
    type Layer = fn(&Tensor, &Tensor) -> Result<Tensor>;
    let step = |layer: Layer, experts: &Tensor, x: &Tensor| {
        value_and_grad(experts, |w| layer(w, &layer(w, x)?)?.square()?.sum_all())
    };
    let (experts, random) = (wave(&[3, 3, 3]), Generator::new(1)?);
    let compiled = jit(|(experts, x): (&Tensor, &Tensor)| step(mixture, experts, x));
    for bias in [0.0_f32, 9.0, -9.0] {
        let x = random.normal([7, 3], DType::F32)?.add(vector(&[bias, 0.0, 0.0]))?;
        let want = values(&step(dense_mixture, &experts, &x)?);
        assert_close(&compiled.call((&experts, &x))?, &want, 1e-5);
        assert_close(&step(mixture, &experts, &x)?, &want, 1e-5);
    }
    assert_eq!(compiled.compiles(), 1);
    Ok(())
}

#[test]
fn a_selection_has_its_gradient_in_every_way() {
    let x = [vector(&[3.0, -1.0, 2.0])];
    let want = [9.0, 4.0, 6.0, 0.0, 4.0];
    assert_every_way(&|args| positive(&args[0])?.square(), &x, &want);
    assert_every_way(&|args| checkpoint(|| positive(&args[0])?.square()), &x, &want);
    assert_every_way(
        &|args| positive(&args[0])?.mul(positive(&args[0].add(0.5)?)?.sub(0.5)?),
        &x,
        &want,
    );
    assert_every_way(&|args| positive(&args[0].neg()?.sub(5)?)?.sum_all(), &x, &[0.0; 4]);
}

#[test]
fn a_step_and_a_branch_have_sizes_of_their_own() {
    let rows = [vector(&[1.0, -2.0, 3.0, 4.0, -5.0, -6.0]).reshape([3, 2]).unwrap()];
    let sums = |args: &[Tensor]| {
        Ok(scan(&(), &args[0], |(), row| Ok(((), positive(row)?.square()?.sum_all()?)))?.1)
    };
    assert_every_way(&sums, &rows, &[1.0, 25.0, 0.0, 2.0, 0.0, 6.0, 8.0, 0.0, 0.0]);
    let largest = |args: &[Tensor]| {
        cond(
            &args[0].gt(0)?.any(&[0], false)?,
            || positive(&args[0])?.amax(&[0], false),
            || args[0].sum_all(),
        )
    };
    assert_every_way(&largest, &[vector(&[1.0, -2.0, 3.0])], &[3.0, 0.0, 0.0, 1.0]);
    assert_every_way(&largest, &[vector(&[-1.0, -2.0])], &[-3.0, 1.0, 1.0]);
}

#[test]
fn forward_mode_and_a_shared_mask_under_vmap_work() -> Result<()> {
    let x = vector(&[3.0, -1.0, 2.0]);
    let tangents = jit(|x: &Tensor| jvp(x, x, |x| positive(x)?.square()));
    assert_eq!(values(&tangents.call(&x)?), [9.0, 4.0, 18.0, 8.0]);
    let columns = jit(|x: &Tensor| vmap(&x.outer(x)?, |row| row.masked_select(&x.lt(0)?)));
    assert_eq!(values(&columns.call(&x)?), [-3.0, 1.0, -2.0]);
    assert_fails(vmap(&x.outer(&x)?, positive), ErrorKind::Shape, "cannot differ by example");
    Ok(())
}

#[test]
fn outside_jit_a_gradient_may_read_the_size_and_sees_earlier_writes() -> Result<()> {
    let slope = grad(&vector(&[3.0, -1.0, 2.0]), |x| {
        let shifted = x.mul(1)?;
        shifted.i(0)?.sub_(10)?;
        let kept = positive(&shifted)?;
        kept.sum_all()?.mul(kept.shape()[0] as f64 + 0.5)
    })?;
    assert_eq!(values(&slope), [0.0, 0.0, 1.5]);
    Ok(())
}

#[test]
fn a_failure_in_a_later_segment_changes_nothing() -> Result<()> {
    for backend in [Backend::Compiled, Backend::Interpreter] {
        let paired = jit(|(x, calls): (&Tensor, &Tensor)| {
            calls.add_(1).and_then(|_| positive(x)?.add(positive(&x.neg()?)?))
        });
        let (paired, calls) = (paired.backend(backend), vector(&[0_i64]));
        assert_eq!(values(&paired.call((&vector(&[1.0, -2.0]), &calls))?), [3.0]);
        assert!(paired.call((&vector(&[1.0, 2.0]), &calls)).is_err());
        assert_eq!(values(&calls), [1.0]);
    }
    Ok(())
}

#[test]
fn a_trace_cannot_ask_about_such_a_size() {
    let x = vector(&[3.0, -1.0]);
    let refused = |function: fn(&Tensor) -> Result<Tensor>| jit(function).call(&x);
    assert_fails(
        refused(|x| x.mul(positive(x)?.shape()[0] as f64)),
        ErrorKind::TracedData,
        "data decides a size",
    );
    assert_fails(
        refused(|x| if positive(x)?.numel() > 0 { x.neg() } else { x.abs() }),
        ErrorKind::TracedData,
        "cannot tell whether",
    );
    assert_fails(refused(|x| positive(x)?.squeeze(0)), ErrorKind::TracedData, "squeeze");
    assert_fails(
        refused(|x| cond(&x.i(0)?.gt(0)?, || positive(x), || positive(x))),
        ErrorKind::Shape,
        "cannot leave",
    );
    assert_fails(
        refused(|x| Tensor::arange(x.to(DType::I64)?.i(1)?.to_size()?)),
        ErrorKind::Argument,
        "-1 is no size",
    );
}

#[test]
fn a_definition_prints_and_parses() -> Result<()> {
    let text = jit(positive).graph(&vector(&[1.0]))?.to_string();
    assert!(text.contains("symbol=s0") && text.contains("scatter_set"), "{text}");
    assert_eq!(text.parse::<Graph>().unwrap().to_string(), text);
    Ok(())
}

/// The positive elements of its first input, of which its second has as many.
struct Positives;

impl CustomOp for Positives {
    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        Ok(Some(Opaque::default().output_like(&inputs[1]).pure()))
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let kept: Vec<f64> = inputs[0].as_slice()?.iter().copied().filter(|&x| x > 0.0).collect();
        Ok(vec![vector(&kept)])
    }

    fn backward(&self, _: &Context, _: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![None, None])
    }
}

#[test]
fn an_opaque_op_has_an_output_of_such_a_size() -> Result<()> {
    let doubled = jit(|x: &Tensor| {
        let like = Tensor::zeros([x.gt(0)?.sum_all()?.to_size()?], x.dtype())?;
        Positives.call([x, &like])?[0].mul(2)
    });
    assert_eq!(doubled.call(&vector(&[3.0, -1.0, 4.0]))?.to_vec::<f64>()?, [6.0, 8.0]);
    assert_eq!(doubled.call(&vector(&[-3.0, 1.0, 0.0]))?.to_vec::<f64>()?, [2.0]);
    assert_eq!(doubled.compiles(), 1);
    Ok(())
}

#[test]
fn what_an_operation_needs_of_such_a_size_is_checked_when_it_runs() -> Result<()> {
    let functions: [fn(&Tensor) -> Result<Tensor>; 7] = [
        |x| x.group_norm(2, None, None, 1e-5),
        |x| x.batch_norm(None, None, None, None, true),
        |x| x.prod(0, false),
        |x| x.cumprod(0),
        |x| x.transpose(0, 2)?.conv2d(&wave(&[1, 4, 2, 2]), None),
        |x| x.transpose(0, 2)?.max_pool2d(&[2]),
        |x| x.transpose(0, 2)?.pad_with([0, 0, 1, 1], PadMode::Reflect),
    ];
    let x = wave(&[4, 4, 3, 3]);
    for (number, function) in functions.into_iter().enumerate() {
        let of_chosen = |mask: &Tensor| function(&x.index([mask])?);
        let compiled = jit(of_chosen);
        for count in [3, 0, 1, 2] {
            let mask = Tensor::arange(4)?.lt(count)?;
            match (compiled.call(&mask), of_chosen(&mask)) {
                (Ok(got), Ok(want)) => assert_close(&got, &values(&want), 1e-5),
                (got, want) => assert!(
                    got.is_err() && want.is_err() && count < 2,
                    "{number}: {got:?}, {want:?}"
                ),
            }
        }
    }
    Ok(())
}

#[test]
fn channels_and_sides_from_data_are_checked_as_the_program_runs() -> Result<()> {
    let functions: [fn(&Tensor) -> Result<Tensor>; 5] = [
        |x| x.glu(0),
        |x| x.flatten(1, -1)?.narrow(1, 0, 2)?.inv(),
        |x| x.conv2d(&wave(&[3, 2, 2, 2]), None),
        |x| x.conv_transpose2d(&wave(&[2, 3, 2, 2]), None),
        |x| x.transpose(0, 2)?.layer_norm([2], None, None, 1e-5),
    ];
    let x = wave(&[4, 3, 3]);
    for (number, function) in functions.into_iter().enumerate() {
        let of_chosen = |mask: &Tensor| function(&x.index([mask])?);
        let (compiled, first) = (jit(of_chosen), |count| Tensor::arange(4)?.lt(count));
        assert_close(&compiled.call(&first(2)?)?, &values(&of_chosen(&first(2)?)?), 1e-5);
        assert!(compiled.call(&first(3)?).is_err(), "{number}");
    }
    Ok(())
}
