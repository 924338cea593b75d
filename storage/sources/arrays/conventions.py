"""Numbers that are packed into integers, or marked as missing, by the CF conventions that xarray follows."""

import base64
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchloom.core.kernels.indexing import Values


@dataclass(frozen=True)
class Packing:
    stored: np.dtype[Any]
    scale: float
    offset: float
    missing: tuple[float, ...]

    @classmethod
    def of(cls, array: Any) -> "Packing | None":
        """That of a Zarr array. None if its values are as they are stored."""
        if array.dtype.kind not in "iuf":
            return None
        attributes = array.attrs
        scale, offset = float(attributes.get("scale_factor", 1)), float(attributes.get("add_offset", 0))
        is_packed = (scale, offset) != (1, 0)
        fill = attributes.get("_FillValue")
        if isinstance(fill, str):
            (fill,) = struct.unpack("<d", base64.b64decode(fill).ljust(8)[:8])
        # In version 2 xarray keeps it as Zarr's fill value, but there a 0 is only Zarr's default.
        if "_ARRAY_DIMENSIONS" in attributes and (array.metadata.fill_value or is_packed):
            fill = array.metadata.fill_value
        marks = (fill, *np.ravel(attributes.get("missing_value")))
        missing = tuple(float(mark) for mark in marks if mark is not None and not np.isnan(float(mark)))
        is_unsigned = array.dtype.kind == "i" and str(attributes.get("_Unsigned")).lower() == "true"
        stored = np.dtype(f"u{array.dtype.itemsize}") if is_unsigned else array.dtype
        return cls(stored, scale, offset, missing) if is_packed or missing or is_unsigned else None

    @property
    def dtype(self) -> np.dtype[Any]:
        is_packed = (self.scale, self.offset) != (1, 0)
        return np.result_type(self.stored, np.float64 if is_packed else np.float32)

    def unpacked(self, rows: Values) -> Values:
        values: Values = rows.astype(self.stored).astype(self.dtype) * self.scale + self.offset
        for mark in self.missing:
            values[rows == mark] = np.nan
        return values
