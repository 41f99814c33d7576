"""Threads that never keep an interrupted command alive."""

import threading
from collections.abc import Callable

from mcplock.system import native

_SMALL_STACK = 512 * 1024

_stack_size_lock = threading.Lock()


def start_thread(work: Callable[[], object], *, shallow: bool = False) -> threading.Thread:
    """Work that never recurses is `shallow`: full stacks for every server would use up a capped address space."""
    native.prepare_for_threads()
    thread = threading.Thread(target=work, daemon=True)
    with _stack_size_lock:
        usual = threading.stack_size(_SMALL_STACK) if shallow else None
        try:
            thread.start()
        except RuntimeError:  # No room for its stack.
            raise MemoryError from None
        finally:
            if usual is not None:
                threading.stack_size(usual)
    return thread
