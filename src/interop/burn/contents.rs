//! Reading and replacing what burn's visitors see of a module.
//!
//! They see parameters, running states and flags, but no field that is a bare tensor. A running state looks
//! like a parameter to them, but all clones of a module share it, so to replace it in one is to replace it in all.

use burn_core::module::{
    Flag, Module, ModuleMapper, ModuleVisitor, Param, ParamId, ParameterValue,
};
use burn_tensor::kind::Basic;
use burn_tensor::{Bool, Int, Tensor};

use super::AnyTensor;

#[derive(Default)]
pub struct Contents {
    /// The parameters and running states.
    pub tensors: Vec<AnyTensor>,
    pub ids: Vec<ParamId>,
    /// Whether each layer that has a training form, such as dropout, is to use it.
    pub flags: Vec<bool>,
}

impl Contents {
    pub fn of(module: &impl Module) -> Contents {
        let mut contents = Contents::default();
        module.visit(&mut contents);
        contents
    }

    /// `module` with these flags, and with `tensors`, which are like these, in the place of its own.
    pub fn put_into<M: Module>(&self, module: M, tensors: &[AnyTensor]) -> M {
        module.map(&mut Replacer { tensors: tensors.iter(), flags: self.flags.iter() })
    }

    fn push(&mut self, id: ParamId, tensor: impl Into<AnyTensor>) {
        self.ids.push(id);
        self.tensors.push(tensor.into());
    }
}

impl ModuleVisitor for Contents {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        self.push(param.id, param.val());
    }

    fn visit_int<const D: usize>(&mut self, param: &Param<Tensor<D, Int>>) {
        self.push(param.id, param.val());
    }

    fn visit_bool<const D: usize>(&mut self, param: &Param<Tensor<D, Bool>>) {
        self.push(param.id, param.val());
    }

    fn visit_flag(&mut self, flag: &Param<Flag>) {
        self.flags.push(flag.is_enabled());
    }
}

struct Replacer<'a> {
    tensors: std::slice::Iter<'a, AnyTensor>,
    flags: std::slice::Iter<'a, bool>,
}

impl Replacer<'_> {
    fn next<const D: usize, K: Basic>(&mut self, param: Param<Tensor<D, K>>) -> Param<Tensor<D, K>>
    where
        Tensor<D, K>: ParameterValue,
    {
        match self.tensors.next() {
            Some(tensor) => Param::initialized(param.id, Tensor::from_dispatch(tensor.0.clone())),
            None => param,
        }
    }
}

impl ModuleMapper for Replacer<'_> {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        self.next(param)
    }

    fn map_int<const D: usize>(&mut self, param: Param<Tensor<D, Int>>) -> Param<Tensor<D, Int>> {
        self.next(param)
    }

    fn map_bool<const D: usize>(
        &mut self,
        param: Param<Tensor<D, Bool>>,
    ) -> Param<Tensor<D, Bool>> {
        self.next(param)
    }

    fn map_flag(&mut self, flag: Param<Flag>) -> Param<Flag> {
        match self.flags.next() {
            Some(&is_enabled) => flag.with_value(is_enabled),
            None => flag,
        }
    }
}
