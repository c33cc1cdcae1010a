import bz2
import shutil

import pandas as pd
import pytest

from consistency_jax import InputError
from protomf_jax import load_dataset
from tests.logs import events, labels

ALL = {"min_user": 1, "min_item": 1}
GENRES = {"1": ["Drama", "War"], "2": []}


def item_labels(dataset):
    return labels(dataset.interactions.item_ids, dataset.groups)


def test_movielens_100k_also_zipped(save, tmp_path):
    (tmp_path / "ml-100k").mkdir()
    save("5\t2\t4\t20\n5\t1\t5\t10\n6\t1\t1\t5\n", "ml-100k/u.data")
    save("5|24|F|writer|85711\n", "ml-100k/u.user")
    flags = ["|".join("01"[n in own] for n in range(19)) for own in ((8, 17), (0,))]
    movies = f'1|Amélie|01-Jan-2001||http://a|{flags[0]}\n2|"Heroes|||http://b|{flags[1]}\n'
    folder = save(movies, "ml-100k/u.item", "latin-1").parent
    for path in (folder, shutil.make_archive(tmp_path / "ml", "zip", tmp_path, "ml-100k")):
        dataset = load_dataset(path, **ALL, user_group_by="gender")
        assert events(dataset) == [("5", "1"), ("5", "2")]
        assert (dataset.titles, item_labels(dataset)) == (("Amélie", '"Heroes'), GENRES)
        assert dataset.user_groups.names == ("F",)


def test_movielens_10m_is_in_utf_8(save):
    save("5::1::4.5::10\n", "ratings.dat")
    save("5::1::fun::10\n", "tags.dat")
    assert load_dataset(save("1::Amélie::War\n", "movies.dat").parent, **ALL).titles == ("Amélie",)


def test_a_recbole_folder(save):
    save("user_id:token\titem_id:token\n5\t1\n5\t2\n", "x.inter")
    items = save("item_id:token\tclass:token_seq\n1\tWar Drama\n2\t\n", "x.item")
    assert item_labels(load_dataset(items.parent)) == GENRES


@pytest.mark.parametrize(
    ("field", "options"),
    [
        ("War|Drama", {}),
        ("War; Drama", {}),
        ("['War', 'Drama']", {}),
        ("War, Drama", {"group_separator": ","}),
    ],
)
def test_several_groups_in_a_field(save, field, options):
    items = save(f"item\ttags\n1\t{field}\n2\t\n", "items.tsv")
    log = {"user": [5, 5], "item": [1, 2]}
    assert item_labels(load_dataset(log, item_file=items, group_by="tags", **options)) == GENRES


def test_groups_from_frames():
    log = {"user": [5, 6], "item": [1, 2]}
    items = pd.DataFrame({"item": [1.0, 2.0], "genres": [["War", "Drama"], None]})
    assert item_labels(load_dataset(log, item_file=items)) == GENRES
    users = load_dataset(log, user_file={"user": [6], "age": [18]}, group_by="age").user_groups
    assert labels("56", users) == {"5": [], "6": ["18"]}


@pytest.mark.parametrize("log", ["", "listening-counts.tsv.bz2"])
def test_lfm_2b_joins_countries_by_name_and_reports_the_match(save, tmp_path, log):
    plays = "user_id\ttrack_id\tcount\n" + "".join(
        f"{u}\t{t}\t1\n" for u, t in ["a1", "b1", "a2", "a3", "a4"]
    )
    (tmp_path / "listening-counts.tsv.bz2").write_bytes(bz2.compress(plays.encode()))
    artists = ['"Weird Al" Yankovic', "BJÖRK ", "nirvana", "Nobody", "Unplayed"]
    tracks = "".join(f"{n}\t{artist}\tsong\n" for n, artist in enumerate(artists, 1))
    save("track_id\tartist_name\ttrack_name\n" + tracks, "tracks.tsv")
    names = '"""Weird Al"" Yankovic",US\nBjörk,IS\nNirvana,US\nNIRVANA,GB\n4,NO\n'
    countries = save("Artist,Country\n" + names, "countries.csv")
    dataset = load_dataset(tmp_path / log, group_by="country", artist_file=countries)
    assert item_labels(dataset) == {"1": ["US"], "2": ["IS"], "3": [], "4": []}
    source = dataset.sources[-1]
    assert source["matched"] == {"artists": [2, 4], "items": [2, 4], "interactions": [3, 5]}
    assert source["skipped"] == {"ambiguous name": 1}
    with pytest.raises(InputError, match="no header with the item id"):
        load_dataset(tmp_path / log, group_by="country", item_file=countries)


def test_a_folder_of_something_else_is_refused(save):
    with pytest.raises(InputError, match="Give the path of the interactions file"):
        load_dataset(save("hello").parent)


@pytest.mark.parametrize(
    ("name", "options", "size"),
    [
        ("ml-1m", {}, (6034, 3125, 574_376)),
        ("ml-1m/ratings.dat", {}, (6040, 3706, 1_000_209)),
        ("ml-latest-small/ratings.csv", {}, (610, 9724, 100_836)),
        ("lfm-countries", {}, (10_415, 10_000, 229_037)),
        ("lfm-countries/listens.inter", {"min_user": 5, "min_item": 5}, (8617, 9791)),
        ("lastfm-2k", {}, (1892, 17_632, 92_834)),
        ("gowalla", {}, (29_858, 40_981, 1_027_370)),
    ],
)
def test_real_data_has_its_published_size(real_data, name, options, size):
    matrix = load_dataset(real_data / name, **options).interactions.matrix
    assert (*matrix.shape, matrix.nnz)[: len(size)] == size


def test_hetrec_with_countries_by_id(real_data):
    folder = real_data / "lastfm-2k"
    dataset = load_dataset(folder, item_file=folder / "artist_countries.tsv", group_by="country")
    has_country = dataset.groups.membership.sum(1) > 0
    assert round(has_country[dataset.interactions.matrix.indices].mean(), 2) == 0.73
