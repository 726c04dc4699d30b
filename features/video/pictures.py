"""Turns encoded pictures, Pillow images and arrays into upright RGB, alike for files, Python and the job."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ...schemas.errors import LabelsieveError
from .depth import eight_bit

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "TIFF", "GIF", "PPM")
"""Pillow reads some others by running a program."""
_HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")


class BadPicture(LabelsieveError):
    """Content that cannot be decoded as a picture."""


class HugePicture(BadPicture):
    """A picture with more pixels than may be decoded."""


@contextmanager
def opened(file: IO[bytes], most_pixels: int | None = None) -> Iterator[Image.Image]:
    """Open an encoded picture. Any failure to decode it, also within the block, raises BadPicture."""
    try:
        with Image.open(file, formats=_FORMATS) as image:
            if most_pixels and image.width * image.height > most_pixels:
                raise Image.DecompressionBombError(f"the picture has more pixels than the limit of {most_pixels:,}")
            yield image
    except Image.DecompressionBombError as error:
        raise HugePicture(f"{error!s:.100}") from None
    except UnidentifiedImageError:
        file.seek(4)
        if file.read(8).startswith(_HEIC_BRANDS):
            raise BadPicture("HEIC pictures are not read; save it as JPEG") from None
        raise BadPicture(f"not a picture in one of {', '.join(_FORMATS)}") from None
    # Pillow's decoders raise errors of many kinds on broken files.
    except Exception as error:
        raise BadPicture(f"not a whole picture ({error!s:.100})") from None


def as_image(frame: Any) -> Image.Image:
    """Return a Pillow image for one, for an array of RGB bytes, or for a (height, width) array of any numbers."""
    if isinstance(frame, Image.Image):
        return frame
    array = np.asarray(frame)
    array = array[:, :, 0] if array.shape[2:] == (1,) else array
    is_grey = array.ndim == 2 and array.dtype.kind in "biuf"
    is_colour = array.dtype == np.uint8 and array.shape[2:] in ((2,), (3,), (4,))
    if not (array.size and (is_grey or is_colour)):
        raise LabelsieveError(
            f"a frame must be (height, width, 3) RGB bytes or (height, width) numbers (got {array.dtype} {array.shape})"
        )
    return Image.fromarray(array if array.dtype in (np.uint8, bool) else array.astype(np.float32))


def orientation_of(image: Image.Image) -> int:
    """Return how EXIF says that the picture is stored, which is 1 if it is upright."""
    orientation: int = image.getexif().get(ExifTags.Base.Orientation, 1)
    return orientation


def is_deep(image: Image.Image) -> bool:
    """Return whether a pixel is one number of more than 8 bits, which plain conversion would clip to white."""
    return image.mode.startswith(("I", "F"))


def upright_rgb(image: Image.Image) -> Image.Image:
    """Return the picture as it is meant to be seen: turned as EXIF says, with white under transparent parts."""
    image.load()
    if orientation_of(image) != 1:
        image = ImageOps.exif_transpose(image)
    if is_deep(image):
        return eight_bit(np.asarray(image, np.float32))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
