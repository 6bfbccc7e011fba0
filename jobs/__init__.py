"""Job clusters, jobs, attempts and containers, and the lifecycle that moves them."""
