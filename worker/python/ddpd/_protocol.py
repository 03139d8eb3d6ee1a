"""The constants of protocol/. Do not edit: `cmake -P cmake/PythonProtocol.cmake` writes this.

They are plain classes because an enum.IntEnum is slower to define, at every worker's start.
"""

LABEL_BYTES = 128
VERDICT_BYTES = 65536
KEY_BYTES = 64


class Milestone:
    """See protocol/region.hpp."""

    TORCH_IMPORTED = 1
    MODEL_WRAPPED = 2
    NOT_ATTACHED = 4
    SERVING = 8
    PYTHON_FALLBACK = 16
    TIMES_DEVICE = 32
    TIMES_LAUNCHES = 64
    TRAINS_WITHOUT_DDP = 128
    BECAME_RANK = 256


class Source:
    """See protocol/progress.hpp."""

    NONE = 0
    GRADIENTS = 1
    BUFFERS = 2
    MODEL = 3
    SCRIPT = 4


class Activity:
    """See protocol/progress.hpp."""

    DATA = 0
    OPTIMIZER = 1
    GC = 2
    CHECKPOINT = 3


class ScriptState:
    """See protocol/script_status.hpp."""

    RUNNING = 0
    INITIALIZING_GROUP = 1
    EVALUATING_THROUGH_DDP = 2
    ENDED = 3


class Request:
    """See protocol/script_status.hpp."""

    LINE = 1
    STACKS = 2


class Handover:
    """See protocol/script_status.hpp."""

    NONE = 0
    OFFERED = 1
    WANTED = 2
    STARTED = 3
    DONE = 4


class Family:
    """See protocol/metric_families.hpp."""

    HOOK_DURATION = 0
    HOOK_GRADIENT_BYTES = 1
    HOOK_SENT_BYTES = 2
    HOOK_ERRORS = 3
    SPAN_DURATION = 4
    STEP_DURATION = 5
    PHASE_DURATION = 6
    COMM_WAIT = 7
    SPAN_MISUSE = 8
    HOOK_SAVED_BYTES = 9
    COMPRESSION_ACTIVE = 10
    COMPRESSION_ERROR = 11
    SERVER_LAST_ARRIVALS = 12
    HOOK_BUSY = 13
    BUCKET_DURATION = 14
    COLLECTIVE_DURATION = 15
    COLLECTIVE_BYTES = 16
    COLLECTIVE_WAIT = 17
    STEP_PART = 18
    SAMPLES = 19
    RESIDENT_MEMORY = 20
    DEVICE_MEMORY = 21
    CPU_TIME = 22
    WORKER_INFO = 23
    PIPELINE_STAGE = 24


class StepEvent:
    """See protocol/step_event.hpp."""

    FORWARD_BEGINS = 0
    FORWARD_ENDS = 1
    BACKWARD_BEGINS = 2
    BACKWARD_HAS_BEGUN = 3
    BACKWARD_COMPUTED = 4
    BACKWARD_ENDS = 5
    STEP_ENDS = 6
    STEP_ABANDONED = 7


class BucketTiming:
    """See protocol/step_event.hpp."""

    BY_HOST = 0
    AT_LAUNCH = 1
    AFTER_BACKWARD = 2
    AT_REDUCERS_WAIT = 3


class Variable:
    """See protocol/variables.hpp."""

    HOOK = "DDPD_HOOK"
    HOOK_OPTION_PREFIX = "DDPD_HOOK_OPTION_"
    SCRIPT_HOOK = "DDPD_SCRIPT_HOOK"
    REGION = "DDPD_REGION"
    CONTROL_BLOCK = "DDPD_CONTROL_BLOCK"
    RANK_SLOT = "DDPD_RANK_SLOT"
    SERVER_HOST = "DDPD_SERVER_HOST"
    SERVER_PORT = "DDPD_SERVER_PORT"
    SERVER_INDEX = "DDPD_SERVER_INDEX"
    KEEP_MEMORY = "DDPD_KEEP_MEMORY"
    KEEP_ATTEMPT = "DDPD_KEEP_ATTEMPT"
    KEEP_JOB = "DDPD_KEEP_JOB"
    KEEP_HANDS_OVER = "DDPD_KEEP_HANDS_OVER"
    KEEP_DIR = "DDPD_KEEP_DIR"
    KEEP_EVERY = "DDPD_KEEP_EVERY"
    KEEP_HOLDS_TERM = "DDPD_KEEP_HOLDS_TERM"
    PRIVATE_QUEUE = "DDPD_PRIVATE_QUEUE"
    BACKEND = "DDPD_BACKEND"
    WORKDIR = "DDPD_WORKDIR"
    PER_BUCKET = "DDPD_PER_BUCKET"
    NO_DEVICE_TIMING = "DDPD_NO_DEVICE_TIMING"
    NO_FINITE_CHECK = "DDPD_NO_FINITE_CHECK"
    NO_REPLICA_CHECK = "DDPD_NO_REPLICA_CHECK"
    STACK_FILE = "DDPD_STACK_FILE"
    STANDBY = "DDPD_STANDBY"
