"""The meter's C ABI (metrics/meter/abi.h), for any Python and any torch."""

from __future__ import annotations

import ctypes
import enum
import os
from ctypes import c_char_p, c_int, c_int64, c_uint32, c_uint64

from ddpd._recorder import LIBRARY_FOLDER

# As Source in metrics/record/progress.hpp.
BUFFERS, SCRIPT = 2, 3


class Moment(enum.IntEnum):
    """As in metrics/meter/meter.hpp."""

    FORWARD_BEGINS = 0
    FORWARD_ENDS = 1
    BACKWARD_BEGINS = 2
    BACKWARD_HAS_BEGUN = 3
    BACKWARD_COMPUTED = 4
    BACKWARD_ENDS = 5
    STEP_ENDS = 6


_PATH = os.path.join(LIBRARY_FOLDER, "libddpd_meter.so")
_library = ctypes.PyDLL(_PATH)
_library.ddpd_bucket_begin.argtypes = [c_uint32, c_char_p, c_uint64]
_library.ddpd_bucket_begin.restype = c_uint64
_library.ddpd_bucket_land.argtypes = [c_uint64, c_char_p, c_int64, c_int, c_int]

use_device = _library.ddpd_use_device
model_open = _library.ddpd_model_open
model_close = _library.ddpd_model_close
model_note = _library.ddpd_model_note
bucket_begin = _library.ddpd_bucket_begin
bucket_land = _library.ddpd_bucket_land
wait_begin = _library.ddpd_wait_begin
wait_end = _library.ddpd_wait_end
device_span_start = _library.ddpd_device_span_start
device_span_end = _library.ddpd_device_span_end
take_stack_request = _library.ddpd_take_stack_request
await_stack_request = ctypes.CDLL(_PATH).ddpd_await_stack_request  # gives up the GIL
