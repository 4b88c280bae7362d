"""ConvNeXt's whole forward pass, on (batch, height, width, 3). `check_models.py` runs it."""

import jax

import jaxshape as js


def depthwise(x, kernel):
    windows = js.view(x).unfold((1, 2), kernel.shape[2:], padding="same")
    return js.einsum("bhwcij,cij->bhwc", windows, kernel[:, 0])


def patches(x, kernel):
    windows = js.view(x).unfold((1, 2), kernel.shape[2:], kernel.shape[2:])
    return js.einsum("bhwcij,ocij->bhwo", windows, kernel)


def forward(config, weights, images):
    """The logits, from the weights and the config of transformers' ConvNeXt."""

    def layer(name, fn, x):
        return fn(x, weights[f"{name}.weight"]) + weights[f"{name}.bias"]

    def norm(name, x, epsilon=1e-6):
        standardized = jax.nn.standardize(x, epsilon=epsilon, algorithm="stable")
        return layer(name, jax.numpy.multiply, standardized)

    def linear(name, x):
        return layer(name, lambda y, matrix: y @ matrix.T, x)

    x = layer("convnext.embeddings.patch_embeddings", patches, images)
    x = norm("convnext.embeddings.layernorm", x)
    for stage, depth in enumerate(config["depths"]):
        name = f"convnext.encoder.stages.{stage}"
        if stage:
            x = layer(
                f"{name}.downsampling_layer.1", patches, norm(f"{name}.downsampling_layer.0", x)
            )
        for block in (f"{name}.layers.{index}" for index in range(depth)):
            y = norm(f"{block}.layernorm", layer(f"{block}.dwconv", depthwise, x))
            y = jax.nn.gelu(linear(f"{block}.pwconv1", y), approximate=False)
            x += linear(f"{block}.pwconv2", y) * weights.get(f"{block}.layer_scale_parameter", 1)
    pooled = norm("convnext.layernorm", x.mean((1, 2)), config["layer_norm_eps"])
    return linear("classifier", pooled)
