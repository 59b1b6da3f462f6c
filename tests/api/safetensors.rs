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
        (entry("U32", "[1]", "[0,4]"), ErrorKind::DType, "tensor `x`: there is no dtype for U32"),
        (entry("F32", &format!("{:?}", [1; 40]), "[0,4]"), ErrorKind::Shape, "tensor `x`"),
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
