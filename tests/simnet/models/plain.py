"""The tower in its plain form: padded captions, `lax.scan`, and JAX's own gradients."""

import jax
import jax.numpy as jnp

from data_tools.text.vocabulary import NO_WORD, START


def dense(weights, name, x):
    return x @ weights[f"{name}.kernel"] + weights[f"{name}.bias"][None]


def lstm(from_input, from_state, state):
    i, f, g, o = jnp.split(from_input + from_state, 4, axis=1)
    c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
    return jax.nn.sigmoid(o) * jnp.tanh(c), c


def gru(from_input, from_state, state):
    (xr, xz, xn), (hr, hz, hn) = jnp.split(from_input, 3, axis=1), jnp.split(from_state, 3, axis=1)
    z = jax.nn.sigmoid(xz + hz)
    h = z * state[0] + (1 - z) * jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn)
    return h, h


def read(config, weights, features, targets):
    """The top hidden layer and the logits, both as [rows, steps, …]."""
    if config.tie_weights:
        weights = weights | {"words.kernel": weights["embedding"].T}
    standard = (features - weights["feature_mean"][None]) / weights["feature_divisor"][None]
    image = {name: dense(weights, f"image.{name}", standard) for name in config.conditionings}
    if config.image_activation == "relu":
        image = {name: jax.nn.relu(value) for name, value in image.items()}

    def joined(x, name):
        if name not in image:
            return x
        return x + image[name] if config.join == "add" else jnp.hstack([x, image[name]])

    def step(states, x):
        x, updated = joined(x, "par-inject"), []
        for depth, state in enumerate(states):
            x = dense(weights, f"hidden.{depth}.input", x)
            if config.layout[depth] == "ST":
                cell = lstm if config.cell == "lstm" else gru
                state = cell(x, state[0] @ weights[f"hidden.{depth}.recurrent"], state)
            x = state[0] if config.layout[depth] == "ST" else jnp.tanh(x)
            updated.append(state)
        y = joined(x, "merge")
        for depth in range(config.layout.count("MO")):
            y = jax.nn.relu(dense(weights, f"output.{depth}", y))
        return updated, (x, dense(weights, "words", y))

    first = image.get("init-inject", jnp.zeros((len(features), config.hidden_size)))
    states = [(first, first) for kind in config.layout if kind != "MO"]
    if "pre-inject" in image:
        states, _ = step(states, image["pre-inject"])
    words = jnp.pad(jnp.maximum(targets[:, :-1], 0), ((0, 0), (1, 0)), constant_values=START)
    _, outputs = jax.lax.scan(step, states, weights["embedding"][words.T])
    return [each.swapaxes(0, 1) for each in outputs]


def losses(config, weights, features, targets):
    """Each caption's negative log probability."""
    log_probabilities = jax.nn.log_softmax(read(config, weights, features, targets)[1])
    chosen = jnp.take_along_axis(log_probabilities, jnp.maximum(targets, 0)[:, :, None], 2)[:, :, 0]
    return -jnp.where(targets == NO_WORD, 0, chosen).sum(axis=1)
