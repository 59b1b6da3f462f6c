//! Each way in which a running kernel can fail, races aside, and the place that is blamed.

use ptx_sim::ErrorKind::*;

use crate::support::{blame, device, failure, kernel, parse, run, run_on, upload, values};

#[test]
fn an_error_names_its_place() {
    let body = "mov.u32 %r, %ctaid.x; mul.lo.u32 %r, %r, %t; setp.eq.u32 %p, %r, 74;\n@%p trap;";
    let error = run_on(&mut device(), body, [3, 64], &[0]).unwrap_err();
    assert_eq!(error.kind, Trap);
    let expected = "kernel `test`, line 13, block [2, 0, 0], thread [37, 0, 0]: the thread trapped";
    assert_eq!(error.to_string(), expected);
}

#[test]
fn out_of_bounds() {
    assert_eq!(failure(40, "ld.global.u32 %r, [%mine+4];"), (OutOfBounds, 0, 39));
    assert_eq!(failure(40, "st.global.u32 [%mine+-4], 0;"), (OutOfBounds, 0, 0));
    assert_eq!(failure(1, "ld.global.u64 %d, [%out];"), (OutOfBounds, 0, 0));
    assert_eq!(failure(65, "st.shared.u32 [%slot], 0;"), (OutOfBounds, 0, 64));
    for access in [
        "mov.u64 %d, 0; ld.global.u8 %r, [%d];",
        "red.global.add.u32 [halves+8], 1;",
        "st.local.u8 [stack+16], 0;",
        "ld.const.u8 %r, [table+8];",
        "ld.param.u32 %r, [out+8];",
        "ld.shared.u32 %r, [%out];",
    ] {
        assert_eq!(failure(1, access), (OutOfBounds, 0, 0), "{access}");
    }
}

#[test]
fn misaligned() {
    assert_eq!(failure(8, "ld.global.u32 %r, [%out+2];"), (Misaligned, 0, 0));
    assert_eq!(failure(8, "st.shared.v2.u32 [%slot], {%t, %t};"), (Misaligned, 0, 1));
    // The array is promised only 8.
    assert_eq!(failure(1, "st.local.v4.u32 [stack], {%t, %t, %t, %t};"), (Misaligned, 0, 0));
    let rows = "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r}, [tile+8];";
    assert_eq!(failure(32, rows), (Misaligned, 0, 0));
}

#[test]
fn unwritten_memory() {
    let partly = "st.shared.u16 [%slot], 0;\nld.shared.u32 %r, [%slot];";
    assert_eq!(failure(1, partly), (UnwrittenMemory, 1, 0));
    assert_eq!(failure(1, "red.shared.add.u32 [tile], 1;"), (UnwrittenMemory, 0, 0));
    let local = "setp.eq.u32 %p, %t, 0; @%p st.local.u32 [stack], 0; ld.local.u32 %r, [stack];";
    assert_eq!(failure(2, local), (UnwrittenMemory, 0, 1));
}

#[test]
fn nothing_is_left_over_from_the_block_before() {
    for (write, read, kind) in [
        ("st.shared.u32 [tile], 0", "ld.shared.u32 %r, [tile]", UnwrittenMemory),
        ("st.local.u32 [stack], 0", "ld.local.u32 %r, [stack]", UnwrittenMemory),
        ("mov.u32 %r, 0", "add.u32 %r, %r, 1", UndefinedRegister),
    ] {
        let body = format!("mov.u32 %r1, %ctaid.x; setp.eq.u32 %p, %r1, 0; @%p {write}; {read};");
        let error = run_on(&mut device(), &body, [2, 1], &[0]).unwrap_err();
        assert_eq!((error.kind, error.block), (kind, Some([1, 0, 0])));
    }
}

#[test]
fn undefined_registers() {
    assert_eq!(failure(1, "@%p ret;"), (UndefinedRegister, 0, 0));
    assert_eq!(failure(1, "ld.global.u32 %r, [%d];"), (UndefinedRegister, 0, 0));
    for (origin, thread) in [
        ("setp.lt.u32 %p, %t, 7; @%p mov.b32 %r, 1;", 7),
        ("setp.lt.u32 %p, %t, 7; selp.b32 %r, 1, %r1, %p;", 7),
        ("mov.b32 %r, %r1;", 0),
        ("mov.b16 %h0, 0; mov.b32 %r, {%h0, %h1};", 0),
        ("sub.u32 %r1, %t, 3; rem.u32 %r, 1, %r1;", 3),
        ("sub.s32 %r1, -1, %t; div.s32 %r, 0x80000000, %r1;", 0),
        ("shfl.sync.down.b32 %r, %t, 2, 31, -1;", 18),
        ("atom.shared.exch.b32 %r, [%slot], 1;", 0),
    ] {
        let body = format!("{origin}\nst.global.b32 [%mine], %r;");
        assert_eq!(failure(20, &body), (UndefinedRegister, 1, thread), "{origin}");
    }
}

#[test]
fn divergent_barriers() {
    let skipped = "setp.ge.u32 %p, %t, 40; @%p bra past;\nbar.sync 0;\npast: ret;";
    assert_eq!(failure(64, skipped), (DivergentBarrier, 1, 40));
    let guarded = "setp.lt.u32 %p, %t, 32; @%p bar.sync 0;";
    assert_eq!(failure(64, guarded), (DivergentBarrier, 0, 32));
    let two = |a, b| format!("setp.lt.u32 %p, %t, 9; mov.b32 %r, 1;\n@%p {a};\n@!%p {b};");
    assert_eq!(failure(32, &two("bar.sync 0", "bar.sync 0")), (DivergentBarrier, 1, 9));
    assert_eq!(failure(32, &two("barrier.sync 0", "barrier.sync 1")), (DivergentBarrier, 1, 9));
    assert_eq!(values(32, &two("barrier.sync 0", "barrier.sync 0")), [1; 32]);
}

#[test]
fn a_divergent_uniform_branch() {
    let body = "setp.ge.u32 %p, %t, 40; @%p bra.uni past; past: ret;";
    assert_eq!(failure(64, body), (DivergentBranch, 0, 40));
}

#[test]
fn member_masks() {
    let absent = "setp.lt.u32 %p, %t, 16; @%p ret;\nshfl.sync.bfly.b32 %r, %t, 1, 31, -1;";
    assert_eq!(failure(32, absent), (MemberMask, 1, 16));
    assert_eq!(failure(32, "bar.warp.sync 0xffff;"), (MemberMask, 0, 16));
    let unequal = "setp.lt.u32 %p, %t, 16; selp.b32 %r, -1, 0xffff0000, %p;
        vote.sync.any.pred %p, %p, %r;";
    assert_eq!(failure(32, unequal), (MemberMask, 1, 16));
    let ragged = "mov.f32 %f, 0.0; mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32
        {%f0, %f1, %f2, %f3}, {%t, %t}, {%t}, {%f, %f, %f, %f};";
    assert_eq!(failure(48, ragged), (MemberMask, 0, 32));
}

#[test]
fn sm_75_needs_a_valid_row_from_every_lane() {
    let body = "st.shared.b32 [%slot], %t; bar.sync 0;
        mov.u32 %r1, tile; mad.lo.u32 %r1, %t, 16, %r1;
        ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r}, [%r1];";
    assert!(run(32, body).is_ok());
    let (module, mut device) = (parse(&kernel("sm_75", "7.0", body)).unwrap(), device());
    let out = upload(&mut device, [0]).to_le_bytes();
    let error = device.launch(&module, "test", [1; 3], [32, 1, 1], 0, &[&out]).unwrap_err();
    assert_eq!(blame(error), (OutOfBounds, 2, 16));
}

#[test]
fn an_endless_loop() {
    let mut device = device();
    device.set_step_budget(1000);
    let error = run_on(&mut device, "again: bra again;", [1, 1], &[0]).unwrap_err();
    assert_eq!(blame(error), (StepBudget, 0, 0));
    // The budget is each block's, and the device can be used again.
    assert_eq!(run_on(&mut device, "ret;", [1000, 1], &[7]), Ok(vec![7]));
}
