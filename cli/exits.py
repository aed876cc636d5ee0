"""Exit codes. 0 means done."""

BAD_INPUT = 2
DOES_NOT_FIT = 3
FAULTS_FOUND = 4
INTERRUPTED = 130
