"""Turns a text file of any encoding and line end into runs of whole lines in UTF-8."""

import codecs
import itertools
import re
from collections.abc import Iterable, Iterator

from keras_datamodule.errors import DataError
from keras_datamodule.readers.files.access import BrokenStreamError, read_blocks
from keras_datamodule.readers.reading import Reading

_MARKS = {  # UTF-32's little-endian mark starts with UTF-16's, so it comes first.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# Windows-1252 is Latin-1 with letters in place of most control codes.
_WESTERN = "".join(bytes([code]).decode("cp1252", "ignore") or chr(code) for code in range(256))
_NOT_WESTERN = re.compile(rb"[\xc0-\xff]{5}|(?:[\x81-\xff]{2}[\x40-\xff]?){4}")
_SURELY_UTF8 = re.compile(rb"\xc3[\xa1-\xba\xbc]")  # Small letters. Other pairs occur by chance.
_UNASSIGNED = re.compile(rb"[\x81\x8d\x8f\x90\x9d]")

# Bytes that another encoding can't decode become a lone surrogate. That is not valid UTF-8 either,
# so one check finds the line for every encoding.
_SPOIL = "keras_datamodule.spoil"
codecs.register_error(_SPOIL, lambda error: ("\udc80", error.end))


def marked_encoding(head: bytes) -> str | None:
    """The encoding that a byte order mark announces."""
    return next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), None)


def unmarked_utf16(head: bytes) -> str | None:
    """Latin text in UTF-16 is also valid UTF-8, with a NUL beside every letter."""
    sample = head[:4096]
    for nuls, encoding in (sample[1::2], "utf-16-le"), (sample[::2], "utf-16-be"):
        if len(nuls) >= 4 and nuls.count(0) > 0.7 * len(nuls) > 9 * (
            sample.count(0) - nuls.count(0)
        ):
            return encoding
    return None


def as_utf8(head: bytes, blocks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """Recodes a file's first block and the others. What can't be decoded stays invalid."""
    encoding = codecs.lookup(encoding).name
    if encoding in ("utf-8", "utf-8-sig"):
        yield head.removeprefix(codecs.BOM_UTF8)
        yield from blocks
        return
    if encoding in ("utf-16", "utf-32") and not marked_encoding(head):
        encoding += "-le"  # Python's incremental decoders insist on a mark.
    for i, text in enumerate(codecs.iterdecode(itertools.chain([head], blocks), encoding, _SPOIL)):
        yield (text if i else text.removeprefix("\ufeff")).encode(errors="surrogatepass")


def whole_lines(blocks: Iterable[bytes], line_bytes: int) -> Iterator[bytes]:
    """Cuts blocks anew, at line ends. An overlong line comes unfinished, to be refused early."""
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
        encoding = marked_encoding(head) or reading.options.encoding or unmarked_utf16(head)
        if encoding and encoding != reading.options.encoding:
            reading.detect("encoding", encoding)
        recoded = _with_line_feeds(as_utf8(head, blocks, encoding or "utf-8"))
        texts = whole_lines(recoded, reading.limits.line_bytes)
        for text in texts if encoding else _utf8_or_western(texts, path, reading):
            yield text if text.endswith(b"\n") else text + b"\n"
    except BrokenStreamError as error:
        reading.ledger.fault(error)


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
    """The first run that isn't ASCII decides, however late in the file it comes."""
    for text in texts:
        if text.isascii():
            yield text
            continue
        valid = text.decode(errors="ignore")
        bad_bytes = len(text) - len(valid.encode())
        letters = len(valid) - len(valid.encode("ascii", "ignore"))
        rest = itertools.chain([text], texts)
        if 10 * letters >= bad_bytes:  # UTF-8. The rows with bad bytes, if any, are faults.
            reading.detect("encoding", "utf-8")
            yield from rest
        elif _NOT_WESTERN.search(text) or 10 * len(_UNASSIGNED.findall(text)) > bad_bytes:
            raise DataError(
                f"{path}: the text is neither UTF-8 nor Windows-1252. Name its encoding, such as "
                'encoding="cp1251" or encoding="shift_jis".'
            )
        else:
            reading.detect("encoding", "cp1252")
            yield from (_from_western(each, path) for each in rest)


def _from_western(text: bytes, path: str) -> bytes:
    if _SURELY_UTF8.search(text) and text.decode(errors="ignore").encode() == text:
        raise DataError(
            f"{path}: the text begins as Windows-1252 and goes on as UTF-8. Save all of it in one "
            'encoding, or pass encoding="cp1252" if that is right throughout.'
        )
    return codecs.charmap_decode(text, "strict", _WESTERN)[0].encode()
