"""The one function of embeddings.toml."""

import numpy as np
import pyarrow as pa

EARTH_RADIUS = {"km": 6371.0, "miles": 3958.8}


def add_distance(table: pa.Table, unit: str) -> pa.Table:
    """From where the payer is to the merchant, along the earth's surface."""
    lat, lon, shop_lat, shop_lon = (np.radians(table[name]) for name in ("lat", "lon", "shop_lat", "shop_lon"))
    chord = np.sin((lat - shop_lat) / 2) ** 2 + np.cos(lat) * np.cos(shop_lat) * np.sin((lon - shop_lon) / 2) ** 2
    return table.append_column("distance", pa.array(2 * EARTH_RADIUS[unit] * np.arcsin(np.sqrt(chord))))
