"""The remaining life of NASA's simulated turbofan engines (C-MAPSS FD001), capped at 125 cycles.

python train.py --config=configs/cmapss.py --workdir=run \\
    --config.data.train=train_FD001.txt --config.data.test=test_FD001.txt

RUL_FD001.txt must lie beside the test file. Without the files, it uses synthetic data.
"""

from keras_datamodule.cli.config import new_config

SENSORS = (2, 3, 4, 7, 8, 9, 11, 12, 13, 14, 15, 17, 20, 21)  # The others hardly vary in FD001.


def get_config():
    return new_config(
        module="keras_datamodule.baselines.turbofans:TurbofanDataModule",
        model="keras_datamodule.baselines.windows:regressor",
        demo="keras_datamodule.baselines.turbofans:write_demo",
        data={
            "features": ["cycle", *(f"sensor_{number}" for number in SENSORS)],
            "window": 30,
            "most_life": 125,
            "split_by": "series",
            "eval_size": 0.2,
            "scale": "standard",
            "batch_size": 128,
        },
        model_args={"label_size": 125},
        epochs=15,
        patience=5,
        metrics=["rmse", "mae"],
    )
