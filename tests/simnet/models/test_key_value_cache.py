"""The cache that moves no key, against one that copies all of them."""

import jax
import numpy as np
import pytest

from simnet.models.key_value_cache import Cache

IMAGES, BEAM, STEPS, HEADS, WIDTH = 4, 3, 6, 2, 5


@pytest.mark.parametrize("attend", [Cache._attend_in_turn, Cache._attend_at_once])
def test_a_row_attends_to_the_steps_of_its_ancestors(attend):
    """With beams that change places at every step, and images that leave the batch halfway."""
    random, rows = np.random.default_rng(0), IMAGES * BEAM
    cache = Cache.empty(rows, STEPS, HEADS, WIDTH)
    keys = values = np.zeros((rows, 0, HEADS, WIDTH))
    for step in range(STEPS):
        query, key, value = random.normal(size=(3, rows, HEADS, WIDTH)).astype("f4")
        cache = cache.append(key, value)
        keys, values = np.hstack([keys, key[:, None]]), np.hstack([values, value[:, None]])
        weights = np.exp(np.einsum("nkhd,nhd->nkh", keys, query))
        expected = np.einsum("nkh,nkhd->nhd", weights / weights.sum(1, keepdims=True), values)
        np.testing.assert_allclose(jax.jit(attend)(cache, query), expected, atol=1e-5)

        parents = np.arange(rows) // BEAM * BEAM + random.integers(0, BEAM, rows)
        cache, keys, values = cache.reorder(parents), keys[parents], values[parents]
        if step == STEPS // 2:
            kept, rows = np.r_[9:12, 3:6], 2 * BEAM
            cache, keys, values = Cache(*(part[kept] for part in cache)), keys[kept], values[kept]
