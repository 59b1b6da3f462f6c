//! Giving a kernel sizes of its own, which each launch works out from the plan's.
//!
//! Kernels that do the same to pieces of different dynamic sizes then become equal, and are compiled
//! once. An offset that sums the lengths of many pieces becomes one number.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use cranegrad_ir::Symbol;
use cranegrad_ir::poly::Atom;
use indexmap::IndexSet;

use super::index::is_ranged;
use super::{Action, Def, Expr, Index, Kernel, Loop, Stmt, Store, Var};

/// An expression of more symbols than this becomes one size. Smaller ones keep their form, which a
/// back end may learn from.
const MAX_SYMBOLS: usize = 3;

impl Kernel {
    /// Renumbers the symbols as they first appear, and gives what each stands for.
    pub fn parameterise(&mut self) -> Vec<Index> {
        let parameters = Parameters::default();
        parameters.rewrite(&mut self.tasks);
        self.scratch.iter_mut().for_each(|(_, len)| parameters.rewrite(len));
        self.body.iter_mut().for_each(|stmt| parameters.stmt(stmt));
        self.verify("parameterisation");
        parameters.0.into_inner().into_iter().collect()
    }
}

#[derive(Default)]
struct Parameters(RefCell<IndexSet<Index>>);

impl Parameters {
    fn stmt(&self, stmt: &mut Stmt) {
        match stmt {
            Stmt::Loop(outer) => self.each(outer, Self::stmt),
            Stmt::VectorLoop(vector_loop) => self.each(vector_loop, Self::action),
        }
    }

    fn each<T>(&self, Loop { start, end, body, .. }: &mut Loop<T>, item: fn(&Self, &mut T)) {
        [start, end].into_iter().for_each(|bound| self.rewrite(bound));
        body.iter_mut().for_each(|own| item(self, own));
    }

    fn action(&self, action: &mut Action) {
        match action {
            Action::Store(Store { access, .. }) | Action::Prefetch(access) => {
                self.rewrite(&mut access.offset)
            }
            Action::Let(_, Def { expr: Expr::Checked { bound, .. }, .. }) => self.rewrite(bound),
            Action::Let(_, def) => def.expr = def.expr.map(|reg| reg, |index| self.index(index)),
        }
    }

    fn rewrite(&self, index: &mut Index) {
        *index = self.index(index);
    }

    fn index(&self, index: &Index) -> Index {
        if !index.mentions(&|var| !is_ranged(var)) {
            return index.clone();
        }
        // What multiplies each product of loop variables, apart by sign: no symbol may be negative.
        let mut groups = BTreeMap::<(Vec<_>, _), Vec<Index>>::new();
        for term in index.terms() {
            let (moving, fixed): (_, Vec<_>) =
                term.factors().iter().partition(|atom| atom.mentions(&is_ranged));
            let fixed: Index = fixed.into_iter().map(|atom| rebuilt(atom, Index::clone)).product();
            let group = groups.entry((moving, term.coefficient().signum())).or_default();
            group.push(fixed * term.coefficient().abs());
        }
        let terms = groups.into_iter().map(|((moving, sign), parts)| {
            let moving = moving.into_iter().map(|atom| rebuilt(atom, |arg| self.index(arg)));
            moving.product::<Index>() * self.size(parts.into_iter().sum()) * sign
        });
        terms.sum::<Index>() + index.constant()
    }

    /// Rewrites an expression of sizes alone in terms of parameters.
    fn size(&self, size: Index) -> Index {
        let parameter =
            |value| Index::var(Var::Size(Symbol(self.0.borrow_mut().insert_full(value).0 as u32)));
        let mut symbols = BTreeSet::new();
        size.for_each_var(|var| symbols.extend([var]));
        match symbols.len() > MAX_SYMBOLS && size.is_nonnegative() {
            true => parameter(size),
            false => size.substitute(|var| parameter(Index::var(var))),
        }
    }
}

/// `atom`, with each argument passed through `argument`.
fn rebuilt(atom: &Atom<Var>, argument: impl Fn(&Index) -> Index) -> Index {
    match atom {
        Atom::Var(var) => Index::var(*var),
        Atom::Apply(function, args) => {
            Index::apply(*function, argument(&args[0]), argument(&args[1]))
        }
    }
}
