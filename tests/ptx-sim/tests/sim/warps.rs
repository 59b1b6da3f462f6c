//! Divergence, shuffles, votes and the layouts of matrix fragments.

use half::{bf16, f16};

use crate::support::{device, noise, run_on, values};

#[track_caller]
fn check(threads: u32, body: &str, expected: impl Fn(u32) -> u32) {
    assert_eq!(values(threads, body), (0..threads).map(expected).collect::<Vec<_>>(), "{body}");
}

#[test]
fn lanes_meet_again_after_loops_of_different_lengths() {
    let body = "mov.b32 %r, 0; mov.b32 %r1, %t;
        again: setp.eq.u32 %p, %r1, 0; @%p bra done;
        add.u32 %r, %r, %r1; sub.u32 %r1, %r1, 1; bra.uni again;
        done: shfl.sync.bfly.b32 %r, %r, 1, 31, -1;";
    check(64, body, |t| (0..=t ^ 1).sum());
}

#[test]
fn lanes_wait_for_those_that_are_later_in_the_text() {
    let body = "mov.b32 %r, %t; setp.lt.u32 %p, %t, 5; @%p bra aside;
        back: shfl.sync.idx.b32 %r, %r, 3, 31, -1; bra done;
        aside: add.u32 %r, %r, 100; bra back;
        done:";
    check(32, body, |_| 103);
}

#[test]
fn shuffles_stay_in_their_segments() {
    // The bounds are those that CUDA's intrinsics give for each width.
    for width in [32, 8] {
        let (low, high) = ((32 - width) << 8, (32 - width) << 8 | 31);
        let shuffle = |mode, selector, bounds| {
            format!(
                "shfl.sync.{mode}.b32 %r|%p, %t, {selector}, {bounds}, -1;
                @!%p add.u32 %r, %r, 100;"
            )
        };
        check(32, &shuffle("up", 3, low), |t| if t % width >= 3 { t - 3 } else { t + 100 });
        check(
            32,
            &shuffle("down", 3, high),
            |t| if t % width + 3 < width { t + 3 } else { t + 100 },
        );
        check(32, &shuffle("bfly", 5, high), |t| t ^ 5);
        check(32, &shuffle("idx", 42, high), |t| t / width * width + 42 % width);
    }
}

#[test]
fn a_ragged_warp_shuffles_among_the_lanes_that_it_has() {
    let body = "shfl.sync.down.b32 %r, %t, 1, 31, -1;
        setp.lt.u32 %p, %t, 39; selp.b32 %r, %r, 0, %p;";
    check(40, body, |t| [t + 1, t, 0][usize::from(t == 31) + 2 * usize::from(t == 39)]);
}

#[test]
fn votes_count_the_members() {
    let vote = |poll, condition| {
        format!(
            "setp.lt.u32 %p, %t, 40; vote.sync.{poll}.pred %p1, {condition}, -1;
            selp.b32 %r, 1, 0, %p1;"
        )
    };
    check(96, &vote("all", "%p"), |t| (t < 32).into());
    check(96, &vote("any", "%p"), |t| (t < 64).into());
    check(96, &vote("any", "!%p"), |t| (t >= 32).into());
    check(96, &vote("uni", "%p"), |t| (t / 32 != 1).into());
    let halves = "setp.lt.u32 %p, %t, 16; selp.b32 %r1, 0xffff, 0xffff0000, %p;
        and.b32 %r2, %t, 1; setp.ne.b32 %p, %r2, 0; vote.sync.ballot.b32 %r, %p, %r1;";
    check(32, halves, |t| 0xaaaa << (t & 16));
}

#[test]
fn ldmatrix_gives_each_lane_two_elements_of_a_row() {
    // Element `i` of the tile holds `i`, and lane `t` names row `15 - t % 16` of 16.
    let load = |modifiers, registers| {
        format!(
            "mad.lo.u32 %r, %t, 0x20002, 0x10000; st.shared.b32 [%slot], %r; bar.sync 0;
            and.b32 %r2, %t, 15; mov.u32 %r3, tile+240; mad.lo.s32 %r3, %r2, -16, %r3;
            ldmatrix.sync.aligned.m8n8.{modifiers}.shared.b16 {{{registers}}}, [%r3];"
        )
    };
    let element = |row: u32, column: u32| (15 - row) * 8 + column;
    let across = |row, t| element(row, t % 4 * 2) | element(row, t % 4 * 2 + 1) << 16;
    let down = |row, t| element(row, t % 32 / 4) | element(row + 1, t % 32 / 4) << 16;
    check(64, &load("x1", "%r"), |t| across(t % 32 / 4, t));
    check(64, &load("x2", "%r0, %r"), |t| across(8 + t % 32 / 4, t));
    check(64, &load("x1.trans", "%r"), |t| down(t % 4 * 2, t));
    check(64, &load("x4.trans", "%r0, %r1, %r2, %r"), |t| down(8 + t % 4 * 2, t));
}

/// Places each element as the ISA's formulas do.
#[test]
fn mma_follows_the_fragment_layouts() {
    let numbers: Vec<f32> = noise(512).iter().map(|x| (x % 17) as f32 - 8.0).collect();
    let a = |row: usize, column: usize| numbers[row * 16 + column];
    let b = |row: usize, column: usize| numbers[256 + row * 8 + column];
    let c = |row: usize, column: usize| numbers[384 + row * 8 + column];
    let place =
        |lane: usize, i: usize| (lane / 4 + i / 2 % 2 * 8, lane % 4 * 2 + i % 2 + i / 4 * 8);
    let shapes = [(8, "{%r0, %r1}, {%r4}"), (16, "{%r0, %r1, %r2, %r3}, {%r4, %r5}")];
    for (ty, (depth, operands)) in
        ["f16", "bf16"].into_iter().flat_map(|ty| shapes.map(|s| (ty, s)))
    {
        let narrow =
            |x| if ty == "f16" { f16::from_f32(x).to_bits() } else { bf16::from_f32(x).to_bits() };
        let fragments = (0..32).flat_map(|lane| {
            let of_a = (0..8).map(|i| place(lane, i)).map(|(row, column)| a(row, column));
            let of_b = (0..8).map(|i| b(lane % 4 * 2 + i % 2 + i / 2 % 2 * 8, lane / 4));
            let halves: Vec<u32> = of_a.chain(of_b).map(|x| narrow(x).into()).collect();
            let pairs: Vec<u32> = halves.chunks(2).map(|pair| pair[0] | pair[1] << 16).collect();
            let of_c = (0..4).map(move |i| place(lane, i)).map(|(row, column)| c(row, column));
            pairs.into_iter().chain(of_c.map(f32::to_bits))
        });
        let body = format!(
            "mad.wide.u32 %d, %t, 48, %out;
            ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%d];
            ld.global.v2.b32 {{%r4, %r5}}, [%d+16];
            ld.global.v4.f32 {{%f0, %f1, %f2, %f3}}, [%d+32];
            mma.sync.aligned.m16n8k{depth}.row.col.f32.{ty}.{ty}.f32
                {{%f0, %f1, %f2, %f3}}, {operands}, {{%f0, %f1, %f2, %f3}};
            st.global.v4.f32 [%d], {{%f0, %f1, %f2, %f3}};"
        );
        let words = run_on(&mut device(), &body, [1, 32], &fragments.collect::<Vec<_>>()).unwrap();
        for (lane, i) in (0..32).flat_map(|lane| (0..4).map(move |i| (lane, i))) {
            let (row, column) = place(lane, i);
            let product: f32 = (0..depth).map(|k| a(row, k) * b(k, column)).sum();
            assert_eq!(f32::from_bits(words[12 * lane + i]), product + c(row, column));
        }
    }
}

#[test]
fn a_barrier_tells_every_warp_whether_any_thread_has_a_condition() {
    for (thread, any) in [(70, 1), (96, 0)] {
        let body = format!(
            "setp.eq.u32 %p, %t, {thread}; bar.red.or.pred %p1, 0, %p; selp.u32 %r, 1, 0, %p1;"
        );
        assert_eq!(values(96, &body), [any; 96]);
    }
}
