"""What reports are made of: panels, charts, and the words for figures and scores."""
