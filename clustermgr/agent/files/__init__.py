"""A job's files on their way in and out, for every executor.

cache         inputs that this node has downloaded
scratch_root  where scratch folders are made
scratch       filling and removing them
results       choosing and uploading what goes home
confined      opening what a job left, and nothing else
"""
