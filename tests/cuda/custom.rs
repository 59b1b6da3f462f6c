//! Opaque ops on a GPU.

use cranegrad::cuda::{Architecture, Argument, Kernel};
use cranegrad::custom::{Context, CustomOp, Opaque, is_opaque_welcome};
use cranegrad::{DType, Device, ErrorKind, Result, Tensor, jit, vmap};

use crate::support::{Way, assert_fails, values, vector, wave};
use crate::{assert_like_cpu, gpu, on};

const SCALE: &str = "
.version 7.0
.target sm_75
.address_size 64
.visible .entry scale(.param .u64 x, .param .u64 y, .param .f32 factor, .param .u32 len) {
    .reg .pred %beyond;
    .reg .b32 %i, %block, %len;
    .reg .b64 %from, %to;
    .reg .f32 %value, %factor;
    ld.param.u64 %from, [x];
    ld.param.u64 %to, [y];
    ld.param.f32 %factor, [factor];
    ld.param.u32 %len, [len];
    mov.u32 %i, %tid.x;
    mov.u32 %block, %ctaid.x;
    mad.lo.u32 %i, %block, 64, %i;
    setp.ge.u32 %beyond, %i, %len;
    @%beyond ret;
    mad.wide.u32 %from, %i, 4, %from;
    mad.wide.u32 %to, %i, 4, %to;
    ld.global.f32 %value, [%from];
    mul.rn.f32 %value, %value, %factor;
    st.global.f32 [%to], %value;
    ret;
}";

struct Triple {
    has_ptx: bool,
}

fn launch(entry: &str, x: &Tensor) -> Result<Tensor> {
    let (shape, len) = (x.shape(), x.numel().get() as u32);
    let arguments = [
        Argument::Input(x),
        Argument::Output(DType::F32, &shape),
        Argument::F32(3.0),
        Argument::I32(len as i32),
    ];
    // SAFETY: these are its parameters, and it reads and writes `len` floats.
    Ok(unsafe {
        Kernel::new(SCALE, entry).launch([len.div_ceil(64), 1, 1], [64, 1, 1], &arguments)?
    }
    .remove(0))
}

fn tripled(x: &Tensor) -> Result<Tensor> {
    match x.device() {
        Device::Cpu => {
            Tensor::from_vec(x.as_slice::<f32>()?.iter().map(|x| 3.0 * x).collect(), x.shape())
        }
        _ => launch("scale", x),
    }
}

impl CustomOp for Triple {
    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        let declared = Opaque::default().output_like(&inputs[0]).pure();
        Ok(Some(if self.has_ptx { declared.accepts_cuda() } else { declared }))
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![tripled(&inputs[0])?])
    }

    fn backward(&self, _: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(tripled(&grads[0])?)])
    }
}

#[test]
fn an_opaque_op_brings_its_own_ptx() -> Result<()> {
    let triple = |x: &Tensor| Ok(Triple { has_ptx: true }.call([x])?.remove(0));
    for way in Way::ALL {
        assert_like_cpu(
            gpu(),
            way,
            &|args| triple(&args[0].transpose(0, 1)?)?.sin(),
            &[wave(&[10, 13])],
            1e-6,
        )?;
    }
    assert_like_cpu(gpu(), Way::Jit, &|args| vmap(&args[0], triple), &[wave(&[3, 5])], 1e-6)?;
    assert_eq!(triple(&on(gpu(), &wave(&[0])))?.shape(), [0]);
    Ok(())
}

#[test]
fn an_op_with_only_a_cpu_body_is_refused() -> Result<()> {
    let x = on(gpu(), &vector(&[1.0_f32]));
    let triple = |x: &Tensor| Triple { has_ptx: false }.call([x]);
    let complaint = "Triple(f32[1]): it runs only on the CPU";
    assert_fails(triple(&x), ErrorKind::Device, complaint);
    assert_fails(jit(|x: &Tensor| triple(&x.add_(1)?)).call(&x), ErrorKind::Device, complaint);
    assert_eq!(values(&x), [1.0]);
    assert_fails(launch("scale", &vector(&[1.0_f32])), ErrorKind::Device, "no input is on a GPU");
    assert!(launch("absent", &x).is_err());
    Ok(())
}

#[test]
fn a_kernel_has_as_much_shared_memory_as_the_gpu_allows() -> Result<()> {
    const THROUGH_SHARED: &str = "
    .version 7.0
    .target sm_75
    .address_size 64
    .extern .shared .align 4 .b8 room[];
    .visible .entry pass(.param .u64 x, .param .u64 y) {
        .reg .b64 %from, %to;
        .reg .f32 %value, %again;
        ld.param.u64 %from, [x];
        ld.param.u64 %to, [y];
        ld.global.f32 %value, [%from];
        st.shared.f32 [room+61436], %value;
        ld.shared.f32 %again, [room+61436];
        st.global.f32 [%to], %again;
    }";
    let x = on(gpu(), &vector(&[7.0_f32]));
    let with_shared = |bytes| {
        let arguments = [Argument::Input(&x), Argument::Output(DType::F32, &[1])];
        // SAFETY: these are its parameters, and it uses 60 KB of shared memory.
        unsafe {
            Kernel::new(THROUGH_SHARED, "pass")
                .shared_bytes(bytes)
                .launch([1; 3], [1; 3], &arguments)
        }
    };
    let refusal = with_shared(1 << 20).unwrap_err().to_string();
    assert!(refusal.contains("1048576 bytes of shared memory"), "{refusal}");
    assert_eq!(values(&with_shared(60 << 10)?), [7.0]);
    Ok(())
}

#[test]
fn routes_are_told_to_avoid_cpu_kernels() -> Result<()> {
    let (host, device) = (vector(&[true]), on(gpu(), &vector(&[true])));
    let ask = |x: &Tensor| x.logical_and(is_opaque_welcome([&x.logical_not()?]));
    let answers = [ask(&host)?, ask(&device)?, jit(ask).call(&host)?, jit(ask).call(&device)?];
    assert_eq!(values(&answers), [1.0, 0.0, 1.0, 0.0]);
    let refusing =
        jit(
            |x: &Tensor| {
                if is_opaque_welcome([x]) { panic!("it is welcome") } else { x.logical_not() }
            },
        );
    refusing.inspect_ptx(&host, Architecture::Sm90).map(drop)
}
