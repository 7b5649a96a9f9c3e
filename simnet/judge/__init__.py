"""The network as a judge: it predicts a caption's scores from the image, with no reference."""
