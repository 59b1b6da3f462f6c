//! The text of calls, writes and updates.

use cranegrad_ir::generate::Choices;
use cranegrad_ir::{Attribute, Attributes, Builder, Call, CallKind, Callee, Graph, Op};

const TEXT: &str = r#"cranegrad-ir 1
graph(%0: f32[s0, 4], %1: f32[2]) {
  %2: f32[s0, 4], %3: i64[s0] = opaque "Sort"(%0, %1) {up=true, k=-3, eps=1e-7, mode="a b", dims=[0, -1]} sizes=[s0, 2*s0 + 1] needs=[contiguous, strided] pure @sort
  opaque "Log"(%3) needs=[strided]
  %4: f32[] = opaque "Now"() needs=[]
  %5: f32[2] = call "Outer"(%1) outputs=1 saved=[0, 1] graph(%0: f32[2]) {
    call "Inner"(%0) outputs=0 saved=[] graph(%0: f32[2]) {
      %1: f32[2] = flip %0 dim=0
      write %0, %1 @copy_
      return
    }
    %1: f32[2] = rem %0, %0
    return %1
  } @outer
  call "Nothing"() outputs=0 saved=[] graph() {
    return
  }
  %6: f32[2] = backward "Outer"(%1, %5, %5) wrt=[0]
  %7: f32[2] = copy %6
  %8: f32[2] = barrier %7
  %9: f32[2] = update %1, %8 through=[]
  %10: f32[s0, 4] = update %2, %9 through=[detach, barrier, permute dims=[1, 0], flip dim=0, broadcast shape=[1, 4, s0], reshape shape=[4*s0], slice dim=0 start=s0 step=2 len=2]
  write %0, %10
  return %4, %10
}
"#;

#[test]
fn every_form_prints_as_it_was_read() {
    let graph: Graph = TEXT.parse().unwrap();
    assert_eq!(graph.verify(), Ok(()));
    assert_eq!(graph.to_string(), TEXT);
    assert_eq!(TEXT.replace('\n', " ").parse(), Ok(graph));
}

fn assert_round_trip(callee: Callee) {
    // A body is indented as it is printed, which must leave its strings alone.
    let nest = |body| {
        let kind = CallKind::Traced { body, outputs: 0, saved: Vec::new() };
        let mut b = Builder::new();
        b.push_all(Op::Call(Call { callee: callee.clone(), kind }.into()), &[]).unwrap();
        b.finish([])
    };
    let graph = nest(nest(Graph::default()));
    assert_eq!(graph.to_string().parse().as_ref(), Ok(&graph), "{graph}");
}

#[test]
fn any_name_survives() {
    for name in ["", " ", "a::B<f32>", "\"", "\\", "\\u{41}", "a\n  b", "; no", "}", "é\0\u{7f}🦀"]
    {
        let attributes = Attributes::default().with("text", name).with(name, 1_i64);
        assert_round_trip(Callee { name: name.into(), attributes, ..Callee::default() });
    }
}

#[test]
fn attributes_keep_their_kind_and_bits() {
    let floats =
        [1.0, -0.0, 0.1, 1e16, 5e-324, f64::MAX, f64::NEG_INFINITY, f64::INFINITY, f64::NAN];
    let values = (floats.map(Attribute::from).into_iter())
        .chain([0, 1, i64::MIN, i64::MAX].map(Attribute::from))
        .chain([false, true].map(Attribute::from))
        .chain(["1", "true"].map(Attribute::from))
        .chain([vec![], vec![i64::MIN, 0, i64::MAX]].map(Attribute::from));
    for value in values {
        let attributes = Attributes::default().with("x", value);
        assert_round_trip(Callee { attributes, ..Callee::default() });
    }
}

#[test]
fn errors_give_line_and_column() {
    for (from, to, expected) in [
        ("\"Log\"", "Log", "4, column 10: expected a string, found `Log`"),
        ("\"Log\"", "\"L\\n\"", "4, column 10: this string has a bad escape"),
        ("\"Log\"", "\"\\u{d800}\"", "4, column 10: this string has a bad escape"),
        (
            "(%3) needs=[strided]",
            "(%3) needs=[dense]",
            "4, column 27: expected a layout, found `dense`",
        ),
        ("(%3) needs=[strided]", "(%3) needs=[]", "4, column 3: 0 needs for 1 operands"),
        ("(%3)", "(%3) {a=b}", "4, column 23: expected an attribute's value, found `b`"),
        ("(%3)", "(%3) {a=[1.5]}", "4, column 24: expected an integer, found `1.5`"),
        ("(%3)", "(%3) {a=1, a=2}", "4, column 26: the attribute a is given twice"),
        ("%3: i64", "%2: i64", "3, column 19: %2 is defined twice"),
        ("%4: f32[] =", "%4: f32[],", "5, column 14: expected `%`, found `opaque`"),
        ("%5: f32[2] = call", "call", "6, column 3: call gives f32[2], not nothing"),
        ("outputs=1 ", "", "6, column 33: expected `outputs=`, found `saved`"),
        ("flip %0", "flip %4", "8, column 25: %4 is not defined"),
        ("write %0, %1 ", "write %0 ", "9, column 7: write cannot take 1 operands"),
        (
            "write %0, %10",
            "%11: f32[] = write %0, %10",
            "23, column 16: write gives nothing, not f32[]",
        ),
        ("through=[]", "through=[neg]", "21, column 39: expected a view, found `neg`"),
        ("through=[]", "through=[reshape]", "21, column 46: expected `shape=`, found `]`"),
        ("through=[]", "through=[flip dim=1]", "21, column 16: f32[2] has no dim 1"),
    ] {
        let error = TEXT.replacen(from, to, 1).parse::<Graph>().unwrap_err();
        assert_eq!(error.to_string(), format!("line {expected}"));
    }
}

#[test]
fn calls_nest_only_so_deep() {
    let nested = |depth| {
        let open = "graph() { call \"F\"() outputs=0 saved=[] ".repeat(depth);
        format!("cranegrad-ir 1 {open} graph() {{ {}", "return } ".repeat(depth + 1))
            .parse::<Graph>()
    };
    assert_eq!(nested(32).unwrap().verify(), Ok(()));
    for depth in [33, 100_000] {
        assert_eq!(nested(depth).unwrap_err().message, "calls are nested too deeply");
    }
}

#[test]
fn damaged_text_is_refused_or_gives_a_valid_graph() {
    let mut pieces: Vec<_> = TEXT.split_inclusive(|c: char| !c.is_ascii_alphanumeric()).collect();
    let length = pieces.len();
    pieces.extend(["é", "\\", "9223372036854775807 ", "281474976710656 ", "0 ", "-"]);
    let truncated = (0..length).map(|end| pieces[..end].concat());
    let choices = &mut Choices::from_seed(0);
    let damaged = (0..20_000).map(|_| {
        let mut text = pieces[..length].to_vec();
        text[choices.below(length)] = choices.pick(&pieces);
        text.concat()
    });
    let mut accepted = 0;
    for graph in truncated.chain(damaged).filter_map(|text| text.parse::<Graph>().ok()) {
        assert_eq!(graph.verify(), Ok(()), "{graph}");
        assert_eq!(graph.to_string().parse().as_ref(), Ok(&graph), "{graph}");
        accepted += 1;
    }
    assert!(accepted > 100, "{accepted}");
}
