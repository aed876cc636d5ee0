"""Reads the output of `ibnetdiscover`."""
