"""Captioned images, read from any of the usual annotation formats into one record type."""

from data_tools.datasets.loading import load_dataset, open_dataset
from data_tools.datasets.records import SPLITS, Dataset, DataSource, Example, Split

__all__ = ["SPLITS", "DataSource", "Dataset", "Example", "Split", "load_dataset", "open_dataset"]
