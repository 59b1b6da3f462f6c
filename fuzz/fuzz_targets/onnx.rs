//! No file makes the importer panic, and a model that loads traces to a valid graph, or gives a user's error.

#![no_main]

use cranegrad::onnx::{Dim, Model, Port, Tensors};
use cranegrad::{ErrorKind, Result, Tensor, jit};

const OPEN_SIZE: usize = 3;

fn input(port: &Port) -> Result<(String, Tensor)> {
    let dims = port.shape.as_deref().unwrap_or_default();
    let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { OPEN_SIZE };
    // One element, broadcast, so that a huge declared shape takes no memory.
    let mut tensor = Tensor::zeros([0; 0], port.dtype)?.expand(dims.iter().map(size))?;
    for (position, _) in (0..).zip(dims).filter(|(_, dim)| matches!(dim, Dim::Open(_))) {
        tensor = tensor.independent(position)?;
    }
    Ok((port.name.clone(), tensor))
}

/// It is not run, as a model may loop for ever.
fn trace(bytes: &[u8]) -> Result<()> {
    let model = Model::from_bytes(bytes)?;
    let inputs = model.inputs().iter().map(input).collect::<Result<Tensors>>()?;
    let graph = jit(|inputs: &Tensors| model.forward(inputs)).graph(&inputs)?;
    assert_eq!(graph.verify(), Ok(()), "\n{graph}");
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(error) = trace(bytes) {
        assert!(!matches!(error.kind(), ErrorKind::Internal | ErrorKind::Panic), "{error}");
    }
});
