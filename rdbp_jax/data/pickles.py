"""Reads pickles of numbers, text and NumPy arrays, and can run no code.

Not even NumPy's constructors are allowed: they can be made to read any memory. Stand-ins collect
what the pickle says of an array, which is then built from its bytes.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from rdbp_jax.data.source import MOST_BYTES_A_FILE, refuse_beyond


def load_pickle(file: Path) -> Any:
    refuse_beyond(MOST_BYTES_A_FILE, file.stat().st_size, "bytes", file)
    with file.open("rb") as stream:
        try:
            # Python 2 wrote the original files, with its byte strings for both keys and pixels.
            return _settled(_Unpickler(stream, encoding="bytes").load())
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise ValueError(
                f"{file} is not a whole pickle of plain data ({error}): download it again, or save "
                "only lists, dicts and NumPy arrays in it"
            ) from error


class _Dtype:
    def __init__(self, code: str | bytes, *_: object) -> None:
        self.dtype = np.dtype(_text(code))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(_text(state[1]))


class _Array:
    def __init__(self, *_: object) -> None:
        self.array: Any = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, raw = state
        self.array = _built(raw, dtype, shape, "F" if fortran else "C")


def _built(raw: Any, dtype: _Dtype, shape: Any, order: Any) -> np.ndarray:
    if isinstance(raw, list):  # An array of objects, such as file names or rows.
        return np.array(_settled(raw))
    return np.frombuffer(raw, dtype.dtype).reshape(shape, order=order)


def _from_buffer(raw: bytes, dtype: _Dtype, shape: Any, order: str) -> _Array:
    # Wrapped, since a pickle may call __setstate__ on anything that it gets.
    wrapper = _Array()
    wrapper.array = _built(raw, dtype, shape, order)
    return wrapper


_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): lambda dtype, raw: _built(raw, dtype, (), "C").item(),
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),
    ("__builtin__", "bytes"): lambda: b"",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        allowed = _ALLOWED.get((module.replace("numpy._core", "numpy.core"), name))
        if allowed is None:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not allowed")
        # A new function each time, so that the pickle cannot alter the stand-ins themselves.
        return lambda *arguments: allowed(*arguments)


def _settled(value: Any) -> Any:
    if isinstance(value, dict):
        return {_text(key): _settled(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if type(item) is int else _settled(item) for item in value]
    return value.array if isinstance(value, _Array) else _text(value)


def _text(value: Any) -> Any:
    return value.decode("latin-1") if isinstance(value, bytes) else value
