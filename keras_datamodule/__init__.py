"""The data layer for Keras: time series, ranking, text and records, from files to `model.fit`."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras_datamodule import testing
    from keras_datamodule.engine.arrays import Batch
    from keras_datamodule.errors import DataError
    from keras_datamodule.features.categorical import Categorical
    from keras_datamodule.features.numeric import Numeric
    from keras_datamodule.features.raw import Raw
    from keras_datamodule.features.sparse import Sparse
    from keras_datamodule.features.text import Text
    from keras_datamodule.kinds.ranking.module import RankingDataModule
    from keras_datamodule.kinds.records.module import RecordDataModule
    from keras_datamodule.kinds.text.classification import TextDataModule
    from keras_datamodule.kinds.text.language_model import LanguageModelDataModule
    from keras_datamodule.kinds.text.parallel import ParallelTextDataModule
    from keras_datamodule.kinds.timeseries.module import TimeSeriesDataModule
    from keras_datamodule.module.base import DataModule
    from keras_datamodule.module.saving import load
    from keras_datamodule.readers.files.sources import Mixture
    from keras_datamodule.readers.limits import Limits
    from keras_datamodule.training import metrics
    from keras_datamodule.training.fit import fit
    from keras_datamodule.training.predict import predict
    from keras_datamodule.training.profiling import DataProfiler

__version__ = "0.1.0"

__all__ = [
    "Batch",
    "Categorical",
    "DataError",
    "DataModule",
    "DataProfiler",
    "LanguageModelDataModule",
    "Limits",
    "Mixture",
    "Numeric",
    "ParallelTextDataModule",
    "RankingDataModule",
    "Raw",
    "RecordDataModule",
    "Sparse",
    "Text",
    "TextDataModule",
    "TimeSeriesDataModule",
    "fit",
    "load",
    "metrics",
    "predict",
    "testing",
]

# Each name is imported on first use, so that `--help` needn't wait for TensorFlow.
_HOMES = {
    "Batch": "engine.arrays",
    "Categorical": "features.categorical",
    "DataError": "errors",
    "DataModule": "module.base",
    "DataProfiler": "training.profiling",
    "LanguageModelDataModule": "kinds.text.language_model",
    "Limits": "readers.limits",
    "Mixture": "readers.files.sources",
    "Numeric": "features.numeric",
    "ParallelTextDataModule": "kinds.text.parallel",
    "RankingDataModule": "kinds.ranking.module",
    "Raw": "features.raw",
    "RecordDataModule": "kinds.records.module",
    "Sparse": "features.sparse",
    "Text": "features.text",
    "TextDataModule": "kinds.text.classification",
    "TimeSeriesDataModule": "kinds.timeseries.module",
    "fit": "training.fit",
    "load": "module.saving",
    "predict": "training.predict",
}
_SUBMODULES = {"metrics": "training.metrics", "testing": "testing"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Whatever is asked for, Keras learns of our metrics, so that a model saved with them loads.
    importlib.import_module(f"{__name__}.{_SUBMODULES['metrics']}")
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{_SUBMODULES[name]}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if "keras" in sys.modules:
    __getattr__("metrics")
