"""What spans the apps: submitting, acting on jobs, hearing agents, and the leader's chores."""
