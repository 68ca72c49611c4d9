import warnings

import pytest

from tests.penguins import plain
from widemargin.readers.tables.text import delimited


def listed(words):
    return "x,y\n" + "".join(f"{n * 0.37:.2f},{word}\n" for n, word in enumerate(words * 10))


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", "Muñoz García Peña José"),
        ("cp1252", "España France Italy"),
        ("cp1252", "Søren Genève García"),
        ("cp1252", "Nm³h m² £and"),
        ("cp1252", "l\u2019été cœur Müller Škoda"),
        ("cp1252", "it\u2019s good"),
        ("cp1250", "Wrocław Kraków Gdańsk Łódź"),
        ("cp1250", "Braşov Bacău Constanţa"),
        ("cp1250", "Čakovec Đakovo Varaždin Poreč"),
        ("cp1251", "Москва Казань Омск"),
        ("cp1254", "İstanbul Muğla Şanl\u0131urfa"),
        ("cp1257", "Rīga Šiauliai Liepāja"),
        ("cp932", "東京 大阪 札幌 福岡"),
        ("mac-roman", "Gérard Müller Zürich España"),
    ],
)
def test_a_code_page_is_detected_and_named_with_a_word(read, encoding, words):
    with pytest.warns(UserWarning, match=f"read as {encoding}.*--encoding") as caught:
        assert plain(read(listed(words.split()).encode(encoding)))["y"] == words.split() * 10
    assert any(repr(word) in str(caught[0].message) for word in words.split())


def test_a_price_list_in_pounds(read):
    with warnings.catch_warnings(action="ignore"):
        table = read(listed(["£12.50", "£3.20"]).encode("cp1252"))
    assert (plain(table)["y"][:2], table.schema.notation("y").unit) == ([12.5, 3.2], "£")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32-be"])
@pytest.mark.parametrize("word", ["é", "£", "Ã©", "東", "😍", "я"])
def test_unicode_needs_no_warning(read, encoding, word):
    assert plain(read(listed([word, "a"]).encode(encoding)))["y"][:2] == [word, "a"]


def test_a_late_accent_decides_the_encoding(read, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 100)
    content = "x,y\n" + "1,a\n" * 99 + "2,Gérard €\n"
    with pytest.warns(UserWarning, match="cp1252"):
        assert plain(read(content.encode("cp1252")))["y"][-1] == "Gérard €"
