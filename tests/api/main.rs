//! The public API, as a user calls it. These are one program because each takes long to link.

mod accuracy;
mod aliased;
mod attention;
mod blocks;
mod captures;
mod checks;
mod composites;
mod counts;
mod create;
mod custom;
mod deferred;
mod embedding;
mod empty;
mod ensure;
mod errors;
mod fusion;
mod grad;
mod jit;
mod layers;
mod matmuls;
mod memory;
mod nn;
mod operators;
mod ops;
mod optim;
#[path = "../support/precise.rs"]
mod precise;
mod precision;
mod print;
mod profile;
mod random;
mod ranges;
mod rounding;
mod safetensors;
mod scan;
mod sizes;
mod sort;
mod split;
#[path = "../support/mod.rs"]
mod support;
mod tape;
mod tiled_groups;
mod transforms;
mod writes;
