"""What reads every app: serving, the overview, search, metrics and the API's routes."""
