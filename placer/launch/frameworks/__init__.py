"""The flags that make a training framework run a job as it was scored."""
