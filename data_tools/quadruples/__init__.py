"""The paper's (img_i, img_j, cos, ψ): clusters, pairs and their scores."""
