"""Every OR-Tools model. OR-Tools loads slowly, so other packages import these on first use."""
