"""The results of an evaluation as tables, charts, a CSV and an HTML page."""
