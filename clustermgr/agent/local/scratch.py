from clustermgr.agent.files.scratch import remove as remove
