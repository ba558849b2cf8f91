"""What a model's `tokenizer_config.json` declares: its special tokens and its chat template."""

import json
import os
import warnings
from typing import Any

from keras_datamodule.errors import DataError, import_extra
from keras_datamodule.features.tokenizer import Tokenizer
from keras_datamodule.readers.files.access import is_file, is_remote, read_blocks
from keras_datamodule.readers.limits import Limits

HUB = "hf://"
CONFIG, TEMPLATE = "tokenizer_config.json", "chat_template.jinja"
# `unk_token` is left out: byte-level models name their end token there, and never need one.
_ROLES = {"pad": "pad_token", "start": "bos_token", "end": "eos_token", "mask": "mask_token"}


def is_model(address: str) -> bool:
    """Whether it names a whole model, on the hub or in a folder, and not a single file."""
    if address.startswith(HUB):
        return True
    return not is_remote(address) and os.path.isdir(os.path.expanduser(address))


def model_file(address: str, name: str) -> str:
    """The local path of a file of `hf://NAME[@REVISION]`, which it fetches, or of a folder."""
    if not address.startswith(HUB):
        if not is_file(path := os.path.join(os.path.expanduser(address), name)):
            raise DataError(f"{address}: the folder has no {name}. Name the tokenizer's file.")
        return path
    hub = import_extra("huggingface_hub", "text")
    model, _, revision = address.removeprefix(HUB).partition("@")
    try:
        return str(hub.hf_hub_download(model, name, revision=revision or None))
    except Exception as error:  # The hub's errors, and its HTTP client's, share no base.
        raise DataError(
            f"{address}: its {name} can't be fetched ({type(error).__name__}). Check the "
            "name, your access and the network, or pass the path of a downloaded copy."
        ) from error


def optional_file(address: str, name: str) -> str | None:
    """As `model_file`, or None if there is no such file or `address` is no model."""
    try:
        return model_file(address, name) if is_model(address) else None
    except DataError as error:
        # Offline, a config that was never fetched looks just like one that doesn't exist.
        if name == CONFIG and address.startswith(HUB):
            warnings.warn(f"{error} Special tokens now go by their spelling.", stacklevel=2)
        return None


def text_of(path: str) -> str:
    """The content of a small UTF-8 file."""
    try:
        return b"".join(read_blocks(path, Limits())).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from error


def read_config(address: str) -> dict[str, Any]:
    """A model's config, or an empty one."""
    if not (path := optional_file(address, CONFIG)):
        return {}
    text = text_of(path)
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError, RecursionError) as error:
        raise DataError(f"{path}: this is not a JSON object. Mend it, or fetch it anew.") from error


def declared_ids(address: str, tokenizer: Tokenizer) -> dict[str, int]:
    """The id for each role that the config names, as in `{"end": 2}`."""
    config, ids = read_config(address), {}
    for role, key in _ROLES.items():
        token = config.get(key)
        token = token.get("content") if isinstance(token, dict) else token
        if token and token in tokenizer.vocabulary:
            ids[role] = tokenizer.vocabulary.index(token)
    return ids


def template_files(address: str) -> list[str]:
    """The file that holds a model's chat template, if its config doesn't."""
    is_apart = "chat_template" not in read_config(address)
    return [path] if is_apart and (path := optional_file(address, TEMPLATE)) else []


def chat_template(address: str) -> str | None:
    """A model's chat template. Of several, the one named "default"."""
    found = read_config(address).get("chat_template")
    if isinstance(found, list):
        named = (one for one in found if isinstance(one, dict) and one.get("name") == "default")
        found = next(named, {}).get("template")
    return found if isinstance(found, str) else next(map(text_of, template_files(address)), None)
