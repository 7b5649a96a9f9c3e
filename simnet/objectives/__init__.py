"""What is learned: the paper's network, the embedding, and captioning."""
