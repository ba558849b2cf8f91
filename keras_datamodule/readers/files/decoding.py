"""Turns a text file of any encoding and line end into runs of whole lines in UTF-8."""

import codecs
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator

import chardet

from keras_datamodule.errors import DataError
from keras_datamodule.readers.files.access import read_blocks
from keras_datamodule.readers.files.packings import BrokenStreamError
from keras_datamodule.readers.reading import Reading

_BYTE_ORDER_MARKS = {  # UTF-32's little-endian mark starts with UTF-16's, so it comes first.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# chardet gets few candidates. Given all, it misreads short Western files: "£5" as Polish "Ł5".
_WESTERN, _UTF16 = ("cp1252", "latin-1"), ("utf-16-le", "utf-16-be")
# Western words have few non-ASCII bytes in a row. Russian or Japanese words have nothing else.
_NOT_WESTERN = re.compile(rb"[\xc0-\xff]{5}|(?:[\x81-\xff]{2}[\x40-\xff]?){4}")
_UNASSIGNED = re.compile(rb"[\x81\x8d\x8f\x90\x9d]")  # Bytes that Windows-1252 doesn't use.
# "á" to "ü" in UTF-8. Other valid pairs occur in Western text by chance, as "ß«" does.
_SURELY_UTF8 = re.compile(rb"\xc3[\xa1-\xba\xbc]")

# Bytes that an encoding can't decode become a lone surrogate, which is invalid in UTF-8. So
# whatever the file's encoding was, one later check for valid UTF-8 finds the bad line.
_SPOIL = "keras_datamodule.spoil"
codecs.register_error(_SPOIL, lambda error: ("\udc80", error.end))


def marked_encoding(head: bytes) -> str | None:
    """The encoding that a byte order mark announces."""
    return next((name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), None)


def is_utf8(text: bytes) -> bool:
    """Whether all of `text` is valid UTF-8."""
    return text.isascii() or text.decode(errors="ignore").encode() == text


def _guess(sample: bytes, candidates: tuple[str, ...]) -> str | None:
    """The likeliest of the candidates, or None if the sample doesn't look like text."""
    return chardet.detect(
        sample,
        max_bytes=len(sample),
        include_encodings=candidates,
        prefer_superset=True,  # Windows-1252 rather than Latin-1, where both fit.
        compat_names=False,
        no_match_encoding=None,
    )["encoding"]


def unmarked_utf16(head: bytes) -> str | None:
    """UTF-16 without a byte order mark. It passes for UTF-8 with a NUL beside every letter."""
    return _guess(head[:4096], _UTF16) if re.search(rb"\0.\0.\0", head[:4096]) else None


def as_utf8(head: bytes, blocks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """Recodes a file's first block and the others. What can't be decoded stays invalid."""
    encoding = codecs.lookup(encoding).name
    if encoding in ("utf-8", "utf-8-sig"):
        yield head.removeprefix(codecs.BOM_UTF8)
        yield from blocks
        return
    if encoding in ("utf-16", "utf-32") and not marked_encoding(head):
        encoding += "-le"  # Python's decoders need a byte order, if there is no mark.
    for i, text in enumerate(codecs.iterdecode(itertools.chain([head], blocks), encoding, _SPOIL)):
        yield (text if i else text.removeprefix("\ufeff")).encode(errors="surrogatepass")


def whole_lines(blocks: Iterable[bytes], line_bytes: int) -> Iterator[bytes]:
    r"""Regroups blocks so that they end at line ends: "a\nb", "c\n" -> "a\n", "bc\n".

    It stops after more than `line_bytes` of a single line, which the caller must then refuse.
    """
    waiting: list[bytes | memoryview] = []
    size = 0
    for block in blocks:
        if end := block.rfind(b"\n") + 1:
            yield b"".join([*waiting, memoryview(block)[:end]])
            waiting, size = [], 0
        waiting.append(block[end:])
        size += len(block) - end
        if size > line_bytes + len(b"\r"):
            break
    if size:
        yield b"".join(waiting)


def read_text(path: str, reading: Reading) -> Iterator[bytes]:
    """Yields a table file as runs of lines that each end in LF, detecting its encoding."""
    blocks = read_blocks(path, reading.limits)
    try:
        head = next(blocks, b"")
        encoding = marked_encoding(head) or reading.options.encoding
        if encoding and encoding != reading.options.encoding:
            reading.detect("encoding", encoding)
        elif not encoding and (encoding := unmarked_utf16(head)):
            _report_guess(encoding, path, reading)
        recoded = _with_line_feeds(as_utf8(head, blocks, encoding or "utf-8"))
        texts = whole_lines(recoded, reading.limits.line_bytes)
        for text in texts if encoding else _utf8_or_western(texts, path, reading):
            yield text if text.endswith(b"\n") else text + b"\n"
    except BrokenStreamError as error:
        reading.ledger.fault(error)


def _report_guess(encoding: str, path: str, reading: Reading) -> None:
    """Warns once for a source, however many of its files have this encoding."""
    if encoding not in reading.ledger.detected.get("encoding", ""):
        warnings.warn(
            f"{path}: the text is not UTF-8, and was read as {encoding}, which is a guess. Pass "
            f'encoding="{encoding}" if its letters come out right, or else name its encoding.',
            stacklevel=2,
        )
    reading.detect("encoding", encoding)


def _with_line_feeds(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """A lone CR ends lines only in a file that mostly uses it. Elsewhere it is part of a cell."""
    head = next(blocks, b"")
    sample = head[: 64 << 10].rstrip(b"\r")
    blocks = itertools.chain([head], blocks)
    if b"\r" in sample:
        unquoted = b"".join(sample.split(b'"')[::2])
        if len(re.findall(rb"\r(?![\r\n])", unquoted)) > unquoted.count(b"\n"):
            return _replace_returns(blocks)
    return blocks


def _replace_returns(blocks: Iterator[bytes]) -> Iterator[bytes]:
    after_return = False
    for block in blocks:
        text = block.removeprefix(b"\n") if after_return else block
        yield text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        after_return = block.endswith(b"\r")


def _utf8_or_western(texts: Iterator[bytes], path: str, reading: Reading) -> Iterator[bytes]:
    """Recodes a file that names no encoding. Its first lines that aren't ASCII decide which."""
    for text in texts:
        if text.isascii():
            yield text
            continue
        rest = itertools.chain([text], texts)
        valid = text.decode(errors="ignore")
        bad_bytes = len(text) - len(valid.encode())
        utf8_letters = len(valid) - len(valid.encode("ascii", "ignore"))
        if 10 * utf8_letters >= bad_bytes:  # UTF-8, maybe damaged. Bad rows are rejected later.
            reading.detect("encoding", "utf-8")
            yield from rest
        elif _NOT_WESTERN.search(text) or 10 * len(_UNASSIGNED.findall(text)) > bad_bytes:
            # chardet always picks one of its candidates, so other scripts are refused before it.
            raise DataError(
                f"{path}: the text is neither UTF-8 nor Windows-1252. Name its encoding, such as "
                'encoding="cp1251" or encoding="shift_jis".'
            )
        else:
            encoding = _guess(text, _WESTERN) or "cp1252"  # Control codes make chardet give up.
            _report_guess(encoding, path, reading)
            yield from (_from_western(each, encoding, path) for each in rest)


def _from_western(text: bytes, encoding: str, path: str) -> bytes:
    """Recodes some lines. Refuses UTF-8 that was appended to the file: "é" would become "Ã©"."""
    if _SURELY_UTF8.search(text) and is_utf8(text):
        raise DataError(
            f"{path}: the text begins as Windows-1252 and goes on as UTF-8. Save all of it in one "
            'encoding, or pass encoding="cp1252" if that is right throughout.'
        )
    return text.decode(encoding, _SPOIL).encode(errors="surrogatepass")
