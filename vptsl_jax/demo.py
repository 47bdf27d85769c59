"""The tiny DeBERTa that the demo starts from, written as `convert` would write a real one."""

import hashlib
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from grounding_core.cache import cache_folder
from grounding_core.records import Record
from vptsl_jax.encoders import init_encoder
from vptsl_jax.encoders.deberta import DebertaConfig
from vptsl_jax.pretrained import write_encoder

_MARKERS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


def word_tokenizer(texts: Iterable[str]) -> Tokenizer:
    """A token for each word of the texts, in alphabetical order so that the ids are the same on every run."""
    tokenizer = Tokenizer(models.WordLevel())
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    words = {word for text in set(texts) for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(text.lower())}
    vocabulary = {word: index for index, word in enumerate([*_MARKERS, *sorted(words)])}
    tokenizer.model = models.WordLevel(vocabulary, unk_token="[UNK]")
    return tokenizer


def demo_encoder(records: Iterable[Record]) -> Path:
    """The cached folder of an encoder with random weights that knows the words of the records."""
    tokenizer = word_tokenizer(
        text for record in records for text in (*(c.text for c in record.cues), *(q.query for q in record.questions))
    )
    config = DebertaConfig(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        position_buckets=16,
        max_position_embeddings=64,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        # At the usual 0.02 attention starts out flat, and takes many times as long to find the question.
        initializer_range=0.2,
    )
    folder = cache_folder("encoders") / hashlib.sha256(f"{config} {tokenizer.to_str()}".encode()).hexdigest()[:16]
    if not folder.exists():
        write_encoder(folder, config, tokenizer, nn.unbox(jax.jit(partial(init_encoder, config))(jax.random.key(0))))
    return folder
