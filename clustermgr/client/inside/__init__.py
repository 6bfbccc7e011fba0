"""The caller's end of a tunnel into a job. Import it late: it brings in asyncio.

opening   asking the server for a tunnel
console   the caller's own terminal or pipes
sessions  a command or a terminal, between the two
ports     forwarding ports
ssh       an ssh server whose sessions and ports are tunnels
"""
