//! Classifiers made of burn's stock layers, and a step of training. They know nothing of cranegrad.

use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::pool::{MaxPool2d, MaxPool2dConfig};
use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::nn::{
    BatchNorm, BatchNormConfig, Linear, LinearConfig, Lstm, LstmConfig, PaddingConfig2d,
};
use burn::optim::{GradientsParams, ModuleOptimizer};
use burn::prelude::*;
use burn::tensor::activation::relu;

const CLASSES: usize = 10;

#[derive(Module, Debug)]
pub struct Transformer {
    encoder: TransformerEncoder,
    head: Linear,
}

impl Transformer {
    /// It has burn's default dropout, of 0.1.
    pub fn new(width: usize, layers: usize, device: &Device) -> Transformer {
        Transformer {
            encoder: TransformerEncoderConfig::new(width, 4 * width, 4, layers).init(device),
            head: LinearConfig::new(width, CLASSES).init(device),
        }
    }

    pub fn forward(&self, sequences: Tensor<3>) -> Tensor<2> {
        let encoded = self.encoder.forward(TransformerEncoderInput::new(sequences));
        self.head.forward(encoded.mean_dim(1).squeeze_dim(1))
    }
}

#[derive(Module, Debug)]
pub struct Recurrent {
    lstm: Lstm,
    head: Linear,
}

impl Recurrent {
    pub fn new(width: usize, device: &Device) -> Recurrent {
        Recurrent {
            lstm: LstmConfig::new(width, width, true).init(device),
            head: LinearConfig::new(width, CLASSES).init(device),
        }
    }

    pub fn forward(&self, sequences: Tensor<3>) -> Tensor<2> {
        let (states, _) = self.lstm.forward(sequences, None);
        self.head.forward(states.mean_dim(1).squeeze_dim(1))
    }
}

#[derive(Module, Debug)]
pub struct Convolutional {
    blocks: Vec<(Conv2d, BatchNorm)>,
    pool: MaxPool2d,
    head: Linear,
}

impl Convolutional {
    /// It has a block from each number of `channels` to the next.
    pub fn new(channels: &[usize], device: &Device) -> Convolutional {
        let block = |pair: &[usize]| {
            let conv = Conv2dConfig::new([pair[0], pair[1]], [3, 3]).with_bias(false);
            let conv = conv.with_padding(PaddingConfig2d::Same).init(device);
            (conv, BatchNormConfig::new(pair[1]).init(device))
        };
        Convolutional {
            blocks: channels.windows(2).map(block).collect(),
            pool: MaxPool2dConfig::new([2, 2]).with_strides([2, 2]).init(),
            head: LinearConfig::new(channels[channels.len() - 1], CLASSES).init(device),
        }
    }

    pub fn forward(&self, mut images: Tensor<4>) -> Tensor<2> {
        for (conv, norm) in &self.blocks {
            images = self.pool.forward(relu(norm.forward(conv.forward(images))));
        }
        self.head.forward(images.flatten::<3>(2, 3).mean_dim(2).squeeze_dim(2))
    }
}

/// Takes a step towards each example's having its position as its class, and gives the loss.
pub fn step<M: Module>(
    model: &mut M,
    optimizer: &mut ModuleOptimizer,
    rate: f64,
    logits: Tensor<2>,
) -> f32 {
    let device = logits.device();
    let classes =
        Tensor::arange(0..logits.dims()[0] as i64, &device).remainder_scalar(CLASSES as i64);
    let loss = CrossEntropyLossConfig::new().init(&device).forward(logits, classes);
    let gradients = GradientsParams::from_grads(loss.backward(), model);
    *model = optimizer.step(rate, model.clone(), gradients);
    loss.into_scalar()
}
