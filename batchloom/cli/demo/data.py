"""The demo's generated files."""

from collections.abc import Iterator

import numpy as np

NamedFiles = Iterator[tuple[str, str]]
"""The name and the content of each file."""

BAD_NIGHT = "in-cents.csv"


def payments(random: np.random.Generator) -> NamedFiles:
    rows = 10_000
    for month in range(3):
        kind = random.choice(3, rows, p=[0.90, 0.07, 0.03])
        columns = (
            np.arange(month * rows, (month + 1) * rows),
            random.lognormal(3.2 + 0.6 * kind, 0.9).round(2),
            random.normal(14 - 4 * (kind == 2), 4).round().astype(int) % 24,
            random.exponential(12 * 3.0**kind).round(1),
            random.poisson(900 / (1 + 2 * kind)),
            np.array(["shop", "app", "web"])[np.minimum(2, random.integers(0, 3, rows) + (kind == 2))],
            np.array(["paid", "refunded", "fraud"])[kind],
        )
        yield f"payments-{month + 1}.csv", _csv("id,amount,hour,distance_km,account_days,channel,outcome", columns)


def weather(random: np.random.Generator) -> NamedFiles:
    stations = {"coast": 11.0, "valley": 9.0, "ridge": 3.0}
    hour = np.tile(np.arange(365 * 24), len(stations))
    front = np.convolve(random.normal(size=len(hour)), np.hanning(96), "same") / 6
    warmth = -9 * np.cos(2 * np.pi * hour / 8766) - 4 * np.cos(2 * np.pi * (hour - 3) / 24) + 2.5 * front
    columns = (
        np.repeat(list(stations), 365 * 24),
        (np.datetime64("2025-01-01T00:00") + hour.astype("timedelta64[h]")).astype(str),
        (np.repeat(list(stations.values()), 365 * 24) + warmth + random.normal(0, 0.4, len(hour))).round(1),
        (1013 + 8 * front).round(1),
        np.clip(72 - 1.5 * warmth + random.normal(0, 5, len(hour)), 10, 100).round(),
    )
    yield "weather.csv", _csv("station,time,temperature,pressure,humidity", columns)


def reviews(random: np.random.Generator) -> NamedFiles:
    lines = []
    for liked in random.random(5000) < 0.7:
        words, counts = np.unique((random.zipf(1.3, 60) + 40 * liked) % 20_000 + 1, return_counts=True)
        entries = (f"{word}:{count}" for word, count in zip(words.tolist(), counts.tolist(), strict=True))
        lines.append(f"{1 if liked else -1} {' '.join(entries)}\n")
    yield "reviews.libsvm", "".join(lines)


def cards(random: np.random.Generator) -> NamedFiles:
    shops, rows = 200, 4000
    usual, risk = random.lognormal(3.2, 0.5, shops).round(2), random.beta(0.4, 8, shops)
    trades = random.choice(["food", "fuel", "travel", "games"], shops)
    yield "merchants.csv", _csv("merchant,trade,usual_amount", (np.char.mod("M%03d", np.arange(shops)), trades, usual))
    for day in range(6):
        shop = random.integers(0, shops, rows)
        is_fraud = random.random(rows) < risk[shop]
        seconds = (86_400 * day + np.sort(random.integers(0, 86_400, rows))).astype("timedelta64[s]")
        amount = (usual[shop] * random.lognormal(0.8 * is_fraud, 0.5)).round(2)
        is_bad_night = day == 5
        columns = (
            np.arange(day * rows, (day + 1) * rows) + 900_000,
            (np.datetime64("2025-03-01T00:00:00") + seconds).astype(str),
            np.char.mod("U%04d", random.integers(0, 1500, rows)),
            np.char.mod("M%03d", shop),
            (100 * amount).round() if is_bad_night else amount,
            np.where(is_fraud, "fraud", "ok"),
        )
        yield (
            BAD_NIGHT if is_bad_night else f"cards-{day + 1}.csv",
            _csv("id,paid_at,user,merchant,amount,outcome", columns),
        )


def sales(random: np.random.Generator) -> NamedFiles:
    """Daily sales, with no row for a day without one. The last week is yet to come, and has only its prices."""
    items, days, ahead = 40, 365 + 7, 7
    series, day = np.divmod(np.arange(2 * items * days), days)
    level, list_price = random.lognormal(2, 1, 2 * items)[series], random.uniform(1, 20, items)[series % items]
    on_offer = random.random(len(day)) < 0.1
    sold = random.poisson(level * (1 + 0.4 * np.sin(2 * np.pi * day / 7)) * (1 + on_offer))
    is_ahead = day >= days - ahead
    columns = (
        (np.datetime64("2024-01-01") + day.astype("timedelta64[D]")).astype(str),
        np.array(["north", "south"])[series // items],
        100 + series % items,
        np.array(["bread", "dairy", "fruit", "tins"])[series % 4],
        (list_price * (1 - 0.3 * on_offer)).round(2),
        np.where(is_ahead, "", sold.astype(str)),
    )
    has_row = (is_ahead | (sold > 0)) & (day >= random.integers(0, 200, 2 * items)[series])
    yield "sales.csv", _csv("date,store,item,aisle,price,sold", tuple(column[has_row] for column in columns))


def retail(random: np.random.Generator) -> NamedFiles:
    """Wide sales, with a calendar and prices for four more weeks. Some items are slow, some new, and two gone."""
    items, weeks, past = 20, 56, 52 * 7
    series, day = np.arange(2 * items), np.arange(7 * weeks)
    is_holiday = np.isin(day % 91, (25, 70))
    dates = (np.datetime64("2024-01-06") + day.astype("timedelta64[D]")).astype(str)
    calendar = dates, 11_401 + day // 7, np.char.mod("d_%d", day + 1), np.where(is_holiday, "Holiday", "")
    yield "calendar.csv", _csv("date,wm_yr_wk,d,event_name_1", calendar)

    store, item = np.array(["CA_1", "TX_1"])[series // items], np.char.mod("FOODS_%03d", series % items)
    first = np.select([series == 0, series == 1], [52, 51], random.integers(-30, 20, len(series)))
    stop = np.where(np.isin(series, (2, 3)), 40, weeks)
    on_sale = (np.arange(weeks) >= first[:, None]) & (np.arange(weeks) < stop[:, None])
    on_offer = random.random(on_sale.shape) < 0.15
    prices = (random.uniform(1, 20, (len(series), 1)) * (1 - 0.3 * on_offer)).round(2)
    priced, week = np.nonzero(on_sale)
    columns = store[priced], item[priced], 11_401 + week, prices[on_sale]
    yield "sell_prices.csv", _csv("store_id,item_id,wm_yr_wk,sell_price", columns)

    level = np.where(series % 10 == 9, 0.05, random.lognormal(2, 1, len(series)))[:, None]
    rate = level * (on_sale * (1 + on_offer)).repeat(7, axis=1) * (1 + 0.4 * np.sin(2 * np.pi * day / 7) + is_holiday)
    header = ",".join(["item_id", "dept_id", "store_id", *calendar[2][:past]])
    sold = random.poisson(rate[:, :past]).T
    yield "sales_train_evaluation.csv", _csv(header, (item, np.char.mod("FOODS_%d", series % 2), store, *sold))


def _csv(header: str, columns: tuple[np.ndarray, ...]) -> str:
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return "".join([f"{header}\n", *(",".join(map(str, row)) + "\n" for row in rows)])
