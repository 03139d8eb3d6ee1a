"""Becomes the parameter server that was built for this interpreter's torch."""

import os
import sys

sys.path[0] = os.path.join(os.path.dirname(__file__), "python")
from ddpd import _natives  # noqa: E402 - the package is not on the path before

folder = _natives.find()
if folder is None and _natives.torch_identity() is None:
    folder = _natives.PRIVATE_FOLDER
if folder is None or not os.path.exists(program := os.path.join(folder, "server")):
    sys.exit(f"ddpd: cannot start a parameter server: {_natives.advice()}")
os.execv(program, [program])
