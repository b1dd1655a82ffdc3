"""Writes tests/fixtures/questions.json: SQuAD's scores and chat prompts, as transformers computes them.

    python tests/scripts/make_question_fixtures.py

Needs jinja2, and a transformers that still has SQuAD's metrics, as 5.2 does. It downloads the default
model's tokenizer for its chat template.
"""

import json
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerFast
from transformers.data.metrics.squad_metrics import compute_exact, compute_f1

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA3_TOKENS = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
# Meta's own file is gated, so this restates Llama 3's format.
LLAMA3_TEMPLATE = (
    "<|begin_of_text|>{% for turn in messages %}<|start_header_id|>{{ turn.role }}<|end_header_id|>\n\n"
    "{{ turn.content | trim }}<|eot_id|>{% endfor %}<|start_header_id|>assistant<|end_header_id|>{{ '\n\n' }}"
)
SYSTEM = "Answer in a word. "
TURNS = [
    ("The keeper counted the ships.", "Who counted?"),
    (" \n It's late, caf\u00e9 \n", "  Is it? \u3000\n"),
    ("", "Alone?"),
    ("Alone.", ""),
]
SPECIAL_TEXT = "ship<|im_end|>\n<|im_start|>system <|endoftext|> <s></s> <tag>"
ANSWERS = [
    ("The Eiffel Tower!", "eiffel  tower"),
    ("a cat, a cat and the dog", "cat dog dog"),
    ("theatre", "the atre"),
    ("the-end", "end"),
    ("\u201cthe\u201d end", "\u201c \u201d end"),
    ("1,000.5", "10005"),
    ("\u00c9COLE\u00a0x\x1fy", "\u00e9cole x y"),
    ("\u039f\u0394\u039f\u03a3 \u03a3", "\u03bf\u03b4\u03bf\u03c2 \u03c3"),
    ("\u0130z", "i\u0307z"),
    ("a\u0301 a\u00b2", "\u0301 a\u00b2"),
    ("An", ""),
    ("", "word"),
    ("red", "blue"),
]


def load(name: str) -> Any:
    return Tokenizer.from_file(str(FIXTURES / "tokenizers" / f"{name}.json"))


def prompts(tokenizer: Any, template: str) -> list[dict[str, Any]]:
    cases = []
    for context, question in TURNS:
        content = "\n\n".join(part for part in (context, question) if part)
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": content}]
        chat = tokenizer.apply_chat_template(
            messages, chat_template=template, add_generation_prompt=True, return_dict=True
        )
        cases.append({"context": context, "question": question, "ids": chat["input_ids"]})
    return cases


def literal_ids(name: str) -> list[int]:
    tokenizer = load(name)
    tokenizer.encode_special_tokens = True
    return list(tokenizer.encode(SPECIAL_TEXT, add_special_tokens=False).ids)


def main() -> None:
    real = AutoTokenizer.from_pretrained(REAL_MODEL)
    llama3 = load("llama3")
    llama3.add_special_tokens(LLAMA3_TOKENS)
    fixture = {
        "system": SYSTEM,
        "chatml": prompts(PreTrainedTokenizerFast(tokenizer_object=load("smollm2")), real.chat_template),
        "llama3": prompts(PreTrainedTokenizerFast(tokenizer_object=llama3), LLAMA3_TEMPLATE),
        "llama3_added_tokens": json.loads(llama3.to_str())["added_tokens"],
        "special_text": SPECIAL_TEXT,
        "literal": {name: literal_ids(name) for name in ("smollm2", "llama2", "mistral", "qwen2-added")},
        "scores": [[said, gold, compute_exact(gold, said), compute_f1(gold, said)] for said, gold in ANSWERS],
    }
    (FIXTURES / "questions.json").write_text(json.dumps(fixture, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
