//! Wrapping a few instructions in a kernel, and moving words to and from a device.

use std::process::Command;

use ptx_sim::{Device, Error, ErrorKind, Module, Result};

/// The line of [`kernel`]'s text on which the body starts.
pub const BODY_LINE: u32 = 12;

/// A module with the entry `test`. When `body` starts, `%t` is `%tid.x`, `%out` is the parameter,
/// `%mine` is the thread's word of that, and `%slot` is its word of `tile`.
pub fn kernel(target: &str, version: &str, body: &str) -> String {
    format!(
        ".version {version}
        .target {target}
        .address_size 64
        .const .u16 table[4] = {{1, 2, -3}}; .global .f32 halves[] = {{0.5, 0fBF000000}};
        .visible .entry test(.param .u64 out) {{
            .shared .align 16 .b8 tile[256]; .local .align 8 .b8 stack[16];
            .reg .pred %p, %p<4>; .reg .b8 %c<4>; .reg .b16 %h, %h<4>; .reg .b32 %r, %r<8>;
            .reg .b64 %d, %d<4>; .reg .f32 %f, %f<4>; .reg .u32 %u; .reg .f16 %half;
            .reg .b32 %t, %slot; .reg .b64 %out, %mine; ld.param.u64 %out, [out];
            mov.u32 %t, %tid.x; mad.wide.u32 %mine, %t, 4, %out;
            mov.u32 %slot, tile; mad.lo.u32 %slot, %t, 4, %slot;
            {body}
        }}"
    )
}

pub fn parse(text: &str) -> Result<Module> {
    let parsed = Module::parse(text);
    if let Some(verdict) = assemble(text) {
        match parsed.as_ref().map_err(|error| error.kind) {
            Ok(_) => assert_eq!(verdict, Ok(()), "ptxas refuses\n{text}"),
            Err(ErrorKind::Syntax | ErrorKind::Type | ErrorKind::Target) => {
                assert!(verdict.is_err(), "ptxas accepts\n{text}");
            }
            Err(_) => {}
        }
    }
    parsed
}

/// What the real assembler says, if there is one.
fn assemble(text: &str) -> Option<std::result::Result<(), String>> {
    let mut words = text.split_whitespace().skip_while(|&word| word != ".target");
    let output = Command::new(std::env::var_os("PTXAS")?)
        .args([
            "-arch",
            words.nth(1).unwrap_or("sm_75"),
            "-o",
            "/dev/null",
            "--input-as-string",
            text,
        ])
        .output()
        .expect("`PTXAS` should name a program");
    let complaint = String::from_utf8_lossy(&output.stderr).into_owned();
    Some(if output.status.success() { Ok(()) } else { Err(complaint) })
}

pub fn device() -> Device {
    Device::new(64 << 20)
}

pub fn upload(device: &mut Device, words: impl IntoIterator<Item = u32>) -> u64 {
    let bytes: Vec<u8> = words.into_iter().flat_map(u32::to_le_bytes).collect();
    let address = device.allocate(bytes.len()).unwrap();
    device.copy_in(address, &bytes).unwrap();
    address
}

pub fn download(device: &mut Device, address: u64, len: usize) -> Vec<u32> {
    let mut bytes = vec![0; 4 * len];
    device.copy_out(&mut bytes, address).unwrap();
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
}

/// Runs `body` with `words` at `%out`, and returns what they become.
pub fn run_on(device: &mut Device, body: &str, shape: [u32; 2], words: &[u32]) -> Result<Vec<u32>> {
    let module = parse(&kernel("sm_90", "8.1", body))?;
    let (out, [blocks, threads]) = (upload(device, words.iter().copied()), shape);
    device.launch(&module, "test", [blocks, 1, 1], [threads, 1, 1], 0, &[&out.to_le_bytes()])?;
    Ok(download(device, out, words.len()))
}

/// Runs `body` in one block, with a zero word at `%out` for each thread.
pub fn run(threads: u32, body: &str) -> Result<Vec<u32>> {
    run_on(&mut device(), body, [1, threads], &vec![0; threads as usize])
}

/// What `body` leaves in `%r` in each thread.
#[track_caller]
pub fn values(threads: u32, body: &str) -> Vec<u32> {
    run(threads, &format!("{body}\nst.global.b32 [%mine], %r;")).unwrap()
}

/// The kind of a failure, its line counted from 0 within the body, and its thread.
pub fn blame(error: Error) -> (ErrorKind, u32, u32) {
    (error.kind, error.line.unwrap() - BODY_LINE, error.thread.unwrap()[0])
}

#[track_caller]
pub fn failure(threads: u32, body: &str) -> (ErrorKind, u32, u32) {
    blame(run(threads, body).unwrap_err())
}

/// The same scattered words at every call.
pub fn noise(len: usize) -> Vec<u32> {
    let next =
        |x: &u64| Some(x.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
    std::iter::successors(Some(1), next).skip(1).map(|x| (x >> 32) as u32).take(len).collect()
}
