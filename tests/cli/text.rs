//! Reading files, `check` and `opt`.

use super::*;

#[test]
fn the_layout_of_a_file_does_not_matter() {
    let expected = "<stdin>: (x: f32[s0, 3], w: f32[3]) -> (loss: f32[1, 1]); 4 instructions\n";
    let odd =
        format!("\u{feff}; é\n{}", LOSS.trim_end()).replace('\n', " ; a\r\n").replace(' ', "\t");
    assert_eq!(output("check -", LOSS), expected);
    assert_eq!(output("check -", &odd), expected);
    assert_eq!(output("opt -", &odd), output("opt -", LOSS));
}

#[test]
fn an_error_points_into_its_line() {
    let text = format!("\u{feff}{LOSS}").replace('\n', "\r\n").replace("  %", "\t%");
    std::fs::write(path("bad.ir"), text.replace("mul %x", "mul %z")).unwrap();
    let Outcome { status, stdout, stderr } = outcome(&mut command("check bad.ir -"), LOSS);
    assert_eq!(status, Some(1));
    assert_has(&stdout, "<stdin>: (x");
    let expected = "bad.ir:4:28: error: %z is not defined
    4 | \t%scaled: f32[s0, 3] = mul %z, %rows
      | \t                          ^\n";
    assert_eq!(stderr, expected);
}

#[test]
fn what_is_no_program_is_refused() {
    assert_fails("check -", "", 1, "<stdin>:1:1: error: expected `cranegrad-ir`");
    assert_fails(
        "check -",
        b"cranegrad-ir 1\n\x1b\xff\xfe",
        1,
        ":2:1: error: expected `graph`, found `\u{fffd}`",
    );
    assert_fails("check -", LOSS.replace('}', ""), 1, ":9:1: error: expected `}`");
    assert_fails("check -", " ".repeat(500) + "x", 1, &format!("| {}^", " ".repeat(80)));
    assert_fails("check absent.ir", "", 6, "cannot read absent.ir");
    assert_fails("opt - -o absent/out.ir", LOSS, 6, "cannot write absent/out.ir");
}

#[test]
fn opt_runs_the_chosen_passes_in_order() {
    let cloned = output("opt - --passes insert-clones --explain", ALIASED);
    assert!(cloned.starts_with("; insert-clones: cloned output 0 of Flat"), "{cloned}");
    assert_has(&cloned, "%y: f32[4] = copy %2\n  write %y, %v");
    let expected = "cranegrad-ir 1\ngraph(%x: f32[2, 2], %v: f32[4]) {\n  %y: f32[4] = copy %v\n  return %y\n}\n";
    assert_eq!(output("opt - -p functionalise,pipeline", &cloned), expected);
    assert_eq!(output("opt -", ALIASED), expected);
    assert_has(&output("opt - -p insert-contiguous", OPAQUE), "= copy %1");
    assert_fails("opt - -p simplify", ALIASED, 1, "simplify: the graph has writes");
    assert_fails("opt - -p simplfy", LOSS, 2, "simplify");
}

#[test]
fn a_name_never_clashes_with_a_number() {
    let text =
        "cranegrad-ir 1 graph(%1: f32[]) { %a: f32[] = exp %1 %b: f32[] = sub %a, %1 return %b }";
    assert_has(&output("opt -", &output("opt -", text)), "%b: f32[] = sub %1.1, %1\n");
}
