//! The counts of launches whose costs are known.

use ptx_sim::Counts;

use crate::support::{device, run_on};

fn counts(shape: [u32; 2], body: &str) -> Counts {
    let mut device = device();
    device.start_counting();
    run_on(&mut device, body, shape, &vec![0; 1 << 16]).unwrap();
    device.take_counts().into_iter().sum()
}

#[test]
fn a_stride_wastes_sectors() {
    for (stride, sectors, used_bytes) in [(0, 1, 4), (4, 4, 128), (8, 8, 128), (64, 32, 128)] {
        let body = format!("mad.wide.u32 %d, %t, {stride}, %out; ld.global.u32 %r, [%d];");
        let got = counts([1, 32], &body);
        let want = (sectors, used_bytes, 32 * sectors);
        assert_eq!((got.sectors, got.used_bytes, got.moved_bytes), want);
    }
}

#[test]
fn a_sector_moves_once_each_way_while_it_is_cached() {
    let update = "ld.global.u32 %r, [%mine]; st.global.u32 [%mine], %r;";
    assert_eq!(counts([1, 32], &update.repeat(3)).moved_bytes, 2 * 128);
    assert_eq!(counts([5, 32], "red.global.add.u32 [%mine], 1;").moved_bytes, 2 * 128);
    for (bytes, trips) in [(64 << 10, 1), (256 << 10, 2)] {
        let sweep = format!(
            "add.u64 %d, %out, {bytes}; again: ld.global.u32 %r, [%mine]; add.u64 %mine, %mine, 128;
            setp.lt.u64 %p, %mine, %d; @%p bra again;"
        );
        assert_eq!(counts([2, 32], &sweep).moved_bytes, trips * bytes);
    }
}

#[test]
fn different_words_of_one_bank_conflict() {
    for (ty, stride, turns) in
        [("u32", 4, [1, 0]), ("u32", 8, [1, 1]), ("u8", 1, [1, 0]), ("u64", 8, [2, 0])]
    {
        let body = format!(
            "mov.u32 %r, tile; mad.lo.u32 %r, %t, {stride}, %r; st.shared.{ty} [%r], %out;"
        );
        let got = counts([1, 32], &body);
        assert_eq!([got.shared_turns, got.bank_conflicts], turns, "{ty} by {stride}");
    }
}

#[test]
fn a_block_is_active_if_it_touches_global_memory() {
    let body = "mov.u32 %r, %ctaid.x; setp.lt.u32 %p, %r, 3; @%p ld.global.u32 %r, [%out];";
    assert_eq!(counts([10, 64], body).active_blocks, 3);
}
