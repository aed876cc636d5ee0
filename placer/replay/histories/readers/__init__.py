"""One module per format of job history."""
