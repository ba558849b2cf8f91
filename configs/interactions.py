"""A next-item model for any log of interactions. Without one, it uses a synthetic log.

It holds out each user's last two rows, and ranks each against 100 negatives.

python train.py --config=configs/interactions.py --workdir=run \\
    --config.data.train=amazon_games.txt --config.data.user=column_0 --config.data.item=column_1
"""

from keras_datamodule.cli.config import new_config


def get_config():
    return new_config(
        module="InteractionDataModule",
        model="keras_datamodule.baselines.interactions:recommender",
        demo="keras_datamodule.baselines.interactions_demo:write",
        data={
            "user": "user",
            "item": "item",
            "history": 20,
            "negatives": 30,
            "eval_negatives": 100,
            "eval_size": 1,
            "test_size": 1,
            "batch_size": 1024,
        },
        model_args={"decay_epochs": 6},
        epochs=6,
    )
