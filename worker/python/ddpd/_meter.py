"""The meter's C ABI (metrics/meter/abi.h), for any Python and any torch."""

from __future__ import annotations

import ctypes
import os

from ddpd._recorder import LIBRARY_FOLDER

# As Source in metrics/record/progress.hpp.
BUFFERS, SCRIPT = 2, 3

_PATH = os.path.join(LIBRARY_FOLDER, "libddpd_meter.so")
_library = ctypes.PyDLL(_PATH)

wait_begin = _library.ddpd_wait_begin
wait_end = _library.ddpd_wait_end
await_stack_request = ctypes.CDLL(_PATH).ddpd_await_stack_request  # gives up the GIL
