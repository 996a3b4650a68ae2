"""The objectives of MAOSTFNet (equation 24) and STLRNet (equations 14 to 16).

Every loss is computed in float32, never waits for the device, and stays finite on a batch that has
no labelled pixel. Logits are shaped (batch, classes, y, x), labels and pixel weights (batch, y, x).
"""

from typing import Annotated, NamedTuple

import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from ...cube.labelling.fusion import Weight
from ...cube.legend import NO_LABEL
from ...evaluation.boundary import transitions
from ...models import Outputs


class LossWeights(BaseModel):
    """The weight of each term. A term applies only when its inputs are there."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    cross_entropy: Weight = 1.0
    dice: Weight = 0.5
    boundary: Weight = 0.2
    soft: Weight = 0.2
    distillation: Weight = 0.5
    feature: Weight = 0.1
    prototype: Weight = 0.1
    auxiliary: Weight = 0.1
    temperature: Annotated[float, Field(gt=0)] = 2.0


class Targets(NamedTuple):
    labels: Tensor
    """int64, with NO_LABEL where a pixel takes no part."""
    weights: Tensor | None = None
    soft: Tensor | None = None
    """A distribution over the classes, shaped like the logits."""


def total_loss(
    outputs: Outputs,
    targets: Targets,
    weights: LossWeights,
    class_weights: Tensor | None = None,
    teacher: Outputs | None = None,
) -> Tensor:
    """The weighted sum of every term that the outputs, targets and teacher allow."""
    logits = outputs.logits.float()
    bottleneck = outputs.bottleneck
    labels, pixel_weights, soft = targets
    loss = weights.cross_entropy * cross_entropy(logits, labels, class_weights, pixel_weights)
    if weights.dice:
        loss = loss + weights.dice * dice(logits, labels, pixel_weights)
    if weights.boundary and outputs.boundary is not None:
        loss = loss + weights.boundary * boundary_loss(outputs.boundary, labels)
    if weights.soft and soft is not None:
        loss = loss + weights.soft * soft_target(logits, soft, labels, pixel_weights)
    if weights.prototype and bottleneck is not None:
        compactness = prototype_compactness(bottleneck, labels, logits.shape[1], pixel_weights)
        loss = loss + weights.prototype * compactness
    if weights.auxiliary and outputs.auxiliary is not None:
        loss = loss + weights.auxiliary * outputs.auxiliary
    if teacher is None:
        return loss
    if weights.distillation:
        divergence = logit_distillation(logits, teacher.logits, labels, weights.temperature)
        loss = loss + weights.distillation * divergence
    if weights.feature and bottleneck is not None and teacher.bottleneck is not None:
        loss = loss + weights.feature * feature_distillation(bottleneck, teacher.bottleneck)
    return loss


def class_weights(counts: ArrayLike | Tensor) -> Tensor:
    """Inverse square roots of pixel counts: mean one over the classes present, else zero."""
    counts = torch.as_tensor(counts, dtype=torch.float64)
    present = counts > 0
    weights = torch.where(present, counts.rsqrt(), 0)
    return _ratio(weights * present.sum(), weights.sum()).float()


def cross_entropy(
    logits: Tensor,
    labels: Tensor,
    class_weights: Tensor | None = None,
    pixel_weights: Tensor | None = None,
) -> Tensor:
    """The mean over labelled pixels, each weighted by its class's weight times its own."""
    losses = F.cross_entropy(logits.float(), labels, ignore_index=NO_LABEL, reduction="none")
    weights = _labelled(labels, pixel_weights)
    if class_weights is not None:
        weights = weights * class_weights[labels.clamp_max(logits.shape[1] - 1)]
    return _mean(losses, weights)


def dice(logits: Tensor, labels: Tensor, pixel_weights: Tensor | None = None) -> Tensor:
    """One minus the soft Dice overlap of the whole batch, averaged over the classes in it."""
    weights = _labelled(labels, pixel_weights)[:, None]
    predicted = logits.float().softmax(1) * weights
    members = _one_hot(labels, logits.shape[1])
    pixels = (0, 2, 3)
    support = (members * weights).sum(pixels)
    overlap = _ratio(2 * (predicted * members).sum(pixels), predicted.sum(pixels) + support)
    return _mean(1 - overlap, support > 0)


def boundary_target(labels: Tensor) -> Tensor:
    """Transitions between classes, widened by one pixel."""
    edges = transitions(labels, labels != NO_LABEL)
    return F.max_pool2d(edges.float()[:, None], 3, stride=1, padding=1)[:, 0]


def boundary_loss(boundary_logits: Tensor, labels: Tensor) -> Tensor:
    """Binary cross entropy against `boundary_target`, over labelled pixels."""
    losses = F.binary_cross_entropy_with_logits(
        boundary_logits[:, 0].float(), boundary_target(labels), reduction="none"
    )
    return _mean(losses, _labelled(labels))


def soft_target(
    logits: Tensor, soft: Tensor, labels: Tensor, pixel_weights: Tensor | None = None
) -> Tensor:
    """Cross entropy against the sources' votes."""
    losses = -(soft * logits.float().log_softmax(1)).sum(1)
    return _mean(losses, _labelled(labels, pixel_weights))


def logit_distillation(
    logits: Tensor, teacher_logits: Tensor, labels: Tensor, temperature: float
) -> Tensor:
    """Temperature-squared KL divergence from the teacher, over labelled pixels."""
    student = (logits.float() / temperature).log_softmax(1)
    teacher = (teacher_logits.detach().float() / temperature).log_softmax(1)
    divergence = (teacher.exp() * (teacher - student)).sum(1)
    return temperature**2 * _mean(divergence, _labelled(labels))


def feature_distillation(bottleneck: Tensor, teacher_bottleneck: Tensor) -> Tensor:
    """Mean squared error over the channels that both have, at the student's resolution."""
    channels = min(bottleneck.shape[1], teacher_bottleneck.shape[1])
    student = bottleneck[:, :channels].float()
    teacher = teacher_bottleneck[:, :channels].detach().float()
    if teacher.shape != student.shape:
        teacher = F.interpolate(teacher, student.shape[2:], mode="bilinear")
    return F.mse_loss(student, teacher)


def prototype_compactness(
    bottleneck: Tensor, labels: Tensor, classes: int, pixel_weights: Tensor | None = None
) -> Tensor:
    """Squared distance of unit features from their class's weighted mean, averaged by class."""
    with torch.autocast(bottleneck.device.type, enabled=False):
        fine = torch.stack([labels.float(), _labelled(labels, pixel_weights)], 1)
        labels, weights = F.interpolate(fine, bottleneck.shape[2:]).transpose(0, 1).flatten(1)
        features = F.normalize(bottleneck.float().permute(0, 2, 3, 1).flatten(0, 2), dim=1)
        members = _one_hot(labels, classes) * (weights > 0)[:, None]
        shares = members * weights[:, None]
        prototypes = _ratio(shares.T @ features, shares.sum(0)[:, None])
        distances = (features - members @ prototypes).square().sum(1)
        counts = members.sum(0)
        return _mean(_ratio(distances @ members, counts), counts > 0)


def _labelled(labels: Tensor, pixel_weights: Tensor | None = None) -> Tensor:
    labelled = (labels != NO_LABEL).float()
    return labelled if pixel_weights is None else labelled * pixel_weights


def _one_hot(labels: Tensor, classes: int) -> Tensor:
    """Classes along axis 1; all zero where there is no label."""
    codes = torch.arange(classes, device=labels.device).view(-1, *[1] * (labels.ndim - 1))
    return (labels[:, None] == codes).float()


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return _ratio((values * weights).sum(), weights.sum())


def _ratio(total: Tensor, weight: Tensor) -> Tensor:
    """Zero, with a finite gradient, where there is no weight and so no total."""
    return total / torch.where(weight > 0, weight, 1)
