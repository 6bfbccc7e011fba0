"""The pages about the scheduler and its queues."""
