"""Webhooks for hosted voice agents: a briefing before a call, and the transcript after it."""
