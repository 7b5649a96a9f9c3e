"""The paper's idea: how alike two images' captions are, and what a captioner gains from that."""
