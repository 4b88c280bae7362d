"""Pretrained ModernBERT, whose layers see 64 tokens to each side, and every third the whole text.

It fills in the [MASK]s of some texts, which are packed into one row. Each text must give what it
gives alone, and what transformers does.
"""

import argparse
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pretrained

import jaxshape as js

MODEL = "answerdotai/ModernBERT-base"
LONG_TEXT = (
    "Rain had fallen on the hills for three days, and the river was higher than anyone in the "
    "village could remember. The miller opened both gates of the weir before dawn, and sent his "
    "daughter to warn the farms further down the valley. She took the grey horse, since it was the "
    "only one that did not fear the water. At the first farm the family had already driven their "
    "sheep to the upper field. At the second, nobody answered, so she broke a window and climbed "
    "in. The old man was asleep in his chair, with the dog at his feet and an inch of water on the "
    "floor. She woke him, wrapped him in a [MASK], and led him out to the yard. By noon the bridge "
    "was gone, and the road with it. They waited in the church, which stood on the only hill, "
    "until the [MASK] began to fall again, and boats came up from the town with bread and clothes."
)
TEXTS = ["The capital of France is [MASK].", LONG_TEXT, "Water freezes at zero degrees [MASK]."]
TOLERANCE = 5e-3  # of a log-likelihood


def _rotated(x, base):
    """With rotary positions. Scores depend only on distances, so packing need not restart them."""
    length, half = x.shape[1], x.shape[-1] // 2
    angles = np.outer(np.arange(length), base ** (-np.arange(half) / half))[None, :, None]
    cos, sin = np.float32(np.cos(angles)), np.float32(np.sin(angles))
    first, second = jnp.split(x, 2, -1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def log_likelihoods(config, weights, tokens, text_ids, attention=js.nn.local_attention):
    """Of each possible token at each place. `tokens` and `text_ids` are (batch, length)."""

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T

    def normed(name, x):
        standard = jax.nn.standardize(x, epsilon=config["norm_eps"])
        return standard * weights[f"{name}.weight"][None, None]

    def attended(layer, x, is_global):
        heads = *tokens.shape, 3, config["num_attention_heads"], -1
        query, key, value = jnp.unstack(linear(f"{layer}.Wqkv", x).reshape(heads), axis=2)
        base = config["global_rope_theta" if is_global else "local_rope_theta"]
        size = 2 * tokens.shape[1] if is_global else config["local_attention"] + 1
        query, key = _rotated(query, base), _rotated(key, base)
        result = attention(query, key, value, size, segment_ids=text_ids)
        return linear(f"{layer}.Wo", result.reshape(x.shape))

    gelu = functools.partial(jax.nn.gelu, approximate=False)
    embeddings = jnp.asarray(weights["model.embeddings.tok_embeddings.weight"])
    x = normed("model.embeddings.norm", embeddings[tokens])
    for number in range(config["num_hidden_layers"]):
        layer = f"model.layers.{number}"
        is_global = number % config["global_attn_every_n_layers"] == 0
        x += attended(f"{layer}.attn", normed(f"{layer}.attn_norm", x) if number else x, is_global)
        hidden, gate = jnp.split(linear(f"{layer}.mlp.Wi", normed(f"{layer}.mlp_norm", x)), 2, -1)
        x += linear(f"{layer}.mlp.Wo", gelu(hidden) * gate)
    x = normed("head.norm", gelu(linear("head.dense", normed("model.final_norm", x))))
    return jax.nn.log_softmax(x @ embeddings.T + weights["decoder.bias"][None, None])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*", default=TEXTS, help="each with any number of [MASK]s")
    parser.add_argument("--model", default=MODEL, help="a model's name, or a folder")
    args = parser.parse_args()
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    folder = pretrained.folder(args.model, pretrained.LANGUAGE_FILES)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    reference = transformers.AutoModelForMaskedLM.from_pretrained(folder, dtype=torch.float32)
    program = jax.jit(functools.partial(log_likelihoods, pretrained.settings(folder)))
    run = functools.partial(program, pretrained.weights(folder))

    each = [np.int32(tokenizer.encode(text)) for text in args.texts]
    text_ids = np.repeat(np.arange(len(each)), list(map(len, each)))
    packed = np.asarray(run(np.concatenate(each)[None], text_ids[None])[0])
    for number, tokens in enumerate(each):
        ours, alone = packed[text_ids == number], run(tokens[None], None)[0]
        with torch.no_grad():
            theirs = reference(torch.tensor(tokens[None])).logits[0].log_softmax(-1).numpy()
        is_masked = tokens == tokenizer.convert_tokens_to_ids("[MASK]")
        words = [tokenizer.decode(token).strip() for token in ours[is_masked].argmax(-1)]
        gaps = [float(abs(ours - other).max()) for other in (alone, theirs)]
        print(
            f"{len(tokens)} tokens, filled with {words}. Log-likelihoods are within {gaps[0]:.1e} "
            f"of the text alone, and {gaps[1]:.1e} of transformers."
        )
        if not np.max(gaps) < TOLERANCE:
            raise SystemExit("that is too far")


if __name__ == "__main__":
    jax.config.update("jax_default_matmul_precision", "highest")
    main()
