"""The language model over a video once, and then over each question from there, through a few compiled shapes."""

import threading
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Float

from grounding_core.layers import Params, as_bits
from grounding_core.padding import bucket, pad_to
from grounding_core.training.plan import pack
from jevjax.backbones.language import Memory, Tokens
from jevjax.compiled import compiled_for
from jevjax.model import VideoJev
from jevjax.prompt import Prompt, whole_chunks
from jevjax.rows import deciders, pictures_of, token_row
from jevjax.watching import Features

States = Float[np.ndarray, "readouts width"]


def row_lengths() -> tuple[int, ...]:
    """A CPU pays for each token of padding, and an accelerator for each call."""
    return (128, 192, 256, 320, 384, 1024) if jax.default_backend() == "cpu" else (512, 2048, 4096)


def capacity_for(tokens: int) -> int:
    """Of the key and value cache, with room for a last row's padding. Each is compiled anew, so they are few."""
    needed = tokens + row_lengths()[-1]
    return next((size for size in (2**14, 2**16) if needed <= size), bucket(needed, per_doubling=2))


def _cuts(length: int) -> Iterator[slice]:
    """Full rows, until what is left wastes less than the shortest row."""
    sizes, start = row_lengths(), 0
    while start < length:
        size = max(size for size in sizes if size - (length - start) < sizes[0])
        yield slice(start, min(start + size, length))
        start += size


class Reader:
    """Holds what the layers keep of one video."""

    def __init__(self, module: VideoJev, params: Params, memory: Memory, pictures: Features | None = None) -> None:
        self._compiled, self._params, self._memory = compiled_for(module, params), as_bits(params), memory
        self._no_features = np.zeros((0, self._compiled.text.hidden_size), module.dtype)
        self._lock, self._primed = threading.Lock(), module.config.primed_readouts
        self.pictures = self._no_features if pictures is None else pictures
        """For primed readouts: see `pictures_of`."""

    @classmethod
    def of_video(
        cls,
        module: VideoJev,
        params: Params,
        prompt: Prompt,
        features: Iterator[Features],
        progress: Callable[[int], object],
    ) -> "Reader":
        reader = cls(module, params, compiled_for(module, params).empty(capacity_for(len(prompt))))
        reader._read_video(prompt, features, progress)
        return reader

    def logits(self, prompts: Sequence[Prompt], counts: Sequence[int]) -> list[Float[np.ndarray, " candidates"]]:
        """For each question in the prompts, given how many candidates each has."""
        states = np.concatenate(self._read_each(prompts))
        slots = bucket(len(states), 256)
        scores = self._compiled.score(self._params["head"], pad_to(states, slots), pad_to(deciders(counts), slots))
        return [part[:-1] for part in np.split(np.asarray(scores), np.cumsum(np.add(counts, 1)))[:-1]]

    def snapshot(self) -> Memory:
        """On the host, without the spare capacity."""
        with self._lock:
            memory, length = self._memory, int(self._memory.length)
            # A layer at a time, as the device may have no room for a second copy of all.
            keys, values = (
                np.stack([np.asarray(x[layer, :, :length]) for layer in range(len(x))])
                for x in (memory.keys, memory.values)
            )
            return jax.device_get(memory._replace(keys=keys, values=values))  # type: ignore[arg-type]

    def _read_video(self, prompt: Prompt, features: Iterator[Features], progress: Callable[[int], object]) -> None:
        """`features` is drawn on only as far as each row needs, so the video streams through."""
        waiting = [self._no_features]
        sums = np.zeros((prompt.pairs.max() + 1 if self._primed else 0, self._no_features.shape[1]), np.float32)
        for cut in _cuts(len(prompt)):
            wanted = prompt.is_visual[cut].sum()
            while sum(map(len, waiting)) < wanted:
                waiting.append(next(features))
            taken, *waiting = np.split(np.concatenate(waiting) if waiting[1:] else waiting[0], [wanted])
            self._memory = self._append(self._memory, self._read([prompt[cut]], taken, self._memory)[1])
            progress(cut.stop - cut.start)
            if self._primed:
                np.add.at(sums, prompt.pairs[cut][prompt.is_visual[cut]], taken.astype(np.float32))
        if self._primed:
            self.pictures = pictures_of(sums, int(prompt.is_visual.sum())).astype(self._no_features.dtype)

    def _read_each(self, prompts: Sequence[Prompt]) -> list[States]:
        """The final states of each prompt's readouts, as if it alone followed the video. Short ones share a row."""
        results: dict[int, States] = {}
        with self._lock:
            rows = pack([whole_chunks(len(prompt)) for prompt in prompts], row_lengths()[-1])
            # All are sent before the first is awaited, so that the device never waits for the host.
            for row, pieces in [(row, self._follow([prompts[index] for index in row])) for row in rows]:
                states = np.concatenate([np.asarray(states)[0, :count] for states, count in pieces])
                ends = np.cumsum([prompts[index].is_readout.sum() for index in row])
                results.update(zip(row, np.split(states, ends[:-1]), strict=True))
        return [results[index] for index in range(len(prompts))]

    def _follow(self, prompts: list[Prompt]) -> list[tuple[jax.Array, int]]:
        """A long prompt takes several rows, whose keys go into the spare capacity after the video's."""
        pieces = [prompts] if prompts[1:] else [[prompts[0][cut]] for cut in _cuts(len(prompts[0]))]
        if (
            pieces[1:]
            and (capacity := capacity_for(int(self._memory.length) + len(prompts[0]))) > self._memory.keys.shape[2]
        ):
            self._memory = self._compiled.resize(self._memory, capacity)
        memory, results = self._memory, []
        for piece in pieces:
            shown = np.concatenate([prompt.pairs[prompt.is_visual] for prompt in piece])
            states, new = self._read(piece, self.pictures[shown], memory)
            results.append((states, sum(int(prompt.is_readout.sum()) for prompt in piece)))
            if piece is not pieces[-1]:
                memory = self._append(memory, new)
        return results

    def _read(self, prompts: list[Prompt], features: Features, memory: Memory) -> tuple[jax.Array, Memory]:
        needed = sum(whole_chunks(len(prompt)) for prompt in prompts)
        length = min(size for size in row_lengths() if size >= needed)
        # Only primed readouts are ever neighbours.
        row = token_row(prompts, features, length, length + 1 if self._primed else length // 2)
        return self._compiled.read(
            self._params["language"], Tokens.of({name: x[None] for name, x in row.items()}), memory
        )

    def _append(self, memory: Memory, new: Memory) -> Memory:
        longer = self._compiled.append(memory.keys, memory.values, memory.length, new)
        # The cache is written in place, which ends the life of the arrays that went in.
        self._memory = self._memory._replace(keys=longer.keys, values=longer.values)
        return longer
