//! Making the calls of a script.

use cranegrad::custom::{Context, CustomOp, Opaque};
use cranegrad::{DType, Error, ErrorKind, Result, Size, Tensor, checkpoint, eval, no_grad, scan};

use super::script::{Binary, Index, Operand, Step, Sum, Unary, View, Write};

/// How the calls are made.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// Each result is computed at once, scans are unrolled, and a hook is a custom op.
    Plain,
    /// Hooks are registered.
    OnTape,
    /// There is no tape for hooks, so each is a custom op.
    Traced,
}

#[derive(Clone)]
pub struct Scope<'a> {
    pub style: Style,
    pub vars: Vec<Tensor>,
    pub numbers: &'a [Tensor],
    pub indices: &'a [Tensor],
    pub batch: Size,
}

impl Scope<'_> {
    pub fn run(&mut self, steps: &[Step]) -> Result<()> {
        for step in steps {
            let results = self.call(step)?;
            self.vars.extend(results);
            if self.style == Style::Plain {
                eval(&self.vars)?;
            }
        }
        Ok(())
    }

    fn operand(&self, operand: Operand) -> Result<Tensor> {
        match operand {
            Operand::Var(var) => Ok(self.vars[var].clone()),
            Operand::Number(number) => Ok(self.numbers[number].clone()),
            Operand::Batch => self.batch.to_tensor(),
        }
    }

    fn call(&self, step: &Step) -> Result<Vec<Tensor>> {
        let vars = &self.vars;
        let result = match *step {
            Step::View(kind, x) => view(kind, &vars[x])?,
            Step::Unary(kind, x) => unary(kind, &vars[x])?,
            Step::Binary(kind, x, other) => binary(kind, &vars[x], self.operand(other)?)?,
            Step::To(dtype, x) => vars[x].to(dtype)?,
            Step::Sum(kind, x, dim) => match kind {
                Sum::Total => vars[x].sum(&[dim], false)?,
                Sum::Running => vars[x].cumsum(dim)?,
                Sum::Largest => vars[x].max(dim, true)?.0,
                Sum::Gram => vars[x].matmul(&vars[x].transpose(0, -1)?)?,
            },
            Step::Cat(a, b) => Tensor::cat([&vars[a], &vars[b]], 0)?,
            Step::Index(kind, x, dim, list) => {
                let picked = vars[x].index_select(dim, &self.indices[list])?;
                match kind {
                    Index::Select => picked,
                    Index::Add => vars[x].index_add(dim, &self.indices[list], &picked)?,
                }
            }
            Step::Write { kind, target, source, is_tracked } => {
                let (target, source) = (&vars[target], self.operand(source)?);
                let write = || match kind {
                    Write::Add => target.add_(&source),
                    Write::Mul => target.mul_(&source),
                    Write::Copy => target.copy_(&source),
                };
                return if is_tracked { write() } else { no_grad(write) }.map(|_| Vec::new());
            }
            Step::Ensure(x, limit) => {
                let holds = vars[x].gt(self.operand(limit)?)?.logical_not()?;
                if self.style == Style::Plain && holds.to_vec::<bool>()?.contains(&false) {
                    return Err(Error::new(ErrorKind::Argument, "it is too large"));
                }
                return vars[x].ensure(&holds, "it is too large").map(|_| Vec::new());
            }
            Step::Hooked(kind, x, factor) => {
                let seen = view(kind, &vars[x])?;
                if self.style != Style::OnTape {
                    return ScaleGradient(factor).call([seen]);
                }
                if seen.requires_grad() {
                    seen.register_hook(move |gradient| gradient.mul(factor).map(Some))?;
                }
                seen
            }
            Step::Opaque(factor, x) => return Scale(factor).call([&vars[x]]),
            Step::Checkpoint(ref body, result) => {
                let inner = || Ok(self.within(&[], body)?.swap_remove(result));
                if self.style == Style::Plain { inner()?.copied()? } else { checkpoint(inner)? }
            }
            Step::Scan { init, xs, ref body, next, output } => {
                let step = |carry: &Tensor, row: &Tensor| {
                    let inner = self.within(&[carry.clone(), row.clone()], body)?;
                    Ok((inner[next].copied()?, inner[output].copied()?))
                };
                let (last, stacked) = match self.style == Style::Plain && vars[xs].size(0)? > 0 {
                    true => unrolled(&vars[init], &vars[xs], step)?,
                    false => scan(&vars[init], &vars[xs], step)?,
                };
                return Ok(vec![last, stacked]);
            }
        };
        Ok(vec![result])
    }

    /// All the variables of a `body` that starts with these and `params`.
    fn within(&self, params: &[Tensor], body: &[Step]) -> Result<Vec<Tensor>> {
        let is_traced = self.style != Style::Plain || params.iter().any(|x| eval(x).is_err());
        let style = if is_traced { Style::Traced } else { Style::Plain };
        let mut inner = Scope { style, vars: [&self.vars[..], params].concat(), ..self.clone() };
        inner.run(body).map(|()| inner.vars)
    }
}

fn unrolled(
    init: &Tensor,
    xs: &Tensor,
    step: impl Fn(&Tensor, &Tensor) -> Result<(Tensor, Tensor)>,
) -> Result<(Tensor, Tensor)> {
    // A scan reads these once, whatever its steps then write.
    let (mut carry, rows, mut outputs) = (init.copied()?, xs.copied()?.unbind(0)?, Vec::new());
    for row in rows {
        let (next, output) = step(&carry, &row)?;
        if (next.dtype(), next.shape()) != (carry.dtype(), carry.shape()) {
            return Err(Error::new(ErrorKind::Shape, "the carry has changed"));
        }
        carry = next;
        outputs.push(output);
    }
    Ok((carry, Tensor::stack(outputs, 0)?))
}

fn view(kind: View, x: &Tensor) -> Result<Tensor> {
    match kind {
        View::Transpose => x.transpose(0, -1),
        View::Half(dim) => {
            let size = x.size(dim)?;
            x.narrow(dim, &size / 2, &size - &size / 2)
        }
        View::EveryOther(dim) => x.slice(dim, 0, x.size(dim)?, 2),
        View::Nothing(dim) => x.narrow(dim, 0, 0),
        View::Last(dim) => x.select(dim, -1),
        View::Unsqueeze => x.unsqueeze(0),
        View::Expand => x.expand([Size::from(2)].into_iter().chain(x.sizes())),
        View::Detach => x.detach(),
        View::Flatten => x.reshape([x.numel()]),
        View::Contiguous => x.contiguous(),
    }
}

fn unary(kind: Unary, x: &Tensor) -> Result<Tensor> {
    match kind {
        Unary::Neg => x.neg(),
        Unary::Relu => x.relu(),
        Unary::Square => x.square(),
        Unary::Sign => x.sign(),
        Unary::Copied => x.copied(),
        Unary::Flip => x.flip(&[0]),
        Unary::Sqrt => x.sqrt(),
        Unary::Tanh => x.tanh(),
    }
}

fn binary(kind: Binary, x: &Tensor, other: Tensor) -> Result<Tensor> {
    match kind {
        Binary::Add => x.add(other),
        Binary::Sub => x.sub(other),
        Binary::Mul => x.mul(other),
        Binary::Maximum => x.maximum(other),
        Binary::ClampMin => x.clamp_min(other),
        Binary::MaskedFill => x.masked_fill(&x.gt(0)?, other),
        Binary::Where => x.r#where(&x.gt(0)?, other),
        Binary::Remainder => x.remainder(other),
        Binary::Div => x.div(other),
    }
}

/// What a hook does, as an op.
struct ScaleGradient(f64);

impl CustomOp for ScaleGradient {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(inputs.to_vec())
    }

    fn backward(&self, _: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(grads[0].mul(self.0)?)])
    }
}

struct Scale(f64);

impl Scale {
    fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let scaled = x.to(DType::F64)?.as_slice::<f64>()?.iter().map(|x| x * self.0).collect();
        Tensor::from_vec(scaled, x.shape())?.to(x.dtype())
    }
}

impl CustomOp for Scale {
    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        Ok(Some(Opaque::default().output_like(&inputs[0]).pure()))
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![self.apply(&inputs[0])?])
    }

    fn backward(&self, _: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(self.apply(&grads[0])?)])
    }
}
