//! `Attention` and `RotaryEmbedding`.

use super::slice::padded;
use super::{along, wide, widely};
use crate::error::{Result, ensure, error};
use crate::interop::onnx::attributes::NodeReader;
use crate::interop::onnx::graph::{Args, Operation};
use crate::interop::onnx::import::Role;
use crate::interop::onnx::known::is_at_most;
use crate::interop::onnx::value::{Value, values};
use crate::{AttentionOptions, DType, Size, Tensor, sizes};

struct Attention {
    is_causal: bool,
    /// Of the queries, and of the keys and values.
    heads: [Option<i64>; 2],
    scale: Option<f64>,
    cap: Option<f64>,
    /// How far a query sees before its own position, and after it.
    window: [Option<i64>; 2],
    /// Which stage of the scores is the fourth output.
    shown: usize,
}

pub(super) fn define(node: &mut NodeReader) -> Option<Operation> {
    Some(match node.op_type() {
        "Attention" => {
            // The softmax is taken in at least `f32`.
            node.ignore(&["softmax_precision"]);
            let attention = Attention {
                is_causal: node.flag("is_causal", false),
                heads: ["q_num_heads", "kv_num_heads"].map(|name| node.amount(name, 1)),
                scale: node.float("scale"),
                cap: node.float("softcap").filter(|&cap| cap > 0.0),
                window: ["left_window_size", "right_window_size"]
                    .map(|name| node.amount(name, -1).filter(|&own| own >= 0)),
                shown: node.amount("qk_matmul_output_mode", 0).unwrap_or(0) as usize,
            };
            if attention.shown > 3 {
                node.refuse("a `qk_matmul_output_mode` over 3");
            }
            node.takes(Role::Statistic, &[3]);
            Operation::new(3..=7, move |args| attention.apply(args))
        }
        "RotaryEmbedding" => {
            let (heads, is_interleaved) =
                (node.amount("num_heads", 0), node.flag("interleaved", false));
            let width = node.amount("rotary_embedding_dim", 0).filter(|&width| width > 0);
            node.takes(Role::Statistic, &[1, 2]);
            Operation::single(3..=4, move |args| {
                let x = args.tensor(0)?;
                let by_head = by_head(&x, heads.filter(|&heads| heads > 0))?;
                like(&x, &widely(&by_head, |x| rotated(x, args, width, is_interleaved))?)
            })
        }
        _ => return None,
    })
}

/// `[batch, heads, length, width]`, from that or from `[batch, length, heads · width]`.
fn by_head(x: &Tensor, heads: Option<i64>) -> Result<Tensor> {
    if x.rank() == 4 {
        return Ok(x.clone());
    }
    ensure!(x.rank() == 3, Shape, "an input must have rank 3 or 4");
    let heads =
        heads.ok_or_else(|| error!(Argument, "an input of rank 3 needs its number of heads"))?;
    x.reshape(sizes![x.size(0)?, x.size(1)?, heads, x.size(2)? / heads])?.transpose(1, 2)
}

/// `by_head`, laid out as `input` was.
fn like(input: &Tensor, by_head: &Tensor) -> Result<Tensor> {
    if input.rank() == 4 { Ok(by_head.clone()) } else { by_head.transpose(1, 2)?.flatten(2, 3) }
}

impl Attention {
    fn apply(&self, args: &Args) -> Result<Vec<Value>> {
        let input = args.tensor(0)?;
        let with_past = |own: usize, past: usize| {
            let new = by_head(&args.tensor(own)?, self.heads[1])?;
            args.optional(past)?.map_or(Ok(new.clone()), |past| Tensor::cat([past, new], 2))
        };
        let (query, keys, values_so_far) =
            (by_head(&input, self.heads[0])?, with_past(1, 4)?, with_past(2, 5)?);
        let [query, key, value] = [&query, &keys, &values_so_far].map(wide);
        let (query, key) = (query?, key?);
        let value = value?.to(query.dtype())?;

        // The composite needs no mask to be causal from the first key.
        let is_plain = self.cap.is_none() && args.outputs < 4;
        let is_causal = self.is_causal && is_plain && args.get(4).or(args.get(6)).is_none();
        let mask = self.mask(args, &query, &key.size(2)?, self.is_causal && !is_causal)?;
        let (result, shown) = if is_plain {
            let options = AttentionOptions::default().scale(self.scale).enable_gqa(true);
            let options = options.is_causal(is_causal).attn_mask(mask.as_ref());
            (query.scaled_dot_product_attention_with(&key, &value, options)?, None)
        } else {
            let stages = self.stages(&query, &key, mask)?;
            let shown = stages[self.shown].to(input.dtype())?;
            (stages[3].matmul(&for_heads(&value, &query)?)?, Some(shown))
        };
        let result = like(&input, &result)?.to(input.dtype())?;
        Ok(values([result, keys, values_so_far].into_iter().chain(shown)))
    }

    /// What is added to the scores.
    fn mask(
        &self,
        args: &Args,
        query: &Tensor,
        keys: &Size,
        is_causal: bool,
    ) -> Result<Option<Tensor>> {
        let additive = |is_seen: Tensor| {
            Tensor::zeros([0; 0], query.dtype())?.r#where(&is_seen, f64::NEG_INFINITY)
        };
        let mut terms = Vec::new();
        if let Some(given) = args.optional(3)? {
            let given = if given.dtype() == DType::Bool {
                additive(given)?
            } else {
                given.to(query.dtype())?
            };
            let (dim, short_by) = (given.rank().saturating_sub(1), keys - given.size(-1)?);
            let is_short = is_at_most(&short_by, 0) == Some(false);
            terms.push(if is_short {
                padded(&given, dim, sizes![0, short_by], f64::NEG_INFINITY)?
            } else {
                given
            });
        }
        let (queries, positions) = (query.size(2)?, Tensor::arange(keys)?);
        let lengths = args.optional(6)?.map(|lengths| along(&lengths, 0, 4)).transpose()?;
        let first = match (args.optional(4)?, &lengths) {
            (Some(past), _) => past.size(2)?.to_tensor()?,
            (None, Some(lengths)) => lengths.sub(queries.to_tensor()?)?,
            (None, None) => 0.into(),
        };
        let ahead = positions.sub(Tensor::arange(queries)?.unsqueeze(1)?.add(first)?)?;
        let limits = [
            lengths.map(|lengths| positions.lt(lengths)),
            self.window[0].map(|before| ahead.ge(-before)),
            if is_causal { Some(0) } else { self.window[1].filter(|_| !self.is_causal) }
                .map(|after| ahead.le(after)),
        ];
        for is_seen in limits.into_iter().flatten() {
            terms.push(additive(is_seen?)?);
        }
        let sum = terms.pop().map(|last| terms.iter().try_fold(last, |sum, term| sum.add(term)));
        sum.transpose()
    }

    /// The scores: as they are, capped, masked, and as weights.
    fn stages(&self, query: &Tensor, key: &Tensor, mask: Option<Tensor>) -> Result<[Tensor; 4]> {
        let scale = match self.scale {
            Some(scale) => scale.into(),
            None => query.size(-1)?.to_tensor()?.to(query.dtype())?.rsqrt()?,
        };
        let scores = query.matmul(&for_heads(key, query)?.transpose(-2, -1)?)?.mul(scale)?;
        let capped =
            self.cap.map_or(Ok(scores.clone()), |cap| scores.div(cap)?.tanh()?.mul(cap))?;
        let masked = mask.map_or(Ok(capped.clone()), |mask| capped.add(mask))?;
        let is_blind = masked.eq(f64::NEG_INFINITY)?.all(&[-1], true)?;
        let weights = masked.masked_fill(&is_blind, 0)?.softmax(-1)?.masked_fill(&is_blind, 0)?;
        Ok([scores, capped, masked, weights])
    }
}

/// `x`, with each head repeated for the heads of `query` that share it.
fn for_heads(x: &Tensor, query: &Tensor) -> Result<Tensor> {
    let group = query.size(1)? / x.size(1)?;
    x.unsqueeze(2)?.expand(sizes![-1, -1, group, -1, -1])?.flatten(1, 2)
}

fn rotated(x: &Tensor, args: &Args, width: Option<i64>, is_interleaved: bool) -> Result<Tensor> {
    let half = width.map_or(x.size(-1)?, Size::from) / 2;
    let table = |position: usize| {
        let table = args.tensor(position)?.to(x.dtype())?;
        let rows =
            args.optional(3)?.map_or(Ok(table.clone()), |ids| ids.embedding(&table, None))?;
        rows.narrow(-1, 0, &half)?.unsqueeze(-3)
    };
    let (cos, sin, pair) = (table(1)?, table(2)?, if is_interleaved { -1 } else { -2 });
    let last = if is_interleaved { sizes![&half, 2] } else { sizes![2, &half] };
    let pairs = x.narrow(-1, 0, &half * 2)?.reshape([&x.sizes()[..3], &last].concat())?;
    let (a, b) = (pairs.select(pair, 0)?, pairs.select(pair, 1)?);
    let turned =
        Tensor::stack([a.mul(&cos)?.sub(b.mul(&sin)?)?, a.mul(&sin)?.add(b.mul(&cos)?)?], pair)?;
    Tensor::cat([turned.flatten(-2, -1)?, x.slice(-1, half * 2, i64::MAX, 1)?], -1)
}
