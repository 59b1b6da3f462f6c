//! A step of a loop allocates nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use cranegrad::{DType, Result, Tensor, cond, eval, jit, scan, while_loop};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator, unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(start, layout) }
    }
}

#[test]
fn a_step_with_a_branch_a_loop_and_a_check_allocates_nothing() -> Result<()> {
    let halved = |x: &Tensor| while_loop(x, None, |x| x.gt(1), |x| x.mul(0.5));
    let walk = jit(|(start, xs): (&Tensor, &Tensor)| {
        scan(start, xs, |sum, x| {
            let next = cond(&sum.gt(3)?, || halved(sum), || sum.add(x))?;
            Ok((next.ensure(&next.isfinite()?, "it diverged")?, next))
        })
    });
    let allocations = |length: usize| {
        let (start, xs) = (Tensor::zeros([0; 0], DType::F32)?, Tensor::ones([length], DType::F32)?);
        let xs = xs.dynamic(0)?;
        eval(&(walk.call((&start, &xs))?, start.clone(), xs.clone()))?;
        let before = ALLOCATIONS.get();
        let (_, path) = walk.call((&start, &xs))?;
        let count = ALLOCATIONS.get() - before;
        assert_eq!(path.to_vec::<f32>()?[..7], [1.0, 2.0, 3.0, 4.0, 1.0, 2.0, 3.0]);
        Ok::<_, cranegrad::Error>(count)
    };
    let (short, long) = (allocations(10)?, allocations(1000)?);
    assert!(long <= short + 2, "{short} allocations for 10 steps, and {long} for 1,000");
    Ok(())
}
