"""A later file is read as the run's was."""

import dataclasses
import json

import pandas as pd
import pytest

from consistency_jax import InputError
from protomf_jax import Recommender, TrainConfig, load_dataset, train, update_run
from protomf_jax.cli import app
from tests.commands import run_json
from tests.logs import labels
from tests.protomf.test_updates import EASE, FIRST, pairs_of

HEADER = "who;asin;parent_asin;date;event\n"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    rows = (f"é{u};x{t};{i};{t % 28 + 1}/01/2024;buy\n" for u, i, t in FIRST.values)
    (folder / "log.csv").write_text(HEADER + "".join(rows), "cp1252")
    (folder / "items.csv").write_text("code,land\n1,É/F\n2,G\n", "utf-16")
    options = {"user_column": "who", "item_column": "parent_asin", "events": "buy"}
    options |= {"item_file": folder / "items.csv", "item_file_id": "code", "group_by": "land"}
    options |= {"encoding": "cp1252,items.csv=utf-16", "group_separator": "/"}
    model = Recommender.fit(load_dataset(folder / "log.csv", **options), **EASE)
    model.save(folder / "run")
    return Recommender.load(folder / "run"), folder / "run"


def test_updates_keep_columns_date_order_encoding_and_kinds(shop, save):
    rows = "né;x;1;01/03/2024;buy\nné;x;2;02/02/2024;buy\nné;x;3;03/03/2024;return\n"
    # A frame in between has neither an encoding nor dates as text.
    frame = {"who": ["é1"], "parent_asin": [2], "date": pd.to_datetime(["2024-02-01"])}
    run = update_run(shop[0].run, frame | {"event": "buy"})
    items = save("item_id,code,land\n0,3,É/H\n", "more.csv", "utf-16")
    run = update_run(run, save(HEADER + rows, "day.csv", "cp1252"), item_file=items)
    history = run.split.history()[[run.split.user_ids.index("né")]]
    assert [run.split.item_ids[i] for i in history.indices[history.data.argsort()]] == ["1", "2"]
    assert labels(run.split.item_ids, run.groups)["3"] == ["É", "H"]
    returns = save(HEADER + rows.replace("buy", "return"), "day.csv", "cp1252")
    assert update_run(run, returns).split.fingerprint() == run.split.fingerprint()


def test_exclusions_and_histories_keep_them_too(shop, save):
    model, folder = shop
    first, second, *rest = model.recommend("é1")["item"]
    rows = f"é1;{rest[0]};{first};01/03/2024;buy\né1;x;{second};02/02/2024;return\n"
    log = save(HEADER + rows + "é1;x;0;02/02/2024;buy\n", encoding="cp1252")
    assert model.recommend("é1", exclude=log)["item"][0] == rest[0]
    listed = run_json(app, "recommend", folder, "--user", "é1", "--exclude", log)["rows"]
    assert listed[0]["item"] == rest[0]
    expected = model.recommend(history=[0, first])["score"].tolist()
    assert model.recommend(history=log)["score"].tolist() == pytest.approx(expected)


def test_a_run_that_recorded_only_its_columns_still_updates():
    users = pd.DataFrame({"user": range(80), "age": "old"})
    log = FIRST.rename(columns={"item": "thing"}).assign(stars=5)
    data = load_dataset(log, item_column="thing", min_rating=4, user_file=users, group_by="age")
    run = train(data, TrainConfig(**EASE))
    sources = json.loads(json.dumps(run.sources))
    sources[0]["options"] = {"min_rating": 4.0}
    del sources[1]["options"], sources[0]["times"]
    later = {"user": [80, 80], "thing": [1, 2], "item": 7, "time": 999, "stars": [5, 1]}
    older = dataclasses.replace(run, sources=tuple(sources))
    new = update_run(older, later, user_file={"user": [80], "age": "young"})
    assert [item for user, item in pairs_of(new.split) if user == "80"] == ["1"]
    assert labels(new.split.user_ids, new.user_groups)["80"] == ["young"]


def test_accents_are_matched_however_they_are_composed(shop):
    later = {"who": ["e\u03011"], "parent_asin": [2], "date": "02/02/2024", "event": "buy"}
    assert update_run(shop[0].run, later).split.user_ids == shop[0].run.split.user_ids
    with pytest.raises(InputError, match="'Ã©1' for 'é1'"):
        update_run(shop[0].run, later | {"who": ["Ã©1"]})


@pytest.mark.parametrize("content", ["item,genre,year\n3,,2001\n", "item,year\n3,2001\n"])
def test_an_empty_cell_or_a_missing_column_keeps_the_old_feature(save, content):
    items = pd.DataFrame({"item": range(40), "genre": "fado", "year": "old"})
    data = load_dataset(FIRST, item_file=items, item_features="genre,year")
    run = train(data, TrainConfig(model="als", dim=2, ridge=1, confidence=5, recency=0))
    features = update_run(run, item_file=save(content)).features
    terms = [{features.terms[n] for n in features.values[[row]].indices} for row in (3, 4)]
    assert terms == [{"0:fado", "1:2001", "1:200#", "1:20##"}, {"0:fado", "1:old"}]
