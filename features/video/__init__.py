"""From videos and images to samples. Most of it needs the `video` extra.

`media` finds and decodes files, `pictures` makes each frame upright RGB, and `detections` reads boxes.
`features` then makes samples, with the embeddings of the `encoder`. `dataset` takes whole files through these steps.
"""
