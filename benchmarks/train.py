"""A training step against plain eager PyTorch; on a GPU, inference too. Needs torch and NumPy."""

import copy
import statistics
import time
from collections.abc import Callable

import bare
import torch
from targets import Targets

bare.install()

from cropcube.cube.sensors import default_bands  # noqa: E402
from cropcube.models.dense.card import DenseCard  # noqa: E402
from cropcube.models.dense.layout import InputLayout  # noqa: E402
from cropcube.models.dense.run import DenseRun, channels_last  # noqa: E402
from cropcube.models.device import (  # noqa: E402
    can_compile,
    choose_device,
    has_bfloat16,
    mixed_precision,
)
from cropcube.training.dense import losses  # noqa: E402
from cropcube.training.dense.step import Step  # noqa: E402

DEVICE = choose_device()
ON_GPU = DEVICE.type == "cuda"
TILE = 1024
HALO = 72


def seconds(*calls: Callable[[], object]) -> list[float]:
    """Each call's median time. They take turns, so that a drift slows all alike."""

    def once(call: Callable[[], object]) -> float:
        started = time.perf_counter()
        call()
        torch.get_device_module(DEVICE).synchronize()
        return time.perf_counter() - started

    warm_up = 5 if ON_GPU else 2
    rounds = []
    for _ in range(warm_up + (30 if ON_GPU else 15)):
        rounds.append([once(call) for call in calls])
    return [statistics.median(each) for each in zip(*rounds[warm_up:], strict=True)]


def fresh_run(model: str) -> DenseRun:
    layout = InputLayout.of()
    unused = dict.fromkeys(("sar_convention", "split", "split_fingerprint"), "")
    card = DenseCard(
        model=model,
        classes=tuple("abcd"),
        period=layout.period,
        periods=layout.periods,
        channels=layout.channels,
        bands=default_bands(),
        pixel_metres=(10, 10),
        learned_gaps=True,
        any_months=False,
        sar_ratio="linear",
        fill="nan" if model == "compact" else "mean",
        mean=[[0.0] * 16] * 4,
        deviation=[[1.0] * 12 + [10.0] * 4] * 4,
        **unused | {"seed": 0, "sensors": (), "labels": (), "units": {}, "recipe": {}},
    )
    return DenseRun.of(card)


def counts(batch: int, side: int) -> dict[str, torch.Tensor]:
    def drawn(low: int, high: int, *shape: int) -> torch.Tensor:
        return torch.randint(low, high, (batch, *shape, side, side), device=DEVICE).short()

    return {
        "optical": drawn(100, 5000, 4, 7),
        "sar": drawn(-2500, -500, 4, 2),
        "labels": drawn(0, 4).byte(),
    }


def inputs(run: DenseRun, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    return channels_last(run.standardise(batch["optical"], batch["sar"]))


def stepper(network: torch.nn.Module, loss: Callable[[], torch.Tensor], fused: bool) -> Callable:
    optimiser = torch.optim.AdamW(network.train().parameters(), fused=fused or None)

    def step() -> torch.Tensor:
        with mixed_precision(DEVICE):
            value = loss()
        optimiser.zero_grad()
        value.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
        return value.detach()

    return step


def training(model: str, size: int, side: int, targets: Targets) -> None:
    """Our step starts from stored counts, augments and hides; the peer's features are ready."""
    run = fresh_run(model)
    batch = counts(size, side)
    plain = copy.deepcopy(run.network).to(DEVICE)
    weights = losses.LossWeights(), torch.ones(4, device=DEVICE)
    ours = Step(run.to(DEVICE), inputs, *weights, None, can_compile(DEVICE), has_bfloat16(DEVICE))
    features = run.standardise(batch["optical"], batch["sar"])
    labels = losses.Targets(batch["labels"].long())
    with torch.no_grad():
        same = run.network(inputs(run, batch))
        torch.testing.assert_close(same, plain(features), atol=1e-2, rtol=1e-2)
    our_time, their_time = seconds(
        stepper(run.network, lambda: ours(batch), True),
        stepper(plain, lambda: losses.total_loss(plain.outputs(features), labels, *weights), False),
    )
    print(f"{model}, {size} patches of {side} px: {our_time:.3f} s a step, eager {their_time:.3f}")
    targets.at_least("times faster", their_time / our_time, 2 if ON_GPU else 1.2)


@torch.inference_mode()
def inference(model: str, targets: Targets) -> None:
    """One tile with its halo, against 16 windows of which 192 px square each are new."""
    run = fresh_run(model).to(DEVICE)
    tile = counts(1, TILE + 2 * HALO)
    windows = counts(16, 256)
    plain = fresh_run(model).network.to(DEVICE)
    network = torch.compile(run.network) if can_compile(DEVICE) else run.network
    features = run.standardise(windows["optical"], windows["sar"])
    with mixed_precision(DEVICE):
        our_time, their_time = seconds(
            lambda: network(inputs(run, tile)),
            lambda: plain(features),
        )
    ours = 1e3 * our_time * (256 / TILE) ** 2
    theirs = 1e3 * their_time / 16 * (256 / 192) ** 2
    print(f"{model}: {ours:.2f} ms for 256 px square of map, eager {theirs:.2f}")
    targets.at_least("times faster", theirs / ours, 2)
    if model == "maostfnet" and "H100" in torch.cuda.get_device_name():
        targets.at_most("ms a patch", ours, 1)


def compare(targets: Targets) -> None:
    torch.backends.cudnn.benchmark = True
    batch_size, side = (16, 256) if ON_GPU else (8, 64)
    for model in ("maostfnet", "stlrnet"):
        training(model, batch_size, side, targets)
        if ON_GPU:
            inference(model, targets)


if __name__ == "__main__":
    all_targets = Targets()
    compare(all_targets)
    all_targets.exit()
