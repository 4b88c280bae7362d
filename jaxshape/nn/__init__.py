"""Layers that drop into the models that people have."""

from jaxshape.nn._attention.api.attention import local_attention
from jaxshape.nn._attention.api.flax import attention_fn
from jaxshape.nn._columns.api import fold, unfold
from jaxshape.nn._convolution.api import conv_general_dilated

__all__ = ["attention_fn", "conv_general_dilated", "fold", "local_attention", "unfold"]
