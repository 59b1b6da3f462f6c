//! Straight-line code in which no expression is computed twice.

use cranegrad_ir::{BinaryOp, CompareOp, DType};
use indexmap::IndexSet;

use super::{Access, Action, Class, Def, Expr, Index, Reg, Shift, Store, Var};

/// Definitions in dependency order; register `n` is the `n`th. Equal loads are merged too, so the
/// code must not store to what it loads.
#[derive(Clone, Debug, Default)]
pub(crate) struct Body(IndexSet<Def>);

impl Body {
    pub fn push(&mut self, class: Class, expr: Expr) -> Reg {
        Reg(self.0.insert_full(Def { class, expr }).0 as u32)
    }

    pub fn load(&mut self, dtype: DType, access: Access) -> Reg {
        self.push(Class::of(dtype), Expr::Load(access))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn class(&self, reg: Reg) -> Class {
        self.0[reg.index()].class
    }

    /// The bits of `reg`, if it is a constant.
    pub fn constant_bits(&self, reg: Reg) -> Option<u64> {
        if let Expr::Const(bits) = self.0[reg.index()].expr { Some(bits) } else { None }
    }

    pub fn defs(&self) -> impl Iterator<Item = &Def> {
        self.0.iter()
    }

    pub fn loads(&self) -> impl Iterator<Item = &Access> {
        self.exprs()
            .filter_map(|expr| if let Expr::Load(access) = expr { Some(access) } else { None })
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.0.iter().map(|def| &def.expr)
    }

    /// Copies `other` and its `stores` into this body, and gives the stores. `index` rewrites each
    /// index, and `known` may supply a register in place of an expression.
    pub fn import(
        &mut self,
        other: &Body,
        stores: &[Store],
        index: impl Fn(&Index) -> Index,
        known: impl Fn(&Expr) -> Option<Reg>,
    ) -> Vec<Store> {
        let rewrite = |regs: &[Reg], old: &Index| {
            let new = index(old);
            if !new.mentions(&|var| matches!(var, Var::Data(_))) {
                return new;
            }
            new.substitute(|var| match var {
                Var::Data(reg) => Index::var(Var::Data(regs[reg.index()])),
                _ => Index::var(var),
            })
        };
        let mut regs: Vec<Reg> = Vec::with_capacity(other.len());
        for Def { class, expr } in &other.0 {
            let expr = expr.map(|reg| regs[reg.index()], |old| rewrite(&regs, old));
            regs.push(known(&expr).unwrap_or_else(|| self.push(*class, expr)));
        }
        let import = |store: &Store| {
            let mut store = store.clone();
            store.access.offset = rewrite(&regs, &store.access.offset);
            store.value = regs[store.value.index()];
            store
        };
        stores.iter().map(import).collect()
    }

    /// The definitions, with each of `stores` as soon as it can be, which keeps few registers live.
    pub fn into_actions(self, mut stores: Vec<Store>) -> Vec<Action> {
        stores.sort_by_key(|store| store.needs().max());
        let mut stores = stores.into_iter().peekable();
        let mut actions = Vec::new();
        for (reg, def) in (0..).map(Reg).zip(self.0) {
            actions.push(Action::Let(reg, def));
            while let Some(store) = stores.next_if(|store| store.needs().max() == Some(reg)) {
                actions.push(Action::Store(store));
            }
        }
        actions
    }
}

/// Shorthands, mostly for arithmetic on the bits of an `f32`.
impl Body {
    pub fn int(&mut self, bits: u32) -> Reg {
        self.push(Class::I32, Expr::Const(bits.into()))
    }

    pub fn float(&mut self, value: f32) -> Reg {
        self.push(Class::F32, Expr::Const(value.to_bits().into()))
    }

    pub fn with_int(&mut self, op: BinaryOp, x: Reg, constant: u32) -> Reg {
        let constant = self.int(constant);
        self.binary(op, x, constant)
    }

    pub fn exceeds(&mut self, x: Reg, limit: u32) -> Reg {
        let limit = self.int(limit);
        self.compare(CompareOp::Lt, limit, x)
    }

    pub fn binary(&mut self, op: BinaryOp, a: Reg, b: Reg) -> Reg {
        self.push(self.class(a), Expr::Binary(op, [a, b]))
    }

    pub fn compare(&mut self, op: CompareOp, a: Reg, b: Reg) -> Reg {
        self.push(Class::Bool, Expr::Compare(op, [a, b]))
    }

    pub fn select(&mut self, condition: Reg, a: Reg, b: Reg) -> Reg {
        self.push(self.class(a), Expr::Select([condition, a, b]))
    }

    pub fn shift(&mut self, shift: Shift, x: Reg, amount: u32) -> Reg {
        self.push(Class::I32, Expr::Shift(shift, x, amount))
    }

    pub fn bitcast(&mut self, x: Reg) -> Reg {
        let class = if self.class(x) == Class::F32 { Class::I32 } else { Class::F32 };
        self.push(class, Expr::Bitcast(x))
    }
}
