"""Every setting, as frozen dataclasses that import no JAX. A field's name is its flag."""
