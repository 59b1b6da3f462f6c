//! The compiled code of an op, which has nowhere to keep it but a static.

use crate::interop::host::Function;
use crate::runtime::cache::Cache;
use crate::{Result, Tensor};

/// For how many settings a formula keeps its code. That of the one used least recently is freed first.
const MAX_SETTINGS: usize = 16;

/// What an op computes, and a [`Function`] for each recent setting `S` of its constants.
///
/// The body captures nothing, so a program can depend on no constant but the setting that finds it.
pub struct Formula<S> {
    body: fn(S, &[Tensor]) -> Result<Tensor>,
    functions: Cache<(S, Function)>,
}

impl<S: Copy + Eq + Send + Sync + 'static> Formula<S> {
    pub const fn new(body: fn(S, &[Tensor]) -> Result<Tensor>) -> Self {
        Formula { body, functions: Cache::new(MAX_SETTINGS) }
    }

    pub fn with(&self, setting: S) -> Function {
        if let Some((entry, ())) = self.functions.find(|(own, _)| (*own == setting).then_some(())) {
            return entry.1.clone();
        }
        let body = self.body;
        let function = Function::new(move |inputs| Ok(vec![body(setting, inputs)?]));
        self.functions.insert((setting, function.clone()));
        function
    }
}
