"""A job's files on their way in and out, for every executor.

cache         inputs that this node has downloaded
scratch_root  where scratch folders are made
scratch       filling and removing them
harvest       what to take from one, noted when it is filled
results       what goes to the server, by how the job ended
collector     finding those files, and uploading them
confined      opening what a job left, and nothing else
"""
