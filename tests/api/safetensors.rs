//! Saving and loading named tensors.

use std::fs;
use std::path::{Path, PathBuf};

use cranegrad::safetensors::{load, save};
use cranegrad::{DType, ErrorKind, Result, Tensor, jit};

use crate::support::{assert_fails, matrix, values, vector};

/// A path in an empty directory of its own.
fn scratch(name: &str) -> PathBuf {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("safetensors").join(name);
    let _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory).unwrap();
    directory.join("tensors.safetensors")
}

fn write_raw(path: &Path, header: &str, data: &[u8]) {
    let len = (header.len() as u64).to_le_bytes();
    fs::write(path, [&len[..], header.as_bytes(), data].concat()).unwrap();
}

fn entry(dtype: &str, shape: &str, offsets: &str) -> String {
    format!(r#"{{"x":{{"dtype":"{dtype}","shape":{shape},"data_offsets":{offsets}}}}}"#)
}

/// Writes tensors that have these names, dtypes, shapes and bytes.
fn write_tensors(path: &Path, tensors: &[(&str, &str, &[usize], &[u8])]) {
    let (mut entries, mut data) = (Vec::new(), Vec::new());
    for &(name, dtype, shape, bytes) in tensors {
        let offsets = [data.len(), data.len() + bytes.len()];
        let fields = format!(r#""dtype":"{dtype}","shape":{shape:?},"data_offsets":{offsets:?}"#);
        entries.push(format!(r#""{name}":{{{fields}}}"#));
        data.extend(bytes);
    }
    write_raw(path, &format!("{{{}}}", entries.join(",")), &data);
}

#[test]
fn unsigned_integers_widen_exactly() -> Result<()> {
    let path = scratch("unsigned");
    let short = [u16::MAX, 0, 258].map(u16::to_le_bytes).concat();
    let middle = [1, u32::MAX, 1 << 31, 7].map(u32::to_le_bytes).concat();
    let long = [i64::MAX as u64, 3].map(u64::to_le_bytes).concat();
    write_tensors(
        &path,
        &[
            ("short", "U16", &[3], &short),
            ("middle", "U32", &[2, 2], &middle),
            ("empty", "U32", &[0, 2], &[]),
            ("long", "U64", &[2], &long),
            ("flags", "BOOL", &[3], &[0, 1, 2]),
        ],
    );
    let loaded = load(&path)?;
    assert_eq!(loaded["short"].to_vec::<i32>()?, [65_535, 0, 258]);
    assert_eq!(loaded["middle"].to_vec::<i64>()?, [1, 4_294_967_295, 1 << 31, 7]);
    assert_eq!((loaded["middle"].shape(), loaded["empty"].shape()), (vec![2, 2], vec![0, 2]));
    assert_eq!(loaded["long"].to_vec::<i64>()?, [i64::MAX, 3]);
    assert_eq!(values(&loaded["flags"]), [0.0, 1.0, 1.0]);
    Ok(())
}

#[test]
fn what_no_tensor_can_hold_comes_as_bytes_under_another_name() -> Result<()> {
    let path = scratch("foreign");
    let key = [5, 1_u64 << 63].map(u64::to_le_bytes).concat();
    write_tensors(
        &path,
        &[
            ("key", "U64", &[2], &key),
            ("nibbles", "F4", &[2, 2], &[0x12, 0x34]),
            ("deep", "U8", &[1; 33], &[9]),
            ("scale", "F8_E8M0", &[], &[127]),
            ("scale:F8_E8M0[]", "I8", &[], &[3]),
            ("weight", "F32", &[1], &1.5_f32.to_le_bytes()),
        ],
    );
    let loaded = load(&path)?;
    assert_eq!(loaded.len(), 6);
    assert_eq!(loaded["weight"].to_vec::<f32>()?, [1.5]);
    assert_eq!(loaded["key:U64[2]"].to_vec::<u8>()?, key);
    assert_eq!(loaded["nibbles:F4[2, 2]"].to_vec::<u8>()?, [0x12, 0x34]);
    assert_eq!(loaded[&format!("deep:U8{:?}", [1; 33])].to_vec::<u8>()?, [9]);
    assert_eq!(loaded["scale:F8_E8M0[]"].to_vec::<i8>()?, [3]);
    assert_eq!(loaded["scale:F8_E8M0[]_"].to_vec::<u8>()?, [127]);
    Ok(())
}

#[test]
fn every_dtype_and_layout_comes_back() -> Result<()> {
    let path = scratch("round-trip");
    let mut tensors = vec![
        ("strided".to_string(), matrix().transpose(0, 1)?.i(1..)?),
        ("expanded".into(), vector(&[1, 2]).expand([3, 2])?),
        ("empty".into(), Tensor::zeros([0, 3], DType::F16)?),
        ("a \"scalar\" é".into(), 2.5.into()),
        ("leaf".into(), matrix().with_grad()?),
    ];
    for &dtype in DType::ALL.iter() {
        tensors.push((dtype.to_string(), matrix().sub(1)?.to(dtype)?));
    }
    save(&path, tensors.clone())?;
    let loaded = load(&path)?;
    assert_eq!(loaded.len(), 17);
    for (name, want) in &tensors {
        let parts = |x: &Tensor| (x.dtype(), x.shape(), values(x));
        assert_eq!(parts(&loaded[name]), parts(want), "{name}");
    }
    let first = fs::read(&path).unwrap();
    save(&path, &loaded)?;
    assert_eq!(fs::read(&path).unwrap(), first);
    Ok(())
}

#[test]
fn the_version_is_written_and_checked_but_not_required() -> Result<()> {
    let path = scratch("version");
    save(&path, [("x", 1)])?;
    let text = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
    assert!(text.contains(r#""cranegrad_format_version":"1""#), "{text}");
    write_raw(&path, &entry("I16", "[2]", "[0,4]"), &[1, 0, 0, 1]);
    assert_eq!(load(&path)?["x"].to_vec::<i16>()?, [1, 256]);
    write_raw(&path, r#"{"__metadata__":{"cranegrad_format_version":"2"}}"#, &[]);
    assert_fails(load(&path), ErrorKind::Format, "the format version is 2, not 1");
    Ok(())
}

#[test]
fn a_file_cut_anywhere_is_reported_as_truncated() -> Result<()> {
    let path = scratch("truncated");
    save(&path, [("x", matrix())])?;
    let whole = fs::read(&path).unwrap();
    for len in 0..whole.len() {
        fs::write(&path, &whole[..len]).unwrap();
        assert_fails(load(&path), ErrorKind::Format, "tensors.safetensors): the file is truncated");
    }
    Ok(())
}

#[test]
fn an_inconsistent_file_is_an_error_that_names_the_cause() {
    let path = scratch("inconsistent");
    assert_fails(load(&path), ErrorKind::Io, "safetensors::load(");
    fs::write(&path, "version https://git-lfs").unwrap();
    assert_fails(load(&path), ErrorKind::Format, "not safetensors");
    let huge = 1_u64 << 60;
    let cases = [
        ("{".into(), ErrorKind::Format, "the header is invalid"),
        (entry("F32", "[2]", "[0,4]"), ErrorKind::Format, "invalid shape"),
        (entry("U8", "[3]", "[1,4]"), ErrorKind::Format, "invalid offset for tensor `x`"),
        (entry("U8", "[1]", "[0,1]"), ErrorKind::Format, "3 bytes follow the last tensor"),
        (entry("U8", &format!("[{huge},{huge}]"), "[0,4]"), ErrorKind::Format, "overflow"),
        (entry("U8", &format!("[{huge}]"), &format!("[0,{huge}]")), ErrorKind::Format, "truncated"),
    ];
    for (header, kind, words) in cases {
        write_raw(&path, &header, &[0; 4]);
        assert_fails(load(&path), kind, words);
    }
}

#[test]
fn a_failed_save_leaves_the_old_file_and_nothing_else() -> Result<()> {
    let path = scratch("failed");
    save(&path, [("old", 1)])?;
    // This one fails after the header and `a` have been written.
    let huge = vector(&[1.0]).expand([1_i64 << 47])?;
    assert_fails(save(&path, [("a", matrix()), ("b", huge)]), ErrorKind::OutOfMemory, "tensor `b`");
    assert_fails(save(&path, [("x", 1), ("x", 2)]), ErrorKind::Argument, "two tensors");
    assert_fails(save(&path, [("__metadata__", 1)]), ErrorKind::Argument, "reserves");
    assert_fails(save(path.join("below"), [("x", 1)]), ErrorKind::Io, "safetensors::save(");
    let traced = jit(|x: &Tensor| save(&path, [("x", x)])).call(&matrix());
    assert_fails(traced, ErrorKind::TracedData, "no data to save");

    assert_eq!(load(&path)?.into_keys().collect::<Vec<_>>(), ["old"]);
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_private_file_stays_private() -> Result<()> {
    use std::os::unix::fs::PermissionsExt;

    let path = scratch("private");
    save(&path, [("x", 1)])?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
    save(&path, [("x", 2)])?;
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_save_follows_symbolic_links_and_keeps_them() -> Result<()> {
    use std::os::unix::fs::symlink;

    let first = scratch("links");
    let at = |name| first.with_file_name(name);
    fs::create_dir_all(at("far/below")).unwrap();
    symlink("far/below", at("near")).unwrap();
    symlink(at("near/second"), &first).unwrap();
    symlink("../target", at("far/below/second")).unwrap();
    // At the first save, the links dangle.
    for value in [1, 2] {
        save(&first, [("x", value)])?;
        assert_eq!(values(&load(at("far/target"))?), [f64::from(value)]);
        assert!(first.is_symlink() && at("near/second").is_symlink());
    }

    // A backup by hard link is not overwritten.
    fs::hard_link(at("far/target"), at("backup")).unwrap();
    save(&first, [("x", 3)])?;
    assert_eq!(values(&(load(&first)?, load(at("backup"))?)), [3.0, 2.0]);

    symlink("loop", at("loop")).unwrap();
    assert_fails(save(at("loop"), [("x", 1)]), ErrorKind::Io, "too many levels");
    assert_fails(save(at("near"), [("x", 1)]), ErrorKind::Io, "it is a directory");
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_pipe_is_written_and_a_new_file_has_the_usual_permissions() -> Result<()> {
    use std::os::unix::fs::FileTypeExt;

    let path = scratch("pipe");
    let (pipe, plain) = (path.with_file_name("pipe"), path.with_file_name("plain"));
    save(&path, [("x", matrix())])?;
    fs::write(&plain, "").unwrap();
    let permissions = |path| fs::metadata(path).unwrap().permissions();
    assert_eq!(permissions(&path), permissions(&plain));

    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let end = pipe.clone();
    let reader = std::thread::spawn(|| fs::read(end).unwrap());
    save(&pipe, [("x", matrix())])?;
    assert!(fs::metadata(&pipe).unwrap().file_type().is_fifo());
    assert_eq!(reader.join().unwrap(), fs::read(&path).unwrap());
    Ok(())
}

/// Other tests would move the peak, so this one runs again in a process of its own.
#[cfg(target_os = "linux")]
#[test]
fn a_load_takes_little_more_than_its_tensors() -> Result<()> {
    const NAME: &str = "safetensors::a_load_takes_little_more_than_its_tensors";
    const FILE: &str = "CRANEGRAD_TEST_FILE";
    const BYTES: u64 = 64 << 20;
    let Ok(path) = std::env::var(FILE) else {
        let path = scratch("peak");
        write_raw(&path, &entry("F32", &format!("[{}]", BYTES / 4), &format!("[0,{BYTES}]")), &[]);
        let file = fs::File::options().write(true).open(&path).unwrap();
        file.set_len(file.metadata().unwrap().len() + BYTES).unwrap();
        let mut child = crate::support::process::command(std::env::current_exe().unwrap());
        let output = child.args(["--exact", NAME]).env(FILE, path).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(text.contains("1 passed"), "{text}");
        return Ok(());
    };

    let peak = || {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let bytes = |field: &str| {
            let line = status.lines().find(|line| line.starts_with(field)).unwrap();
            line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
        };
        // The pages of this program's code come in as it runs, and are not the load's.
        bytes("VmHWM").saturating_sub(bytes("RssFile"))
    };
    let before = peak();
    assert_eq!(load(path)?["x"].shape(), [BYTES as usize / 4]);
    let growth = peak() - before;
    assert!(growth < BYTES * 5 / 4, "{growth} bytes");
    Ok(())
}
