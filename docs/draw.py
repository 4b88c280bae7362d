"""Draw the manual's pictures from the ops' real results."""

from pathlib import Path

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxshape as js

HERE = Path(__file__).parent
NAMES = {
    "js": js,
    "jnp": jnp,
    "x": jnp.arange(1, 8),
    "m": jnp.arange(1, 13).reshape(3, 4),
    "w": js.unfold(jnp.arange(1, 8), 0, 3, 2),
    "v": js.view(jnp.arange(1, 8)).unfold(0, 3, 2),
    "k": jnp.array([1, 0, 2]),
    "i": jnp.array([1, 6, 11]),
    "c": js.unravel_index(jnp.array([1, 6, 11]), (3, 4)),
}
PICTURES = {  # each panel is titled with the expression that it shows
    "hero": ["x", "v = js.view(x).unfold(0, 3, 2)", "k", "js.einsum('it,t->i', v, k)"],
    "unfold": ["x", "js.unfold(x, 0, 3, 2)", "js.unfold(x, 0, 3, 3, tail='pad')"],
    "fold": ["w", "js.fold(w, 0, 7, 2)", "js.fold(w, 0, 7, 2, reduce='mean')"],
    "reduce_windows": ["x", "js.reduce_windows(x, 0, 3, 2)"],
    "map_windows": ["x", "js.map_windows(jnp.flip, x, 0, 3, 2)"],
    "map_tiles": ["x", "js.map_tiles(jnp.flip, x, 0, 3, 2)"],
    "select": ["m", "js.select(m, 1, -1)", "js.narrow(m, 1, 1, 2)"],
    "diagonal": ["m", "js.diagonal(m, 1)"],
    "as_strided": ["x", "js.as_strided(x, (3, 4), (1, -1), 3)"],
    "roll": ["m", "js.roll(m, 1, 1)", "js.roll_along_axis(m, [0, 1, 2], 1)"],
    "expand_dims": ["x[:3]", "js.expand_dims(x[:3], 1)", "js.squeeze(x[:3, None])"],
    "unravel_index": ["i", "c = js.unravel_index(i, (3, 4))", "js.ravel_multi_index(c, (3, 4))"],
    "view": ["m", "js.view(m).diagonal(1).set(0)", "js.view(m).flip(0).select(1, 0).get()"],
}


def save(figure, name):
    figure.savefig(HERE / "img" / f"{name}.png", dpi=110, bbox_inches="tight", pad_inches=0.12)
    plt.close(figure)


def draw(name, titles):
    figure, axes = plt.subplots()
    left, tallest = 0, 0
    for title in titles:
        value = eval(title.split(" = ")[-1], dict(NAMES))
        result = np.asarray(value.get() if isinstance(value, js.View) else value)
        grid = np.atleast_2d(result)
        axes.text(left, -0.85, title, family="monospace", size=9)
        axes.text(left, -0.3, f"shape {result.shape}", size=8, color="0.4")
        for (row, column), value in np.ndenumerate(grid):
            colour = plt.cm.Set3(int(value) % 12) if value else "white"
            axes.add_patch(
                plt.Rectangle((left + column, row), 1, 1, facecolor=colour, edgecolor="0.3")
            )
            axes.text(left + column + 0.5, row + 0.55, f"{value:g}", ha="center", va="center")
        left, tallest = (
            left + max(grid.shape[1], 0.22 * len(title), 2.5) + 1,
            max(tallest, len(grid)),
        )
    axes.set(xlim=(-0.1, left - 0.9), ylim=(tallest + 0.1, -1.3), position=(0, 0, 1, 1))
    axes.axis("off")
    figure.set_size_inches(0.35 * (left - 0.8), 0.35 * (tallest + 1.4))
    save(figure, name)


if __name__ == "__main__":
    for picture in PICTURES.items():
        draw(*picture)
