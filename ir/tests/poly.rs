//! Polynomial algebra against plain integer arithmetic.

use cranegrad_ir::poly::Function;
use cranegrad_ir::{Condition, Size, Symbol};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

type Point = [i64; 3];

#[derive(Clone, Debug)]
enum Expr {
    Const(i64),
    Var(u32),
    Binary(Operator, Box<[Expr; 2]>),
}

#[derive(Clone, Copy, Debug)]
enum Operator {
    Add,
    Sub,
    Mul,
    CeilDiv,
    Apply(Function),
}

impl Expr {
    fn poly(&self) -> Size {
        match self {
            Self::Const(value) => (*value).into(),
            Self::Var(number) => Size::var(Symbol(*number)),
            Self::Binary(operator, args) => match (operator, args[0].poly(), args[1].poly()) {
                (Operator::Add, a, b) => a + b,
                (Operator::Sub, a, b) => a - b,
                (Operator::Mul, a, b) => a * b,
                (Operator::CeilDiv, a, b) => a.ceil_div(b),
                (Operator::Apply(function), a, b) => Size::apply(*function, a, b),
            },
        }
    }

    fn at(&self, point: &Point) -> i64 {
        let (operator, a, b) = match self {
            Self::Const(value) => return *value,
            Self::Var(number) => return point[*number as usize],
            Self::Binary(operator, args) => (operator, args[0].at(point), args[1].at(point)),
        };
        match operator {
            Operator::Add => a + b,
            Operator::Sub => a - b,
            Operator::Mul => a * b,
            Operator::CeilDiv => -(-a).div_euclid(b.max(1)),
            Operator::Apply(Function::Div) => a.div_euclid(b.max(1)),
            Operator::Apply(Function::Min) => a.min(b),
            Operator::Apply(Function::Max) => a.max(b),
        }
    }
}

fn expr(depth: u32) -> impl Strategy<Value = Expr> {
    use Operator::*;
    let functions = [Function::Div, Function::Min, Function::Max].map(Apply);
    let operator =
        prop::sample::select([&[Add, Add, Sub, Mul, Mul, CeilDiv], &functions[..]].concat());
    let leaf = prop_oneof![(-4..7_i64).prop_map(Expr::Const), (0..3_u32).prop_map(Expr::Var)];
    leaf.prop_recursive(depth, 16, 2, move |inner| {
        let node = (operator.clone(), [inner.clone(), inner]);
        node.prop_map(|(operator, args)| Expr::Binary(operator, Box::new(args)))
    })
}

fn poly(depth: u32) -> impl Strategy<Value = Size> {
    expr(depth).prop_map(|expr| expr.poly())
}

fn point() -> impl Strategy<Value = Point> {
    [0..6_i64, 0..6, 0..6]
}

fn at(poly: &Size, point: &Point) -> i64 {
    poly.at(point).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_normal_form_keeps_the_value(expr in expr(4), point in point()) {
        prop_assert_eq!(at(&expr.poly(), &point), expr.at(&point));
    }

    #[test]
    fn equal_polynomials_have_one_form(a in poly(3), b in poly(3), c in poly(3)) {
        prop_assert_eq!((&a + &b) * &c, &c * &b + &a * &c);
        prop_assert_eq!(&a * &b * &c, &a * (&b * &c));
        prop_assert_eq!(&a + &b - &a, b);
        prop_assert_eq!(a.substitute(Size::var), a);
    }

    #[test]
    fn long_division_can_be_undone(a in poly(3), b in poly(3)) {
        let (quotient, remainder) = a.div_rem(&b);
        prop_assert_eq!(&(quotient * &b + remainder), &a);
        prop_assert_eq!((&a * &b).exact_div(&b), (b != 0).then_some(a));
    }

    #[test]
    fn a_slope_is_the_growth_in_one_step(p in poly(4), point in point()) {
        if let Some(slope) = p.slope(Symbol(0)) {
            let next = [point[0] + 1, point[1], point[2]];
            prop_assert_eq!(at(&slope, &point), at(&p, &next) - at(&p, &point));
            prop_assert!(!slope.mentions(&|symbol| symbol == Symbol(0)));
        }
    }

    #[test]
    fn substituting_is_composing(p in poly(3), by in [poly(1), poly(1), poly(1)], point in point()) {
        let by = by.map(|size| size.at_least(0));
        let composed = p.substitute(|symbol| by[symbol.0 as usize].clone());
        prop_assert_eq!(at(&composed, &point), at(&p, &by.map(|size| at(&size, &point))));
    }

    #[test]
    fn what_is_proved_holds(a in poly(3), b in poly(3), point in point()) {
        prop_assert!(!a.is_nonnegative() || at(&a, &point) >= 0);
        let (x, y) = (at(&a, &point), at(&b, &point));
        for (condition, truth) in [
            (Condition::Equal(a.clone(), b.clone()), x == y),
            (Condition::Unequal(a.clone(), b.clone()), x != y),
            (Condition::AtMost(a, b), x <= y),
        ] {
            prop_assert_eq!(condition.holds(&point), truth);
            prop_assert_ne!(condition.decide(), Some(!truth));
            prop_assert_eq!(condition.negated().holds(&point), !truth);
        }
    }
}

#[test]
fn simple_facts_are_proved() {
    let [n, m] = [0, 1].map(|number| Size::var(Symbol(number)));
    assert_eq!((&n * 4 + 7).floor_div(2), &n * 2 + 3);
    assert_eq!((&n * &m + &n * 3 + 1).slope(Symbol(0)), Some(&m + 3));
    assert_eq!((&n * &n).slope(Symbol(0)), None);
    assert_eq!(Condition::AtMost(n.clone(), &n + &m).decide(), Some(true));
    assert_eq!(Condition::Equal(n.clone(), &n + 1).decide(), Some(false));
    assert_eq!(Condition::AtMost(n, m).decide(), None);
}

#[test]
fn rounding_up_counts_an_empty_divisor_as_one() {
    let n = Size::var(Symbol(0));
    assert_eq!(Size::from(0).ceil_div(0), 0);
    assert_eq!(Size::from(5).ceil_div(n).at(&[0]), Some(5));
}

#[test]
fn an_overflow_never_cancels() {
    let n = Size::var(Symbol(0));
    let huge = &n * (1 << 62);
    for undefined in [&huge * 4, &huge + &huge, &huge * &huge, &n + i64::MAX + 1] {
        let derived = [
            &undefined - &undefined,
            &undefined * Size::from(0),
            undefined.floor_div(4),
            undefined.at_most(3),
            n.floor_div(&undefined),
            undefined.substitute(|_| Size::from(0)),
            undefined.div_rem(&n).1,
            [&undefined, &n].into_iter().sum(),
        ];
        for size in derived {
            assert!(size.is_undefined() && !size.is_nonnegative() && size.at(&[0]).is_none());
            assert_eq!(Condition::Equal(size.clone(), size).decide(), None);
        }
    }
    assert_eq!(Condition::AtMost(i64::MIN.into(), i64::MAX.into()).decide(), Some(true));
}
