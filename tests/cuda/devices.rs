//! Which device a tensor is on, and what happens between devices.

use cranegrad::cuda::Architecture;
use cranegrad::optim::{AdamW, AdamWOptions};
use cranegrad::testing::gradcheck;
use cranegrad::{
    DType, Device, ErrorKind, Generator, Result, Tensor, eval, grad, jit, take_recompiles,
    value_and_grad,
};

use crate::support::{Classifier, assert_fails, matrix, values, vector};
use crate::{assert_same, gpu, on};

#[test]
fn a_device_that_is_not_there_is_an_error_and_the_cpu_goes_on() -> Result<()> {
    assert_fails(matrix().to_device(Device::Cuda(999)), ErrorKind::Device, "there is no cuda:999");
    assert_fails(
        Tensor::zeros([2], DType::F32)?.to_device(Device::Cuda(usize::MAX)),
        ErrorKind::Device,
        "there is no",
    );
    assert_fails(Device::Cuda(999).synchronize(), ErrorKind::Device, "there is no cuda:999");
    assert_eq!(matrix().sum_all()?.item::<f64>()?, 21.0);
    Ok(())
}

#[test]
fn names_parse_and_print() -> Result<()> {
    let devices = ["cpu", "cuda", "cuda:3"].map(|name| name.parse::<Device>().unwrap());
    assert_eq!(devices.map(|device| device.to_string()), ["cpu", "cuda:0", "cuda:3"]);
    assert_eq!("sm_89".parse::<Architecture>()?, Architecture::Sm89);
    assert_fails("gpu".parse::<Device>(), ErrorKind::Argument, "not `gpu`");
    assert_fails("sm_70".parse::<Architecture>(), ErrorKind::Argument, "sm_75, sm_80");
    Ok(())
}

#[test]
fn a_moved_tensor_is_a_copy_that_reads_like_any_other() -> Result<()> {
    let (host, other) = (matrix(), simulated_gpu::new(Architecture::Sm75));
    let moved = host.transpose(0, 1)?.to_device(gpu())?;
    host.fill_(0)?;
    assert_eq!(moved.to_device(other)?.to_vec::<f64>()?, [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
    assert_eq!(*moved.select(1, 1)?.as_slice::<f64>()?, [4.0, 5.0, 6.0]);
    assert_eq!(moved.i((0, 1))?.item::<f64>()?, 4.0);
    assert_eq!(moved.select(0, 2)?.to_string(), "[3. 6.]");
    assert_eq!(format!("{moved:?}"), format!("Tensor(f64[3, 2], {})", gpu()));
    host.copy_(moved.transpose(0, 1)?)?;
    assert_eq!((host.device(), values(&host)), (Device::Cpu, values(&matrix())));
    Ok(())
}

#[test]
fn mixed_devices_are_an_error_that_changes_nothing() -> Result<()> {
    let (host, device) = (matrix(), on(gpu(), &matrix()));
    let both = format!("on both {} and cpu", gpu());
    assert_fails(
        device.add(&host),
        ErrorKind::Device,
        &format!("add(f64[2, 3], f64[2, 3]): the tensors are {both}"),
    );
    assert_fails(device.add_(&host), ErrorKind::Device, &both);
    assert_fails(
        jit(|(a, b): (&Tensor, &Tensor)| a.add_(b)).call((&device, &host)),
        ErrorKind::Device,
        &both,
    );
    assert_fails(jit(|x: &Tensor| x.mul(&host)).call(&device), ErrorKind::Device, &both);
    assert_fails(grad(&device, |x| x.mul(&host)?.sum_all()), ErrorKind::Device, &both);
    assert_fails(
        device.add(on(simulated_gpu::new(Architecture::Sm80), &host)),
        ErrorKind::Device,
        "on both",
    );
    assert_eq!(values(&device), values(&host));
    Ok(())
}

#[test]
fn a_write_to_an_element_of_a_cpu_tensor_is_refused_before_any_other() -> Result<()> {
    let (log, cache) = (vector(&[0.0, 0.0]), on(gpu(), &vector(&[1.0, 2.0, 3.0])));
    let step = jit(|(slot, cache): (&Tensor, &Tensor)| {
        cache.narrow(0, 0, 2)?.fill_(7)?;
        slot.copy_(cache.sum_all()?)
    });
    assert_fails(step.call((&log.select(0, 1)?, &cache)), ErrorKind::Device, "on both");
    assert_eq!((values(&log), values(&cache)), (vec![0.0, 0.0], vec![1.0, 2.0, 3.0]));
    Ok(())
}

#[test]
fn a_failed_call_leaves_a_constant_free_to_move() -> Result<()> {
    let (cache, x) = (Tensor::zeros([3], DType::F64)?, on(gpu(), &vector(&[1.0, 2.0])));
    let step = jit(|(cache, index): (&Tensor, &Tensor)| {
        cache.narrow(0, 0, 2)?.copy_(x.index_select(0, index)?)
    });
    assert_fails(step.call((&cache, &on(gpu(), &vector(&[0_i64, 7])))), ErrorKind::Index, "7");
    step.call((&cache, &on(gpu(), &vector(&[1_i64, 0]))))?;
    assert_eq!((cache.device(), values(&cache)), (gpu(), vec![2.0, 1.0, 0.0]));
    Ok(())
}

#[test]
fn one_generator_draws_for_both_devices() -> Result<()> {
    let drop_half = jit(|(x, random): (&Tensor, &Generator)| x.dropout(0.5, random));
    let draws = |devices: [Device; 4]| {
        let random = Generator::new(1).unwrap();
        devices.map(|device| values(&drop_half.call((&on(device, &matrix()), &random)).unwrap()))
    };
    assert_eq!(draws([gpu(), gpu(), Device::Cpu, gpu()]), draws([Device::Cpu; 4]));
    Ok(())
}

#[test]
fn constants_and_scalars_go_wherever_they_are_used() -> Result<()> {
    let x = on(gpu(), &vector(&[1.0, 2.0]));
    let (ramp, total) = (Tensor::arange(2)?, matrix().mul(2)?.sum_all()?);
    let y = x.add(&ramp)?.mul(&total)?;
    assert_eq!((y.device(), values(&y)), (gpu(), vec![42.0, 126.0]));
    assert_eq!(
        (ramp.device(), values(&ramp.add(vector(&[1_i64, 1]))?)),
        (Device::Cpu, vec![1.0, 2.0])
    );
    assert_eq!(total.add(matrix())?.device(), Device::Cpu);

    let with_table =
        jit(|x: &Tensor| x.mul(Tensor::from_slice(&[3.0, 5.0], [2])?.to_device(x.device())?));
    assert_eq!(values(&with_table.call(&x)?), [3.0, 10.0]);
    let noise = Generator::new(1)?.uniform([2], DType::F64)?;
    assert_eq!(values(&noise.to_device(gpu())?), values(&noise));
    Ok(())
}

#[test]
fn a_tensor_stays_on_its_gpu() -> Result<()> {
    let x = on(gpu(), &matrix());
    x.copy_(2)?.select(0, 1)?.fill_(3)?;
    let leaf = x.with_grad()?;
    leaf.sum_all()?.backward()?;
    let unused = grad(&x, |_| Tensor::ones([1], DType::F64))?;
    let all = [
        x.clone(),
        x.full_like(1)?,
        leaf.grad().unwrap(),
        unused,
        jit(|x: &Tensor| x.full_like(0)).call(&x)?,
    ];
    assert_eq!(all.each_ref().map(Tensor::device), [gpu(); 5]);
    assert_eq!(values(&all.map(|x| x.sum_all().unwrap())), [15.0, 6.0, 6.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn no_gradient_and_no_trace_crosses_devices() -> Result<()> {
    assert_fails(matrix().with_grad()?.to_device(gpu()), ErrorKind::Gradient, "before `with_grad`");
    assert_fails(
        jit(|x: &Tensor| x.to_device(gpu())).call(&matrix()),
        ErrorKind::Device,
        "a trace cannot move it",
    );
    Ok(())
}

#[test]
fn one_function_serves_both_devices() -> Result<()> {
    let (double, x) = (jit(|x: &Tensor| x.mul(2)), on(gpu(), &matrix()));
    let results = [&matrix(), &x, &matrix(), &x].map(|x| double.call(x).unwrap());
    assert_eq!(results.each_ref().map(Tensor::device), [Device::Cpu, gpu(), Device::Cpu, gpu()]);
    assert_eq!(double.compiles(), 2);
    assert!(
        take_recompiles()
            .pop()
            .unwrap()
            .ends_with(&format!("the device changed from cpu to {}", gpu()))
    );

    let pending = (matrix().neg()?, x.neg()?);
    eval(&pending)?;
    assert_same(&pending.1, &pending.0, 0.0);
    Ok(())
}

#[test]
fn training_follows_the_cpu() -> Result<()> {
    let step = jit(|(model, adam, (x, y)): (&Classifier, &AdamW, &(Tensor, Tensor))| {
        let (_, grads) = value_and_grad(model, |model| model.loss(x, y))?;
        adam.step(model, &grads, 0.01)
    });
    let train = |device| {
        let model = on(device, &Classifier::new());
        let start = (AdamW::new(&model, AdamWOptions::default())?, model);
        (0..4).try_fold((start.1, start.0), |(model, adam), _| {
            step.call((&model, &adam, &on(device, &Classifier::batch(9))))
        })
    };
    assert_same(&train(gpu())?.0, &train(Device::Cpu)?.0, 1e-4);
    assert_eq!(step.compiles(), 2);
    gradcheck(&on(gpu(), &vector(&[0.5, 2.0])), |x| x.mul(x.sin()?)).map(drop)
}

#[test]
fn a_checkpoint_is_saved_from_a_gpu() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x.safetensors");
    cranegrad::safetensors::save(&path, [("x", on(gpu(), &matrix()).mul(2)?)])?;
    assert_eq!(values(&cranegrad::safetensors::load(&path)?["x"]), values(&matrix().mul(2)?));
    Ok(())
}
