import numpy as np
import pandas as pd
import pytest

from experiments import consistency_figure_1, consistency_figure_2, consistency_figure_3


def test_inner_products_approach_the_normal_law(tmp_path):
    distances = consistency_figure_1.main(tmp_path / "1.png", quick=True)
    for law in consistency_figure_1.LAWS:
        assert distances[f"{law}, d = 64"] < distances[f"{law}, d = 2"] < 0.1
    assert (tmp_path / "1.png").is_file()


@pytest.mark.long
def test_the_three_methods_agree_at_a_thousand_items(tmp_path):
    frame = consistency_figure_2.main(tmp_path / "2.png", quick=True)
    assert (np.ptp(frame.xs("consistency", axis=1, level=1).to_numpy(), axis=1) < 0.02).all()


@pytest.mark.long
def test_uneven_lengths_fall_short_of_normal_entries(tmp_path):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(300, 32)) * rng.lognormal(0, 1, (300, 1))
    # Deezer's layout.
    columns = {"song_index": range(300), "features_svd": list(table), "$x": list(table)}
    pd.DataFrame(columns).to_parquet(path := tmp_path / "songs.parquet")
    (curves,) = consistency_figure_3.main([path], tmp_path / "3.png", quick=True, column=["$x"])
    assert (curves["the table, centred"].high < curves["normal entries"].low).all()
