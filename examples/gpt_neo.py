"""Pretrained GPT-Neo, every second layer of which sees 256 tokens, and the others all.

It continues a text past that window, in one `lax.scan` over caches that are allocated once. It must
pick the tokens that transformers does, with the same log-likelihoods.
"""

import argparse
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pretrained
from jax import lax

import jaxshape as js

MODEL = "EleutherAI/gpt-neo-125m"
PROMPT = "The lighthouse keeper kept a diary, and its first page said:"
TOLERANCE = 5e-3  # of a log-likelihood


def forward(config, weights, caches, tokens, start):
    """The log-likelihoods of what follows `tokens`, which lie at `start`; and the new caches."""

    def linear(name, x):
        y = x @ weights[f"{name}.weight"].T
        return y + weights[f"{name}.bias"][None, None] if f"{name}.bias" in weights else y

    def normed(name, x):
        scale, bias = (weights[f"{name}.{kind}"][None, None] for kind in ("weight", "bias"))
        return jax.nn.standardize(x, epsilon=config["layer_norm_epsilon"]) * scale + bias

    def attended(layer, x, cache, is_local):
        heads = *tokens.shape, config["num_heads"], -1
        query, *new = (linear(f"{layer}.{name}_proj", x).reshape(heads) for name in "qkv")
        pairs = zip(cache, new, strict=True)
        key, value = (lax.dynamic_update_slice_in_dim(old, y, start, 1) for old, y in pairs)
        size = config["window_size"] if is_local else key.shape[1]
        # GPT-Neo does not scale its scores.
        y = js.nn.local_attention(query, key, value, size, causal=True, query_start=start, scale=1)
        return linear(f"{layer}.out_proj", y.reshape(x.shape)), (key, value)

    positions = start + jnp.arange(tokens.shape[1])[None]
    x, filled = weights["wte.weight"][tokens] + weights["wpe.weight"][positions], []
    for number, kind in enumerate(config["attention_layers"]):
        layer = f"h.{number}"
        y = normed(f"{layer}.ln_1", x)
        y, cache = attended(f"{layer}.attn.attention", y, caches[number], kind == "local")
        filled.append(cache)
        x += y
        hidden = jax.nn.gelu(linear(f"{layer}.mlp.c_fc", normed(f"{layer}.ln_2", x)))
        x += linear(f"{layer}.mlp.c_proj", hidden)
    last = normed("ln_f", x[:, -1:])[:, 0]
    return jax.nn.log_softmax(last @ weights["wte.weight"].T), filled


def generate(config, count, weights, prompt):
    """The `count` likeliest tokens in turn, and all log-likelihoods, as (count, batch, ...)."""
    (batch, length), heads = prompt.shape, config["num_heads"]
    empty = jnp.zeros((batch, length + count, heads, config["hidden_size"] // heads))
    run = functools.partial(forward, config, weights)

    def step(state, position):
        likelihoods, caches = state
        token = likelihoods.argmax(-1)
        return run(caches, token[:, None], position), (token, likelihoods)

    after_prompt = run([(empty, empty)] * len(config["attention_layers"]), prompt, 0)
    return lax.scan(step, after_prompt, length + jnp.arange(count))[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default=PROMPT)
    parser.add_argument("--count", type=int, default=320, help="how many tokens to add")
    parser.add_argument("--model", default=MODEL, help="a model's name, or a folder")
    args = parser.parse_args()
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    folder = pretrained.folder(args.model, pretrained.LANGUAGE_FILES)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    config, prompt = pretrained.settings(folder), np.int32([tokenizer.encode(args.prompt)])
    most = config["max_position_embeddings"]
    if prompt.size == 0 or not 0 < args.count <= most - prompt.size:
        raise SystemExit(f"give a prompt and a positive count, of at most {most} tokens in all")
    weights = {k.removeprefix("transformer."): w for k, w in pretrained.weights(folder).items()}
    tokens, ours = jax.jit(functools.partial(generate, config, args.count))(weights, prompt)
    print(args.prompt + tokenizer.decode(tokens[:, 0].tolist()))

    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    reference.generation_config.eos_token_id = None  # so that it too never stops early
    given = torch.tensor(prompt).long()
    theirs = reference.generate(
        given,
        attention_mask=torch.ones_like(given),
        max_new_tokens=args.count,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    same = int((theirs.sequences[0, prompt.size :].numpy() == tokens[:, 0]).sum())
    gap = float(abs(ours - torch.stack(theirs.logits).log_softmax(-1).numpy()).max())
    print(f"\n{same} of {args.count} tokens are transformers'. Log-likelihoods: within {gap:.1e}.")
    if same < args.count or not gap < TOLERANCE:
        raise SystemExit("the model disagrees with transformers")


if __name__ == "__main__":
    jax.config.update("jax_default_matmul_precision", "highest")
    main()
