"""CoNLL-U, the format of the Universal Dependencies treebanks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fitling.errors import FitlingError, suggest
from fitling.files.atomic import PathLike

FIELDS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")


def is_conllu(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".conllu"


def field_named(name: str) -> int:
    """By name, or by position from 0."""
    if name.upper() in FIELDS:
        return FIELDS.index(name.upper())
    if name.removeprefix("-").isdecimal() and -len(FIELDS) <= int(name) < len(FIELDS):
        return int(name) % len(FIELDS)
    raise FitlingError(f"CoNLL-U has no field {name!r}. {suggest(name, FIELDS)}")


@dataclass(frozen=True)
class Treebank:
    lines: list[str]
    sentences: list[list[int]]
    """The line of each word. Comments, multiword tokens and empty nodes are not words."""

    @classmethod
    def read(cls, path: PathLike, encoding: str = "utf-8") -> Treebank:
        try:
            lines = (
                Path(path).read_text(encoding).removeprefix("\ufeff").removesuffix("\n").split("\n")
            )
        except (UnicodeError, LookupError):
            raise FitlingError(
                f"{path} is not {encoding} text. Pass its encoding with --encoding."
            ) from None
        except OSError as error:
            raise FitlingError(f"Cannot read {path}: {error.strerror}.") from None
        sentences: list[list[int]] = [[]]
        for number, line in enumerate(lines):
            if not line.strip():
                sentences.append([])
            elif not line.lstrip().startswith("#"):
                cells = _cells(line)
                if len(cells) != len(FIELDS) or not cells[0][:1].isdecimal():
                    raise FitlingError(
                        f"Line {number + 1} of {path} is not CoNLL-U: a word has ten fields, "
                        "separated by tabs."
                    )
                if cells[0].isdecimal():
                    sentences += [[]] * (
                        cells[0] == "1"
                    )  # The blank line before it may be missing.
                    sentences[-1].append(number)
        if not any(sentences):
            raise FitlingError(f"{path} is empty: it has no sentences.")
        return cls(lines, [sentence for sentence in sentences if sentence])

    def field(self, position: int) -> list[list[str]]:
        return [
            [_cells(self.lines[line])[position] for line in sentence] for sentence in self.sentences
        ]

    def with_field(self, position: int, values: Sequence[Sequence[object]]) -> Iterator[str]:
        """The file's lines, with one field of each word replaced."""
        by_line = {
            n: str(v)
            for lines, own in zip(self.sentences, values, strict=True)
            for n, v in zip(lines, own, strict=True)
        }
        for number, line in enumerate(self.lines):
            cells = _cells(line)
            yield (
                "\t".join([*cells[:position], by_line[number], *cells[position + 1 :]]) + "\n"
                if number in by_line
                else line + "\n"
            )


def _cells(line: str) -> list[str]:
    return [cell.strip(" ") for cell in line.strip().split("\t")]
