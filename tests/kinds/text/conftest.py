"""Stand-in models whose answers are known, and a small pretrained tokenizer's folder."""

import json

import numpy as np
import pytest


class Scripted:
    """A model that gives whatever a function of `x` does."""

    def __init__(self, function):
        self.function, self.calls = function, 0

    def predict_on_batch(self, x):
        self.calls += 1
        return np.asarray(self.function(x), np.float32)


@pytest.fixture
def scripted():
    return Scripted


@pytest.fixture
def bigram():
    """Makes a model whose logits are a fixed random function of the token at each place."""

    def make(size, key="token_ids"):
        table = np.random.default_rng(0).normal(size=(size, size))
        model = Scripted(lambda x: table[x[key]])
        model.loss = np.log(np.exp(table).sum(1, keepdims=True)) - table
        return model

    return make


@pytest.fixture
def chat_model(tmp_path):
    """A model's folder. Its config names another end token than spelling would suggest."""
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "[UNK]"]
    tokens = [*special, "user", "assistant", "system", "a", "b", "c", "d", "<", "|", ">", "im_end"]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    definition = {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": token, "special": True} | flags for i, token in enumerate(special)
        ],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {
            "type": "WordLevel",
            "vocab": {token: i for i, token in enumerate(tokens)},
            "unk_token": "[UNK]",
        },
    }
    template = (
        "{% for m in messages %}<|im_start|>{{ m.role }} {{ m.content | trim }}<|im_end|> "
        "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant {% endif %}"
    )
    config = {"eos_token": {"content": "<|im_end|>"}, "chat_template": template}
    (folder := tmp_path / "model").mkdir()
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder
