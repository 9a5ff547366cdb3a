"""Renders a result as terminal text, JSON, CSV, Markdown, HTML, JUnit XML or an image."""
