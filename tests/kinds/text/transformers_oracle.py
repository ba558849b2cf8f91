"""Writes transformers_digests.json: checksums of what transformers makes of the real files.

transformers pins another version of tokenizers than ours, so run this in an environment of its own:

    python transformers_oracle.py DATA_DIR
"""

import csv
import hashlib
import json
import re
import sys
from pathlib import Path

MODELS = {
    "bert": "google-bert/bert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
CUTS = {"whole": (512, "end"), "end": (25, "end"), "start": (24, "start")}
CHAT_CUTS = {"whole": (1024, "end"), "end": (128, "end"), "start": (128, "start")}
DIGESTS = Path(__file__).with_name("transformers_digests.json")
# For the models without a template. The tags tell transformers where the answers are.
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:{% if m.role == 'assistant' %}"
    "{% generation %} {{ m.content }}{{ eos_token }}{% endgeneration %}"
    "{% else %} {{ m.content }}{% endif %}{{ '\\n' }}{% endfor %}"
)


def digest(rows):
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16]


def pairs(tokenizer, folder, length):
    with open(folder / "stsb/train.csv", encoding="utf-8", newline="") as file:
        first, second, _ = map(list, zip(*csv.reader(file), strict=True))
    found = tokenizer(first, second, truncation=True, max_length=length, return_token_type_ids=True)
    return list(zip(found["input_ids"], found["token_type_ids"], strict=True))


def words(tokenizer, folder):
    """Each sentence's ids, and the place of each word's first piece."""
    blocks = re.split(r"\n\t?\n", (folder / "wnut17/train.conll").read_text("utf-8").strip())
    sentences = [[line.split("\t")[0] for line in block.split("\n")] for block in blocks]
    found = tokenizer(sentences, is_split_into_words=True)
    return [
        (found["input_ids"][row], list(map(found.word_ids(row).index, range(len(sentence)))))
        for row, sentence in enumerate(sentences)
    ]


def chats(tokenizer, folder):
    """Each conversation's ids, and whether each belongs to the answer."""
    template = TEMPLATE
    if own := tokenizer.chat_template:
        turn = (
            "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}"
        )
        assert turn in own
        template = own.replace(
            turn,
            "{{'<|im_start|>' + message.role + '\n'}}{% if message.role == 'assistant' %}"
            "{% generation %}{{message.content}}<|im_end|>{% endgeneration %}"
            "{% else %}{{message.content}}<|im_end|>{% endif %}{{'\n'}}",
        )
    for line in (folder / "gsm8k_test.jsonl").read_text("utf-8").strip().split("\n"):
        texts = zip(("user", "assistant"), json.loads(line).values(), strict=True)
        messages = [{"role": role, "content": text} for role, text in texts]
        found = tokenizer.apply_chat_template(
            messages,
            chat_template=template,
            return_dict=True,
            return_assistant_tokens_mask=True,
            eos_token=tokenizer.eos_token or tokenizer.sep_token,
        )
        yield found["input_ids"], found["assistant_masks"]


def main(folder):
    import transformers

    digests = {"version": transformers.__version__}
    for name, model in MODELS.items():
        tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        # AutoTokenizer leaves out the step of SmolLM2's tokenizer.json that parts digits, which
        # changes a few of GSM8K's problems. This class runs the file as it is, as we do.
        as_written = transformers.PreTrainedTokenizerFast.from_pretrained
        whole = list(chats(as_written(model) if name == "smollm2" else tokenizer, folder))
        for cut, (length, side) in CHAT_CUTS.items():
            kept = slice(length + 1) if side == "end" else slice(-length - 1, None)
            rows = [(ids[kept], mask[kept][1:]) for ids, mask in whole]
            digests[f"{name} chats {cut}"] = digest(rows)
        for cut, (length, side) in CUTS.items():
            tokenizer.truncation_side = "right" if side == "end" else "left"
            digests[f"{name} pairs {cut}"] = digest(pairs(tokenizer, folder, length))
        spaced = transformers.AutoTokenizer.from_pretrained(model, add_prefix_space=True)
        digests[f"{name} words"] = digest(words(spaced, folder))
    DIGESTS.write_text(json.dumps(digests, indent=2) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) / "text")
