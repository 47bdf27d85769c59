"""The error that users can fix."""


class InputError(ValueError):
    """A fault in a user's file, setting or checkpoint. Commands print its message and no traceback."""
