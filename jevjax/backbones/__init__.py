"""Video language models that VideoJev reads its candidates with."""
