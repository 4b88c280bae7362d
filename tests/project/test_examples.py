"""The examples that need no download, on small inputs."""

import functools
import importlib
import re

import dense_attention as dense
import gpt_neo
import jax
import media
import modernbert
import numpy as np
import pytest
import safetensors.numpy
import soundfile
from PIL import Image
from table import close


@pytest.fixture
def run(monkeypatch, capsys):
    def main(name, *args):
        monkeypatch.setattr("sys.argv", [name, *map(str, args)])
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            importlib.import_module(name).main()
        return capsys.readouterr().out

    return main


def figures(pattern, text):
    return [float(number) for number in re.search(pattern, text).groups()]


def cropped(folder, name, side):
    with Image.open(media.PHOTOS / name) as image:
        image.crop((150, 60, 150 + side, 60 + side)).save(folder / "in.png")
    return folder / "in.png"


def test_photo(run, tmp_path):
    text = run("photo", cropped(tmp_path, "astronaut.png", 64), "--out", tmp_path / "out.png")
    cut, found = re.findall(r"at (\(\d+, \d+\))", text)
    before, after = figures(r"PSNR (\S+) dB before, (\S+) dB after", text)
    assert cut == found
    assert after > before + 5
    assert media.read_photo(tmp_path / "out.png").shape == (92, 136, 3)


def test_denoise(run, tmp_path):
    text = run("denoise", cropped(tmp_path, "astronaut.png", 40), "--out", tmp_path / "out.png")
    noisy, *denoised = map(float, re.findall(r"(\S+) dB", text))
    assert min(denoised) > noisy + 4
    assert [float(error) < 1e-5 for error in re.findall(r"within (\S+)", text)] == [True, True]
    assert media.read_photo(tmp_path / "out.png").shape == (68, 136, 3)


def test_stft(run, tmp_path):
    text = run("stft", "--out", tmp_path / "out.png")
    assert figures(r"round trip error (\S+)", text)[0] < 1e-6
    assert figures(r"fell by (\S+) dB", text)[0] > 30


def test_stft_leaves_its_input_alone(run, tmp_path):
    soundfile.write(song := tmp_path / "song.wav", np.sin(np.arange(999.0)), 8000)
    before = song.read_bytes()
    run("stft", song, "--out", tmp_path / "song.png")
    assert song.read_bytes() == before
    with pytest.raises(SystemExit, match="would overwrite the input"):
        run("stft", tmp_path / "song-filtered.wav", "--out", tmp_path / "song.png")


def test_tiles(run, tmp_path):
    rng, weights = np.random.default_rng(0), {}
    blocks = [f"layer{stage}.{block}." for stage in (1, 2) for block in (0, 1)]
    layers = [("conv1", "bn1", 3, 7), ("layer2.0.downsample.0", "layer2.0.downsample.1", 4, 1)]
    for conv, norm, inputs, size in layers + [
        (f"{b}conv{k}", f"{b}bn{k}", 4, 3) for b in blocks for k in (1, 2)
    ]:
        weights[f"{conv}.weight"] = rng.normal(0.02, 0.2, (4, inputs, size, size)).astype("f4")
        weights |= {
            f"{norm}.{name}": np.ones(4, "f4")
            for name in ("weight", "bias", "running_mean", "running_var")
        }
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    text = run(
        "tiles",
        cropped(tmp_path, "retina.jpg", 403),
        "--out",
        tmp_path / "out.png",
        "--model",
        tmp_path,
    )
    butted, trimmed = figures(r"(\S+) side by side, (\S+) with a crop", text)
    assert butted > 0.01
    assert trimmed < 1e-5


def test_series(run, tmp_path):
    text = run("series", "--out", tmp_path / "out.png")
    assert figures(r"(\d+) weeks, (\d+) of them missing", text) == [2284, 59]
    assert figures(r"within (\S+) of pandas", text)[0] < 1e-3
    assert (tmp_path / "out.png").exists()


def test_a_huge_photo_is_shrunk(tmp_path, monkeypatch):
    monkeypatch.setattr(media, "MOST_PIXELS", 100)
    Image.new("L", (30, 30), 255).save(tmp_path / "in.png")
    close(media.read_photo(tmp_path / "in.png"), np.ones((10, 10, 3)))


def test_a_nan_spoils_one_pixel(tmp_path):
    Image.fromarray(np.float32([[1, np.nan, 2]])).save(tmp_path / "in.tiff")
    close(media.read_photo(tmp_path / "in.tiff")[0, :, 0], [0.5, 0.75, 1])


def random_weights(shapes, biased=()):
    rng = np.random.default_rng(0)
    named = {f"{name}.weight": shape for name, shape in shapes.items()}
    named |= {f"{name}.bias": shapes[name][:1] for name in biased}
    return {name: rng.normal(size=shape).astype("f4") / 2 for name, shape in named.items()}


def test_modernbert_packs_texts():
    config = {"num_hidden_layers": 2, "num_attention_heads": 2, "global_attn_every_n_layers": 3}
    config |= {"local_attention": 4, "norm_eps": 1e-5}
    config |= {"global_rope_theta": 100.0, "local_rope_theta": 10.0}
    shapes = {"model.embeddings.tok_embeddings": (11, 8), "decoder": (11,), "head.dense": (8, 8)}
    shapes |= dict.fromkeys(["model.embeddings.norm", "model.final_norm", "head.norm"], (8,))
    for layer in "model.layers.0", "model.layers.1":
        shapes |= {f"{layer}.attn.Wqkv": (24, 8), f"{layer}.attn.Wo": (8, 8)}
        shapes |= {f"{layer}.mlp.Wi": (12, 8), f"{layer}.mlp.Wo": (8, 6)}
        shapes |= {f"{layer}.attn_norm": (8,), f"{layer}.mlp_norm": (8,)}
    model = functools.partial(
        modernbert.log_likelihoods, config, random_weights(shapes, ["decoder"])
    )
    tokens = np.random.default_rng(1).integers(11, size=(1, 30))
    packed = jax.jit(model)(tokens, np.arange(30) // 15)
    alone = jax.jit(lambda texts: model(texts, None, dense.attention))(tokens.reshape(2, 15))
    close(packed.reshape(alone.shape), alone, 1e-4)


def test_gpt_neo_generates_what_a_whole_pass_gives(monkeypatch):
    config = {"attention_layers": ["global", "local"], "window_size": 3, "num_heads": 2}
    config |= {"hidden_size": 8, "layer_norm_epsilon": 1e-5}
    norms = ["ln_f", "h.0.ln_1", "h.0.ln_2", "h.1.ln_1", "h.1.ln_2"]
    shapes = {"wte": (11, 8), "wpe": (12, 8)} | dict.fromkeys(norms, (8,))
    for layer in "h.0", "h.1":
        shapes |= {f"{layer}.attn.attention.{to}_proj": (8, 8) for to in ("q", "k", "v", "out")}
        shapes |= {f"{layer}.mlp.c_fc": (16, 8), f"{layer}.mlp.c_proj": (8, 16)}
    weights, prompt = random_weights(shapes, norms), np.int32([[1, 2], [7, 4]])
    tokens, found = jax.jit(functools.partial(gpt_neo.generate, config, 9))(weights, prompt)

    monkeypatch.setattr(gpt_neo.js.nn, "local_attention", dense.attention)
    text, empty = np.concatenate([prompt, tokens[:-1].T], 1), np.zeros((2, 10, 2, 4), "f4")
    whole = jax.jit(lambda w: gpt_neo.forward(config, w, [(empty, empty)] * 2, text, 0)[0])
    close(found[-1], whole(weights), 1e-4)


def test_stencil(run):
    gaps = [float(gap) for gap in re.findall(r"within ([\de.+-]+)", run("stencil"))]
    assert len(gaps) >= 2
    assert max(gaps) < 1e-4


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "I;16", "CMYK"])
def test_photos_of_every_mode(mode, tmp_path):
    grey = np.array([[0, 255, 0], [255, 255, 0]], np.uint8)
    image = (
        Image.fromarray(grey.astype(np.uint16) * 257)
        if mode == "I;16"
        else Image.fromarray(grey).convert(mode)
    )
    image.save(tmp_path / "in.tiff")
    close(media.read_photo(tmp_path / "in.tiff"), np.dstack([grey / 255] * 3))


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT"])
def test_sounds_of_every_depth(subtype, tmp_path):
    soundfile.write(tmp_path / "in.wav", [[0.5, 0.0], [-0.5, -0.5]], 44100, subtype)
    samples, rate = media.read_sound(tmp_path / "in.wav")
    assert rate == 44100
    close(samples, [0.25, -0.5])


@pytest.mark.parametrize("read", [media.read_photo, media.read_sound])
def test_a_file_of_another_kind(read):
    with pytest.raises(SystemExit, match="cannot read"):
        read(__file__)
