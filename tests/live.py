"""Real clusters for end-to-end tests."""
