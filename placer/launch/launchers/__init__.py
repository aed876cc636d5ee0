"""The scripts that start a job, one module per launcher."""
