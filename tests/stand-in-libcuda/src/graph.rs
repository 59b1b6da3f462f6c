//! Graphs of kernels. A driver may run nodes in any order that their dependencies allow, so this takes only chains.

use std::ffi::{c_char, c_uint};

use crate::launch::{KernelNode, Launch};
use crate::{Status, on_device};

/// A node's handle is its number, counted from 1.
#[derive(Clone, Default)]
pub struct Graph(Vec<Launch>);

#[unsafe(no_mangle)]
pub extern "system" fn cuGraphCreate(graph: &mut *mut Graph, flags: c_uint) -> Status {
    *graph = Box::into_raw(Box::default());
    if flags == 0 { Status::Success } else { Status::InvalidValue }
}

#[unsafe(no_mangle)]
pub unsafe extern "system" fn cuGraphAddKernelNode(
    node: &mut usize,
    Graph(launches): &mut Graph,
    dependency: Option<&usize>,
    dependencies: usize,
    kernel: &KernelNode,
) -> Status {
    let last = Some(launches.len()).filter(|&last| last > 0);
    let is_chained = dependency.copied() == last && dependencies == usize::from(last.is_some());
    on_device(|_| {
        // SAFETY: the caller gives a function, and its parameters.
        let Some(launch) = unsafe { Launch::of(kernel) }.filter(|_| is_chained) else {
            return Ok(Status::InvalidValue);
        };
        launches.push(launch);
        *node = launches.len();
        Ok(Status::Success)
    })
}

#[unsafe(no_mangle)]
pub extern "system" fn cuGraphInstantiate_v2(
    executable: &mut *mut Graph,
    graph: &Graph,
    _: *mut usize,
    _: *mut c_char,
    _: usize,
) -> Status {
    on_device(|_| {
        *executable = Box::into_raw(graph.clone().into());
        Ok(Status::Success)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "system" fn cuGraphExecKernelNodeSetParams(
    Graph(launches): &mut Graph,
    node: usize,
    kernel: &KernelNode,
) -> Status {
    on_device(|_| {
        // SAFETY: the caller gives a function, and its parameters.
        let Some(launch) = (unsafe { Launch::of(kernel) }) else { return Ok(Status::InvalidValue) };
        launches[node - 1] = launch;
        Ok(Status::Success)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "system" fn cuGraphLaunch(Graph(launches): &Graph, _: usize) -> Status {
    on_device(|device| {
        // SAFETY: the caller keeps the modules of a graph loaded.
        let mut outcomes = launches.iter().map(|launch| unsafe { launch.run(device) });
        outcomes.find(|own| *own != Ok(Status::Success)).unwrap_or(Ok(Status::Success))
    })
}

#[unsafe(no_mangle)]
pub extern "system" fn cuGraphExecDestroy(executable: Box<Graph>) -> Status {
    cuGraphDestroy(executable)
}

#[unsafe(no_mangle)]
pub extern "system" fn cuGraphDestroy(graph: Box<Graph>) -> Status {
    drop(graph);
    Status::Success
}
