//! Whole kernels, from the files in `kernels`.

use half::f16;
use ptx_sim::{Device, ErrorKind, Order, Result};

use crate::support::{device, download, kernel, noise, parse, run_on, upload};

const ORDERS: [Order; 3] = [Order::Forward, Order::Reverse, Order::Seeded(1)];

fn device_in(order: Order) -> Device {
    let mut device = device();
    device.set_order(order);
    device
}

/// Small enough that their sums are exact in any order.
fn integers(len: usize) -> Vec<f32> {
    noise(len).iter().map(|x| (x % 31) as f32 - 15.0).collect()
}

fn upload_floats(device: &mut Device, values: &[f32]) -> u64 {
    upload(device, values.iter().map(|x| x.to_bits()))
}

fn download_floats(device: &mut Device, address: u64, len: usize) -> Vec<f32> {
    download(device, address, len).into_iter().map(f32::from_bits).collect()
}

const MATMUL: &str = include_str!("../kernels/matmul.ptx");
const M: usize = 64;
const N: usize = 48;
const K: usize = 80;

fn matmul(text: &str, order: Order, a: &[f32], b: &[f32]) -> Result<Vec<f32>> {
    let mut device = device_in(order);
    let half = |x| u32::from(f16::from_f32(x).to_bits());
    let [a, b] =
        [a, b].map(|x| upload(&mut device, x.chunks(2).map(|x| half(x[0]) | half(x[1]) << 16)));
    let c = device.allocate(4 * M * N)?;
    let ([a, b, c_bytes], [n, k]) =
        ([a, b, c].map(u64::to_le_bytes), [N, K].map(|x| (x as u32).to_le_bytes()));
    let grid = [N as u32 / 16, M as u32 / 32, 1];
    device.launch(&parse(text)?, "matmul", grid, [128, 1, 1], 0, &[&a, &b, &c_bytes, &n, &k])?;
    Ok(download_floats(&mut device, c, M * N))
}

#[test]
fn a_tiled_matrix_product() {
    let numbers = integers(M * K + K * N);
    let (a, b) = numbers.split_at(M * K);
    let element = |i| (0..K).map(|k| a[i / N * K + k] * b[k * N + i % N]).sum();
    let expected: Vec<f32> = (0..M * N).map(element).collect();
    for order in ORDERS {
        assert_eq!(matmul(MATMUL, order, a, b).unwrap(), expected);
    }
}

#[test]
fn the_product_needs_the_barrier_that_guards_its_tiles() {
    let text = MATMUL.replace("bar.sync 1;", "");
    for order in ORDERS {
        let error = matmul(&text, order, &[0.0; M * K], &[0.0; K * N]).unwrap_err();
        assert_eq!(error.kind, ErrorKind::SharedRace);
    }
}

fn reduce(order: Order, values: &[f32], shared_bytes: usize) -> Result<f32> {
    let (module, mut device) = (parse(include_str!("../kernels/reduce.ptx"))?, device_in(order));
    let (x, total) = (upload_floats(&mut device, values), upload(&mut device, [0]));
    let n = values.len() as u32;
    let parameters: [&[u8]; 3] = [&x.to_le_bytes(), &n.to_le_bytes(), &total.to_le_bytes()];
    device.launch(&module, "reduce", [3, 1, 1], [160, 1, 1], shared_bytes, &parameters)?;
    Ok(download_floats(&mut device, total, 1)[0])
}

#[test]
fn a_reduction() {
    let values = integers(10_007);
    for order in ORDERS {
        assert_eq!(reduce(order, &values, 20), Ok(values.iter().sum()));
    }
    assert_eq!(reduce(Order::Forward, &values, 16).unwrap_err().kind, ErrorKind::OutOfBounds);
}

#[test]
fn the_order_of_blocks_shows_in_a_sum_of_floats() {
    let mut values = [0.0; 480];
    (values[0], values[160], values[320]) = (1e9, -1e9, 1.0);
    assert_eq!(reduce(Order::Forward, &values, 20), Ok(1.0));
    assert_eq!(reduce(Order::Reverse, &values, 20), Ok(0.0));
}

#[test]
fn a_seed_gives_one_permutation_of_the_blocks() {
    let body = "atom.global.add.u32 %r, [%out], 1; mad.wide.u32 %d, %r, 4, %out;
        mov.u32 %r, %ctaid.x; st.global.u32 [%d+4], %r;";
    let turns =
        |order| run_on(&mut device_in(order), body, [50, 1], &[0; 51]).unwrap().split_off(1);
    let mut shuffled = turns(Order::Seeded(1));
    assert_eq!(shuffled, turns(Order::Seeded(1)));
    assert_ne!(shuffled, turns(Order::Seeded(2)));
    shuffled.sort();
    assert_eq!(shuffled, turns(Order::Forward));
}

#[test]
fn a_scan_launched_twice() {
    let module = parse(include_str!("../kernels/scan.ptx")).unwrap();
    for order in ORDERS {
        let (mut device, mut expected) = (device_in(order), noise(1024));
        let x = upload(&mut device, expected.iter().copied());
        // The second launch reads what other threads wrote in the first.
        for threads in [256, 64] {
            let (grid, block) = ([1024 / threads, 1, 1], [threads, 1, 1]);
            device.launch(&module, "scan", grid, block, 0, &[&x.to_le_bytes()]).unwrap();
            for i in (0..1024).filter(|i| i % threads as usize != 0) {
                expected[i] = expected[i].wrapping_add(expected[i - 1]);
            }
            assert_eq!(download(&mut device, x, 1024), expected);
        }
    }
}

#[test]
fn scatter_add() {
    let module = parse(include_str!("../kernels/scatter.ptx")).unwrap();
    let (indices, values) =
        (noise(1000).iter().map(|x| x % 13).collect::<Vec<_>>(), integers(1000));
    let mut expected = [0.0; 13];
    indices.iter().zip(&values).for_each(|(&index, value)| expected[index as usize] += value);
    for (entry, order) in module.entries().flat_map(|entry| ORDERS.map(|order| (entry, order))) {
        let mut device = device_in(order);
        let addresses = [
            upload(&mut device, indices.iter().copied()),
            upload_floats(&mut device, &values),
            upload(&mut device, [0; 13]),
        ];
        let arguments =
            [addresses.map(u64::to_le_bytes).as_flattened(), &1000u32.to_le_bytes()].concat();
        device.launch(&module, entry, [11, 1, 1], [96, 1, 1], 0, &[&arguments]).unwrap();
        assert_eq!(download_floats(&mut device, addresses[2], 13), expected, "{entry}");
    }
}

#[test]
fn threads_are_numbered_along_x_first() {
    // Each thread stores its lane at its own number in the whole grid.
    let digits = ["ctaid.z", "ctaid.y", "ctaid.x", "tid.z", "tid.y", "tid.x"].map(|name| {
        format!("mov.u32 %r1, %n{name}; mov.u32 %r2, %{name}; mad.lo.u32 %r, %r, %r1, %r2;")
    });
    let store = "mad.wide.u32 %d, %r, 4, %out; mov.u32 %r, %laneid; st.global.u32 [%d], %r;";
    let body = format!("mov.u32 %r, 0; {} {store}", digits.concat());
    let (module, mut device) = (parse(&kernel("sm_75", "6.3", &body)).unwrap(), device());
    let out = device.allocate(4 * 24 * 105).unwrap();
    device.launch(&module, "test", [2, 3, 4], [5, 3, 7], 0, &[&out.to_le_bytes()]).unwrap();
    let expected: Vec<u32> = (0..24 * 105).map(|i| i % 105 % 32).collect();
    assert_eq!(download(&mut device, out, expected.len()), expected);
}
