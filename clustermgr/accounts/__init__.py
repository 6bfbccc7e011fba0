"""Who may do what: tokens, Unix identities and permissions."""
