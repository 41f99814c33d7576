"""How much a server or a file may make us hold."""

MAX_BYTES = 64 * 1024 * 1024
MAX_BYTES_TEXT = "64 MiB"
MESSAGE_TOO_LARGE = f"sent a message over the limit of {MAX_BYTES_TEXT}"
MAX_VALUES = 5_000_000
MAX_BATCH = 10_000
MAX_ITEMS = 20_000
MAX_PAGES = 2_000
MAX_DEPTH = 100
MAX_NAME = 256
MAX_URI = 2_048
MAX_APP_PAGES = 1_000
# Of the skill files that a command reads for review. The guard checks every file that a client reads.
MAX_SKILL_FILES = 2_000
MAX_SKILL_BYTES = 32 * 1024 * 1024
MAX_STRAY_MESSAGES = 100_000
DEFAULT_TIMEOUT = 60.0
# How long after the handshake an empty tool list is waited on, since some servers add their tools late.
EMPTY_LIST_WAIT = 1.5
MAX_TIMEOUT = 86_400.0
