//! The nesting limits of `docs/limits.md`, on the stack of Windows' main thread. What is at a limit works,
//! and what is past it, by one or by far, is refused. An overflow ends the whole run.
//!
//! Frames are largest without optimisation, so CI also runs these tests that way, and in release.

mod chains;
mod files;
#[path = "../support/mod.rs"]
mod support;
mod text;
mod transforms;
mod trees;
#[path = "../onnx/writer.rs"]
#[allow(dead_code, reason = "only graphs are needed")]
mod writer;

use std::panic::resume_unwind;
use std::thread;

const STACK: usize = 1 << 20;

/// A depth that no recursion would survive.
const FAR: usize = 50_000;

fn on_a_small_stack<R: Send>(body: impl FnOnce() -> R + Send) -> R {
    thread::scope(|scope| {
        let name = thread::current().name().expect("a test's thread has its name").to_owned();
        let builder = thread::Builder::new().name(name).stack_size(STACK);
        let thread = builder.spawn_scoped(scope, body).unwrap();
        thread.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}
