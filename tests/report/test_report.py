"""`stoker report`: that the page says what the run's files do."""

import fcntl
import json
import os
import random

import pytest
from cli.small_run import small_run, snapshot
from made_up_runs import GIB, entry, start, step_line, write_full_run, write_run
from read_page import Page


@pytest.fixture
def report(stoker, tmp_path):
    def page_of(*runs):
        stoker("report", *runs, out=tmp_path / "page.html")
        return Page(tmp_path / "page.html")

    return page_of


def plain_steps(count):
    return [step_line(step) for step in range(1, count + 1)]


def assert_follows(line, expected):
    """To a pixel or so."""
    assert len(line) == len(expected)
    for axis in (0, 1):
        values = [point[axis] for point in expected]
        assert [point[axis] for point in line] == pytest.approx(values, abs=0.005 * max(values))


def test_the_page_of_a_real_run_has_its_numbers(stoker, tmp_path):
    run = small_run(tmp_path, steps=30, val_fraction=0.2, eval_every=10)
    summary = stoker.json("train", **run)
    assert stoker.json("report", run["out"]) == {"report": str(run["out"] / "report.html")}
    page = Page(run["out"] / "report.html")
    metrics = stoker.metrics(run["out"])

    assert page.headline == "run: finished, after 30 steps"
    assert "goes without" not in page.text
    assert page.tiles["Loss"][0] == f"{summary['loss']:.4g}"
    assert page.tiles["Validation loss"][0] == f"{summary['val_loss']:.4g}"
    assert (page.facts["lr"], page.facts["seq-len"]) == ("0.01", "16")
    lines = [*page.charts["Loss"].shapes("polyline"), *page.charts["Learning rate"].shapes("polyline")]
    lines += page.charts["Gradient norm"].shapes("polyline")
    for line, name in zip(lines, ["loss", "val_loss", "lr", "grad_norm"], strict=True):
        assert_follows(line, [(step["step"], step[name]) for step in metrics if name in step])

    (run["out"] / "monitor.jsonl").unlink(missing_ok=True)
    stoker("report", run["out"])
    older = Page(run["out"] / "report.html")
    assert (older.headline, older.tiles["Loss"]) == (page.headline, page.tiles["Loss"])
    assert "recorded neither power nor prices" in older.text


def test_a_long_run_stays_small_and_keeps_a_spike_of_one_step(report, tmp_path):
    losses = {77_777: 9.0, 20_001: 1.0, 50_000: None}
    page = report(write_run(tmp_path / "run", ({"step": n, "loss": losses.get(n, 3.0)} for n in range(1, 100_001))))
    assert len(page.source) < 50_000
    [band] = page.charts["Loss"].shapes("polygon")
    for pick, step in [(max, 77_777), (min, 20_001)]:
        x, y = pick(band, key=lambda corner: corner[1])
        assert (x, y) == (pytest.approx(step, abs=400), pytest.approx(losses[step], abs=0.02))
    assert page.charts["Loss"].faults() == [pytest.approx(50_000, abs=200)]
    assert page.notes == ["Warning: 1 step had no finite loss. Step 50,000."]


def test_a_loss_that_is_lost_does_not_show_the_last_good_one(report, tmp_path):
    lost = step_line(4, loss=None, grad_norm=None, val_loss=None, skipped=True)
    page = report(write_run(tmp_path / "run", [step_line(1), step_line(2, val_loss=3.5), step_line(3), lost]))
    assert page.tiles["Loss"][0] == page.tiles["Validation loss"][0] == "-"
    assert "last not finite" in page.charts["Loss"].caption
    assert "Note: 1 step made no update. Step 4." in page.notes


def test_energy_and_cost_add_up_over_restarts_each_at_its_own_rates(report, tmp_path):
    monitor = [
        start(0, 100),
        entry("reading", 30, seconds=3600, watts=4000),
        entry("reading", 60, seconds=7200, watts=5000),
        start(50, 100, ranks=4, price=2),
        entry("reading", 100, seconds=3600),
    ]
    page = report(write_run(tmp_path / "run", plain_steps(100), monitor, {"steps": 100}))
    assert page.rows["Time running"][0] == "3.00 hours"
    assert page.rows["Device-hours"][0] == "20"
    assert page.rows["Energy, devices"] == ["11.8 kWh", "measured for 67% of the time, else assumed: 700 W each"]
    assert page.rows["Energy, hosts"][0] == "5.00 kWh"
    assert page.rows["Energy in all"][0] == "20.2 kWh"
    assert page.rows["Electricity"][0] == "$2.02"
    assert page.rows["Rent"][0] == "$56.00"


def test_the_forecast_goes_at_the_pace_of_the_readings_and_no_price_is_not_zero(report, tmp_path):
    readings = [entry("reading", step, seconds=144 * step, watts=4000, device_bytes=42 * GIB) for step in (5, 25)]
    page = report(write_run(tmp_path / "run", plain_steps(25), [start(0, 100, price=None), *readings]))
    assert page.tiles["Time left"][0] == "3.00 hours"
    assert page.rows["Energy, devices"] == ["4.00 kWh", "16.0 kWh", "measured"]
    assert page.rows["Rent"] == ["-", "-", "no price is known"]
    assert page.rows["Median step"] == ["1.50 s", "2.00 s", "133%"]
    assert page.rows["Tokens/s"] == ["667", "500", "75%"]
    assert page.rows["Device memory"] == ["56.0 GiB", "42.0 GiB", "75%"]


def test_ops_are_shown_longest_first_against_the_ceilings(report, tmp_path):
    ops = [
        {"op": "norm", "calls": 4, "seconds": 0.5, "planned_seconds": 0.25, "flops": 0, "bytes": 1e9},
        {"op": "gather", "calls": 1, "seconds": 1.0, "beside": True},
        {"op": "linear", "calls": 8, "seconds": 1.5, "planned_seconds": 1.0, "flops": 3e12},
    ]
    profile = entry("profile", 3, step_seconds=2.5, ops=ops, flops_ceiling=4e12, bytes_ceiling=8e9)
    page = report(write_run(tmp_path / "run", plain_steps(3), [start(0, 9), profile]))
    assert [name for name in page.rows if name in ("norm", "gather", "linear")] == ["linear", "gather", "norm"]
    assert page.rows["linear"] == ["60%", "1.50 s", "1.00 s", "8", "2.00 TFLOP/s (50%)", "-"]
    assert page.rows["norm"] == ["20%", "500 ms", "250 ms", "4", "-", "2 GB/s (25%)"]
    assert page.rows["gather"][0] == "beside"
    assert page.rows["between calls"][:2] == ["20%", "500 ms"]

    other = write_run(tmp_path / "other", plain_steps(3), [profile | {"ops": [{"op": "norm", "seconds": 0.1}]}])
    rows = report(other, tmp_path / "run").rows
    assert (rows["norm"], rows["linear"]) == (["100 ms", "500 ms"], ["-", "1.50 s"])


def test_samples_of_lost_weights_go_and_advice_is_told_once_for_each_cause(report, tmp_path):
    monitor = [start(0, 9)]
    for step in (2, 6):
        monitor += [entry("sample", step, prompt="a", text=str(step))]
        monitor += [entry("advice", step, cause="spike", text=f"Jump {step}.")]
    monitor += [start(4, 9), entry("sample", 5, prompt="a", text="5"), entry("advice", 5, cause="data", text="Wait.")]
    page = report(write_run(tmp_path / "run", plain_steps(5), monitor))
    assert page.samples == ["a5", "a2"]
    assert page.notes == ["Warning: Jump 6. At steps 6 and 2, before the last start.", "Note: Wait. At step 5."]


def test_a_run_is_running_only_while_its_folder_is_locked(report, tmp_path):
    run = write_run(tmp_path / "run", plain_steps(3), [start(0, 9)])
    lock = os.open(run, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    live = report(run)
    os.close(lock)
    ended = report(run)
    assert (live.headline, ended.headline) == ("run: running at step 3 of 9", "run: stopped at step 3 of 9")
    assert 'http-equiv="refresh"' in live.source
    assert 'http-equiv="refresh"' not in ended.source
    stopped = write_run(tmp_path / "stopped", plain_steps(3), [start(0, 9), entry("stop", 3, signal=15)])
    assert "saved and exited on signal 15" in report(stopped).text
    failed = report(write_run(tmp_path / "bad", plain_steps(3), [start(0, 9), entry("stop", 3, signal=None)]))
    assert failed.headline == "bad: failed at step 3 of 9"
    assert "saved" not in failed.text


def test_runs_are_overlaid_and_only_their_differences_listed(stoker, report, tmp_path):
    first = write_run(tmp_path / "a" / "run", [step_line(n, loss=10 - n) for n in range(1, 6)], lr=0.1)
    second = write_run(tmp_path / "b" / "run", [step_line(n, loss=8 - n / 2) for n in range(1, 11)], lr=0.2)
    stoker("report", first)
    own = (first / "report.html").read_text()
    assert "report-alone.html" in stoker("report", first, second, first).stderr
    assert (first / "report-alone.html").read_text() == own
    page = Page(first / "report.html")
    assert not (second / "report.html").exists()
    assert page.rows["setting"] == ["a/run", "b/run"]
    assert page.rows["lr"] == ["0.1", "0.2"]
    assert "seq-len" in page.facts and "seq-len" not in page.rows and "lr" not in page.facts
    one, other = page.charts["Loss"].shapes("polyline")
    assert_follows(one, [(n, 10 - n) for n in range(1, 6)])
    assert_follows(other, [(n, 8 - n / 2) for n in range(1, 11)])

    wider = write_run(tmp_path / "wider", [step_line(n, tokens=4000 * n) for n in (1, 2)], **{"batch-size": 512})
    chart = report(first, wider).charts["Loss"]
    assert (page.charts["Loss"].x_name, chart.x_name) == ("step", "tokens")
    assert_follows(chart.shapes("polyline")[1], [(4000, 3), (8000, 3)])


def test_a_torn_last_line_is_no_damage_but_one_before_it_is_named(report, tmp_path):
    run = write_run(tmp_path / "run", plain_steps(3), [start(0, 9)])
    whole = report(run).source
    for name in ("metrics.jsonl", "monitor.jsonl"):
        with open(run / name, "a") as file:
            file.write('{"step": 4, "loss": 1')
    assert report(run).source == whole
    with open(run / "metrics.jsonl", "a") as file:
        file.write("\n" + "x" * 2**21 + "\n" + json.dumps(step_line(5, loss=2.5)) + "\n")
    page = report(run)
    assert page.tiles["Loss"][0] == "2.5"
    assert page.notes == ["Warning: metrics.jsonl: line 4 and 1 more could not be read, and the report goes without."]


@pytest.mark.parametrize(
    ("name", "content", "note"),
    [
        ("run.toml", None, "There is no run.toml"),
        ("run.toml", "lr = 1\nsteps = =", "run.toml, line 2"),
        ("summary.json", '{"steps": ', "summary.json is no JSON object"),
        ("monitor.jsonl", "\0\0\0\n", "monitor.jsonl: line 1"),
    ],
)
def test_the_page_and_a_warning_say_what_it_goes_without(stoker, report, tmp_path, name, content, note):
    run = write_run(tmp_path / "run", plain_steps(3))
    (run / name).unlink(missing_ok=True)
    if content:
        (run / name).write_text(content)
    page = report(run)
    assert len(page.notes) == 1 and note in page.notes[0]
    assert len(stoker.warnings) == 1 and note in stoker.warnings[0]
    assert page.tiles["Loss"][0] == "3"


def test_a_run_before_its_first_step_has_a_page(report, tmp_path):
    assert report(write_run(tmp_path / "run", [], [start(0, 9)])).headline == "run: stopped at step 0 of 9"


def test_any_value_in_any_field_gives_a_page_of_numbers(report, tmp_path):
    full = write_full_run(tmp_path / "full", steps=100, reached=60)
    odd = [None, 0, -1, 5e-324, 1e-35, 1e39, -1e39, 1e308, 2**63, "x", [], {}, True]
    chance = random.Random(1)

    def spoiled(value):
        if isinstance(value, dict):
            return {key: chance.choice(odd) if chance.random() < 0.1 else spoiled(each) for key, each in value.items()}
        return [spoiled(each) for each in value] if isinstance(value, list) else value

    logs = [(full / name).read_text().splitlines() for name in ("metrics.jsonl", "monitor.jsonl")]
    logs = [[json.loads(line) for line in log] for log in logs]
    runs = [write_run(tmp_path / str(index), *spoiled(logs)) for index in range(60)]
    for given in [*([run] for run in runs), runs]:
        assert len(report(*given).source) < 1_000_000


def test_mistakes_are_refused_and_change_nothing(stoker, tmp_path):
    run = write_run(tmp_path / "run", plain_steps(3))
    stoker("report", run)
    other = write_run(tmp_path / "other", [])
    (other / "metrics.jsonl").write_text("step,loss\n1,3.0\n")
    before = snapshot(tmp_path)
    for words, message in [
        ([], "needs the folder of a run"),
        ([run, tmp_path / "absent"], "absent is not a folder"),
        ([tmp_path], "it has no metrics.jsonl"),
        ([run, other], "metrics.jsonl, line 1"),
        ([run, "--out", run], "is a folder"),
        ([run, "--out", tmp_path / "absent" / "page.html"], "there is no folder"),
        ([run, "--out", run / "metrics.jsonl"], "would replace a file that is no page"),
        ([run, "--lr", 1], "--lr"),
    ]:
        assert message in stoker.refusal("report", *words)
    assert snapshot(tmp_path) == before


def test_a_reader_of_the_old_page_still_gets_all_of_it(stoker, tmp_path):
    run = write_run(tmp_path / "run", plain_steps(3))
    (run / "report.html").write_text("old")
    with open(run / "report.html") as reader:
        stoker("report", run)
        assert reader.read() == "old"
    assert sorted(path.name for path in run.iterdir()) == ["metrics.jsonl", "report.html", "run.toml"]
