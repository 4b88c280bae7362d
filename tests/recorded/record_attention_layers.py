"""Record small random attention layers again: `pip install torch transformers`, and run this."""

from pathlib import Path

import numpy as np
import torch
from transformers.models import gemma2, gpt_oss

LENGTH, WINDOW = 40, 7
SIZES = {"hidden_size": 16, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
SIZES |= {"sliding_window": WINDOW, "num_hidden_layers": 2, "intermediate_size": 8, "vocab_size": 8}
SIZES |= {"pad_token_id": 0, "attn_implementation": "eager"}
MODELS = {
    "gemma2": lambda: gemma2.Gemma2Model(
        gemma2.Gemma2Config(attn_logit_softcapping=2.0, query_pre_attn_scalar=5, **SIZES)
    ),
    "gpt_oss": lambda: gpt_oss.GptOssModel(
        gpt_oss.GptOssConfig(num_local_experts=2, num_experts_per_tok=1, **SIZES)
    ),
}


def recorded(model):
    """What the first layer's attention gets and gives, under the mask that the model makes."""
    layer, found = model.layers[0].self_attn, {}
    assert layer.sliding_window == WINDOW
    for weights in layer.parameters():
        torch.nn.init.normal_(weights, std=0.5)

    def note(_, __, given, results):
        cos, sin = given["position_embeddings"]
        found.update(input=given["hidden_states"], cos=cos, sin=sin, output=results[0])

    layer.register_forward_hook(note, with_kwargs=True)
    model(inputs_embeds=torch.randn(2, LENGTH, SIZES["hidden_size"]))
    found |= {"scale": layer.scaling, "window": WINDOW, **layer.state_dict()}
    if cap := getattr(layer, "attn_logit_softcapping", None):
        found["cap"] = cap
    return found


torch.manual_seed(0)
torch.set_grad_enabled(False)
results = {
    f"{name}/{key}": np.asarray(value)
    for name, make in MODELS.items()
    for key, value in recorded(make().eval()).items()
}
np.savez_compressed(Path(__file__).with_name("attention_layers.npz"), **results)
