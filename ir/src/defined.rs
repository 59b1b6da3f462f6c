//! Symbols that data decides.
//!
//! No operand leads from the use of such a symbol to its [`Op::Define`]. So a `define` counts as a check,
//! which no pass drops, and passes keep their order. One in a scan's body holds only within that step.

use std::collections::BTreeSet;

use crate::{Call, Condition, Graph, Inst, Op, Symbol};

impl Op {
    /// Adds the symbols that it defines for the instructions after it.
    pub(crate) fn add_defined(&self, symbols: &mut BTreeSet<Symbol>) {
        match self {
            Op::Define(symbol) => symbols.extend([*symbol]),
            _ => symbols.extend(self.body().iter().flat_map(|body| body.defined_symbols())),
        }
    }
}

impl Graph {
    /// The symbols that it defines, in its calls too, but not in its scans.
    pub fn defined_symbols(&self) -> BTreeSet<Symbol> {
        let mut symbols = BTreeSet::new();
        self.insts().iter().for_each(|inst| inst.op.add_defined(&mut symbols));
        symbols
    }

    /// The symbols whose values it must be given.
    pub fn free_symbols(&self) -> BTreeSet<Symbol> {
        let (mut free, mut defined) = (BTreeSet::new(), BTreeSet::new());
        let sizes = self.params().iter().flat_map(|&param| &self.ty(param).shape);
        sizes.for_each(|size| size.for_each_var(|symbol| free.extend([symbol])));
        for inst in self.insts() {
            inst.op.add_defined(&mut defined);
            let mut own = self.symbols_of(inst);
            if let Some(body) =
                inst.op.as_call().and_then(Call::region).filter(|body| body.has_definitions())
            {
                let given = body.free_symbols();
                body.for_each_symbol(&mut |symbol| {
                    if !given.contains(&symbol) {
                        own.remove(&symbol);
                    }
                });
            }
            free.extend(own.difference(&defined));
        }
        free
    }

    /// Whether a symbol is defined anywhere in it.
    pub fn has_definitions(&self) -> bool {
        self.insts().iter().any(|inst| match inst.op.as_call().and_then(Call::region) {
            Some(body) => body.has_definitions(),
            None => matches!(inst.op, Op::Define(_)),
        })
    }

    /// Those of its [conditions](Graph::conditions) that can be checked before it runs.
    pub(crate) fn conditions_on_entry(&self) -> Vec<Condition> {
        let (defined, mut conditions) = (self.defined_symbols(), self.conditions());
        conditions.retain(|condition| !condition.mentions(|symbol| defined.contains(&symbol)));
        conditions
    }

    /// The symbols that `inst` mentions, in its attributes, its regions or the types of its results.
    #[doc(hidden)]
    pub fn symbols_of(&self, inst: &Inst) -> BTreeSet<Symbol> {
        let mut symbols = BTreeSet::new();
        let mut note = |symbol| symbols.extend([symbol]);
        let sizes = inst.results.iter().flat_map(|&result| &self.ty(result).shape);
        sizes.for_each(|size| size.for_each_var(&mut note));
        inst.op.for_each_symbol(&mut note);
        symbols
    }
}
