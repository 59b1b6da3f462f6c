//! The arguments of this process, what Linux says of it, and running a case in a process of its own.

#![allow(dead_code, reason = "each benchmark uses its own part")]

use std::process::Command;
use std::{env, fs};

use clap::Parser;

#[derive(Parser)]
struct Options {
    /// Run only the cases that have one of these in their names
    names: Vec<String>,
    #[arg(long, hide = true, num_args = 1..)]
    case: Option<Vec<usize>>,
    // Cargo passes this flag to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

/// A line of `/proc/self/status`, such as `VmRSS`, in megabytes.
pub fn megabytes(name: &str) -> f64 {
    let status = fs::read_to_string("/proc/self/status").expect("this benchmark needs Linux");
    let line = status.lines().find(|line| line.starts_with(name)).expect("a known name");
    number(line, 1) * 1024.0 / 1e6
}

/// How long this thread has run on a core. A busy machine changes that little.
pub fn cpu_seconds() -> f64 {
    // The count is brought up to date when the thread leaves the core.
    std::thread::sleep(std::time::Duration::from_micros(1));
    let times = fs::read_to_string("/proc/thread-self/schedstat");
    number(&times.expect("this benchmark needs Linux"), 0) / 1e9
}

fn number(line: &str, position: usize) -> f64 {
    line.split_whitespace().nth(position).and_then(|word| word.parse().ok()).expect("a number")
}

/// Runs this program again for `case`, and gives the numbers that it prints.
pub fn in_child(case: &[usize]) -> Vec<f64> {
    let mut command = Command::new(env::current_exe().expect("a path"));
    let output = command.arg("--case").args(case.iter().map(usize::to_string)).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).lines().map(|line| number(line, 0)).collect()
}

/// The case that [`in_child`] has started this process for, if it has.
pub fn case() -> Option<Vec<usize>> {
    Options::parse().case
}

/// Whether the command line names no case, or part of this `name`.
pub fn is_chosen(name: &str) -> bool {
    let words = Options::parse().names;
    words.is_empty() || words.iter().any(|word| name.contains(word))
}
