//! Functions on a host's memory.

use std::sync::Mutex;

use cranegrad::custom::{Context, CustomOp, Opaque, Registry};
use cranegrad::host::{Function, View, ViewMut};
use cranegrad::ir::passes::{Pass, rewrite};
use cranegrad::ir::{
    BinaryOp, Builder, Graph, Op, ReduceOp, Size, Symbol, Type, TypeError, UnaryOp,
};
use cranegrad::{Backend, DType, ErrorKind, Generator, Result, Tensor, counters, jit, scan};
use ndarray::{Array2, array, s};

use crate::support::{assert_close, assert_fails, values, vector, wave, with_gradients};

const SIX: [f64; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];

fn unary(body: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Function {
    Function::new(move |inputs| Ok(vec![body(&inputs[0])?]))
}

/// The one `f64` output.
fn output(function: &Function, inputs: &[View]) -> Result<Vec<f64>> {
    let mut buffer = vec![f64::NAN; function.outputs(inputs)?[0].numel()];
    function.call(inputs, &mut [ViewMut::new(&mut buffer)]).map(|()| buffer)
}

/// Takes `cos` for `neg`, so that a test can see that it ran.
struct CosToNeg;

impl Pass for CosToNeg {
    fn name(&self) -> &'static str {
        "cos-to-neg"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        rewrite(graph, |b, inst, operands| match inst.op {
            Op::Unary(UnaryOp::Cos) => b.unary(UnaryOp::Neg, operands[0]),
            _ => b.push(inst.op.clone(), operands),
        })
    }
}

#[test]
fn a_function_is_inspected_and_takes_passes_and_backends() -> Result<()> {
    let x = [View::new(&SIX[1..2], &[1])?.tracked(true)];
    let sine = unary(|x| x.sin()?.mul(x)).with_pass(CosToNeg);
    assert_eq!(sine.inspect(&x)?.kernels.len(), 1);
    let (forward, backward) = sine.inspect_vjp(&x)?;
    assert!(forward.passes.iter().chain(&backward.passes).any(|pass| pass.name == "cos-to-neg"));
    assert_eq!((backward.kernels.len(), sine.compiles()), (1, 0));
    assert_fails(
        sine.inspect_vjp(&[x[0].clone().tracked(false)]),
        ErrorKind::Gradient,
        "no input is tracked",
    );

    let slope = |function: &Function| {
        let (mut y, mut dx) = ([0.0], [0.0]);
        let saved = function.forward(&x, &mut [ViewMut::new(&mut y)])?;
        let ones = [Some(View::new(&SIX[..1], &[1])?)];
        saved.backward(&x, &ones, &mut [ViewMut::new(&mut dx)]).map(|()| dx[0])
    };
    for (backend, cosine) in
        [(Backend::Compiled, -2.0), (Backend::Checked, -2.0), (Backend::Interpreter, 2_f64.cos())]
    {
        let function = sine.clone().backend(backend);
        for _ in 0..2 {
            assert!((slope(&function)? - 2_f64.sin() - 2.0 * cosine).abs() < 1e-12, "{backend:?}");
            assert!((output(&function, &x)?[0] - 2.0 * 2_f64.sin()).abs() < 1e-12, "{backend:?}");
        }
    }
    Ok(())
}

#[test]
fn a_checked_function_notices_what_it_captures_changing() -> Result<()> {
    static FACTOR: Mutex<f64> = Mutex::new(2.0);
    let scaled = unary(|x| x.mul(*FACTOR.lock().unwrap())).backend(Backend::Checked);
    let x = [View::new(&SIX[..1], &[1])?];
    let tracked = [x[0].clone().tracked(true)];
    let forward = || scaled.forward(&tracked, &mut [ViewMut::new(&mut [0.0])]);
    assert_eq!(output(&scaled, &x)?, [2.0]);
    forward()?;
    *FACTOR.lock().unwrap() = 3.0;
    assert_fails(output(&scaled, &x), ErrorKind::Argument, "has changed since it was traced");
    assert_fails(forward(), ErrorKind::Argument, "has changed since it was traced");
    Ok(())
}

#[test]
fn a_size_that_is_declared_dynamic_compiles_once() -> Result<()> {
    let joined = Function::new(|inputs| Ok(vec![Tensor::cat(inputs, 0)?]));
    let declared = joined.clone().independent(0, 0).dynamic(1, -1);
    for (first, second) in [(2, 2), (1, 3), (6, 4)] {
        let inputs = [View::new(&SIX[..first], &[first])?, View::new(&SIX[..second], &[second])?];
        assert_eq!(output(&declared, &inputs)?, [&SIX[..first], &SIX[..second]].concat());
    }
    assert_eq!((declared.compiles(), joined.compiles()), (1, 0));
    let x = [View::new(&SIX, &[6])?];
    assert_fails(output(&declared, &x), ErrorKind::Index, "dim -1 of input 1 is declared dynamic");
    assert_fails(output(&joined.dynamic(0, 1), &x), ErrorKind::Index, "dim 1 of input 0");
    Ok(())
}

#[test]
fn a_warm_call_tells_its_inputs_apart() -> Result<()> {
    let sum = unary(|x| x.to(DType::F64)?.sum(&[0], false));
    for _ in 0..2 {
        assert_eq!(output(&sum, &[View::new(&SIX, &[2, 3])?])?, [5.0, 7.0, 9.0]);
        assert_eq!(output(&sum, &[View::strided(&SIX, &[2, 3], &[1, 2], 0)?])?, [3.0, 7.0, 11.0]);
        assert_eq!(output(&sum, &[View::new(&SIX, &[3, 2])?])?, [9.0, 12.0]);
        assert_eq!(output(&sum, &[View::new(&[-1_i32], &[1, 1])?])?, [-1.0]);
        assert_eq!(
            output(&sum, &[View::unsigned(&[u32::MAX], &[1, 1], &[1, 1], 0)?])?,
            [f64::from(u32::MAX)]
        );
    }
    let x = [View::new(&SIX, &[2, 3])?];
    assert_fails(
        sum.call(&x, &mut [ViewMut::new(&mut [0.0; 2])]),
        ErrorKind::Shape,
        "Function(f64[2, 3]): output 0",
    );
    assert_fails(
        jit(|(): ()| output(&sum, &x).map(drop)).call(()),
        ErrorKind::TracedData,
        "inside a trace",
    );
    Ok(())
}

#[test]
fn strided_offset_and_expanded_inputs_are_read_as_they_lie() -> Result<()> {
    let add = Function::new(|inputs| Ok(vec![inputs[0].add(&inputs[1])?]));
    let (turned, repeated) =
        (View::strided(&SIX, &[2, 2], &[1, 3], 1)?, View::strided(&SIX, &[2, 2], &[0, 2], 0)?);
    assert_eq!(output(&add, &[turned, repeated])?, [3.0, 8.0, 4.0, 9.0]);
    let empty = View::new::<f64>(&[], &[0, 3])?;
    assert!(output(&add, &[empty.clone(), empty])?.is_empty());
    Ok(())
}

#[test]
fn an_output_with_no_cotangent_adds_nothing_where_its_derivative_is_infinite() -> Result<()> {
    let unused: [fn(&Tensor) -> Result<Tensor>; 6] = [
        |x| x.sqrt(),
        |x| x.sqrt()?.matmul(&x.log()?)?.sum_all(),
        |x| x.log()?.narrow(0, 0, 1)?.cumsum(1),
        |x| x.sqrt()?.index_select(1, &Tensor::from_slice(&[0_i64, 0], [2])?),
        |x| x.sqrt()?.relu()?.transpose(0, 1)?.softmax(1),
        |x| x.log()?.to(DType::F32)?.exp()?.to(DType::F64),
    ];
    let x = [View::new(&[0.0, 1.0, 2.0, 3.0], &[2, 2])?.tracked(true)];
    let ones = [Some(View::new(&[1.0; 4], &[2, 2])?), None];
    for (number, extra) in unused.into_iter().enumerate() {
        let function = Function::new(move |x| Ok(vec![x[0].square()?, extra(&x[0])?]));
        let (mut y, mut dx) = ([0.0; 4], [0.0; 4]);
        let mut other = vec![0.0; function.outputs(&x)?[1].numel()];
        let saved = function.forward(&x, &mut [ViewMut::new(&mut y), ViewMut::new(&mut other)])?;
        for _ in 0..2 {
            saved.backward(&x, &ones, &mut [ViewMut::new(&mut dx)])?;
            assert_eq!((dx, function.compiles()), ([0.0, 2.0, 4.0, 6.0], 2), "case {number}");
        }
        saved.backward(&x, &[None, None], &mut [ViewMut::new(&mut dx)])?;
        assert_eq!(dx, [0.0; 4], "case {number}");
    }
    Ok(())
}

#[test]
fn outputs_that_share_work_keep_their_gradients_when_another_has_no_cotangent() -> Result<()> {
    let function = Function::new(|x| {
        let (shared, index) = (x[0].sin()?, Tensor::from_slice(&[1_i64, 1, 0], [3])?);
        let halves = shared.mul(&x[0])?.chunk(2, 0)?;
        let patched = shared.copied()?;
        patched.select(0, 0)?.mul_(x[0].select(0, 1)?)?;
        Ok(vec![
            halves[0].r#where(&halves[1].gt(-2)?, halves[1].exp()?)?.flatten(0, 1)?,
            halves[1].flatten(0, 1)?.index_select(0, &index)?,
            patched.sum(&[0], false)?.div(shared.select(0, 1)?)?,
        ])
    });
    let x = [View::new(&SIX, &[2, 3])?.tracked(true)];
    let mut ys = [[0.0; 3]; 3];
    let saved = function.forward(&x, &mut ys.each_mut().map(|y| ViewMut::new(y)))?;
    let (seed, zeros) = (View::new(&SIX[..3], &[3])?, View::new(&[0.0; 3], &[3])?);
    for used in 1..7 {
        let gradient = |unused: Option<View>| {
            let pick =
                |n: usize| if used >> n & 1 == 1 { Some(seed.clone()) } else { unused.clone() };
            let mut dx = [0.0; 6];
            saved.backward(&x, &[0, 1, 2].map(pick), &mut [ViewMut::new(&mut dx)]).map(|()| dx)
        };
        let expected = gradient(Some(zeros.clone()))?;
        assert_ne!(expected, [0.0; 6]);
        assert_close(&vector(&gradient(None)?), &expected, 1e-12);
    }
    Ok(())
}

#[test]
fn forward_and_backward_copy_neither_inputs_nor_results() -> Result<()> {
    let layer = |inputs: &[Tensor]| inputs[0].linear(&inputs[1], None);
    let function = Function::new(move |inputs| Ok(vec![layer(inputs)?]));
    let args = [wave(&[300, 200]), wave(&[200, 200]).transpose(0, 1)?];
    let (x, w) = (args[0].to_vec::<f32>()?, wave(&[200, 200]).to_vec::<f32>()?);
    let inputs = [View::new(&x, &[300, 200])?, View::strided(&w, &[200, 200], &[1, 200], 0)?]
        .map(|own| own.tracked(true));
    let [mut y, mut dx, mut dw, ones] = [300, 300, 200, 300].map(|rows| vec![1.0_f32; rows * 200]);

    // Each call takes scratch for its products, which is the same for a result that is kept.
    let before = counters();
    jit(layer).call(&args[..])?;
    let (kept, before) = ((counters() - before).allocated_bytes, counters());
    let saved = function.forward(&inputs, &mut [ViewMut::new(&mut y)])?;
    assert_eq!(((counters() - before).allocated_bytes, saved.bytes()), (kept - 4 * 300 * 200, 0));

    let gradients = &mut [ViewMut::new(&mut dx), ViewMut::new(&mut dw)];
    saved.backward(&inputs, &[Some(View::new(&ones, &[300, 200])?)], gradients)?;
    assert_close(
        &[y, dx, dw].map(|own| vector(&own)),
        &values(&with_gradients(&layer, &args)?),
        1e-5,
    );
    Ok(())
}

#[test]
fn only_tracked_inputs_get_gradients_and_only_they_cause_saving() -> Result<()> {
    let function = Function::new(|inputs| {
        let picked = inputs[0].mul(&inputs[1])?.exp()?.index_select(0, &inputs[2])?;
        Ok(vec![picked.cumsum(0)?.square()?, picked.gt(2)?, inputs[1].sum_all()?])
    });
    let views = |tracked: [bool; 2]| {
        let floats =
            [0, 3].map(|offset| View::strided(&[0.0, 1.0, 2.0, 1.0, 1.0, 0.0], &[3], &[1], offset));
        let [a, b] = floats.map(Result::unwrap);
        [
            a.tracked(tracked[0]),
            b.tracked(tracked[1]),
            View::unsigned(&[9, 1, 0], &[2], &[1], 1).unwrap(),
        ]
    };
    let (mut sums, mut is_large, mut total, e) = ([0.0; 2], [false; 2], [0.0], 1_f64.exp());
    let mut forward = |inputs: &[View]| {
        function.forward(
            inputs,
            &mut [ViewMut::new(&mut sums), ViewMut::new(&mut is_large), ViewMut::new(&mut total)],
        )
    };
    let (plain, saved) = (forward(&views([false; 2]))?, forward(&views([false, true]))?);
    assert!(plain.bytes() == 0 && plain.gradients().is_empty() && saved.bytes() > 0);
    assert_close(&vector(&sums), &[e * e, (e + 1.0) * (e + 1.0)], 1e-12);
    assert_eq!((is_large, total), ([true, false], [2.0]));

    let (first, mut gradient) = (View::new(&[1.0, 0.0], &[2])?, [f64::NAN; 3]);
    for (seed, extra) in [(None, 0.0), (Some(View::new(&[5.0], &[])?), 5.0)] {
        saved.backward(
            &views([false; 2]),
            &[Some(first.clone()), None, seed],
            &mut [ViewMut::new(&mut gradient)],
        )?;
        assert_close(&vector(&gradient), &[extra, 2.0 * e * e + extra, extra], 1e-12);
    }
    Ok(())
}

#[test]
fn an_unsigned_index_keeps_its_top_bit() -> Result<()> {
    let large = View::unsigned(&[u32::MAX], &[1], &[1], 0)?;
    assert_eq!(output(&unary(|x| x.to(DType::F64)), &[large])?, [4_294_967_295.0]);
    Ok(())
}

#[test]
fn outputs_may_be_inputs_constants_and_each_other() -> Result<()> {
    let function = Function::new(|inputs| {
        let doubled = inputs[0].mul(2)?;
        Ok(vec![
            inputs[0].clone(),
            doubled.clone(),
            doubled.flip(&[0])?,
            doubled,
            Tensor::from(7.0),
        ])
    });
    for is_tracked in [false, true] {
        let (mut all, inputs) = ([0.0; 9], [View::new(&SIX[..2], &[2])?.tracked(is_tracked)]);
        function.forward(&inputs, &mut all.chunks_mut(2).map(ViewMut::new).collect::<Vec<_>>())?;
        assert_eq!(all, [1.0, 2.0, 2.0, 4.0, 4.0, 2.0, 2.0, 4.0, 7.0]);
    }
    Ok(())
}

#[test]
fn a_size_that_changes_becomes_dynamic() -> Result<()> {
    let total = unary(Tensor::sum_all);
    let sums = [2, 3, 6, 4]
        .map(|len| output(&total, &[View::new(&SIX[..len], &[len]).unwrap()]).unwrap()[0]);
    assert_eq!((sums, total.compiles()), ([3.0, 6.0, 21.0, 10.0], 2));
    Ok(())
}

static KEPT: Mutex<Vec<Tensor>> = Mutex::new(Vec::new());

/// Gives the address of its input.
struct Locate {
    keeps: bool,
}

impl CustomOp for Locate {
    fn opaque(&self, _: &[Tensor]) -> Result<Option<Opaque>> {
        let declared = Opaque::default().output(DType::F64, [1]);
        // SAFETY: it is declared only where forward keeps nothing.
        Ok(Some(if self.keeps { declared } else { unsafe { declared.borrowing(self) } }))
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        KEPT.lock().unwrap().extend(self.keeps.then(|| inputs[0].clone()));
        Ok(vec![vector(&[inputs[0].as_slice::<f64>()?.as_ptr().addr() as f64])])
    }

    fn backward(&self, _: &Context, _: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![None])
    }
}

#[test]
fn nothing_keeps_the_memory_that_was_lent() -> Result<()> {
    let (mut data, last_input, last_output) = (SIX, vector(&[0.0; 6]), vector(&[0.0; 6]));
    let (input, result) = (last_input.clone(), last_output.clone());
    let remember = unary(move |x| input.copy_(x).and_then(|_| result.copy_(x.neg()?)));
    let carry = unary(|x| Ok(scan(x, x, |carry: &Tensor, _: &Tensor| Ok((carry.clone(), ())))?.0));
    let mut buffer = [0.0; 6];
    for function in [carry, remember] {
        function.call(&[View::new(&data, &[6])?], &mut [ViewMut::new(&mut buffer)])?;
    }
    let locate = |keeps| {
        output(
            &unary(move |x| Ok(Locate { keeps }.call([x])?.remove(0))),
            &[View::new(&data, &[6])?],
        )
    };
    let address = data.as_ptr().addr() as f64;
    assert!(locate(false)? == [address] && locate(true)? != [address]);

    assert_eq!(buffer, SIX.map(|x| -x));
    data.fill(0.0);
    buffer.fill(0.0);
    assert_eq!(
        values(&(last_input, KEPT.lock().unwrap().remove(0), last_output.neg()?)),
        SIX.repeat(3)
    );
    Ok(())
}

/// Returns another op's declaration as its own, and keeps all that it gets.
#[repr(transparent)]
struct Wrapper(Locate);

static WRAPPED: Mutex<Vec<Tensor>> = Mutex::new(Vec::new());

impl CustomOp for Wrapper {
    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        self.0.opaque(inputs)
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        WRAPPED.lock().unwrap().extend_from_slice(inputs);
        self.0.forward(inputs)
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        WRAPPED.lock().unwrap().extend_from_slice(&[context.saved(), grads].concat());
        self.0.backward(context, grads)
    }
}

#[test]
fn a_wrapper_does_not_inherit_the_promise_to_keep_nothing() -> Result<()> {
    let function = unary(|x| Ok(Wrapper(Locate { keeps: false }).call([x])?.remove(0)));
    let (mut data, mut seed) = (SIX, [7.0]);
    let inputs = [View::new(&data, &[6])?.tracked(true)];
    let saved = function.forward(&inputs, &mut [ViewMut::new(&mut [0.0])])?;
    saved.backward(
        &inputs,
        &[Some(View::new(&seed, &[1])?)],
        &mut [ViewMut::new(&mut [0.0; 6])],
    )?;
    drop(inputs);
    data.fill(0.0);
    seed.fill(0.0);
    assert_eq!(values(&*WRAPPED.lock().unwrap()), [&SIX[..], &SIX, &[7.0]].concat());
    Ok(())
}

#[test]
fn an_input_that_changes_before_backward_is_refused() -> Result<()> {
    let product = Function::new(|x| Ok(vec![x[0].mul(&x[1])?.sum_all()?]));
    type Change = fn(&mut Array2<f64>);
    let cases: [(usize, Change); 6] = [
        (3, |w| w[[1, 1]] += 1e-9),
        (3, |w| w.swap([0, 0], [0, 1])),
        (128, |w| w[[77, 5]] = 0.0),
        (128, |w| w.mapv_inplace(|x| -x)),
        (512, |w| w.column_mut(301).fill(0.0)),
        (512, |w| w.row_mut(301).fill(0.0)),
    ];
    for (side, change) in cases {
        let w =
            Array2::from_shape_fn((side, side), |(row, column)| (1 + row * side + column) as f64);
        let (x, mut dx) = (Array2::<f64>::ones((side, side)), Array2::<f64>::zeros((side, side)));
        let x = View::try_from(x.view())?.tracked(true);
        let saved =
            product.forward(&[x.clone(), w.t().try_into()?], &mut [ViewMut::new(&mut [0.0])])?;
        let mut backward = |w: View| {
            let seed = [Some(View::new(&[1.0], &[])?)];
            saved.backward(&[x.clone(), w], &seed, &mut [dx.view_mut().try_into()?])
        };

        // The same values may lie elsewhere, and with other strides.
        backward(w.t().as_standard_layout().view().try_into()?)?;
        let mut changed = w.clone();
        change(&mut changed);
        assert_fails(backward(changed.t().try_into()?), ErrorKind::Argument, "input 1 has changed");
        assert_eq!(dx, w.t());
    }
    Ok(())
}

#[test]
fn a_change_between_the_elements_of_a_view_is_none() -> Result<()> {
    let (square, mut dx) = (unary(|x| x.square()), [0.0; 2]);
    let even =
        |data| Ok::<_, cranegrad::Error>([View::strided(data, &[2], &[2], 0)?.tracked(true)]);
    let saved = square.forward(&even(&[1.0, 5.0, 3.0])?, &mut [ViewMut::new(&mut [0.0; 2])])?;
    let seed = [Some(View::new(&[1.0; 2], &[2])?)];
    saved.backward(&even(&[1.0, 6.0, 3.0])?, &seed, &mut [ViewMut::new(&mut dx)])?;
    assert_eq!(dx, [2.0, 6.0]);
    Ok(())
}

#[test]
fn bad_data_leaves_the_buffers_as_they_were() -> Result<()> {
    let function = Function::new(|x| Ok(vec![x[0].neg()?, x[0].index_select(0, &x[1])?]));
    for is_tracked in [false, true] {
        let inputs = [View::new(&SIX, &[6])?.tracked(is_tracked), View::new(&[0_i64, 6], &[2])?];
        let mut all = [9.0; 8];
        let mut buffers: Vec<_> = all.chunks_mut(6).map(ViewMut::new).collect();
        assert_fails(function.forward(&inputs, &mut buffers), ErrorKind::Index, "index 6");
        assert_eq!(all, [9.0; 8]);
    }
    Ok(())
}

#[test]
fn a_captured_generator_draws_anew_and_backward_has_the_same_mask() -> Result<()> {
    let random = Generator::new(3)?;
    let (dropout, ones) = (unary(move |x| x.dropout(0.5, &random)), [1.0; 64]);
    let (inputs, mut masks) = ([View::new(&ones, &[64])?.tracked(true)], [[0.0; 64]; 3]);
    let saved = dropout.forward(&inputs, &mut [ViewMut::new(&mut masks[0])])?;
    dropout.forward(&inputs, &mut [ViewMut::new(&mut masks[1])])?;
    saved.backward(&inputs, &[Some(inputs[0].clone())], &mut [ViewMut::new(&mut masks[2])])?;
    assert!(masks[0] == masks[2] && masks[0] != masks[1]);
    Ok(())
}

#[test]
fn a_graph_whose_inputs_cannot_give_its_symbols_is_refused() {
    for (dim, size, cause) in
        [(0, 1, "gives the value of s1"), (u32::MAX, u32::MAX, "exceeds the limit")]
    {
        let mut b = Builder::new();
        b.param(Type::new(DType::F64, [Size::var(Symbol(dim))]));
        let size = b.push(Op::Size(Size::var(Symbol(size))), &[]).unwrap();
        assert_fails(Function::from_graph(b.finish([size])), ErrorKind::Argument, cause);
    }
    let text = "cranegrad-ir 1 graph(%x: f64[s0]) { %y: f64[s1] = const 1.0 return %y }";
    let outcome = Registry::default().run(text, &[vector(&SIX)], Backend::Compiled);
    assert_fails(outcome, ErrorKind::Argument, "gives the value of s1");
}

#[test]
fn a_value_of_another_builder_is_an_error() {
    let (mut other, ty) = (Builder::new(), Type::new(DType::F64, [2, 3]));
    let x = other.param(ty.clone());
    let turned = (0..5).try_fold(x, |x, _| other.permute(x, &[1, 0])).unwrap();
    assert_eq!(other.ty(turned).to_string(), "f64[3, 2]");

    let mut b = Builder::new();
    assert!(b.full_like(1.0, turned).is_err() && b.convert(turned, DType::F32).is_err());
    assert!(b.reshape(turned, &[]).is_err() && b.transpose(turned).is_err());
    assert!(b.inline(&other.finish([turned]), &[turned]).is_err());
    b.full(0.0, ty.clone()).unwrap();
    b.param(ty);
    assert_fails(
        Function::from_graph(b.finish([turned])),
        ErrorKind::Argument,
        "before it is defined",
    );
}

#[test]
fn a_host_builds_the_ir_itself() -> Result<(), Box<dyn std::error::Error>> {
    let (mut b, len) = (Builder::new(), Size::var(Symbol(0)));
    let x = b.param(Type::new(DType::F64, [len]));
    let squares = b.binary(BinaryOp::Mul, x, x)?;
    let total = b.reduce(ReduceOp::Sum, squares, &[0])?;
    let function = Function::from_graph(b.finish([total]))?;
    for len in [2, 3] {
        let (inputs, mut total, mut gradient) =
            ([View::strided(&SIX, &[len], &[2], 0)?.tracked(true)], [0.0], vec![0.0; len]);
        let saved = function.forward(&inputs, &mut [ViewMut::new(&mut total)])?;
        saved.backward(
            &inputs,
            &[Some(View::new(&[1.0], &[1])?)],
            &mut [ViewMut::new(&mut gradient)],
        )?;
        assert_eq!((total[0], &gradient[..]), ([10.0, 35.0][len - 2], &[2.0, 6.0, 10.0][..len]));
    }
    assert_eq!(function.compiles(), 2);
    assert_fails(
        function.outputs(&[View::new(&SIX, &[2, 3])?]),
        ErrorKind::Shape,
        "the program takes",
    );
    Ok(())
}

#[test]
fn ndarray_views_convert_with_any_strides() -> Result<()> {
    let (weighted, x) = (
        unary(|x| x.square()?.mul(Tensor::arange(2)?.add(1)?)),
        array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]],
    );
    let inputs = [View::try_from(x.slice(s![..;-1, ..;-2]))?.tracked(true)];
    let [mut y, mut dx] = [(); 2].map(|()| Array2::<f64>::zeros((2, 2)));
    let saved = weighted.forward(&inputs, &mut [y.view_mut().try_into()?])?;
    let seed = array![[0.0, 1.0], [1.0, 1.0]];
    saved.backward(
        &inputs,
        &[Some(seed.slice(s![.., ..;-1]).try_into()?)],
        &mut [dx.view_mut().try_into()?],
    )?;
    assert_eq!((&y, &dx), (&array![[36.0, 32.0], [9.0, 2.0]], &array![[12.0, 0.0], [6.0, 4.0]]));

    assert_fails(
        ViewMut::try_from(y.view_mut().reversed_axes()),
        ErrorKind::Argument,
        "must be row-major",
    );
    let mut flat = Array2::<f64>::zeros((1, 4));
    assert_fails(
        weighted.call(&inputs, &mut [flat.view_mut().try_into()?]),
        ErrorKind::Shape,
        "its buffer is f64[1, 4]",
    );
    Ok(())
}

#[test]
fn what_does_not_fit_is_refused_before_anything_is_written() -> Result<()> {
    assert_fails(View::new(&SIX, &[2, 2]), ErrorKind::Shape, "6 elements do not fill");
    assert_fails(
        View::strided(&SIX, &[2, 2], &[4, 1], 1),
        ErrorKind::Index,
        "reach past 6 elements",
    );
    assert_fails(
        View::strided(&SIX, &[usize::MAX, 2], &[0, 0], 0),
        ErrorKind::Shape,
        "View::strided",
    );

    let (double, inputs, mut buffer) =
        (unary(|x| x.mul(2)), [View::new(&SIX, &[6])?.tracked(true)], [0.0; 6]);
    assert_fails(double.call(&inputs, &mut []), ErrorKind::Argument, "0 buffers for 1 outputs");
    assert_fails(
        double.call(&inputs, &mut [ViewMut::new(&mut buffer[..5])]),
        ErrorKind::Shape,
        "Function(f64[6]): output 0 is f64[6]",
    );
    assert_fails(
        double.call(&inputs, &mut [ViewMut::new(&mut [0_f32; 6])]),
        ErrorKind::DType,
        "its buffer is f32[6]",
    );
    assert_fails(
        double.outputs(&[View::new(&[1], &[1])?.tracked(true)]),
        ErrorKind::DType,
        "is no float",
    );
    assert_fails(output(&unary(|x| x.add_(1)), &inputs), ErrorKind::Alias, "cannot be written");
    assert_fails(
        jit(|()| double.outputs(&inputs).map(drop)).call(()),
        ErrorKind::TracedData,
        "inside a trace",
    );

    let saved = double.forward(&inputs, &mut [ViewMut::new(&mut [0.0; 6])])?;
    let short = View::new(&SIX[..5], &[5])?;
    let mut backward = |inputs: &[View], seeds: &[Option<View>]| {
        saved.backward(inputs, seeds, &mut [ViewMut::new(&mut buffer)])
    };
    assert_fails(
        backward(std::slice::from_ref(&short), &[None]),
        ErrorKind::Argument,
        "not like those of forward",
    );
    assert_fails(backward(&inputs, &[]), ErrorKind::Argument, "0 cotangents");
    assert_fails(backward(&inputs, &[Some(short)]), ErrorKind::Shape, "its cotangent is f64[5]");
    assert_eq!(buffer, [0.0; 6]);
    Ok(())
}
