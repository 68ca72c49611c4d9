import pytest

from tests.penguins import saved, workbook
from widemargin import InputError
from widemargin.inference.matching import match_costs, match_priors
from widemargin.readers.decisions import read_costs, read_priors
from widemargin.readers.tables.options import TableOptions

COSTS = {"1": {"1": 0, "2": 1.5}, "2": {"1": 5, "2": 0}}


@pytest.mark.parametrize(
    "content",
    [
        "truth,1,2\n1,0,1.5\n2,5,0\n",
        ",1,2\n1,0,1.5\n2,5,0\n",
        '"1" "2"\n"1" 0 1.5\n"2" 5 0\n',
        "Costs in euros;;\r\n\r\ntruth;1;2;\r\n1;0;1,5;\r\n2;5;0;\r\n;;;\r\n".encode("utf-16"),
        "truth, 1, 2\n1, $0, $1.50\n2, $5, $0\nAgreed in May\n",
        workbook({"Costs": [["Costs"], [], [None, 1, 2], [1, 0, 1.5], [2, 5, 0]]}, left=1),
    ],
    ids=range(6),
)
def test_cost_files(tmp_path, content):
    data_options = TableOptions(sep="|", header="none", decimal=",")
    assert read_costs(saved(tmp_path / "costs", content), data_options) == COSTS


@pytest.mark.parametrize(
    "content",
    [
        "007,0.25\nNA,0.75\n",
        "label;prior\n007;0,25\nNA;0,75\n",
        "Next year\n\n007\t25%\nNA\t75%\n",
        ",0\n007,0.25\nNA,0.75\n",
        "007,NA\n0.25,0.75\n",
        "label,007,NA\nprior,0.25,0.75\n",
    ],
)
def test_prior_files(tmp_path, content):
    assert read_priors(saved(tmp_path / "priors", content)) == {"007": 0.25, "NA": 0.75}


@pytest.mark.parametrize(
    ("reader", "content", "cause"),
    [
        (read_costs, "t,a,b\na,0,high\nb,1,0\n", "line 2: 'high' is not a number"),
        (read_costs, "t,a,b\na,0,1\na,1,0\n", "more than one row for 'a'"),
        (read_costs, "t,a,a\na,0,1\nb,1,0\n", "more than one column for 'a'"),
        (read_costs, "t,a,b\na,0\nb,1,0\n", "line 2: it needs a label and 2 numbers"),
        (read_costs, "t,a,b\na,0,1\nb,1\n", "line 3: it needs a label and 2 numbers"),
        (read_costs, "t;a;b\na;0;1.500\nb;1;0\n", "--decimal"),
        (read_costs, "t,a,b\n", "lacks"),
        (read_costs, "1 1:2\n", "not a table"),
        (read_priors, "a,0.5\nb,much\nc,0.1\n", "line 2: 'much'"),
        (read_priors, "a,much\nb,0.5\nb,0.1\n", "more than one row"),
        (read_priors, "a,5%\nb,95\nc,1%\n", "line 2: '95'"),
        (read_priors, "a\nb\n", "no table"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_bad_files_name_the_cause(tmp_path, reader, content, cause):
    with pytest.raises(InputError, match=cause):
        reader(saved(tmp_path / "file", content))


def test_labels_are_matched_by_value_unless_the_model_tells_them_apart():
    costs = {"1.0": {"-1": 2, "ask": 1}, "-1": {"+1": 3, "ask": 1}}
    with pytest.warns(UserWarning, match="an action, 'ask'"):
        matched = match_costs(costs, {"-1": -1, "1": 1}, "f")
    assert matched == {-1: {-1: 0, 1: 3, "ask": 1}, 1: {-1: 2, 1: 0, "ask": 1}}
    classes = {"1.1": "1.1", "1.10": "1.10"}
    assert match_priors({"1.10": 1, "1.1": 2}, classes, "f") == {"1.1": 2, "1.10": 1}
    assert match_priors({"GOOD": 1}, {"good": "good"}, "f") == {"good": 1}
    with pytest.raises(InputError, match=r"no prior for the class '1.10'"):
        match_priors({"1.1": 2, "1.100": 1}, classes, "f")
    with pytest.raises(InputError, match="the same class"):
        match_priors({"1": 2, "+1": 1}, {"1": 1}, "f")
    with pytest.raises(InputError, match="no cost for predicting 'b' when the truth is 'a'"):
        match_costs({"a": {"a": 0}, "b": {"a": 1, "b": 0}}, {"a": "a", "b": "b"}, "f")
