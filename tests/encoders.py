"""Tiny encoders with random weights, in the files that Hugging Face has."""

import json
import string

import numpy as np
from safetensors.numpy import save_file

WIDTH = 64
MARKS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
WORDS = ["good", "fine", "great", "bad", "poor", "awful", "food", "film", "phone"]
WORDS += ["the", "was", "cafe", "好", "!", "."]
TEXTS = [
    "",
    " \t",
    "The CAFÉ was naïve, wasn't it?! Straße ΟΔΟΣ İstanbul e\u0301 ﬁn ½",
    "这家餐厅很好\uff0c日本語のテキスト、한국어 문장",
    "good 😀👍🏽 👨\u200d👩\u200d👧 🇩🇪 bad\u200b\x00\u00a0food\u3000film",
    "a [SEP] b <s> c <mask> $5.99 +/- 3^2 ~ok~ _x_   two  spaces\nline",
    "مرحبا بالعالم שלום नमस्ते दुनिया สวัสดี Привет",
    "x" * 150 + " after",
    "very long and good. " * 3000,
]


def _random(seed):
    random = np.random.default_rng(seed)

    def layers(shapes):
        found = {}
        for name, shape in shapes.items():
            scale = np.prod(shape[1:]) ** -0.5
            found[f"{name}.weight"] = random.normal(
                len(shape) == 1, scale if shape[1:] else 0.1, shape
            )
            found[f"{name}.bias"] = random.normal(0, 0.1, shape[0])
        return found

    return random, layers


def _write(folder, config, weights, **files):
    folder.mkdir(exist_ok=True)
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH}
    files["config"] = config | sizes | {"num_hidden_layers": 1, "num_attention_heads": 2}
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    save_file({k: v.astype(np.float32) for k, v in weights.items()}, folder / "model.safetensors")
    return folder


def bert(folder, seed=0):
    letters = [start + one for start in ("", "##") for one in string.ascii_lowercase]
    vocabulary = {piece: place for place, piece in enumerate([*MARKS, *WORDS, *letters])}
    (random, layers), square = _random(seed), (WIDTH, WIDTH)
    dense = [f"attention.self.{name}" for name in ("query", "key", "value")]
    dense += ["attention.output.dense", "intermediate.dense", "output.dense"]
    shapes = {f"encoder.layer.0.{name}": square for name in dense} | {"pooler.dense": square}
    norms = ["embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"]
    weights = layers(shapes | {f"{name}.LayerNorm": (WIDTH,) for name in norms})
    for name, count in {"word": len(vocabulary), "position": 64, "token_type": 2}.items():
        weights[f"embeddings.{name}_embeddings.weight"] = random.normal(
            0, 1 if name == "word" else 0.1, (count, WIDTH)
        )
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": place, "content": mark, "special": True, **flags}
            for place, mark in enumerate(MARKS)
        ],
        "normalizer": {"type": "BertNormalizer", "strip_accents": None}
        | dict.fromkeys(("clean_text", "handle_chinese_chars", "lowercase"), True),
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": {"type": "WordPiece", "unk_token": "[UNK]", "vocab": vocabulary}
        | {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
    }
    config = {"model_type": "bert", "vocab_size": len(vocabulary), "max_position_embeddings": 64}
    return _write(folder, config, weights, tokenizer=tokenizer)


def vit(folder):
    (random, layers), square = _random(0), (WIDTH, WIDTH)
    dense = [f"attention.attention.{name}" for name in ("query", "key", "value")]
    dense += ["attention.output.dense", "intermediate.dense", "output.dense"]
    shapes = {f"encoder.layer.0.{name}": square for name in dense}
    norms = ["layernorm", "encoder.layer.0.layernorm_before", "encoder.layer.0.layernorm_after"]
    shapes |= dict.fromkeys(norms, (WIDTH,))
    weights = layers(shapes | {"embeddings.patch_embeddings.projection": (WIDTH, 3, 8, 8)})
    weights["embeddings.cls_token"] = random.normal(size=(1, 1, WIDTH))
    weights["embeddings.position_embeddings"] = random.normal(0, 0.1, (1, 5, WIDTH))
    config = {"model_type": "vit", "image_size": 16, "patch_size": 8, "num_channels": 3}
    config |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    config |= {"qkv_bias": True, "layer_norm_eps": 1e-12}
    form = {"size": 20, "crop_size": 16, "do_center_crop": True, "resample": 3}
    form |= {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.25, 0.3]}
    return _write(
        folder, config, {f"vit.{k}": v for k, v in weights.items()}, preprocessor_config=form
    )


def reviews(count=90, seed=0):
    """The label follows from a word, and for a few rows from a number."""
    import pandas as pd

    random = np.random.default_rng(seed)
    label = random.integers(0, 2, count)
    moods = np.array(WORDS[:6]).reshape(2, 3)[label, random.integers(0, 3, count)]
    things = random.choice(WORDS[6:9], count)
    text = [f"The {thing} was {mood.title()}!" for thing, mood in zip(things, moods, strict=True)]
    site = np.resize(["a", "b", "c", "c"], count)
    return pd.DataFrame(
        {"site": site, "text": text, "stars": random.normal(size=count), "y": label}
    )
