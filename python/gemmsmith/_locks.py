"""Locks that a forked child never inherits from a thread that it lacks."""

from __future__ import annotations

import os
import threading


def hold_during_fork(lock: threading.RLock) -> threading.RLock:
    """Makes a fork wait for the work that `lock` guards. It is for locks that live for ever.

    A fork takes the newest first, so a lock must be given after any that its holder may take.
    """
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock
