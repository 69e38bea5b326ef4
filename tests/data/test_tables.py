import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spl_uad_hf.data.tables import read_table
from spl_uad_hf.errors import DataError

CLEAN = [{"path": "é 1.jpg", "label": "live", "subject": "007"}, {"path": "b.jpg", "label": "print", "subject": "NA"}]


def read(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(tmp_path / name, ["path", "label"], ["subject"])


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("path,label,subject\né 1.jpg,live,007\nb.jpg,print,NA", [2, 3]),
        ("\ufeffPath;LABEL; Subject \r\né 1.jpg ; live;007\r\n;;\r\nb.jpg;print;NA\r\n\r\n", [2, 4]),
        ("path\tlabel\tsubject\ré 1.jpg\tlive\t007\rb.jpg\tprint\tNA\r", [2, 3]),
        ('\n,,\n"path", "label", "subject"\n"é 1.jpg", "live", "007"\n  \nb.jpg,print,NA\n', [4, 6]),
        ("sep=|\npath|label|subject\né 1.jpg|live|007\nb.jpg|print|NA\n", [3, 4]),
        (",path,label,subject,\n0,é 1.jpg,live,007,\n1,b.jpg,print,NA,,\n", [2, 3]),
        ("path,label,subject\né 1.jpg,live,007\n\ufeffpath,label,subject\nb.jpg,print,NA\n", [2, 4]),
        ('path,label,subject\né 1.jpg,live,"007\n\n"\nb.jpg,print,NA\n', [2, 5]),
        ("path,label,subject\né 1.jpg,live,007\u00a0\nb.jpg,print,NA\n", [2, 3]),
    ],
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(tmp_path, text, lines):
    table = read(tmp_path, text)
    assert table.to_dict("records") == CLEAN
    assert list(table.index) == lines


def test_a_note_may_have_several_lines_and_commas(tmp_path):
    table = read(tmp_path, 'path,label,note\na,live,"dim, blurred\nretake, ""soon"""\nb,print,5" screen\n')
    assert table["note"].to_dict() == {2: 'dim, blurred\nretake, "soon"', 4: '5" screen'}


def test_json_lines_keep_numbers_as_written(tmp_path):
    text = '{"Path": "a", "label": 1, "subject": 7}\n\n{"path": " b", "label": true, "subject": null}\n'
    assert read(tmp_path, text, "t.jsonl").to_dict("index") == {
        1: {"path": "a", "label": "1", "subject": "7"},
        3: {"path": "b", "label": "True", "subject": ""},
    }


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("My faces\n\npath,label\na,live\n", "t.csv", "line 1: text stands above the header, which is on line 3"),
        ("a.jpg,live\nb.jpg,print\n", "t.csv", "line 1: the header has no column 'path' or 'label'"),
        ("path,label\na,live\nb,c.jpg,live\n", "t.csv", "line 3: more values"),
        ("path,label\na,live\nb,c,d,e,f.jpg,live\n", "t.csv", "in line 3"),
        ('path,label\n"a,live\nb,live\n', "t.csv", "line 2: a quote .* Close every quote"),
        ('path,label,subject\n"a,1",live,ann\nb,print,"\n', "t.csv", "line 3: a quote"),
        ('path,label,subject\na,live,ann\nb,print,"\nc,print,"\n', "t.csv", "line 3: a quote"),
        ('path;subject;label\na;ann;live\nb;";print\nc;bob;live\nd;";print\n', "t.csv", "line 3: a quote"),
        ('path,label,subject,note\na,live,ann\nb,print,"\nc,print,"\n', "t.csv", "line 3: a quote"),
        ('path,label\na,live\nb,"\nc,"\n', "t.csv", "line 3: a quote"),
        ('path,label,note\na,live,"tall\nb,print,screen of 5"\n', "t.csv", "line 2: a quote"),
        ('path,label\n"a,live\n"b,print\n', "t.csv", "line 2: a quote"),
        ('path,label,subject\na,live,ann\nb,print,""""\n', "t.csv", "line 3: the subject is a ditto mark"),
        ("path,label,Label\na,live,spoof\n", "t.csv", "two columns named 'label'"),
        ("path,label\n", "t.csv", "no rows"),
        ("\n", "t.csv", "is empty"),
        ("path,label\né,live\n".encode("cp1252"), "t.csv", "line 2: this is not UTF-8"),
        ("path,label\na,live\n".encode("utf-16-le"), "t.csv", "not UTF-8"),
        ('{"path": "a", "label": "live"}\n{"path": \n', "t.jsonl", "line 2: not valid JSON"),
        ('[{"path": "a"}]', "t.jsonl", "line 1: not a JSON object"),
        ('{"path": "a"}', "t.jsonl", "no column 'label'"),
    ],
)
def test_an_unclear_table_gets_a_message(tmp_path, content, name, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, content, name)


CELLS = st.text('ab é,;|\t"\n0', min_size=1, max_size=6).map(str.strip).filter(bool)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    rows=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_whatever_a_csv_writer_writes_is_read_back(tmp_path_factory, rows, separator, ending, quoting, encoding):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerow(["Path", "Label"])
    lines = []
    for row in rows:
        lines.append(text.getvalue().count("\n") + 1)
        writer.writerow(row)
    table = read(tmp_path_factory.mktemp("table"), text.getvalue().encode(encoding))
    assert list(table.itertuples(index=False, name=None)) == rows
    assert list(table.index) == lines
