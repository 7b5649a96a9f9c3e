"""Image features on disk: feature files, the cache and mapped regions."""
