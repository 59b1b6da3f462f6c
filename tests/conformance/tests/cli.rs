//! The runner's verdicts, on tiny suites that the tests write.

#[path = "../../support/process.rs"]
mod process;

use std::fs;
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

/// The vectors that cases can name.
const TENSORS: [(&str, [f32; 2]); 5] = [
    ("x", [2.0, 3.0]),
    ("ones", [1.0, 1.0]),
    ("x²", [4.0, 9.0]),
    ("2x", [4.0, 6.0]),
    ("3x²", [12.0, 27.0]),
];

fn folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// Writes a suite into a folder of its own.
fn suite(name: &str, cases: &[Value]) -> PathBuf {
    let path = folder(name).join("suite.jsonl");
    fs::write(&path, cases.iter().map(|case| format!("{case}\n")).collect::<String>()).unwrap();
    let bytes = TENSORS.map(|(key, values)| (key, values.map(f32::to_le_bytes).concat()));
    let view = |bytes| TensorView::new(Dtype::F32, vec![2], bytes).unwrap();
    let file = safetensors::serialize(bytes.iter().map(|(key, bytes)| (key, view(bytes))), None);
    fs::write(path.with_extension("safetensors"), file.unwrap()).unwrap();
    path
}

/// The exit code, and all that was printed.
fn run(options: &[&str], path: &Path) -> (i32, String) {
    run_with(&[], options, path)
}

fn run_with(variables: &[(&str, &str)], options: &[&str], path: &Path) -> (i32, String) {
    let mut command = process::command(env!("CARGO_BIN_EXE_conformance"));
    command.envs(variables.iter().copied());
    // What a step allocates grows with the threads that help.
    command.env("RAYON_NUM_THREADS", "2");
    let output = command.args(options).arg(path).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

fn case(steps: Value) -> Value {
    json!({
        "id": "case", "tol": 1e-6, "steps": steps,
        "inputs": [{ "name": "x", "tensor": "x", "grad": true }],
    })
}

/// A case that squares `x`, and expects the tensors with these keys.
fn square(output: &str, gradient: &str) -> Value {
    let mut case =
        case(json!([{ "op": "square", "args": { "input": { "ref": "x" } }, "out": ["y"] }]));
    case["outputs"] = json!([{ "name": "y", "tensor": output, "cotangent": "ones" }]);
    case["grads"] = json!({ "x": gradient });
    case
}

/// A case that expects an error from `op` along `dim` of the tensor named `input`.
fn refusal(op: &str, input: &str, dim: i64) -> Value {
    let args = json!({ "input": { "ref": input }, "dim": dim });
    let mut case = case(json!([{ "op": op, "args": args, "out": ["y"] }]));
    case["error"] = "index".into();
    case
}

#[test]
fn right_answers_pass_in_each_mode() {
    let path = suite("right", &[square("x²", "2x"), refusal("softmax", "x", 1)]);
    for mode in ["jit", "interpreter", "tape", "split"] {
        let outcome = run(&["--mode", mode], path.parent().unwrap());
        assert_eq!(outcome, (0, "2 passed, 0 failed\n".into()));
    }
    assert_eq!(run(&["--every", "2"], &path), (0, "1 passed, 0 failed\n".into()));
}

#[test]
fn wrong_values_are_named() {
    let (code, text) = run(&[], &suite("wrong", &[square("2x", "2x"), square("x²", "x²")]));
    let expected = "\
        FAIL case: output y: element 1 is 9.0, want 6.0 (1 of 2 differ)\n\
        FAIL case: gradient of x: element 1 is 6.0, want 9.0 (1 of 2 differ)\n\
        0 passed, 2 failed\n";
    assert_eq!((code, &*text), (1, expected));
}

#[test]
fn only_the_engine_can_pass_an_error_case() {
    let cases =
        [refusal("levitate", "x", 1), refusal("softmax", "z", 1), refusal("softmax", "x", 0)];
    let (code, text) = run(&[], &suite("refusals", &cases));
    assert_eq!(code, 1);
    for reason in
        ["`levitate` is not supported", "z is not defined", "it ran", "0 passed, 3 failed"]
    {
        assert!(text.contains(reason), "{text}");
    }
}

#[test]
fn a_gradient_flows_through_another_input_of_the_same_step() {
    let [x, y, z, total] = ["x", "y", "z", "total"].map(|name| json!({ "ref": name }));
    let mut case = case(json!([
        { "op": "square", "args": { "input": x }, "out": ["y"] },
        { "op": "mul", "args": { "input": x, "other": y }, "out": ["z"] },
        { "op": "sum", "args": { "input": z, "dims": [0], "keepdim": false }, "out": ["total"] },
        { "op": "grad", "args": { "output": total, "inputs": [x, y] }, "out": ["dx", "dy"] },
    ]));
    case["outputs"] = json!([{ "name": "dx", "tensor": "3x²" }, { "name": "dy", "tensor": "x" }]);
    assert_eq!(run(&[], &suite("grad", &[case])), (0, "1 passed, 0 failed\n".into()));
}

#[test]
fn a_gradient_sees_writes_through_views_and_does_not_repeat_them() {
    let of = |op: &str, input: &str, more: Value, out: &str| {
        let mut step = json!({ "op": op, "args": more, "out": [out] });
        step["args"]["input"] = json!({ "ref": input });
        step
    };
    let view = |input, out| of("view", input, json!({ "shape": [2] }), out);
    let times_x = |op, input, out| of(op, input, json!({ "other": { "ref": "x" } }), out);
    let sum = |input, out| of("sum", input, json!({ "dims": [0], "keepdim": false }), out);
    let grad = |output: &str, input: &str, out: &str| {
        let args = json!({ "output": { "ref": output }, "inputs": [{ "ref": input }] });
        json!({ "op": "grad", "args": args, "out": [out] })
    };
    let giving = |want: &str, steps: &[Value]| {
        let mut case = case(steps.into());
        case["outputs"] = json!([{ "name": "slope", "tensor": want }]);
        case
    };

    // After these steps `y` is `x²`, which no step gives by that name.
    let squared = [of("clone", "x", json!({}), "y"), view("y", "v"), times_x("mul_", "v", "w")];
    let then = |want, steps: &[Value]| giving(want, &[&squared, steps].concat());
    let through_base = then("2x", &[sum("y", "total"), grad("total", "x", "slope")]);
    let by_written =
        then("x", &[times_x("mul", "v", "z"), sum("z", "total"), grad("total", "y", "slope")]);
    let twice = then(
        "2x",
        &[
            times_x("mul", "y", "cube"),
            sum("cube", "total"),
            grad("total", "x", "3x²"),
            of("div", "3x²", json!({ "other": 3.0 }), "x²"),
            sum("x²", "second"),
            grad("second", "x", "slope"),
        ],
    );
    let mut into_input = giving(
        "2x",
        &[
            view("buffer", "v"),
            times_x("mul_", "buffer", "w"),
            times_x("mul", "v", "z"),
            sum("z", "total"),
            grad("total", "x", "slope"),
        ],
    );
    let inputs = into_input["inputs"].as_array_mut().unwrap();
    inputs.push(json!({ "name": "buffer", "tensor": "ones" }));
    into_input["after"] = json!({ "buffer": "x" });

    let path = suite("grad-writes", &[through_base, by_written, twice, into_input]);
    for mode in ["jit", "interpreter", "tape", "split"] {
        assert_eq!(run(&["--mode", mode], &path), (0, "4 passed, 0 failed\n".into()), "{mode}");
    }
}

#[test]
fn a_path_without_suites_is_an_error() {
    let empty = folder("empty");
    assert!(matches!(run(&[], &empty), (2, text) if text.contains("no suite")));
    assert!(matches!(run(&[], &empty.join("absent")), (2, text) if text.contains("absent")));
}

#[test]
fn arguments_that_fit_no_command_are_refused() {
    let path = suite("usage", &[square("x²", "2x")]);
    let cases: [(&[&str], _); 7] = [
        (&["--mode", "fast"], "'fast'"),
        (&["--device", "gpu"], "'gpu'"),
        (&["--every", "0"], "'0'"),
        (&["--dynamic"], "--bench|--profile"),
        (&["--bench", "--profile"], "cannot be used with"),
        (&["--bench", "--every", "2"], "cannot be used with"),
        (&["--bench", "other.jsonl"], "too many paths"),
    ];
    for (options, complaint) in cases {
        let (code, text) = run(options, &path);
        assert!(code == 2 && text.contains(complaint), "{options:?}: {text}");
    }
}

#[test]
fn the_simulator_is_a_mode_or_a_device() {
    let path = suite("simulated", &[square("x²", "2x")]);
    for line in ["--mode ptx-sim", "--device ptx-sim --mode jit"] {
        let options: Vec<_> = line.split(' ').chain(["--arch", "sm_80", "--inspect"]).collect();
        let folder = folder("stages");
        fs::remove_dir_all(&folder).unwrap();
        let (code, text) = run(&[&options[..], &[path.to_str().unwrap()]].concat(), &folder);
        assert_eq!(code, 0, "{text}");
        let read = |entry: std::io::Result<fs::DirEntry>| fs::read_to_string(entry?.path());
        let mut stages = fs::read_dir(folder).unwrap().map(read);
        assert!(stages.any(|stage| stage.unwrap().contains(".target sm_80")), "{line}");
    }
}

#[test]
fn a_benchmark_times_only_right_answers() {
    let (code, text) = run(&["--bench"], &suite("bench", &[square("x²", "2x")]));
    let answer: Value = serde_json::from_str(&text).unwrap();
    assert!(code == 0 && answer["ok"] == true);
    assert!(["first_ms", "median_ms"].iter().all(|key| answer[key].as_f64() > Some(0.0)));

    let (code, text) = run(&["--bench"], &suite("bench-wrong", &[square("x", "2x")]));
    assert!(code == 1 && text.starts_with("{\"ok\":false}\n"), "{text}");
}

#[test]
fn a_benchmark_has_variants_and_a_profile() {
    let path = suite("variants", &[square("x²", "2x")]);
    let (code, text) = run(&["--variants"], &path);
    let answer: Value = serde_json::from_str(&text).unwrap();
    assert!(code == 0 && answer["dynamic_ms"].is_f64() && answer["one_thread_ms"].is_f64());

    let (code, text) = run(&["--dynamic", "--threads", "3", "--profile"], &path);
    assert!(code == 0 && text.contains("GB/s") && text.contains("square"), "{text}");
    assert!(matches!(run(&["--threads", "0"], &path), (2, text) if text.contains("threads")));
}

#[test]
fn a_warm_step_allocates_no_buffer() {
    // Megabytes of intermediates, and a small result.
    let args = |input: &str, more: Value| {
        let mut args = json!({ "input": { "ref": input } });
        args.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        args
    };
    let mut case = case(json!([
        { "op": "expand", "args": args("x", json!({ "shape": [250_000, 2] })), "out": ["wide"] },
        { "op": "cumsum", "args": args("wide", json!({ "dim": 0 })), "out": ["sums"] },
        { "op": "select", "args": args("sums", json!({ "dim": 0, "index": 1 })), "out": ["y"] },
    ]));
    case["outputs"] = json!([{ "name": "y", "tensor": "2x" }]);
    let (code, text) = run(&["--bench"], &suite("warm", &[case]));
    let answer: Value = serde_json::from_str(&text).expect(&text);
    assert!(code == 0 && answer["peak_mb"].as_f64() > Some(1.0), "{text}");
    assert!(answer["warm_kb"].as_f64() < Some(8.0), "{text}");
}

#[cfg(target_os = "linux")]
#[test]
fn the_driver_is_called_as_nvidia_defines_it_and_a_fault_costs_one_case() {
    let mut root = square("x²", "2x");
    root["steps"][0]["op"] = "sqrt".into();
    let right = square("x²", "2x");
    let path = suite("driver", &[right.clone(), root.clone(), right.clone(), root, right]);
    let built = std::env::current_exe().unwrap().with_file_name("libstand_in_libcuda.so");
    fs::copy(built, path.with_file_name("libcuda.so.1")).unwrap();
    let found = ("LD_LIBRARY_PATH", path.parent().unwrap().to_str().unwrap());
    let on_gpu = |variable, every| {
        run_with(&[found, variable], &["--mode", "cuda", "--every", every], &path)
    };

    let faulty = ("STAND_IN_FAULTS_ON", "sqrt");
    assert_eq!(on_gpu(faulty, "2"), (0, "3 passed, 0 failed\n".into()));
    let (code, text) = on_gpu(faulty, "1");
    assert!(code == 1 && text.ends_with("\n3 passed, 2 failed\n"), "{text}");
    for words in ["CUDA_ERROR_ILLEGAL_ADDRESS, error 700", "until the process restarts"] {
        assert_eq!(text.matches(words).count(), 2, "{text}");
    }

    let (code, text) = on_gpu(("STAND_IN_IS_STUB", "1"), "1");
    assert!(code == 2 && text.contains("error 34") && text.contains("a toolkit's stub"), "{text}");
}
