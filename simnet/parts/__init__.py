"""A model as an encoder, a decoder and named parts, and the roles that a part can play."""
