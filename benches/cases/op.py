"""The operations and dtypes that a case may name."""

# `Op.__new__` gives each member a value of its own, so equal parameter lists make no aliases.
# ruff: noqa: PIE796

from enum import Enum, StrEnum, auto
from typing import Self


class DType(StrEnum):
    BOOL = auto()
    U8 = auto()
    I8 = auto()
    I16 = auto()
    I32 = auto()
    I64 = auto()
    F16 = auto()
    BF16 = auto()
    F32 = auto()
    F64 = auto()


class Op(Enum):
    """An operation with PyTorch's name and meaning. Each member lists its parameters."""

    parameters: list[str]

    def __new__(cls, parameters: str) -> Self:
        op = object.__new__(cls)
        op._value_ = len(cls.__members__)
        op.parameters = parameters.split()
        return op

    def __str__(self) -> str:
        return self.name.lower()

    @property
    def is_in_place(self) -> bool:
        return self.name.endswith("_")

    # Elementwise, of one tensor
    NEG = "input"
    ABS = "input"
    SIGN = "input"
    EXP = "input"
    EXP2 = "input"
    EXPM1 = "input"
    LOG = "input"
    LOG2 = "input"
    LOG1P = "input"
    SQRT = "input"
    RSQRT = "input"
    RECIPROCAL = "input"
    SQUARE = "input"
    SIN = "input"
    COS = "input"
    TANH = "input"
    SIGMOID = "input"
    ERF = "input"
    FLOOR = "input"
    CEIL = "input"
    ROUND = "input"
    TRUNC = "input"
    RELU = "input"
    SILU = "input"
    ISNAN = "input"
    ISINF = "input"
    LOGICAL_NOT = "input"
    CLONE = "input"
    DETACH = "input"
    CONTIGUOUS = "input"
    TAN = "input"
    ASIN = "input"
    ACOS = "input"
    ATAN = "input"
    SINH = "input"
    COSH = "input"
    ASINH = "input"
    ACOSH = "input"
    ATANH = "input"
    ERFC = "input"
    ERFINV = "input"
    LGAMMA = "input"
    DIGAMMA = "input"
    LOG10 = "input"
    ISFINITE = "input"
    BITWISE_NOT = "input"
    MISH = "input"
    HARDSWISH = "input"
    HARDSIGMOID = "input"
    RELU6 = "input"
    LOGSIGMOID = "input"
    SELU = "input"
    NAN_TO_NUM = "input nan posinf neginf"
    GLU = "input dim"
    PRELU = "input weight"
    GELU = "input approximate"
    LEAKY_RELU = "input negative_slope"
    ELU = "input alpha"
    SOFTPLUS = "input beta threshold"
    TO = "input dtype"

    # Elementwise, with broadcasting
    ADD = "input other"
    SUB = "input other"
    MUL = "input other"
    DIV = "input other"
    POW = "input other"
    MAXIMUM = "input other"
    MINIMUM = "input other"
    REMAINDER = "input other"
    FLOOR_DIVIDE = "input other"
    EQ = "input other"
    NE = "input other"
    LT = "input other"
    LE = "input other"
    GT = "input other"
    GE = "input other"
    LOGICAL_AND = "input other"
    LOGICAL_OR = "input other"
    BITWISE_AND = "input other"
    BITWISE_OR = "input other"
    BITWISE_XOR = "input other"
    BITWISE_LEFT_SHIFT = "input other"
    BITWISE_RIGHT_SHIFT = "input other"
    ATAN2 = "input other"
    FMOD = "input other"
    LOGADDEXP = "input other"
    XLOGY = "input other"
    HYPOT = "input other"
    COPYSIGN = "input other"
    LOGICAL_XOR = "input other"
    WHERE = "condition input other"
    CLAMP = "input min max"
    MASKED_FILL = "input mask value"
    LERP = "input end weight"

    # In place
    ADD_ = "input other"
    SUB_ = "input other"
    MUL_ = "input other"
    DIV_ = "input other"
    COPY_ = "input other"
    FILL_ = "input value"
    RELU_ = "input"
    CLAMP_ = "input min max"
    MASKED_FILL_ = "input mask value"
    INDEX_ADD_ = "input dim index source"

    # Reductions, scans and sorts
    SUM = "input dims keepdim"
    MEAN = "input dims keepdim"
    AMAX = "input dims keepdim"
    AMIN = "input dims keepdim"
    LOGSUMEXP = "input dims keepdim"
    ANY = "input dims keepdim"
    ALL = "input dims keepdim"
    VAR = "input dims correction keepdim"
    STD = "input dims correction keepdim"
    PROD = "input dim keepdim"
    ARGMAX = "input dim keepdim"
    ARGMIN = "input dim keepdim"
    MAX = "input dim keepdim"
    MIN = "input dim keepdim"
    CUMSUM = "input dim"
    CUMPROD = "input dim"
    LOGCUMSUMEXP = "input dim"
    CUMMAX = "input dim"
    MEDIAN = "input dim keepdim"
    VECTOR_NORM = "input ord dims keepdim"
    NORMALIZE = "input p dim eps"
    COSINE_SIMILARITY = "input other dim eps"
    SEARCHSORTED = "sorted input right"
    SOFTMAX = "input dim"
    LOG_SOFTMAX = "input dim"
    SORT = "input dim descending"
    TOPK = "input k dim largest"

    # Shapes
    SQUEEZE = "input dim"
    UNSQUEEZE = "input dim"
    UNBIND = "input dim"
    RESHAPE = "input shape"
    VIEW = "input shape"
    EXPAND = "input shape"
    PERMUTE = "input dims"
    FLIP = "input dims"
    TRANSPOSE = "input dim0 dim1"
    FLATTEN = "input start_dim end_dim"
    NARROW = "input dim start length"
    SLICE = "input dim start end step"
    SELECT = "input dim index"
    ROLL = "input shifts dims"
    REPEAT = "input repeats"
    SPLIT = "input sizes dim"
    CHUNK = "input chunks dim"
    CAT = "tensors dim"
    STACK = "tensors dim"
    PAD = "input pad value"
    PAD_MODE = "input pad mode"
    DIAGONAL = "input offset dim1 dim2"
    DIAG_EMBED = "input offset dim1 dim2"
    UNFOLD = "input dim size step"
    PIXEL_SHUFFLE = "input upscale_factor"
    TRIL = "input diagonal"
    TRIU = "input diagonal"

    # Indexing
    INDEX_SELECT = "input dim index"
    GATHER = "input dim index"
    SCATTER_ADD = "input dim index src"
    INDEX_ADD = "input dim index source"
    SCATTER = "input dim index src"
    SCATTER_REDUCE = "input dim index src reduce include_self"
    INDEX = "input indices"
    INDEX_PUT = "input indices values accumulate"
    TAKE_ALONG_DIM = "input indices dim"
    ONE_HOT = "input num_classes"
    EMBEDDING = "input weight padding_idx"
    EMBEDDING_BAG = "input weight offsets mode per_sample_weights"

    # Sizes that data decides
    NONZERO = "input"
    UNIQUE = "input"
    MASKED_SELECT = "input mask"
    BINCOUNT = "input weights minlength"
    REPEAT_INTERLEAVE = "input repeats dim"

    # Linear algebra
    CHOLESKY = "input upper"
    SOLVE = "input other"
    SOLVE_TRIANGULAR = "input other upper left unitriangular"
    INV = "input"
    SLOGDET = "input"

    # Matmuls, layers and losses
    MATMUL = "input other"
    OUTER = "input other"
    LINEAR = "input weight bias"
    EINSUM = "equation operands"
    LAYER_NORM = "input normalized_shape weight bias eps"
    RMS_NORM = "input normalized_shape weight eps"
    GROUP_NORM = "input num_groups weight bias eps"
    BATCH_NORM = "input running_mean running_var weight bias training momentum eps"
    CROSS_ENTROPY = "input target weight ignore_index reduction label_smoothing"
    INSTANCE_NORM = "input weight bias eps"
    NLL_LOSS = "input target weight ignore_index reduction"
    L1_LOSS = "input target reduction"
    HUBER_LOSS = "input target reduction delta"
    KL_DIV = "input target reduction log_target"
    MSE_LOSS = "input target reduction"
    BINARY_CROSS_ENTROPY_WITH_LOGITS = "input target weight pos_weight reduction"
    SCALED_DOT_PRODUCT_ATTENTION = "query key value attn_mask is_causal scale enable_gqa"
    CONV1D = "input weight bias stride padding dilation groups"
    CONV2D = "input weight bias stride padding dilation groups"
    CONV3D = "input weight bias stride padding dilation groups"
    CONV_TRANSPOSE1D = "input weight bias stride padding output_padding groups dilation"
    CONV_TRANSPOSE2D = "input weight bias stride padding output_padding groups dilation"
    INTERPOLATE = "input size mode align_corners"
    GRID_SAMPLE = "input grid mode padding_mode align_corners"
    ADAPTIVE_AVG_POOL2D = "input output_size"
    MAX_POOL1D = "input kernel_size stride padding dilation ceil_mode"
    AVG_POOL1D = "input kernel_size stride padding ceil_mode count_include_pad"
    MAX_POOL2D = "input kernel_size stride padding dilation ceil_mode"
    AVG_POOL2D = "input kernel_size stride padding ceil_mode count_include_pad"

    # A gradient that can be differentiated again
    GRAD = "output inputs"
