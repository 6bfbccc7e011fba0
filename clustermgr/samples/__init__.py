"""What running jobs really use, and what follows from it.

recording   samples come in with a sync, and are added to their container's `Series`
points      a series as it is read: thinned with age, keeping its peaks
figures     a job's, a node's and the present figures, for the API and /metrics
use         what some jobs used and booked, in all
advice      what to ask for next time
"""
