"""Results that are pushed: to reply queues, webhooks, Slack and EventBridge."""
