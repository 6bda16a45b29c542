"""RECORD as installers write it."""

import pickle

import pytest

from nativefix._environment.record import Record, RecordedFile

ROWS = [
    "a/_c.so,sha256=abc,12",
    "a/__init__.py,,",
    '"b/x,y.so.1",sha256=d,3',
    "c.py,sha256=e,0",
    "",
]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_line_ends_and_a_byte_order_mark_change_nothing(tmp_path, end, encoding):
    (tmp_path / "RECORD").write_bytes((end.join(ROWS) + end).encode(encoding))
    record = Record(tmp_path / "RECORD")
    binaries = {"a/_c.so": RecordedFile("abc", 12), "b/x,y.so.1": RecordedFile("d", 3)}
    code = {"a/__init__.py": RecordedFile("", None), "c.py": RecordedFile("e", 0)}
    assert record.binaries == binaries
    assert record.entries() == binaries | code
    assert record.top_level == {"a", "b", "c"}
    assert "a/_c.so" in record


def test_a_row_with_a_stray_carriage_return_spoils_no_other(tmp_path):
    (tmp_path / "RECORD").write_bytes(b'a.so,,1\nb.py,,\r"c,d.so",,\r')
    assert list(Record(tmp_path / "RECORD").binaries) == ["a.so"]


def test_a_missing_record_is_empty(tmp_path):
    assert not Record(tmp_path / "RECORD").entries()


def test_a_record_is_sent_without_its_text_and_reads_it_again(tmp_path):
    (tmp_path / "RECORD").write_text("\n".join(ROWS))
    record = Record(tmp_path / "RECORD")
    assert record.binaries
    sent = pickle.dumps(record)
    assert b"__init__" not in sent
    assert pickle.loads(sent).entries() == record.entries()
