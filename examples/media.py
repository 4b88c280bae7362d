"""Reading the photos and sounds that the examples work on, and saving their pictures."""

import argparse
import math
from pathlib import Path

import numpy as np
import skimage
import soundfile
from PIL import Image, ImageDraw, ImageOps

PHOTOS = Path(skimage.__file__).with_name("data")
MOST_PIXELS = 16_000_000
Image.MAX_IMAGE_PIXELS = None  # a larger photo is shrunk instead
SPEECH = Path(__file__).with_name("data") / "speech.wav"


def arguments(description, default, picture, **options):
    """The command line of an example that reads one file and saves one picture.

    Each of `options` is a default and its help.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "path", nargs="?", type=Path, default=default, help=f"default: {default.name}"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("out", picture), help="the picture to save"
    )
    for name, (value, text) in options.items():
        parser.add_argument(f"--{name}", default=value, help=f"{text}; default: {value}")
    args = parser.parse_args()
    if Image.registered_extensions().get(args.out.suffix.lower()) not in Image.SAVE:
        parser.error(f"--out {args.out} must end as a picture does, such as in .png")
    check_apart(args.out, args.path)
    return args


def check_apart(out, source):
    if out.exists() and source.exists() and out.samefile(source):
        raise SystemExit(f"saving {out} would overwrite the input; give another --out")


def read_photo(path, smallest=1):
    """Upright RGB values from 0 to 1, as (height, width, 3). A gap gets the mean value."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except OSError as error:
        raise SystemExit(f"cannot read {path} as a photo: {error}") from None
    if image.mode.startswith(("I", "F")):  # deep grey, which convert() would clip to white
        grey = np.ma.masked_invalid(np.asarray(image, np.float32))
        if grey.count() == 0:
            raise SystemExit(f"{path} holds no finite value")
        image = Image.fromarray(grey.filled(grey.mean()) / np.float32(max(grey.max(), 1e-9)))
    else:
        image = image.convert("RGBA").convert("RGB")
    if (factor := math.ceil(math.sqrt(image.width * image.height / MOST_PIXELS))) > 1:
        print(f"{path} is {image.width}x{image.height}, so it is shrunk {factor} times")
        image = image.reduce(factor)
    if min(image.size) < smallest:
        raise SystemExit(
            f"{path} is {image.width}x{image.height}; each side must be {smallest} or more"
        )
    return np.dstack([image] * 3) if image.mode == "F" else np.asarray(image, np.float32) / 255


def read_sound(path):
    """Mono samples from -1 to 1, and their rate."""
    try:
        samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    except soundfile.SoundFileError as error:
        raise SystemExit(f"cannot read {path} as a sound: {error}") from None
    if not samples.size:
        raise SystemExit(f"{path} holds no samples")
    return samples.mean(1), rate


def psnr(photo, clean):
    """The peak signal-to-noise ratio, in decibels."""
    return float(-10 * np.log10(((photo - clean) ** 2).mean()))


def save_panels(path, panels):
    """Save `panels`, a dict of titles to equally large images with values from 0 to 1, in a row."""
    images = [Image.fromarray(np.uint8(np.clip(p, 0, 1) * 255 + 0.5)) for p in panels.values()]
    width, height = images[0].size
    sheet = Image.new("RGB", ((width + 8) * len(images) - 8, height + 28), "white")
    for k, (title, image) in enumerate(zip(panels, images, strict=True)):
        sheet.paste(image, (k * (width + 8), 28))
        ImageDraw.Draw(sheet).text((k * (width + 8) + 4, 4), title, "black", font_size=16)
    path.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(path)
    print(f"saved {path}")
