"""Works out what a trace leaves unsaid: its steps, groups, degrees and missing ranks."""
