//! Short ways to write a pass.

use std::collections::HashMap;

use cranegrad_ir::passes::{Pass, rewrite};
use cranegrad_ir::{BinaryOp, Builder, CompareOp, DType, Graph, Op, Scalar};
use cranegrad_ir::{TypeError, UnaryOp, Value};

/// What stands in for `op(operands)`, if anything. An ill-typed one is not made.
pub type Replace = fn(&mut Builder, &Op, &[Value]) -> Option<Value>;

pub struct Rewrite(pub &'static str, pub Replace);

impl Pass for Rewrite {
    fn name(&self) -> &'static str {
        self.0
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        replacing(graph, self.1)
    }
}

fn replacing(
    graph: &Graph,
    replace: impl Fn(&mut Builder, &Op, &[Value]) -> Option<Value>,
) -> Result<Graph, TypeError> {
    rewrite(graph, |b, inst, operands| match replace(b, &inst.op, operands) {
        Some(new) if b.ty(new) == graph.ty(inst.result()) => Ok(new),
        _ => b.push(inst.op.clone(), operands),
    })
}

/// The op that gives `x`, and its operands.
pub fn def(b: &Builder, x: Value) -> Option<(Op, Vec<Value>)> {
    b.graph().def(x).map(|inst| (inst.op.clone(), inst.operands.to_vec()))
}

/// Elementwise rules such as `float: log exp x => x`, in prefix notation, with `;` between them. `c`
/// and `d` stand for finite constants other than 0.
pub struct Rules {
    text: &'static str,
    rules: Vec<(Accepts, Term, Term)>,
}

/// Whether a rule is meant for a dtype.
type Accepts = fn(DType) -> bool;

enum Term {
    Variable(&'static str),
    Number(f64),
    Apply(Op, Vec<Term>),
}

type Bindings = HashMap<&'static str, Value>;

pub fn rules(text: &'static str) -> Rules {
    let rule = |rule: &'static str| {
        let (dtypes, rule) = rule.split_once(':').unwrap();
        let accepts: fn(DType) -> bool = match dtypes.trim() {
            "float" => DType::is_float,
            "f32" => |dtype| dtype == DType::F32,
            "int" => DType::is_int,
            "bool" => |dtype| dtype == DType::Bool,
            _ => |_| true,
        };
        let (from, to) = rule.split_once("=>").unwrap();
        let [from, to] = [from, to].map(|side| Term::parse(&mut side.split_whitespace()));
        (accepts, from, to)
    };
    Rules { text, rules: text.split(';').map(rule).collect() }
}

impl Pass for Rules {
    fn name(&self) -> &'static str {
        self.text
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        replacing(graph, |b, op, operands| {
            self.rules.iter().find_map(|(accepts, from, to)| {
                let mut bindings = Bindings::new();
                let x =
                    from.matches(b.graph(), op, operands, &mut bindings).then(|| bindings["x"])?;
                accepts(b.ty(x).dtype).then(|| to.build(b, &bindings).ok())?
            })
        })
    }
}

impl Term {
    fn parse(words: &mut impl Iterator<Item = &'static str>) -> Term {
        let word = words.next().unwrap();
        let op = (UnaryOp::from_name(word).map(|op| (Op::Unary(op), 1)))
            .or(BinaryOp::from_name(word).map(|op| (Op::Binary(op), 2)))
            .or(CompareOp::from_name(word).map(|op| (Op::Compare(op), 2)))
            .or((word == "select").then_some((Op::Select, 3)));
        match (op, word.parse()) {
            (Some((op, count)), _) => {
                Term::Apply(op, (0..count).map(|_| Term::parse(words)).collect())
            }
            (_, Ok(number)) => Term::Number(number),
            _ => Term::Variable(word),
        }
    }

    fn matches(&self, graph: &Graph, op: &Op, operands: &[Value], bindings: &mut Bindings) -> bool {
        let Term::Apply(own, terms) = self else { return false };
        own == op && terms.iter().zip(operands).all(|(term, &x)| term.binds(graph, x, bindings))
    }

    fn binds(&self, graph: &Graph, x: Value, bindings: &mut Bindings) -> bool {
        let constant = graph.constant(x).map(Scalar::to_f64);
        match *self {
            Term::Variable("c" | "d") if !constant.is_some_and(f64::is_normal) => false,
            Term::Variable(name) => *bindings.entry(name).or_insert(x) == x,
            Term::Number(number) => constant.map(f64::to_bits) == Some(number.to_bits()),
            Term::Apply(..) => graph
                .def(x)
                .is_some_and(|def| self.matches(graph, &def.op, &def.operands, bindings)),
        }
    }

    fn build(&self, b: &mut Builder, bindings: &Bindings) -> Result<Value, TypeError> {
        match self {
            Term::Variable(name) => Ok(bindings[name]),
            Term::Number(number) => b.full_like(*number, bindings["x"]),
            Term::Apply(op, terms) => {
                let operands = terms.iter().map(|term| term.build(b, bindings));
                let operands = operands.collect::<Result<Vec<_>, _>>()?;
                b.push(op.clone(), &operands)
            }
        }
    }
}
