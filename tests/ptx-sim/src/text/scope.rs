//! The names in a kernel, and the kernel as it is built.
//!
//! A register or a variable takes room only once an instruction names it.

use std::collections::HashMap;

use crate::error::{Error, ErrorKind, Result};
use crate::inst::{Inst, Op, Reg};
use crate::memory::Space;
use crate::module::{Kernel, Register, Variable};
use crate::types::Type;

pub(super) struct Scope<'a, 'm> {
    pub kernel: Kernel,
    module_variables: &'m [Variable],
    own_variables: Vec<Variable>,
    /// Registers that are declared alone, or are part of a range and have been used.
    named: HashMap<&'a str, (Type, Option<Reg>)>,
    /// `%r<8>`, by its prefix.
    ranges: HashMap<&'a str, (Type, u32)>,
    unnamed: HashMap<Register, Reg>,
    labels: HashMap<&'a str, usize>,
    /// Each branch, with the label that it goes to.
    branches: Vec<(usize, &'a str)>,
}

impl<'a, 'm> Scope<'a, 'm> {
    pub fn new(name: &str, module_variables: &'m [Variable]) -> Self {
        let registers = vec![Register::Constant(0)];
        Scope {
            kernel: Kernel { name: name.to_owned(), registers, ..Kernel::default() },
            module_variables,
            own_variables: Vec::new(),
            named: HashMap::new(),
            ranges: HashMap::new(),
            unnamed: HashMap::from([(Register::Constant(0), Reg::ZERO)]),
            labels: HashMap::new(),
            branches: Vec::new(),
        }
    }

    pub fn declare_register(&mut self, name: &'a str, ty: Type) -> Result<()> {
        self.check_unique(name)?;
        self.named.insert(name, (ty, None));
        Ok(())
    }

    pub fn declare_registers(&mut self, prefix: &'a str, count: u32, ty: Type) -> Result<()> {
        let repeated = self.ranges.insert(prefix, (ty, count)).is_some();
        let overlaps = |name: &&str| {
            split_number(name).is_some_and(|(start, number)| start == prefix && number < count)
        };
        if repeated || self.named.keys().any(overlaps) {
            Err(declared_twice(prefix))
        } else {
            Ok(())
        }
    }

    pub fn declare_variable(&mut self, variable: Variable) -> Result<()> {
        self.check_unique(&variable.name)?;
        if variable.space == Space::Param {
            self.kernel.variables.push(variable.clone());
        }
        self.own_variables.push(variable);
        Ok(())
    }

    /// Puts a label on the next instruction.
    pub fn declare_label(&mut self, name: &'a str) -> Result<()> {
        self.check_unique(name)?;
        self.labels.insert(name, self.kernel.insts.len());
        Ok(())
    }

    fn check_unique(&self, name: &str) -> Result<()> {
        let taken = self.named.contains_key(name)
            || self.in_range(name).is_some()
            || self.labels.contains_key(name)
            || self.own_variables.iter().any(|variable| variable.name == name);
        if taken { Err(declared_twice(name)) } else { Ok(()) }
    }

    fn in_range(&self, name: &str) -> Option<Type> {
        let (prefix, number) = split_number(name)?;
        self.ranges.get(prefix).filter(|range| number < range.1).map(|range| range.0)
    }

    pub fn register(&mut self, name: &'a str) -> Option<(Reg, Type)> {
        let ty = match self.named.get(name) {
            Some(&(ty, Some(reg))) => return Some((reg, ty)),
            Some(&(ty, None)) => ty,
            None => self.in_range(name)?,
        };
        let reg = add(&mut self.kernel, Register::Named(name.to_owned()));
        self.named.insert(name, (ty, Some(reg)));
        Some((reg, ty))
    }

    /// The one register that starts out as `contents`.
    pub fn holding(&mut self, contents: Register) -> Reg {
        *self.unnamed.entry(contents).or_insert_with_key(|it| add(&mut self.kernel, it.clone()))
    }

    pub fn constant(&mut self, bits: u64) -> Reg {
        self.holding(Register::Constant(bits))
    }

    /// The literal that `reg` stands for, if it stands for one.
    pub fn constant_in(&self, reg: Reg) -> Option<u64> {
        match self.kernel.registers[reg.index()] {
            Register::Constant(bits) => Some(bits),
            _ => None,
        }
    }

    /// Where results that nothing reads go.
    pub fn sink(&mut self) -> Reg {
        self.holding(Register::Named("_".to_owned()))
    }

    /// The space of a variable, and a register that holds an address `offset` bytes into it.
    pub fn address_of(&mut self, name: &str, offset: u64) -> Result<(Space, Reg)> {
        let mut visible = self.own_variables.iter().chain(self.module_variables);
        let variable = visible.find(|it| it.name == name).ok_or_else(|| undeclared(name))?;
        let space = variable.space;
        let contents = if space == Space::Global {
            let globals = self.module_variables.iter().filter(|it| it.space == space);
            Register::Global { index: globals.take_while(|it| it.name != name).count(), offset }
        } else {
            let aliases = self.module_variables.iter().filter(|it| are_aliases(it, variable));
            let align = aliases.map(|it| it.align).fold(variable.align, usize::max);
            let address = place(&mut self.kernel, Variable { align, ..variable.clone() })?;
            Register::Constant(address.wrapping_add(offset))
        };
        Ok((space, self.holding(contents)))
    }

    /// Notes that the next instruction is a branch to `label`, which may come later.
    pub fn branch_to(&mut self, label: &'a str) {
        self.branches.push((self.kernel.insts.len(), label));
    }

    pub fn finish(mut self, line: u32) -> Result<Kernel> {
        self.kernel.insts.push(Inst { op: Op::Exit, guard: None, line });
        for (index, label) in self.branches {
            if let Inst { op: Op::Branch { target, .. }, line, .. } = &mut self.kernel.insts[index]
            {
                let missing = || Error { line: Some(*line), ..undeclared(label) };
                *target = *self.labels.get(label).ok_or_else(missing)?;
            }
        }
        Ok(self.kernel)
    }
}

fn add(kernel: &mut Kernel, register: Register) -> Reg {
    kernel.registers.push(register);
    Reg(kernel.registers.len() as u32 - 1)
}

/// Every `.extern .shared` array is the same memory.
fn are_aliases(a: &Variable, b: &Variable) -> bool {
    a.bytes.is_none() && b.bytes.is_none()
}

/// The address that `variable` will have, which is added to the kernel if it is new there.
fn place(kernel: &mut Kernel, variable: Variable) -> Result<u64> {
    let Variable { space, bytes, align, .. } = variable;
    let is_same = |it: &Variable| it.name == variable.name || are_aliases(it, &variable);
    let index = kernel.variables_in(space).position(is_same);
    let index = index.unwrap_or_else(|| {
        kernel.variables.push(variable);
        kernel.variables_in(space).count() - 1
    });
    space.place(index, bytes.unwrap_or(0), align)
}

/// Splits `%r12` into `%r` and 12.
fn split_number(name: &str) -> Option<(&str, u32)> {
    let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let digits = &name[prefix.len()..];
    let number = digits.parse().ok().filter(|_| digits == "0" || !digits.starts_with('0'))?;
    Some((prefix, number))
}

pub(super) fn declared_twice(name: &str) -> Error {
    ErrorKind::Syntax.because(format!("`{name}` is declared twice"))
}

pub(super) fn undeclared(name: &str) -> Error {
    ErrorKind::Syntax.because(format!("`{name}` is not declared"))
}
