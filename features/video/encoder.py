"""A pretrained image model, from Hugging Face or a folder, that gives each picture its features."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from xxhash import xxh3_64_hexdigest

from ...schemas.arrays import Floats
from ...schemas.errors import LabelsieveError
from ...schemas.extraction import PRECISIONS
from ...schemas.extras import missing_extra, needed

_AT_ONCE = 16
_GPU_PIXELS_AT_ONCE = 128 * 224**2
_CLASS_TOKENS = ("cls_token", "class_embedding")

Picture = Any
"""A (side, side, 3) tensor of bytes on the model's device."""


class Encoder:
    """Embeds pictures with a pretrained model. The arguments are those of `VideoFeatures`.

    Only safetensors weights are loaded, and no code that comes with a model is run.
    """

    def __init__(self, model: str | Path, device: str | None = None, precision: str | None = None) -> None:
        _check_arguments(model, precision)
        torch = self._torch = needed("torch", "video")
        try:
            self._load(model)
            self.name = self._own_name()
            """Follows the weights, since a model's name or folder can come to hold others."""
            self._device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
            self.precision = precision or _quickest_precision(torch, self._device)
            self._network.to(self._device, getattr(torch, self.precision))
        except ImportError:
            raise missing_extra(f"the image model {str(model)!r}", "video") from None
        except (OSError, ValueError, RuntimeError, AttributeError, AssertionError) as error:
            cause = re.split(r"\n|\. ", str(error).strip())[0]
            raise LabelsieveError(f"cannot load the image model {str(model)!r}: {cause:.300}") from None
        self._on_gpu = self._device.type == "cuda"
        self.batch_size = max(_GPU_PIXELS_AT_ONCE // self._side**2 if self._on_gpu else 0, _AT_ONCE)

    def shrunk(self, image: Image.Image) -> Picture:
        """Return the whole picture at the model's size. The usual centre crop would cut the sides off a wide frame."""
        if self._on_gpu:
            return resized(self._torch.from_numpy(np.array(image)).to(self._device), self._side)
        return self._torch.from_numpy(np.array(image.resize((self._side, self._side), Image.Resampling.BICUBIC)))

    def embed(self, pictures: Sequence[Picture]) -> Floats:
        """Return the (pictures, features) embeddings of at least one picture that was `shrunk`."""
        size = self.batch_size
        vectors = np.concatenate([self._embed(pictures[at : at + size]) for at in range(0, len(pictures), size)])
        if self.precision != "float32" and not np.isfinite(vectors).all():
            raise LabelsieveError(
                f"the image model overflows in {self.precision}; set `video.precision` or --precision to float32"
            )
        return vectors

    def _load(self, model: str | Path) -> None:
        """Load the network, and find the size and scale of its input and how its output is pooled."""
        transformers = needed("transformers", "video")
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        processor = transformers.AutoImageProcessor.from_pretrained(model, trust_remote_code=False)
        network, loaded = transformers.AutoModel.from_pretrained(
            model, trust_remote_code=False, use_safetensors=True, dtype="float32", output_loading_info=True
        )
        # Weights that a checkpoint lacks are drawn at random. A classifier's has no pooling layer, and needs none.
        if any("pooler" not in name for name in loaded["missing_keys"]):
            raise LabelsieveError(f"the image model {str(model)!r} lacks some of its weights")
        self._side, self._mean, self._deviation = _input_of(processor)
        self._family = getattr(network.config, "architecture", network.config.model_type)
        self._network = getattr(network, "vision_model", network).eval()
        self._has_pooler = not loaded["missing_keys"]
        # A masked autoencoder hides most patches at random, also outside training.
        self._masks = network.config.model_type == "vit_mae"
        if self._masks:
            network.config.mask_ratio = 0.0
        self._pooling = self._pooling_of(model)

    def _pooling_of(self, model: str | Path) -> str:
        """Return how the model's output becomes one vector, after checking on a probe that it is the same each time."""
        probe = self._torch.rand(1, 3, self._side, self._side, generator=self._torch.Generator().manual_seed(0))
        try:
            outputs = [self._run(probe) for _ in range(2)]
        except (TypeError, ValueError, AttributeError):
            raise LabelsieveError(
                f"the model {str(model)!r} needs more than a picture, so it cannot embed one"
            ) from None
        pooling = self._best_pooling(outputs[0])
        if pooling is None:
            raise LabelsieveError(f"the model {str(model)!r} gives no embedding of a whole picture")
        if not self._torch.allclose(*(self._pooled(output, pooling) for output in outputs), atol=1e-4, equal_nan=True):
            raise LabelsieveError(f"the image model {str(model)!r} gives other features each time for one picture")
        return pooling

    def _best_pooling(self, output: Any) -> str | None:
        """Return "own" for the model's summary of a picture, else "token" for its class token, else "mean" or None."""
        if self._has_pooler and getattr(output, "pooler_output", None) is not None:
            return "own"
        if hasattr(self._network, "decoder") or getattr(output, "last_hidden_state", None) is None:
            return None
        has_token = any(name.endswith(_CLASS_TOKENS) for name, _ in self._network.named_parameters())
        return "token" if has_token and not self._masks else "mean"

    def _own_name(self) -> str:
        """Return the extractor's name: the model's family, and a hash of its weights and input."""
        weights = [
            xxh3_64_hexdigest(parameter.detach().contiguous().numpy().tobytes())
            for name, parameter in self._network.named_parameters()
            if self._has_pooler or "pooler" not in name
        ]
        content = repr([sorted(weights), self._side, self._mean.tolist(), self._deviation.tolist()]).encode()
        return f"{self._family}-{xxh3_64_hexdigest(content)[:8]}{'-mean' if self._pooling == 'mean' else ''}"

    def _embed(self, pictures: Sequence[Picture]) -> Floats:
        torch = self._torch
        mean, deviation = (torch.from_numpy(array).to(self._device) for array in (self._mean, self._deviation))
        pixels = (torch.stack(list(pictures)).to(self._device).float() / 255 - mean) / deviation
        output = self._run(pixels.to(getattr(torch, self.precision)).permute(0, 3, 1, 2))
        return np.asarray(self._pooled(output, self._pooling).cpu().numpy(), np.float32)

    def _run(self, batch: Any) -> Any:
        inputs = {"pixel_values": batch}
        if self._masks:
            # It also shuffles the patches by this noise.
            patches = (self._side // self._network.config.patch_size) ** 2
            inputs["noise"] = self._torch.arange(patches, device=batch.device).expand(len(batch), -1)
        with self._torch.inference_mode():
            return self._network(**inputs)

    def _pooled(self, output: Any, pooling: str) -> Any:
        if pooling == "own":
            return output.pooler_output.flatten(1).float()
        states = output.last_hidden_state.float()
        if pooling == "token":
            return states[:, 0]
        # Maps are (pictures, width, rows, columns), and tokens (pictures, tokens, width).
        return states.mean((2, 3)) if states.ndim == 4 else states[:, int(self._masks) :].mean(1)


def _check_arguments(model: str | Path, precision: str | None) -> None:
    if precision not in (None, *PRECISIONS):
        raise LabelsieveError(f"precision: choose one of {', '.join(PRECISIONS)} (got {precision!r:.80})")
    is_path = isinstance(model, Path) or model.startswith((".", "/"))
    if is_path and not Path(model).is_dir():
        raise LabelsieveError(f"cannot load the image model {str(model)!r}: there is no such folder")


def resized(pixels: Any, side: int) -> Picture:
    """Return a (height, width, 3) tensor of bytes at (side, side, 3), with the filter that Pillow uses."""
    interpolate = needed("torch", "video").nn.functional.interpolate
    small = interpolate(pixels.permute(2, 0, 1)[None].float(), (side, side), mode="bicubic", antialias=True)
    return small[0].permute(1, 2, 0).round().clamp(0, 255).byte()


def _quickest_precision(torch: Any, device: Any) -> str:
    """Return the shortest float type that the device has. Hardware that only emulates one is slower with it."""
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.get_device_capability(device) >= (8, 0) else "float16"
    if device.type == "mps":
        return "float16"
    # Older versions of PyTorch do not say.
    abilities: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)() if device.type == "cpu" else {}
    return "bfloat16" if abilities.get("avx512_bf16") or abilities.get("amx_bf16") else "float32"


def _input_of(processor: Any) -> tuple[int, Floats, Floats]:
    """Return the side of the model's square input, and the mean and deviation of its colours."""
    if timm := getattr(processor, "data_config", None):
        side, mean, deviation = timm["input_size"][-1], timm["mean"], timm["std"]
    else:
        size = processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size
        side, mean, deviation = size.get("height") or size["shortest_edge"], processor.image_mean, processor.image_std
    return int(side), np.array(mean, np.float32), np.array(deviation, np.float32)
