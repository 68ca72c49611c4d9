"""Which format a data file has, judged by its content alone."""

import re
import zipfile

from widemargin.readers import npz, streams
from widemargin.readers.tables.text.decoding import wide_encoding
from widemargin.runtime.errors import InputError

SVMLIGHT, NPZ = "a LIBSVM file", "an npz file"
DELIMITED, XLSX, PARQUET = "a text table", "a workbook", "a Parquet file"
TABLES = (DELIMITED, XLSX, PARQUET)

_OTHERS = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel file",
    rb"\x93NUMPY": "a single NumPy array",
    rb"\x80[\x02-\x05]": "a pickle",
    rb"%PDF": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"\x89HDF": "an HDF5 file",
    rb"ARROW1": "an Arrow file",
    rb"SQLite format": "an SQLite database",
    rb"\x28\xb5\x2f\xfd": "packed with zstd",
    rb'\s*(\[\s*)?\{\s*"': "JSON",
    rb"(?i)\s*<(\?xml|!doctype|html|table)": "HTML or XML",
    rb"(?i)\s*(%[^\n]*\n\s*)*@relation": "an ARFF file",
    rb"(?s).{257}ustar": "a tar archive",
}
_PAIR = r"(?:qid|[+-]?[\d.]+):[^\s:;]*"
_SVMLIGHT_LINE = re.compile(rf"(?:[^\s:]+\s+)?{_PAIR}(?:\s+[^\s:]*:\S*)*(?:\s+\S+)?")
_CLOCK = re.compile(r"(?:\S+\s+)?\d\d?:\d\d(?:[,\t ][^:]*)")
_LABEL = re.compile(r"[+\-\u2212]?[\d.]+(?:[eE][+-]?\d+)?")


def identify(source: streams.Source, prefer_table: bool = False) -> str:
    """One of the formats above. `prefer_table` settles a file of lone numbers."""
    if not source.head:
        raise InputError(f"{source.name} is empty: it has no rows of data. Save it again.")
    if source.head.startswith(npz.ZIP_MAGIC):
        return _zip_format(source)
    if source.head.startswith(b"PAR1\x15"):
        return PARQUET
    text = source.head.decode(wide_encoding(source.head) or "utf-8", "replace")
    form = next((form for magic, form in _OTHERS.items() if re.match(magic, source.head)), None)
    if not form and len(re.findall(r"[\x02-\x08\x0e-\x19]", text)) > max(2, len(text) / 50):
        form = "not text"
    if form:
        raise InputError(
            f"{source.name} is {form}, which cannot be read as data. Save it as CSV, xlsx, "
            "Parquet, npz or LIBSVM text."
        )
    lines = (line.partition("#")[0].strip(" \t\ufeff\u200b\x1a") for line in text.splitlines())
    telling = [line for line in lines if line and not _LABEL.fullmatch(line)][:20]
    if not telling:
        return DELIMITED if prefer_table else SVMLIGHT
    fits = [bool(_SVMLIGHT_LINE.match(line)) and not _CLOCK.fullmatch(line) for line in telling]
    has_pairs = sum(len(re.findall(rf"\s{_PAIR}(?=\s|$)", line)) > 2 for line in telling)
    is_clean = bool(_SVMLIGHT_LINE.fullmatch(telling[0])) or has_pairs > 0
    return SVMLIGHT if (fits[0] and is_clean) or 2 * has_pairs > len(telling) else DELIMITED


def _zip_format(source: streams.Source) -> str:
    try:
        with zipfile.ZipFile(source.seekable()) as archive:
            members = archive.namelist()
    except npz.DAMAGE as error:
        raise InputError(
            f"{source.name} is damaged or cut short ({error}). Copy it again."
        ) from error
    if "xl/workbook.xml" in members:
        return XLSX
    if members and not any(m.endswith(".npy") or m == "manifest.json" for m in members):
        raise InputError(
            f"{source.name} is a zip archive, with {members[0]!r} in it. Unpack it, or if it is "
            "a spreadsheet, save it as xlsx or CSV."
        )
    return NPZ
