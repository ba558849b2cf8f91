"""The data layer for Keras: from files to `model.fit`, held-out scores and a served model."""

import importlib
import sys
from typing import Any

import lazy_loader

__version__ = "0.2.1"

# The public names are in __init__.pyi. Each is imported on first use, so that `--help` needn't
# wait for TensorFlow.
_find, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name in __all__:  # Keras learns of our metrics, so that a model saved with them loads.
        importlib.import_module(f"{__name__}.training.metrics")
    return _find(name)


if "keras" in sys.modules:
    __getattr__("metrics")
