"""From a file of text, compressed or not and on any file system, to its content in UTF-8."""

import codecs
import io
from pathlib import PurePosixPath

import pyarrow as pa

from mfspark.errors import InputError
from mfspark.storage.locations import Location

MAX_BYTES = 4 << 30
_CHUNK_BYTES = 8 << 20
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4"}


def ending(file: Location) -> str:
    """The ending that names a file's format, such as .csv for a.CSV.gz."""
    name = PurePosixPath(file.name.lower())
    return (name.with_suffix("") if name.suffix in _COMPRESSIONS else name).suffix


def require_within_limit(size: int) -> None:
    """Refuse text that the driver would take too much memory to hold."""
    if size > MAX_BYTES:
        raise InputError(f"The text input is over the limit of {MAX_BYTES >> 30} GB. Convert it to Parquet.")


def decoded(file: Location, encoding: str) -> bytes:
    """A file's text as UTF-8 without a byte order mark, in which every line ends with a line feed."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    text = io.BytesIO()
    with file.open() as stored:
        try:
            stream = pa.input_stream(stored, _COMPRESSIONS.get(PurePosixPath(file.name.lower()).suffix))
            while chunk := stream.read(_CHUNK_BYTES):
                text.write(decoder.decode(chunk).encode())
                require_within_limit(text.tell())
            text.write(decoder.decode(b"", final=True).encode() + b"\n")
        except (UnicodeError, OSError) as error:
            before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            line = 1 + text.getvalue().count(b"\n") + before.count(b"\n")
            if isinstance(error, OSError):
                raise InputError(
                    f"{file} is cut off or damaged from line {line:,} on ({error}). Copy it again."
                ) from None
            raise InputError(f"{file}, line {line:,}, is not {encoding}. Name its encoding with --encoding.") from None
    return text.getvalue().removeprefix(codecs.BOM_UTF8)
