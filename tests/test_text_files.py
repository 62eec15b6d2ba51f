"""Tables as people save them give the clean result, or a message with the setting that does."""

import numpy as np
import pandas as pd
import pytest

from ampkit import files

M = np.array([[0.5, -1.25, 3], [2.75, 0.125, -4.5], [-7.5, 1e-9, 6.25], [1.5, 2.5, 3.5]])
CLEAN = "".join(",".join(map(repr, row)) + "\n" for row in M.tolist())
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
FRAME, NAMED = pd.DataFrame(M), pd.DataFrame(M, columns=["a", "b c", "x2"])


@pytest.fixture
def read(tmp_path):
    def read(content, **settings):
        path = tmp_path / "table.CSV"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return files.read(path, **settings)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", "   ").replace("e", "D"),
        "# saved by NumPy\n" + CLEAN,
        "Run 3, second try\n\na,b,c\n" + CLEAN,
        "a;b;c\n" + EUROPEAN,
        "a,b,c\n-,m,s\n" + CLEAN,
        EUROPEAN,
        EUROPEAN.replace(";", "\t"),
        FRAME.to_csv(),
        FRAME.to_csv(sep="\t"),
        NAMED.to_csv(),
        NAMED.to_csv(index=False, quoting=1),
        NAMED.to_csv(index=False, decimal=","),
        NAMED.to_csv(sep=";", decimal=","),
        NAMED.set_axis(["p", "q, r", "s", "t"]).to_csv(index_label="name"),
    ],
)
def test_unambiguous_tables(read, content):
    np.testing.assert_array_equal(read(content), M, strict=True)


@pytest.mark.parametrize(
    ("content", "setting", "value", "expected"),
    [
        (CLEAN.encode("utf-16"), "encoding", "utf-16", M),
        (("µ,b,c\n" + CLEAN).encode("cp1252"), "encoding", "cp1252", M),
        (FRAME.to_csv(index=False), "header", True, M),
        (FRAME[0].to_csv(index=False), "header", True, M[:, 0]),
        ("0,1,2\n" + CLEAN, "header", False, [[0, 1, 2], *M]),
        (FRAME.to_csv(header=False), "index", True, M),
        (NAMED.set_axis([7, 3, 9, 4]).to_csv(index_label="sample id"), "index", True, M),
        (NAMED.set_axis([1, 2, 3, 4]).to_csv(index_label=False), "index", True, M),
        ("Run 3\n" + CLEAN.replace(",", " "), "skip", 1, M),
        ("4 3\n" + CLEAN.replace(",", " "), "skip", 1, M),
        ("1,5\n-2,25\n3\n", "decimal", "comma", [1.5, -2.25, 3]),
        ("1,5\n-2,25\n", "delimiter", "comma", [[1, 5], [-2, 25]]),
        ("1,500;2\n7;12,250\n", "decimal", "comma", [[1.5, 2], [7, 12.25]]),
        ("1.5,,2\n3,4,\n", "missing", True, [[1.5, np.nan, 2], [3, 4, np.nan]]),
        ("#N/A\n1.5\nNA\n", "missing", True, [np.nan, 1.5, np.nan]),
        ('y\n""\n1.5\n', "missing", True, [np.nan, 1.5]),
        (",y\n0,1.5\n1,\n2,4.5\n", "missing", True, [1.5, np.nan, 4.5]),
    ],
)
def test_ambiguous_tables_name_their_setting(read, content, setting, value, expected):
    with pytest.raises(files.UnclearText, match=f"{setting}='?{value}"):
        read(content)
    np.testing.assert_array_equal(read(content, **{setting: value}), expected)


@pytest.mark.parametrize(
    "content",
    [
        "1+2i,-3.5-1e-3i\n0+1i,4\n",
        " (1+2j), (-3.5+-0.001j)\n1j,(4+0j)\n",
        "1 + 2i;-3,5 - 0,001i\n1i;4",
    ],
)
def test_complex_numbers(read, content):
    np.testing.assert_array_equal(read(content), [[1 + 2j, -3.5 - 0.001j], [1j, 4]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "Total,1,2\n", "line 5, column 1 must be a number, found 'Total'"),
        ("1.5 V\n2.5\n3.5\n", "line 1, column 2"),
        ("1,5;2\n1.234;3\n", "line 2, column 1 .* mix points with commas"),
        ("a,b\n1.5,\n2.5,\n", "line 2, column 2 has no value"),
        ("name,y\np,\nq,2.5\n", "line 2, column 2 has no value"),
        ("a,b\n", "no rows of numbers"),
        ("", "no rows of numbers"),
    ],
)
def test_faults_are_located(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)
