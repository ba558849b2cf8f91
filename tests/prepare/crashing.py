"""A module whose worker dies at a file. It is here so that new processes can import it."""

import os
import warnings

import polars as pl

import keras_datamodule as kdm


class Crashing(kdm.RecordDataModule):
    def read(self, path):
        if os.path.exists(path + ".crash"):
            os.remove(path + ".crash")
            os._exit(1)
        with open(path + ".reads", "a") as log:
            log.write("x")
        warnings.warn("Said by a worker.", stacklevel=2)
        yield pl.read_csv(path, infer_schema=False).cast({"v": pl.Float64})
