"""The folders that Hugging Face's `save_to_disk` writes."""

import os
from collections.abc import Collection, Iterable

from keras_datamodule.errors import DataError

INFO = "dataset_info.json"


def data_names(folder: str, names: Collection[str]) -> Iterable[str]:
    """Which of a folder's names may be data: all of them, unless it is a saved dataset.

    There, `map` and `shuffle` leave `cache-....arrow` files beside the data.
    """
    if "dataset_dict.json" in names:
        splits = sorted(name for name in names if "." not in name)
        raise DataError(
            f"{folder}: this is a saved DatasetDict, whose splits ({', '.join(splits)}) would be "
            f"mixed. Pass the folder of one, such as {os.path.join(folder, 'train')}."
        )
    if not (INFO in names and "state.json" in names):
        return names
    shards = sorted(name for name in names if name.startswith("data-") and name.endswith(".arrow"))
    if shards and not shards[0].endswith(f"-of-{len(shards):05d}.arrow"):
        raise DataError(
            f"{folder}: the saved dataset has {len(shards)} file(s) of data, which doesn't fit "
            f"the name {shards[0]}. Copy it again, or save it in an empty folder."
        )
    return shards or [name for name in names if name == "dataset.arrow"]  # The older layout.


def info_path(path: str) -> str | None:
    """Where the description of this file's columns would be, if it is an Arrow file."""
    return os.path.join(os.path.dirname(path), INFO) if path.endswith(".arrow") else None
