"""Pretrained GPT-2, with `local_attention` in the place of its attention.

With a window that covers the whole text, it must match transformers. With a shorter one, it must
match transformers under a mask. Then local and dense attention are timed as the text grows.
"""

import argparse
import functools
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pretrained

import jaxshape as js

MODEL = "openai-community/gpt2"
TEXT = Path(__file__).parents[1] / "docs/guide.md"
dense = functools.partial(jax.nn.dot_product_attention, is_causal=True)


def local(size):
    return functools.partial(js.nn.local_attention, size=size, causal=True)


def features(config, attention, weights, tokens):
    """What the last layer makes of `tokens`, which are (batch, length)."""

    def linear(name, x):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"][None, None]

    def normed(name, x):
        standard = jax.nn.standardize(x, epsilon=config["layer_norm_epsilon"])
        return (
            standard * weights[f"{name}.weight"][None, None] + weights[f"{name}.bias"][None, None]
        )

    # The model knows only so many positions. They repeat, so that longer texts can be timed.
    positions = jnp.arange(tokens.shape[1])[None] % config["n_positions"]
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][positions]
    for layer in (f"h.{n}" for n in range(config["n_layer"])):
        packed = linear(f"{layer}.attn.c_attn", normed(f"{layer}.ln_1", x))
        query, key, value = jnp.unstack(
            packed.reshape(*tokens.shape, 3, config["n_head"], -1), axis=2
        )
        x += linear(f"{layer}.attn.c_proj", attention(query, key, value).reshape(x.shape))
        hidden = jax.nn.gelu(linear(f"{layer}.mlp.c_fc", normed(f"{layer}.ln_2", x)))
        x += linear(f"{layer}.mlp.c_proj", hidden)
    return normed("ln_f", x)


def log_likelihoods(config, attention, weights, tokens):
    """Of every possible next token."""
    return jax.nn.log_softmax(
        features(config, attention, weights, tokens) @ weights["wte.weight"].T
    )


def check(folder, config, weights, text, window):
    """Whether it matches transformers on `text`, with a whole window and with a short one."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    tokens = np.array([tokenizer.encode(text)[: config["n_positions"]]])
    length = tokens.shape[1]
    if length < 2:
        raise SystemExit("the text must have at least two tokens")
    model = transformers.GPT2LMHeadModel.from_pretrained(folder, dtype=torch.float32)
    distance = torch.arange(length)[:, None] - torch.arange(length)
    band = torch.where((distance >= 0) & (distance < window), 0.0, -torch.inf)[None, None]
    gaps = []
    for size, mask in (length, None), (window, band):
        with torch.no_grad():
            theirs = model(torch.from_numpy(tokens), attention_mask=mask).logits.log_softmax(-1)
        with jax.default_matmul_precision("highest"):
            ours = jax.jit(functools.partial(log_likelihoods, config, local(size)))(weights, tokens)
        gaps.append(float(jnp.abs(ours - theirs.numpy()).max()))
        loss = -ours[0, np.arange(length - 1), tokens[0, 1:]].mean()
        print(
            f"{length} tokens, a window of {size}: a loss of {loss:.2f}, and log-likelihoods "
            f"within {gaps[-1]:.1e} of transformers"
        )
    return all(gap < 5e-3 for gap in gaps)


def cost(config, attention, weights, length):
    """The seconds and the MiB of scratch that one text of `length` takes."""
    tokens = jnp.arange(length)[None] % config["vocab_size"]
    program = (
        jax.jit(functools.partial(features, config, attention)).lower(weights, tokens).compile()
    )
    times = []
    for _ in range(2):
        start = time.perf_counter()
        program(weights, tokens).block_until_ready()
        times.append(time.perf_counter() - start)
    return f"{min(times):.2f} s, {program.memory_analysis().temp_size_in_bytes / 2**20:.0f} MiB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="a model's name, or a folder")
    parser.add_argument("--text", type=Path, default=TEXT)
    parser.add_argument("--window", type=int, default=256)
    parser.add_argument("--lengths", type=int, nargs="*", default=[512, 1024, 2048, 4096])
    args = parser.parse_args()
    try:
        text = args.text.read_text("utf-8", errors="replace")
    except OSError as error:
        raise SystemExit(f"cannot read {args.text}: {error}") from None
    folder = pretrained.folder(args.model, ["config.json", "model.safetensors", "tokenizer.json"])
    config = pretrained.settings(folder)
    weights = {k.removeprefix("transformer."): w for k, w in pretrained.weights(folder).items()}
    if not check(folder, config, weights, text, args.window):
        raise SystemExit("the model disagrees with transformers")
    print(f"\n| tokens | a window of {args.window} | dense attention |\n|---|---|---|")
    for length in args.lengths:
        costs = (cost(config, fn, weights, length) for fn in (local(args.window), dense))
        print(f"| {length} | {' | '.join(costs)} |", flush=True)


if __name__ == "__main__":
    main()
