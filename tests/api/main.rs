//! The public API, as a user calls it. These are one program because each takes long to link.

mod custom;
mod deferred;
mod errors;
mod fusion;
mod grad;
mod jit;
mod layers;
mod ops;
mod optim;
mod random;
mod sort;
mod split;
#[path = "../support/mod.rs"]
mod support;
mod tape;
mod transforms;
mod writes;
