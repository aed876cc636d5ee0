"""Places several waiting jobs together."""
