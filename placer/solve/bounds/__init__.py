"""Lower bounds on the tier bytes of any placement.

Every bound assumes nested groups: each host is in one group at each level, each group lies wholly
inside one group of the next level, and traffic that leaves a group climbs at least to that level's
tier. A fabric whose routes break this, such as one with direct links between groups, needs bounds
of its own.
"""
