from math import log

import pytest
import torch
from pydantic import ValidationError
from pytest import approx

from cropcube import models
from cropcube.models import Outputs
from cropcube.training.dense import losses
from cropcube.training.dense.losses import LossWeights, Targets


def row(*pixels):
    """One image of one row, from a vector for each pixel."""
    return torch.tensor(pixels).T[None, :, None]


LOGITS = row([0.8, 0.2], [0.4, 0.6], [0.1, 0.9]).log()
LABELS = torch.tensor([[[0, 1, 255]]])
WEIGHTS = torch.tensor([[[1.0, 0.5, 0.7]]])


def test_class_weights_of_the_papers_training_counts():
    counts = [57_622_352, 389_962_830, 27_405_093, 439_293_453]
    assert losses.class_weights(counts).tolist() == approx([1.251, 0.481, 1.814, 0.453], abs=5e-4)


def test_absent_classes_weigh_nothing():
    assert losses.class_weights([1, 0, 9]).tolist() == approx([1.5, 0, 0.5])
    assert losses.class_weights([0, 0]).tolist() == [0, 0]


def test_cross_entropy():
    by_class = torch.tensor([1.0, 3.0])
    loss = losses.cross_entropy(LOGITS, LABELS, by_class, WEIGHTS)
    assert loss.item() == approx(-(log(0.8) + 1.5 * log(0.6)) / 2.5)
    expected = torch.nn.functional.cross_entropy(LOGITS, LABELS, by_class, ignore_index=255)
    assert losses.cross_entropy(LOGITS, LABELS, by_class).item() == approx(expected.item())


def test_dice():
    assert losses.dice(LOGITS, LABELS).item() == approx(1 - (1.6 / 2.2 + 1.2 / 1.8) / 2)
    assert losses.dice(LOGITS, LABELS, WEIGHTS).item() == approx(1 - (1.6 / 2 + 0.6 / 1) / 2)


def test_dice_leaves_out_absent_classes():
    assert losses.dice(LOGITS, torch.tensor([[[0, 0, 255]]])).item() == approx(1 - 2.4 / 3.2)


def test_boundaries_are_widened_and_skip_edges_and_unlabelled_pixels():
    labels = torch.tensor([[[0, 0, 0, 1, 1, 1, 1, 255, 2, 2]]])
    assert losses.boundary_target(labels).tolist() == [[[0, 1, 1, 1, 1, 0, 0, 0, 0, 0]]]
    loss = losses.boundary_loss(torch.full((1, 1, 1, 10), log(3)), labels)
    assert loss.item() == approx(-(4 * log(0.75) + 5 * log(0.25)) / 9)


def test_soft_target():
    soft = row([1.0, 0.0], [0.35, 0.65], [0.5, 0.5])
    expected = -(log(0.8) + 0.5 * (0.35 * log(0.4) + 0.65 * log(0.6))) / 1.5
    assert losses.soft_target(LOGITS, soft, LABELS, WEIGHTS).item() == approx(expected)


def test_logit_distillation():
    # At temperature 2, odds of 4 become odds of 2.
    teacher = row([0.5, 0.5], [0.4, 0.6], [0.9, 0.1]).log()
    divergence = 0.5 * log(0.5 / (2 / 3)) + 0.5 * log(0.5 / (1 / 3))
    loss = losses.logit_distillation(LOGITS, teacher, LABELS, temperature=2)
    assert loss.item() == approx(4 * divergence / 2, abs=1e-6)


def test_feature_distillation_resizes_and_truncates_the_teacher():
    teacher = row([1.0, 0.0, 9.0], [3.0, 0.0, 9.0])
    assert losses.feature_distillation(row([1.0, 3.0]), teacher).item() == approx((1 + 9) / 2)


def test_prototype_compactness():
    features = row([2.0, 0.0], [0.0, 5.0], [3.0, 4.0], [1.0, 1.0])
    labels = torch.tensor([[[0, 2, 0, 2, 1, 2, 255, 2]]])
    weights = torch.tensor([[[0.75, 1, 0.25, 1, 1, 1, 1, 1]]])
    # Class 0 has the prototype (0.75, 0.25); class 1 is its own; class 2 is never sampled.
    expected = ((2 * 0.25**2 + 2 * 0.75**2) / 2 + 0) / 2
    assert losses.prototype_compactness(features, labels, 3, weights).item() == approx(expected)


def test_maostfnet_has_three_terms():
    outputs = models.create("maostfnet", classes=2, width=4).outputs(torch.randn(2, 4, 16, 1, 3))
    labels = LABELS.expand(2, 1, 3)
    expected = (
        losses.cross_entropy(outputs.logits, labels)
        + 0.5 * losses.dice(outputs.logits, labels)
        + 0.2 * losses.boundary_loss(outputs.boundary, labels)
    )
    torch.testing.assert_close(losses.total_loss(outputs, Targets(labels), LossWeights()), expected)


def test_the_student_has_six_terms_and_leaves_its_teacher_alone():
    torch.manual_seed(0)
    logits, features = LOGITS.clone().requires_grad_(), torch.randn(1, 3, 1, 3)
    labels, soft, by_class = torch.tensor([[[0, 1, 1]]]), LOGITS.flip(1).exp(), torch.rand(2)
    teacher = Outputs(
        torch.randn(1, 2, 1, 3, requires_grad=True),
        bottleneck=torch.randn(1, 4, 1, 3, requires_grad=True),
    )
    expected = (
        losses.cross_entropy(logits, labels, by_class, WEIGHTS)
        + 0.5 * losses.dice(logits, labels, WEIGHTS)
        + 0.2 * losses.soft_target(logits, soft, labels, WEIGHTS)
        + 0.5 * losses.logit_distillation(logits, teacher.logits, labels, 2)
        + 0.1 * losses.feature_distillation(features, teacher.bottleneck)
        + 0.1 * losses.prototype_compactness(features, labels, 2, WEIGHTS)
    )
    student, targets = Outputs(logits, bottleneck=features), Targets(labels, WEIGHTS, soft)
    loss = losses.total_loss(student, targets, LossWeights(), by_class, teacher)
    torch.testing.assert_close(loss, expected)
    loss.backward()
    assert teacher.logits.grad is None and teacher.bottleneck.grad is None


def every_term(labels):
    torch.manual_seed(0)
    shapes = [(2, 3, 16, 16), (2, 1, 16, 16), (2, 8, 2, 2)]
    maps = [torch.randn(shape).bfloat16().requires_grad_() for shape in shapes]
    targets = Targets(labels, torch.ones_like(labels).float(), maps[0].detach().float().softmax(1))
    outputs = Outputs(*maps)
    by_class = torch.ones(3)
    return losses.total_loss(outputs, targets, LossWeights(), by_class, outputs), maps


def test_a_batch_without_labels_costs_nothing():
    loss, maps = every_term(torch.full((2, 16, 16), 255))
    loss.backward()
    assert loss.item() == 0
    assert not any(each.grad.any() for each in maps)


def test_autocast_changes_nothing():
    labels = torch.arange(512).view(2, 16, 16) % 3
    with torch.autocast("cpu", torch.bfloat16):
        mixed, _ = every_term(labels)
    assert mixed.dtype == torch.float32
    assert torch.equal(mixed, every_term(labels)[0])


def test_no_term_reads_a_value_on_the_host():
    with torch._subclasses.FakeTensorMode():  # Its tensors raise when their values are asked for.
        loss, _ = every_term(torch.zeros(2, 16, 16, dtype=torch.int64))
    assert loss.shape == ()


@pytest.mark.parametrize("settings", [{"dyce": 1}, {"dice": -1}, {"temperature": 0}])
def test_bad_weights_are_refused(settings):
    with pytest.raises(ValidationError):
        LossWeights(**settings)
