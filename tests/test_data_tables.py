"""Tables: CSV files as spreadsheets save them, and their encoding as a model's inputs."""

import csv
import io
import re
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from own_data import load, sums
from trimsgd.data.splits import scattered
from trimsgd.data.tables import csv_file
from trimsgd.errors import InputError

RANDOM = np.random.default_rng(0)
HOUSES = pd.DataFrame(
    {
        "area": RANDOM.uniform(30, 3000, 60).round(1),
        "balance": RANDOM.integers(-9000, 9000, 60),
        "city": RANDOM.choice(["Zürich", "New York", "Bern, BE"], 60),
        "sold": [date(2020, 1, 1) + timedelta(int(days)) for days in RANDOM.integers(900, size=60)],
        "price": RANDOM.integers(90_000, 900_000, 60),
    }
)
TEST = scattered(60, 5)
GERMAN = str.maketrans(".,", ",.")


def written(frame=HOUSES, separator=",", quoting=csv.QUOTE_MINIMAL, **formats):
    """The frame as CSV text, with the named columns' values formatted."""
    formatted = frame.assign(**{name: frame[name].map(form) for name, form in formats.items()})
    return formatted.to_csv(index=False, sep=separator, quoting=quoting)


def grouped(signs):
    return lambda value: f"{value:,}".translate(signs)


def with_cell(column, text, row=3):
    frame = HOUSES.astype(object)
    frame.loc[row, column] = text
    return written(frame)


@pytest.fixture
def table(tmp_path):
    def save_and_load(content, **settings):
        (tmp_path / "own.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(tmp_path / "own.csv", **({"target": "price", "task": "regression"} | settings))

    return save_and_load


def test_inputs_and_targets_are_fitted_to_the_rows_that_are_trained_on(table):
    own = table(written())
    others = HOUSES[~TEST]
    parts = {"validation": (others[~own.cut], others[own.cut]), "test": (others, HOUSES[TEST])}
    for held_out, (trained, held) in parts.items():
        split = own.split(held_out)
        inputs = pd.DataFrame(split.held_x, columns=split.features.names)
        inputs["price"] = split.held_y[:, 0]
        for name, number in (("area", float), ("balance", float), ("sold", date.toordinal), ("price", float)):
            fitted = trained[name].map(number)
            assert np.allclose(inputs[name], (held[name].map(number) - fitted.mean()) / fitted.std(ddof=0))
        for city in set(HOUSES.city):
            assert np.array_equal(inputs[f"city = {city}"], held.city == city)
        assert split.train_x.shape == (len(trained), 6) and split.train_x.dtype == np.float32
        assert np.allclose(split.decode(split.held_y)[:, 0], held.price)


PLAIN = written()
HEADER, BODY = PLAIN.split("\n", 1)
SAME = {
    "excel": ("\ufeff" + PLAIN.replace("\n", "\r\n")),
    "old mac": PLAIN.replace("\n", "\r").rstrip(),
    "cp1252": PLAIN.encode("cp1252"),
    "german": written(HOUSES, ";", **dict.fromkeys(["area", "balance", "price"], grouped(GERMAN))),
    "french": written(HOUSES, ";", area=grouped({44: "\u202f", 46: ","}), price=lambda p: f"{p} €"),
    "swiss": written(HOUSES, ";", area=grouped({44: "'"}), price=lambda price: f"CHF {price}"),
    "american": written(area="{:,} m²".format, price="${:,}".format, sold="{:%m/%d/%y}".format),
    "indian": written(price=lambda price: "₹" + re.sub(r"^(\d)(\d\d),", r"\1,\2,", f"{price:,}")),
    "accounting": written(balance=lambda value: f"({-value:,})" if value < 0 else f" {value:,} "),
    "minus signs": written(balance=lambda value: str(value).replace("-", "−"), area="{:.6E}".format),
    "tabs": written(HOUSES, "\t", sold="{:%d.%m.%Y}".format),
    "month names": written(sold="{:%d-%b-%y}".format),
    "time zones": written(sold="{}T05:30:00+05:30".format),
    "quoted": written(quoting=csv.QUOTE_ALL),
    "titles": f"sep=,\nSales\nTarget:,price\n,,,,\n{PLAIN}",
    "gaps": PLAIN.replace("\n", "\n,,,,\n  \n", 5),
    "units": f"{HEADER}\nm²,€,,,€\n{BODY}",
    "total": f"{PLAIN}Total,,,,1\n\nSource: the land registry,,,,\n",
    "foreign total": f"{PLAIN},{HOUSES.balance.sum()},Итого,,{HOUSES.price.sum()}\n",
    "joined": f"{HEADER}\n" + BODY.replace("\n", f"\n{HEADER}\n", 1),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "names": " Area , BALANCE,City,Sold,Price \n" + BODY,
    "column order": written(HOUSES.iloc[:, ::-1]),
    "index": HOUSES.to_csv(),
    "identifiers": written(
        HOUSES.assign(HouseId=range(500, 560), Nr=range(60), owner=[f"Ann {n}" for n in range(60)])
    ),
    "constant": written(HOUSES.assign(country="CH", empty="")),
    "stray case": with_cell("city", HOUSES.city[3].upper()),
    "no target": PLAIN + "12.5,3,Basel,2020-01-01,\n7,3,Basel,2020-01-01,#N/A\n",
}


@pytest.mark.parametrize("name", SAME)
def test_any_way_of_saving_gives_the_same_data(table, name):
    assert sums(table(SAME[name])) == sums(table(PLAIN))


THOUSANDS = HOUSES.drop(columns="area")
EARLY = HOUSES.assign(sold=[day.replace(day=1 + day.day % 12) for day in HOUSES.sold])
COUNTED = HOUSES.assign(step=range(60))


@pytest.mark.parametrize(
    ("content", "question", "answer", "plain"),
    [
        (
            written(THOUSANDS, ";", price=grouped(GERMAN)),
            r"line 2, column 'price': '\d+\.\d+'.*`decimal",
            {"decimal": "comma"},
            THOUSANDS,
        ),
        (
            written(EARLY, sold="{:%d/%m/%Y}".format),
            "line 2, column 'sold'.*`dates",
            {"dates": "day-first"},
            EARLY,
        ),
        (
            written(area="{} €".format).encode("cp1252"),
            "line 2, column 'area'.*`encoding`",
            {"encoding": "cp1252"},
            HOUSES,
        ),
        (written(HOUSES, "\t").encode("utf-16"), "`encoding`", {"encoding": "utf-16"}, HOUSES),
        (written(COUNTED), "line 2, column 'step'.*`ignore`", {"ignore": ("step",)}, HOUSES),
        (BODY, "`header: false`", {"header": False, "target": "5"}, HOUSES),
    ],
    ids=["decimal", "dates", "cp1252", "utf-16", "count", "header"],
)
def test_what_a_file_leaves_open_is_asked(table, content, question, answer, plain):
    with pytest.raises(InputError, match=question):
        table(content)
    assert sums(table(content, **answer)) == sums(table(written(plain)))


@pytest.mark.parametrize(
    ("content", "settings", "cause"),
    [
        (with_cell("area", "about 5"), {}, "line 5, column 'area': 'about 5' is not a number"),
        (with_cell("area", "12,5"), {}, "line 5, column 'area': '12,5' is no number with a decimal point"),
        (with_cell("area", "5%"), {}, "line 5, column 'area': '5%' differs"),
        (with_cell("area", "-inf"), {}, "line 5, column 'area': '-inf' is infinite"),
        (with_cell("sold", "2021-02-30"), {}, "line 5, column 'sold': '2021-02-30' is not a date"),
        (with_cell("price", "ask"), {}, "line 5, column 'price': 'ask' is not a number"),
        (written(area="~{}".format), {}, "line 2, column 'area'.*look like one"),
        (PLAIN + "1,5,2,Basel,2020-01-01,3\n", {}, "line 62 has 6 cells"),
        (PLAIN + "1.5,2,Bas", {}, "line 62 has 3 cells"),
        (PLAIN + '1,2,"Basel\n\n', {}, "line 62: a quotation mark"),
        (PLAIN.replace("balance", "price"), {}, "2 columns are called 'price'"),
        (PLAIN, {"target": "cost"}, "no header has 'cost'. Line 1 has 'area', 'balance'"),
        (PLAIN, {"target": ()}, "set `target`.*'price'"),
        (PLAIN, {"ignore": ("town",)}, "no column 'town'"),
        (PLAIN, {"task": None}, "line 2, column 'price'.*`task: regression`"),
        (with_cell("city", "Brn"), {"target": "city", "task": None}, "line 5.*'Brn' is the only row"),
        ("5,3.6,a\n" * 20, {"target": "5"}, "`header: false`"),
        (written(HOUSES[:5]), {}, "5 rows"),
        (written(HOUSES[["price"]].assign(a=1)), {}, "no column is left"),
        (written(HOUSES.assign(price=7)), {}, "nothing to predict"),
        ("", {}, "no columns"),
        ("a," * 20_000, {}, "more than 20,000 columns"),
    ],
    ids=lambda value: value[-25:] if isinstance(value, str) else "",
)
def test_mistakes_are_named(table, content, settings, cause):
    with pytest.raises(InputError, match=f"own.csv: .*{cause}"):
        table(content, **settings)


def test_a_file_past_the_limit_is_refused_unread(table, monkeypatch):
    monkeypatch.setattr(csv_file, "MAX_BYTES", 1000)
    monkeypatch.delattr(csv_file, "csv")
    with pytest.raises(InputError, match="the limit is"):
        table(PLAIN)


def test_the_test_rows_do_not_reach_validation(table):
    changed = HOUSES.copy()
    changed.loc[TEST, ["area", "city", "price"]] = [np.nan, "Aarau", 1]
    before, after = sums(table(PLAIN)), sums(table(written(changed)))
    assert before[0] == after[0] and before[1] != after[1]


def test_missing_values_become_the_mean_and_are_marked(table):
    frame = HOUSES.astype(object)
    frame.loc[:11, "area"] = ["", "NA", "n/a", "-", "#DIV/0!", "?"] * 2
    split = table(written(frame)).split("test")
    inputs = pd.DataFrame(split.train_x, HOUSES.index[~TEST], split.features.names)
    assert np.array_equal(inputs["area is missing"], inputs.index < 12)
    assert (inputs.area.loc[:11] == 0).all() and np.isclose(inputs.area.loc[12:].std(ddof=0), 1)


def test_which_columns_are_categories(table):
    rows = np.arange(60)
    frame = HOUSES.assign(
        store_id=rows % 2, zip=8000 + rows % 2, kids=np.where(rows % 3, "1", "3+"), step=rows
    )
    names = table(written(frame), categories=("zip",), numbers=("step",)).split("test").features.names
    assert {"store_id = 1", "zip = 8001", "kids = 3+", "kids = 1", "step"} <= set(names)


def test_classes_keep_their_names_and_a_rare_one_is_trained_on(table):
    rows = np.arange(60)
    frame = HOUSES.assign(
        risk=np.where(np.isin(rows, rows[TEST][:2]), "High", np.where(rows % 2, "None", "Low"))
    )
    split = table(written(frame), target="risk", task=None).split("validation")
    assert split.class_names == ("High", "Low", "None") and np.count_nonzero(split.train_y == 0) == 2
    assert split.decode([[0, 1, 3], [2, 1, 0]]).tolist() == ["None", "High"]
    numbered = table(written(HOUSES.assign(y=rows % 3 * 5.0)), target="y", task=None)
    assert numbered.class_names == ("0", "5", "10")


def test_copies_of_a_row_stay_in_its_part(table):
    own = table(written(pd.concat([HOUSES, HOUSES])))
    for held_out in ("validation", "test"):
        split = own.split(held_out)
        assert len(split.held_y) and not np.isin(split.held_y, split.train_y).any()


def test_new_rows_are_encoded_as_the_old_ones(table, tmp_path):
    split = table(SAME["german"], target=("price", "balance")).split("test")
    assert split.classes == 2
    new = HOUSES[TEST].drop(columns=["price", "balance"])
    (tmp_path / "new.csv").write_text(written(new, ";", area=grouped(GERMAN)), "utf-8")
    for rows in (new, new.to_dict("records"), pd.read_csv(io.StringIO(written(new))), tmp_path / "new.csv"):
        assert np.array_equal(split.encode(rows), split.held_x)
    unseen = split.encode([{"area": None, "city": "Oslo", "sold": None}])
    assert not unseen.any()
    with pytest.raises(InputError, match="no column 'city'"):
        split.encode(new.drop(columns="city"))
