from clustermgr.agent.files.results import Harvest as Harvest
