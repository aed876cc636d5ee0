"""`placer run`: starts a launch line with its hosts in a planned order.

It must start the job whatever else is broken, so it plans in another process.
"""
