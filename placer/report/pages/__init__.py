"""Reports as single HTML files. docs/report.md says how to read them."""
