"""The picture of the ratios, from made-up tables."""

import pytest

from benchmarks import figure

HEADER = "problem,n,sampler,ESS/s,converged\n"


@pytest.fixture
def files(tmp_path):
    tables = [
        "well,8,pathspace,100,1/1\nwell,8,slow,1,0/1\nwell,8,fast,10,1/1\n",
        "well,8,pathspace,50,1/1\nwell,8,fastest,8,1/1\nhard,8,pathspace,9,1/1\nhard,8,late,,0/1\n",
    ]
    for k, table in enumerate(tables):
        (tmp_path / f"{k}.csv").write_text(HEADER + table)
    return sorted(tmp_path.iterdir())


def test_a_ratio_is_taken_within_one_run(files):
    best = figure.best_peers([figure.read_table(path) for path in files]).dropna()
    assert best[["sampler", "ratio"]].to_numpy().tolist() == [["fastest", 6.25]]


def test_a_case_without_a_score_is_named_and_left_out(files, tmp_path, capsys):
    figure.main([*map(str, files), "--output", str(tmp_path / "speed.png")])
    assert "hard is left out" in capsys.readouterr().out
    assert (tmp_path / "speed.png").stat().st_size


@pytest.mark.parametrize(
    ("text", "message"), [("t,y\n1,2\n", "no column"), (HEADER + "a,8,pathspace,1,1/1", "no case")]
)
def test_a_table_without_ratios_is_refused(text, message, tmp_path, capsys):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(SystemExit):
        figure.main([str(tmp_path / "table.csv"), "--output", str(tmp_path / "speed.png")])
    assert message in capsys.readouterr().err
