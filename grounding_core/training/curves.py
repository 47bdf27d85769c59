"""TensorBoard curves. `SummaryWriter` is not used: after a failed write its thread dies, and the next call hangs."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from grounding_core.hosts import is_first_host
from grounding_core.paths import copy_folder, staged

Curves = Callable[[str, int, Mapping[str, float]], None]
"""Takes a section's name, the step, and the values."""
_UPLOAD_SECONDS = 60


@contextmanager
def open_curves(folder: Path, resumed: int) -> Iterator[Curves]:
    """Only the first host writes."""
    if not is_first_host():
        yield lambda section, step, values: None
        return
    with staged(folder) as local, closing(EventsWriter(str(local / "events"), f".{resumed}")) as writer:
        # This makes TensorBoard drop what a killed run wrote after its last checkpoint.
        writer.write_event(Event(step=resumed + 1, session_log=SessionLog(status=SessionLog.START)))

        def upload() -> float:
            if local != folder:
                copy_folder(local, folder)
            return time.monotonic()

        uploaded_at = time.monotonic()

        def write(section: str, step: int, values: Mapping[str, float]) -> None:
            nonlocal uploaded_at
            for name, value in values.items():
                writer.write_event(Event(wall_time=time.time(), step=step, summary=scalar(f"{section}/{name}", value)))
            writer.flush()
            if time.monotonic() - uploaded_at >= _UPLOAD_SECONDS:
                uploaded_at = upload()

        try:
            yield write
        finally:
            upload()
