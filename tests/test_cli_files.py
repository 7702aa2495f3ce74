"""How the commands read files: as the clean table, or with a message that names the cause."""

import datetime
import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from gbgpu.cli.files import cells, streams, table
from gbgpu.cli.files.header import MAX_COLUMNS
from gbgpu.cli.files.opening import open_data
from gbgpu.cli.files.records import Request, join_batches
from gbgpu.cli.options import Layout
from gbgpu.records.schema import CATEGORY, DATETIME, Feature, Schema

CLEAN = """\
size,city,day,ok,y
1234.5,Köln,2024-01-31,true,1
-0.25,NA,2024-02-01,false,2
,New York,,,3
"""
EXPECTED = {
    "size": [1234.5, -0.25, None],
    "city": ["Köln", "NA", "New York"],
    "day": [datetime.datetime(2024, 1, 31), datetime.datetime(2024, 2, 1), None],
    "ok": [True, False, None],
}
CITIES = Feature(CATEGORY, tuple(sorted(EXPECTED["city"])))
SCHEMA = Schema(4, tuple(EXPECTED), {1: CITIES, 2: Feature(DATETIME, unit="us")})
SEMICOLONS = CLEAN.replace(",", ";")


def dates(first, second):
    return CLEAN.replace("2024-01-31", first).replace("2024-02-01", second)


@pytest.fixture(params=["kept", "read again"])
def read(tmp_path, request, monkeypatch):
    if request.param == "read again":
        monkeypatch.setattr(table, "KEPT_BYTES", 0)

    def read(content, name="data.csv", schema=None, target=("y",), categorical=(), **layout):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        request = Request({"y": target}, categorical=categorical, schema=schema)
        return join_batches(list(open_data(path, Layout(**layout), request)))

    return read


def column(*values):
    return "x,y\n" + "".join(f'"{value}",1\n' for value in values)


SAVED_AS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "minus sign": CLEAN.replace("-0.25", "\N{MINUS SIGN}0.25"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,,,\n"),
    "title": "Sales in 2024\n\n" + CLEAN,
    "padded title": "Sales,,,,\n,,,,\n" + CLEAN,
    "wide title": "a,b,c,d,e,f,g,h\n" + CLEAN,
    "separator at the end": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "target in capitals": CLEAN.replace(",y", ",Y"),
    "index with no name": "".join(f"{i or ''},{x}\n" for i, x in enumerate(CLEAN.splitlines())),
    "separate accents": CLEAN.replace("ö", "o\u0308"),
    "missing words": CLEAN.replace(",New York,,", "n/a,New York,NULL,NA"),
    "day first": dates("31/01/2024", "01/02/2024"),
    "month first": dates("1/31/2024", "2/1/2024 12:00 AM"),
    "dots": dates("31.01.2024", "1.2.2024"),
    "month names": dates("31-Jan-24", '"February 1, 2024"'),
}


@pytest.mark.parametrize("schema", [None, SCHEMA], ids=["training", "predicting"])
@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_table_as_people_save_it_is_the_clean_one(read, content, schema):
    batch = read(content, schema=schema)
    assert batch.X.to_pydict() == EXPECTED
    assert batch.outcomes["y"].tolist() == [1, 2, 3]


def test_a_models_columns_are_found_in_any_case_and_order(read):
    lines = [",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()]
    batch = read("\n".join([lines[0].upper(), *lines[1:]]), schema=SCHEMA)
    assert list(batch.X.to_pydict().items()) == list(EXPECTED.items())


@pytest.mark.parametrize("codec", ["gzip", "zstd"])
def test_compressed_files(read, codec):
    name = {"gzip": "a [1].CSV.GZ", "zstd": "a*.tsv.zst"}[codec]
    content = pa.compress(CLEAN.encode(), codec, asbytes=True)
    assert read(content, name).X.to_pydict() == EXPECTED
    with pytest.raises(ValueError, match=r"(?i)truncated"):
        read(content[:-9], name)


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_another_encoding_needs_its_flag(read, encoding):
    with pytest.raises(ValueError, match="--encoding"):
        read(CLEAN.encode(encoding))
    assert read(CLEAN.encode(encoding), encoding=encoding).X.to_pydict() == EXPECTED


def test_parquet_keeps_its_types_unless_a_model_has_others(read):
    sink = pa.BufferOutputStream()
    pa.parquet.write_table(pa.table({"a": ["1", "2"], "b": [7, 8], "y": [0, 1]}), sink)
    content = sink.getvalue().to_pybytes()
    assert read(content, "data").X.to_pydict() == {"a": ["1", "2"], "b": [7, 8]}
    schema = Schema(2, ("a", "b"), {1: Feature(CATEGORY, ("7", "x"))})
    assert read(content, "data", schema).X.to_pydict() == {"a": [1, 2], "b": ["7", "8"]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (column(1.5, 2, "oops", 4), r"'x' looks like numbers .* row 3 has 'oops'.*--na"),
        (column("$1.50", "$2.00"), r"looks like numbers .* row 1 has '\$1.50'"),
        (column("1.5 kg", "2 kg"), "looks like numbers"),
        (column(*["unknown"] * 30, *range(12)), "looks like numbers .* 'unknown'"),
        (column("1,5", "2.5"), "row 2 has '2.5'"),
        (column("2024-01-31", "soon", "2024-02-01"), "row 2 has 'soon'"),
        (column("2024-02-28", "2024-02-30"), "row 2 has '2024-02-30'"),
        (column("01/01/2024", "01/02/2024"), "row 2 has '01/02/2024'.*--date-order dmy or mdy"),
        (column("1,234", "2,500"), "ambiguous.*--decimal"),
        ("x;y\n1.234;1\n", "ambiguous.*--decimal"),
        ("x,y\n1,2\n3\n", "Row 2 has fewer cells"),
        ("x,y\n1,2\n3,4,5\n", "Row 2 has more cells"),
        ('y,x\n1,"a\n2,b\n', "stray quote"),
        ('y,x\r\n1,a\n2,"b\n3,c\n', "never closed"),
        ("x,y\n1,2\n3,\n", "'y' needs a value in every row, but row 2"),
        ("x,y\na,2\nb,3\nTotal,5\n", "'Total'"),
        ("x,x,y\n1,2,3\n", "More than one column is called 'x'"),
        ("1.5,2\n3.5,4\n", "--no-header"),
        ("x,yy\n1,2\n", "no column 'y'. Did you mean 'yy'"),
        ("", "empty"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        (column("01/02/2024"), {"date_order": "dmy"}, [datetime.datetime(2024, 2, 1)]),
        (column("01/02/24"), {"date_order": "mdy"}, [datetime.datetime(2024, 1, 2)]),
        (column("1,234"), {"decimal": ","}, [1.234]),
        (column("1,234"), {"decimal": "."}, [1234]),
        (column("1.234"), {}, [1.234]),
        ("x;y\n1.234;0,5\n", {}, [1234]),
        (column(1, "?"), {"na": ["?"]}, [1, None]),
        (column(1.5, "-999.0", -999), {"na": ["-999"]}, [1.5, None, None]),
        (column(1, 2, "3+"), {"categorical": ["x"]}, ["1", "2", "3+"]),
        (column("007", "7"), {"categorical": ["x"]}, ["007", "7"]),
        (column(2**62 + 1), {}, [2**62 + 1]),
        (column("9:30 pm"), {}, [datetime.time(21, 30)]),
        (column("a\nb", 'c""d'), {}, ["a\nb", 'c"d']),
        (column("1970-01-01T01:00+01:00"), {}, [datetime.datetime.fromtimestamp(0, datetime.UTC)]),
        ("x y\n5 1\n", {"separator": " "}, [5]),
        ("5,1\n6,0\n", {"header": False, "target": ["1"]}, [5, 6]),
    ],
)
def test_values_and_the_flags_that_settle_them(read, content, flags, expected):
    assert read(content, **flags).X.column(0).to_pylist() == expected


def test_a_column_is_read_as_the_model_had_it(read):
    codes = Schema(1, ("x",), {0: Feature(CATEGORY, (" a", "007", "7"))})
    assert read(column("007", "7", "a"), schema=codes).X["x"].to_pylist() == ["007", "7", " a"]
    with pytest.raises(ValueError, match="must hold numbers, but row 1 has 'a'"):
        read(column("a"), schema=Schema(1, ("x",)))
    with pytest.raises(ValueError, match=r"must hold dates .* '45000'"):
        read(dates("45000", "45001"), schema=SCHEMA)


def test_types_come_from_every_row(read, monkeypatch):
    monkeypatch.setattr(cells, "BATCH_CELLS", 10_000)
    many = "x,y\n" + "1,1\n" * 30_000
    assert read(many + "0.5,1\n").X["x"].to_pylist()[-2:] == [1, 0.5]
    with pytest.raises(ValueError, match="row 30,001 has 'none yet'"):
        read(many + "none yet,1\n")


@pytest.fixture
def small_blocks(monkeypatch):
    """A thousand short rows then fill several, and the later ones are parsed as numbers."""
    monkeypatch.setattr(streams, "MAX_LINE_BYTES", 100)


def amid(usual, odd):
    rows = [f"{usual},{row}" for row in range(2000)]
    return "\n".join(["x,y", *rows[:1000], odd, *rows[1000:]])


@pytest.mark.parametrize(
    ("usual", "odd", "expected"),
    [
        ("7", "2.5", 2.5),
        ("7", str(2**62 + 1), 2**62 + 1),
        ("7", '"2,5"', 2.5),
        ("0", "true", True),
        ("0.5", "NA", None),
        ("0.5", " NA ", None),
        ("0.5", '"1,234.5"', 1234.5),
        ("0.5", "-inf", -np.inf),
    ],
)
def test_an_odd_cell_far_into_a_column_of_numbers(read, small_blocks, usual, odd, expected):
    found = read(amid(usual, f"{odd},0")).X["x"].to_pylist()
    assert found == [float(usual)] * 1000 + [expected] + [float(usual)] * 1000


@pytest.mark.parametrize(
    ("usual", "odd", "cause"),
    [
        ("7", "0x1F,0", "row 1,001 has '0x1F'"),
        ("7", "true,0", "row 1,001 has 'true'"),
        ("0.5", "oops,0", "row 1,001 has 'oops'"),
        ("0.5", "NA,NA", "row 1,001 has none"),
        ("0.5", "0.5", "Row 1,001 has fewer cells"),
        ("0.5", "0.5,1,1", "Row 1,001 has more cells"),
        ("a", 'a,"1', "Row 1,001|quote"),
    ],
)
def test_a_fault_far_into_a_file_is_named(read, small_blocks, usual, odd, cause):
    with pytest.raises(ValueError, match=cause):
        read(amid(usual, odd))


@pytest.mark.parametrize("odd", ['"a\nb",-1', '5" or 8" disk,-1', "a,-1,", "a,-1\n  ", "a,-1\n,"])
@pytest.mark.parametrize("ends", [["\n"], ["\r\n"], ["\r", "\r\n", "\n,\n"]], ids=repr)
def test_no_row_is_lost_or_repeated_where_a_file_stops_being_plain(read, small_blocks, odd, ends):
    content = amid("a", "ODD").replace("\n", ends[-1])
    for end in ends[:-1]:
        content = content.replace(ends[-1], end, 10)
    found = read(content.replace("ODD", odd)).outcomes["y"].tolist()
    assert found == [*range(1000), -1, *range(1000, 2000)]


@pytest.mark.parametrize("end", ["", "\n"])
def test_a_total_is_refused_at_the_end_of_a_long_file(read, small_blocks, end):
    with pytest.raises(ValueError, match="'Total' of the others"):
        read(amid("0.5", "1,1") + "\nTotal,5" + end)
    assert len(read(amid("sum", "a,1") + end)) == 2001


def in_order(*runs):
    return "x,y\n" + "".join(f"{value},1\n" for run in runs for value in run)


def test_numbers_are_not_taken_for_categories_where_a_marker_follows_them(read, small_blocks):
    for n_numbers in range(20, 120, 5):  # some end where a block does
        with pytest.raises(ValueError, match="looks like numbers"):
            read(in_order(range(10**15, 10**15 + n_numbers), "?" * 500))


def test_a_block_of_numbers_among_many_words_is_of_categories(read, small_blocks):
    content = in_order((f"A{row}" for row in range(500)), range(200))
    assert read(content).X["x"].type == pa.string()


def test_full_batches_hold_every_row_once(tmp_path, small_blocks, monkeypatch):
    monkeypatch.setattr(cells, "BATCH_CELLS", 1)
    (path := tmp_path / "data.csv").write_text(content := amid("a", '"a\nb",-1'))
    found = list(cells.full_batches(cells.DelimitedCells(path, content, Layout(), ["y"]), [1]))
    assert {len(batch) for batch in found[:-1]} == {256}
    rows = pa.concat_tables(found).column(0).cast(pa.int64()).to_pylist()
    assert rows == [*range(1000), -1, *range(1000, 2000)]


def test_a_zero_keeps_its_sign_where_decimals_come_late(read, small_blocks):
    assert np.signbit(read(amid("-0", "-2.5,0")).X["x"].to_numpy()).all()


def test_a_plain_file_needs_no_second_parser(read, small_blocks, monkeypatch):
    monkeypatch.delattr(cells, "_query")
    batch = read("\ufeff" + amid('"a, ""b"""', "c,0\r"))
    assert batch.X["x"].to_pylist() == ['a, "b"'] * 1000 + ["c"] + ['a, "b"'] * 1000


def test_libsvm_is_known_by_its_content_and_takes_a_models_width(read):
    content = "# a comment\n2 qid:7 1:0.5 3:1\n0 qid:8 2:4\n"
    batch = read(content, "rank.train", target=())
    assert batch.X.toarray().tolist() == [[0, 0.5, 0, 1], [0, 0, 4, 0]]
    assert batch.outcomes["qid"].tolist() == [7, 8]
    batch = read(gzip.compress(content.encode()), "a.gz", Schema(2, None), (), one_based=True)
    np.testing.assert_array_equal(batch.X.toarray(), [[0.5, 0], [0, 4]])


@pytest.mark.parametrize(
    ("start", "repeated", "target", "limit"),
    [
        (b"", b"a", ["y"], "A line may have"),
        (b"x,y\n1,2\n", b",", ["y"], "A line may have"),
        (b"1 1:1\n1 ", b"1", [], "A line may have"),
        (b"x," * MAX_COLUMNS + b"y\n", b"1\n", ["y"], "columns, but this has"),
        (b"1 2000000000:1\n", b"# 1\n", [], "There may be .* features"),
    ],
    ids=["first line", "later line", "LibSVM line", "columns", "LibSVM features"],
)
def test_a_file_past_a_limit_is_refused_before_it_is_unpacked(read, start, repeated, target, limit):
    gigabytes = gzip.compress(start) + gzip.compress(repeated * 2**21) * 2000
    with pytest.raises(ValueError, match=limit):
        read(gigabytes, "data.gz", target=target)


def test_a_number_that_means_missing_applies_to_parquet_and_is_refused_for_libsvm(read):
    kinds = {"a": pa.int16(), "b": pa.float32(), "c": pa.float64(), "d": pa.decimal128(22, 1)}
    table = {name: pa.array([7, -999]).cast(kind) for name, kind in kinds.items()}
    sink = pa.BufferOutputStream()
    pa.parquet.write_table(pa.table(table | {"y": [0, 1]}), sink)
    found = read(sink.getvalue().to_pybytes(), "data", na=["-999"]).X.to_pydict()
    assert found == {name: [7, None] for name in kinds}
    with pytest.raises(ValueError, match="--na"):
        read("1 0:-999\n", target=(), na=["-999"])


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("7", "2.5", [7.0, 2.5]),
        ("1.250", '"2,5"', [1250.0, 2.5]),
        ("NA", "3", [None, 3]),
        ("01/02/2024", "01/13/2024", [datetime.datetime(2024, 1, n) for n in (2, 13)]),
    ],
)
def test_a_late_batch_decides_how_the_early_ones_are_read(read, monkeypatch, early, late, expected):
    monkeypatch.setattr(cells, "BATCH_CELLS", 1)
    found = read("x,y\n" + f"{early},1\n" * 5000 + f"{late},2\n").X.column("x").to_pylist()
    assert found == [expected[0]] * 5000 + [expected[1]]
