//! Timing two things in turn, so that both meet the same noise.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

pub type Fallible<T> = Result<T, Box<dyn std::error::Error>>;
pub type Outcome = Fallible<Row>;

pub struct Row {
    pub case: String,
    pub baseline: &'static str,
    /// Ours and the baseline's, in milliseconds.
    pub times: [f64; 2],
}

const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_millis(250);

/// The median over several rounds of what each contestant measures in a round.
pub fn race(
    mut ours: impl FnMut() -> Fallible<f64>,
    mut baseline: impl FnMut() -> Fallible<f64>,
) -> Fallible<[f64; 2]> {
    let rounds = (0..ROUNDS).map(|_| Ok((ours()?, baseline()?)));
    let times: (Vec<_>, Vec<_>) = rounds.collect::<Fallible<_>>()?;
    Ok([median(times.0), median(times.1)])
}

/// A contestant whose round is the median time of `step`, in milliseconds, once it is warm.
pub fn timed<T>(mut step: impl FnMut() -> cranegrad::Result<T>) -> impl FnMut() -> Fallible<f64> {
    move || {
        step()?;
        let (round, mut times) = (Instant::now(), Vec::new());
        while times.len() < 3 || round.elapsed() < ROUND {
            let start = Instant::now();
            step()?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        Ok(median(times))
    }
}

/// A contestant that `peer.py` runs in PyTorch, with these arguments.
pub fn pytorch(name: &str, sizes: &[usize]) -> Fallible<impl FnMut() -> Fallible<f64> + use<>> {
    let python = std::env::var_os("PYTHON").unwrap_or_else(|| "python3".into());
    let mut child = Command::new(python)
        .args(["-c", include_str!("peer.py"), name, &ROUND.as_secs_f64().to_string()])
        .args(sizes.iter().map(usize::to_string))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let answers = BufReader::new(child.stdout.take().ok_or("no pipe")?);
    let mut peer = Peer { child, answers };
    // Its start must not overlap our first round.
    peer.round()?;
    Ok(move || peer.round())
}

struct Peer {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Peer {
    fn round(&mut self) -> Fallible<f64> {
        writeln!(self.child.stdin.as_ref().ok_or("no pipe")?)?;
        let mut answer = String::new();
        self.answers.read_line(&mut answer)?;
        Ok(answer.trim().parse().map_err(|_| "no answer from PyTorch; set PYTHON")?)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        self.child.wait().ok();
    }
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}
