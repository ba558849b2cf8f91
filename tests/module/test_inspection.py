import numpy as np
import pytest

import keras_datamodule as kdm
from keras_datamodule.module.inspection import inspect


def alarms(data):
    return [text for text in inspect(data)["warnings"] if "shared with train" in text]


def sales(rate):
    """Synthetic daily sales that end in a month with none."""
    counts = np.random.default_rng(0).poisson(rate, 600).astype(float)
    counts[100:130] = counts[-30:] = 0
    return {"sold": counts}


@pytest.mark.parametrize(("rate", "window"), [(0.1, 14), (1, 4), (20, 14)])
def test_windows_that_recur_by_chance_are_no_leak(rate, window):
    assert not alarms(kdm.TimeSeriesDataModule(sales(rate), window=window, eval_size=100))


def test_windows_that_were_copied_from_train_are_a_leak():
    train = sales(2)
    data = kdm.TimeSeriesDataModule(train, eval={"sold": train["sold"][200:250]}, window=14)
    [alarm] = alarms(data)
    assert "of 36 eval examples" in alarm


@pytest.mark.slow
@pytest.mark.parametrize("window", [7, 28, 56])
def test_m5_split_by_time_raises_no_alarm(data_dir, window):
    path = data_dir / "timeseries" / "m5_sales_exog_small.csv"
    columns = {"series": "unique_id", "time": "ds", "targets": "y"}
    assert not alarms(kdm.TimeSeriesDataModule(path, window=window, eval_size=0.1, **columns))
