"""A model version in a form that runs without labelsieve.

`onnx_model.to_onnx` is the way in. It restates each link of a model, so a change to one must be made here too.
"""
