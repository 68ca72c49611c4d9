"""Which 8-bit code page text is in, judged by its words. General detectors need far more text."""

import re

WESTERN, CENTRAL, MAC = LATIN = ("cp1252", "cp1250", "mac-roman")

_WORD = re.compile(rb"[A-Za-z\x80-\xff]{1,40}")
# What another code page's letters look like in cp1252, where no Western word would have them.
_SIGNS = {
    CENTRAL: re.compile(
        rb"[a-z\x9c\xe6\xea\xf1\xf3](?<!m)[\xb3\xb9][a-z\xe6\xea\xf1\xf3]"  # Polish, but not m³h
        rb"|^[A-Z][\xb3\xb9][a-z\xf3]{2}|^\xa3\xf3"
        # A grave accent or ø, which are Czech letters, in a word with an acute or a háček.
        rb"|[\xe8\xec\xf2\xf9].*[\xe1\xed\xfd\x9a\x9e]|[\xe1\xed\xfd\x9a\x9e].*[\xe8\xec\xf2\xf9]"
        rb"|\xf8[\xe1\xed]"
    ),
    MAC: re.compile(
        rb"[a-z][\x8a\x8c-\x90\x9f]|[A-Z][\x8a\x8c-\x90\x9f][a-z]"  # a capital inside a word
        rb"|[A-Za-z][\x87-\x89\x8b][a-z]"  # a sign, such as ‡, between letters
    ),
}
_TELLING = 0.1  # of the different words that are not ASCII
_COMMON_CYRILLIC = set("оеаинтсрвлкі")
_MOST_BYTES = 1 << 18


def code_page_of(block: bytes, usual: str | None = None) -> str | None:
    """None if it is unclear. Latin text is in the `usual` code page, if there is one."""
    lines = b"\n".join(line for line in block.splitlines() if not line.isascii())
    words = {word for word in _WORD.findall(lines[:_MOST_BYTES]) if not word.isascii()}
    runs = re.findall(rb"[\x80-\xff]+", block)
    # Latin text has its accents one or two at a time.
    if sum(len(run) for run in runs if len(run) > 2) >= sum(map(len, runs)) / 3:
        if _is_cyrillic(words):
            return "cp1251"
        if usual not in (CENTRAL, MAC):
            return None
    counts = {page: sum(map(bool, map(sign.search, words))) for page, sign in _SIGNS.items()}
    likeliest = max(counts, key=counts.__getitem__)
    page = usual or (likeliest if counts[likeliest] > _TELLING * len(words) else WESTERN)
    return None if "\ufffd" in block.decode(page, "replace") else page


def _is_cyrillic(words: set[bytes]) -> bool:
    """Russian and Ukrainian have 70% of these letters. Other scripts, so read, have under half."""
    text = b"".join(word for word in words if len(word) > 2).decode("cp1251", "replace").lower()
    return sum(letter in _COMMON_CYRILLIC for letter in text) > 0.55 * len(text)
