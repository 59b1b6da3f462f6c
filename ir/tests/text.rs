//! The text form: what it tolerates, where its errors point, and its limits.

use cranegrad_ir::{Builder, DType, Graph, Op, Scalar, Size, Symbol, Type};

const PLAIN: &str =
    "cranegrad-ir 1\ngraph(%0: f32[s0]) {\n  %1: f32[s0] = neg %0\n  return %1\n}\n";

fn error(text: &str) -> String {
    text.parse::<Graph>().unwrap_err().to_string()
}

fn with_size(size: &str) -> String {
    format!("cranegrad-ir 1 graph() {{ %n: i64[] = size {size} return %n }}")
}

#[test]
fn layout_and_names_do_not_matter() {
    for text in [
        format!("\u{feff}{PLAIN}"),
        PLAIN.replace('\n', "\r\n"),
        PLAIN.replace(' ', "\t"),
        PLAIN.replace('\n', " ; é } %\n"),
        PLAIN.replace("%0", "%input.x"),
        PLAIN.trim_end().to_string(),
        format!("; first\n{PLAIN}; last"),
    ] {
        assert_eq!(text.parse::<Graph>().unwrap().to_string(), PLAIN, "{text:?}");
    }
}

#[test]
fn errors_give_line_and_column() {
    for (from, to, expected) in [
        ("ir 1", "ir 2", "1, column 14: expected a format version up to 1, found `2`"),
        ("crane", "é", "1, column 1: expected `cranegrad-ir`, found `é`"),
        ("f32", "f33", "2, column 11: expected a dtype, found `f33`"),
        ("[s0]", "[s0 4]", "2, column 18: expected `,` or `]`, found `4`"),
        ("[s0]", "[-1]", "2, column 11: a size is negative: 0 <= -1 is false"),
        ("%1:", "%0:", "3, column 3: %0 is defined twice"),
        (
            "= neg",
            "= negate",
            "3, column 17: expected a primitive, found `negate`; did you mean `neg`?",
        ),
        ("= neg", "= flip", "4, column 3: expected `dim=`, found `return`"),
        ("= neg", "= not", "3, column 17: not is not defined on the dtype f32"),
        ("neg %0", "neg %1", "3, column 21: %1 is not defined"),
        ("1: f32", "1: f64", "3, column 17: neg gives f32[s0], not f64[s0]"),
        ("}", "", "6, column 1: expected `}`, found the end of the text"),
        ("}", "} x", "5, column 3: expected the end of the text, found `x`"),
    ] {
        let text = PLAIN.replacen(from, to, 1);
        for text in [format!("\u{feff}{text}"), text.replace('\n', "\r\n"), text] {
            assert_eq!(error(&text), format!("line {expected}"));
        }
    }
}

#[test]
fn a_misspelt_op_gets_a_hint() {
    let hint = |from: &str, to: &str| {
        let message = error(&PLAIN.replacen(from, to, 1));
        message.split_once("; did you mean ").map(|(_, hint)| hint.to_string())
    };
    for (word, meant) in [
        ("mlu", "mul"),
        ("Tanh", "tanh"),
        ("sigmod", "sigmoid"),
        ("sum", "reduce.sum"),
        ("reduce_max", "reduce.max"),
        ("scatter", "scatter_add"),
        ("brodcast", "broadcast"),
        ("mat_mul", "matmul"),
        ("cast", "convert"),
        ("where", "select"),
    ] {
        assert_eq!(hint("= neg", &format!("= {word}")), Some(format!("`{meant}`?")), "{word}");
    }
    assert_eq!(hint("return", "retrun").unwrap(), "`return`?");
    assert_eq!(hint("return", "wrte %0, %1 return").unwrap(), "`write`?");
    assert_eq!(hint("neg %0", "update %0, %0 through=[flp dim=0]").unwrap(), "`flip`?");
    for word in ["gt", "frobnicate", &"x".repeat(100_000)] {
        assert_eq!(hint("= neg", &format!("= {word}")), None);
    }
}

#[test]
fn lines_that_end_in_cr_alone_are_named() {
    assert_eq!(PLAIN.replace('\n', "\r").parse::<Graph>().unwrap().to_string(), PLAIN);
    let commented = PLAIN.replace('\n', " ; a comment\r");
    let stray = PLAIN.replace("%0\n", "%0 ; a comment\r");
    for text in [stray, format!("{commented}\n"), format!("; first\r{commented}"), commented] {
        assert!(error(&text).contains("lines end in CR alone"), "{}", error(&text));
    }
    assert!(!error("cranegrad-ir 1 graph(\r\n").contains("CR"));
}

#[test]
fn constants_keep_their_bits() {
    let floats =
        [0.1, -0.0, 5e-324, 1e-45, f64::MAX, f64::NEG_INFINITY, f64::NAN].map(Scalar::Float);
    let mut b = Builder::new();
    for &dtype in DType::ALL {
        for value in floats.into_iter().chain([i64::MIN, i64::MAX].map(Scalar::Int)) {
            b.push(Op::Const(value.convert(dtype), Type::scalar(dtype)), &[]).unwrap();
        }
    }
    let graph = b.finish([]);
    assert_eq!(graph.to_string().parse(), Ok(graph));
}

#[test]
fn a_size_that_overflows_is_refused() {
    for size in
        ["-9223372036854775807 - 1", "4294967296*4294967296*s0", "s0*4611686018427387904*4 - s0"]
    {
        assert!(error(&with_size(size)).ends_with("this size is too large"), "{size}");
    }
    let overflowed = Size::var(Symbol(0)) * i64::MAX * 2;
    assert!(Builder::new().push(Op::Size(overflowed), &[]).is_err());
}

#[test]
fn short_text_cannot_ask_for_a_huge_expression() {
    let sums: Vec<_> = (0..32).map(|n| format!("s{n} + 1")).collect();
    let product = format!("max({}, 0)", sums.join(", 0)*max("));
    assert!(error(&with_size(&product)).ends_with("this size is too large"));

    let doubling =
        (0..60).fold("s0".to_string(), |inner, _| format!("div(max(s1 + 1, 0)*{inner}, s2)"));
    assert!(error(&with_size(&doubling)).ends_with("this size is too large"));

    let dims = sums.join(", ");
    let reshape =
        format!("cranegrad-ir 1 graph(%x: f32[{dims}]) {{ %y: f32[s0] = reshape %x return }}");
    assert!(error(&reshape).ends_with("has too many terms"));

    assert!(error(&with_size(&"min(".repeat(100_000))).ends_with("nested too deeply"));
}
