"""From sensor readings, video and images to samples.

`sensor/` cuts readings into windows and gives them features. `video/` embeds frames with a pretrained model.
`previews/` draws both for annotators. The job's Extract stage, the commands and the Python API all use this code.
"""
