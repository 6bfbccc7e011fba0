"""What the server, the client and the agent all agree on. Nothing here imports Django."""
