"""How the VideoJev paper runs the two kinds of benchmark."""

from functools import partial

from grounding_core.protocol import Protocol

grounding_protocol = partial(Protocol, fps=4.0, context=147_456, joint=True)
choice_protocol = partial(Protocol, fps=2.0, context=262_144, joint=True)
