"""`rbi plot` and `rbi report` on a study that has really run, and the report in a browser."""

import pytest

from tests.support import commands
from tests.support.browser import browser_page
from tests.support.stored_runs import add_run

STUDY = """\
preset = "quick"  # </pre><script>alert(1)</script>
games = "CartPole-v1"
algorithms = "dqn"
seeds = 2
[settings]
steps = 64
eval = { episodes = 1, workers = 0 }
[variants]
short = { n_step = 1 }
long = { n_step = 7 }
"""


@pytest.mark.slow
def test_a_study_file_selects_its_runs_and_the_report_says_how_to_repeat_them(tmp_path, capsys):
    (study := tmp_path / "n step.toml").write_text('name = "steps"\n' + STUDY)
    assert commands.rbi(f"plot '{study}'") == 2
    assert "Start them with `rbi sweep`" in capsys.readouterr().err
    add_run("CartPole-v1", "dqn", 0, [1], "other")
    for variant, n_step in (("short", 1), ("long", 7)):
        options = f"--preset quick --serial --steps 64 --seed 0 --set n_step={n_step}"
        assert commands.rbi(f"train dqn steps-{variant} CartPole-v1 {options}") == 0
    capsys.readouterr()

    assert commands.rbi(f"plot '{study}' -o {tmp_path}/a.pdf") == 0
    assert commands.rbi(f"report '{study}' -o {tmp_path}/a.html") == 0

    output, page = capsys.readouterr(), (tmp_path / "a.html").read_text()
    assert [line.split()[1:4] for line in output.out.splitlines()[1:3]] == [
        ["dqn,", "long", "1"],
        ["dqn,", "short", "1"],
    ]
    assert "2 of the study's 4 runs have not started" in output.err
    assert b"/Type3" not in (tmp_path / "a.pdf").read_bytes()
    assert "<tr><td>n_step</td><td>7</td><td>1</td></tr>" in page
    assert f"rbi sweep &#39;{study}&#39;\nrbi report" in page and "<td>torch</td>" in page
    assert "<script" not in page and "&lt;/pre&gt;&lt;script&gt;" in page


def test_one_run_has_a_report(tmp_path):
    add_run("CartPole-v1", "ppo", 0, [1])
    assert commands.rbi(f"report -o {tmp_path}/a.html") == 0
    page = (tmp_path / "a.html").read_text()
    assert "agree in every setting" in page and "rbi train ppo demo CartPole-v1 --config" in page


@pytest.mark.slow
def test_the_report_loads_nothing_and_shows_a_users_text_as_text(tmp_path):
    text = "<img src=x onerror=alert(1)> & {{ 7*7 }} é"
    for seed, game, algorithm in [
        (s, g, a) for s in range(3) for g in ("pong", "qbert") for a in (text, "ppo")
    ]:
        add_run(game, algorithm, seed, [0, seed], note=algorithm)
    assert commands.rbi(f"report --normalise -o {tmp_path}/a.html") == 0
    with browser_page() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "a.html").as_uri())
        assert page.evaluate("[...document.images].map(one => one.naturalWidth > 0)") == [True] * 5
        assert text in page.locator("td").all_inner_texts()
    assert [url for url in requests if not url.startswith("data:")] == [
        (tmp_path / "a.html").as_uri()
    ]
