"""Either tool's model file, read and written. The content says whose it is."""

import warnings

from widemargin.readers import streams
from widemargin.readers.npz import ZIP_MAGIC
from widemargin.runtime.errors import InputError, ModelFileError
from widemargin.runtime.files import FilePath, atomic_write
from widemargin.storage.libsvm import text
from widemargin.storage.libsvm.linear_model import LiblinearModel, parse_liblinear_model
from widemargin.storage.libsvm.svm_model import SvmModel, parse_svm_model

TextModel = SvmModel | LiblinearModel


def read_text_model(path: FilePath) -> TextModel | None:
    """None if the file is of some other kind."""
    try:
        with streams.open_source(path) as source:
            if source.head.startswith(ZIP_MAGIC) or not text.tool_of(source.head):
                return None
            content = text.whole_text(source)
        model = parse_text_model(content)
    except ModelFileError as error:
        raise ModelFileError(f"Cannot load {path}: {error}.") from error
    except InputError as error:
        raise ModelFileError(str(error)) from error
    if not text.ends_with_break(content):
        warnings.warn(
            f"The last line of {path} has no line break. That is harmless if an editor saved it "
            "so, but if the file was cut short, copy it again.",
            stacklevel=3,
        )
    return model


def parse_text_model(content: bytes) -> TextModel:
    is_linear = text.tool_of(content[:1024]) == "liblinear"
    return parse_liblinear_model(content) if is_linear else parse_svm_model(content)


def write_text_model(model: TextModel, path: FilePath) -> None:
    with atomic_write(path) as file:
        file.writelines(model.text_blocks())
