"""Tasks on a real Gitea, and what each costs in model calls, input tokens and decisions."""
