"""From a model's scores for padded lists to a row for each document."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import spans
from keras_datamodule.engine.store.columns import PartWriter
from keras_datamodule.features.predictions import id_frame
from keras_datamodule.kind import Ragged, Request
from keras_datamodule.kind.frames import prediction_frame
from keras_datamodule.kind.request import IDS
from keras_datamodule.kinds.ranking.batches import LISTS
from keras_datamodule.kinds.ranking.documents import Documents
from keras_datamodule.kinds.ranking.lists import per_document


def write_ids(documents: Documents, part: PartWriter) -> None:
    """Stores what joins a prediction back to its row of the input."""
    names = list(dict.fromkeys(filter(None, [documents.query or documents.key, documents.id])))
    ids = id_frame(documents.chunks, names, names if documents.untyped else ())
    part.append_frame(IDS, ids if documents.query else ids.rename({documents.key: "query"}))


def ranked(request: Request, outputs: Any, labels: Sequence[str]) -> pl.DataFrame:
    """A row for each document, in input order. Rank 1 is the best; ties go by input order."""
    lists: Ragged = request.part[LISTS]
    owners = per_document(lists, np.arange(len(lists)))
    places = np.empty_like(owners)
    places[lists.values] = spans(np.zeros(len(lists), np.int64), lists.lengths)

    def decode(_: str, output: np.ndarray) -> dict[str, np.ndarray]:
        scores = _scores(output, lists)[owners, places]
        ranks = np.empty_like(owners)
        ranks[np.lexsort((-scores, owners))] = places[lists.values] + 1
        return {"score": scores, "rank": ranks}

    ids = pl.DataFrame([column for column in request.part.frame(IDS) if column.is_not_null().any()])
    if "document" not in ids:
        ids = ids.with_columns(document=places)
    return prediction_frame(ids, outputs, labels, decode)


def _scores(output: np.ndarray, lists: Ragged) -> np.ndarray:
    expected = (len(lists), int(lists.lengths.max()))
    if output.shape not in (expected, (*expected, 1)):
        raise ValueError(
            f"Expected the model to give a score for each document, of shape {expected}. "
            f"Received: shape={output.shape}"
        )
    return output.reshape(expected)
