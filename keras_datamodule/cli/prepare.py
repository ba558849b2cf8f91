"""The `prepare` command."""

import contextlib
import tempfile
from pathlib import Path

from keras_datamodule.cli.setup import Setup
from keras_datamodule.errors import import_extra


def main(setup: Setup, scheduler: str) -> None:
    """Fills the module's `cache_dir`, here or on the Dask cluster at `scheduler`."""
    with tempfile.TemporaryDirectory() as demo_folder, contextlib.ExitStack() as stack:
        data = setup.build_data(Path(demo_folder))
        if data.cache_dir is None:
            raise ValueError(
                "`prepare` needs a folder for its result: --config.data.cache_dir=DIR."
            )
        if scheduler:
            client = stack.enter_context(import_extra("distributed", "dask").Client(scheduler))
            data.prepare(executor=client.get_executor())
        print(data.describe())
