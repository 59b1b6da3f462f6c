//! Maths functions over consecutive elements, for the loops that cannot hold their formulas.
//!
//! Each formula is compiled once, as a kernel that all programs share. Compiling a copy for each call
//! made the first run of a chain of 32 sines take 1.4 times as long with AVX2, and 6 times without.

use std::ptr::null_mut;
use std::slice::from_raw_parts;
use std::sync::OnceLock;

use cranegrad_ir::Symbol;

use super::code::CompiledKernels;
use super::machine::Machine;
use crate::error::{Error, Result};
use crate::lower::loops::{
    Access, Action, Body, Class, Def, Expr, Index, Kernel, Memory, Reg, Stmt, Store, Var,
    VectorLoop,
};
use crate::lower::math::{self, MathFunction};
use crate::lower::thresholds::Thresholds;

/// The variable of a shared kernel's loop.
pub(super) const ELEMENT: Var = Var::Loop(u32::MAX - 1);
/// How many large angles are taken at a time.
const ANGLES: usize = 64;

/// One function in one precision.
pub(super) struct SharedFunction {
    function: MathFunction,
    /// The formula's kernel. `Pow` of `F64` comes from a library and has none, nor has `Rem` without FMA.
    code: Option<CompiledKernels>,
    trig_limit: f64,
    /// For a sine or a cosine of `F32`, that of `F64`, which takes the larger angles.
    wider: Option<&'static SharedFunction>,
    /// Sets `out[i]` to the function of `x[i]` and `y[i]`. `out` must overlap neither.
    pub apply: unsafe extern "C" fn(&Self, out: *mut u8, x: *mut u8, y: *mut u8, len: usize),
}

/// Whether the CPU leaves `function` to a library, for some arguments or for all.
pub(super) fn needs_library(function: MathFunction, class: Class) -> bool {
    use MathFunction::{Cos, Pow, Rem, Sin};
    matches!((function, class), (Sin | Cos | Rem, _) | (Pow, Class::F64))
}

/// The largest angle whose sine and cosine come from their formulas.
pub(super) fn trig_limit(class: Class, machine: &Machine) -> f64 {
    math::trig_limit(class, machine.isa.has_native_fma())
}

impl SharedFunction {
    /// `machine` must be the same at each call.
    pub fn get(function: MathFunction, class: Class, machine: &Machine) -> Result<&'static Self> {
        const COUNT: usize = MathFunction::Rem as usize + 1;
        static ALL: [[OnceLock<Result<SharedFunction>>; COUNT]; 2] =
            [const { [const { OnceLock::new() }; COUNT] }; 2];
        let cell = &ALL[usize::from(class.is_wide())][function as usize];
        cell.get_or_init(|| Self::new(function, class, machine)).as_ref().map_err(Error::clone)
    }

    fn new(function: MathFunction, class: Class, machine: &Machine) -> Result<Self> {
        let mut code = None;
        let is_library_pow = (function, class) == (MathFunction::Pow, Class::F64);
        if !is_library_pow
            && let Some(formula) = math::formula(function, class, machine.isa.has_native_fma())
        {
            let kernel = kernel(function, class, formula);
            let named = [(&kernel, format!("{function:?} of {}", class.dtype()))];
            let verify = |stage: &str, _: &Kernel, rewritten: &Kernel| rewritten.verify(stage);
            code = Some(CompiledKernels::compile(named, &Thresholds::REAL, machine, verify, None)?);
        }
        let apply = if class.is_wide() { apply_to_doubles } else { apply_to_singles };
        let is_trig = matches!(function, MathFunction::Sin | MathFunction::Cos);
        let wider =
            (is_trig && class == Class::F32).then(|| Self::get(function, Class::F64, machine));
        let (trig_limit, wider) = (trig_limit(class, machine), wider.transpose()?);
        Ok(Self { function, code, trig_limit, wider, apply })
    }

    /// The sines or cosines of those among the first `len` of `angles` that are beyond the limit.
    fn of_large(&self, mut angles: [f64; ANGLES], len: usize) -> [f64; ANGLES] {
        let Some(wider) = self.wider else {
            let exact = if self.function == MathFunction::Sin { libm::sin } else { libm::cos };
            return angles
                .map(|angle| if angle.abs() > self.trig_limit { exact(angle) } else { 0.0 });
        };
        let (mut results, x) = ([0.0; ANGLES], angles[..len].as_mut_ptr().cast());
        // SAFETY: the arrays are apart, and each has at least `len` elements.
        unsafe { (wider.apply)(wider, results.as_mut_ptr().cast(), x, x, len) };
        results
    }
}

/// Stores the formula of buffers 1 and 2 to buffer 0. Its one size is the number of elements.
fn kernel(function: MathFunction, class: Class, formula: Body) -> Kernel {
    let element = |number| Access { memory: Memory::Buffer(number), offset: Index::var(ELEMENT) };
    let define = |number, expr| Action::Let(Reg(number), Def { class, expr });
    let body = vec![
        define(0, Expr::Load(element(1))),
        define(1, Expr::Load(element(2))),
        define(2, Expr::Call(function, [Reg(0), Reg(1)].into())),
        Action::Store(Store { access: element(0), value: Reg(2), combine: None }),
    ];
    let end = Index::var(Var::Size(Symbol(0)));
    let mut vector_loop = VectorLoop { var: ELEMENT, start: 0.into(), end, body };
    vector_loop.expand_calls(|_, _| Some(formula.clone()));
    Kernel {
        buffers: vec![class.dtype(); 3],
        overwriting: Vec::new(),
        contended: Vec::new(),
        scratch: Vec::new(),
        tasks: 1.into(),
        body: vec![Stmt::VectorLoop(vector_loop)],
    }
}

macro_rules! apply {
    ($name:ident, $float:ty) => {
        unsafe extern "C" fn $name(
            own: &SharedFunction,
            out: *mut u8,
            x: *mut u8,
            y: *mut u8,
            len: usize,
        ) {
            if let Some(code) = &own.code {
                // SAFETY: each buffer has `len` elements, and the kernel has no scratch and no check.
                unsafe {
                    code.entry(0)([out, x, y].as_ptr(), &(len as i64), null_mut(), 0, 0, null_mut())
                };
            }
            // SAFETY: `x` has `len` elements, and does not overlap `out`.
            let xs: &[$float] = unsafe { from_raw_parts(x.cast(), len) };
            // SAFETY: `y` has `len` elements, and does not overlap `out`.
            let ys: &[$float] = unsafe { from_raw_parts(y.cast(), len) };
            let out = out.cast::<$float>();
            // SAFETY: `out` has `len` elements, and each `at` is below that.
            let set = |at: usize, value: $float| unsafe { out.add(at).write(value) };
            let is_large = |angle: $float| angle.abs() > own.trig_limit as $float;
            match own.function {
                MathFunction::Rem => {
                    let limit =
                        if own.code.is_some() { math::QUOTIENT_LIMIT as $float } else { 0.0 };
                    let is_done =
                        |x: $float, y: $float| (x.abs() < y.abs() * limit) & y.is_finite();
                    if !xs.iter().zip(ys).fold(true, |all, (&x, &y)| all & is_done(x, y)) {
                        let left = (0..len).filter(|&at| !is_done(xs[at], ys[at]));
                        left.for_each(|at| set(at, xs[at] % ys[at]));
                    }
                }
                // The platform's `pow`: `libm`'s is 200 ulp out for some huge powers of values near one.
                MathFunction::Pow if own.code.is_none() => {
                    (0..len).for_each(|at| set(at, xs[at].powf(ys[at])))
                }
                // A fold vectorises; `any`, which can stop early, does not.
                MathFunction::Sin | MathFunction::Cos
                    if xs.iter().fold(false, |any, &x| any | is_large(x)) =>
                {
                    for (first, xs) in (0..).step_by(ANGLES).zip(xs.chunks(ANGLES)) {
                        let angles =
                            std::array::from_fn(|at| xs.get(at).map_or(0.0, |&x| x.into()));
                        let results = own.of_large(angles, xs.len());
                        for at in (0..xs.len()).filter(|&at| is_large(xs[at])) {
                            set(first + at, results[at] as $float);
                        }
                    }
                }
                _ => {}
            }
        }
    };
}

apply!(apply_to_singles, f32);
apply!(apply_to_doubles, f64);
