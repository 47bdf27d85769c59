"""Fresh processes for tests that need their own devices, hosts or signals. They fork from one that has the imports."""

import multiprocessing
import os
import socket
import traceback

import jax
from jax.experimental.compilation_cache import compilation_cache

from grounding_core.cache import cache_folder
from grounding_core.settings import HostSettings

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["grounding_core.training.run", "grounding_data.prepare", "pytest"])
_PATIENCE_SECONDS = 600


def share_compiled_code(on):
    """Among the processes of a test run, which otherwise spend most of their time compiling the same functions."""
    jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")) if on else None)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation_cache.reset_cache()


def _main(pipe, environment, config, function, arguments):
    os.environ.update(environment)
    for name, value in config.items():
        jax.config.update(name, value)
    share_compiled_code(True)
    try:
        pipe.send((function(*arguments), None))
    except Exception:
        pipe.send((None, traceback.format_exc()))
    finally:
        jax.distributed.shutdown()


class Child:
    """Runs a module-level function on its own simulated devices."""

    def __init__(self, devices, function, *arguments, environment=None):
        self._pipe, theirs = _CONTEXT.Pipe(duplex=False)
        environment = {**os.environ, **(environment or {})}
        # Compiled as in this process, or the last bits would differ.
        inherited = {name: jax.config.values[name] for name in ["jax_disable_most_optimizations"]}
        config = {"jax_platforms": "cpu", "jax_num_cpu_devices": devices, **inherited}
        self._process = _CONTEXT.Process(target=_main, args=(theirs, environment, config, function, arguments))
        self._process.start()
        theirs.close()

    def outcome(self):
        """The function's result, or else the exit code of a process that ended before it returned."""
        try:
            assert self._pipe.poll(_PATIENCE_SECONDS), "the process hangs"
            result, failure = self._pipe.recv()
            assert failure is None, failure
            self._process.join(_PATIENCE_SECONDS)
            return result
        except EOFError:
            self._process.join()
            return self._process.exitcode
        finally:
            self.kill()

    def kill(self):
        self._process.kill()


def on_devices(count, function, *arguments):
    return Child(count, function, *arguments).outcome()


def on_hosts(count, devices_each, function, *arguments):
    """The outcome of `function(HostSettings, *arguments)` in each of several processes that meet on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    hosts = [HostSettings(coordinator=address, count=count, index=index) for index in range(count)]
    environment = {"JAX_COORDINATOR_BIND_ADDRESS": address}
    children = [Child(devices_each, function, host, *arguments, environment=environment) for host in hosts]
    try:
        return [child.outcome() for child in children]
    finally:
        for child in children:
            child.kill()
