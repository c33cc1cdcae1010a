"""Several hosts that run one program. Importing this does not import JAX."""

import os
import sys
from collections.abc import Callable

from ..errors import InputError

_SECONDS_TO_JOIN, _SECONDS_OF_SILENCE = 300, 60
_stop_requests: list[Callable[[], None]] = []
_has_stopped = False


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Call `jax.distributed.initialize`, which finds what is left open under Slurm or on a pod."""
    import jax

    if processes is not None and not 0 <= (process_id or 0) < processes:
        raise InputError(f"`process_id` must be from 0 to {processes - 1}, not {process_id}.")
    if coordinator is not None and not coordinator.rpartition(":")[2].isdecimal():
        raise InputError(f"`coordinator` takes HOST:PORT, not {coordinator!r}.")
    # This service would take SIGTERM for itself, and go on.
    jax.config.update("jax_enable_preemption_service", False)
    # Gloo prints to standard output, which belongs to the results.
    results = os.dup(1)
    os.dup2(2, 1)
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            initialization_timeout=_SECONDS_TO_JOIN,
            heartbeat_timeout_seconds=_SECONDS_OF_SILENCE,
            coordinator_bind_address=coordinator,
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"Could not join a cluster ({str(error)[:300]}). Outside Slurm, Open MPI, Kubernetes "
            "and TPU pods, give `coordinator`, `processes` and `process_id`."
        ) from None
    sys.stdout = os.fdopen(results if is_leader() else os.open(os.devnull, os.O_WRONLY), "w", 1)


def has_peers() -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and jax.distributed.is_initialized() and jax.process_count() > 1


def is_leader() -> bool:
    """Whether this is the one process that writes files."""
    return not has_peers() or sys.modules["jax"].process_index() == 0


def agreed(choice: bool = True) -> bool:
    """The leader's choice, once every process has come this far.

    If any was asked to stop, all raise KeyboardInterrupt here, and can still save together.
    """
    global _has_stopped
    if not has_peers():
        return choice
    import numpy as np
    from jax.experimental import multihost_utils

    votes = multihost_utils.process_allgather(np.array([choice, bool(_stop_requests)], np.int32))
    if votes[:, 1].any() and not _has_stopped:
        _has_stopped = True
        for on_agreement in _stop_requests:
            on_agreement()
        raise KeyboardInterrupt
    return bool(votes[0, 0])


def request_stop(on_agreement: Callable[[], None]) -> None:
    """Stop every process at the next `agreed`."""
    _stop_requests.append(on_agreement)


def is_in_step() -> bool:
    """Whether an interrupt has reached all processes at the same place."""
    return _has_stopped or not has_peers()
