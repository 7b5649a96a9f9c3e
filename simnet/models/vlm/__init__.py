"""A pretrained vision-language model as a decoder: SmolVLM, and others of its architecture."""
