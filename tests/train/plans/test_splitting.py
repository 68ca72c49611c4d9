"""What `train` finds by itself about the folds, and the scores that follow."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import widemargin as wm
from tests.vision.test_near_copies import photos
from widemargin.readers.dataset import Dataset, read_dataset
from widemargin.readers.frames import as_table
from widemargin.train.examples import examples_of
from widemargin.train.request import Request
from widemargin.train.training import prepare

pytestmark = pytest.mark.filterwarnings("ignore:.*gives the answer")

ROWS = 360
DAYS = pd.date_range("2021-01-01", periods=ROWS)
WHO = np.arange(ROWS) // 6


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def shuffled(values):
    return np.random.default_rng(0).permutation(np.asarray(values))


def prepared(columns, y=None, **options):
    table = as_table(pd.DataFrame({"size": noise(ROWS), **columns}))
    request, y = Request.of(**options), noise(ROWS, seed=1) if y is None else y
    return prepare(examples_of(Dataset("data", table, y), request.data), request)


def memoriser(**options):
    return wm.AutoClassifier("knn", n_jobs=1, **options)


@pytest.mark.parametrize(
    ("columns", "time"),
    [
        ({"sold": DAYS}, "sold"),
        ({"sold": DAYS[::-1]}, "sold"),
        ({"sold": DAYS[np.arange(ROWS) // 90]}, "sold"),
        ({"sold": DAYS.where(np.arange(ROWS) % 10 > 0)}, "sold"),
        ({"sold": DAYS[np.arange(ROWS) % 60]}, "sold"),
        ({"shop": np.arange(ROWS) // 3 % 7, "sold": DAYS[np.arange(ROWS) % 3]}, "sold"),
        ({"due": shuffled(DAYS), "sold": DAYS}, "sold"),
        ({"timestamp": 1.7e9 + 3600 * np.arange(ROWS)}, "timestamp"),
        ({"country": np.arange(ROWS) // 20, "Year": 2000 + np.arange(ROWS) % 20}, "Year"),
        ({"sold": DAYS[np.argsort(np.arange(ROWS) + 3 * noise(ROWS))]}, "sold"),
        ({"created": 1.7e12 + 36e5 * np.arange(ROWS)}, "created"),
        ({"when": DAYS.strftime("%Y%m%d").astype(int)}, "when"),
        ({"when": DAYS.strftime("%G-W%V")}, "when"),
        ({"year": DAYS.year, "month": DAYS.month, "day": DAYS.day}, "year"),
        ({"account_no": 10**9 + WHO}, None),
        ({"price": 2e7 + 1001 * np.arange(ROWS)}, None),
        ({"sold": shuffled(DAYS)}, None),
        ({"shop": WHO, "sold": shuffled(DAYS)}, None),
        ({"DateOfBirth": DAYS}, None),
        ({"month": np.arange(ROWS) // 30 % 12 * 7 % 12, "day": np.arange(ROWS) % 30}, None),
        ({"income": np.sort(noise(ROWS))}, None),
    ],
)
def test_a_time_is_the_order_if_the_rows_follow_it(columns, time):
    found = prepared(columns)
    assert (found.split.time, found.examples.times is None) == (time, time is None)
    assert prepared(columns, time_order="none").examples.times is None


def test_a_time_order_that_leaves_nothing_to_learn_from_is_not_used():
    assert prepared({"sold": DAYS}, y=np.arange(ROWS) >= 290, task="classify").split.time is None


@pytest.mark.parametrize(
    ("name", "values", "is_group"),
    [
        ("customer_id", [f"C{i:04}" for i in WHO], True),
        ("CustomerID", shuffled(WHO), True),
        ("userid", WHO + 1000, True),
        ("Patient No", np.arange(ROWS) % 8, True),
        ("subject", WHO, True),
        ("card", [f"K-{i:03}" for i in WHO], True),
        ("visit", [f"P-{i}-A" for i in WHO], True),
        ("contact", [f"u{i}@example.org" for i in WHO], True),
        ("ticket_id", np.arange(ROWS) % 350, True),
        ("store_id", np.arange(ROWS) % 5, False),
        ("category_id", WHO, False),
        ("subject", np.array(["art", "law", "maths", "music", "sport", "latin"])[WHO % 6], False),
        ("uv_index", WHO, False),
        ("paid", WHO, False),
        ("zip", [f"0{i + 2000}" for i in WHO], False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_identifier_that_recurs_is_the_group_and_no_feature(name, values, is_group):
    found = prepared({name: values})
    assert (list(found.split.groups), name in found.examples.set_aside) == (
        [name] * is_group,
        is_group,
    )
    if is_group:
        assert len(set(zip(found.examples.groups, values, strict=True))) == len(set(values))


@pytest.mark.parametrize("name", ["custid", "MRN", "policy_number", "paid", "x7"])
@pytest.mark.parametrize("is_quantity", [False, True])
def test_numbers_that_tell_the_label_only_by_rote_are_subjects(name, is_quantity):
    who = shuffled(WHO)
    y = (who / 10 if is_quantity else noise(60)[who]) + 0.3 * noise(ROWS, seed=2)
    split = prepared({name: 1000 + 37 * who}, y=y).split
    found = list(split.groups), [way.column for way in split.alternatives]
    assert found == (([], []) if is_quantity else ([], [name]) if name == "x7" else ([name], []))


def test_rows_that_are_copies_but_for_one_feature_leave_the_question_open():
    who = shuffled(np.arange(ROWS) // 3)
    split = prepared({"mass": noise(120)[who]}, y=noise(120, seed=2)[who] > 0).split
    assert [way.column for way in split.alternatives] == ["mass"]


@pytest.mark.parametrize("options", [{"group": "none"}, {"types": {"user_id": "category"}}])
def test_the_user_can_keep_an_identifier_as_a_feature(options):
    found = prepared({"user_id": WHO}, **options).examples
    assert (found.groups, found.set_aside) == (None, {})


@pytest.mark.parametrize(("queries", "groups"), [(WHO, ["qid"]), (0 * WHO, [])])
def test_the_queries_of_a_libsvm_file_are_its_groups(tmp_path, queries, groups):
    lines = (f"{i % 2} qid:{query} 1:{i} 2:{i % 7}\n" for i, query in enumerate(queries))
    (path := tmp_path / "ranked.svm").write_text("".join(lines))
    found = prepare(examples_of(read_dataset(path), Request.of().data), Request.of())
    assert list(found.split.groups) == groups
    assert (
        found.examples.groups is None
        or len(set(zip(found.examples.groups, WHO, strict=True))) == 60
    )


def test_nested_identifiers_are_one_group_and_a_crossing_one_stays_a_feature():
    rows = np.arange(ROWS)
    found = prepared({"order_id": rows // 2, "customer_id": WHO, "product_id": rows % 23})
    assert set(found.examples.set_aside) == {"order_id", "customer_id"}
    assert len(set(found.examples.groups)) == 60


def test_shops_that_are_followed_throughout_stay_a_feature_unless_each_has_one_label():
    shops = np.arange(ROWS) // 15
    columns = {"store_id": shops, "week": DAYS[np.arange(ROWS) % 15]}
    followed = prepared(columns, y=shops + noise(ROWS)).split
    assert (followed.time, followed.groups) == ("week", [])
    assert [way.column for way in followed.alternatives] == ["store_id"]
    assert prepared(columns, y=shops % 2).split.groups == ["store_id"]


def test_copies_may_differ_in_a_column_that_is_set_aside():
    columns = {
        "size": noise(120).repeat(3),
        "row": np.arange(ROWS),
        "kind": list("abc" * 120)[::-1],
    }
    assert prepared(columns).split.repeats == 0
    columns["kind"] = np.array(list("abc" * 40)).repeat(3)
    assert prepared(columns, y=noise(120).repeat(3)).split.repeats == 240
    assert prepared(columns, y=noise(120).repeat(3), group="none").split.repeats == 0


def test_equal_features_with_other_labels_leave_the_question_open():
    split = prepared({"size": noise(30).repeat(12), "mass": noise(30, seed=2).repeat(12)}).split
    assert (split.repeats, [way.column for way in split.alternatives]) == (0, [None])


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix, pd.DataFrame])
def test_coin_flips_with_copies_score_about_half(form):
    X, y = form(np.tile(noise(150, 6), (3, 1))), np.tile(noise(150, seed=1) > 0, 3)
    model = memoriser().fit(X, y)
    assert model.cv_scores_.mean() < 0.65
    assert "300 rows repeat another" in model.summary_
    assert memoriser(group="none").fit(X, y).cv_scores_.mean() > 0.9


def test_rows_that_repeat_by_nature_are_learned():
    X = noise(300, 3) > 0
    assert memoriser().fit(1.0 * X, X.sum(axis=1) % 2).cv_scores_.mean() == 1


def test_crops_of_one_photo_share_a_fold():
    images = [photo.crop((i, i, 86, 66)) for photo in photos(40, 8) for i in range(3)]
    y = np.arange(120) // 3 % 2
    assert memoriser(features="pixels").fit(images, y).cv_scores_.mean() < 0.75
    assert memoriser(features="pixels", group="none").fit(images, y).cv_scores_.mean() > 0.9


def test_a_class_whose_images_all_look_alike_is_still_learned():
    images = [photo.crop((i % 4, i // 4, 86, 66)) for photo in photos(2, 8) for i in range(12)]
    assert memoriser(features="pixels").fit(images, [0] * 12 + [1] * 12).cv_scores_.mean() == 1


def test_a_random_walk_is_scored_on_later_dates():
    frame, y = pd.DataFrame({"sold": DAYS, "size": noise(ROWS)}), noise(ROWS, seed=3).cumsum()
    forward, mixed = (
        wm.AutoRegressor("tree", time_order=order).fit(frame, y) for order in (None, "none")
    )
    assert forward.cv_scores_.mean() > 2 * mixed.cv_scores_.mean()
    assert "forward in sold" in forward.summary_
    assert '`time_order="none"`' in forward.summary_


@pytest.mark.parametrize("matters", [True, False])
@pytest.mark.parametrize("meaning", ["a later sold", "a new town"])
def test_an_open_question_gets_both_scores_if_they_differ(meaning, matters):
    order, size = shuffled(np.arange(ROWS)), noise(ROWS)
    if "town" in meaning:
        columns, effect = {"town": [f"{chr(1072 + i)}ton" for i in WHO]}, 3 * noise(60)[WHO]
    else:
        columns, effect = {"sold": DAYS[order]}, order / 20
    y = size + 0.3 * noise(ROWS, seed=4) + effect * matters
    summary = wm.AutoRegressor("tree").fit(pd.DataFrame({"size": size, **columns}), y).summary_
    assert (meaning in summary) == matters
