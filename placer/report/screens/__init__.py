"""What each command prints in a terminal."""
