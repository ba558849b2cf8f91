import subprocess
import sys
import threading

import pytest

from keras_datamodule.readers.overlap import parse_ahead


def test_parses_come_in_order_though_a_later_one_ends_first():
    last_is_done = threading.Event()

    def parse(piece):
        if piece == 2:
            last_is_done.set()
        assert last_is_done.wait(60)
        return -piece

    parsed = [(piece, future.result()) for piece, future in parse_ahead(parse, range(4), 2)]
    assert parsed == [(0, 0), (1, -1), (2, -2), (3, -3)]


def test_a_few_threads_do_all_the_parsing_and_then_end():
    parsed = parse_ahead(lambda _: threading.current_thread(), range(50), 2)
    threads = {future.result() for _, future in parsed}
    assert len(threads) <= 3
    for thread in threads:
        thread.join(60)
        assert not thread.is_alive()


def test_no_more_pieces_are_read_than_may_be_under_way():
    pieces = iter(range(10))
    next(parse_ahead(str, pieces, 2))
    assert next(pieces) == 3


def test_a_fault_in_reading_comes_after_the_pieces_before_it():
    def pieces():
        yield from ("1", "x")
        raise OSError("unreadable")

    parsed = parse_ahead(int, pieces(), 5)
    assert next(parsed)[1].result() == 1
    with pytest.raises(ValueError, match="'x'"):
        next(parsed)[1].result()
    with pytest.raises(OSError, match="unreadable"):
        next(parsed)


AFTER_MAIN = """
import concurrent.futures.thread, threading
from keras_datamodule.readers.overlap import parse_ahead
def work():
    threading.main_thread().join()
    print([future.result() for _, future in parse_ahead(abs, [-1, -2], 1)])
threading.Thread(target=work).start()
"""


def test_a_thread_can_parse_after_the_main_one_has_ended():
    assert subprocess.check_output([sys.executable, "-c", AFTER_MAIN], text=True) == "[1, 2]\n"
