"""The bridge to a Label Studio server. Start at `bridge`, which runs each round through the API's `client`.

Going out, `backlog` has the open requests, `marks` finds their project, `interface` builds its XML, `page` makes each
task, and `imports` sends those. Coming back, `annotations` and `regions` read what people did, and `votes` works out
the answers to send.

A *task* is here Label Studio's: one request as an annotator sees it. Each stream has a project for each of its own
tasks.
"""
