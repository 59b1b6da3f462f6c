//! Allocations, copies, modules and the limits on a launch.

use ptx_sim::ErrorKind::{self, *};
use ptx_sim::{Device, Module, Result};

use crate::support::{device, download, kernel, parse, upload};

const HEADER: &str = ".version 7.0\n.target sm_80\n.address_size 64\n";

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind)
}

fn module(text: &str) -> Module {
    parse(&format!("{HEADER}{text}")).unwrap()
}

#[test]
fn allocations_are_aligned_apart_and_limited() {
    let mut device = Device::new(1024);
    let (a, b) = (device.allocate(1).unwrap(), device.allocate(512).unwrap());
    assert_eq!((a % 256, b % 256, device.allocated()), (0, 0, 768));
    assert_eq!(kind(device.fill(a + 256, 0, 1)), Some(OutOfBounds));
    assert_eq!(kind(device.fill(b + 1, 0, 512)), Some(OutOfBounds));
    assert_eq!(kind(device.fill(b + 1, 0, usize::MAX)), Some(OutOfBounds));
    assert_eq!(kind(device.allocate(257)), Some(OutOfMemory));
    assert_eq!(kind(device.allocate(usize::MAX)), Some(OutOfMemory));
    assert_eq!(kind(device.allocate(0)), Some(InvalidValue));
    assert_eq!(kind(device.free(b + 256)), Some(InvalidValue));
    device.free(b).unwrap();
    assert_ne!(device.allocate(768).unwrap(), b);
}

#[test]
fn freed_memory_cannot_be_used() {
    let mut device = device();
    let gone = upload(&mut device, [1]);
    device.free(gone).unwrap();
    assert_eq!(kind(device.free(gone)), Some(UseAfterFree));
    assert_eq!(kind(device.copy_in(gone, &[0])), Some(UseAfterFree));
    let module = parse(&kernel("sm_75", "7.0", "st.global.u32 [%out], 0;")).unwrap();
    let launched = device.launch(&module, "test", [1; 3], [1; 3], 0, &[&gone.to_le_bytes()]);
    assert_eq!(kind(launched), Some(UseAfterFree));
}

#[test]
fn copies_carry_what_is_unwritten() {
    let mut device = device();
    let (a, b) = (device.allocate(12).unwrap(), upload(&mut device, [1, 2, 3]));
    device.fill(a, 0xab, 8).unwrap();
    device.copy(b + 4, a + 4, 8).unwrap();
    assert_eq!(download(&mut device, b, 2), [1, 0xabab_abab]);
    assert_eq!(kind(device.copy_out(&mut [0; 9], b)), Some(UnwrittenMemory));
    assert_eq!(device.copy(0, 0, 0), Ok(()));
}

#[test]
fn reused_memory_can_be_made_unwritten() {
    let mut device = device();
    let module = parse(&kernel("sm_75", "7.0", "ld.global.u32 %r, [%mine];")).unwrap();
    let out = upload(&mut device, [1, 2, 3]);
    device.mark_unwritten(out + 7, 1).unwrap();
    let error = device.launch(&module, "test", [1; 3], [3, 1, 1], 0, &[&out.to_le_bytes()]);
    let error = error.unwrap_err();
    assert_eq!((error.kind, error.thread), (UnwrittenMemory, Some([1, 0, 0])));
}

#[test]
fn launches_keep_to_the_limits() {
    let module = module(
        ".visible .entry free() { ret; }
        .visible .entry capped() .maxntid 8, 8 { ret; }
        .visible .entry exact() .reqntid 8, 4 { ret; }
        .visible .entry tiled() { .shared .b8 tile[1024]; st.shared.u8 [tile], 0; }
        .visible .entry takes(.param .u32 a, .param .align 8 .b8 b[16]) { ret; }",
    );
    assert_eq!(module.entries().collect::<Vec<_>>(), ["free", "capped", "exact", "tiled", "takes"]);
    let accepts = |entry, grid, block, shared, parameters: &[&[u8]]| {
        let kind = kind(device().launch(&module, entry, grid, block, shared, parameters));
        assert!(matches!(kind, None | Some(InvalidLaunch)));
        kind.is_none()
    };
    let one = [1; 3];
    assert!(!accepts("missing", one, one, 0, &[]));
    for (grid, valid) in [([1, 65535, 1], true), ([1, 1, 65536], false), ([1 << 31, 1, 1], false)] {
        assert_eq!(accepts("free", grid, one, 0, &[]), valid, "{grid:?}");
    }
    for (entry, block, valid) in [
        ("free", [4, 4, 64], true),
        ("free", [0, 1, 1], false),
        ("free", [1, 1, 65], false),
        ("free", [33, 32, 1], false),
        ("capped", [64, 1, 1], true),
        ("capped", [65, 1, 1], false),
        ("exact", [8, 4, 1], true),
        ("exact", [32, 1, 1], false),
    ] {
        assert_eq!(accepts(entry, one, block, 0, &[]), valid, "{entry} {block:?}");
    }
    assert!(accepts("tiled", one, one, 47 << 10, &[]));
    assert!(!accepts("tiled", one, one, (47 << 10) + 1, &[]));
    assert!(accepts("takes", one, one, 0, &[&[0; 4], &[0; 16]]));
    assert!(!accepts("takes", one, one, 0, &[&[0; 8], &[0; 16]]));
    assert!(!accepts("takes", one, one, 0, &[&[0; 4]]));
}

#[test]
fn a_module_keeps_its_globals_on_each_device() {
    let module = module(
        ".global .u32 count = 5;
        .visible .entry next(.param .u64 out) {
            .reg .b32 %r; .reg .b64 %out;
            ld.param.u64 %out, [out]; atom.global.add.u32 %r, [count], 1; st.global.u32 [%out], %r;
        }",
    );
    let next = |device: &mut Device| {
        let out = device.allocate(4).unwrap();
        device.launch(&module, "next", [1; 3], [1; 3], 0, &[&out.to_le_bytes()]).unwrap();
        download(device, out, 1)[0]
    };
    let (mut a, mut b) = (device(), device());
    assert_eq!([next(&mut a), next(&mut a), next(&mut b)], [5, 6, 5]);
    assert_eq!((a.instructions(), b.instructions()), (8, 4));
}

#[test]
fn dynamic_shared_arrays_are_one_memory() {
    let module = module(
        ".extern .shared .align 4 .b8 loose[];
        .extern .shared .align 8 .b8 strict[];
        .visible .entry alias(.param .u64 out) {
            .reg .b64 %out, %d;
            st.shared.u32 [loose], 1; st.shared.u32 [loose+4], 2; ld.shared.u64 %d, [strict];
            ld.param.u64 %out, [out]; st.global.u64 [%out], %d;
        }",
    );
    let mut device = device();
    let out = device.allocate(8).unwrap();
    device.launch(&module, "alias", [1; 3], [1; 3], 8, &[&out.to_le_bytes()]).unwrap();
    assert_eq!(download(&mut device, out, 2), [1, 2]);
}

#[test]
fn malformed_modules_are_refused() {
    for (text, expected) in [
        (".visible .entry a() { ret; } .visible .entry a() { ret; }", Syntax),
        (".visible .entry a() { ret;", Syntax),
        (".visible .entry a() .maxntid 32 .reqntid 32 { ret; }", Syntax),
        (".visible .entry a() { ret; } // π", Syntax),
        (".const .u32 a[1] = {1, 2};", Syntax),
        (".const .u32 a = 1.0;", Type),
        (".const .b8 a[65537];", OutOfMemory),
        (".func f() { ret; }", Unsupported),
    ] {
        assert_eq!(kind(parse(&format!("{HEADER}{text}"))), Some(expected), "{text}");
    }
    assert_eq!(kind(parse(&kernel("sm_90", "7.0", ""))), Some(Target));
    assert_eq!(kind(parse(&kernel("sm_70", "7.0", ""))), Some(Unsupported));
}

#[test]
fn a_text_cut_short_is_an_error_and_no_panic() {
    let text = include_str!("../kernels/matmul.ptx").trim_end();
    for end in text.find(".visible").unwrap() + 1..text.len() {
        assert!(Module::parse(&text[..end]).is_err(), "{end}");
    }
}
