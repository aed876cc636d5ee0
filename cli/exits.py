"""Exit codes. 0 means done."""

FAILED = 1  # the machine ran out of memory, or of room for standard output
BAD_INPUT = 2
DOES_NOT_FIT = 3
FAULTS_FOUND = 4
INTERRUPTED = 130
