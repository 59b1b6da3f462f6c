//! CUDA graphs that are a chain of kernels.

use std::ptr::null_mut;
use std::sync::Arc;

use super::libcuda::{Handle, Libcuda};
use super::nvidia::{Module, PrimaryContext, STREAM};
use super::{Function, Graph, Launch};
use crate::error::Result;

pub(super) struct Chain {
    context: PrimaryContext,
    /// The graph as it was built. Only its nodes can name those of the executable one.
    graph: Handle,
    nodes: Vec<Handle>,
    executable: Handle,
    /// A graph does not keep its kernels loaded.
    _functions: Vec<Arc<dyn Function>>,
}

// SAFETY: the driver's handles are valid on any thread, and a graph is used only through `&mut`.
unsafe impl Send for Chain {}

impl Chain {
    pub fn new(context: PrimaryContext, launches: &[Launch]) -> Result<Chain> {
        let _functions = launches.iter().map(|launch| launch.function.clone()).collect();
        let (graph, nodes, executable) = (null_mut(), Vec::new(), null_mut());
        let mut chain = Chain { context, graph, nodes, executable, _functions };
        // SAFETY: it sets a variable.
        context.enter(|libcuda| unsafe { (libcuda.create_graph)(&mut chain.graph, 0) })?;
        for Launch { function, shape, arguments } in launches {
            let (mut node, after) =
                (null_mut(), &chain.nodes[chain.nodes.len().saturating_sub(1)..]);
            let first = after.first().map_or(std::ptr::null(), std::ptr::from_ref);
            // SAFETY: the node comes after none or one of this graph's, and the driver copies the parameters.
            Module::of(&**function).describe(*shape, arguments, |libcuda, kernel| unsafe {
                (libcuda.add_kernel)(&mut node, chain.graph, first, after.len(), kernel)
            })?;
            chain.nodes.push(node);
        }
        // SAFETY: it sets a variable, and is asked for no log.
        context.enter(|libcuda| unsafe {
            (libcuda.instantiate)(&mut chain.executable, chain.graph, null_mut(), null_mut(), 0)
        })?;
        Ok(chain)
    }
}

impl Graph for Chain {
    fn replace(&mut self, number: usize, launch: &Launch) -> Result<()> {
        let Launch { function, shape, arguments } = launch;
        // SAFETY: the node is in the graph that was instantiated, and the driver copies the parameters.
        Module::of(&**function).describe(*shape, arguments, |libcuda, kernel| unsafe {
            (libcuda.set_kernel)(self.executable, self.nodes[number], kernel)
        })
    }

    unsafe fn launch(&mut self) -> Result<()> {
        // SAFETY: the modules are loaded, and the caller vouches for what the kernels do.
        self.context.enter(|libcuda| unsafe { (libcuda.launch_graph)(self.executable, STREAM) })
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        let Libcuda { destroy_executable, destroy_graph, .. } = *self.context.libcuda;
        for (destroy, handle) in
            [(destroy_executable, self.executable), (destroy_graph, self.graph)]
        {
            if !handle.is_null() {
                // SAFETY: nothing else has the handle, and the driver frees a running graph only when it ends.
                let _ = self.context.enter(|_| unsafe { destroy(handle) });
            }
        }
    }
}
