"""Models and run folders on disk, for captions and questions alike."""
