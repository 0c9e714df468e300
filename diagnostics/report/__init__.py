"""From tables to figures, an HTML page, and Markdown and LaTeX for a paper."""
