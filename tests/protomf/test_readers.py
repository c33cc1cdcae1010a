import numpy as np
import pytest

from consistency_jax import InputError
from protomf_jax import load_dataset
from tests.logs import EVENTS, HEADER, ROWS, events, text


@pytest.mark.parametrize(
    "content",
    [
        *(text(separator) for separator in (",", "\t", ";", "::", "|", " ", ", ")),
        text(end="\r\n"),
        text(end="\r"),
        "# " + text(" "),
        "Customer,Acme,Product,Radio\n,,,\n" + text(),
        text(" ", [f'"{n}"' for n in HEADER], [(f'"{n}"', *row) for n, row in enumerate(ROWS)]),
        text(end=",\n"),
        text("   ", end=" \n"),
        text(rows=ROWS[:1], end="\r\n") + " \t\n" + text(rows=ROWS[1:]),
        "sep=;\nUser,item\n" + text(";"),
        text(end="\n\n"),
        text() + ",,,\n",
        text(rows=ROWS[:1]) + text(rows=ROWS[1:]),
        "\ufeff" + text(rows=ROWS[:1]) + "\ufeff" + text(rows=ROWS[1:]),
        "\ufeff" + text(),
        "user item pairs\n\n" + text(),
        "Export of plays,,,\n" + text(),
        text(header=("User ID", "MOVIE_ID", "Rating", "TimeStamp")),
        text("\t", ("user_id:token", "item_id:token", "rating:float", "timestamp:float")),
        text(";").replace("3.5", "3,5"),
        text(rows=[(*row[:3], f"2024-01-{row[3]} 08:00:00") for row in ROWS]),
        text(rows=[[f'"{field}"' for field in row] for row in ROWS]),
    ],
)
def test_files_as_people_save_them_give_the_same_events(save, content):
    assert events(load_dataset(save(content), min_rating=3.5)) == EVENTS


def test_repeats_are_merged_and_every_dropped_row_is_counted(save):
    rows = [*ROWS, ("7", "NA", "5", "40"), ("8", "rare", "5", "50")]
    dataset = load_dataset(save(text(rows=rows)), min_rating=4, min_item=2)
    assert events(dataset) == [("7", "NA"), ("007", "NA")]
    dropped = {"low rating": 1, "repeated pair": 1, "rare user or item": 1}
    assert dataset.interactions.dropped == dropped


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", {}, "is empty"),
        (text(rows=[]), {}, "no rows"),
        (text()[:-8], {}, "line 4 has 2 fields, not 4.*`skip_bad_rows=True`"),
        (text().replace("item_id", "thing"), {}, "`item_column`"),
        (text(), {"time_column": "timestmp"}, "Did you mean 'timestamp'"),
        (text().replace("3.5", "good"), {"min_rating": 1}, "line 4: column 'rating' holds 'good'"),
        (text(end="\n\n").replace("007", ""), {}, "line 3: column 'user_id' holds ''"),
        (text().replace("30\n", "01/02/2024\n"), {}, "line 2: .*'01/02/2024'"),
        (text().replace("30\n", "May\n"), {}, "`time_column='none'`"),
        ("user,item,rated_at,order_date\na,1,2,3\n", {}, "could each be the time"),
        ("user_id,song,artist_id\na,1,2\n", {}, "'song' and 'artist_id' .* `item_column`"),
        (text(), {"user_column": "item_id"}, "'item_id' cannot be both"),
        (text(), {"rating_column": "plays"}, "Unknown column 'plays'"),
        (text(), {"min_user": -3}, "`min_user` must be 0 or more, not -3"),
        (text(), {"min_item": -1}, "`min_item` must be"),
        (
            'user,item,title\na,1,"Weird Al\nb,2,foo\nc,3,12"\nd,4,x\n',
            {},
            "line 2 has a quote.*Weird Al",
        ),
        ('user;item;x\r\na;1;x\r\n\r\nb;2;"Al\r\nc;3;12"\r\n', {}, "line 4 has a quote"),
        (text() + text().replace("007", ""), {}, "line 6: column 'user_id' holds ''"),
        ("title\n\n" + text().replace("3.5", "3,5"), {}, "line 6 has 5 fields"),
        ('user,item,title\na,1,x\nb,2,"The cu', {}, "line 3 has a quote that is not closed"),
        ("user,item,time\na,1,978300760\nb,2,9783", {}, "line 3: .*'9783'.* cut short"),
        ('user,item,plays\na,1,"1,234"\n', {"min_rating": 1}, "'1,234'.* decimal or group"),
        ("user_id,userId,item\na,b,1\n", {}, "'user_id' and 'userId' .* `user_column`"),
        ("a,b\n", {"columns": "user,item,time"}, "names 3 columns"),
        (text(), {"encoding": "utf-9"}, "Unknown encoding 'utf-9'"),
        ("1,2,5,978300760\n", {}, "give `columns`"),
        ("1 2 5 978300760\n2 2 4 978300761\n", {}, "give `columns`"),
        ('user, item, x\n1, 1, "Al\n2, 1, a, b\n3, 1, 12"\n4, 1, x\n', {}, "line 2 has a quote"),
        ("user,items\na,[0 1 ... 9]\n", {}, "line 2: .*NumPy shortens"),
        (text(), {"min_rating": 6}, r"3 .low rating.*`min_rating`"),
        (text(), {"min_user": 3}, "Lower `min_user`"),
        (text(), {"group_by": "country"}, "needs an `item_file`"),
    ],
)
def test_bad_input_is_named(save, content, options, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(save(content), **options)


@pytest.mark.parametrize(
    ("names", "has_times"),
    [
        ("unix_timestamp rated_at event_timestamp timestamp_ms order_date unixReviewTime", True),
        ("watched_at play_date CLICK_TIME:float", True),
        ("play_time watchTime birth_date release_date time_zone runtime update format at", False),
    ],
)
def test_only_the_time_of_an_event_orders_the_events(save, names, has_times):
    for name in names.split():
        found = load_dataset(save(f"user,item,{name}\na,1,3\n")).interactions
        assert found.has_times == has_times, name


def test_times_can_be_ignored(save):
    log = save(text().replace("30\n", "May\n"))
    assert not load_dataset(log, time_column="none").interactions.has_times


@pytest.mark.parametrize(
    "content",
    [
        'user,item,review\na,1,"Good\n\nbut long"\nb,2,x\n',
        'user,item,review\na,1,"Good\nfast, funny, short"\nb,2,x\n',
        'user\titem\treview\na\t1\t"Good\nbut long"\nb\t2\tx\n',
        'user,item,title\na,1,"Weird Al" Yankovic\nb,2,"Cats, The"\n',
        "user,item,date\na,1,12/25/2023\nb,2,1/2/2024",
        'user|item|title|review\na|1| "x" |"Good\nbut long" \nb|2|x|x\n',
        pytest.param(f'user,item,review\na,1,"{"x" * 2**18}\ny"\nb,2,x\n', id="long field"),
        'review,user,item\n"Good\nbut long",a,1\nx,b,2\n',
    ],
)
def test_awkward_fields_lose_no_row(save, content):
    assert events(load_dataset(save(content))) == [("a", "1"), ("b", "2")]


@pytest.mark.parametrize(
    ("log_header", "item_header"),
    [
        ("item_id,x", "id,artist_id"),
        ("track,x", "track_id,id"),
        ("track_id,track", "track_id,artist"),
    ],
)
def test_an_item_file_joins_on_the_items_own_id(save, log_header, item_header):
    items = save(f"{item_header},group\n1,2,US\n2,1,GB\n", "items.csv")
    groups = load_dataset(save(f"user,{log_header}\na,1,x\n"), item_file=items).groups
    assert groups.names == ("US",)


def test_artists_are_not_joined_to_a_file_of_tracks(save):
    with pytest.raises(InputError, match="`item_file_id`"):
        load_dataset(
            save("user,artist_id\na,1\n"), item_file=save("track_id,group\n1,A\n", "t.csv")
        )


def test_items_without_a_group_are_counted_and_some_must_have_one(save):
    log = save("user,item\na,1\na,2\na,3\n")
    items = save("item,group,country\n1,A|B,\n2,,\n9,C,BR\n", "items.csv")
    assert load_dataset(log, item_file=items).groups.items_without_group == 2
    with pytest.raises(InputError, match="'country' gives none of the 3 items a group"):
        load_dataset(log, item_file=items, group_by="country")


def test_a_movielens_folder_needs_genres_only_if_asked_for_them(save):
    save("userId,movieId,rating,timestamp\n1,1,5,1\n", "ratings.csv")
    folder = save("movieId,title\n1,Heat\n", "movies.csv").parent
    dataset = load_dataset(folder, min_user=1, min_item=1)
    assert (dataset.groups, dataset.titles) == (None, ("Heat",))
    with pytest.raises(InputError, match="Unknown column 'genres'"):
        load_dataset(folder, min_user=1, min_item=1, group_by="genres")


def test_a_movielens_folder_keeps_awkward_titles_whole(save):
    titles = ["Amélie (2001)", "Alien: Resurrection", '"Great Performances" Cats, The']
    save("".join(f"{u}::{i}::5::{i}\n" for u in range(5) for i in range(3)), "ratings.dat")
    movies = "".join(f"{i}::{title}::War|Drama\n" for i, title in enumerate(titles))
    dataset = load_dataset(save(movies, "movies.dat", "latin-1").parent, min_user=1)
    assert dataset.titles == tuple(titles)
    assert dataset.groups.names == ("Drama", "War")
    assert dataset.groups.membership.toarray().all()


def test_an_item_file_keeps_the_country_na_and_a_leading_quote(save):
    items = save('item_id\ttitle\tcountry\nNA\t"Heroes\tNA\n4294967301\tb\tBR\n', "items.tsv")
    dataset = load_dataset(save(text()), item_file=items, group_by="Country")
    assert (dataset.titles, dataset.groups.names) == (('"Heroes', "b"), ("BR", "NA"))
    np.testing.assert_array_equal(dataset.groups.membership.toarray(), [[0, 1], [1, 0]])


def test_bad_rows_are_skipped_only_on_request_and_counted(save):
    log = save(text() + "9,x\n,x,5,1\n9,x,5,soon\n9,x,good,1\n9,x,5,1,extra\n")
    dataset = load_dataset(log, min_rating=1, skip_bad_rows=True)
    assert events(dataset) == EVENTS
    assert (dataset.interactions.dropped["bad row"], dataset.sources[0]["rows"]) == (5, 8)


def test_skipping_an_open_quote_keeps_the_rows_after_it(save):
    found = load_dataset(save('user,item\na,1\nc,"3\nb,2\n'), skip_bad_rows=True)
    assert (events(found), found.interactions.dropped["bad row"]) == ([("a", "1"), ("b", "2")], 1)


@pytest.mark.parametrize("last", ['u,"7"', 'u,"7" ', "u, 7", "u,007"])
def test_a_file_of_many_pieces_keeps_its_rows_and_line_numbers(save, monkeypatch, last):
    monkeypatch.setattr("consistency_jax.common.tabular.files._CHUNK", 16)
    content = "Title\nuser,item\n" + "".join(f"u,{n}\n\n" for n in range(10, 30)) + last
    items = [*map(str, range(10, 30)), last[2:].strip('" ')]
    assert events(load_dataset(save(content), time_column="order")) == [("u", n) for n in items]
    with pytest.raises(InputError, match="line 44: column 'item' holds ''"):
        load_dataset(save(f"{content}\nu,\n"))


@pytest.mark.parametrize(
    ("values", "kept"),
    [
        (["1,234", "0,5", "2"], "c"),
        (["1,234", "1,000,000", "1"], "ab"),
        (["1.234,5", "1,5", "1 500"], "ac"),
    ],
)
def test_a_whole_column_decides_what_its_commas_mean(save, values, kept):
    log = save(text(";", ("user", "item", "rating"), zip("abc", "xyz", values, strict=True)))
    assert load_dataset(log, min_rating=2).interactions.user_ids == tuple(kept)


def test_names_never_become_sql_or_patterns(save):
    column = "x'); DROP TABLE fields; --\""
    save(text(), "a1'$1.csv")
    log = save(f"user\t{column}\na\t1\n", "a[1]'$1.csv")
    assert events(load_dataset(log, item_column=column)) == [("a", "1")]


def test_a_log_that_cannot_fit_in_memory_is_refused(save, monkeypatch):
    monkeypatch.setattr("consistency_jax.common.tabular.limits._MOST_ROWS", 2)
    with pytest.raises(InputError, match=r"about 3 rows .* limit is 2"):
        load_dataset(save(text()))
