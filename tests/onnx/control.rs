//! Branches, loops, and sizes that data decides.

use cranegrad::{ErrorKind, Result, Tensor, grad, jit};

use crate::loaded;
use crate::support::{assert_fails, values, vector};
use crate::writer::Attribute::{Graph, Int};
use crate::writer::*;

fn branching(otherwise: Message) -> Message {
    let branch = |node| Graph(graph(&[], &[], &[node], &[port("z", FLOAT, "m")]));
    let choice = node("y = If flag").with("then_branch", branch(node("z = Mul x x")));
    let inputs = [port("flag", BOOL, ""), port("x", FLOAT, "n")];
    model(
        17,
        graph(
            &inputs,
            &[],
            &[choice.with("else_branch", branch(otherwise))],
            &[port("y", FLOAT, "m")],
        ),
    )
}

#[test]
fn the_branch_that_is_taken_has_the_gradient() -> Result<()> {
    let model = loaded(branching(node("z = Neg x")));
    let slope = jit(|(flag, x): (&Tensor, &Tensor)| {
        grad(x, |x| model.forward([("flag", flag), ("x", x)])?["y"].sum_all())
    });
    for (flag, expected) in [(true, 6.0), (false, -1.0)] {
        let flag = Tensor::from_slice(&[flag], [0; 0])?;
        assert_eq!(values(&slope.call((&flag, &vector(&[3.0_f32])))?), [expected]);
    }
    assert_eq!(slope.compiles(), 1);
    Ok(())
}

#[test]
fn branches_of_different_shapes_run_but_cannot_be_traced() -> Result<()> {
    let model = loaded(branching(node("z = Concat x x").with("axis", Int(0))));
    let x = vector(&[3.0_f32]);
    for (flag, expected) in [(true, &[9.0][..]), (false, &[3.0, 3.0])] {
        let flag = Tensor::from_slice(&[flag], [0; 0])?;
        assert_eq!(values(&model.run([("flag", &flag), ("x", &x)])?), expected);
        let traced = jit(|flag: &Tensor| model.forward([("flag", flag), ("x", &x)]));
        assert_fails(traced.call(&flag), ErrorKind::Shape, "must have the shape [1], not [2]");
    }
    Ok(())
}

#[test]
fn a_loop_stops_where_its_body_says() -> Result<()> {
    let inputs = [port("step", INT64, ""), port("going", BOOL, ""), port("so_far", FLOAT, "")];
    let nodes = ["next = Mul so_far x", "goes_on = Less next ten"].map(node);
    let outputs = [port("goes_on", BOOL, ""), port("next", FLOAT, ""), port("so_far", FLOAT, "")];
    let body = graph(&inputs, &[], &nodes, &outputs);
    let nodes = [
        node("starts = Less x ten"),
        node("last powers = Loop limit starts x").with("body", Graph(body)),
    ];
    let stored = [floats("ten", &[], &[10.0]), integers("limit", &[], &[20])];
    let outputs = [port("last", FLOAT, ""), port("powers", FLOAT, "n")];
    let model = loaded(model(17, graph(&[port("x", FLOAT, "")], &stored, &nodes, &outputs)));

    let traced = jit(|x: &Tensor| model.forward([("x", x)]));
    for (x, expected) in
        [(2.0_f32, &[16.0, 2.0, 4.0, 8.0][..]), (4.0, &[16.0, 4.0]), (11.0, &[11.0])]
    {
        let x = Tensor::from_slice(&[x], [0; 0])?;
        assert_eq!(values(&traced.call(&x)?), expected);
        assert_eq!(values(&model.forward([("x", &x)])?), expected);
    }
    let x = Tensor::from_slice(&[2.0_f32], [0; 0])?;
    assert_eq!(values(&grad(&x, |x| Ok(model.forward([("x", x)])?["last"].clone()))?), [32.0]);
    Ok(())
}

#[test]
fn data_may_decide_the_bounds_of_a_backward_slice() -> Result<()> {
    let stored = [integers("axis", &[1], &[0]), integers("back", &[1], &[-2])];
    let inputs = [port("x", FLOAT, "n"), port("start", INT64, "1"), port("end", INT64, "1")];
    let nodes = [node("y = Slice x start end axis back")];
    let model = loaded(model(13, graph(&inputs, &stored, &nodes, &[port("y", FLOAT, "m")])));
    let x = vector(&[0.0_f32, 1.0, 2.0, 3.0, 4.0]);
    let traced = jit(|(start, end): (&Tensor, &Tensor)| {
        model.forward([("x", &x), ("start", start), ("end", end)])
    });
    for (start, end, expected) in
        [(20_i64, 0_i64, &[4.0, 2.0][..]), (-2, -9, &[3.0, 1.0]), (1, 3, &[])]
    {
        assert_eq!(values(&traced.call((&vector(&[start]), &vector(&[end])))?), expected);
    }
    Ok(())
}
