"""A tagger, for CoNLL files with a word and its tag on each line. It reports `entity_f1`.

Without a file, it uses synthetic sentences.

python train.py --config=configs/tagging.py --workdir=run \\
    --config.data.train=wnut17/train.conll --config.data.test=wnut17/dev.conll
"""

from keras_datamodule.cli.config import new_config


def get_config():
    return new_config(
        module="TaggingDataModule",
        model="keras_datamodule.baselines.text:tagger",
        demo="keras_datamodule.baselines.text_demo:write_tags",
        data={
            "tokenizer": "bpe",
            "vocab_size": 2000,
            "max_length": 128,
            "eval_size": 0.1,
            "batch_size": 32,
            "bucket_width": 16,
        },
        model_args={"decay_epochs": 12},
        epochs=12,
    )
