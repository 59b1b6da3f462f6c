//! The manual's listings that no doctest checks.
//!
//! Those of `docs/architecture.md` must be what the compiler makes of its example.
//! `CRANEGRAD_BLESS=1 cargo test --test walk` writes them anew. Read the text around them afterwards.

use std::io::Write;
use std::ops::Range;
use std::process::{Command, Stdio};
use std::{env, fs};

use cranegrad::cuda::{Argument, Kernel};
use cranegrad::custom::InstructionSet;
use cranegrad::{DType, Result, Tensor, jit, value_and_grad};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/architecture.md");

/// How many vectors the CPU's loop takes in an iteration, and how many elements the GPU's does.
const UNROLLED: usize = 4;

// The example begins.
fn loss((w, x): (&Tensor, &Tensor)) -> Result<Tensor> {
    w.sub(x)?.square()?.sum_all()
}

fn step((w, x): (&Tensor, &Tensor)) -> Result<(Tensor, Tensor)> {
    value_and_grad(w, |w| loss((w, x)))
}
// The example ends.

/// Where the text between the first `start` and the next `end` is.
fn between(text: &str, start: &str, end: &str) -> Range<usize> {
    let from = text.find(start).unwrap_or_else(|| panic!("no {start:?} in {text}")) + start.len();
    from..from + text[from..].find(end).unwrap_or_else(|| panic!("no {end:?} after {start:?}"))
}

/// Where the code block that follows `<!-- walk: NAME -->` has its text.
fn listing(page: &str, name: &str) -> Range<usize> {
    let block = between(page, &format!("<!-- walk: {name} -->\n```"), "\n```");
    block.start + page[block.clone()].find('\n').expect("a line of text") + 1..block.end
}

/// `instructions`, with one line for each group that unrolling made of one instruction.
fn abridged(instructions: &[&str], comment: &str) -> String {
    let opcode = |line: &&str| line.split_whitespace().next().map(String::from);
    let mut lines = Vec::new();
    for alike in instructions.chunk_by(|a, b| opcode(a) == opcode(b)) {
        let (groups, rest) = alike.as_chunks::<UNROLLED>();
        lines.extend(groups.iter().map(|group| format!("{:<34}{comment} ×{UNROLLED}", group[0])));
        lines.extend(rest.iter().map(|line| line.to_string()));
    }
    lines.join("\n")
}

/// The main loop of the AVX2 routine with ordinary stores. A process chooses its instruction set
/// once, so a child compiles it.
fn avx2_loop(graph: &str) -> String {
    let mut child = Command::new(env!("CARGO_BIN_EXE_cranegrad"))
        .args(["emit", "asm", "-"])
        .env("CRANEGRAD_INSTRUCTION_SET", "avx2")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(graph.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    let text = String::from_utf8(output.stdout).unwrap();
    let routine = text.rsplit("; kernel").next().unwrap();
    // A line is an offset, a `>` if something jumps there, and an instruction.
    let mut lines = routine.lines().skip_while(|line| !line.contains('>'));
    let first = lines.next().expect("a loop");
    let body = [first].into_iter().chain(lines.take_while(|line| !line.contains('>')));
    abridged(&Vec::from_iter(body.map(|line| &line["0x0000 > ".len()..])), ";")
}

/// The loop of `module` that loads four elements at a time.
fn ptx_loop(module: &str) -> String {
    let block = module.split("\nL").find(|block| block.contains("ld.global.nc.v4"));
    let block = format!("L{}", block.expect("a loop with vector loads"));
    abridged(&Vec::from_iter(block.lines().filter(|line| !line.contains(".pragma"))), "//")
}

fn listings() -> Result<Vec<(&'static str, String)>> {
    let w = Tensor::from_slice(&[1.0_f32; 1024], [1024])?;
    let x = Tensor::from_slice(&[2.0_f32; 1024], [1024])?;
    let forward = jit(loss).inspect((&w, &x))?;
    let cpu = jit(step).inspect((&w, &x))?;
    let gpu = jit(step).inspect_ptx((&w, &x), "sm_80".parse()?)?;

    let source = include_str!("walk.rs");
    let example = &source[between(source, "// The example begins.\n", "// The example ends.")];
    let optimised = &cpu.passes.last().unwrap().ir;
    let summary = cpu.to_string();
    let plan = &summary[summary.find("kernel 0").expect("a kernel")..];
    let mut listings = vec![
        ("rust", example.into()),
        ("traced", forward.passes[0].ir.clone()),
        ("differentiated", cpu.passes[0].ir.clone()),
        ("optimised", optimised.clone()),
        ("plan", format!("{plan}\n\n{}", cpu.kernels[0].loops)),
        ("ptx", ptx_loop(&gpu.ptx[0])),
    ];
    if InstructionSet::current() >= InstructionSet::Avx2 {
        listings.push(("avx2", avx2_loop(optimised)));
    }
    Ok(listings)
}

#[test]
fn the_listings_are_what_the_compiler_makes() -> Result<()> {
    let is_blessing = env::var_os("CRANEGRAD_BLESS").is_some();
    let mut page = fs::read_to_string(PAGE).unwrap();
    for (name, text) in listings()? {
        let (place, text) = (listing(&page, name), text.trim_end());
        if is_blessing {
            page.replace_range(place, text);
        } else {
            assert!(
                page[place] == *text,
                "the listing `{name}` should now be:\n{text}\nCRANEGRAD_BLESS=1 writes it"
            );
        }
    }
    if is_blessing {
        fs::write(PAGE, page).unwrap();
    }
    Ok(())
}

/// Without a GPU, the doctest of this page never launches its PTX.
#[test]
fn the_ptx_of_the_cuda_page_negates() -> Result<()> {
    let page = include_str!("../docs/cuda.md");
    let ptx = &page[between(page, "const PTX: &str = \"", "\";")];
    let gpu = simulated_gpu::new("sm_75".parse()?);
    let x = Tensor::from_slice(&[1.0_f32, 2.0], [2])?.to_device(gpu)?;
    let arguments = [Argument::Input(&x), Argument::Output(DType::F32, &[2])];
    // SAFETY: these are its parameters, and each block has one element of each.
    let y = unsafe { Kernel::new(ptx, "negate").launch([2, 1, 1], [1, 1, 1], &arguments) }?;
    assert_eq!(y[0].to_vec::<f32>()?, [-1.0, -2.0]);
    Ok(())
}
