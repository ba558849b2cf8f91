"""Sources that are not table files: arrays, frames, dicts and datasets."""
