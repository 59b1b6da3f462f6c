//! The events that the library logs. It is a test of its own, since the subscriber is the process's.

use std::fmt::Debug;
use std::sync::Mutex;

use cranegrad::cuda::Architecture;
use cranegrad::{Result, Tensor, jit};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Collector;

impl Subscriber for Collector {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("cranegrad")
    }

    fn new_span(&self, span: &Attributes) -> Id {
        LINES.lock().unwrap().push(format!("span {}", span.metadata().name()));
        Id::from_u64(1)
    }

    fn event(&self, event: &Event) {
        let mut line = event.metadata().level().to_string();
        event
            .record(&mut |field: &Field, value: &dyn Debug| line += &format!(" {field}={value:?}"));
        LINES.lock().unwrap().push(line);
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// Asserts that the lines since the last call have these parts, in order.
#[track_caller]
fn assert_logged(parts: &[&str]) {
    let lines = std::mem::take(&mut *LINES.lock().unwrap());
    let mut rest = lines.iter();
    assert!(parts.iter().all(|part| rest.any(|line| line.contains(part))), "{lines:#?}");
}

#[test]
fn only_what_is_done_for_the_first_time_is_logged() -> Result<()> {
    tracing::subscriber::set_global_default(Collector).unwrap();
    let double = jit(|x: &Tensor| x.mul(2));
    let x = Tensor::from_slice(&[1.0_f32, 2.0], [2])?;
    double.call(&x)?;
    assert_logged(&[
        "span trace",
        "DEBUG message=traced a function",
        "span compile",
        "TRACE message=ran a pass pass=\"simplify\"",
        "DEBUG message=compiled a program kernels=1 time=",
    ]);

    double.call(&Tensor::from_slice(&[1.0_f64], [1])?)?;
    assert_logged(&["changed from f32 to f64", "compiled a program"]);

    let on_gpu = x.to_device(simulated_gpu::new(Architecture::Sm80))?;
    double.call(&on_gpu)?;
    assert_logged(&["INFO message=opened a GPU", "DEBUG message=loaded a module"]);

    double.call(&x)?;
    double.call(&on_gpu)?;
    assert_eq!(*LINES.lock().unwrap(), [""; 0]);
    Ok(())
}
