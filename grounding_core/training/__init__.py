"""The one trainer, which a model drives through a `Task`."""
