"""Several processes that run the same command. All must make these calls in the same order, from one thread."""

import itertools
import json
import logging
import signal
from collections.abc import Callable
from typing import Any

import jax
from orbax.checkpoint import multihost

from grounding_core.errors import InputError
from grounding_core.settings import HostSettings

_PATIENCE_MS = 7 * 24 * 3600 * 1000
"""Building a dataset can take hours. A host that dies is noticed by its heartbeat, not by this."""
_exchanges = itertools.count()


def join_hosts(settings: HostSettings) -> None:
    """Starts `jax.distributed` if the settings ask for it. It must come before any use of a device."""
    if not (settings.auto or settings.coordinator) or jax.distributed.is_initialized():
        return
    detection = None if settings.auto else "deactivate"
    try:
        jax.distributed.initialize(
            settings.coordinator, settings.count, settings.index, cluster_detection_method=detection
        )
    except ValueError as error:
        raise InputError(f"no cluster found ({error}): give --hosts.coordinator, .count and .index") from error
    # JAX's own handler only takes note of SIGTERM, which would leave evaluation deaf to it.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if not is_first_host():
        logging.disable(logging.WARNING)


def is_first_host() -> bool:
    return jax.process_index() == 0


def on_each_host(work: Callable[[], Any]) -> list[Any]:
    """Every host's result, which must be JSON. A mistake that one host meets is raised on all, so that none hangs."""
    if jax.process_count() == 1:
        return [work()]
    try:
        outcome = {"result": work()}
    except (InputError, OSError) as error:
        outcome = {"error": str(error)}
    outcomes = [json.loads(message) for message in _exchange(json.dumps(outcome))]
    if errors := [outcome["error"] for outcome in outcomes if "error" in outcome]:
        raise InputError(errors[0])
    return [outcome["result"] for outcome in outcomes]


def on_first_host(work: Callable[[], Any]) -> Any:
    """The others wait for its result."""
    return on_each_host(work if is_first_host() else lambda: None)[0]


def _exchange(message: str) -> list[str]:
    """Through the coordinator, so that it neither waits for the devices nor holds them up."""
    store, number, host = multihost.get_jax_distributed_client(), next(_exchanges), jax.process_index()
    store.key_value_set(f"exchange/{number}/{host}", message)
    keys = (f"exchange/{number}/{other}" for other in range(jax.process_count()))
    messages = [store.blocking_key_value_get(key, _PATIENCE_MS) for key in keys]
    # All have written this round's message, so all have read the last one's.
    store.key_value_delete(f"exchange/{number - 1}/{host}")
    return messages
