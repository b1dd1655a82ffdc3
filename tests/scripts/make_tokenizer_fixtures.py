"""Writes tests/fixtures/tokenizers: a small tokenizer of each kind and what `tokenizers` makes of it.

Run it without arguments. It downloads two real tokenizers, of which it keeps only the ids.
"""

import json
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

Json = dict[str, Any]

FOLDER = Path(__file__).resolve().parents[1] / "fixtures" / "tokenizers"
REAL_MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
MARKER = "\u2581"
SPACES = "\t\n\v\f\r\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u205f\u3000\ufeff"

TRAINING_TEXTS = [
    "The keeper of the lighthouse counted the ships, and then she counted them again.",
    "It's late; we've rowed, they'll wait, I'd go, you're cold, don't. IT'S LATE, WE'VE ROWED. it'\u017ft",
    "def area(r):\n    if r < 0:\n\t\traise ValueError('r')\r\n\r\n    return 3.14159 * r ** 2  # ok\n\n\n",
    "In 1987, 1234567 of 20000 cost $45.60; x2 \u00b2\u00bd \u0663\u0664\u0665\u0666 \u2167",
    "\u706f\u53f0\u306e\u5149\u304c\u6d77\u3092\u7167\u3089\u3059\u3002",
    "\ub4f1\ub300 \u043c\u0430\u044f\u043a",
    "\U0001f44d\U0001f3fd ok\U0001f600\U0001f600 \U0001f469\u200d\U0001f52c \u2764\ufe0f",
    " one  two   three        eight \n \n  end   ",
    "".join(f"a {space}!" for space in SPACES),
    "caf\u00e9 cafe\u0301 \u212b q\u0307\u0323 \u1112\u1161\u11ab \uac00\u11a7 \u0958 \ufb01",
    "aaaaaaa aaaa a",
    "?\u180e" * 8,  # White space to PCRE2, but not to Oniguruma.
]
TEXTS = [
    *TRAINING_TEXTS,
    "",
    " ",
    "\n",
    "Unseen: \u00ff\u0416\u0416 \u9f8d\U00010348\u00ff\u9f8d\u9f8d\u00ff the",
    "Controls: \x00\x04\x06\x7f\U00040000\U0010ffff",
    f"{MARKER}the{MARKER}{MARKER}ships <0x41>",
    "<s>the</s> the <s><s>\n<|endoftext|>a<|im_start|>user\n<|im_end|> <|im_ <|im_end",
    "a \u3000<left> b <right> \u3000c <right> <left> <right>   \t\td <tag><tag>s <tag",
    "ship ships _ship ship\u0301 (ship) \u24b6ship 2ship \u00b2ship ship",
    "<Erd\u0151s> <Erdo\u030bs> <na\u00efve> <nai\u0308ve> x<plain> <plain>x",
    "lighthouse lighthouse lighthouses",
]
ADDED_TOKENS = [
    AddedToken("<left>", lstrip=True, normalized=False),
    AddedToken("<right>", rstrip=True, normalized=False),
    AddedToken("\t\t", normalized=False),
    AddedToken("<tag>", normalized=False),
    AddedToken("<tag>s", normalized=False),
    AddedToken("ship", single_word=True, normalized=False),
    AddedToken("<Erdo\u030bs>", normalized=True),
    AddedToken("<nai\u0308ve>", normalized=False),
    AddedToken("<plain>", normalized=True),
]


def tiktoken_words(digits: str) -> pre.PreTokenizer:
    contractions = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
    rest = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    pattern = "|".join([contractions, r"[^\r\n\p{L}\p{N}]?\p{L}+", digits, rest])
    spell = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre.Sequence([pre.Split(Regex(pattern), "isolated"), spell])


def train(tokenizer: Tokenizer, special: list[str], alphabet: list[str]) -> None:
    """Trains on uncut texts, so that merges reach across words and a wrong cut changes the ids."""
    trainer = trainers.BpeTrainer(
        vocab_size=700,
        special_tokens=special,
        initial_alphabet=alphabet,
        max_token_length=7,
        show_progress=False,
    )
    tokenizer.train_from_iterator(TRAINING_TEXTS, trainer)


def byte_level(words: pre.PreTokenizer, *, every_byte: bool = True) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    train(tokenizer, ["<|endoftext|>"], pre.ByteLevel.alphabet() if every_byte else [])
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.pre_tokenizer = words
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentence_piece(*, fallback_bytes: int = 256, fuse_unk: bool = True) -> Tokenizer:
    draft = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=fallback_bytes > 0, fuse_unk=fuse_unk))
    draft.pre_tokenizer = pre.Metaspace(split=False)
    train(draft, ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(fallback_bytes))], [])
    document = as_json(draft)
    del document["added_tokens"][3:]  # Bytes belong to the vocabulary alone.
    tokenizer: Tokenizer = Tokenizer.from_str(json.dumps(document))
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace(MARKER, " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return tokenizer


def as_json(tokenizer: Tokenizer) -> Json:
    document: Json = json.loads(tokenizer.to_str())
    return document


def gpt2() -> Json:
    """In the oldest spelling: no model type, merges as strings, fields left out."""
    document = as_json(byte_level(pre.ByteLevel(add_prefix_space=False)))
    model = document["model"]
    merges = [" ".join(pair) for pair in model["merges"]]
    document["model"] = {"vocab": model["vocab"], "merges": merges, "continuing_subword_prefix": ""}
    del document["pre_tokenizer"]["use_regex"]
    return document


def smollm2(*, individual_digits: bool = True) -> Json:
    words = pre.Sequence([pre.Digits(individual_digits), pre.ByteLevel(add_prefix_space=False)])
    return as_json(byte_level(words, every_byte=False))


def qwen2() -> Json:
    tokenizer = byte_level(tiktoken_words(r"\p{N}"))
    tokenizer.normalizer = normalizers.NFC()
    return as_json(tokenizer)


def llama3() -> Json:
    tokenizer = byte_level(tiktoken_words(r"\p{N}{1,3}"))
    template = processors.TemplateProcessing(
        single="<|endoftext|> $A <|im_end|>",
        special_tokens=[(name, tokenizer.token_to_id(name)) for name in ["<|endoftext|>", "<|im_end|>"]],
    )
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    document = as_json(tokenizer)
    # A word that no merge builds, so that only `ignore_merges` finds it.
    vocab = document["model"]["vocab"]
    vocab["\u0120lighthouse"] = len(vocab)
    document["model"]["ignore_merges"] = True
    return as_json(Tokenizer.from_str(json.dumps(document)))


def llama2() -> Json:
    tokenizer = sentence_piece()
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend(MARKER), normalizers.Replace(" ", MARKER)]
    )
    return as_json(tokenizer) | {"pre_tokenizer": None}


def metaspace(tokenizer: Tokenizer, **fields: object) -> Json:
    return as_json(tokenizer) | {"pre_tokenizer": {"type": "Metaspace", "replacement": MARKER, **fields}}


def with_added_tokens(document: Json) -> Json:
    tokenizer = Tokenizer.from_str(json.dumps(document))
    tokenizer.add_tokens(ADDED_TOKENS)
    return as_json(tokenizer)


def make_documents() -> dict[str, Json]:
    old_metaspace = metaspace(sentence_piece(fallback_bytes=0), add_prefix_space=True)
    return {
        "gpt2": gpt2(),
        "smollm2": smollm2(),
        "qwen2": qwen2(),
        "llama3": llama3(),
        "llama2": llama2(),
        "mistral": metaspace(sentence_piece(), prepend_scheme="first", split=False),
        "digit-runs": smollm2(individual_digits=False),
        "prefix-space": as_json(byte_level(pre.ByteLevel(add_prefix_space=True))),
        "old-metaspace": old_metaspace | {"decoder": old_metaspace["pre_tokenizer"]},
        "few-bytes": metaspace(sentence_piece(fallback_bytes=0xD0, fuse_unk=False), prepend_scheme="never"),
        "qwen2-added": with_added_tokens(qwen2()),
        "llama2-added": with_added_tokens(llama2()),
    }


def expectations(path: str) -> Json:
    tokenizer = Tokenizer.from_file(path)
    ids = [tokenizer.encode(text, add_special_tokens=False).ids for text in TEXTS]
    framed = tokenizer.encode("a")
    return {
        "size": max(tokenizer.get_vocab().values()) + 1,
        "prefix": framed.ids[: framed.special_tokens_mask.index(0)],
        "ids": ids,
        "decoded": [tokenizer.decode(row, skip_special_tokens=False) for row in ids],
    }


def write(name: str, document: Json) -> str:
    path = FOLDER / f"{name}.json"
    path.write_text(json.dumps(document, ensure_ascii=False, separators=(",", ":")) + "\n", encoding="utf-8")
    return str(path)


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    trained = {name: expectations(write(name, document)) for name, document in make_documents().items()}
    real = {name: expectations(hf_hub_download(name, "tokenizer.json")) for name in REAL_MODELS}
    write("expected", {"texts": TEXTS, "trained": trained, "real": real})


if __name__ == "__main__":
    main()
