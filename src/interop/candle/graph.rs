//! One call, as nodes of candle's graph.
//!
//! A custom op has at most three inputs and one output, so a call takes several:
//!
//! ```text
//! tracked input ─► inlet ─┐               ┌─► outlet: a float output
//! tracked input ─► inlet ─┴─ cat ─► hub ──┴─► outlet: a float output
//! ```
//!
//! The tensors between them are small stand-ins. Going backward, an outlet deposits its cotangent, the hub
//! runs the compiled backward and deposits the gradients, and each inlet claims its own. What flows along the
//! edges is the ticket of each deposit, in a place of its own among zeros, so it survives candle's sums. Thus
//! nothing large is copied, and passes over one graph cannot mix, though they overlap or fail halfway.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use candle_core::op::BackpropOp;
use candle_core::{CpuStorage, CustomOp1, Device, Layout, Result, Shape, Storage, Tensor};

use super::storage::{Storages, adopt};
use super::{is_tracked, wrap};
use crate::ErrorKind;
use crate::interop::adapter::{self, Filled, refusal};
use crate::interop::host::Saved;

type Contents = (CpuStorage, Shape);

/// The tensors of `outputs`, with the floats joined to the graph of the tracked `inputs`.
pub fn attach(inputs: &[&Tensor], outputs: Vec<Filled>, saved: Saved) -> Result<Vec<Tensor>> {
    let outputs = outputs.into_iter().map(adopt).collect::<Result<Vec<_>>>()?;
    if saved.gradients().is_empty() {
        return Ok(outputs.into_iter().map(untracked).collect());
    }
    let (cotangents, gradients) = (Deposits::shared(), Deposits::shared());
    let tracked = inputs.iter().filter(|input| is_tracked(input));
    let inlets =
        tracked.map(|input| inlet(input, gradients.clone())).collect::<Result<Vec<_>>>()?;

    let count = outputs.len();
    let inputs = inputs.iter().copied().cloned().collect();
    let call = CandleCall { inputs, saved, cotangents: cotangents.clone(), gradients };
    let inlets = Tensor::cat(&inlets, 0)?;
    let hub = node(&inlets, stand_in(count), move |_, tickets| call.backward(tickets))?;

    let outlet = |(number, contents): (usize, Contents)| {
        use CpuStorage::{BF16, F16, F32, F64};
        if !matches!(contents.0, F16(_) | BF16(_) | F32(_) | F64(_)) {
            return Ok(untracked(contents));
        }
        let cotangents = cotangents.clone();
        node(&hub, contents, move |_, cotangent| {
            let mut tickets = vec![NO_TICKET; count];
            // A deposit that held the graph, and was never claimed, would keep both for ever.
            tickets[number] = cotangents.deposit(cotangent.detach());
            Tensor::new(tickets, &Device::Cpu)
        })
    };
    outputs.into_iter().enumerate().map(outlet).collect()
}

/// What the hub holds.
struct CandleCall {
    inputs: Vec<Tensor>,
    saved: Saved,
    cotangents: Arc<Deposits<Tensor>>,
    gradients: Arc<Deposits<Filled>>,
}

impl CandleCall {
    /// Takes the tickets of the cotangents, and gives those of the gradients.
    fn backward(&self, tickets: &Tensor) -> Result<Tensor> {
        let claim =
            |ticket| (ticket != NO_TICKET).then(|| self.cotangents.claim(ticket)).transpose();
        let cotangents = tickets.to_vec1()?.into_iter().map(claim).collect::<Result<Vec<_>>>()?;

        let locked = Storages::new(self.inputs.iter().chain(cotangents.iter().flatten()));
        let mut inputs = locked.views().map_err(wrap)?;
        let mut given = inputs.split_off(self.inputs.len()).into_iter();
        let cotangents: Vec<_> =
            cotangents.iter().map(|own| own.as_ref().and_then(|_| given.next())).collect();
        let gradients = adapter::backward(&self.saved, &inputs, &cotangents).map_err(wrap)?;
        let tickets = gradients.into_iter().map(|gradient| self.gradients.deposit(gradient));
        Tensor::from_iter(tickets, &Device::Cpu)
    }
}

fn inlet(input: &Tensor, gradients: Arc<Deposits<Filled>>) -> Result<Tensor> {
    node(input, stand_in(1), move |input, ticket| {
        let gradient = gradients.claim(ticket.get(0)?.to_scalar()?)?;
        // Off the graph, the gradient would pass for a constant, and a second derivative would be wrong.
        node(input, adopt(gradient)?, |input, _| {
            let ty = format!("{}{:?}", input.dtype().as_str(), input.dims());
            let cause = format!(
                "the gradient of an input {ty} has no gradient of its own: detach it, or use `grad` in the function"
            );
            Err(wrap(refusal(ErrorKind::Gradient, cause)))
        })
    })
}

fn stand_in(len: usize) -> Contents {
    (CpuStorage::F64(vec![0.0; len]), len.into())
}

fn untracked((storage, shape): Contents) -> Tensor {
    Tensor::from_storage(Storage::Cpu(storage), shape, BackpropOp::none(), false)
}

/// A tensor of `contents`. `backward` takes `parent` and the tensor's gradient, and gives that of `parent`.
fn node(
    parent: &Tensor,
    contents: Contents,
    backward: impl Fn(&Tensor, &Tensor) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Tensor> {
    parent.apply_op1(GraphOp { contents: Mutex::new(Some(contents)), backward })
}

struct GraphOp<F> {
    contents: Mutex<Option<Contents>>,
    backward: F,
}

impl<F: Fn(&Tensor, &Tensor) -> Result<Tensor>> CustomOp1 for GraphOp<F> {
    fn name(&self) -> &'static str {
        "cranegrad"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<Contents> {
        lock(&self.contents).take().ok_or_else(|| fault("a node ran twice"))
    }

    fn bwd(&self, parent: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        (self.backward)(parent, gradient).map(Some)
    }
}

/// What candle's sum gives for an output that the pass did not reach.
const NO_TICKET: f64 = 0.0;

/// Values on their way between two nodes. One that is never claimed is freed with the graph.
struct Deposits<T>(Mutex<(u64, HashMap<u64, T>)>);

impl<T> Deposits<T> {
    fn shared() -> Arc<Self> {
        Arc::new(Deposits(Mutex::default()))
    }

    fn deposit(&self, value: T) -> f64 {
        let (last_ticket, values) = &mut *lock(&self.0);
        *last_ticket += 1;
        values.insert(*last_ticket, value);
        *last_ticket as f64
    }

    fn claim(&self, ticket: f64) -> Result<T> {
        lock(&self.0).1.remove(&(ticket as u64)).ok_or_else(|| fault("a gradient was lost"))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn fault(cause: &str) -> candle_core::Error {
    wrap(refusal(ErrorKind::Internal, cause.into()))
}
