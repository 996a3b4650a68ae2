from xml.etree import ElementTree

from cropcube import cube, models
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
