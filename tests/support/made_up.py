"""A simulated parcel table, whose crops differ in when they turn green."""

import numpy as np
import pandas as pd

GREEN_UP = {"wheat": 100, "maize": 170, "soybean": 200}


def parcel_rows(parcels=900, *, year=2019, west=10.0, seed=0, sensors=("s2", "s1a", "s1d")):
    random = np.random.default_rng(seed)
    crops = random.choice(list(GREEN_UP), parcels)
    attributes = pd.DataFrame(
        {
            "id": np.arange(parcels),
            "label": crops,
            "lon": west + random.uniform(0, 1, parcels),
            "lat": random.uniform(45, 45.6, parcels),
        }
    )
    green_up = np.array([GREEN_UP[crop] for crop in crops]) + random.normal(0, 5, parcels)
    pieces = []
    for number, sensor in enumerate(sensors):
        for day in range(85 + 3 * number, 290, 15 if sensor == "s2" else 30):
            canopy = np.exp(-(((day - green_up - 30) / 45) ** 2))
            if sensor == "s2":
                means = {"B04": 0.15 - 0.1 * canopy, "B08": 0.2 + 0.25 * canopy}
                values = {band: x + random.normal(0, 0.01, parcels) for band, x in means.items()}
                values |= {"B08_std": 0.02 * canopy, "cloud": random.uniform(0, 0.7, parcels)}
            else:
                means = {"VV": -12 + 3 * canopy, "VH": -20 + 5 * canopy}
                values = {band: x + random.normal(0, 0.7, parcels) for band, x in means.items()}
            date = pd.Timestamp(year, 1, 1) + pd.Timedelta(days=day)
            rows = attributes.assign(date=date, sensor=sensor, **values).round({"B04": 4, "B08": 4})
            pieces.append(rows[random.random(parcels) < (0.8 if sensor == "s2" else 1)])
    return pd.concat(pieces, ignore_index=True)


def saved(rows, path):
    writers = {".csv": rows.to_csv, ".xlsx": rows.to_excel}
    writers.get(path.suffix, rows.to_parquet)(path, index=False)
    return path
