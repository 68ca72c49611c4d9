"""The headline chart shows only the ratios that the page of results stands behind."""

import pytest

from benchmarks import chart


@pytest.mark.parametrize(
    ("column", "ours", "theirs", "expected"),
    [
        ("Time over ours", "", "4.0", {"liblinear": 4.0}),
        ("Time over ours", "", "is closer", {}),
        ("Time over ours", "misses the optimum", "4.0", {}),
        ("Fault", "further off than the peer", "", {}),
    ],
)
def test_a_ratio_needs_equal_accuracy(tmp_path, column, ours, theirs, expected):
    results = tmp_path / "results.md"
    results.write_text(
        f"<!-- begin suite -->\n\n| Workload | Library | Fit s | {column} |\n| - | - | - | - |\n"
        f"| job | widemargin | 2 | {ours} |\n| job | liblinear | 8 | {theirs} |\n\n"
        "<!-- end suite -->"
    )
    assert chart.ratios(chart.Headline("", "suite", ("job",)), results) == pytest.approx(expected)
