"""Filters of an image, beside OpenCV and SciPy; on a device, beside plain JAX."""

from functools import partial

import jax.numpy as jnp
import numpy as np

import jaxshape as js
from benchmarks import plain
from benchmarks.harness import sample
from benchmarks.jobs import HostForm, Input, Job, table_of_jobs

IMAGE, AXES = (700, 900), (0, 1)
EDGE = {"padding": "centered", "pad_mode": "edge"}  # the only border of OpenCV's median
MOST_GATHERED = 7  # cells on a side. Larger windows would not fit a GPU.


def _bytes(*shape):
    return (256 * sample(*shape)).astype(jnp.uint8)


def _by_opencv(reduce, footprint, x):
    import cv2

    if reduce == "median":
        return cv2.medianBlur(x, len(footprint))
    if reduce == "mean":
        return cv2.blur(x, footprint.shape, borderType=cv2.BORDER_REPLICATE)
    return cv2.dilate(x, footprint.view(np.uint8), borderType=cv2.BORDER_REPLICATE)


def _by_scipy(reduce, footprint, x):
    from scipy import ndimage

    if reduce == "mean":
        return ndimage.uniform_filter(x, footprint.shape, mode="nearest")
    fn = ndimage.median_filter if reduce == "median" else ndimage.maximum_filter
    return fn(x, footprint=footprint, mode="nearest")


def _by_gather(reduce, footprint, x):
    size = len(footprint)
    cells = plain.gathered(jnp.pad(x, size // 2, "edge"), AXES, size)
    counted = cells if footprint.all() else cells[..., np.flatnonzero(footprint)]
    return getattr(jnp, reduce)(counted, -1)


def _filter(reduce, size, make=sample, is_disk=False, **options):
    offsets = np.indices((size, size)) - size // 2
    footprint = np.hypot(*offsets) <= size // 2 if is_disk else np.ones((size, size), bool)
    on_host = {"scipy": HostForm(partial(_by_scipy, reduce, footprint))}
    if reduce != "median" or size <= 5 or make is _bytes:  # OpenCV has no larger one of floats
        on_host["opencv"] = HostForm(partial(_by_opencv, reduce, footprint))
    given = footprint if is_disk else None
    return Job(
        f"{reduce} of {size}x{size}" + ", a disk" * is_disk + ", uint8" * (make is _bytes),
        (Input(IMAGE, make),),
        partial(js.reduce_windows, axis=AXES, size=size, reduce=reduce, footprint=given, **EDGE),
        plain={"gather": partial(_by_gather, reduce, footprint)} if size <= MOST_GATHERED else {},
        on_host=on_host,
        has_gradient=False,
        **options,
    )


def _gaussian_blur(size, sigma):
    bell = np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2, dtype=np.float32)
    bell /= bell.sum()

    def ours(x):
        return js.einsum("hwij,i,j->hw", js.view(x).unfold(AXES, size, **EDGE), bell, bell)

    def by_opencv(x):
        import cv2

        return cv2.GaussianBlur(x, (size, size), sigma, borderType=cv2.BORDER_REPLICATE)

    on_host = {"opencv": HostForm(by_opencv)}
    return Job(f"Gaussian blur of {size}x{size}", (Input(IMAGE),), ours, on_host=on_host)


@table_of_jobs("Filters of an image", "opencv", "scipy", gradients=False)
def filters():
    for size in 3, 5, 7, 9, 15:
        yield _filter("median", size, is_headline=size == 5)
    for size in 3, 5, 7, 15:
        yield _filter("median", size, _bytes)
    yield _filter("max", 7)
    yield _filter("max", 15, is_disk=True)
    yield _filter("mean", 15)
    yield _gaussian_blur(7, sigma=1.5)


TABLES = [filters]
