"""Reads the calibration text, and cuts it into windows of tokens."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from pyffiops.quant.files.tensors import Array, CheckpointError

LEAST_TOKENS, DEFAULT_TOKENS, WINDOW = 2048, 32768, 512
_PHRASE = 8  # tokens in a row that count as a repeat
_MOST_TOKEN_LENGTH = 16  # in characters, on average


@dataclasses.dataclass(frozen=True)
class Text:
    path: Path
    contents: str
    most_tokens: int


def read(path: Path, most_tokens: int | None) -> Text:
    """Refuse whatever can be refused without the model's tokenizer."""
    if most_tokens is not None and most_tokens < LEAST_TOKENS:
        raise CheckpointError(f"--calibration-tokens must be at least {LEAST_TOKENS}")
    try:
        contents = path.read_text("utf-8-sig")
    except OSError as error:
        raise CheckpointError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise CheckpointError(f"{path} is not text in UTF-8: {error}") from error
    if not contents.strip():
        raise CheckpointError(f"{path} is empty")
    if len(contents) < LEAST_TOKENS:
        raise _too_short(path, f"{len(contents)} characters")
    return Text(path, contents, most_tokens or DEFAULT_TOKENS)


def _too_short(path: Path, amount: str) -> CheckpointError:
    return CheckpointError(
        f"{path} is too short to calibrate on: it has {amount}, and needs {LEAST_TOKENS} tokens"
    )


def windows(text: Text, tokenizer: Any, positions: int | None) -> Array:
    """Return a row for each window. They are spread evenly over a text that has more than enough.

    `positions` is the most tokens that the model takes at once, if it has a limit.
    """
    width = min(WINDOW, positions or WINDOW)
    start, end = _special_tokens(tokenizer)
    sample = _sample(text.contents, text.most_tokens // width, width * _MOST_TOKEN_LENGTH)
    tokens = np.array(tokenizer(sample, add_special_tokens=False, verbose=False)["input_ids"])
    # Codes that are fitted to a few phrases would be worse on others than plain rounding is.
    phrases = {tokens[i : i + _PHRASE].tobytes() for i in range(len(tokens))}
    if len(phrases) < LEAST_TOKENS:
        raise _too_short(text.path, f"{len(phrases)} tokens, not counting repeated passages")
    length, count = width - len(start) - len(end), min(len(tokens), text.most_tokens) // width
    firsts = np.linspace(0, len(tokens) - length, count).astype(int)
    return np.array([[*start, *tokens[first : first + length], *end] for first in firsts], np.int64)


def _special_tokens(tokenizer: Any) -> tuple[list[int], list[int]]:
    """Return those that it puts before and after a text."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    tokens, mask = encoded["input_ids"], encoded["special_tokens_mask"]
    first = mask.index(0) if 0 in mask else len(mask)
    return tokens[:first], tokens[first + mask.count(0) :]


def _sample(contents: str, count: int, length: int) -> str:
    """Return `count` passages, since a tokenizer takes a hundred times a text's size in memory."""
    if len(contents) <= count * length:
        return contents
    firsts = np.linspace(0, len(contents) - length, count).astype(int)
    return "\n".join(contents[first : first + length] for first in firsts)
