"""Real encoded video."""

import numpy as np
from sklearn.datasets import load_sample_image

TEMPLE, FLOWER = load_sample_image("china.jpg"), load_sample_image("flower.jpg")
HEIC = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(64)
"""How a phone's photo starts."""
# Six seconds at ten frames a second: a pan across a temple, and then across a flower.
FRAMES = [
    np.ascontiguousarray(photo[90:330, 60 + 5 * n : 380 + 5 * n]) for photo in (TEMPLE, FLOWER) for n in range(30)
]


def encode(path, codec="mpeg4", rotation=0, **options):
    import av

    path.parent.mkdir(exist_ok=True)
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, 10, width=320, height=240, bit_rate=600_000, pix_fmt="yuv420p")
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in FRAMES:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())
    return path


def closest_frame(picture):
    return int(np.argmin([np.abs(np.asarray(picture).astype(int) - frame).mean() for frame in FRAMES]))


def thermal(celsius):
    """The first frame as temperatures, from this one to three degrees more."""
    return celsius + 3 * (FRAMES[0] @ [0.299, 0.587, 0.114]) / 255
