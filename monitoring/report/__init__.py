"""The HTML report that `labelsieve report` writes: `page.py` fills a template with charts, tables and time lines."""
