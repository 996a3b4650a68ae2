import io
from itertools import count
from unittest.mock import Mock
from xml.etree import ElementTree

from rich.console import Console

from cropcube import cube, models
from cropcube.cube.common import console
from cropcube.cube.labelling.labels import LabelReport


def test_a_report_is_a_table_in_which_names_stay_text(noise_cube):
    page = ElementTree.fromstring(LabelReport(name="a", pixels={"<b>=1+1</b>": 1200})._repr_html_())
    rows = [[cell.text for cell in row] for row in page.iter("tr")]
    assert rows == [["Class", "Pixels", "Share"], ["<b>=1+1</b>", "1,200", "100.0%"]]
    page = ElementTree.fromstring(cube.info(noise_cube)._repr_html_())
    assert "<b>=1+1</b>" in "".join(page.itertext()) and not list(page.iter("b"))


def test_a_run_shows_its_card_and_not_its_layers(trained_run):
    run = models.load(trained_run)
    page = ElementTree.fromstring(run._repr_html_())
    assert ["Classes", "rice, maize, soybean, other"] in [
        [c.text for c in r] for r in page.iter("tr")
    ]
    assert repr(run).startswith("maostfnet, ") and "Conv2d" not in repr(run)


def test_a_wide_table_continues_below_and_breaks_no_figure():
    cell, header = "+0.371 [+0.318, +0.426]", ["Row", "Fold", *"abcde"]
    terminal = Console(width=80, file=io.StringIO())
    terminal.print(console.table(header, [["Contrastive bridge", 2, *[cell] * 5]], names=2))
    lines = terminal.file.getvalue().splitlines()
    assert [line.count(cell) for line in lines if "Contrastive bridge   2" in line] == [2, 2, 1]
    assert max(map(len, lines)) <= 80


def test_a_notebook_gets_a_bar_only_for_slow_work_and_loses_it_afterwards(monkeypatch):
    monkeypatch.setattr("IPython.display.display", display := Mock())
    monkeypatch.setattr(console.stderr, "is_jupyter", True)
    for seconds, bars in ((0.01, 0), (10, 1)):
        monkeypatch.setattr(console, "monotonic", count(0, seconds).__next__)
        with console.progress_bar("<b>", 2) as advance:
            advance(1)
            advance(1)
        assert display.call_count == bars
    assert "&lt;b&gt;: 50%" in display.call_args.args[0]["text/html"]
    assert display.return_value.update.call_args.args == ({"text/html": ""},)
