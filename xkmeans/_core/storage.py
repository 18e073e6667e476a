"""The dtypes that kernels read in place."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np


class StorageType(NamedTuple):
    """`inputs.as_matrix` converts all other dtypes to one of these."""

    name: str
    digits: int  # the significant bits of a value
    gives_float32: bool  # whether centres and distances are float32, and not float64

    @property
    def fits_float32(self) -> bool:
        return self is not FLOAT64

    @property
    def is_narrow(self) -> bool:
        """Whether cells are widened to float32 as they are read. Arithmetic in their own type would overflow."""
        return self.digits < FLOAT32.digits

    @property
    def host_dtype(self) -> np.dtype:
        if self is BFLOAT16:
            import ml_dtypes  # NumPy itself has no bfloat16.

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(self.name)


FLOAT64 = StorageType("float64", 53, gives_float32=False)
FLOAT32 = StorageType("float32", 24, gives_float32=True)
FLOAT16 = StorageType("float16", 11, gives_float32=True)
BFLOAT16 = StorageType("bfloat16", 8, gives_float32=True)
INT8 = StorageType("int8", 8, gives_float32=False)
UINT8 = StorageType("uint8", 8, gives_float32=False)
STORAGE_TYPES = {each.name: each for each in (FLOAT64, FLOAT32, FLOAT16, BFLOAT16, INT8, UINT8)}


@lru_cache(typed=True)  # Some libraries' dtypes refuse to be compared with others'.
def _name_of(dtype: Any) -> str:
    """Libraries print their own name first."""
    return str(dtype).rpartition(".")[2]


def is_stored_as_is(array: Any) -> bool:
    return _name_of(array.dtype) in STORAGE_TYPES


def storage_of(array: Any) -> StorageType:
    """Of an array of any library, which `is_stored_as_is`."""
    return STORAGE_TYPES[_name_of(array.dtype)]


def is_bfloat16(array: Any) -> bool:
    return _name_of(array.dtype) == BFLOAT16.name
