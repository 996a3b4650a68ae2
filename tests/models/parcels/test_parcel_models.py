import numpy as np
import pytest
import torch
from made_up import parcel_rows, saved
from sklearn.datasets import make_classification
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier

from cropcube.cube.parcels import read_parcels
from cropcube.cube.parcels.season import Season
from cropcube.models.parcels.blocks import Architecture, SeriesEncoding
from cropcube.models.parcels.boosting import BoostedTrees, RegressionTree, gap_filled
from cropcube.models.parcels.gcat import SummaryAttention
from cropcube.models.parcels.inference import predict
from cropcube.models.parcels.inputs import Features, Inputs
from cropcube.models.parcels.registry import MODELS, create, reads_cloud, sensors_read
from cropcube.models.parcels.whitened import WhitenedNetwork
from cropcube.training.parcels.trees import boosted_trees

SEASON, CPU = Season(2019), torch.device("cpu")
NETWORKS = [name for name in MODELS if name not in ("boosting", "ensemble")]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rows = parcel_rows(12).query("id != 0 or sensor == 's2'").query("id != 1 or sensor == 's1a'")
    return read_parcels(saved(rows, tmp_path_factory.mktemp("table") / "t.parquet"))


def made(name, table):
    table = table.only(sensors_read(name, table.series))
    inputs = Inputs.fit(table, SEASON, Features(), cloud=reads_cloud(name, table))
    torch.manual_seed(0)
    model = create(name, inputs, 3, 7, Architecture(width=16)).eval()
    for member in model.members.values():
        if isinstance(member, WhitenedNetwork):
            member.adapt(inputs.encode(table, SEASON).batch(np.arange(len(table)), CPU))
    return model, inputs


@pytest.mark.parametrize("name", NETWORKS)
def test_a_cutoff_equals_a_truncated_series_alone(name, table):
    model, inputs = made(name, table)
    days = np.array([0, 86, 150, 300])
    together = predict(model, inputs.encode(table, SEASON), days)
    assert np.isfinite(together).all()
    assert not np.allclose(together[:, 2], together[:, 3])
    for at, day in enumerate(days):
        for parcel in range(3):
            one = table.select(np.arange(12) == parcel)
            one = inputs.encode(one.between(SEASON.date_of(0), SEASON.date_of(day)), SEASON)
            # `compact` is told which periods have come; the others see only observations.
            alone = predict(model, one, np.array([day if name == "compact" else 999]))
            np.testing.assert_allclose(alone[0, 0], together[parcel, at], atol=1e-5)


@pytest.mark.parametrize("name", ["gcat", "attention", "compact"])
@pytest.mark.parametrize("sensors", [["s2"], ["s1d"], ["s2", "s1a", "s1d"]])
def test_every_weight_learns_with_any_sensors(name, sensors, table):
    model, inputs = made(name, table.only(sensors))
    batch = inputs.encode(table, SEASON).batch(np.arange(12), CPU)
    loss = model.members[name].loss
    loss(batch, torch.full((12, 2), 200.0), torch.arange(12) % 3, torch.ones(3)).backward()
    idle = [key for key, weight in model.named_parameters() if not weight.grad.abs().sum() > 0]
    # An absent modality's summary is zeros, and a softmax ignores what is added to every score.
    unused = (
        "key.bias",
        "score.bias",
        *(("query.weight", "norm.weight") if len(sensors) < 2 else ()),
    )
    assert [key for key in idle if not key.endswith(unused)] == []


def test_cross_attention_equals_torchs():
    ours, theirs = SummaryAttention(16, True), torch.nn.MultiheadAttention(16, 4, batch_first=True)
    projections = (ours.query, ours.key, ours.value)
    theirs.in_proj_weight.data = torch.cat([layer.weight for layer in projections])
    theirs.in_proj_bias.data = torch.cat([layer.bias for layer in projections])
    theirs.out_proj.weight.data = ours.out.weight
    summary, states = torch.randn(2, 1, 16), torch.randn(2, 5, 16)
    seen = torch.arange(5) < torch.tensor([[2], [5]])
    expected = ours.norm(summary + theirs(summary, states, states, key_padding_mask=~seen)[0])
    torch.testing.assert_close(
        ours(summary, SeriesEncoding(summary, states, seen[:, None])), expected
    )


def test_deviations_are_scaled_by_their_band_and_not_centred(table):
    stream, series = Inputs.fit(table, SEASON, Features()).streams["s2"], table.series["s2"]
    assert stream.columns == ("B04", "B08", "B08_std", "NDVI")
    assert stream.centre[1:3] == pytest.approx([series.values[:, 1].mean(), 0])
    assert stream.scale[1:3] == pytest.approx([series.values[:, 1].std()] * 2)


def test_log1p_backscatter_carries_its_deviation_along(tmp_path):
    pixels = np.random.default_rng(0).normal(np.linspace(-20, -6, 12), 0.5, (9999, 12))
    rows = parcel_rows(12, sensors=["s1"]).drop_duplicates("id")
    rows = rows.assign(VV=pixels.mean(0), VV_std=pixels.std(0))
    table = read_parcels(saved(rows, tmp_path / "t.parquet"))
    inputs = Inputs.fit(table, SEASON, Features(backscatter="log1p"))
    stream, values = inputs.streams["s1"], inputs.encode(table, SEASON).ragged["s1"].values[:-1]
    mean, _, deviation = (values * stream.scale + stream.centre).T
    expected = np.log1p(10 ** (pixels / 10))
    np.testing.assert_allclose([mean, deviation], [expected.mean(0), expected.std(0)], rtol=0.02)


def test_gap_filling_equals_numpys(table):
    inputs = Inputs.fit(table.only(["s2"]), SEASON, Features())
    batch, grid = (
        inputs.encode(table, SEASON).batch(np.arange(12), CPU),
        torch.arange(60.0, 220, 10),
    )
    filled = gap_filled(batch, grid, torch.full((12,), 180.0)).view(12, len(grid), -1)
    values, days, _ = (part[2] for part in batch["s2"])
    expected = np.interp(grid, days[days <= 180], values[days <= 180, 1])
    np.testing.assert_allclose(filled[2, :, 1], expected, atol=1e-6)
    assert not filled[1].any()


@pytest.mark.parametrize("classes", [2, 4])
def test_saved_trees_equal_scikit_learns(classes):
    random = np.random.default_rng(0)
    features = random.normal(size=(3000, 6)).round(1).astype(np.float32)
    labels = (features[:, :classes] + random.normal(size=(3000, classes))).argmax(1)
    fitted = GradientBoostingClassifier(
        n_estimators=3, learning_rate=1, init="zero", max_depth=None, max_leaf_nodes=31
    ).fit(features, labels)
    trees = [RegressionTree.of(tree, np.inf) for tree in fitted.estimators_.ravel()]
    adopted, loaded = BoostedTrees(), BoostedTrees()
    adopted.adopt(trees, fitted.estimators_.shape[1], torch.zeros(1))
    loaded.load_state_dict(adopted.state_dict())
    features = np.vstack([features, features + np.float32(0.05)])  # Some lie on thresholds.
    ours = loaded(torch.from_numpy(features)).softmax(1)
    np.testing.assert_allclose(ours, fitted.predict_proba(features), atol=1e-5)


def test_boosting_is_as_good_as_scikit_learns_own():
    features, labels = make_classification(2000, 20, n_informative=6, n_classes=3, random_state=0)
    features = features.astype(np.float32)
    known = (features[:1000], labels[:1000])
    forest = BoostedTrees()
    forest.adopt(list(boosted_trees(*known, classes=3, rounds=40, seed=0)), 3, torch.zeros(1))
    ours = forest(torch.from_numpy(features[1000:])).argmax(1).numpy() == labels[1000:]
    peer = HistGradientBoostingClassifier(max_iter=40).fit(*known)
    assert ours.mean() > peer.score(features[1000:], labels[1000:]) - 0.02
