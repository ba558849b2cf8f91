import numpy as np
import pytest

import keras_datamodule as kdm


def test_a_keras_hub_model_runs_on_our_batches():
    hub = pytest.importorskip("keras_hub", reason="`make test-oldest` has keras-hub.")
    data = kdm.TextDataModule({"text": ["red fox", "fox"], "label": [0, 1]})
    x, _ = next(data.train_dataset().as_numpy_iterator())
    sizes = {"num_layers": 1, "num_heads": 1, "hidden_dim": 4, "intermediate_dim": 4}
    hidden = hub.models.GPT2Backbone(data.vocab_size, **sizes).predict_on_batch(x)
    assert hidden.shape == (*x["token_ids"].shape, 4)
    assert np.isfinite(hidden).all()
