"""Logging in through an OpenID Connect provider. It vouches for a person, and for no more."""
