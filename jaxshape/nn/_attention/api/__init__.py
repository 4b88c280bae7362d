"""`local_attention`, and `attention_fn`, which fits it to Flax."""
