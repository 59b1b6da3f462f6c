//! Loops that keep a small result of every step, and must not keep the step.

use cranegrad::{Result, Tensor, jit, no_grad};

/// From the weights and a batch, to what is kept.
pub type Step = fn(&Tensor, &Tensor) -> Result<Tensor>;

pub const STEPS: [(&str, Step); 9] = [
    ("a detached loss", |w, x| trained(w, x)?.detach()),
    ("a loss, after `backward`", trained),
    ("a detached loss, with no `backward`", |w, x| loss(w, x)?.unsqueeze(0)?.detach()),
    ("an unread validation loss", |w, x| no_grad(|| loss(w, x))),
    ("an unread accuracy", |w, x| {
        let logits = x.matmul(w)?;
        let correct = logits.argmax(1, false)?.eq(0)?.sum_all()?;
        descend(w, &logits.square()?.mean_all()?).map(|()| correct)
    }),
    ("unread predictions, while `jit` writes the weights", |w, x| {
        let predictions = no_grad(|| x.select(0, 0)?.matmul(w))?;
        no_grad(|| DECAY.with(|decay| decay.call(w))).map(|()| predictions)
    }),
    ("a copy of part of a batch", |_, x| x.select(0, 0)?.narrow(0, 0, 4)?.copied()),
    ("the positions from `topk`", |_, x| {
        Ok(x.narrow(0, 0, 32)?.flatten(0, 1)?.topk(2, 0, true)?.1)
    }),
    ("an unread sum of a batch from another thread", |_, x| {
        std::thread::scope(|scope| scope.spawn(batch).join().unwrap())?.add(x)?.sum_all()
    }),
];

type Decay = fn(&Tensor) -> Result<()>;

thread_local! {
    static DECAY: cranegrad::Jit<Decay> = jit(|w| w.mul_(0.999).map(drop));
}

/// Gives a function that takes one more `step` each time, on a new batch of 64 KB.
pub fn looping(step: Step) -> Result<impl FnMut() -> Result<Tensor>> {
    let w = Tensor::from_slice(&[0.01_f32; 128 * 16], [128, 16])?.with_grad()?;
    Ok(move || step(&w, &batch()?))
}

fn batch() -> Result<Tensor> {
    Tensor::build([128, 128], |elements: &mut [f32]| {
        elements[0] = 1.0;
        Ok(())
    })
}

fn loss(w: &Tensor, x: &Tensor) -> Result<Tensor> {
    x.matmul(w)?.tanh()?.square()?.mean_all()
}

fn trained(w: &Tensor, x: &Tensor) -> Result<Tensor> {
    let loss = loss(w, x)?;
    descend(w, &loss).map(|()| loss)
}

fn descend(w: &Tensor, loss: &Tensor) -> Result<()> {
    loss.backward()?;
    no_grad(|| w.sub_(w.take_grad().expect("it was used").mul(0.01)?)).map(drop)
}
