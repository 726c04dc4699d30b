"""The command line.

`main.py` gathers the commands of `commands/`. A command checks its flags, calls the layers below and prints the result.
The `*_view.py` modules lay out longer output.
"""
