//! Cases in the layout of ONNX's own tests: a `model.onnx`, and folders of `input_N.pb` and `output_N.pb`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cranegrad::onnx::{Model, Port, Tensors};
use cranegrad::{DType, ErrorKind, Tensor, profile};
use prost::Message;
use serde::Deserialize;
use serde_json::json;

use crate::check::surviving_panics;
use crate::failure::{Context, Result, fail};
use crate::mode::Mode;
use crate::trial::Setting;

const MODEL: &str = "model.onnx";

/// What a case's `data.json` may say. The defaults are those of ONNX's runner, with 1e-6 for its 1e-7.
#[derive(Deserialize)]
#[serde(default)]
struct Tolerance {
    rtol: f64,
    atol: f64,
}

impl Default for Tolerance {
    fn default() -> Tolerance {
        Tolerance { rtol: 1e-3, atol: 1e-6 }
    }
}

/// ONNX's `TensorProto`, as its tests write it.
#[derive(Message)]
struct Stored {
    #[prost(uint64, repeated, tag = "1")]
    dims: Vec<u64>,
    #[prost(float, repeated, tag = "4")]
    floats: Vec<f32>,
    #[prost(int32, repeated, tag = "5")]
    narrow: Vec<i32>,
    #[prost(bytes, tag = "9")]
    raw: Vec<u8>,
}

struct DataSet {
    inputs: Tensors,
    outputs: Tensors,
}

/// Runs the first case in `folder` and each `every`th after it, and says whether none failed.
pub fn check(folder: &Path, every: NonZeroUsize, setting: Setting) -> Result<bool> {
    if !matches!(setting.mode, Mode::Jit | Mode::Tape) {
        fail!("ONNX's cases run in the modes `jit` and `tape`");
    }
    let cases = cases_in(folder)?;
    if cases.is_empty() {
        fail!("{} holds no {MODEL}", folder.display());
    }
    let (mut passed, mut failed, mut skipped) = (0, 0, 0);
    for case in cases.iter().step_by(every.get()) {
        let name = case.file_name().unwrap_or_default().display();
        let outcome = surviving_panics(|| match Model::load(case.join(MODEL)) {
            Err(error) if is_refusal(&error) => Ok(Some(error)),
            model => run_case(&model?, case, setting).map(|()| None),
        });
        match outcome {
            Ok(None) => passed += 1,
            Ok(Some(refusal)) => {
                println!("SKIP {name}: {refusal}");
                skipped += 1;
            }
            Err(failure) => {
                println!("FAIL {name}: {failure}");
                failed += 1;
            }
        }
    }
    println!("{passed} passed, {failed} failed, {skipped} skipped");
    Ok(failed == 0)
}

/// Checks and times each data set of one case, and prints a line of JSON.
pub fn bench(case: &Path, setting: Setting, duration: Duration, is_profiled: bool) -> Result<()> {
    let start = Instant::now();
    let model = Model::load(case.join(MODEL))?;
    let load = start.elapsed();
    let mut sets = Vec::new();
    for folder in entries(case)?.iter().filter(|entry| entry.is_dir()) {
        let set = DataSet::read(folder, &model, setting)?;
        let timed = || {
            let start = Instant::now();
            model.run(&set.inputs).map(|outputs| (start.elapsed().as_secs_f64() * 1e3, outputs))
        };
        let (before, (first, outputs)) = (cranegrad::counters().compiles, timed()?);
        let compiled = cranegrad::counters().compiles - before;
        set.judge(&outputs, &tolerance(case)?)?;
        let (start, mut times) = (Instant::now(), Vec::new());
        while times.len() < 5 || start.elapsed() < duration {
            times.push(timed()?.0);
        }
        times.sort_by(f64::total_cmp);
        sets.push(json!({ "first_ms": first, "compiles": compiled, "ms": times[times.len() / 2] }));
        if is_profiled {
            println!("{}", profile(|| times.iter().try_for_each(|_| timed().map(drop))).1);
        }
    }
    println!("{}", json!({ "load_ms": load.as_secs_f64() * 1e3, "sets": sets }));
    Ok(())
}

fn is_refusal(error: &cranegrad::Error) -> bool {
    error.kind() == ErrorKind::Format && error.to_string().contains("not supported: ")
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = folder.read_dir().about_file(folder)?.map(|entry| entry.map(|own| own.path()));
    let mut paths = paths.collect::<Result<Vec<_>, _>>().about_file(folder)?;
    paths.sort();
    Ok(paths)
}

fn cases_in(folder: &Path) -> Result<Vec<PathBuf>> {
    if folder.join(MODEL).exists() {
        return Ok(vec![folder.into()]);
    }
    let inner = entries(folder)?.into_iter().filter(|entry| entry.is_dir());
    Ok(inner.map(|entry| cases_in(&entry)).collect::<Result<Vec<_>>>()?.concat())
}

fn tolerance(case: &Path) -> Result<Tolerance> {
    let path = case.join("data.json");
    match path.exists() {
        true => serde_json::from_slice(&std::fs::read(&path).about_file(&path)?).about_file(&path),
        false => Ok(Tolerance::default()),
    }
}

fn run_case(model: &Model, case: &Path, setting: Setting) -> Result<()> {
    let folders = Vec::from_iter(entries(case)?.into_iter().filter(|entry| entry.is_dir()));
    if folders.is_empty() {
        fail!("it has no data");
    }
    let model = cranegrad::tree::map(model, |weight| weight.to_device(setting.device))?;
    for folder in folders {
        let set = DataSet::read(&folder, &model, setting)?;
        let outputs = match setting.mode {
            Mode::Tape => model.forward(&set.inputs)?,
            _ => model.run(&set.inputs)?,
        };
        set.judge(&outputs, &tolerance(case)?)?;
    }
    Ok(())
}

impl DataSet {
    fn read(folder: &Path, model: &Model, setting: Setting) -> Result<DataSet> {
        let read = |side: &str, ports: &[Port]| {
            let named = |(number, port): (usize, &Port)| {
                let tensor = read_tensor(&folder.join(format!("{side}_{number}.pb")), port.dtype)?;
                Ok((port.name.clone(), tensor.to_device(setting.device)?))
            };
            ports.iter().enumerate().map(named).collect::<Result<Tensors>>()
        };
        Ok(DataSet {
            inputs: read("input", model.inputs())?,
            outputs: read("output", model.outputs())?,
        })
    }

    fn judge(&self, outputs: &Tensors, tolerance: &Tolerance) -> Result<()> {
        for (name, want) in &self.outputs {
            let got = &outputs[name];
            if (got.dtype(), got.shape()) != (want.dtype(), want.shape()) {
                fail!("`{name}` is {got:?}, not {want:?}");
            }
            // One rounding step of a 16-bit float.
            let rtol = match want.dtype() {
                DType::BF16 => tolerance.rtol.max(2_f64.powi(-7)),
                _ => tolerance.rtol,
            };
            let differs = |(got, want): &(f64, f64)| {
                let is_close =
                    want.is_finite() && (got - want).abs() <= tolerance.atol + rtol * want.abs();
                !(got == want || (got.is_nan() && want.is_nan()) || is_close)
            };
            let is_exact =
                want.dtype().is_float() || got.eq(want)?.to_vec()?.into_iter().all(|own| own);
            let [got, want] = [got, want].map(|own| own.to(DType::F64)?.to_vec::<f64>());
            match got?.into_iter().zip(want?).enumerate().find(|(_, pair)| differs(pair)) {
                Some((at, (got, want))) => fail!("element {at} of `{name}` is {got}, not {want}"),
                None if !is_exact => fail!("the integers of `{name}` differ"),
                None => {}
            }
        }
        Ok(())
    }
}

fn read_tensor(path: &Path, dtype: DType) -> Result<Tensor> {
    let stored = Stored::decode(&std::fs::read(path).about_file(path)?[..]).about_file(path)?;
    let floats = stored.floats.iter().flat_map(|own| own.to_le_bytes());
    let narrow =
        stored.narrow.iter().flat_map(|own| own.to_le_bytes().into_iter().take(dtype.bytes()));
    let bytes = Vec::from_iter(stored.raw.iter().copied().chain(floats).chain(narrow));
    let dims = Vec::from_iter(stored.dims.iter().map(|&size| size as usize));
    Tensor::from_bytes(&bytes, dtype, dims).about_file(path)
}
