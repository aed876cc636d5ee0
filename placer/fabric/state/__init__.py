"""Which hosts are free, and which parts of the network have failed."""
