"""The usual recipe: eager PyTorch on 256 px windows with 64 px of overlap. Run by predict.py."""

import sys

import numpy as np
import torch

from cropcube import cube, models

WINDOW, STRIDE, ROWS_READ = 256, 192, 1024


@torch.inference_mode()
def main(folder: str, path: str, out: str) -> None:
    run, dataset = models.load(folder), cube.open(path)
    features = dataset["features"].sel(time=dataset.time.dt.month.isin(run.card.months))
    height, width = features.shape[-2:]
    ramp = np.minimum(np.arange(WINDOW), np.arange(WINDOW)[::-1]) + 1
    scores = np.zeros((len(run.card.classes), height, width), np.float32)
    first, held = 0, np.empty((0, 0))
    for top in [*range(0, height - WINDOW, STRIDE), height - WINDOW]:
        if top + WINDOW > first + held.shape[-2]:
            first, held = top, features[..., top : top + ROWS_READ, :].values
        strip = torch.from_numpy(held[..., top - first : top - first + WINDOW, :])
        strip = ((strip - run.standardise.mean) * run.standardise.scale).nan_to_num_(0)
        for left in [*range(0, width - WINDOW, STRIDE), width - WINDOW]:
            found = run.network(strip[None, ..., left : left + WINDOW].contiguous())[0].softmax(0)
            scores[:, top : top + WINDOW, left : left + WINDOW] += found.numpy() * np.outer(
                ramp, ramp
            )
    classes = dataset["sar_count"][0].copy(data=scores.argmax(0).astype(np.uint8))
    classes.rio.to_raster(out, driver="COG", compress="deflate")


if __name__ == "__main__":
    main(*sys.argv[1:])
