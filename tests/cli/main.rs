//! The `cranegrad` binary, as a user runs it.

mod derivatives;
mod emit;
#[path = "../support/process.rs"]
mod process;
mod run;
mod text;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

const LOSS: &str = "cranegrad-ir 1
graph(%x: f32[s0, 3], %w: f32[3]) {
  %rows: f32[s0, 3] = broadcast %w
  %scaled: f32[s0, 3] = mul %x, %rows
  %square: f32[s0, 3] = mul %scaled, %scaled
  %loss: f32[1, 1] = reduce.sum %square dims=[0, 1]
  return %loss
}
";

/// The result of its call needs a clone.
const ALIASED: &str = r#"cranegrad-ir 1
graph(%x: f32[2, 2], %v: f32[4]) {
  %y: f32[4] = call "Flat"(%x) outputs=1 saved=[] graph(%x: f32[2, 2]) {
    %y: f32[4] = reshape %x
    return %y
  }
  write %y, %v
  return %y
}
"#;

/// The operand of its call needs a contiguous copy.
const OPAQUE: &str = r#"cranegrad-ir 1
graph(%x: f32[2, 3]) {
  %t: f32[3, 2] = permute %x dims=[1, 0]
  %y: f32[3, 2] = opaque "Kernel"(%t) needs=[contiguous]
  return %y
}
"#;

const SCAN: &str = r#"cranegrad-ir 1
graph(%h: f16[2], %xs: f16[s0, 2]) {
  %last: f16[2] = scan "scan"(%h, %xs) length=s0 carries=1 xs=1 graph(%h: f16[2], %x: f16[2]) {
    %sum: f16[2] = add %h, %x
    %next: f16[2] = tanh %sum
    return %next
  }
  return %last
}
"#;

struct Outcome {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

/// The binary with these `arguments`, which hold no spaces, and a pipe for each stream.
fn command(arguments: &str) -> Command {
    let mut command = process::command(env!("CARGO_BIN_EXE_cranegrad"));
    command.args(arguments.split_whitespace()).current_dir(path("")).env_remove("RUST_LOG");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn outcome(command: &mut Command, input: impl AsRef<[u8]>) -> Outcome {
    let mut child = command.spawn().unwrap();
    // It may have stopped before it read anything.
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|x| String::from_utf8(x).unwrap());
    Outcome { status: output.status.code(), stdout, stderr }
}

/// The standard output of a command that must succeed.
#[track_caller]
fn output(arguments: &str, input: &str) -> String {
    let Outcome { status, stdout, stderr } = outcome(&mut command(arguments), input);
    assert_eq!(status, Some(0), "{arguments}: {stderr}");
    stdout
}

/// Asserts that a command ends with `expected`, and says `words` on standard error.
#[track_caller]
fn assert_fails(arguments: &str, input: impl AsRef<[u8]>, expected: i32, words: &str) {
    let Outcome { status, stderr, .. } = outcome(&mut command(arguments), input);
    assert!(
        status == Some(expected) && stderr.contains(words),
        "{arguments}: {status:?}, {stderr}"
    );
}

#[track_caller]
fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "no `{words}` in:\n{text}");
}

/// Of a file in the directory where commands run.
fn path(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name)
}

#[test]
fn every_command_has_help_with_examples() {
    assert_has(&output("--help", ""), "Exit status:");
    for name in ["check", "opt", "grad", "run", "emit", "gradcheck", "bench"] {
        assert_has(
            &output(&format!("{name} --help"), ""),
            &format!("Examples:\n  cranegrad {name} "),
        );
        assert_fails(name, "", 2, "Usage:");
    }
}

#[test]
fn a_reader_that_has_gone_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let Outcome { status, stderr, .. } = outcome(command("opt -").stdout(writer), LOSS);
    assert_eq!((status, &stderr[..]), (Some(0), ""));
}

#[test]
fn logs_appear_only_when_asked_for() {
    let log = |flags: &str, filter: &str| {
        outcome(command(&format!("emit loops - {flags}")).env("RUST_LOG", filter), LOSS).stderr
    };
    assert_eq!(log("", "") + &log("", "cranegrad=info"), "");
    for once in [log("-v", "off"), log("", "cranegrad::program=debug")] {
        assert!(
            once.contains("compiled a program kernels=") && !once.contains("simplify"),
            "{once}"
        );
    }
    assert_has(&log("-vv", ""), "pass=\"simplify\"");
}
