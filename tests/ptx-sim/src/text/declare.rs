//! A module's structure: its variables, its entries and their declarations.

use super::cursor::Cursor;
use super::scope::{Scope, declared_twice};
use super::statement;
use super::target::Target;
use crate::error::{Error, ErrorKind, Result};
use crate::launch::volume;
use crate::memory::Space;
use crate::module::{Kernel, Module, Variable};
use crate::types::{PRED, Type};

const MAX_CONST_BYTES: usize = 64 << 10;

pub(crate) fn parse(text: &str) -> Result<Module> {
    // The assembler refuses them even in comments.
    if let Some(index) = text.lines().position(|line| !line.is_ascii()) {
        let error = ErrorKind::Syntax.because("the text has a character outside ASCII");
        return Err(Error { line: Some(index as u32 + 1), ..error });
    }
    let mut cursor = Cursor::new(text);
    module(&mut cursor)
        .map_err(|error| Error { line: error.line.or(Some(cursor.last_line)), ..error })
}

fn module(cursor: &mut Cursor) -> Result<Module> {
    let target = Target::parse(cursor)?;
    let (mut kernels, mut variables) = (Vec::<Kernel>::new(), Vec::<Variable>::new());
    while !cursor.at_end() {
        let external = !cursor.eat_directive("visible") && cursor.eat_directive("extern");
        let space = match (cursor.dotted("a directive")?, external) {
            ("entry", false) => None,
            ("shared", _) => Some(Space::Shared),
            ("global", false) => Some(Space::Global),
            ("const", false) => Some(Space::Const),
            (other, _) => return Err(unsupported(other)),
        };
        let check_unique = |name: &str| {
            let names =
                kernels.iter().map(|it| &it.name).chain(variables.iter().map(|it| &it.name));
            if names.into_iter().any(|it| it == name) { Err(declared_twice(name)) } else { Ok(()) }
        };
        if let Some(space) = space {
            let variable = variable(cursor, space, external)?;
            check_unique(&variable.name)?;
            cursor.expect(';')?;
            variables.push(variable);
        } else {
            let name = cursor.name()?;
            check_unique(name)?;
            let kernel = entry(cursor, Scope::new(name, &variables), target);
            kernels.push(kernel.map_err(|error| Error { kernel: Some(name.to_owned()), ..error })?);
        }
    }
    let constants = variables.iter().filter(|variable| variable.space == Space::Const);
    if constants.map(|variable| variable.initial.len()).sum::<usize>() > MAX_CONST_BYTES {
        let reason = format!("the constants exceed {MAX_CONST_BYTES} bytes");
        return Err(ErrorKind::OutOfMemory.because(reason));
    }
    variables.retain(|variable| variable.space == Space::Global);
    Ok(Module { kernels, globals: variables.into() })
}

fn entry<'a>(cursor: &mut Cursor<'a>, mut scope: Scope<'a, '_>, target: Target) -> Result<Kernel> {
    if cursor.eat('(') && !cursor.eat(')') {
        separated(cursor, |cursor| {
            cursor.expect_directive("param")?;
            scope.declare_variable(variable(cursor, Space::Param, false)?)
        })?;
        cursor.expect(')')?;
    }
    while let Some(directive) = cursor.eat_dotted() {
        let kernel = &mut scope.kernel;
        match directive {
            "maxntid" => kernel.max_threads = Some(volume(shape(cursor)?)),
            "reqntid" => kernel.required_block = Some(shape(cursor)?),
            "minnctapersm" | "maxnreg" => drop(cursor.count()?),
            other => return Err(unsupported(other)),
        }
        if kernel.max_threads.is_some() && kernel.required_block.is_some() {
            return Err(ErrorKind::Syntax.because("`.maxntid` and `.reqntid` exclude each other"));
        }
    }
    cursor.expect('{')?;
    while !cursor.eat('}') {
        match cursor.eat_dotted() {
            Some(directive) => declaration(cursor, &mut scope, directive)?,
            None => statement::parse(cursor, &mut scope, target)?,
        }
    }
    scope.finish(cursor.last_line)
}

fn declaration<'a>(cursor: &mut Cursor<'a>, scope: &mut Scope<'a, '_>, word: &str) -> Result<()> {
    match word {
        "reg" => {
            let ty = declared_type(cursor)?;
            separated(cursor, |cursor| {
                let name = cursor.name()?;
                if !cursor.eat('<') {
                    return scope.declare_register(name, ty);
                }
                scope.declare_registers(name, cursor.count()?, ty)?;
                cursor.expect('>')
            })?;
        }
        "shared" => scope.declare_variable(variable(cursor, Space::Shared, false)?)?,
        "local" => scope.declare_variable(variable(cursor, Space::Local, false)?)?,
        "pragma" => cursor.skip_string()?,
        other => return Err(unsupported(other)),
    }
    cursor.expect(';')
}

/// Reads what follows the state space: `.align 4 .u32 name[2] = {1, 2}`.
fn variable(cursor: &mut Cursor, space: Space, external: bool) -> Result<Variable> {
    let align = alignment(cursor)?;
    let ty = declared_type(cursor)?;
    if ty == PRED {
        return Err(ErrorKind::Type.because("only a register can be a predicate"));
    }
    // A promise about what a pointer points to, which changes nothing here.
    if space == Space::Param && cursor.eat_directive("ptr") {
        cursor.eat_directive("global");
        alignment(cursor)?;
    }
    let name = cursor.name()?.to_owned();
    let is_array = cursor.eat('[');
    let mut len = Some(1);
    if is_array {
        len = if cursor.starts_with(']') { None } else { Some(cursor.count()? as usize) };
        cursor.expect(']')?;
    }
    let is_initialised = matches!(space, Space::Global | Space::Const);
    let mut initial = Vec::new();
    if is_initialised && cursor.eat('=') {
        initial = initialiser(cursor, ty, is_array)?;
        len = len.or(Some(initial.len() / ty.bytes()));
    }
    let bytes = len.map(|len| len * ty.bytes());
    if bytes.is_none() != external || bytes.is_some_and(|bytes| bytes < initial.len().max(1)) {
        return Err(ErrorKind::Syntax.because(format!("`{name}` cannot have this length")));
    }
    if is_initialised {
        initial.resize(bytes.unwrap_or(0), 0);
    }
    Ok(Variable { name, space, align: align.unwrap_or(ty.bytes()), bytes, initial })
}

fn initialiser(cursor: &mut Cursor, ty: Type, is_array: bool) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut element = |cursor: &mut Cursor| {
        bytes.extend(&cursor.literal(ty)?.to_le_bytes()[..ty.bytes()]);
        Ok(())
    };
    if is_array {
        cursor.expect('{')?;
        separated(cursor, element)?;
        cursor.expect('}')?;
    } else {
        element(cursor)?;
    }
    Ok(bytes)
}

fn alignment(cursor: &mut Cursor) -> Result<Option<usize>> {
    if !cursor.eat_directive("align") {
        return Ok(None);
    }
    match cursor.count()? {
        align if align.is_power_of_two() => Ok(Some(align as usize)),
        _ => Err(ErrorKind::Syntax.because("an alignment must be a power of two")),
    }
}

fn declared_type(cursor: &mut Cursor) -> Result<Type> {
    let name = cursor.dotted("a type")?;
    match Type::named(name) {
        Some(ty) if ty.is_declarable() => Ok(ty),
        Some(ty) => Err(ErrorKind::Type.because(format!("a `{ty}` must be declared as bits"))),
        None => Err(unsupported(name)),
    }
}

/// Reads one to three sizes.
fn shape(cursor: &mut Cursor) -> Result<[u32; 3]> {
    let mut shape = [cursor.count()?, 1, 1];
    for size in &mut shape[1..] {
        if cursor.eat(',') {
            *size = cursor.count()?;
        }
    }
    Ok(shape)
}

/// Reads one or more items with commas between them.
fn separated<'a>(
    cursor: &mut Cursor<'a>,
    mut item: impl FnMut(&mut Cursor<'a>) -> Result<()>,
) -> Result<()> {
    item(cursor)?;
    while cursor.eat(',') {
        item(cursor)?;
    }
    Ok(())
}

fn unsupported(directive: &str) -> Error {
    ErrorKind::Unsupported.because(format!("`.{directive}` is not simulated here"))
}
