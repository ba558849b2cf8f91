"""The hourly series of the M4 competition. Repeating the last day has a test sMAPE of 13.912.

python train.py --config=configs/m4_hourly.py --workdir=run \\
    --config.data.train=Hourly-train.csv --config.data.test=Hourly-test.csv

The files are in Dataset/ of github.com/Mcompetitions/M4-methods. Without them, data is synthetic.
"""

from keras_datamodule.cli.config import new_config


def get_config():
    return new_config(
        module="TimeSeriesDataModule",
        model="keras_datamodule.baselines.timeseries:seasonal_mlp",
        demo="keras_datamodule.baselines.timeseries_demo:write_wide",
        data={
            "layout": "wide",
            "series": "V1",
            "continues": True,
            "window": 336,
            "horizon": 48,
            "eval_size": 48,
            "scale": "log1p",
            "scale_per_window": True,
            "batch_size": 256,
        },
        epochs=10,
        metrics=["smape", "mase@24"],
    )
