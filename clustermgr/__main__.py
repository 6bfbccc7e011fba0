from clustermgr.cli.main import main

main(prog_name="clustermgr")
