"""Pictures of samples for annotators, drawn when they are asked for.

A sample's `uri` (`addresses`) leads the `server` to a window's plot (`plots`) or to a frame (`frames`).
A request also carries the time around its sample, which `outlines` thins and `stretch_picture` draws.
"""
