//! Proving that a plan's index arithmetic is exact, for the sizes of a run.
//!
//! Generated code wraps at 64 bits. That does no harm to the sums and products of an offset: the graph's
//! conditions put its true value within the buffer, and so the wrapped one is the true one. But a
//! quotient, a minimum or a comparison of a wrapped number is wrong. So whatever goes into one of those
//! must be shown to fit, for every value of the loops' variables.

use cranegrad_ir::poly::{Atom, Function};
use smallvec::SmallVec;

use super::{Epilogue, Plan, Prologue, Step, evaluate};
use crate::error::{Result, ensure};
use crate::lower::loops::{Action, Def, Expr, Index, Kernel, Loop, Stmt, Var};

impl Plan {
    /// Checks all that depends on the symbols alone. A run is in bounds only if this passes.
    pub fn check_sizes(&self, symbols: &[i64]) -> Result<()> {
        self.interface.check(symbols)?;
        for step in self.steps.iter().flat_map(Step::parts) {
            let proof = match step {
                Step::Launch(launch) if !launch.is_due(symbols)? => Some(()),
                Step::Launch(launch) => {
                    let sizes = launch.sizes.iter().map(|size| evaluate(size, symbols));
                    let sizes = sizes.collect::<Result<SmallVec<[_; 8]>>>()?;
                    Intervals::new(&sizes).kernel(&self.kernels[launch.kernel])
                }
                Step::Matmul(matmul) => matmul.epilogue.iter().try_for_each(|own| {
                    Intervals::new(symbols).each_element(&matmul.extents(), &own.actions)
                }),
                // Rust code works out the offsets of these, with checked arithmetic.
                Step::TiledGroup(_) | Step::Composite(_) | Step::Loop(_) | Step::Call(_) => {
                    Some(())
                }
            };
            let is_exact = |Prologue { extents, actions, .. }: &Prologue| {
                Intervals::new(symbols).each_element(extents, actions)
            };
            let proof = proof.and_then(|()| step.prologues().into_iter().try_for_each(is_exact));
            ensure!(proof.is_some(), Shape, "with the sizes {symbols:?}, an offset may overflow");
        }
        // A static plan was verified at its only sizes when it was made.
        if cfg!(debug_assertions) && !symbols.is_empty() {
            self.verify_at("fusion", symbols);
        }
        Ok(())
    }
}

/// The lowest and the highest value of something.
type Interval = [i128; 2];

/// What is known of the variables. Each method gives `None` if something may overflow.
struct Intervals<'a> {
    sizes: &'a [i64],
    /// The highest value of each variable in scope that is no size.
    highest: SmallVec<[(Var, i128); 8]>,
}

impl Intervals<'_> {
    fn new(sizes: &[i64]) -> Intervals<'_> {
        Intervals { sizes, highest: SmallVec::new() }
    }

    /// Notes that `var` stays below `end`.
    fn declare(&mut self, var: Var, end: &Index) -> Option<()> {
        let [_, end] = self.interval(end)?;
        self.highest.push((var, (end - 1).max(0)));
        Some(())
    }

    fn kernel(&mut self, kernel: &Kernel) -> Option<()> {
        self.declare(Var::Task, &kernel.tasks)?;
        self.block(&kernel.body)
    }

    /// Follows the `actions` of a prologue or an epilogue.
    fn each_element(&mut self, extents: &[Index; 3], actions: &[Action]) -> Option<()> {
        for (var, extent) in Epilogue::POSITION.into_iter().zip(extents) {
            self.declare(var, extent)?;
        }
        actions.iter().try_for_each(|action| self.action(action))
    }

    fn block(&mut self, stmts: &[Stmt]) -> Option<()> {
        stmts.iter().try_for_each(|stmt| match stmt {
            Stmt::Loop(outer) => self.within(outer, |bounds| bounds.block(&outer.body)),
            Stmt::VectorLoop(vector_loop) => self.within(vector_loop, |bounds| {
                vector_loop.body.iter().try_for_each(|action| bounds.action(action))
            }),
        })
    }

    fn within<T>(
        &mut self,
        Loop { var, start, end, .. }: &Loop<T>,
        body: impl FnOnce(&mut Self) -> Option<()>,
    ) -> Option<()> {
        let outer = self.highest.len();
        self.interval(start)?;
        self.declare(*var, end)?;
        body(self)?;
        self.highest.truncate(outer);
        Some(())
    }

    fn action(&mut self, action: &Action) -> Option<()> {
        match action {
            Action::Let(reg, Def { expr: Expr::Checked { bound, .. }, .. }) => {
                self.declare(Var::Data(*reg), bound)
            }
            Action::Let(_, Def { expr: Expr::Index(index), .. }) => self.interval(index).map(drop),
            _ => action.access().map_or(Some(()), |access| self.offset(&access.offset)),
        }
    }

    /// An offset may wrap, but not the arguments of its functions.
    fn offset(&self, offset: &Index) -> Option<()> {
        if offset.is_undefined() {
            return None;
        }
        let atoms = offset.terms().iter().flat_map(|term| term.factors());
        let mut functions = atoms.filter(|atom| matches!(atom, Atom::Apply(..)));
        functions.try_for_each(|atom| self.atom(atom).map(drop))
    }

    /// The values of `index`, if they all fit in `i64`.
    fn interval(&self, index: &Index) -> Option<Interval> {
        if index.is_undefined() {
            return None;
        }
        let mut sum = [i128::from(index.constant()); 2];
        for term in index.terms() {
            let mut product = [i128::from(term.coefficient()); 2];
            for atom in term.factors() {
                product = extremes(product, self.atom(atom)?, i128::checked_mul)?;
            }
            sum = [sum[0].checked_add(product[0])?, sum[1].checked_add(product[1])?];
        }
        sum.iter().all(|&end| i64::try_from(end).is_ok()).then_some(sum)
    }

    fn atom(&self, atom: &Atom<Var>) -> Option<Interval> {
        match atom {
            Atom::Var(Var::Size(symbol)) => Some([(*self.sizes.get(symbol.0 as usize)?).into(); 2]),
            Atom::Var(var) => Some([0, self.highest.iter().rfind(|(own, _)| own == var)?.1]),
            Atom::Apply(function, args) => {
                extremes(self.interval(&args[0])?, self.interval(&args[1])?, |a, b| {
                    Some(match function {
                        Function::Div => a.div_euclid(b.max(1)),
                        Function::Min => a.min(b),
                        Function::Max => a.max(b),
                    })
                })
            }
        }
    }
}

/// The values of a `function` that is monotonic in each argument.
fn extremes(
    [a, b]: Interval,
    [c, d]: Interval,
    function: impl Fn(i128, i128) -> Option<i128>,
) -> Option<Interval> {
    let corners = [function(a, c)?, function(a, d)?, function(b, c)?, function(b, d)?];
    Some([corners.into_iter().min()?, corners.into_iter().max()?])
}
