"""A pretrained image model, from Hugging Face or a folder."""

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
    """Only safetensors weights are loaded, and no code that comes with a model is run."""

    def __init__(self, model: str | Path, device: str | None = None, precision: str | None = None) -> None:
        if precision not in (None, *PRECISIONS):
            raise LabelsieveError(f"precision: choose one of {', '.join(PRECISIONS)} (got {precision!r:.80})")
        if (isinstance(model, Path) or model.startswith((".", "/"))) and not Path(model).is_dir():
            raise LabelsieveError(f"cannot load the image model {str(model)!r}: there is no such folder")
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
        """The whole picture at the model's size: the usual centre crop would cut the sides off a wide frame."""
        if self._on_gpu:
            return resized(self._torch.from_numpy(np.array(image)).to(self._device), self._side)
        return self._torch.from_numpy(np.array(image.resize((self._side, self._side), Image.Resampling.BICUBIC)))

    def embed(self, pictures: Sequence[Picture]) -> Floats:
        """(pictures, width), for at least one that was `shrunk`."""
        size = self.batch_size
        vectors = np.concatenate([self._embed(pictures[at : at + size]) for at in range(0, len(pictures), size)])
        if self.precision != "float32" and not np.isfinite(vectors).all():
            raise LabelsieveError(
                f"the image model overflows in {self.precision}; set `video.precision` or --precision to float32"
            )
        return vectors

    def _load(self, model: str | Path) -> None:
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
        """The model's own summary of a picture, or else its class token, or else the mean of its patches."""
        probe = self._torch.rand(1, 3, self._side, self._side, generator=self._torch.Generator().manual_seed(0))
        try:
            outputs = [self._run(probe) for _ in range(2)]
        except (TypeError, ValueError, AttributeError):
            raise LabelsieveError(
                f"the model {str(model)!r} needs more than a picture, so it cannot embed one"
            ) from None
        has_token = any(name.endswith(_CLASS_TOKENS) for name, _ in self._network.named_parameters())
        if self._has_pooler and getattr(outputs[0], "pooler_output", None) is not None:
            pooling = "own"
        elif not hasattr(self._network, "decoder") and getattr(outputs[0], "last_hidden_state", None) is not None:
            pooling = "token" if has_token and not self._masks else "mean"
        else:
            raise LabelsieveError(f"the model {str(model)!r} gives no embedding of a whole picture")
        if not self._torch.allclose(*(self._pooled(output, pooling) for output in outputs), atol=1e-4, equal_nan=True):
            raise LabelsieveError(f"the image model {str(model)!r} gives other features each time for one picture")
        return pooling

    def _own_name(self) -> str:
        weights = [
            xxh3_64_hexdigest(each.detach().contiguous().numpy().tobytes())
            for name, each in self._network.named_parameters()
            if self._has_pooler or "pooler" not in name
        ]
        content = repr([sorted(weights), self._side, self._mean.tolist(), self._deviation.tolist()]).encode()
        return f"{self._family}-{xxh3_64_hexdigest(content)[:8]}{'-mean' if self._pooling == 'mean' else ''}"

    def _embed(self, pictures: Sequence[Picture]) -> Floats:
        torch = self._torch
        mean, deviation = (torch.from_numpy(each).to(self._device) for each in (self._mean, self._deviation))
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


def resized(pixels: Any, side: int) -> Picture:
    """A (height, width, 3) tensor of bytes, with the filter that Pillow uses."""
    interpolate = needed("torch", "video").nn.functional.interpolate
    small = interpolate(pixels.permute(2, 0, 1)[None].float(), (side, side), mode="bicubic", antialias=True)
    return small[0].permute(1, 2, 0).round().clamp(0, 255).byte()


def _quickest_precision(torch: Any, device: Any) -> str:
    """Hardware that only emulates a short type is slower with it."""
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.get_device_capability(device) >= (8, 0) else "float16"
    if device.type == "mps":
        return "float16"
    # Older versions of PyTorch do not say.
    abilities: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)() if device.type == "cpu" else {}
    return "bfloat16" if abilities.get("avx512_bf16") or abilities.get("amx_bf16") else "float32"


def _input_of(processor: Any) -> tuple[int, Floats, Floats]:
    """The side of the model's square input, and the mean and deviation of its colours."""
    if timm := getattr(processor, "data_config", None):
        side, mean, deviation = timm["input_size"][-1], timm["mean"], timm["std"]
    else:
        size = processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size
        side, mean, deviation = size.get("height") or size["shortest_edge"], processor.image_mean, processor.image_std
    return int(side), np.array(mean, np.float32), np.array(deviation, np.float32)
