//! The traces of one function, and the choice among them.

use std::any::type_name;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::signature::Signature;
use super::{Args, visit_call};
use crate::error::Result;
use crate::runtime::activity;
use crate::runtime::cache::Cache;
use crate::tensor::Tensor;
use crate::tensor::pattern::SymbolValues;
use crate::tensor::trace::{self, Recording, Size, Symbols};
use crate::tensor::tree::Visitor;

/// How many traces one function keeps. The one used least recently is freed first.
const MAX_TRACES: usize = 64;

pub(crate) struct TraceCache<T> {
    entries: Cache<(Signature, T)>,
    has_evicted: AtomicBool,
}

/// A trace that serves a call, and the values of its symbols in that call.
pub(crate) type Found<T> = (Arc<(Signature, T)>, SymbolValues);

impl<T> TraceCache<T> {
    pub fn new() -> Self {
        TraceCache { entries: Cache::new(MAX_TRACES), has_evicted: false.into() }
    }

    /// The trace for which `bind` gives the values of the symbols, unless it may be out of date.
    pub fn find(&self, bind: impl Fn(&(Signature, T)) -> Option<SymbolValues>) -> Option<Found<T>> {
        self.entries.find(bind).filter(|(entry, _)| entry.0.environment.doubt().is_none())
    }

    /// The trace that serves `call`, or else a new one from `make`. `F` is the function, for explanations.
    pub fn find_or_insert<F>(
        &self,
        call: &Visitor,
        make: impl FnOnce() -> Result<(Signature, T)>,
    ) -> Result<Found<T>> {
        let doubted = match self.entries.find(|(signature, _)| signature.bind(call)) {
            Some(found) if let Some(doubt) = found.0.0.environment.doubt() => Some((found, doubt)),
            Some(found) => return Ok(found),
            None => None,
        };
        let (mut signature, value) = make()?;
        signature.environment.settle();
        match doubted {
            Some((found, _)) if found.0.0.environment.is_confirmed_by(&signature.environment) => {
                return Ok(found);
            }
            Some(((old, _), doubt)) => {
                activity::note_recompile(format!("{}: {doubt}", type_name::<F>()));
                self.entries.evict(|entry| std::ptr::eq(entry, &*old));
            }
            // Another thread has traced the same meanwhile. To share its trace saves compiling twice.
            None if let Some(found) = self.entries.find(|(other, _)| other.bind(call)) => {
                return Ok(found);
            }
            None => self.explain(type_name::<F>(), &signature),
        }
        // A trace that uses a replaced tensor would keep it alive.
        self.entries.evict(|(signature, _)| signature.environment.is_replaced());
        let sizes = signature.examples.clone();
        Ok((self.entries.insert((signature, value)), sizes))
    }

    /// Runs `body` in a new outermost trace, for the widest signature that `args` call for.
    pub fn trace<R>(
        &self,
        args: &impl Args,
        body: impl FnOnce(Vec<Tensor>, Vec<Size>) -> Result<(Vec<Tensor>, R)>,
    ) -> Result<(Signature, Recording<R>)> {
        let _span = tracing::debug_span!("trace").entered();
        let call = Visitor::naming(|visitor| visit_call(args, visitor));
        let (entries, leaves) = (self.entries.entries(), call.leaves.clone());
        let mut signature = Signature::generalise(call, entries.iter().map(|entry| &entry.0));
        let symbols = Arc::new(Symbols::new(signature.examples.to_vec()));
        let sizes = signature.sizes().map(|size| Size::new(size, Some(&symbols))).collect();
        let (recording, environment) = trace::with_environment(leaves.clone(), || {
            trace::record(symbols.clone(), signature.params(), |params| body(params, sizes))
        });
        let recording = recording?;
        tracing::debug!(instructions = recording.graph.insts().len(), "traced a function");
        signature.guards = symbols.guards();
        signature.environment = environment;
        signature.sharing = signature.sharing_among(&leaves);
        Ok((signature, recording))
    }

    /// Notes why nothing served the calls of `signature`.
    fn explain(&self, function: &str, signature: &Signature) {
        let entries = self.entries.entries();
        // Of equally near traces, the most recent is taken.
        let nearest =
            entries.iter().rev().map(|entry| entry.0.changes_to(signature)).min_by_key(Vec::len);
        if let Some(changes) = nearest.filter(|changes| !changes.is_empty()) {
            let was_full =
                self.has_evicted.fetch_or(entries.len() == MAX_TRACES, Ordering::Relaxed);
            let evicted = if was_full { " (older programs have been evicted)" } else { "" };
            activity::note_recompile(format!("{function}: {}{evicted}", changes.join("; ")));
        }
    }
}
