"""The dtypes, layouts and shapes that the workloads miss, at sizes that are worth timing."""

import torch

from cases.op import DType, Op
from cases.program import Ref
from probes.builder import Builder, Probe

M = 1 << 20
NHWC = [0, 2, 3, 1]


def pairwise_distances(p: Builder) -> Ref:
    differences = p.op(Op.SUB, p.data(700, 1, 3), p.data(1, 700, 3))
    return p.reduce(Op.SUM, p.op(Op.SQUARE, differences), 2)


def unbind_and_stack(p: Builder) -> Ref:
    rows = p.op_with_results(500, Op.UNBIND, p.data(500, 2048), dim=0)
    return p.op(Op.STACK, [p.op(Op.TANH, row) for row in rows], dim=0)


def resized(mode: str, size: int) -> Probe:
    return lambda p: p.op(Op.INTERPOLATE, p.data(4, 64, 48, 48), [size, size], mode, False)


def onto_nodes(reduce: str) -> Probe:
    def probe(p: Builder) -> Ref:
        targets = p.op(Op.EXPAND, p.indices(50_000, 1, below=10_000), [50_000, 64])
        return p.op(
            Op.SCATTER_REDUCE, p.data(10_000, 64), 0, targets, p.data(50_000, 64), reduce, False
        )

    return probe


def experts(p: Builder) -> Ref:
    """2 of 8 SwiGLU experts for each of 2048 tokens."""
    x = total = p.data(2048, 256)

    def linear(rows: Ref, inputs: int, outputs: int) -> Ref:
        weight = p.input(torch.randn(outputs, inputs) / inputs**0.5, grad=True)
        return p.op(Op.LINEAR, rows, weight, None)

    shares = p.op(Op.SOFTMAX, linear(x, 256, 8), 1)
    gates, chosen = p.op_with_results(2, Op.TOPK, shares, 2, dim=-1, largest=True)
    for expert in range(8):
        picks = p.op(Op.NONZERO, p.op(Op.EQ, chosen, expert))
        tokens, slots = p.op(Op.SELECT, picks, 1, 0), p.op(Op.SELECT, picks, 1, 1)
        own = p.op(Op.INDEX_SELECT, x, 0, tokens)
        hidden = p.op(Op.MUL, p.op(Op.SILU, linear(own, 256, 512)), linear(own, 256, 512))
        gate = p.op(Op.UNSQUEEZE, p.op(Op.INDEX, gates, [tokens, slots]), 1)
        total = p.op(Op.INDEX_ADD, total, 0, tokens, p.op(Op.MUL, linear(hidden, 512, 256), gate))
    return total


def put_rows(accumulate: bool) -> Probe:
    return lambda p: p.op(
        Op.INDEX_PUT,
        p.data(20_000, 128),
        [p.input(torch.randperm(20_000)[:8000])],
        p.data(8000, 128),
        accumulate,
    )


def solvers(name: str, count: int, size: int) -> dict[str, Probe]:
    def matrices(p: Builder) -> Ref:
        return p.positive_definite(count, size)

    return {
        f"cholesky_{name}": lambda p: p.op(Op.CHOLESKY, matrices(p), False),
        f"solve_{name}": lambda p: p.op(Op.SOLVE, matrices(p), p.data(count, size, 16)),
        f"solve_triangular_{name}": lambda p: p.op(
            Op.SOLVE_TRIANGULAR, matrices(p), p.data(count, size, size), False, True, False
        ),
        f"inv_{name}": lambda p: p.op(Op.INV, matrices(p)),
        f"slogdet_{name}": lambda p: p.op_with_results(2, Op.SLOGDET, matrices(p)),
    }


PROBES: dict[str, Probe] = {
    # Layouts
    "transpose_copy": lambda p: p.op(Op.CONTIGUOUS, p.data(2048, 1024, order=[1, 0])),
    "add_transposed": lambda p: p.op(Op.ADD, p.data(1024, 1024), p.data(1024, 1024, order=[1, 0])),
    "gelu_transposed+g": lambda p: p.op(
        Op.GELU, p.data(1024, 1024, order=[1, 0]), approximate="none"
    ),
    "nhwc_to_nchw": lambda p: p.op(Op.CONTIGUOUS, p.data(8, 64, 56, 56, order=NHWC)),
    "image_u8_hwc_to_chw": lambda p: p.op(
        Op.CONTIGUOUS, p.op(Op.TO, p.data(8, 3, 224, 224, dtype=torch.uint8, order=NHWC), DType.F32)
    ),
    "exp_step2": lambda p: p.op(Op.EXP, p.data(1024, 1024, step=2)),
    "flip_last": lambda p: p.op(Op.FLIP, p.data(1024, 1024), dims=[1]),
    "roll": lambda p: p.op(Op.ROLL, p.data(1024, 1024), shifts=[3], dims=[1]),
    "pad_image+g": lambda p: p.op(Op.PAD, p.data(8, 32, 64, 64), pad=[1, 1, 1, 1], value=0),
    "repeat": lambda p: p.op(Op.REPEAT, p.data(512, 3), repeats=[16, 64]),
    "reshape_of_transposed": lambda p: p.op(
        Op.ADD, p.op(Op.RESHAPE, p.data(1000, 1001, order=[1, 0]), shape=[1001, 1000]), 1
    ),
    "tril": lambda p: p.op(Op.TRIL, p.data(1024, 1024), diagonal=0),
    # Reductions over columns
    "column_sum": lambda p: p.reduce(Op.SUM, p.data(2048, 1024), 0),
    "column_softmax+g": lambda p: p.op(Op.SOFTMAX, p.data(1024, 1024), dim=0),
    "column_var": lambda p: p.op(Op.VAR, p.data(2048, 1024), dims=[0], correction=1, keepdim=False),
    # A last dim of 2 or 3
    "n3_column_sum": lambda p: p.reduce(Op.SUM, p.data(M // 2, 3), 0),
    "n3_row_sum": lambda p: p.reduce(Op.SUM, p.data(M // 2, 3), 1),
    "n3_add_bias": lambda p: p.op(Op.ADD, p.data(M // 2, 3), p.data(3)),
    "n3_tanh_bias+g": lambda p: p.op(Op.TANH, p.op(Op.ADD, p.data(M // 4, 3), p.data(3))),
    "n3_softmax+g": lambda p: p.op(Op.SOFTMAX, p.data(M // 4, 3), dim=1),
    "n3_matmul+g": lambda p: p.matmul(p.data(M // 4, 3), p.data(3, 3)),
    "n3_pairwise+g": pairwise_distances,
    "n3_stack": lambda p: p.op(Op.STACK, [p.data(M // 2) for _ in range(3)], dim=1),
    "n2_cross_entropy+g": lambda p: p.cross_entropy(p.data(M // 4, 2), p.indices(M // 4, below=2)),
    "segmentation_cross_entropy+g": lambda p: p.cross_entropy(
        p.data(4, 21, 128, 128), p.indices(4, 128, 128, below=21)
    ),
    # Dtypes, and the rarer functions
    "f64_gelu+g": lambda p: p.op(Op.GELU, p.data(M, dtype=torch.float64), approximate="none"),
    "f64_pow": lambda p: p.op(Op.POW, p.op(Op.ABS, p.data(M, dtype=torch.float64)), 1.7),
    "f64_exp2": lambda p: p.op(Op.EXP2, p.data(M, dtype=torch.float64)),
    "f32_pow": lambda p: p.op(Op.POW, p.op(Op.ABS, p.data(M)), 1.7),
    "f32_exp2": lambda p: p.op(Op.EXP2, p.data(M)),
    "f32_log2": lambda p: p.op(Op.LOG2, p.op(Op.ABS, p.data(M))),
    "f32_remainder": lambda p: p.op(Op.REMAINDER, p.data(M), 0.3),
    "f32_floor_divide": lambda p: p.op(Op.FLOOR_DIVIDE, p.data(M), 0.3),
    "f32_sin_large": lambda p: p.op(Op.SIN, p.op(Op.MUL, p.data(M), 131072.0)),
    "f64_matmul": lambda p: p.matmul(
        p.data(512, 512, dtype=torch.float64), p.data(512, 512, dtype=torch.float64)
    ),
    "f16_add": lambda p: p.op(
        Op.ADD, p.data(2 * M, dtype=torch.float16), p.data(2 * M, dtype=torch.float16)
    ),
    "f16_sum": lambda p: p.reduce(Op.SUM, p.data(2048, 1024, dtype=torch.float16), 1),
    "f16_matvec": lambda p: p.op(
        Op.LINEAR,
        p.data(1, 2048, dtype=torch.float16),
        weight=p.data(2048, 2048, dtype=torch.float16),
        bias=None,
    ),
    "to_f16": lambda p: p.op(Op.TO, p.data(2 * M), DType.F16),
    "f64_to_bf16": lambda p: p.op(Op.TO, p.data(M, dtype=torch.float64), DType.BF16),
    "f32_to_i64": lambda p: p.op(Op.TO, p.data(M), DType.I64),
    "f32_to_u8": lambda p: p.op(Op.TO, p.op(Op.ABS, p.data(2 * M)), DType.U8),
    "i64_to_f32": lambda p: p.op(Op.TO, p.data(M, dtype=torch.int64), DType.F32),
    "i64_mul": lambda p: p.op(Op.MUL, p.data(M, dtype=torch.int64), p.data(M, dtype=torch.int64)),
    "i64_remainder": lambda p: p.op(Op.REMAINDER, p.data(M, dtype=torch.int64), 7),
    "i64_max": lambda p: p.reduce(Op.AMAX, p.data(M, dtype=torch.int64), 0),
    "i64_matmul": lambda p: p.matmul(
        p.data(256, 256, dtype=torch.int64), p.data(256, 256, dtype=torch.int64)
    ),
    "i32_matmul": lambda p: p.matmul(
        p.data(256, 256, dtype=torch.int32), p.data(256, 256, dtype=torch.int32)
    ),
    "u8_add": lambda p: p.op(
        Op.ADD, p.data(4 * M, dtype=torch.uint8), p.data(4 * M, dtype=torch.uint8)
    ),
    "u8_amax": lambda p: p.reduce(Op.AMAX, p.data(4 * M, dtype=torch.uint8), 0),
    "bool_and": lambda p: p.op(
        Op.LOGICAL_AND, p.data(4 * M, dtype=torch.bool), p.data(4 * M, dtype=torch.bool)
    ),
    "bool_sum": lambda p: p.reduce(Op.SUM, p.data(4 * M, dtype=torch.bool), 0),
    "bool_any": lambda p: p.reduce(Op.ANY, p.data(2048, 2048, dtype=torch.bool), 1),
    "compare": lambda p: p.op(Op.GT, p.data(2 * M), 0),
    # Scans, sorts and selections
    "cumsum_rows+g": lambda p: p.op(Op.CUMSUM, p.data(1024, 1024), dim=1),
    "cumsum_columns": lambda p: p.op(Op.CUMSUM, p.data(1024, 1024), dim=0),
    "cumsum_vector": lambda p: p.op(Op.CUMSUM, p.data(M), dim=0),
    "prod+g": lambda p: p.op(Op.PROD, p.data(16384, 64), dim=1, keepdim=False),
    "sort_vector": lambda p: p.sort(p.data(M // 2)),
    "sort_i64": lambda p: p.sort(p.indices(M // 2, below=1 << 30)),
    "sort_rows": lambda p: p.sort(p.data(512, 512)),
    "sort_n4": lambda p: p.sort(p.data(M // 8, 4)),
    "topk_vocabulary": lambda p: p.topk(p.data(8, 50257), 50),
    "topk_vector": lambda p: p.topk(p.data(M), 10),
    "topk_knn": lambda p: p.topk(p.data(256, 4096), 5),
    "topk_experts+g": lambda p: p.topk(p.data(8192, 64), 2),
    "argmax_rows": lambda p: p.op(Op.ARGMAX, p.data(32, 50257), dim=1, keepdim=False),
    "argmax_columns": lambda p: p.op(Op.ARGMAX, p.data(1024, 1024), dim=0, keepdim=False),
    "argmax_n10": lambda p: p.op(Op.ARGMAX, p.data(M // 8, 10), dim=1, keepdim=False),
    # Indexing
    "index_add_rows": lambda p: p.op(
        Op.INDEX_ADD,
        p.data(10000, 64),
        dim=0,
        index=p.indices(30000, below=10000),
        source=p.data(30000, 64),
    ),
    "histogram": lambda p: p.op(
        Op.SCATTER_ADD, p.data(256), dim=0, index=p.indices(M, below=256), src=p.data(M)
    ),
    "scatter_columns": lambda p: p.op(
        Op.SCATTER_ADD,
        p.data(1024, 1024),
        dim=0,
        index=p.indices(1024, 1024, below=1024),
        src=p.data(1024, 1024),
    ),
    "gather_rows+g": lambda p: p.op(
        Op.GATHER, p.data(1024, 1024), dim=1, index=p.indices(1024, 512, below=1024)
    ),
    "index_select_rows": lambda p: p.op(
        Op.INDEX_SELECT, p.data(20000, 128), dim=0, index=p.indices(20000, below=20000)
    ),
    "index_select_columns": lambda p: p.op(
        Op.INDEX_SELECT, p.data(1024, 1024), dim=1, index=p.indices(1024, below=1024)
    ),
    "index_select_bf16+g": lambda p: p.op(
        Op.INDEX_SELECT,
        p.data(20000, 128, dtype=torch.bfloat16),
        dim=0,
        index=p.indices(512, below=20000),
    ),
    "bag_sum": lambda p: p.bags("sum"),
    "bag_mean+g": lambda p: p.bags("mean"),
    "bag_max": lambda p: p.bags("max"),
    "bag_max+g": lambda p: p.bags("max"),
    # Many operands
    "cat_1000": lambda p: p.op(Op.CAT, [p.data(4, 256) for _ in range(1000)], dim=0),
    "stack_300_last+g": lambda p: p.op(Op.STACK, [p.data(2048) for _ in range(300)], dim=1),
    "unbind_500+g": unbind_and_stack,
    # Matmuls of unusual shapes
    "bmm_3x3+g": lambda p: p.matmul(p.data(50000, 3, 3), p.data(50000, 3, 3)),
    "bmm_4x4_vector": lambda p: p.matmul(p.data(100000, 4, 4), p.data(100000, 4, 1)),
    "bmm_16x16+g": lambda p: p.matmul(p.data(2048, 16, 16), p.data(2048, 16, 16)),
    "bmm_dot": lambda p: p.op(Op.EINSUM, "bi,bi->b", [p.data(50000, 32), p.data(50000, 32)]),
    "bmm_shared_left+g": lambda p: p.matmul(p.data(256, 256), p.data(128, 256, 8)),
    "matvec+g": lambda p: p.matmul(p.data(2048, 1024), p.data(1024)),
    "vecmat": lambda p: p.matmul(p.data(2048), p.data(2048, 1024)),
    "dot": lambda p: p.matmul(p.data(2 * M), p.data(2 * M)),
    "outer+g": lambda p: p.op(Op.OUTER, p.data(1024), p.data(1024)),
    "gram_tall": lambda p: p.matmul(p.data(16, 100000, order=[1, 0]), p.data(100000, 16)),
    "einsum_three": lambda p: p.op(
        Op.EINSUM, "ij,jk,k->i", [p.data(1024, 1024), p.data(1024, 1024), p.data(1024)]
    ),
    # Convolutions and pooling
    "conv_depthwise3": lambda p: p.conv(
        p.data(8, 96, 56, 56), p.data(96, 1, 3, 3), padding=1, groups=96
    ),
    "conv_depthwise3+g": lambda p: p.conv(
        p.data(8, 96, 28, 28), p.data(96, 1, 3, 3), padding=1, groups=96
    ),
    "conv_depthwise7": lambda p: p.conv(
        p.data(4, 96, 56, 56), p.data(96, 1, 7, 7), padding=3, groups=96
    ),
    "conv_depthwise_stride2+g": lambda p: p.conv(
        p.data(4, 96, 56, 56), p.data(96, 1, 3, 3), stride=2, padding=1, groups=96
    ),
    "conv_grouped+g": lambda p: p.conv(
        p.data(4, 128, 28, 28), p.data(128, 4, 3, 3), padding=1, groups=32
    ),
    "conv_stem7_stride2+g": lambda p: p.conv(
        p.data(2, 3, 224, 224), p.data(64, 3, 7, 7), stride=2, padding=3
    ),
    "conv_stride2+g": lambda p: p.conv(
        p.data(4, 64, 56, 56), p.data(128, 64, 3, 3), stride=2, padding=1
    ),
    "conv_1x1+g": lambda p: p.conv(p.data(8, 128, 28, 28), p.data(128, 128, 1, 1)),
    "conv_7x7_image+g": lambda p: p.conv(p.data(8, 512, 7, 7), p.data(512, 512, 3, 3), padding=1),
    "conv_patches16+g": lambda p: p.conv(p.data(4, 3, 224, 224), p.data(192, 3, 16, 16), stride=16),
    "conv_channels_last+g": lambda p: p.conv(
        p.data(4, 64, 28, 28, order=NHWC), p.data(64, 64, 3, 3), padding=1
    ),
    "conv_one_channel": lambda p: p.conv(p.data(1, 1, 1024, 1024), p.data(1, 1, 5, 5), padding=2),
    "conv_dilated+g": lambda p: p.conv(
        p.data(2, 64, 32, 32), p.data(64, 64, 3, 3), padding=4, dilation=4
    ),
    "conv1d_depthwise4+g": lambda p: p.conv(
        p.data(4, 512, 512), p.data(512, 1, 4), padding=3, groups=512, rank=1
    ),
    "conv1d_stft+g": lambda p: p.conv(p.data(4, 1, 16000), p.data(128, 1, 400), stride=160, rank=1),
    "conv1d_long_filter": lambda p: p.conv(p.data(1, 1, 50000), p.data(1, 1, 255), rank=1),
    "maxpool2+g": lambda p: p.max_pool(p.data(8, 32, 64, 64), 2, 2),
    "maxpool3_stride2+g": lambda p: p.max_pool(p.data(4, 32, 112, 112), 3, 2, 1),
    "maxpool13_stride1+g": lambda p: p.max_pool(p.data(2, 128, 20, 20), 13, 1, 6),
    "maxpool_global+g": lambda p: p.max_pool(p.data(8, 128, 28, 28), 28, 28),
    "avgpool2+g": lambda p: p.avg_pool(p.data(8, 32, 64, 64), 2, 2),
    "avgpool3_stride1+g": lambda p: p.avg_pool(p.data(8, 64, 35, 35), 3, 1, 1),
    "avgpool_global+g": lambda p: p.avg_pool(p.data(32, 512, 7, 7), 7, 7),
    # Norms and attention
    "batch_norm_7x7+g": lambda p: p.batch_norm(p.data(32, 512, 7, 7), 512),
    "batch_norm_channels_last+g": lambda p: p.batch_norm(p.data(8, 64, 56, 56, order=NHWC), 64),
    "layer_norm_8+g": lambda p: p.op(
        Op.LAYER_NORM,
        p.data(M // 8, 8),
        normalized_shape=[8],
        weight=p.data(8),
        bias=p.data(8),
        eps=1e-05,
    ),
    "attention_decode": lambda p: p.attention([1, 12, 1, 64], [1, 12, 2048, 64]),
    "attention_decode_gqa": lambda p: p.attention([1, 32, 1, 128], [1, 4, 2048, 128], gqa=True),
    "attention_causal_2048+g": lambda p: p.attention(
        [1, 2, 2048, 64], [1, 2, 2048, 64], causal=True
    ),
    "attention_windows+g": lambda p: p.attention([128, 3, 49, 32], [128, 3, 49, 32]),
    # Sizes at which a poor algorithm or a large temporary shows
    "large_i32_matmul": lambda p: p.matmul(
        p.data(768, 768, dtype=torch.int32), p.data(768, 768, dtype=torch.int32)
    ),
    "large_dot_f64": lambda p: p.matmul(
        p.data(M, dtype=torch.float64), p.data(M, dtype=torch.float64)
    ),
    "large_dot_as_sum": lambda p: p.reduce(Op.SUM, p.op(Op.MUL, p.data(2 * M), p.data(2 * M)), 0),
    "large_matvec_three_rows": lambda p: p.matmul(p.data(3, M), p.data(M)),
    "large_shared_left+g": lambda p: p.matmul(p.data(1024, 1024), p.data(128, 1024, 2)),
    "large_shared_keys+g": lambda p: p.matmul(p.data(8, 32, 1, 128), p.data(8, 1, 128, 1024)),
    "large_einsum_bilinear": lambda p: p.op(
        Op.EINSUM, "bi,oij,bj->bo", [p.data(256, 128), p.data(64, 128, 128), p.data(256, 128)]
    ),
    "large_einsum_chain": lambda p: p.op(
        Op.EINSUM, "ia,jb,ab->ij", [p.data(128, 64), p.data(128, 64), p.data(64, 64)]
    ),
    "large_gqa_decode": lambda p: p.attention([1, 32, 1, 128], [1, 8, 8192, 128], gqa=True),
    "large_conv_image+g": lambda p: p.conv(
        p.data(1, 32, 512, 512), p.data(32, 32, 3, 3), padding=1
    ),
    "large_conv_stride2+g": lambda p: p.conv(
        p.data(1, 16, 512, 512), p.data(16, 16, 7, 7), stride=2, padding=3
    ),
    "large_conv_depthwise31+g": lambda p: p.conv(
        p.data(2, 64, 32, 32), p.data(64, 1, 31, 31), padding=15, groups=64
    ),
    "large_conv1d_filter+g": lambda p: p.conv(p.data(1, 1, 160000), p.data(1, 1, 1023), rank=1),
    "large_avgpool31+g": lambda p: p.avg_pool(p.data(2, 1, 256, 256), 31, 1, 15),
    "large_maxpool13+g": lambda p: p.max_pool(p.data(8, 256, 20, 20), 13, 1, 6),
    "large_topk_1": lambda p: p.topk(p.data(64, 32000), 1),
    # Transposed and 3-d convolutions, resampling, overwriting and reducing scatters, and solvers
    "conv_transpose2x2+g": lambda p: p.conv_transpose(
        p.data(4, 128, 32, 32), p.data(128, 64, 2, 2), 2
    ),
    "conv_transpose4x4+g": lambda p: p.conv_transpose(
        p.data(8, 128, 16, 16), p.data(128, 64, 4, 4), 2, 1
    ),
    "conv_transpose1d+g": lambda p: p.conv_transpose(
        p.data(2, 128, 200), p.data(128, 64, 16), 8, 4, rank=1
    ),
    "conv3d+g": lambda p: p.op(
        Op.CONV3D,
        p.data(1, 32, 16, 32, 32),
        p.data(32, 32, 3, 3, 3),
        None,
        [1] * 3,
        [1] * 3,
        [1] * 3,
        1,
    ),
    **{
        f"interpolate_{mode}{g}": resized(mode, 96)
        for mode in ("nearest", "bilinear", "bicubic")
        for g in ("", "+g")
    },
    "interpolate_smaller+g": resized("bilinear", 31),
    "interpolate_grid+g": lambda p: p.op(
        Op.GRID_SAMPLE,
        p.data(4, 32, 64, 64),
        p.input(torch.rand(4, 64, 64, 2) * 2 - 1, grad=True),
        "bilinear",
        "zeros",
        False,
    ),
    "scatter_set+g": lambda p: p.op(
        Op.SCATTER,
        p.data(2048, 1024),
        1,
        p.input(torch.rand(2048, 1024).argsort()[:, :128].clone()),
        p.data(2048, 128),
    ),
    **{f"scatter_{reduce}+g": onto_nodes(reduce) for reduce in ("mean", "amax")},
    "scatter_rows+g": put_rows(False),
    "scatter_rows_added+g": put_rows(True),
    "mixture_of_experts+g": experts,
    **solvers("large", 1, 768),
    **solvers("batch", 256, 32),
}
