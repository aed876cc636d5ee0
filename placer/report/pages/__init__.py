"""Reports as single HTML files. docs/concepts/scoring.md says how to read them."""
