"""The audit trail: who called which tool, and who changed what."""
