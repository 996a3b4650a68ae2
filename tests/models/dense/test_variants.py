"""MAOSTFNet's options, and the parts that can be checked against a reference."""

import json
import math

import pytest
import torch

from cropcube import models
from cropcube.cube.common.errors import CubeError
from cropcube.models.dense.contrastive_bridge import info_nce
from cropcube.models.dense.parts.attention import Attention

DEGREE_DAYS = {6: 310, 7: 720, 8: 1100, 9: 1100}
STAGES = {6: "emergence", 7: "growth", 8: "ripening", 9: "ripening"}


@pytest.fixture
def images():
    torch.manual_seed(0)
    return torch.randn(2, 4, 16, 16, 16)


def variant(**options):
    return models.create("maostfnet", width=4, **json.loads(json.dumps(options)))


@pytest.mark.parametrize(
    ("options", "absent"),
    [
        ({}, set()),
        ({"sensors": "optical"}, {"gate"}),
        ({"sensors": "sar"}, {"gate"}),
        ({"fusion": "concat"}, {"gate"}),
        ({"fusion": "fixed"}, {"gate"}),
        ({"fusion": "channel-gate"}, set()),
        ({"timing": "none"}, set()),
        ({"timing": "gdd", "month_values": DEGREE_DAYS}, set()),
        ({"timing": "stage", "month_values": STAGES}, set()),
        ({"temporal_attention": False}, set()),
        ({"boundary_head": False}, {"boundary"}),
    ],
)
def test_a_variant_uses_all_its_parameters(images, options, absent):
    network = variant(**options)
    outputs = network.outputs(images)._asdict()
    present = {field for field, value in outputs.items() if value is not None}
    assert present == {"logits", "boundary", "gate", "attention"} - absent
    sum(outputs[field].sum() for field in present).backward()
    assert all(weights.grad is not None for weights in network.parameters())


@pytest.mark.parametrize(("sensors", "used"), [("optical", range(12)), ("sar", range(12, 16))])
def test_one_sensor_ignores_the_other(images, sensors, used):
    variant(sensors=sensors)(images.requires_grad_()).square().sum().backward()
    assert images.grad.abs().sum((0, 1, 3, 4)).nonzero().flatten().tolist() == list(used)


@pytest.mark.parametrize(
    ("options", "alike"),
    [
        ({}, []),
        ({"timing": "none"}, [7, 8]),
        ({"timing": "gdd", "month_values": DEGREE_DAYS}, [8]),
        ({"timing": "stage", "month_values": STAGES}, [8]),
    ],
)
def test_which_months_pass_for_september(images, options, alike):
    network, image = variant(**options).eval(), images[:, :1]
    september = network(image, [9])
    assert [month for month in (7, 8) if torch.equal(network(image, [month]), september)] == alike


def test_without_attention_visible_months_weigh_the_same(images):
    outputs = variant(temporal_attention=False).outputs(images, visible=[True, False, True, False])
    assert outputs.attention[0, :, 0, 0].tolist() == [0.5, 0, 0.5, 0]


def test_the_gate_is_the_optical_share():
    fused, gate = variant().fusion(torch.ones(1, 4, 8, 8), torch.zeros(1, 4, 8, 8))
    assert gate.shape == (1, 1, 8, 8)
    assert torch.equal(fused, gate.expand_as(fused))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timing": "gdd"}, r"months \[6, 7, 8, 9\]"),
        ({"timing": "stage", "month_values": {6: "a", 7: "b"}}, r"months \[8, 9\]"),
        ({"timing": "gdd", "month_values": STAGES}, "must be numbers"),
        ({"month_values": STAGES}, "needs timing"),
        ({"sensors": "sar", "fusion": "concat"}, "needs both sensors"),
        ({"fusion": "sum"}, "'channel-gate'"),
    ],
)
def test_bad_variants_are_refused(options, message):
    with pytest.raises(CubeError, match=message):
        variant(**options)


def test_a_month_outside_the_table_is_refused(images):
    with pytest.raises(CubeError, match="must be among"):
        variant(timing="gdd", month_values=DEGREE_DAYS)(images, months=(5, 6, 7, 8))


def test_attention_equals_pytorchs():
    torch.manual_seed(0)
    ours, theirs = Attention(8, 2, 0), torch.nn.MultiheadAttention(8, 2, batch_first=True)
    projections = ours.query, ours.key, ours.value
    theirs.in_proj_weight.data = torch.cat([layer.weight for layer in projections])
    theirs.in_proj_bias.data = torch.cat([layer.bias for layer in projections])
    theirs.out_proj.load_state_dict(ours.merge.state_dict())
    tokens, context = torch.randn(2, 2, 4, 8)
    visible = torch.tensor([[True, False, True, True], [False, True, True, False]])
    expected, _ = theirs(tokens, context, context, key_padding_mask=~visible)
    torch.testing.assert_close(ours(tokens[:, None], context[:, None], visible)[:, 0], expected)


def test_info_nce_of_two_orthogonal_cells():
    cells = torch.eye(2)[None]
    assert info_nce(cells, 3 * cells).item() == pytest.approx(math.log1p(math.exp(-10)), abs=1e-6)
    assert info_nce(cells, cells.flip(1)).item() == pytest.approx(math.log1p(math.exp(10)))
