"""The pages about jobs, job clusters and usage."""
