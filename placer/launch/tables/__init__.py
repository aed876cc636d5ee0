"""Tables of a placement, and the reader of tables and hostfiles."""
