//! `run` and `bench`.

use cranegrad::safetensors;

use super::*;

const STEP: &str = "cranegrad-ir 1 graph(%count: i32[2], %by: i32[2]) {
  %sum: i32[2] = add %count, %by
  write %count, %sum
  return %sum, %sum
}";

const GATHERS: &str = "cranegrad-ir 1
graph(%table: f32[3], %i: i64[50], %j: i64[50]) {
  %a: f32[50] = gather %table, %i dim=0
  %b: f32[50] = gather %table, %j dim=0
  return %a, %b
}";

fn save(name: &str, tensor: &str, values: &[f32], shape: &[usize]) {
    let values = cranegrad::Tensor::from_slice(values, shape).unwrap();
    safetensors::save(path(name), [(tensor, values)]).unwrap();
}

#[test]
fn inputs_and_results_go_by_name() {
    save("x.safetensors", "x", &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3]);
    save("w.safetensors", "w", &[1.0, 0.0, -1.0], &[3]);
    for backend in ["compiled", "checked", "interpreter"] {
        let arguments = format!("run - -i x.safetensors -i w.safetensors --backend {backend}");
        assert_eq!(output(&arguments, LOSS), "loss: f32[1, 1]\n[[62.]]\n");
    }
    let arguments = "run - -i x.safetensors --fill w=2 --threads 1 -o loss.safetensors";
    assert_eq!(output(arguments, LOSS), "");
    let saved = safetensors::load(path("loss.safetensors")).unwrap();
    assert_eq!(saved["loss"].to_vec::<f32>().unwrap(), [364.0]);

    assert_fails(
        "run - -i x.safetensors",
        LOSS,
        3,
        ":2:23: error: there is no tensor `w` among [x]",
    );
    assert_has(&output("run - -i x.safetensors --random", LOSS), "loss: ");
    assert_fails(
        "run - -i x.safetensors -s s0=5",
        LOSS,
        3,
        "is f32[2, 3], not f32[s0, 3] with s0=5",
    );
}

#[test]
fn random_inputs_follow_the_seed_and_the_range() {
    assert_eq!(output("run - --seed 1", LOSS), output("run - --seed 1", LOSS));
    assert_ne!(output("run - --seed 1", LOSS), output("run - --seed 2", LOSS));
    assert_has(&output("run - --range -2..-2 --size s0=10", LOSS), "[[480.]]");
    assert_has(&output("run - --size s0=0", LOSS), "[[0.]]");
    assert_eq!(output("run -", GATHERS), output("run - -b interpreter", GATHERS));
}

#[test]
fn a_written_parameter_is_a_result() {
    let expected = "sum: i32[2]\n[7 7]\nsum.1: i32[2]\n[7 7]\ncount.final: i32[2]\n[7 7]\n";
    assert_eq!(output("run - --fill count=5,by=2", STEP), expected);
    assert_has(&output("check -", STEP), "; writes count");
}

#[test]
fn a_failure_points_at_its_instruction() {
    for backend in ["compiled", "interpreter"] {
        let expected = ":4:17: error: gather: index 3 is out of range for size 3";
        assert_fails(&format!("run - --fill j=3 -b {backend}"), GATHERS, 4, expected);
    }
    assert_fails("run -", OPAQUE, 1, ":4:19: error: Kernel: it is opaque");
    let slice = "cranegrad-ir 1 graph(%x: f32[s0]) {\n%y: f32[9] = slice %x dim=0 start=0 step=1 return %y }";
    assert_fails("run - -s s0=8", slice, 3, ":2:14: error: slice: ");
}

#[test]
fn bad_options_are_refused() {
    std::fs::write(path("cut.safetensors"), "abc").unwrap();
    for (options, status, words) in [
        ("-s s0=9223372036854775807", 3, "over 2^48 elements"),
        ("-s s0=-1", 2, "not negative"),
        ("-s s7=1", 2, "the program has no s7"),
        ("--fill z=1", 2, "`z` is not one of [x, w]"),
        ("--range 2..1", 2, "in order"),
        ("-i cut.safetensors", 6, "truncated"),
        ("--device tpu", 2, "`cpu`, `cuda` or `cuda:N`"),
        ("--device cuda:999", 7, "cuda:999"),
        ("--device cuda -b interpreter", 2, "only the compiled"),
    ] {
        assert_fails(&format!("run - {options}"), LOSS, status, words);
    }
    assert_fails("run - --fill by=0.5", STEP, 3, "cannot hold 0.5");
}

#[test]
fn bench_makes_the_calls_that_it_is_asked_for() {
    let report = output("bench - --calls 7 --threads 1 --profile --size s0=8", LOSS);
    assert!(report.starts_with("<stdin> with s0=8 on cpu, 1 thread\ncompile "), "{report}");
    assert_has(&report, "the median of 7 ");
    assert_has(&report, "reduce_sum, mul");
    assert_has(&output("bench - --seconds 0", STEP), "the median of 1 ");
}
