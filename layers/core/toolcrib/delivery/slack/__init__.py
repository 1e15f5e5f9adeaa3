"""What the Slack bot says, and to whom. Its routes are in `api/slack.py`."""
