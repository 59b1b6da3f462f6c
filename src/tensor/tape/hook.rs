//! Gradient hooks. In a graph, hooks are the hand-written backward of a call that changes nothing.

use std::sync::{Arc, Mutex};

use cranegrad_ir::{Builder, Call, CallKind, Callee, Op, Type};

use crate::error::Result;
use crate::runtime::lock;
use crate::tensor::Tensor;
use crate::tensor::trace::{self, Derivative};

type Hook = dyn Fn(&Tensor) -> Result<Option<Tensor>> + Send + Sync;

#[derive(Default)]
pub(super) struct Hooks(Mutex<Vec<Arc<Hook>>>);

impl Hooks {
    pub fn add(&self, hook: Arc<Hook>) {
        lock(&self.0).push(hook);
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }

    pub fn clear(&self) {
        let hooks = std::mem::take(&mut *lock(&self.0));
        drop(hooks);
    }

    /// Passes `gradient` through each hook in turn.
    pub fn run(&self, gradient: Tensor) -> Result<Tensor> {
        let hooks = lock(&self.0).clone();
        hooks.iter().try_fold(gradient, |gradient, hook| {
            let replaced = trace::as_user(|| hook(&gradient)).and_then(|new| match new {
                Some(new) => new.with_type(gradient.ty(), "the new gradient")?.copied(),
                None => Ok(gradient.clone()),
            });
            replaced.map_err(|error| error.within("hook", [gradient.describe()]))
        })
    }

    /// The call that runs the hooks, if there are any, on the cotangent of a value of the type `ty`.
    pub fn call(&self, ty: &Type) -> Option<Op> {
        let hooks = Some(lock(&self.0).clone()).filter(|hooks| !hooks.is_empty())?;
        let hooks = Hooks(hooks.into());
        let backward = move |_, _: &[usize], mut operands: Vec<Tensor>| {
            Ok(vec![hooks.run(operands.remove(0))?])
        };
        let handler = Arc::new(Derivative(Box::new(backward)));
        let callee = Callee { name: "hook".into(), handler: Some(handler), ..Callee::default() };
        let mut b = Builder::new();
        let x = b.param(ty.clone());
        let kind = CallKind::Traced { body: b.finish([x]), outputs: 1, saved: Vec::new() };
        Some(Op::Call(Arc::new(Call { callee, kind })))
    }
}
