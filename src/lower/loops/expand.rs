//! Replacing calls of maths functions by their formulas.

use super::{Action, Body, Class, Def, Expr, Reg, VectorLoop};
use crate::lower::math::MathFunction;

impl VectorLoop {
    /// Replaces each call that varies by the formula that `formula_of` gives, if it gives one.
    pub fn expand_calls(&mut self, formula_of: impl Fn(MathFunction, Class) -> Option<Body>) {
        let varying = self.varying();
        let mut unused = (self.reg_count() as u32..).map(Reg);
        for action in std::mem::take(&mut self.body) {
            if let Action::Let(result, Def { class, expr: Expr::Call(function, args) }) = &action
                && varying.reg(*result)
                && let Some(formula) = formula_of(*function, *class)
            {
                let mut regs = vec![args[0], args[args.len() - 1]];
                for Def { class, expr } in formula.defs().skip(regs.len()) {
                    let is_last = regs.len() + 1 == formula.len();
                    let reg = if is_last { *result } else { unused.next().expect("endless") };
                    let expr = expr.map(|reg| regs[reg.index()], Clone::clone);
                    self.body.push(Action::Let(reg, Def { class: *class, expr }));
                    regs.push(reg);
                }
            } else {
                self.body.push(action);
            }
        }
    }
}
