"""The image encoder's time in each precision, and how near its features are to those of float32.

    python -m tools.benchmarks.encoder [--model NAME] [--device NAME]

Time is CPU time, or on any other device the time that passes.
"""

import argparse
import time

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits, load_sample_image

from labelsieve import Predictor, Sieve
from labelsieve.features.video.encoder import Encoder
from labelsieve.schemas.extraction import IMAGE_MODEL


def crops(count: int) -> list[Image.Image]:
    photos = [load_sample_image(name) for name in ("china.jpg", "flower.jpg")]
    corners = np.random.default_rng(0).integers(0, (180, 320), (count, 2))
    return [Image.fromarray(photos[n % 2][y : y + 240, x : x + 320]) for n, (y, x) in enumerate(corners)]


def changed_predictions(model: str, device: str) -> None:
    """Fit on 150 handwritten digits in float32, and predict 450 others in both precisions."""
    digits = load_digits()
    images = [Image.fromarray((each * 15).astype(np.uint8)).convert("RGB") for each in digits.images[:600]]
    encoders = (Encoder(model, device, precision) for precision in ("float32", "bfloat16"))
    exact, short = (each.embed(list(map(each.shrunk, images))) for each in encoders)
    sieve = Sieve(rate=0)
    sieve.ask(exact[:150], label=digits.target[:150].astype(str))
    one, other = (np.array(Predictor(sieve.model).predict(each[150:])) for each in (exact, short))
    truth, moved = digits.target[150:600].astype(str), np.linalg.norm(exact - short, axis=1)
    print(
        f"features differ by up to {(moved / np.linalg.norm(exact, axis=1)).max():.1%}; {(one != other).sum()} of"
        f" {len(one)} predictions change; accuracy {(one == truth).mean():.1%} and {(other == truth).mean():.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=IMAGE_MODEL)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--pictures", type=int, default=128)
    given = parser.parse_args()
    images, clock = crops(given.pictures), time.process_time if given.device == "cpu" else time.perf_counter
    print(f"the default here is {Encoder(given.model, given.device).precision}")
    results = {}
    for precision in ("float32", "bfloat16"):
        encoder = Encoder(given.model, given.device, precision)
        encoder.embed([encoder.shrunk(images[0])])
        start = clock()
        vectors = encoder.embed(list(map(encoder.shrunk, images)))
        results[precision] = seconds, units = clock() - start, vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        floor, exact = results["float32"]
        cosines = (units * exact).sum(axis=1)
        print(
            f"{precision}: {1e3 * seconds / len(images):.3g} ms a picture, {floor / seconds:.2f} × as fast, "
            f"cosine {cosines.mean():.4f} (least {cosines.min():.4f})"
        )
    changed_predictions(given.model, given.device)


if __name__ == "__main__":
    main()
