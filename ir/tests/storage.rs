//! The interpreter on the traced form: shared storage, writes, layouts and opaque calls.

mod common;

use std::sync::Arc;

use common::{array, graph};
use cranegrad_ir::DType::{F32, I32};
use cranegrad_ir::passes::{InsertClones, Pass};
use cranegrad_ir::{Callee, Graph, Handler, HandlerError, InterpretError, Literal, Need};
use cranegrad_ir::{Registry, Scalar, Type, interpret, interpret_in_place};

fn vector(elements: &[f64]) -> Literal {
    array(F32, &[elements.len()], elements)
}

/// Gives its operand, times its attribute `by`, plus the sum of its sizes.
struct Scale(f64);

impl Handler for Scale {
    fn run(
        &self,
        args: &[Literal],
        sizes: &[i64],
        _: &[Type],
    ) -> Result<Vec<Literal>, HandlerError> {
        let [x] = args else { return Err("it takes one operand".into()) };
        let shift = sizes.iter().sum::<i64>() as f64;
        let elements = x.elements().iter().map(|x| Scalar::Float(x.to_f64() * self.0 + shift));
        Ok(vec![Literal::new(x.dtype(), x.dims(), elements)?])
    }
}

struct OnlyScale;

impl Registry for OnlyScale {
    fn handler(&self, callee: &Callee) -> Result<Option<Arc<dyn Handler>>, HandlerError> {
        if callee.name != "Scale" {
            return Err(format!("{} is unknown", callee.name).into());
        }
        let by = callee.attributes.get("by").and_then(|by| by.try_into().ok());
        Ok(Some(Arc::new(Scale(by.unwrap_or(1.0)))))
    }
}

fn registered(text: &str) -> Graph {
    Graph::parse(&format!("cranegrad-ir 1\ngraph{text}"), &OnlyScale).unwrap()
}

#[test]
fn a_registry_gives_code_to_calls_at_any_depth() {
    let text = r#"(%x: f32[s0]) {
      %y: f32[s0] = call "Outer"(%x) outputs=1 saved=[] graph(%x: f32[s0]) {
        %y: f32[s0] = opaque "Scale"(%x) {by=10.0} sizes=[s0, 1] needs=[contiguous]
        return %y
      }
      return %y
    }"#;
    let inputs = [vector(&[1., 2.])];
    assert_eq!(interpret(&registered(text), &inputs), Ok(vec![vector(&[13., 23.])]));
    let error = interpret(&graph(text), &inputs).unwrap_err();
    assert_eq!(error.to_string(), "Scale: no registry gave it any code");
}

#[test]
fn a_registry_can_refuse_a_name() {
    let text = "cranegrad-ir 1\ngraph() { opaque \"Sort\"() needs=[] return }";
    let error = Graph::parse(text, &OnlyScale).unwrap_err();
    assert_eq!(error.to_string(), "line 2, column 18: Sort is unknown");
}

#[test]
fn a_call_that_fails_is_named_and_leaves_the_inputs_alone() {
    for (call, expected) in [
        (r#"opaque "Scale"() needs=[]"#, "Scale: it takes one operand"),
        (r#"opaque "Scale"(%x) needs=[strided]"#, "Scale: it gave [f32[2]], not []"),
        (
            r#"%y: f64[2] = opaque "Scale"(%x) needs=[strided]"#,
            "Scale: it gave [f32[2]], not [f64[2]]",
        ),
        (r#"%y: f32[2] = backward "Cube"(%x) wrt=[0]"#, "Cube: its backward was never put in"),
    ] {
        let text = format!("(%x: f32[2]) {{ %n: f32[2] = neg %x write %x, %n {call} return }}");
        let mut inputs = [vector(&[1., 2.])];
        let error = interpret_in_place(&registered(&text), &mut inputs, &[]).unwrap_err();
        assert_eq!(error.to_string(), expected);
        assert_eq!(inputs, [vector(&[1., 2.])]);
    }
}

#[test]
fn an_opaque_call_refuses_a_layout_that_it_cannot_take() {
    let (any, strided, none) = (Need::ALL, &[Need::Strided][..], &[][..]);
    for (ty, view, accepted) in [
        ("f32[3, 2]", "reshape %x", any),
        ("f32[1, 3]", "slice %x dim=0 start=1 step=1", any),
        ("f32[2, 0]", "slice %x dim=1 start=0 step=2", any),
        ("f32[1, 2, 3]", "broadcast %x", any),
        ("f32[3, 2]", "copy %t", any),
        ("f32[3, 2]", "detach %t", strided),
        ("f32[2, 2]", "slice %x dim=1 start=0 step=1", strided),
        ("f32[2, 2, 3]", "broadcast %x", strided),
        ("f32[2, 3]", "flip %x dim=1", none),
        ("f32[6]", "reshape %t", none),
    ] {
        for &need in Need::ALL {
            let graph = registered(&format!(
                r#"(%x: f32[2, 3]) {{
                  %t: f32[3, 2] = permute %x dims=[1, 0]
                  %v: {ty} = {view}
                  %y: {ty} = opaque "Scale"(%v) needs=[{need}]
                  return
                }}"#
            ));
            let refusal = InterpretError::Layout { op: "Scale".into(), position: 0, need };
            let expected = if accepted.contains(&need) { Ok(vec![]) } else { Err(refusal) };
            assert_eq!(interpret(&graph, &[array(F32, &[2, 3], &[0.; 6])]), expected, "{view}");
        }
    }
}

#[test]
fn a_write_shows_in_every_view_and_in_no_copy() {
    let graph = graph(
        "(%x: f32[4], %v: f32[2]) {
          %copy: f32[4] = copy %x
          %reversed: f32[4] = flip %x dim=0
          %odd: f32[2] = slice %x dim=0 start=1 step=2
          write %odd, %v
          return %reversed, %copy
        }",
    );
    let mut inputs = [vector(&[1., 2., 3., 4.]), vector(&[8., 9.])];
    let results = interpret_in_place(&graph, &mut inputs, &[]).unwrap();
    assert_eq!(results, [vector(&[9., 3., 8., 1.]), vector(&[1., 2., 3., 4.])]);
    assert_eq!(inputs, [vector(&[1., 8., 3., 9.]), vector(&[8., 9.])]);
}

#[test]
fn a_write_reads_all_its_values_first() {
    let graph = graph("(%x: f32[3]) { %r: f32[3] = flip %x dim=0 write %x, %r return %x }");
    assert_eq!(interpret(&graph, &[vector(&[1., 2., 3.])]), Ok(vec![vector(&[3., 2., 1.])]));
}

#[test]
fn an_update_leaves_its_base_alone() {
    let graph = graph(
        "(%x: f32[3], %v: f32[2]) {
          %y: f32[3] = update %x, %v through=[flip dim=0, slice dim=0 start=0 step=1 len=2]
          return %y, %x
        }",
    );
    let results = interpret(&graph, &[vector(&[1., 2., 3.]), vector(&[8., 9.])]).unwrap();
    assert_eq!(results, [vector(&[1., 9., 8.]), vector(&[1., 2., 3.])]);
}

#[test]
fn a_write_that_reaches_an_element_twice_is_refused() {
    let graph = graph(
        "(%x: f32[1], %v: f32[s0]) { %e: f32[s0] = broadcast %x write %e, %v @fill return %x }",
    );
    let run = |values| interpret(&graph, &[vector(&[0.]), vector(values)]);
    assert_eq!(run(&[5.]), Ok(vec![vector(&[5.])]));
    assert_eq!(run(&[5., 6.]), Err(InterpretError::Overlap { op: "fill".into() }));
}

#[test]
fn a_missing_clone_shows() {
    let graph = graph(
        r#"(%x: f32[2]) {
          %y: f32[2] = call "Same"(%x) outputs=1 saved=[] graph(%x: f32[2]) { return %x }
          %n: f32[2] = neg %y
          write %y, %n
          return %x
        }"#,
    );
    let run = |graph: &Graph| interpret(graph, &[vector(&[1., 2.])]).unwrap();
    assert_eq!(run(&graph), [vector(&[-1., -2.])]);
    assert_eq!(run(&InsertClones.run(&graph).unwrap()), [vector(&[1., 2.])]);
}

#[test]
fn a_remainder_has_the_sign_of_the_dividend() {
    let rem = |dtype, a: &[f64], b: &[f64]| {
        let ty = format!("{dtype}[s0]");
        let graph = graph(&format!("(%a: {ty}, %b: {ty}) {{ %y: {ty} = rem %a, %b return %y }}"));
        interpret(&graph, &[a, b].map(|x| array(dtype, &[x.len()], x))).unwrap().remove(0)
    };
    let integers = rem(I32, &[7., -7., 7., i32::MIN.into()], &[-2., 2., 0., -1.]);
    assert_eq!(integers, array(I32, &[4], &[1., -1., 0., 0.]));
    assert_eq!(rem(F32, &[-5.5, -4., 1.], &[2., 2., 0.]), vector(&[-1.5, -0., f64::NAN]));
}
