//! The inputs and sizes that a plan may be run with.

use cranegrad_ir::{Condition, Graph, Preconditions, Scalar, Type};
use indexmap::IndexSet;
use smallvec::SmallVec;

use crate::error::{IrResult, Result, ensure, error};
use crate::runtime::memory::{Array, Layout};

/// What a plan assumes of its inputs and sizes. Its offsets are in bounds only if all of it holds.
pub(crate) struct Interface {
    pub inputs: Vec<(Type, Layout)>,
    /// Only so many of the first inputs may be overwritten.
    pub writable: usize,
    /// How many symbols the graph has. Further ones follow, for each free stride of the inputs in turn.
    pub symbols: usize,
    pub conditions: IndexSet<Condition>,
    /// The graph's dynamic types, which must all be legal.
    pub types: IndexSet<Type>,
    /// The checks on single numbers, which no kernel makes.
    pub preconditions: Option<Preconditions>,
}

impl Interface {
    pub fn of(graph: &Graph, layouts: &[Layout]) -> Interface {
        let types = graph.params().iter().map(|&param| graph.ty(param).clone());
        let inputs = types.zip(layouts.iter().cloned()).collect();
        let (conditions, types, preconditions) = Default::default();
        let (writable, symbols) = (graph.params().len(), graph.symbol_count());
        let mut interface =
            Interface { inputs, writable, symbols, conditions, types, preconditions };
        interface.add_needs_of(graph);
        interface
    }

    /// Also demands what `graph` needs of the same symbols.
    pub fn add_needs_of(&mut self, graph: &Graph) {
        let types = graph.values().map(|value| graph.ty(value));
        self.types.extend(types.filter(|ty| ty.dims_at(&[]).is_none()).cloned());
        self.conditions.extend(graph.conditions());
    }

    /// How many symbols come before the free strides of this input.
    pub(super) fn symbols_before(&self, input: usize) -> usize {
        let layouts = self.inputs.iter().take(input).map(|(_, layout)| layout);
        self.symbols + layouts.flat_map(Layout::free_dims).count()
    }

    /// Checks `inputs` against the types that `sizes` give, and gives the value of every symbol.
    pub fn bind(&self, inputs: &[Array], sizes: &[i64]) -> Result<Vec<i64>> {
        let misfit =
            || error!(Internal, "a program was run on inputs that it was not compiled for");
        let sizes = sizes.get(..self.symbols).filter(|_| inputs.len() == self.inputs.len());
        let mut symbols = sizes.ok_or_else(misfit)?.to_vec();
        for (input, (ty, layout)) in inputs.iter().zip(&self.inputs) {
            let dims = input.dims().iter().map(|&size| Some(size as i64));
            let fits = dims.eq(ty.shape.iter().map(|size| size.at(&symbols)));
            if !fits || input.dtype() != ty.dtype || !input.fits(layout) {
                return Err(misfit());
            }
            symbols.extend(layout.free_dims().map(|dim| input.strides()[dim] as i64));
        }
        Ok(symbols)
    }

    /// Checks the preconditions, for `inputs` that have been bound to these `symbols`.
    pub fn admit(&self, inputs: &[Array], symbols: &[i64]) -> Result<()> {
        let Some(preconditions) = &self.preconditions else { return Ok(()) };
        let element = |&input: &usize| {
            let array = &inputs[input];
            Ok(array.collect(|bits| Scalar::from_bits(bits, array.dtype()))?[0])
        };
        let elements = preconditions.params().iter().map(element);
        preconditions.check(&elements.collect::<Result<SmallVec<[_; 8]>>>()?, symbols).lift()
    }

    /// Checks what depends on the symbols alone.
    pub(super) fn check(&self, symbols: &[i64]) -> Result<()> {
        for condition in &self.conditions {
            ensure!(condition.holds(symbols), Shape, "the sizes {symbols:?} break {condition}");
        }
        for ty in &self.types {
            let is_legal = ty.dims_at(symbols).is_some();
            ensure!(is_legal, Shape, "with the sizes {symbols:?}, {ty} has over 2^48 elements");
        }
        Ok(())
    }
}
